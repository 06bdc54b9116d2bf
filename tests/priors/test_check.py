import numpy as np
import pytest

import metabelief as mb
from metabelief.core import catalog
from metabelief.priors.bandits import BernoulliBandit


class Coins(mb.Prior):
    space = mb.Tabular(actions=2, rewards=(0, 1))

    def sample_tasks(self, n, rng):
        return rng.random((n, 2)) ** [1, 3]

    def step(self, tasks, state, action, rng):
        return rng.random(len(action)) < tasks[np.arange(len(action)), action], state


def broken(parent=Coins, **parts):
    return type("Broken", (parent,), parts)()


def coupled(self, tasks, state, action, rng):
    next_state = rng.integers(2, size=len(state))
    return next_state * 1.0, next_state


@pytest.mark.parametrize("name", catalog.names("prior"))
def test_built_in_priors_are_sound(name):
    assert mb.check_prior(name) is None


def test_a_sound_prior_of_ones_own_passes():
    assert mb.check_prior(Coins()) is None


def test_settings_named_like_hooks_are_only_settings():
    prior = broken(drift=0.1, reset=True, start=3, sample_states=5)
    mb.check_prior(prior)
    assert mb.generate(prior, tasks=3, horizon=4).equals(mb.generate(Coins(), tasks=3, horizon=4))
    env = mb.make_env(prior)
    env.reset(seed=0)
    assert env.step(0)[1] in (0, 1)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (broken(space=3), "space must be"),
        (broken(problem=lambda self, **rules: mb.Problem(horizon=30)), "ignores horizon"),
        (broken(problem=lambda self, **rules: mb.Problem(horizon=30, **rules)), "let the rules override"),
        (broken(sample_tasks=lambda self, n, rng: rng.random((2, n))), "first axis must be n"),
        (broken(sample_tasks=lambda self, n, rng: [0.5] * n), "not a list"),
        (broken(sample_tasks=lambda self, n, rng: np.random.random((n, 2))), "draw only from `rng`"),
        (broken(sample_tasks=lambda self, n, rng: np.full((n, 2), np.nan)), "NaN"),
        (broken(step=lambda self, tasks, state, action, rng: tasks[:, 0]), "must return a pair"),
        (broken(step=lambda self, tasks, state, action, rng: (tasks > 0.5, state)), "one a task"),
        (broken(step=lambda self, tasks, state, action, rng: (tasks[:, 0], state)), "cannot produce reward"),
        (
            broken(step=lambda self, tasks, state, action, rng: (state, state + 1)),
            "next_state 1 is out of range",
        ),
        (broken(step=lambda self, tasks, state, action, rng: tasks["rate"]), "step: IndexError"),
        (
            broken(space=mb.Tabular(actions=2, rewards=(0, 1), exchangeable=True)),
            "reads its size from self.actions",
        ),
        (
            broken(space=mb.Tabular(states=2, actions=2, rewards=(0, 1)), step=coupled),
            "depends on the next state",
        ),
        (broken(BernoulliBandit, step=lambda self, t, s, a, rng: (s * 0.0, s)), "disagrees with its worlds"),
        (
            broken(BernoulliBandit, sample_tasks=lambda self, n, rng: rng.random((n, self.actions)) + 0.5),
            "chances",
        ),
        (
            broken(BernoulliBandit, sample_tasks=lambda self, n, rng: rng.beta(3, 1, (n, self.actions))),
            "exact belief",
        ),
        (
            broken(
                BernoulliBandit,
                sample_tasks=lambda self, n, rng: rng.beta(1 + np.arange(self.actions), 1, (n, self.actions)),
            ),
            "exchangeable",
        ),
    ],
)
def test_each_fault_is_named(prior, cause):
    with pytest.raises(ValueError, match=cause):
        mb.check_prior(prior)


def test_rules_that_a_prior_ignores_are_never_played_in_silence():
    prior = broken(BernoulliBandit, problem=lambda self, **rules: mb.Problem(horizon=30))
    for use in (mb.plan, mb.make_env):
        with pytest.raises(ValueError, match="ignores horizon=5"):
            use(prior, horizon=5)


def test_tasks_may_hold_labels_and_only_parameter_vectors_refuse_objects():
    def with_kinds(kinds):
        return broken(
            sample_tasks=lambda self, n, rng: {"rates": rng.random((n, 2)), "kind": rng.choice(kinds, n)},
            step=lambda self, tasks, *rest: Coins.step(self, tasks["rates"], *rest),
        )

    labelled, rng = with_kinds(["oil", "gas", "coal"]), np.random.default_rng(0)
    batches = [labelled.sample_tasks(n, rng) for n in (1, 2, 50)]
    pairs = {
        pair for t in batches for pair in zip(t["kind"], labelled.parameter_vectors(t)[:, 2], strict=True)
    }
    assert len(pairs) == len({number for _, number in pairs}) == 3
    opaque = with_kinds(np.array([min, max]))
    for prior in (labelled, opaque):
        mb.check_prior(prior)
    with pytest.raises(ValueError, match=r"sample_tasks: .* numbers or of text"):
        opaque.parameter_vectors(opaque.sample_tasks(2, rng))
