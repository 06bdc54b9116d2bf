"""What every belief over a bandit or an MDP offers."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from metabelief.beliefs.base import Belief, Prediction
from metabelief.beliefs.mixture import Mixture
from metabelief.core.arrays import whole
from metabelief.core.history import History
from metabelief.core.limits import check_limit
from metabelief.core.outcomes.conjugate import joint_chances
from metabelief.core.seeds import Seed, choose, generator
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds


@dataclass(frozen=True)
class Forecast:
    """The next outcome at each query, as a mixture in which transition and reward are independent."""

    weight: Tensor  # [tasks, queries or 1, components]
    transitions: Tensor  # [tasks, queries, components or 1, successors] chances
    rewards: Tensor  # [tasks, queries, components or 1, x] chances, or the parameters of a real reward's predictive

    def transition_probs(self) -> Tensor:  # [tasks, queries, successors]
        return torch.einsum("tqc,tqcm->tqm", self.weight, self.transitions)

    def outcome_probs(self) -> Tensor:  # [tasks, queries, successors, reward values]; finite rewards only
        return joint_chances(self.weight, self.transitions, self.rewards)


class TabularBelief(Belief):
    """A belief over finite inputs. `forecast`, `mixture` and `statistics` always keep the leading task axis."""

    space: Tabular
    imagines_worlds = False  # whether a world costs a run of imagined outcomes, and not one draw

    @property
    @abstractmethod
    def statistics(self) -> Statistics:
        """What has been seen, pooled by input."""

    @property
    @abstractmethod
    def mixture(self) -> Mixture:
        """The posterior in a form that updates in closed form, for search to use in its inner loop."""

    @abstractmethod
    def forecast(self, state: Tensor, action: Tensor) -> Forecast:
        """The predictive at checked inputs, [size, queries]."""

    @abstractmethod
    def _draw(self, worlds: int, rng: np.random.Generator) -> Worlds:
        """[size, worlds] joint draws."""

    def every_input(self) -> tuple[Tensor, Tensor]:
        """(state, action), each [size, inputs], in the order of the statistics' rows."""
        row = torch.arange(self.space.inputs).expand(self.size, -1)
        return row // self.space.actions, row % self.space.actions

    def summary(self, state: Tensor) -> Tensor:
        """Each input's mean reward, then each input's log(1 + visits), then any chances of its transitions."""
        world = self.mean_world()
        parts = [world.mean_reward, self.statistics.count.log1p(), world.transitions]
        return torch.cat([part.flatten(1) for part in parts[: 2 + (self.space.branching > 1)]], -1)

    def mean_world(self) -> Worlds:
        """[size] the posterior mean of every input's distribution. Real rewards get their predictive sd."""
        forecast = self.forecast(*self.every_input())
        rewards = self.space.unknown_reward.average(forecast.weight, forecast.rewards)
        return Worlds(
            self.space, self.space.unflatten(forecast.transition_probs()), self.space.unflatten(rewards)
        )

    def moments(self, transition_values: Tensor, reward_values: Tensor) -> tuple[Tensor, Tensor]:
        """[size, inputs] the posterior mean and variance of each input's expected value; see `Mixture.moments`."""
        return self.mixture.moments(transition_values, reward_values)

    def sample_worlds(self, worlds: int, *, seed: Seed = None, at: Any = None) -> Worlds:
        if at is not None:
            raise ValueError("`at` is for continuous inputs; these worlds cover every state and action")
        width = self.space.inputs * (self.space.branching + len(self.space.values))
        check_limit("world entries", self.size * whole("worlds", worlds) * width, "Draw fewer at a time.")
        return self._public(self._draw(worlds, generator(seed)))

    def _predict(self, state: Tensor, action: Tensor) -> Prediction:
        space, forecast = self.space, self.forecast(state, action)
        successor, payoff = space.successor[state, action], space.payoff[state, action]
        transitions = forecast.transition_probs() * (successor >= 0)
        states = transitions.new_zeros(*state.shape, space.states).scatter_add(
            -1, successor.clamp(min=0), transitions
        )
        next_state = Categorical(self._public(states), validate_args=False)
        return Prediction(self._reward_distribution(forecast, payoff), next_state)

    def _reward_distribution(self, forecast: Forecast, payoff: Tensor) -> Distribution:
        if self.space.payoffs is None:  # the transition then has no bearing on the reward
            payoff = payoff[..., :1]
            forecast = Forecast(
                forecast.weight, torch.ones_like(forecast.transitions[..., :1]), forecast.rewards
            )
        parts = (forecast.weight, forecast.transitions, forecast.rewards, payoff)
        return self.space.unknown_reward.predictive(*map(self._public, parts))

    def imagine(self, state: Tensor, action: Tensor, rng: np.random.Generator) -> History:
        """An outcome from the predictive at each checked input, [size, queries], drawn independently."""
        space, forecast = self.space, self.forecast(state, action)
        shape = (*state.shape, forecast.weight.shape[-1])
        component = choose(forecast.weight.expand(shape).numpy(), rng)
        place = (*np.indices(state.shape), component)
        transitions, rewards = (
            part.expand(*shape, -1).numpy()[place] for part in (forecast.transitions, forecast.rewards)
        )
        transition = torch.from_numpy(choose(transitions, rng))
        unknown_reward = torch.from_numpy(space.unknown_reward.imagine(rewards, rng))
        reward = unknown_reward + space.payoff[state, action, transition]
        return History(
            state, action, reward, space.successor[state, action, transition], torch.ones_like(reward)
        )
