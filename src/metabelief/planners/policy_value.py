"""A policy's true Bayes value, by following it through every hyper-state that it can reach."""

import numpy as np

from metabelief.beliefs.base import Belief
from metabelief.beliefs.tabular import TabularBelief
from metabelief.core.arrays import whole
from metabelief.core.problem import Problem
from metabelief.core.seeds import Seed, generator
from metabelief.planners import base
from metabelief.planners.agent import ValueAgent
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.hyper_states import Budget, Layer, branch, child_fingerprints, children
from metabelief.planners.finite.solve import known


def policy_value(
    planner: str | base.Planner,
    belief: Belief,
    problem: Problem,
    *,
    truth: Belief | None = None,
    repeats: int = 1,
    seed: Seed = 0,
) -> float:
    """The expected score of `planner` acting on `belief`, where outcomes follow `truth` (by default, `belief`).

    It is exact for a planner that depends on the hyper-state alone, ties included. One that draws at random is
    asked `repeats` times in each hyper-state, and the result is then an unbiased estimate.
    """
    judge = truth or belief
    if not isinstance(belief, TabularBelief) or not isinstance(judge, TabularBelief):
        raise ValueError("policy_value lists hyper-states, so it needs beliefs over a bandit or a finite MDP")
    decision = FiniteDecision.read(belief, None, 0, problem, generator(seed), {})
    if belief.tasks or judge.tasks or judge.space.to_json() != belief.space.to_json():
        raise ValueError("policy_value takes single beliefs over one space")
    if decision.rules.real or problem.block > 1:
        raise ValueError(
            "policy_value needs finitely many rewards and single pulls; simulate with plan instead"
        )
    agent, rules = base.planner(planner).start(problem, seed=seed), decision.rules
    held, true = Layer.of(decision.belief, decision.state), Layer.of(judge, decision.state)
    reach, total, budget = np.ones(1), 0.0, Budget(problem.horizon)
    for step in range(problem.horizon):
        policy = np.mean([_policy(agent, held, step) for _ in range(whole("repeats", repeats))], 0)
        branches = branch(true, rules, step, policy > 0)
        budget.spend(true, len(branches.parent))
        chance = reach[branches.parent] * policy[branches.parent, branches.action] * branches.chance
        total += problem.scored_with**step * chance @ branches.reward
        prints = child_fingerprints(true, branches)
        if truth is not None:
            prints = prints * np.uint64(3) + child_fingerprints(held, branches)
        _, first, child = np.unique(prints, return_index=True, return_inverse=True)
        budget.hold(true, len(first))
        true, reach = children(true, branches, first), np.bincount(child, chance).astype(float)
        held = true if truth is None else children(held, branches, first)
    if problem.objective == "total":
        return float(total)
    believed, actual = (known(layer.belief.mean_world(), rules).reward for layer in (held, true))
    return float(
        reach @ actual[np.arange(len(reach)), np.where(rules.allowed[0], believed, -np.inf).argmax(-1)]
    )


def _policy(agent: base.Agent, layer: Layer, step: int) -> np.ndarray:
    """[nodes, actions] the chance of each action."""
    if isinstance(agent, ValueAgent):
        best = agent.favourites(layer.belief, state=layer.state, step=step)
        return best / best.sum(-1, keepdims=True)
    action = np.asarray(agent.act(layer.belief, state=layer.state, step=step))
    return (action[:, None] == np.arange(layer.belief.space.actions)) * 1.0
