"""A batch of tasks from a bandit or MDP prior, and histories played on them."""

import numpy as np
import torch

from metabelief.core.history import History
from metabelief.core.seeds import choose, multinomial
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds
from metabelief.histories.behaviours import Behaviours
from metabelief.priors.base import Prior, take
from metabelief.priors.tabular import step_worlds

_ROUNDS = (1 / 64, 3 / 64, 12 / 64, 48 / 64)  # a long history adapts this many times, by these shares


class Sampler:
    """Draws `size` tasks once; every history that it then gives is of those tasks."""

    def __init__(self, prior: Prior, size: int, rng: np.random.Generator) -> None:
        space = prior.space.require(Tabular, "pooling a history")
        self.prior, self.space, self.size, self.rng = prior, space, size, rng
        self.tasks = prior.sample_tasks(size, rng)
        self.worlds = prior.stated_worlds(self.tasks)
        self.rules = prior.problem()
        self.allowed = space.playable(self.rules)  # [states, actions]
        self.playable = self.allowed.ravel()  # [inputs]

    @property
    def most_pulls(self) -> int:
        """The most pulls of one input that are cheap to draw: without a likelihood, each is a call of `step`."""
        return 10_000_000 if self.worlds is not None else max(16, 2_000 // self.space.inputs)

    def _step(self, state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.worlds is not None:
            return step_worlds(self.worlds, state, action, self.rng)
        return self.prior.checked_step(self.tasks, state, action, self.rng)[:2]

    def trajectories(self, horizon: int, behaviours: Behaviours) -> History:
        """[size, horizon] steps, one at a time, under the prior's own rules."""
        space, task = self.space, np.arange(self.size)
        count, total = np.zeros((2, self.size, space.states, space.actions))
        states, actions, next_states = np.zeros((3, self.size, horizon), np.int64)
        rewards = np.zeros((self.size, horizon))
        state, age = np.full(self.size, self.rules.start), np.zeros(self.size, np.int64)
        for step in range(horizon):
            among = state[:, None] * space.actions + np.arange(space.actions)
            chances = behaviours.weights(count[task, state], total[task, state], among, self.allowed[state])
            states[:, step], actions[:, step] = state, choose(chances, self.rng)
            rewards[:, step], next_states[:, step] = self._step(state, actions[:, step].copy())
            count[task, states[:, step], actions[:, step]] += 1
            total[task, states[:, step], actions[:, step]] += rewards[:, step]
            over = ~self.allowed[next_states[:, step]].any(-1) | (age + 1 == self.rules.episode)
            state, age = np.where(over, self.rules.start, next_states[:, step]), np.where(over, 0, age + 1)
        columns = (states, actions, rewards, next_states, np.ones_like(rewards))
        return History(*map(torch.from_numpy, columns))

    def singles(self, rows: np.ndarray) -> History:
        """One fresh outcome at each of the inputs `rows`, [size, queries]."""
        state, action = np.divmod(rows, self.space.actions)
        outcomes = [
            self._step(*(part.copy() for part in pair)) for pair in zip(state.T, action.T, strict=True)
        ]
        reward, next_state = (np.stack(part, 1) for part in zip(*outcomes, strict=True))
        columns = (state, action, reward.astype(np.float64), next_state.astype(np.int64), np.ones(rows.shape))
        return History(*map(torch.from_numpy, columns))

    def block(self, count: np.ndarray) -> Statistics:
        """Fresh outcomes, `count` [size, inputs] of them, at a cost that needn't grow with the count."""
        count = count * self.playable
        if self.worlds is None:
            return self._stepped_block(count)
        return draw_block(self.worlds, count, self.rng)

    def _stepped_block(self, count: np.ndarray) -> Statistics:
        if not count.any():
            return self.space.empty_statistics(self.size)
        task, row = np.divmod(np.repeat(np.arange(count.size), count.ravel()), self.space.inputs)
        state, action = np.divmod(row, self.space.actions)
        reward, next_state = self.prior.checked_step(take(self.tasks, task), state, action, self.rng)[:2]
        rows = {"state": state, "action": action, "reward": reward, "next_state": next_state}
        history = self.space.read_history(None, count=None, **rows)
        return self.space.pool(history, torch.from_numpy(task)[None], self.size)

    def statistics(self, pulls: np.ndarray, behaviours: Behaviours) -> Statistics:
        """`pulls` [size] outcomes, spread over inputs in a few rounds, as if any state could be visited at will."""
        space = self.space
        statistics, spent = space.empty_statistics(self.size), np.zeros(self.size, np.int64)
        among = np.broadcast_to(np.arange(space.inputs), (self.size, space.inputs))
        for share in np.cumsum(_ROUNDS):
            total = statistics.total(space.payoff.flatten(0, 1), space.values)
            chances = behaviours.weights(statistics.count.numpy(), total.numpy(), among, self.playable)
            more = np.ceil(pulls * share).astype(np.int64) - spent
            statistics, spent = statistics + self.block(self.rng.multinomial(more, chances)), spent + more
        return statistics


def draw_block(worlds: Worlds, count: np.ndarray, rng: np.random.Generator) -> Statistics:
    """`count` [..., inputs] outcomes in each of [...] worlds."""
    transitions, rewards = (part.flatten(-3, -2).numpy() for part in (worlds.transitions, worlds.rewards))
    kind = worlds.space.unknown_reward
    seen = torch.from_numpy(kind.sample_statistics(rewards, count, rng))
    return Statistics(torch.from_numpy(multinomial(count, transitions, rng)), seen, kind)
