"""The prior of a log with states or contexts: a fitted simulator, whose tasks are codes like the past ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from metabelief.core.problem import Problem
from metabelief.core.runtime.torch_state import isolated
from metabelief.core.seeds import generator
from metabelief.core.spaces.space import Space
from metabelief.core.spaces.tabular import Tabular
from metabelief.logs.held_out import Split, digest
from metabelief.logs.trajectories import assessment
from metabelief.logs.trajectories.codes import TaskCodes
from metabelief.logs.trajectories.coverage import with_coverage
from metabelief.logs.trajectories.fit import Budget, fit, new_decoder, task_moments
from metabelief.logs.trajectories.reading import Trajectories
from metabelief.model.decoder import Decoder
from metabelief.priors.base import Prior, Tasks

_CODES = 2**14  # draws that stand for the past tasks' codes
_SMOOTHING = 0.5  # of Scott's bandwidth, which oversmooths codes that lie in clusters
_STRANGERS = 0.03  # the share of tasks that resemble no past task in particular
_ACTIVE = 0.1  # the least variance between tasks of a coordinate that planners are shown
_SHORT, _COLLAPSED = 1000, 0.5  # steps of a fit; nats a task, below which its code says nothing
_WAITING = 80  # steps in which the decoder learns to read codes that start from the tasks' moments
_SECOND = 4  # the second decoder has this many times fewer steps


@dataclass(frozen=True)
class Simulator:
    """What the fit to a log gives."""

    space: Space
    decoder: Decoder
    codes: np.ndarray  # [draws, code]
    persistence: np.ndarray  # [code] 1 where a coordinate never changes

    @classmethod
    def fitted(cls, log: Trajectories, rng: np.random.Generator) -> "Simulator":
        with isolated(rng), torch.enable_grad():
            budget = Budget.of(log)
            # From random codes, a short fit has no time to tell the tasks apart, and a long one can fail to.
            for informed in (budget.steps < _SHORT, True):
                decoder, codes = new_decoder(log, rng), TaskCodes(torch.from_numpy(log.sizes))
                if informed:
                    codes.start_from(task_moments(log, decoder, rng))
                steps, drifts = fit(log, decoder, codes, replace(budget, waiting=_WAITING * informed), rng)
                if informed or codes.divergence().sum(-1).mean() > _COLLAPSED:
                    break
            second = new_decoder(log, rng)
            fit(log, second, codes.requires_grad_(False), replace(budget, steps=steps // _SECOND), rng)
            tasks = rng.integers(len(log), size=_CODES)
            places = (rng.random(_CODES) * log.sizes[tasks]).astype(int)
            at = torch.from_numpy(tasks), torch.from_numpy(places[:, None])
            drawn, again = (codes.draw(*at)[:, 0] for _ in range(2))
            between = ((drawn - drawn.mean(0)) * again).mean(0)  # the variance of the posterior means
            decoder.active.copy_(between >= between.max().clamp(max=_ACTIVE))
            space = with_coverage(log.space, log, (decoder, second), drawn, rng)
        persistence = codes.persistence.double().numpy() ** drifts
        return cls(space, decoder.requires_grad_(False), drawn.double().numpy(), persistence)


class LoggedSimulator(Prior):
    """It is fitted when it is first used, to all but the held-out tasks."""

    name = "logs"
    network = "latent"

    def __init__(self, log: Trajectories, seed: int) -> None:
        self.log, self.seed = log, seed
        self.split = Split.of(log, generator(seed, "logs"), validate=False)
        self._past = log.take(self.split.training[-Budget.of(log).most_tasks :])

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator.fitted(self._past, generator(self.seed, "fit"))

    @property
    def decoder(self) -> Decoder:
        return self.simulator.decoder

    @property
    def persistence(self) -> np.ndarray:
        return self.simulator.persistence

    @property
    def recipe(self) -> dict[str, Any]:  # type: ignore[override]
        """Only the transformer is left to train. A filter pays for its particles at every row, so it gets fewer."""
        return {"steps": 300, "network_settings": {"particles": 512} if self.overrides("drift") else {}}

    @property
    def space(self) -> Space:
        return self.simulator.space

    def sample_tasks(self, n: int, rng: np.random.Generator) -> Tasks:
        """Kernel smoothing with shrinkage (West 1993), which keeps the past codes' mean and covariance."""
        codes = self.simulator.codes
        mean, size = codes.mean(0), codes.shape[1]
        bandwidth = np.where(
            rng.random((n, 1)) < _STRANGERS, 1, _SMOOTHING * len(self._past) ** (-1 / (size + 4))
        )
        noise = rng.standard_normal((n, size)) @ np.linalg.cholesky(np.cov(codes.T)).T
        return mean + np.sqrt(1 - bandwidth**2) * (rng.choice(codes, n) - mean) + bandwidth * noise

    def drift(self, tasks: Tasks, rng: np.random.Generator) -> Tasks:
        return self.persistence * tasks + np.sqrt(1 - self.persistence**2) * rng.standard_normal(tasks.shape)

    def overrides(self, hook: str) -> bool:
        return super().overrides(hook) and (hook != "drift" or bool((self.persistence < 1).any()))

    def reset(self, tasks: Tasks, rng: np.random.Generator) -> np.ndarray:
        return self._starts[rng.integers(len(self._starts), size=len(tasks))]

    @cached_property
    def _starts(self) -> np.ndarray:
        states = self._past.rows.state.numpy()
        return states if self.log.space.contextual else states[self._past.first]

    def sample_states(self, tasks: Tasks, rng: np.random.Generator) -> np.ndarray:
        return self._past.rows.state.numpy()[rng.integers(len(self._past.first), size=len(tasks))]

    def step(
        self, tasks: Tasks, state: np.ndarray, action: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        inputs = self.space.state.read("state", state), self.space.action.read("action", action)
        reward, next_state, ended = (
            part.numpy() for part in self.decoder.draw(torch.from_numpy(tasks).float(), *inputs, rng)
        )
        return reward, self.reset(tasks, rng) if self.space.contextual else next_state, ended

    def problem(self, **rules: Any) -> Problem:
        """As long as a usual past task; in a finite MDP, from the state that most began in."""
        usual: dict[str, Any] = {"horizon": int(np.median(self._past.sizes))}
        if isinstance(self.log.space, Tabular):
            usual["start"] = int(np.bincount(self._starts).argmax())
        return Problem(**usual | rules)

    @property
    def description(self) -> str:
        sampled = f" The fit reads {len(self._past):,} of the others, as its time is fixed."
        return (
            self.log.description
            + self.split.describe(self.log)
            + sampled * (len(self._past) < len(self.split.training))
        )

    @property
    def card_data(self) -> dict[str, Any]:
        return self.log.layout.to_json() | {"description": self.description}

    @property
    def fingerprint(self) -> str:
        return digest((self.card_data, self.seed), self._past.edges, *vars(self._past.rows).values())

    def assess(self, model: Any) -> dict[str, Any]:
        scores = assessment.assess(
            model, self._past, self.log.take(self.split.assessment), generator(self.seed, "assessment")
        )
        return {"held_out": scores, "drifts": self.overrides("drift")}

    def verdict(self, model: Any) -> str:
        return assessment.verdict(model.card["scores"]["held_out"])
