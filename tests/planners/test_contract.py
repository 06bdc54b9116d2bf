"""One contract for every belief and every planner. A new prior, shipped model or planner joins it by itself."""

from functools import cache

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.core import catalog
from metabelief.evaluation.environments.base import random_play

PRIORS = catalog.names("prior")
BELIEFS = [("exact", name) for name in PRIORS if mb.prior(name).has_exact_belief]
BELIEFS += [("learned", name) for name in catalog.shipped_models()]
BELIEFS += [("particles", name) for name in ("gaussian_bandit", "linear_bandit", "unknown_gain")]
# Planners see only a belief's interface and space, so each meets one belief for each form of those.
FORMS = [
    ("exact", name)
    for name in ("gaussian_bandit", "tied_chain", "drifting_bandit", "linear_bandit", "signpost")
]
FORMS += [("learned", name) for name in ("bernoulli_bandit", "gp_rbf_1d", "classifiers")]
QUICK = {"imagined": 256, "rounds": 1, "runs": 8, "width": 8, "simulations": 16, "worlds": 4}


@cache
def case(kind, name):
    """A prior, a single belief after three steps of one of its tasks, and a fourth step."""
    if kind == "learned":
        model = mb.load(name)
        prior, belief = mb.prior(model.card["prior"]["name"]), model.belief()
    else:
        prior = mb.prior(name)
        belief = prior.exact_belief() if kind == "exact" else mb.particle_belief(prior, particles=64)
    rng = np.random.default_rng(0)
    rows, _ = random_play(prior, prior.sample_tasks(1, rng), 4, rng)
    return prior, belief.absorb(rows[:, :3]), rows[0, 3:]


def inputs(space, row):
    action = space.action.as_given(row.action)
    return {"action": action} | (
        {} if space.state.absent else {"context" if space.contextual else "state": row.state}
    )


def started(name, problem, belief=None):
    settings = catalog.origin(mb.planner(name))["settings"]
    planner = mb.planner(name, **{key: value for key, value in QUICK.items() if key in settings})
    return (planner if belief is None else planner.prepare(belief, problem, seed=0)).start(problem, seed=0)


def state_of(space, row):
    return None if space.state.absent else row.state[0]


@pytest.mark.parametrize(("kind", "name"), BELIEFS)
def test_every_belief_predicts_imagines_and_keys_alike(kind, name):
    prior, belief, row = case(kind, name)
    asked = inputs(prior.space, row)
    reward = belief.predict(**asked).reward
    assert reward.entropy().isfinite().all()
    wider = reward.expand((2, 1))
    assert wider.sample().shape == (2, 1)
    torch.testing.assert_close(wider.entropy()[1], reward.entropy())
    if not getattr(prior.space, "classes", 0):  # labels have no order
        for chance in torch.tensor([0.1, 0.9], dtype=torch.float64):
            quantile = reward.icdf(chance)
            assert (
                reward.cdf(quantile - 1e-4 * (1 + quantile.abs())) - 1e-6
                <= chance
                <= reward.cdf(quantile) + 1e-6
            )
    imagined = belief.rollout(**asked, seed=0)
    assert torch.equal(imagined.reward, belief.rollout(**asked, seed=0).reward)

    updated, supposed = belief.absorb(row[None]), belief.assume(row[None])
    if np.array_equal(updated.key, supposed.key):
        first, second = (each.predict(**asked).reward.log_prob(row.reward) for each in (updated, supposed))
        torch.testing.assert_close(first, second)


@pytest.mark.parametrize("planner", catalog.names("planner"))
@pytest.mark.parametrize(("kind", "name"), FORMS)
def test_every_planner_serves_a_belief_fully_or_names_one_that_can(kind, name, planner):
    prior, belief, row = case(kind, name)
    problem, state = prior.problem(horizon=2), state_of(prior.space, row)
    if planner == "auto" and name == "signpost":  # it takes no settings, so its choice is given quick ones
        agent = started("auto", problem)
        agent.decision(belief)
        planner = agent.choice
    try:
        agent = started(planner, problem, belief)
        action = agent.act(belief, state=state)
    except ValueError as error:
        assert planner not in ("auto", "random")
        assert "; use " in str(error) or "plan with" in str(error)  # noqa: PT017
        return
    taken = prior.space.action.read("action", action)
    assert taken.shape == prior.space.action.shape
    prior.space.action.check_bounds("action", taken)
    options = agent.options(belief, state=state)
    assert options.value.shape == agent.values(belief, state=state).shape == options.action.shape[:1]
    assert np.isfinite(options.value.max())
    assert np.shape(agent.act(belief.fork(2), state=None if state is None else torch.stack([state] * 2))) == (
        2,
        *np.shape(action),
    )


@pytest.mark.parametrize("planner", catalog.names("planner"))
@pytest.mark.parametrize("name", ["bernoulli_bandit", "linear_bandit", "gp_rbf_1d"])
def test_a_rule_is_followed_or_refused(name, planner):
    prior, belief, row = case("exact", name)
    pool = np.linspace(-2, 2, 5)[:, None] if name == "gp_rbf_1d" else None
    actions = np.arange(prior.space.action.width) if pool is None else pool
    for favoured in (0, len(actions) - 1):
        flags = np.arange(len(actions)) == favoured
        for rule in ({"allowed": flags}, {"rewards": 9.0 * flags[None]}):
            try:
                agent = started(planner, mb.Problem(horizon=2, **rule))
                action = agent.act(belief, state=state_of(prior.space, row) if pool is None else pool)
            except ValueError as error:
                assert "; use " in str(error) or str(error).startswith("rewards is for")  # noqa: PT017
            else:
                assert action == actions[favoured] or (planner == "random" and "rewards" in rule)


@pytest.mark.parametrize("rule", [{"terminal": [0]}, {"episode": 2}, {"start": 1}, {"allowed": [1]}])
def test_a_box_refuses_the_rules_that_it_has_no_use_for(rule):
    with pytest.raises(ValueError, match=next(iter(rule))):
        mb.planner("greedy").start(mb.Problem(**rule)).act(case("exact", "gp_rbf_1d")[1])


def test_the_search_that_plan_measures_is_the_one_that_start_gives():
    belief, problem = case("exact", "tied_chain")[1], mb.Problem(horizon=60, discount=0.8)
    planner = mb.planner("tree_search")
    plain, prepared = (
        each.start(problem, seed=0).values(belief, state=0, step=30)
        for each in (planner, planner.prepare(belief, problem))
    )
    np.testing.assert_array_equal(plain, prepared)
    assert (
        mb.planner("tree_search", taper=True).start(problem).values(belief, state=0, step=30) != plain
    ).any()


def test_auto_passes_on_a_beliefs_own_error(monkeypatch):
    def broken(self):
        raise ValueError("the network gave NaN")

    belief = mb.prior("dirichlet_mdp").exact_belief()
    monkeypatch.setattr(type(belief), "mixture", property(broken))
    agent = mb.planner("auto").start(mb.Problem())
    with pytest.raises(ValueError, match="the network gave NaN"):
        agent.decision(belief)
    assert agent.choice is None
