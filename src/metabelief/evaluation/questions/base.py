"""Questions that any prior can set: it is only reset, stepped and drifted. Subclasses ask sharper ones."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from metabelief.beliefs.base import Belief, Prediction
from metabelief.beliefs.empirical import EmpiricalVector, from_draws
from metabelief.core.history import History
from metabelief.core.seeds import generator
from metabelief.evaluation.environments.base import random_play
from metabelief.evaluation.path_ensemble import ensemble_paths
from metabelief.priors.base import Prior

JOINT_STEPS = 8
FUTURES = 39  # the truth's rank among these is uniform on 40 places, of which 36 are the middle 90%
PATH_STEPS = 20
_KL_DRAWS = 4  # of the reference's predictive, at each input of the path
_DENSITY_DRAWS = 512  # behind a kernel density estimate


class Defaults(NamedTuple):
    tasks: int
    lengths: tuple[int, ...]
    longest: int  # history that the model can read, and that the prior can give quickly
    horizon: int  # of Thompson's play
    played: int  # the most tasks that it plays


class Questions:
    """`size` fresh tasks. `advance` sets `seen`, `fresh` and `ahead`; answers lead with the task.

    An answer of None or NaN means that the question does not apply.
    """

    behaviours: tuple[str, ...] = ("mixed",)
    takes_planners = True  # whether a planner's name is a behaviour too

    seen: History  # what the beliefs are told
    fresh: History  # outcomes that are each scored alone
    ahead: History  # outcomes that are scored in turn

    def __init__(
        self, prior: Prior, size: int, behaviour: Any, longest: int, rng: np.random.Generator
    ) -> None:
        """`behaviour` is a name, or a function of (size, steps, rng) that gives tasks and their histories."""
        self.prior, self.space, self.size, self.rng = prior, prior.space, size, rng
        self._seed = int(rng.integers(2**63))
        self._played = behaviour(size, longest, rng) if callable(behaviour) else None

    @staticmethod
    def defaults(prior: Prior, model: Any, learned: Belief, reference: str) -> Defaults:
        return Defaults(32, (0, 2, 8, 32, 128), 10_000, min(prior.problem().horizon, 100), 16)

    @staticmethod
    def together(beliefs: dict[str, Any]) -> int:
        """The most tasks that are asked about at once."""
        return 16

    def advance(self, length: int) -> None:
        """Histories of `length` steps, each the start of any longer one. The future is a new episode's path."""
        prior, problem, rng = self.prior, self.prior.problem(), generator(self._seed, "history")
        if self._played:
            tasks, self.seen = self._played[0], self._played[1][:, :length]
        else:
            self.seen, tasks = random_play(prior, prior.sample_tasks(self.size, rng), length, rng)
        steps = min(PATH_STEPS, problem.episode or problem.horizon)
        self.path, _ = random_play(prior, tasks, steps, generator(self._seed, "future"), one_path=True)
        self.fresh, self.ahead = self.path[:, :1], self.path[:, :JOINT_STEPS]

    def inform(self, blank: Belief) -> Belief:
        return blank.absorb(self.seen)

    def baselines(self) -> dict[str, Belief]:
        """Beliefs that learn nothing from other tasks, given `seen`."""
        return {}

    def log_prob(self, belief: Belief, rows: History) -> Tensor:
        """[tasks, rows] of each outcome by itself; of its informative parts, where the prior names them."""
        return self._log_prob(belief._predict(rows.state, rows.action), vars(rows))

    def divergences(self, reference: Belief, belief: Belief) -> dict[str, Tensor]:
        """KL from the reference's predictive to the belief's, as "kl", and perhaps that of a part of the outcome."""
        inputs, rng = (self.path.state, self.path.action), generator(self._seed, "kl")
        draws = [vars(reference.imagine(*inputs, rng)) for _ in range(_KL_DRAWS)]
        outcomes = {name: torch.stack([drawn[name] for drawn in draws]) for name in draws[0]}
        said = [side._predict(*inputs) for side in (reference, belief)]
        # A kernel density estimate scores below the density itself, so if the reference has one, both sides do.
        if parts := [name for name, part in vars(said[0]).items() if getattr(part, "estimated", False)]:
            said = [
                self._estimated(*side, parts, rng) for side in zip((reference, belief), said, strict=True)
            ]
        truth, ours = (self._log_prob(prediction, outcomes) for prediction in said)
        return {"kl": (truth - ours).mean((0, 2))}

    def moments(self, belief: Belief) -> tuple[Tensor, Tensor] | None:
        """[tasks, inputs] the posterior mean and sd of the mean outcome."""
        return None

    def draw_means(self, belief: Belief) -> Tensor | None:
        """[tasks, worlds, arms] joint draws of the mean rewards of rival actions."""
        return None

    def futures(self, belief: Belief) -> tuple[Tensor, Tensor] | None:
        """[tasks, FUTURES, numbers] that the belief imagines, and the true [tasks, numbers]. Else paths serve."""
        return None

    def paths(self, beliefs: dict[str, Belief]) -> tuple[dict[str, Tensor], Tensor] | None:
        """Each belief's [tasks, FUTURES, steps, numbers] under the true path's actions, and the true path.

        The numbers are the state's and the reward. An ensemble that is fitted to `seen` answers too.
        """
        path = self.path[torch.arange(self.size).repeat_interleave(FUTURES)]
        rng = generator(self._seed, "paths")
        state = None if self.space.state.absent else path.state if self.space.contextual else path.state[:, 0]
        action = self.space.action.as_given(path.action)
        imagined = {
            name: belief.fork(FUTURES).rollout(state=state, action=action, seed=rng)
            for name, belief in beliefs.items()
        }
        imagined["ensemble"] = ensemble_paths(self.space, self.seen, self.path, FUTURES, rng)
        numbers = {name: self._numbers(rows).unflatten(0, (-1, FUTURES)) for name, rows in imagined.items()}
        return numbers, self._numbers(self.path)

    def martingale_drift(self, belief: Belief) -> Tensor | None:
        """The RMS change in the predictive mean that the belief itself expects from one more observation."""
        return None

    def _estimated(
        self, belief: Belief, said: Prediction, parts: list[str], rng: np.random.Generator
    ) -> Prediction:
        """`said` along the path, with these `parts` known only through draws."""
        inputs = self.path[:, torch.arange(self.path.rows).repeat_interleave(_DENSITY_DRAWS)]
        drawn = belief.imagine(inputs.state, inputs.action, rng)
        draws = {name: getattr(drawn, name).unflatten(1, (-1, _DENSITY_DRAWS)) for name in parts}
        return replace(said, **{name: from_draws(each, each.shape[3:]) for name, each in draws.items()})

    def _numbers(self, rows: History) -> Tensor:
        """After an ending, the state stays and nothing is earned."""
        last = torch.minimum(torch.arange(rows.rows), rows.count.sum(1, keepdim=True).long() - 1)
        parts = [rows.reward[..., None]] if self.space.reward else []
        if self.space.next_state:
            parts.insert(0, self.space.state.encode(rows.next_state[torch.arange(len(last))[:, None], last]))
        return torch.cat(parts, -1).double()

    def _log_prob(self, prediction: Any, outcomes: dict[str, Tensor]) -> Tensor:
        informative = getattr(self.prior, "informative", dict.fromkeys(self.space.outcomes, ()))
        first, *rest = (
            _marginal(getattr(prediction, name), outcomes[name], some) for name, some in informative.items()
        )
        return sum(rest, first).double()


def _marginal(distribution: Distribution, value: Tensor, coordinates: tuple[int, ...]) -> Tensor:
    """The log-probability of these coordinates of a vector, which are all that an exact belief's covers."""
    if len(coordinates) in (0, value.shape[-1]) or isinstance(distribution, EmpiricalVector):
        return distribution.log_prob(value)
    if isinstance(distribution, Independent):
        return distribution.base_dist.log_prob(value)[..., coordinates].sum(-1)
    if len(coordinates) == 1 and hasattr(distribution, "marginal"):
        return distribution.marginal(coordinates[0]).log_prob(value[..., coordinates[0]])
    return value[..., 0] * torch.nan
