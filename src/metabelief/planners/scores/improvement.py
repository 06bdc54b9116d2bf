"""Log expected improvement (Ament et al., 2023), and its two-step lookahead."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch

from metabelief.beliefs.features import single_pulls
from metabelief.beliefs.marginals import normal_nodes
from metabelief.core.problem import Problem
from metabelief.planners.agent import OneStep
from metabelief.planners.arms import Arms
from metabelief.planners.candidates.candidates import Candidates, best_tried
from metabelief.planners.finite.decision import FiniteDecision

# First actions, second actions, and imagined outcomes between them.
_FIRST, _SECOND, _OUTCOMES = 12, 96, 5


class PointRule(OneStep):
    """A one-step rule for continuous inputs only."""

    separable = True

    @abstractmethod
    def rate(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        """[tasks, candidates] the agent takes the highest."""

    def score(self, arms: Arms, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
        assert isinstance(arms, Candidates)
        return self.rate(arms, rng)

    def check(self, decision: FiniteDecision) -> None:
        self.refuse("is for continuous inputs", "value_of_information")


@dataclass(frozen=True)
class ExpectedImprovement(PointRule):
    """The point expected to exceed by most the best posterior mean among those tried."""

    def rate(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        return candidates.log_improvement.numpy()


def two_steps(candidates: Candidates, problem: Problem, step: int, rng: np.random.Generator) -> np.ndarray:
    """[tasks, candidates] the value of each promising action followed by the best one after its outcome.

    Outcomes are quadrature nodes of the predictive, and the belief is really updated on each.
    """
    total, (size, count) = problem.objective == "total", candidates.action.shape[:2]
    now = torch.from_numpy(candidates.mean) if total else candidates.log_improvement.exp()
    if problem.horizon - step <= 1:
        return candidates.mean if total else candidates.log_improvement.numpy()
    order = _varied(candidates, rng)
    transitions, replies = order[:, :_FIRST], candidates.take(order[:, : min(_SECOND, count)])
    first, (nodes, chances) = candidates.take(transitions), normal_nodes(_OUTCOMES)
    outcomes = torch.stack([first.marginals.outcome().icdf(torch.special.ndtr(node)) for node in nodes], -1)
    copies = outcomes[0].numel()
    if problem.block > 1:  # the mean of a block has less of the noise
        mean, noise = (torch.from_numpy(part)[..., None] for part in (first.mean, first.noise))
        variance = first.variance[..., None]
        outcomes = mean + (outcomes - mean) * ((variance + noise / problem.block) / (variance + noise)).sqrt()
    state, action = (part.flatten(0, 1).repeat_interleave(_OUTCOMES, 0)[:, None] for part in first.inputs)
    rows = single_pulls(state, action, problem.block * outcomes.view(-1, 1))
    later = candidates.belief.fork(copies).assume(replace(rows, count=problem.block * rows.count))
    state, action = (part.repeat_interleave(copies, 0) for part in replies.inputs)
    after = Candidates(later, state, action)
    if total:
        ahead = torch.from_numpy(after.mean) * (problem.weight(step) - 1)
    else:
        ahead = replace(after, incumbent=best_tried(later)).log_improvement.exp()
    value = now.gather(1, transitions) + ahead.amax(1).view(size, -1, _OUTCOMES) @ chances
    return candidates.spread(transitions, value, -np.inf)


def _varied(candidates: Candidates, rng: np.random.Generator) -> torch.Tensor:
    """Candidates by expected improvement, with Gumbel noise, so that near copies of the best don't fill the list."""
    improvement = candidates.log_improvement
    perturbed = improvement + torch.from_numpy(rng.gumbel(size=improvement.shape))
    perturbed.scatter_(1, improvement.argmax(1, keepdim=True), torch.inf)
    perturbed.scatter_(1, torch.from_numpy(candidates.mean).argmax(1, keepdim=True), torch.inf)
    return perturbed.argsort(dim=1, descending=True, stable=True)
