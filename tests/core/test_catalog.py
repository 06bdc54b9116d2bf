import pytest

import metabelief as mb
from metabelief.core import catalog


@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in ("prior", "domain", "planner", "trainer") for name in catalog.names(group)],
)
def test_every_config_builds_and_can_be_rebuilt_from_its_origin(group, name):
    made = catalog.build(group, name)
    assert catalog.config(group, name)["_about_"]
    assert catalog.build(group, name, **made.origin["settings"]).origin == made.origin


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("hierarchial_bandit", {}, "Did you mean 'hierarchical_bandit'"),
        ("bernoulli_bandit", {"action": 3}, "Did you mean 'actions'"),
        ("bernoulli_bandit", {"actions": "many"}, "prior.actions='many'"),
        ("bernoulli_bandit", {"alpha": -1}, "greater than 0"),
        ("gaussian_bandit", {"mean": float("nan")}, "finite"),
        ("missing.py:Mine", {}, "no such file"),
    ],
)
def test_bad_names_and_settings_are_refused(name, settings, cause):
    with pytest.raises(ValueError, match=cause):
        mb.prior(name, **settings)


@pytest.mark.parametrize("name", mb.__all__)
def test_every_public_name_loads(name):
    assert getattr(mb, name).__name__ == name


def test_settings_are_never_ignored():
    with pytest.raises(ValueError, match="not with one already made"):
        mb.prior(mb.prior("bernoulli_bandit"), actions=9)
