"""One contract for every planner, judged by a plain recursion that shares no code with them."""

from functools import cache

import numpy as np
import pytest
import torch

import metabelief as mb
from metabelief.beliefs.mixture import Mixture
from metabelief.beliefs.pooled import ConjugateBelief
from metabelief.exact import conjugate
from metabelief.planners.policy_value import policy_value

QUICK = {"value_network": {"rounds": 1, "runs": 16, "width": 8}}
ON_MDPS = [
    "auto",
    "dynamic_programming",
    "exploration_bonus",
    "greedy",
    "lookahead",
    "thompson",
    "tree_search",
]
ON_MDPS += ["value_network", "value_of_information"]
EVERY = [*ON_MDPS, "index", "information_directed", "random"]
REPEATABLE = [
    "dynamic_programming",
    "exploration_bonus",
    "greedy",
    "index",
    "lookahead",
    "value_of_information",
]


def made(name):
    return mb.planner(name, **QUICK.get(name, {}))


def bandit(values=(0, 1), actions=3, tasks=None):
    space = mb.Tabular(actions=actions, rewards=values, exchangeable=True)
    return ConjugateBelief.start(space, tasks, rewards=conjugate.dirichlet([1, 1]))


def certain(transition):
    space = mb.Tabular(states=len(transition), actions=transition.shape[1])
    return ConjugateBelief(space, None, Mixture.of_worlds(mb.Worlds.of(space, moves=transition[None])[None]))


def recursion(transition, problem):
    rewards = np.broadcast_to(np.reshape(problem.rewards, (*transition.shape[:2], -1)), transition.shape)

    @cache
    def values(state, step):
        def after(reached):
            if step + 1 == problem.horizon:
                return 0.0
            reset = problem.episode and (step + 1) % problem.episode == 0
            return problem.discount * values(problem.start if reset else reached, step + 1).max()

        if problem.terminal is not None and problem.terminal[state]:
            return np.full(transition.shape[1], after(state))
        worth = (transition[state] * (rewards[state] + [after(s) for s in range(len(transition))])).sum(-1)
        return worth if problem.allowed is None else np.where(problem.allowed[state], worth, -np.inf)

    return values


def known_cases():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(4) * 0.3, (4, 3)), rng.normal(size=(4, 3))
    absorbing = transitions.copy()
    absorbing[2:] = np.eye(4)[2:, None]
    allowed = rewards < rewards.max(-1, keepdims=True)
    return {
        "discounted": (transitions, {"rewards": rewards, "discount": 0.6}),
        "myopic": (transitions, {"rewards": rewards, "discount": 0.0}),
        "by arrival": (transitions, {"rewards": rng.normal(size=(4, 3, 4))}),
        "zero": (transitions, {"rewards": 0 * rewards}),
        "flat, ending": (transitions, {"rewards": 0 * rewards - 1, "terminal": [0, 0, 0, 1]}),
        "uniform": (np.full_like(transitions, 0.25), {"rewards": rewards}),
        "absorbing": (absorbing, {"rewards": rewards}),
        "episodes": (
            transitions,
            {"rewards": rewards, "episode": 2, "terminal": [0, 0, 1, 0], "start": 1, "discount": 0.9},
        ),
        "allowed": (transitions, {"rewards": rewards, "allowed": allowed}),
        "one action": (transitions[:, :1], {"rewards": rewards[:, :1]}),
        "large": (transitions, {"rewards": 1e6 * rewards}),
        "small": (transitions, {"rewards": 1e-6 * rewards}),
    }


@pytest.mark.parametrize("name", ON_MDPS)
@pytest.mark.parametrize("case", known_cases())
def test_a_known_task_is_played_optimally(name, case):
    transition, rules = known_cases()[case]
    problem, states = mb.Problem(horizon=4, **rules), np.arange(4)
    truth, belief = recursion(transition, problem), certain(transition).fork(4)
    for step in (0, 1, 3):
        best = np.array([truth(state, step) for state in states])
        action = made(name).start(problem, seed=0).act(belief, state=states, step=step)
        np.testing.assert_allclose(best[states, action], best.max(-1), rtol=1e-6)


