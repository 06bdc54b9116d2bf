"""An Optuna sampler. It needs the `optuna` extra."""

import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from metabelief.core.arrays import whole
from metabelief.core.seeds import generator
from metabelief.core.spaces.features import Features
from metabelief.logs.layout import Layout
from metabelief.model.folder import load
from metabelief.model.model import Model
from metabelief.planners import base as planners
from metabelief.study.inputs.space import Integer, Real
from metabelief.study.study import Exhausted, Study, lasting_seed

# What running trials were given, by trial number: Optuna stores a parameter only once the objective asks for it.
_GIVEN = WeakKeyDictionary[optuna.Study, dict[int, dict[str, Any]]]()
_ONE_AT_A_TIME = threading.Lock()  # so that each of `n_jobs` threads sees the others' points


class Sampler(optuna.samplers.BaseSampler):
    """Suggests what a `Study` would, given the Optuna study's trials.

    It works with any storage and any number of threads or processes. Running trials are pending;
    failed and pruned ones, and those with an infinite value, are failed. Parameters that not every finished
    trial has, and those of the very first trial, are drawn at random.

    Args:
        budget: the number of trials planned in all, if that is known.
    """

    def __init__(
        self,
        model: str | Path | Model = "functions",
        *,
        planner: str | planners.Planner | None = None,
        budget: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.model = load(model)
        if not isinstance(self.model.space, Features) or self.model.space.classes:
            raise ValueError(f"{self.model} is not a model of a function, as 'functions' is")
        self.planner = None if planner is None else planners.planner(planner)
        self.budget = None if budget is None else whole("budget", budget)
        self.seed = lasting_seed(seed)

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if len(study.directions) > 1:
            raise ValueError("this sampler serves one objective, and the study has several")
        shared = optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))
        return {
            name: distribution
            for name, distribution in shared.items()
            if Layout.of(self.model) or not distribution.single()
        }

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with _ONE_AT_A_TIME:
            given = _GIVEN.setdefault(study, {})
            given[trial.number] = self._choose(study, trial, search_space, given)
            return given[trial.number]

    def _choose(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        search_space: dict[str, BaseDistribution],
        given: dict[int, dict[str, Any]],
    ) -> dict[str, Any]:
        by_value = Layout.of(self.model) is not None
        axes = {name: _Axis(distribution, by_value) for name, distribution in search_space.items()}
        rows, values, running, ahead = [], [], [], 0
        for other in study.get_trials(deepcopy=False):
            live = other.state == TrialState.RUNNING
            params = (given.get(other.number, {}) if live else {}) | other.params
            alike = all(other.distributions.get(name, one) == one for name, one in search_space.items())
            if other.number == trial.number or other.state == TrialState.WAITING or not alike:
                continue
            if not axes.keys() <= params.keys():
                ahead += live and other.number < trial.number and other.number not in given
            elif all(axis.holds(params[name]) for name, axis in axes.items()):
                rows.append({name: axis.ours(params[name]) for name, axis in axes.items()})
                values.append(other.value if other.state == TrialState.COMPLETE else np.nan)
                running.append(live)
        ours = Study(
            space={name: axis.declared for name, axis in axes.items()},
            model=self.model,
            direction="minimize" if study.direction == optuna.study.StudyDirection.MINIMIZE else "maximize",
            budget=self.budget and len(rows) + ahead + max(self.budget - trial.number, 1),
            planner=self.planner,
            seed=self._seed(trial),
        )
        if rows:
            pending = np.array(running)
            failed = ~np.isfinite(np.array(values)) & ~pending
            ours.tell(pd.DataFrame(rows, dtype=object), np.array(values), failed=failed, pending=pending)
        with suppress(Exhausted):  # Optuna has no way to stop, so the trial is then drawn at random
            # Earlier trials may be choosing at this moment, in other processes: the first points are left to them.
            *_, [chosen] = (ours.ask() for _ in range(ahead + 1))
            return {name: axis.theirs(chosen.params[name]) for name, axis in axes.items()}
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        random = optuna.samplers.RandomSampler(self._seed(trial, zlib.crc32(param_name.encode())))
        return random.sample_independent(study, trial, param_name, param_distribution)

    def _seed(self, trial: FrozenTrial, *path: int) -> int:
        return int(generator(self.seed, trial.number, *path).integers(2**32))


class _Axis:
    """One of Optuna's distributions as an input of a Study.

    A stepped number is its count of steps, and a choice is its position, which suits any object. A model
    trained on logs knows the values themselves, and is given those.
    """

    def __init__(self, distribution: BaseDistribution, by_value: bool) -> None:
        self.distribution, self.by_value = distribution, by_value
        self.declared: Any
        self.step = None
        if isinstance(distribution, CategoricalDistribution):
            self.declared = (
                list(distribution.choices)
                if by_value
                else [f"#{i}" for i in range(len(distribution.choices))]
            )
            return
        assert isinstance(distribution, FloatDistribution | IntDistribution)
        if distribution.step is None or (
            isinstance(distribution, IntDistribution) and distribution.step == 1
        ):
            self.declared = (Real if distribution.step is None else Integer)(
                distribution.low, distribution.high, distribution.log
            )
            return
        steps = round((distribution.high - distribution.low) / distribution.step)
        if by_value:
            self.declared = [
                min(distribution.low + distribution.step * step, distribution.high)
                for step in range(steps + 1)
            ]
        else:
            self.declared = Integer(0, steps)
            self.step = (distribution.low, distribution.step, distribution.high)

    def holds(self, value: Any) -> bool:
        """False for an enqueued value outside the distribution, which Optuna lets through."""
        return self.distribution._contains(self.distribution.to_internal_repr(value))

    def ours(self, value: Any) -> Any:
        if isinstance(self.distribution, CategoricalDistribution):
            return self.declared[int(self.distribution.to_internal_repr(value))]
        return round((value - self.step[0]) / self.step[1]) if self.step else value

    def theirs(self, value: Any) -> Any:
        if isinstance(self.distribution, CategoricalDistribution):
            return self.distribution.choices[self.declared.index(value)]
        return min(self.step[0] + self.step[1] * value, self.step[2]) if self.step else value
