"""Questions on priors that state each task's mean reward: about fresh inputs, and the function's values there."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, kl_divergence

from metabelief.beliefs.base import Belief
from metabelief.beliefs.features import single_pulls
from metabelief.core.limits import LIMITS
from metabelief.core.seeds import choose
from metabelief.evaluation.questions.base import FUTURES, JOINT_STEPS, Defaults, Questions
from metabelief.histories.features import draw_points
from metabelief.priors.base import Prior
from metabelief.priors.features import FeaturePrior

_QUERIES, _WORLDS = 16, 256
_GRID = torch.linspace(-6, 6, 49, dtype=torch.float64)  # the reference's sds, over which KL is summed


class FunctionQuestions(Questions):
    takes_planners = False
    prior: FeaturePrior

    @staticmethod
    def defaults(prior: Prior, model: Any, learned: Belief, reference: str) -> Defaults:
        horizon = 100 if prior.problem().objective == "total" else 15
        return Defaults(64, (3, 10, 25, 50), LIMITS["observations"] - JOINT_STEPS, horizon, 32)

    def advance(self, length: int) -> None:
        drawn = draw_points(self.prior, np.full(self.size, length), _QUERIES, self.rng)
        self.seen = drawn.seen
        self._inputs = (drawn.state, drawn.action)
        self._mean = drawn.mean
        outcome = drawn.outcome
        if self.prior.space.classes:
            outcome = torch.from_numpy(choose(drawn.mean.numpy(), self.rng)).double()
        self.fresh = single_pulls(*self._inputs, outcome)
        self.ahead = self.fresh[:, :JOINT_STEPS]

    def divergences(self, reference: Belief, belief: Belief) -> dict[str, Tensor]:
        truth, ours = (side._predict(*self._inputs).reward for side in (reference, belief))
        if isinstance(truth, Categorical):
            return {"kl": kl_divergence(truth, ours).mean(1)}
        mean, sd, total = truth.mean, truth.stddev, torch.zeros(())
        for score in _GRID:
            true, said = truth.log_prob(mean + score * sd), ours.log_prob(mean + score * sd)
            total = total + true.exp() * (true - said - 1) + said.exp()  # no term of this form is negative
        return {"kl": (total * sd * (_GRID[1] - _GRID[0])).mean(1)}

    def moments(self, belief: Any) -> tuple[Tensor, Tensor] | None:
        if self.prior.space.classes:
            return None
        value = belief.marginals(*self._inputs).value()
        return value.mean, value.stddev

    def draw_means(self, belief: Any) -> Tensor | None:
        return None if self.prior.space.classes else belief.draw(*self._inputs, _WORLDS, self.rng)

    def futures(self, belief: Any) -> tuple[Tensor, Tensor] | None:
        return (
            None if self.prior.space.classes else (belief.draw(*self._inputs, FUTURES, self.rng), self._mean)
        )

    def paths(self, beliefs: dict[str, Belief]) -> None:
        return None
