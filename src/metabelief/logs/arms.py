"""A bandit prior from a log: for arms local to a task, or successes on named arms."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from metabelief.beliefs.pooled import ConjugateBelief, PooledBelief
from metabelief.core.numerics.gaussian import cholesky
from metabelief.core.numerics.similarity import distance, matern
from metabelief.core.spaces.tabular import Tabular
from metabelief.core.statistics import Statistics
from metabelief.core.worlds import Worlds
from metabelief.logs.held_out import FromLog, Split
from metabelief.logs.hierarchy import Hierarchy, reward_statistics
from metabelief.logs.log import Log
from metabelief.priors.tabular import TabularPrior

_WIDE, _PLAIN = 0.02, 0.01  # the least shares of tasks that stray from the past, and that ignore it
_CELLS_A_STEP = 600
_SCORED_TASKS = 2000


class LoggedBandit(FromLog, TabularPrior):
    """Draws tasks from a hierarchy fitted to the log, or, as far as that explains it no better, ignores the log."""

    conjugate_name = "fitted conjugate prior"
    scored_arms = 30

    def __init__(self, log: Log, split: Split, rng: np.random.Generator) -> None:
        self.log, self.split = log, split
        self.recipe = {"steps": 1600}
        past, layout = log.take(split.training), log.layout
        self.actions, effects = max(2, int(np.median(log.sizes))), None
        if layout.encoding:
            points, levels = torch.from_numpy(log.points()), layout.encoding.levels
            kernel = matern(
                distance(points, points, points.new_full((len(levels),), 4 / len(levels)), levels)
            )
            effects = cholesky(0.7 * kernel + 0.3 * torch.eye(len(points)))
            self.actions = len(points) + max(8, len(points) // 2)  # spare places, for arms that come later
        self.hierarchy = hierarchy = Hierarchy(past, effects, rng)
        batch = max(8, round(min(_CELLS_A_STEP / past.sizes.mean(), len(past) / 6)))
        hierarchy.fit(past, rng, steps=400, batch=batch, lr=0.04)

        # Bayes' rule between the hierarchy (by its variational bound) and no transfer.
        sample = rng.choice(len(past), _SCORED_TASKS) if len(past) > _SCORED_TASKS else np.arange(len(past))
        sample = np.tile(sample, max(1, 200 // len(sample)))
        leads = []
        for tasks in np.array_split(sample, 1 + len(sample) // 50):
            action, moments = past.padded(tasks, hierarchy.most_cells)
            leads.append(
                hierarchy.log_likelihood(action, moments, rng) - self._evidence(hierarchy.plain, moments)
            )
        odds = float(torch.cat(leads).mean() * len(past) - hierarchy.penalty())
        self.plain_share = max(_PLAIN, float(expit(-odds)))

    @property
    def space(self) -> Tabular:
        layout = self.log.layout
        return Tabular(
            actions=self.actions, rewards=(0, 1) if layout.binary else "real", exchangeable=bool(layout.arm)
        )

    def sample_tasks(self, n: int, rng: np.random.Generator) -> np.ndarray:
        wide = rng.random(n) < _WIDE + 1 / (1 + len(self.split.training))
        distributions = self.hierarchy.sample_distributions(n, self.actions, wide, rng)
        plain = torch.from_numpy(rng.random((n, 1, 1)) < self.plain_share)
        return self.hierarchy.family.draw(
            torch.where(plain, self.hierarchy.plain, distributions), rng
        ).numpy()

    def worlds(self, tasks: np.ndarray) -> Worlds:
        return Worlds.of(self.space, pays=tasks)

    def _evidence(self, distribution: Tensor, moments: np.ndarray) -> Tensor:
        """[tasks] the log-likelihood of padded cells, if every arm is an independent draw from `distribution`."""
        return self.hierarchy.family.log_marginal(
            distribution, reward_statistics(moments, self.log.layout.binary)
        ).sum(-1)

    def _fitted_distribution(self) -> Tensor:
        _, moments = self.log.padded(self.split.training[-_SCORED_TASKS:], self.scored_arms)
        start, binary = self.hierarchy.plain, self.log.layout.binary

        def distribution(free: np.ndarray) -> Tensor:
            scaled = start * torch.from_numpy(free).exp()
            return (
                scaled if binary else torch.cat([start[:1] + free[0] * self.hierarchy.widths[-1], scaled[1:]])
            )

        def cost(free: np.ndarray) -> float:
            return -float(self._evidence(distribution(free), moments).mean())

        return distribution(minimize(cost, np.zeros(len(start)), bounds=[(-12, 12)] * len(start)).x)

    def log_scores(self, model: Any, log: Log) -> dict[str, np.ndarray]:
        """Each arm is predicted from those before it, and the terms add up to the task's likelihood."""
        action, moments = log.padded(np.arange(len(log)), self.scored_arms)
        belief = model.belief(tasks=len(log), **({"actions": action.shape[1]} if log.layout.arm else {}))
        if not isinstance(belief, PooledBelief):  # a sequence model reads sums in closed form only
            belief = ConjugateBelief(belief.space, belief.tasks, belief.mixture)
        scores = self._learned_scores(belief, log, action, moments)
        return {name: score.numpy() for name, score in scores.items()} | self.baseline_scores(moments)

    def baseline_scores(self, moments: np.ndarray) -> dict[str, np.ndarray]:
        priors = {self.conjugate_name: self._fitted_distribution(), "no transfer": self.hierarchy.plain}
        return {name: self._evidence(prior, moments).numpy() for name, prior in priors.items()}

    def _learned_scores(
        self, belief: PooledBelief, log: Log, action: np.ndarray, moments: np.ndarray
    ) -> dict[str, Any]:
        tasks, rewards = np.arange(len(log)), reward_statistics(moments, log.layout.binary)
        learned = torch.zeros(len(tasks), dtype=torch.float64)
        for place in range(action.shape[1]):
            new: Statistics = belief.space.empty_statistics(len(tasks))
            arm = place if log.layout.arm else action[:, place]
            new.rewards[tasks, arm], new.transitions[tasks, arm, 0] = (
                rewards[:, place],
                torch.from_numpy(moments[:, place, 0]),
            )
            learned += belief.mixture.log_joint(new).logsumexp(-1)
            belief = belief.add(new)
        return {"learned": learned}
