"""Peers for the benchmarks on logs, as players of a replay. Each plays a group's tasks one by one."""

import warnings

import numpy as np
import pandas as pd
import torch

from metabelief.evaluation.replay_players import Player
from metabelief.logs.encoding import Encoding


def flags(rows, actions):
    return (np.array(rows)[..., None] == np.arange(actions)).sum(1)


def one_hot(encoding: Encoding, frame: pd.DataFrame) -> np.ndarray:
    columns = zip(encoding.encode(frame).T, encoding.levels, strict=True)
    return np.hstack([np.eye(levels)[x.astype(int)] if levels else x[:, None] for x, levels in columns])


class MabwiserThompson(Player):
    """Beta(1,1). A batch goes to one arm if `whole`, and is otherwise drawn pull by pull."""

    def __init__(self, shape, rng, whole):
        from mabwiser.mab import MAB, LearningPolicy

        super().__init__(shape, rng)
        self.whole, seeds = whole, rng.integers(2**31, size=shape[0]).tolist()
        self.bandits = [
            MAB(list(range(shape[1])), LearningPolicy.ThompsonSampling(), seed=seed) for seed in seeds
        ]
        for bandit in self.bandits:
            bandit.fit([], [])

    def next(self, size, remaining):
        if self.whole:
            return size * flags([[bandit.predict()] for bandit in self.bandits], self.pulls.shape[1])
        return flags([bandit.predict(np.zeros((size, 1))) for bandit in self.bandits], self.pulls.shape[1])

    def tell(self, pulls, total):
        for bandit, shown, clicks in zip(self.bandits, pulls, total, strict=True):
            outcomes = np.stack([clicks, shown - clicks], -1).ravel()
            bandit.partial_fit(
                np.arange(len(shown)).repeat(shown), np.tile([1, 0], len(shown)).repeat(outcomes)
            )


class OptunaTpe(Player):
    """TPE over the candidates as one categorical. Asking for one again costs it no trial."""

    def __init__(self, shape, rng, startup):
        import optuna

        super().__init__(shape, rng)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.optuna, self.space = (
            optuna,
            {"row": optuna.distributions.CategoricalDistribution(range(shape[1]))},
        )
        samplers = [
            optuna.samplers.TPESampler(n_startup_trials=startup, seed=int(seed))
            for seed in rng.integers(2**31, size=shape[0])
        ]
        self.studies = [optuna.create_study(direction="maximize", sampler=sampler) for sampler in samplers]

    def next(self, size, remaining):
        rows = []
        for study, pulls in zip(self.studies, self.pulls, strict=True):
            for _ in range(3):
                trial = study.ask(self.space)
                study.tell(trial, state=self.optuna.trial.TrialState.FAIL)
                if not pulls[trial.params["row"]]:
                    rows.append([trial.params["row"]])
                    break
            else:
                rows.append([self.rng.choice(np.flatnonzero(pulls == 0))])
        return flags(rows, self.pulls.shape[1])

    def tell(self, pulls, total):
        super().tell(pulls, total)
        for study, row, values in zip(self.studies, pulls.argmax(-1).tolist(), total, strict=True):
            study.add_trial(
                self.optuna.create_trial(params={"row": row}, distributions=self.space, value=values[row])
            )


class BotorchLogEi(Player):
    """SingleTaskGP on one-hot, unit-scaled inputs after `startup` random trials; qLogEI for a batch."""

    def __init__(self, shape, rng, points, startup):
        super().__init__(shape, rng)
        self.points, self.startup = torch.from_numpy(points), startup

    def next(self, size, remaining):
        with warnings.catch_warnings(action="ignore"):
            rows = [
                self._choose(pulls > 0, total, size)
                for pulls, total in zip(self.pulls, self.total, strict=True)
            ]
        return flags(rows, self.pulls.shape[1])

    def _choose(self, tried, values, size):
        from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from gpytorch.mlls import ExactMarginalLogLikelihood

        left = self.rng.permutation(np.flatnonzero(~tried))
        if tried.sum() < self.startup:
            return left[:size]
        torch.manual_seed(int(self.rng.integers(2**31)))
        model = SingleTaskGP(self.points[tried], torch.from_numpy(values[tried])[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        rule, rows = (
            (LogExpectedImprovement if size == 1 else qLogExpectedImprovement)(model, values[tried].max()),
            [],
        )
        with torch.no_grad():
            for _ in range(size):
                if rows:
                    rule.set_X_pending(self.points[rows])
                rows.append(int(left[rule(self.points[left, None]).argmax()]))
                left = left[left != rows[-1]]
        return rows


class FixedOrder(Player):
    """One order for every task, from past tasks' scaled regrets [past, actions]: a greedy portfolio, or by mean."""

    def __init__(self, shape, rng, past, greedy):
        super().__init__(shape, rng)
        self.past, self.greedy, self.order = past, greedy, []

    def next(self, size, remaining):
        for _ in range(size):
            best = self.past[:, self.order].min(1, initial=np.inf, keepdims=True) if self.greedy else np.inf
            scores = np.minimum(self.past, best).mean(0) + 1e-6 * self.past.mean(0)
            scores[self.order] = np.inf
            self.order.append(int(scores.argmin()))
        return flags([self.order[-size:]] * len(self.pulls), self.pulls.shape[1])
