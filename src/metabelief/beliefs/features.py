"""What every belief over feature vectors offers."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical

from metabelief.beliefs.base import Belief, Prediction
from metabelief.beliefs.marginals import Labels, Marginals, NormalMixture
from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.seeds import Seed, choose, generator
from metabelief.core.spaces.features import Features

_PROBES = 64  # points at which `summary` reads a belief over a function

Inputs = tuple[Tensor, Tensor]  # checked (state, action), each [size, queries, features]


@dataclass(frozen=True)
class Curves:
    """Joint draws of the unknown function at some points."""

    mean_reward: Tensor  # [*batch, worlds, points]; with a last axis of arms, or of each class's chance


class FeatureBelief(Belief):
    """A belief over points or contexts. `marginals` and `correlation` always keep the leading task axis."""

    space: Features
    history: History  # [size, rows], imagined rows included
    # How many of the last rows were taken in by a shortcut of `assume`, and not as `absorb` would.
    supposed = 0

    def marginals(self, state: Tensor, action: Tensor) -> Marginals:
        """The distribution of a real outcome at checked inputs."""
        raise ValueError("this belief's outcomes are classes: plan with entropy, bald or epig")

    def labels(self, state: Tensor, action: Tensor) -> Labels:
        """The distribution of the class probabilities at checked inputs."""
        raise ValueError("this belief's outcomes are real numbers, not classes")

    @abstractmethod
    def correlation(self, first: Inputs, second: Inputs) -> Tensor:
        """[size, first's queries, second's] between the mean rewards."""

    @abstractmethod
    def _draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        """[size, worlds, queries] joint draws of the mean reward; with classes, [..., classes] chances."""

    def unwarped(self) -> Self:
        """The same belief with no output warp. Its `value` is then the mean of skewed noise, and not the median."""
        return self

    def suppose(self, *, action: Any, reward: Any, context: Any = None) -> Self:
        """The belief after imagined outcomes. Unlike `update`, it does not encode the history again."""
        rows = {"state": context, "action": action, "reward": reward, "next_state": None, "count": None}
        return self.assume(self.space.read_history(self.tasks, **rows))

    def value(self, *, action: Any, context: Any = None) -> NormalMixture:
        """The marginal distribution of the mean reward at each input: `predict` without the noise."""
        inputs = self.space.read_inputs(self.tasks, state=context, action=action)
        return self._public(self.marginals(*inputs).value())

    def summary(self, state: Tensor) -> Tensor:
        """The mean and then the sd of the mean reward, or the class chances, at each arm or at fixed Sobol points."""
        from scipy.stats import qmc

        space = self.space
        if space.actions:
            points = np.arange(space.actions, dtype=float)[:, None]
        else:
            points = space.from_unit(qmc.Sobol(space.inputs, seed=0).random(_PROBES))
        inputs = (
            state[:, None].expand(-1, len(points), -1),
            torch.from_numpy(points).expand(self.size, -1, -1),
        )
        if space.classes:
            return self.labels(*inputs).probs.flatten(1)
        value = self.marginals(*inputs).value()
        return torch.cat([value.mean, value.stddev], -1)

    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        if self.space.classes:
            return Prediction(
                Categorical(self._public(self.labels(state, action).probs), validate_args=False)
            )
        return Prediction(self._public(self.marginals(state, action).outcome()))

    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> Curves:
        """Joint draws at the points `at`; for a contextual bandit, of every arm in the contexts `at`."""
        space = self.space
        if at is None:
            raise ValueError(f"give the {'contexts' if space.actions else 'points'} to draw at, as at=")
        if not space.actions:
            inputs = space.read_inputs(self.tasks, state=None, action=at)
            return Curves(self._public(self.draw(*inputs, worlds, generator(seed))))
        state, _ = space.read_inputs(self.tasks, state=at if space.contexts else None, action=0)
        arms = torch.arange(space.actions).double().repeat(self.size, state.shape[1])[..., None]
        drawn = self.draw(state.repeat_interleave(space.actions, 1), arms, worlds, generator(seed))
        return Curves(self._public(drawn.unflatten(2, (-1, space.actions))))

    def draw(self, state: Tensor, action: Tensor, worlds: int, rng: np.random.Generator) -> Tensor:
        """`sample_worlds` at checked inputs, [size, worlds, queries]."""
        entries = self.size * whole("worlds", worlds) * action.shape[1] * (self.space.classes or 1)
        check_limit("world entries", entries, "Draw fewer at a time.")
        return self._draw(state, action, worlds, rng)

    def imagine(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> History:
        """An outcome from the predictive at each checked input, drawn independently."""
        if self.space.classes:
            reward = torch.from_numpy(choose(self.labels(state, action).probs.numpy(), rng)).double()
        else:
            mixture = self.marginals(state, action).outcome()
            component = torch.from_numpy(choose(mixture.log_weight.exp().numpy(), rng))
            reward = mixture.pick(component, torch.from_numpy(rng.standard_normal(component.shape)))
        return single_pulls(state, action, reward)

    @property
    def key(self) -> np.ndarray:
        seen = self.history
        supposed = (torch.arange(seen.rows) >= seen.rows - self.supposed).expand_as(seen.count)
        table = torch.cat([seen.state, seen.action, torch.stack([seen.reward, supposed, seen.count], -1)], -1)
        rows = (task[task[:, -1] > 0] + 0.0 for task in table.numpy())  # adding zero turns −0 into 0
        digests = (hashlib.blake2b(task[np.lexsort(task.T)].tobytes(), digest_size=16) for task in rows)
        return self._public(np.stack([np.frombuffer(digest.digest(), np.uint32) for digest in digests]))


def single_pulls(state: Tensor, action: Tensor, reward: Tensor) -> History:
    """Rows of one outcome each."""
    return History(state, action, reward, torch.zeros_like(reward).long(), torch.ones_like(reward))
