"""Priors over bandits and MDPs whose likelihood is known."""

from abc import abstractmethod

import numpy as np
import torch

from metabelief.core.history import Step
from metabelief.core.seeds import choose
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.worlds import Worlds
from metabelief.priors.base import Prior, Tasks, calling, count
from metabelief.priors.worlds import PriorWorlds


class TabularPrior(Prior):
    """A prior that states each task's outcome distributions, in `worlds`, instead of writing `step`.

    That likelihood allows particle beliefs, regret without simulation, and training on millions of pulls.
    """

    @property
    @abstractmethod
    def space(self) -> Tabular: ...

    @abstractmethod
    def worlds(self, tasks: Tasks) -> Worlds:
        """[tasks] the distribution of every input's outcome; build it with `Worlds.of`."""

    def stated_worlds(self, tasks: Tasks) -> Worlds:
        return self.worlds(tasks)

    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return step_worlds(self.worlds(tasks), state, action, rng)

    def log_likelihood(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, reward: np.ndarray, next_state: np.ndarray
    ) -> np.ndarray:
        space, worlds, place = self.space, self.worlds(tasks), (np.arange(len(state)), state, action)
        rows = space.rows(state, action, Step(reward, next_state, np.zeros(len(state))))
        transition, unknown = space.split(rows)
        of_reward = space.unknown_reward.log_prob(worlds.rewards[place], unknown[:, 0])
        return (worlds.transitions[place].gather(1, transition)[:, 0].log() + of_reward).numpy()

    def step_by_likelihood(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> Step:
        return Step(*step_worlds(self.worlds(tasks), state, action, rng), np.zeros(len(state)))

    def check_likelihood(self, tasks: Tasks, rng: np.random.Generator) -> None:
        with calling(self, "worlds"):
            worlds = self.worlds(tasks)
            if not isinstance(worlds, Worlds):
                raise ValueError("it must return metabelief.Worlds.of(space, moves=…, pays=…)")
            if len(worlds.transitions) != count(tasks):
                raise ValueError(f"it gave {len(worlds.transitions)} worlds for {count(tasks)} tasks")
            worlds.check()


def step_worlds(
    worlds: Worlds, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One (reward, next_state) in each of [tasks] worlds. The draws taken don't depend on the action."""
    space, place = worlds.space, (np.arange(len(state)), state, action)
    transition = choose(worlds.transitions.numpy()[place], rng)
    reward = space.unknown_reward.sample(worlds.rewards.numpy()[place], rng)
    taken = (state, action, transition)
    return reward + space.payoff.numpy()[taken], space.successor.numpy()[taken]


def enumerated_worlds(worlds: PriorWorlds) -> Worlds:
    """[worlds] the tables of a prior with finitely many outcomes, from its likelihood of each."""
    space = worlds.space
    reward, next_state = torch.broadcast_tensors(
        space.payoff[..., None] + space.values, space.successor[..., None]
    )
    action = torch.arange(space.actions).view(-1, 1, 1).expand_as(reward[0]).flatten()
    each = [
        worlds.log_prob(
            torch.tensor(state),
            action,
            Step(reward[state].flatten(), next_state[state].flatten().clamp(min=0), 0),
        )
        for state in range(space.states)
    ]
    joint = torch.stack(each, 1).exp().view(-1, *reward.shape) * (next_state >= 0)
    total = joint.sum((-2, -1))[..., None]
    if not torch.allclose(total, torch.ones_like(total), atol=1e-4):
        raise ValueError(
            f"{worlds.prior.name}.log_likelihood: the chances of an input's outcomes must sum to 1, "
            f"but sum to {total.flatten()[(total - 1).abs().argmax()]:.4g}"
        )
    return Worlds(space, joint.sum(-1) / total, joint.sum(-2) / total)