@pytest.mark.parametrize("name", ["greedy", "exploration_bonus", "lookahead", "tree_search"])
@pytest.mark.parametrize(("case", "discount"), [("absorbing", 1.0), ("by arrival", 1.0), ("discounted", 0.9)])
def test_values_are_right_over_a_long_horizon(name, case, discount):
    transition, rules = known_cases()[case]
    problem = mb.Problem(horizon=150, **rules | {"discount": discount})
    values = made(name).start(problem, seed=0).values(certain(transition), state=1)
    np.testing.assert_allclose(values, recursion(transition, problem)(1, 0), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", EVERY)
def test_a_seed_repeats_and_the_belief_is_unchanged(name):
    rng = np.random.default_rng(1)
    action, reward = rng.integers(3, size=(12, 5)), rng.integers(2, size=(12, 5))
    belief = bandit(tasks=12).update(action=action, reward=reward)
    before, problem = belief.statistics.rewards.clone(), mb.Problem(horizon=5, allowed=[1, 0, 1])
    first, second = (made(name).start(problem, seed=3).act(belief) for _ in range(2))
    assert (first == second).all()
    assert set(first) == {0, 2}
    assert torch.equal(belief.statistics.rewards, before)
    assert isinstance(made(name).start(problem).act(belief[0]), int)


@pytest.mark.parametrize("name", [name for name in EVERY if name != "random"])
@pytest.mark.parametrize("values", [(0, 1e6), (0, 1e-6), (-1, -2)])
def test_the_units_of_reward_do_not_matter(name, values):
    rng = np.random.default_rng(2)
    action, earned, problem = (
        rng.integers(3, size=(20, 9)),
        rng.integers(2, size=(20, 9)),
        mb.Problem(horizon=4),
    )
    plain = (0, 1) if values[1] > values[0] else (1, 0)
    scores = [
        made(name)
        .start(problem, seed=0)
        .favourites(bandit(each, tasks=20).update(action=action, reward=np.take(each, earned)))
        for each in (plain, values)
    ]
    assert (scores[0] & scores[1]).any(-1).all()


@pytest.mark.parametrize("name", REPEATABLE)
def test_relabelled_arms_get_relabelled_values_and_a_batch_equals_its_members(name):
    rng = np.random.default_rng(3)
    action, reward, label = rng.integers(3, size=(4, 8)), rng.integers(2, size=(4, 8)), np.array([2, 0, 1])
    start, problem = mb.prior("hierarchical_bandit").exact_belief(actions=3, tasks=4), mb.Problem(horizon=4)
    belief = start.update(action=action, reward=reward)
    values = made(name).start(problem).values(belief)
    relabelled = made(name).start(problem).values(start.update(action=label[action], reward=reward))
    np.testing.assert_allclose(relabelled[:, label], values, rtol=1e-9)
    np.testing.assert_allclose(made(name).start(problem).values(belief[2]), values[2], rtol=1e-9)


@pytest.mark.parametrize("name", [name for name in EVERY if name not in ("random", "thompson")])
def test_the_last_step_is_greedy(name):
    belief = bandit().update(action=[0], reward=[52], count=[100])
    assert made(name).start(mb.Problem(horizon=9), seed=0).act(belief, step=8) == 0


@pytest.mark.parametrize(
    "name", ["exploration_bonus", "index", "lookahead", "tree_search", "value_of_information"]
)
def test_with_time_left_an_untried_arm_beats_a_slightly_better_known_one(name):
    belief = bandit(actions=2).update(action=[0], reward=[520], count=[1000])
    assert made(name).start(mb.Problem(horizon=50), seed=0).act(belief) == 1


@pytest.mark.parametrize("name", ["exploration_bonus", "index", "lookahead", "value_of_information", "auto"])
def test_planners_beat_greedy_play_in_true_value(name):
    belief, problem = bandit(actions=2), mb.Problem(horizon=16)
    assert policy_value(name, belief, problem) > policy_value("greedy", belief, problem) + 0.01


@pytest.mark.parametrize(
    "name", ["auto", "greedy", "index", "thompson", "tree_search", "information_directed"]
)
@pytest.mark.parametrize("prior", ["hierarchical_bandit", "gaussian_bandit_unknown_variance"])
def test_learned_beliefs_serve(name, prior):
    belief = mb.load(prior).belief(actions=3).update(action=[0, 1, 2] * 30, reward=[0, 1, 0] * 30)
    assert made(name).start(mb.Problem(horizon=5), seed=0).act(belief) == 1


@pytest.mark.parametrize(
    ("name", "prior", "rules", "instead"),
    [
        ("index", "dirichlet_mdp", {}, "tree_search"),
        ("information_directed", "dirichlet_mdp", {}, "tree_search"),
        ("dynamic_programming", "gaussian_bandit", {}, "lookahead"),
        ("dynamic_programming", "dirichlet_mdp", {"horizon": 50}, "tree_search"),
        ("dynamic_programming", "bernoulli_bandit", {"horizon": 1000}, "tree_search"),
        ("value_network", "dirichlet_mdp", {"horizon": 1_000_000}, "tree_search"),
        ("tree_search", "bernoulli_bandit", {"objective": "best"}, "value_of_information"),
        ("lookahead", "bernoulli_bandit", {"block": 10}, "index"),
    ],
)
def test_a_refusal_names_a_planner_that_can(name, prior, rules, instead):
    with pytest.raises(ValueError, match=f"use {instead}"):
        mb.planner(name).start(mb.Problem(**rules)).act(mb.prior(prior).exact_belief())


@pytest.mark.parametrize(
    ("rules", "arguments", "message"),
    [
        ({}, {"state": 5}, "state 5 is out of range"),
        ({}, {"step": 1}, "state is required"),
        ({"horizon": 3}, {"state": 0, "step": 3}, "past the end"),
        ({}, {"state": [0, 1]}, "2 entries"),
        ({"allowed": np.zeros((5, 2))}, {}, "no action is allowed in state 0"),
        ({"terminal": [1, 0]}, {}, "terminal must be"),
        ({"rewards": np.zeros((2, 5))}, {}, r"rewards has shape \[2, 5\]"),
        ({"rewards": np.full((5, 2), np.nan)}, {}, "NaN"),
        ({"start": 9}, {}, "start 9"),
        ({"discount": float("nan")}, {}, "discount must be"),
    ],
)
def test_bad_arguments_are_named(rules, arguments, message):
    with pytest.raises(ValueError, match=message):
        mb.planner("greedy").start(mb.Problem(**rules)).act(
            mb.prior("dirichlet_mdp").exact_belief(), **arguments
        )


@pytest.mark.parametrize(
    ("prior", "rules", "choice"),
    [
        (("bernoulli_bandit", {"actions": 2}), {"horizon": 10}, "dynamic_programming"),
        (("hierarchical_bandit", {}), {"horizon": 1000}, "index"),
        (("gaussian_bandit", {}), {"objective": "best"}, "value_of_information"),
        (("clue_bandit", {}), {}, "tree_search"),
        (("dirichlet_mdp", {}), {}, "tree_search"),
    ],
)
def test_auto_says_what_it_chose(prior, rules, choice):
    prior = mb.prior(prior[0], **prior[1])
    agent = mb.planner("auto").start(prior.problem(**rules), seed=0)
    agent.act(prior.exact_belief())
    assert agent.choice == choice
