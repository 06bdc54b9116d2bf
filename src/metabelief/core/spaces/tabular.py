"""Finite states and actions: bandits and MDPs."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from metabelief.core.arrays import flags, indices, numbers, whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.outcomes.category import AMBIGUOUS_SUM, Category, Label
from metabelief.core.outcomes.conjugate import ConjugateOutcome
from metabelief.core.problem import Problem
from metabelief.core.spaces.named import NamedIds
from metabelief.core.spaces.parts import Ids
from metabelief.core.spaces.space import Rewards, Space, reward_kind
from metabelief.core.statistics import Statistics
from metabelief.core.stored import restored


@dataclass(frozen=True, eq=False, kw_only=True)
class Tabular(Space):
    """Finite states and actions. A transition and an unknown reward are independent once the task is known.

    A transition leads to one of the input's `successors`, and earns its known `payoffs` entry. The unknown reward,
    one of `rewards`, is added to that. Where reward and next state go together, list a successor once for each
    reward that can come with it, put those rewards in `payoffs`, and leave `rewards` as None. Transitions with the
    same successor and payoff, as at a wall, cannot be told apart, so the first stands for them all.

    Attributes:
        rewards: the values that the unknown reward takes, "real" for any number, or None for no such reward.
        successors: [states, actions, successors], padded with -1; by default, every state.
        payoffs: broadcasts to [states, actions, successors]. With neither this nor `rewards`, rewards are ignored.
        exchangeable: the prior treats arms alike, so one model serves any number of them.
        named: for a space from a log, its state and action under the log's names.
        covered: for a space from a log, [states, actions] flags on the inputs that it covers. Agents keep to
            those, in any state where one is allowed.
    """

    kind: ClassVar[str] = "tabular"
    default_network: ClassVar[str] = "tabular"
    described: ClassVar[str] = "a bandit or a finite MDP"
    independent_outcomes: ClassVar[bool] = True

    actions: int
    states: int = 1
    rewards: Rewards = None
    successors: Any = None
    payoffs: Any = None
    exchangeable: bool = False
    named: tuple[NamedIds, NamedIds] | None = None
    covered: Any = None

    def __post_init__(self) -> None:
        check_limit("arms", whole("actions", self.actions))
        check_limit("states", whole("states", self.states))
        if self.exchangeable and (self.states > 1 or self.payoffs is not None):
            raise ValueError("exchangeable arms need a single state and no payoffs")
        state, action = self.named or (Ids(self.states), Ids(self.actions))
        vars(self).update(
            state=state,
            action=action,
            reward=reward_kind(self.rewards),
            next_state=Label(self.states) if self.states > 1 else None,
        )
        check_limit("table entries", self.successor.numel())
        if self.successors is not None and not (self.successor >= 0).any(-1).all():
            raise ValueError("every state and action needs at least one successor")
        if self.successors is not None and self.rewards is not None:
            order, repeats = self._repeats
            if (repeats & (self.payoff.gather(-1, order).diff(dim=-1) != 0)).any():
                raise ValueError("a successor may repeat with another payoff only where rewards=None")

    @cached_property
    def unknown_reward(self) -> ConjugateOutcome:
        """The kind of the reward's unknown part, which is a certain zero where there is none."""
        if self.reward is not None and not isinstance(self.reward, ConjugateOutcome):
            raise ValueError(f"{self.reward} has no sufficient statistics: use it in Space(reward=…)")
        return self.reward or Category((0.0,))

    @property
    def real(self) -> bool:
        """Whether search must draw rewards, as it cannot list them."""
        return not self.unknown_reward.finite

    @property
    def inputs(self) -> int:
        return self.states * self.actions

    @property
    def branching(self) -> int:
        return self.successor.shape[-1]

    @cached_property
    def values(self) -> Tensor:
        """[reward values] the values of a finite reward; a single zero where it is real or absent."""
        return numbers("rewards", self.unknown_reward.support)

    @cached_property
    def successor(self) -> Tensor:
        """[states, actions, successors] the next state of each transition, or -1."""
        if self.successors is None:
            return torch.arange(self.states).expand(self.states, self.actions, -1)
        table = numbers("successors", self.successors)
        indices("successor", table[table != -1], self.states)
        return self._fill("successors", table, table.shape[-1] if table.ndim else 1).long()

    @cached_property
    def payoff(self) -> Tensor:
        """[states, actions, successors] the known reward of each transition."""
        return self._fill(
            "payoffs", numbers("payoffs", 0 if self.payoffs is None else self.payoffs), self.branching
        )

    @cached_property
    def _repeats(self) -> tuple[Tensor, Tensor]:
        """Each input's moves in order of successor, and flags on those, from the second on, that repeat one."""
        ordered, order = self.successor.sort(-1)
        return order, (ordered.diff(dim=-1) == 0) & (ordered[..., 1:] >= 0)

    @cached_property
    def _first_alike(self) -> Tensor:
        """[states, actions, successors] the first move with the same successor and payoff."""
        row = torch.arange(self.inputs).repeat_interleave(self.branching)
        transitions = np.stack([row, self.successor.flatten(), self.payoff.flatten() + 0.0], -1)
        _, first, alike = np.unique(transitions, axis=0, return_index=True, return_inverse=True)
        return torch.from_numpy(first[alike] % self.branching).view(self.successor.shape)

    def merged(self, chances: Tensor) -> Tensor:
        """Chances of successors, with those of transitions that cannot be told apart given to the first of them."""
        if self.successors is None or not self._repeats[1].any():
            return chances
        return torch.zeros_like(chances).scatter_add(-1, self._first_alike.expand_as(chances), chances)

    def _fill(self, name: str, table: Tensor, transitions: int) -> Tensor:
        shape = [self.states, self.actions, transitions]
        try:
            return table.expand(shape)
        except RuntimeError:
            raise ValueError(
                f"{name} has shape {list(table.shape)}, but must fit [states, actions, successors] = {shape}"
            ) from None

    def resized(self, **sizes: int) -> Self:
        for name, size in sizes.items():
            if name not in ("actions", "states"):
                raise ValueError(f"unknown size {name!r}: a bandit or an MDP has actions and states")
            if size != getattr(self, name) and not (name == "actions" and self.exchangeable):
                raise ValueError(f"the number of {name} is fixed at {getattr(self, name)}; got {size}")
        return replace(self, actions=sizes.get("actions", self.actions))

    def to_json(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "states": self.states,
            "rewards": self.reward and self.reward.to_json(),
            "successors": None if self.successors is None else self.successor.tolist(),
            "payoffs": None if self.payoffs is None else self.payoff.tolist(),
            "exchangeable": self.exchangeable,
        } | (
            {"named": [part.to_json() for part in self.named], "covered": np.array(self.covered).tolist()}
            if self.named
            else {}
        )

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return super().from_json({**content, "named": tuple(map(restored, content.get("named", ()))) or None})

    def read_history(self, tasks: int | None, **columns: Any) -> History:
        history = super().read_history(tasks, **columns)
        return (
            self._unmixed(history) if self.successors is not None and (history.count > 1).any() else history
        )

    def check_rows(self, rows: History, problem: Problem) -> None:
        self.pool(rows[None, :, 0])
        if (rows.terminated > torch.from_numpy(self.terminal(problem))[rows.next_state]).any():
            raise ValueError(
                "it ends an episode in a state that is not terminal: list such states in problem(), as "
                "Problem(terminal=…), or have endings learned, with Space(…, terminated=True)"
            )

    def terminal(self, problem: Problem) -> np.ndarray:
        """[states] flags on the states in which an episode is over."""
        terminal = flags("terminal", problem.terminal, False, [(self.states,)])
        if problem.start >= self.states:
            raise ValueError(f"start {problem.start} is out of range: there are {self.states} states")
        if terminal[problem.start]:
            raise ValueError(f"the starting state, {problem.start}, is terminal")
        return terminal

    def playable(self, problem: Problem) -> np.ndarray:
        """[states, actions] flags on the inputs at which an agent may act."""
        allowed = flags("allowed", problem.allowed, True, [(self.states, self.actions), (self.actions,)])
        terminal = self.terminal(problem)
        if (stuck := ~allowed.any(-1) & ~terminal).any():
            raise ValueError(f"no action is allowed in state {stuck.argmax()}")
        covered = allowed & flags("covered", self.covered, True, [(self.states, self.actions)])
        return np.where(covered.any(-1, keepdims=True), covered, allowed) & ~terminal[:, None]

    def probe(
        self, problem: Problem, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = np.resize(rng.permutation(np.flatnonzero(self.playable(problem))), len(state))
        return rows // self.actions, rows % self.actions

    @property
    def unknown(self) -> Self:
        """Its next state is one of the listed successors."""
        seen = copy.copy(self)
        vars(seen).update(next_state=Label(self.branching) if self.branching > 1 else None)
        return seen

    def unknown_rows(self, rows: History) -> History:
        """Without their known payoffs. A reward is that of each of the row's pulls."""
        transition, total = self.split(rows)
        rows = replace(rows, next_state=transition, reward=total / rows.count.clamp(min=1))
        if self.real or len(self.values) != 2 or rows.count.max() <= 1:
            return rows
        counts = Category(tuple(self.values.tolist())).counts(total, rows.count).unbind(-1)
        parts = (
            replace(rows, count=n, reward=value.expand_as(n))
            for n, value in zip(counts, self.values, strict=True)
        )
        return History.extend(*parts)

    def unknown_parts(self, rows: History) -> tuple[Tensor, Tensor]:
        transition, reward = self.split(rows)
        return Ids(self.branching).encode(transition), reward * (self.reward is not None)

    @property
    def entries(self) -> int:
        return self.inputs * self.branching

    @property
    def _takes_sums(self) -> bool:
        return True

    def _read_reward(self, reward: Any) -> Tensor:
        """A sum, or a reward with a known part, is checked as it is pooled."""
        if reward is None and (self.rewards is not None or self.payoffs is not None):
            raise ValueError("reward is required")
        return numbers("reward", 0 if reward is None else reward)

    def _unmixed(self, history: History) -> History:
        """Where two moves share a next state, a sum over pulls becomes one row for each transition."""
        matches = self.successor[history.state, history.action] == history.next_state[..., None]
        payoff, count = self.payoff[history.state, history.action], history.count
        low = payoff.masked_fill(~matches, torch.inf).amin(-1)
        high = payoff.masked_fill(~matches, -torch.inf).amax(-1)
        several = (high > low) & (count > 1)
        if not several.any():
            return history
        between = (matches & (payoff > low[..., None]) & (payoff < high[..., None])).any(-1)
        highs = ((history.reward - low * count) / (high - low)).round().clamp(min=0).minimum(count)
        highs, high = (torch.where(several, part, 0) for part in (highs, high))
        history.refuse(between & (highs > 0) & (highs < count), AMBIGUOUS_SUM)
        rest = (history.reward - high * highs).where(highs < count, 0)
        won = (high * highs).where(highs < count, history.reward)
        return replace(history, count=count - highs, reward=rest).extend(
            replace(history, count=highs, reward=won)
        )

    def over_states(self, transitions: Tensor) -> Tensor:
        """Chances of successors, [..., states, actions, successors], as chances of next states."""
        if self.successors is None:
            return transitions
        total = transitions.new_zeros(*transitions.shape[:-1], self.states)
        return total.scatter_add(
            -1, self.successor.clamp(min=0).expand_as(transitions), transitions * (self.successor >= 0)
        )

    def unflatten(self, table: Tensor) -> Tensor:
        """[..., inputs, x] as [..., states, actions, x]."""
        return rearrange(table, "... (s a) x -> ... s a x", s=self.states)

    def empty_statistics(self, tasks: int) -> Statistics:
        check_limit("table entries", tasks * self.inputs * self.branching, "Use fewer tasks at a time.")
        transitions, rewards = (
            torch.zeros(tasks, self.inputs, size, dtype=torch.float64)
            for size in (self.branching, self.unknown_reward.statistics)
        )
        return Statistics(transitions, rewards, self.unknown_reward)

    def split(self, history: History) -> tuple[Tensor, Tensor]:
        """Each row's move, [tasks, rows], and its reward summed over the row's pulls."""
        state, action, count = history.state, history.action, history.count
        if self.successors is None:
            transition = history.next_state
        else:
            matches = self.successor[state, action] == history.next_state[..., None]
            history.refuse(~matches.any(-1), "state {state} and action {action} cannot lead to {next_state}")
            gap = (self.payoff[state, action] * count[..., None] - history.reward[..., None]).abs()
            transition = gap.masked_fill(~matches, torch.inf).argmin(-1)
        if self.payoffs is None:
            return transition, history.reward * (self.rewards is not None)
        return transition, history.reward - self.payoff[state, action, transition] * count

    def pool(self, history: History, task: Tensor | None = None, tasks: int = 0) -> Statistics:
        """Sum a history's rows by input, refusing any outcome that this space does not have.

        Rows of uneven tasks can come as one flat history, with `task` saying which of `tasks` each belongs to.
        """
        size, kind = tasks or len(history.reward), self.unknown_reward
        check_limit("table entries", size * self.entries, "Use fewer tasks at a time.")
        transition, total = self.split(history)
        if task is None:
            task = torch.arange(size)[:, None]
        cell, cells = task * self.inputs + history.state * self.actions + history.action, size * self.inputs
        transitions = torch.zeros(cells * self.branching, dtype=torch.float64).index_add_(
            0, (cell * self.branching + transition).flatten(), history.count.flatten().double()
        )
        rewards = kind.pool(cell, total, history, cells)
        return Statistics(transitions.view(size, self.inputs, -1), rewards.view(size, self.inputs, -1), kind)
