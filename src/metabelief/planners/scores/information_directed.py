"""Information-directed sampling (Russo and Van Roy, 2014), from drawn worlds."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from metabelief.core.runtime.compiled import compiled
from metabelief.planners.agent import ValuePlanner
from metabelief.planners.finite.decision import FiniteDecision
from metabelief.planners.finite.solve import known


@dataclass(frozen=True, kw_only=True)
class InformationDirected(ValuePlanner):
    """Mixes two arms so as to minimise (expected regret)² / (information about which arm is best).

    Information is measured on the whole outcome where rewards are finite, and on its mean where they are real.
    The values are 1 for the arm drawn and 0 for the rest.
    """

    worlds: Annotated[int, Field(ge=2)] = 256

    def check(self, decision: FiniteDecision) -> None:
        self.need(decision, bandit=True, total=True)

    def values(self, decision: FiniteDecision) -> np.ndarray:
        belief, space, arms = decision.belief, decision.belief.space, decision.arms.open
        if decision.problem.weight(decision.step) == 1:  # nothing learned now could be used
            return decision.over_all_arms(decision.arms.mean)
        worlds = belief.sample_worlds(self.worlds, seed=decision.rng)
        shape = (belief.size, self.worlds, space.actions, -1)
        reward = known(worlds, decision.rules).reward.reshape(shape)[:, :, arms]
        if space.real:
            signal = reward / np.sqrt(
                (worlds.rewards.numpy().reshape(shape)[:, :, arms, 1:] ** 2).mean(1, keepdims=True)
            )
        else:
            signal = (
                (worlds.transitions[..., None] * worlds.rewards[..., None, :])
                .numpy()
                .reshape(shape)[:, :, arms]
            )
        regret, information = _measure(
            np.ascontiguousarray(reward[..., 0]), np.ascontiguousarray(signal), space.real
        )
        chosen = _choose(regret, information, decision.rng.random(belief.size))
        return decision.over_all_arms(chosen[:, None] == np.arange(len(arms)))


@compiled
def _measure(reward: np.ndarray, signal: np.ndarray, real: bool) -> tuple[np.ndarray, np.ndarray]:
    """[tasks, arms] expected regret and information, from [tasks, worlds, arms] and [..., outcomes]."""
    tasks, worlds, arms, outcomes = signal.shape
    regret, information = np.zeros((tasks, arms)), np.zeros((tasks, arms))
    for task in range(tasks):
        winner = np.array([reward[task, world].argmax() for world in range(worlds)])
        for arm in range(arms):
            for world in range(worlds):
                regret[task, arm] += (reward[task, world, winner[world]] - reward[task, world, arm]) / worlds
        overall = signal[task].sum(0) / worlds
        for best in np.unique(winner):
            won = np.flatnonzero(winner == best)
            given = signal[task][won].sum(0) / len(won)
            for arm in range(arms):
                for outcome in range(outcomes):
                    part, whole = given[arm, outcome], overall[arm, outcome]
                    gap = (
                        (part - whole) ** 2 / 2 if real else part * np.log(part / whole) if part > 0 else 0.0
                    )
                    information[task, arm] += gap * len(won) / worlds
    return regret, information


@compiled
def _choose(regret: np.ndarray, information: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    chosen = np.empty(len(regret), np.int64)
    for task in range(len(regret)):
        loss, gain, least = regret[task], information[task], np.inf
        order = np.argsort(loss)
        chosen[task] = order[0]
        front = [order[0]]  # an arm with more regret and no more information is of no use
        for arm in order:
            if gain[arm] > gain[front[-1]]:
                front.append(arm)
        for place, safe in enumerate(front):
            for bold in front[place + 1 :]:
                more_loss, more_gain = loss[bold] - loss[safe], gain[bold] - gain[safe]
                share = loss[safe] / more_loss - 2 * gain[safe] / more_gain if more_loss > 0 else 1.0
                share = min(max(share, 0.0), 1.0)
                ratio = (loss[safe] + share * more_loss) ** 2 / max(gain[safe] + share * more_gain, 1e-300)
                if ratio < least:
                    least, chosen[task] = ratio, bold if uniform[task] < share else safe
    return chosen
