"""A live experiment: ask what to try, and tell what came of it."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from metabelief.beliefs.base import Belief
from metabelief.core.arrays import whole
from metabelief.core.limits import check_limit
from metabelief.core.runtime.locks import synchronized
from metabelief.core.seeds import generator
from metabelief.model.model import Model
from metabelief.planners import base as planners
from metabelief.study import contexts, estimates
from metabelief.study.inputs.frames import as_frame
from metabelief.study.inputs.space import SearchSpace, read_bounds
from metabelief.study.options import Options
from metabelief.study.results import Results, Told, read_results
from metabelief.study.saving import record
from metabelief.study.saving.merge import merge
from metabelief.study.state import State
from metabelief.study.suggestions import Request
from metabelief.study.surrogates import choice
from metabelief.study.trials import PENDING, STATES, Trial, Trials

_OPEN_ENDED = 10  # with no budget, plan as if the study were a tenth done
_SETTINGS = ("objective", "budget", "repeat", "seed", "period")  # saved as they are


def lasting_seed(seed: int | None) -> int:
    """`seed`, or for None a fresh one, which can be stored."""
    return int(generator(None).integers(2**53)) if seed is None else whole("seed", seed, 0)


class Exhausted(ValueError):
    """There is nothing left to suggest. The study keeps its results."""


class Study:
    """Suggests trials over a `space` or a table of `candidates`, and learns from their results.

    Args:
        space: each input's name, and its `Real`, `Integer` or list of choices.
        candidates: a DataFrame, a file, an array or a list of arms. A model trained on logs has its own.
        model: a shipped model's name, a folder or a Model. With none, the study takes the shipped one that
            suits its candidates and results, and `model` names it.
        direction: "maximize" or "minimize". A model trained on logs stores it; a bandit's model maximises.
        objective: "best" looks for the best action; "total" earns as much as it can on the way.
        budget: all pulls, those that are made, pending or failed included.
        bounds: the lowest and highest that one outcome can be, such as (0, 100); either may be None.
        planner: a name or a Planner, in place of the one that suits the problem.
        repeat: whether a candidate may be tried again. By default only arms may, or if the objective is "total".
    """

    def __init__(
        self,
        *,
        space: dict[str, Any] | None = None,
        candidates: Any = None,
        model: str | Path | Model | None = None,
        direction: Literal["maximize", "minimize"] | None = None,
        objective: Literal["best", "total"] = "best",
        budget: int | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        planner: str | planners.Planner | None = None,
        repeat: bool | None = None,
        seed: int | None = 0,
    ) -> None:
        if space is not None and candidates is not None:
            raise ValueError("give a space or candidates, not both")
        if objective not in ("best", "total"):
            raise ValueError(f"objective must be 'best' or 'total'; got {objective!r}")
        surrogate = None if model is None else choice.surrogate(model, direction)
        self.objective, self.budget, self.seed = objective, budget, lasting_seed(seed)
        self.planner = None if planner is None else planners.planner(planner)
        if space is None:
            options = Options.of_candidates(surrogate, candidates, direction)
        else:
            options = Options.of_space(
                surrogate or choice.shipped(choice.FUNCTIONS, direction), SearchSpace(space)
            )
            options = replace(options, automatic=surrogate is None)
        self.repeat = options.surrogate.repeats or objective == "total" if repeat is None else bool(repeat)
        self.period: float | None = None  # that of the last `allocate`, to which new trials belong
        self.state = State(replace(options, bounds=read_bounds(bounds)), Trials.pending([]))
        self._saved: dict[Path, record.Record] = {}  # what each file held when last loaded or saved
        self._renumbered: set[int] = set()  # ids that a merge gave to other trials

    @property
    def budget(self) -> int | None:
        """Raise it to go on with a study whose budget is spent."""
        return self._budget

    @budget.setter
    @synchronized
    def budget(self, pulls: int | None) -> None:
        self._budget = None if pulls is None else whole("budget", pulls)

    @property
    def space(self) -> Mapping[str, Any] | None:
        """Assign a new one to widen or narrow it. Every trial is kept, and those outside it still inform."""
        space = self.state.options.space
        return None if space is None else space.declared

    @space.setter
    @synchronized
    def space(self, space: Mapping[str, Any]) -> None:
        self.state = self.state.within(SearchSpace(space))

    @property
    def direction(self) -> str:
        return self.state.options.surrogate.direction

    @property
    def model(self) -> str | None:
        """The model in use: a shipped one's name, a folder, or None for one that was never saved."""
        return self.state.options.surrogate.model.source

    @property
    def belief(self) -> Belief:
        """The posterior, over the model's own actions and over gains, which are always to be maximised."""
        return self.state.fit.belief

    @property
    def spent(self) -> int:
        """The pulls that are made, pending or failed."""
        return int(self.state.trials.count.sum())

    @synchronized
    def ask(self, n: int = 1, *, count: int = 1, allowed: Any = None, context: Any = None) -> list[Trial]:
        """The next `n` trials, each of `count` pulls. They are pending until they are told.

        `allowed` limits this call to some candidates: their labels or rows, or a flag for each. If fewer than
        `n` are left, it returns those with a warning; if none are, it raises `Exhausted`.
        A model trained with `data.context` needs today's `context`: a dict, a row or a file of one row.
        """
        check_limit("batch", whole("n", n), "To split many pulls between arms, use allocate.")
        request = self._request(n * whole("count", count), allowed, context, "ask")
        size = min(n, request.remaining // count)
        if not size:
            raise Exhausted(
                f"only {request.remaining:,} pulls of the budget are left, and a trial has {count:,}"
            )
        options, rows = request.trials(size, count)
        if len(rows) < n:
            warnings.warn(f"only {len(rows)} of the {n} trials asked for are left to suggest", stacklevel=2)
        first = len(self.state.trials)
        self.state = State(options, self.state.trials + Trials.pending(rows, count, self._period))
        places = (
            [None] * len(rows)
            if options.space or context is not None
            else (options.offered.cumsum() - 1)[rows].tolist()
        )
        made = zip(options.params(rows), places, strict=True)
        return [Trial(first + index, params, place, count) for index, (params, place) in enumerate(made)]

    @synchronized
    def allocate(
        self, pulls: int, *, minimum_share: float = 0.0, allowed: Any = None, context: Any = None
    ) -> pd.Series:
        """How to split the next `pulls` between the candidates, in their order.

        It records no trial, but starts a period: the results told until the next call are compared with each other.
        """
        if self.state.options.endless:
            raise ValueError("allocate splits pulls between candidates; over a continuous space, use ask")
        request = self._request(whole("pulls", pulls), allowed, context, "allocate")
        if pulls > request.remaining:
            raise Exhausted(f"{pulls:,} pulls are more than the {request.remaining:,} left of the budget")
        options = self.state.options
        split = pd.Series(
            request.split(pulls, minimum_share)[options.offered], options.labels(), name="pulls"
        )
        self.period = self.state.trials.latest_period + 1
        return split

    @property
    def _period(self) -> float:
        return np.nan if self.period is None else self.period

    def _request(self, pulls: int, allowed: Any, context: Any, call: str) -> Request:
        state, spent = self.state, self.spent
        remaining = _OPEN_ENDED * (spent + pulls) - spent if self.budget is None else self.budget - spent
        if remaining <= 0:
            raise Exhausted(f"the budget of {self.budget:,} is spent: take the best, or raise the budget")
        candidates = state.options.offered & ~state.broken if allowed is None else self._flags(allowed)
        if call == "ask" and not self.repeat:
            candidates = candidates & (state.trials.pulls(len(candidates)) == 0)
        if not candidates.any() and not state.options.endless:
            which = "candidate" if allowed is None else "allowed candidate"
            raise Exhausted(f"the space is exhausted: every {which} has been tried, is pending or has failed")
        rng = generator(self.seed, call, len(state.trials))
        asked = (state, candidates, self.objective, remaining, self.planner, self.repeat, rng)
        today = contexts.today(state, context)
        return Request(*asked) if today is None else contexts.ContextualRequest(*asked, today)

    def _flags(self, allowed: Any) -> np.ndarray:
        options = self.state.options
        if options.endless:
            raise ValueError("`allowed` picks among candidates, and this study has a continuous space")
        flags = np.zeros(len(options.frame), bool)
        if np.asarray(allowed).dtype == bool and np.ndim(allowed) == 1:
            if len(allowed) != options.offered.sum():
                raise ValueError(f"allowed has {len(allowed)} flags for {options.offered.sum()} candidates")
            flags[options.offered] = np.asarray(allowed)
        else:
            fixed = options.surrogate.context
            frame = as_frame(
                allowed, [name for name in options.encoding.columns if name not in fixed]
            ).assign(**fixed)
            rows = options.find(options.encoding.encode(frame))
            if (rows < 0).any():
                raise ValueError(
                    f"allowed names {frame[rows < 0].iloc[0].to_dict()}, which is not a candidate"
                )
            flags = np.isin(options.twin, rows) & options.offered
        if not flags.any():
            raise ValueError("allowed leaves no candidate")
        return flags

    @synchronized
    def tell(
        self,
        trials: Any,
        value: Any = None,
        *,
        count: Any = None,
        sd: Any = None,
        period: Any = None,
        failed: Any = False,
        pending: Any = False,
        cumulative: bool | None = None,
    ) -> None:
        """Record results, in any order. Either all of them are recorded or none is.

        Args:
            trials: a Trial, its id, a dict of params or an arm's label; a list of any of these; or a DataFrame.
            value: the result of each; with `count`, the sum over that many pulls. For a DataFrame, `value` and
                `count` may name its columns, in which a blank is pending and `failed` is failed.
            sd: with `count`, the standard deviation of those pulls, or its column.
            period: a date or a number, or their column. Arms are compared within periods. By default it is a
                table's column of dates, or else that of the last `allocate`.
            failed: it gave no result, and later suggestions keep away from it.
            pending: it is under way, though this study did not suggest it.
            cumulative: whether a table holds running totals. One that looks so is refused unless this says.
        """
        if not isinstance(trials, Results):
            told = Told(value, count, sd, period, failed, pending, cumulative)
            trials = read_results(self.state.options, trials, told, self.state.trials.latest_period)
        self.state = self.state.told(trials, self._period)

    @synchronized
    def reopen(self, trial: Trial | int) -> None:
        """Make a trial pending again, so that a wrong result can be told anew."""
        ids = _id(trial)
        if ids[0] in self._renumbered:
            raise ValueError(
                f"trial {ids[0]} may mean either of two, as saving put another program's trials before this "
                "study's new ones: load the study again, and take the id from trials()"
            )
        self.state = self.state.reopened(ids)

    @synchronized
    def cancel(self, trial: Trial | int) -> None:
        """Withdraw a pending trial that will not be run as suggested. It uses none of the budget."""
        self.state = self.state.cancelled(_id(trial))

    @synchronized
    def add_arms(self, candidates: Any) -> None:
        """Add candidates after the present ones. Every result so far is kept."""
        self.state = replace(self.state, options=self.state.options.offering(candidates)).checked()

    def best(self, level: float = 0.9) -> estimates.Best:
        """The tried point with the best posterior mean, with an interval that holds it with chance `level`."""
        if self.state.options.surrogate.context:
            raise ValueError("the best action depends on the context: see summary(context=…)")
        return estimates.best(self.state, level, generator(self.seed, "summary"))

    @synchronized
    def summary(self, level: float = 0.9, *, context: Any = None) -> pd.DataFrame:
        """One row for each candidate and each other point tried, with what is believed of it.

        `mean`, `low` and `high` describe its mean result. `p_best` is its chance of being the best of these
        rows, and `expected_loss` is what is lost, for each pull, by stopping now and settling on it.
        `unlikely` marks a row with a result that the others make very unlikely.
        With a `context`, the rows are the candidates in it, and `covered` says which of them the log supports.
        """
        today, rng = contexts.today(self.state, context), generator(self.seed, "summary")
        statistics = (
            contexts.summary(today, level, rng) if today else estimates.summary(self.state, level, rng)
        )
        return _beside((today or self.state).options.frame, statistics).rename_axis("row")

    @synchronized
    def trials(self) -> pd.DataFrame:
        """Every trial, by id: its params, `value`, `count` and `state`, and any `sd` and `period`."""
        trials = self.state.trials
        inputs = self.state.options.frame.iloc[trials.row].reset_index(drop=True)
        results = pd.DataFrame(
            {"value": trials.value, "count": trials.count, "state": np.array(STATES)[trials.state]}
        )
        results = results.join(
            pd.DataFrame({"sd": trials.sd, "period": trials.period}).dropna(axis=1, how="all")
        )
        return _beside(inputs, results).rename_axis("id")[(trials.count > 0) | (trials.state != PENDING)]

    @synchronized
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one JSON file, whole or not at all.

        What another program has saved there since this study was loaded or saved is kept, and this study takes
        it in. Where the two conflict, or the file is another study's, it refuses unless `overwrite`.
        """
        path = Path(path).expanduser().resolve()
        with record.locked(path):
            state, settings = self.state, {name: getattr(self, name) for name in _SETTINGS}
            if not overwrite and path.exists() and path.stat().st_size:
                state, settings = self._joined(path, settings)
            content = record.Record.of(state, path, self.planner, **settings)
            record.write(content, path)
        if len(state.trials) > len(self.state.trials):
            self._renumbered.update(range(len(self._saved[path].trials.row), len(self.state.trials)))
        self.state, self._saved[path] = state, content
        for name, value in settings.items():
            setattr(self, name, value)

    def _joined(self, path: Path, settings: dict[str, Any]) -> tuple[State, dict[str, Any]]:
        """The state and the settings to save, so that nothing in the file is lost."""
        try:
            theirs = record.read(path)
        except ValueError as error:
            raise ValueError(f"{error}. Save elsewhere, or pass overwrite=True") from None
        base, options = self._saved.get(path), self.state.options
        model = None if options.automatic else options.surrogate.model
        if theirs == base or (base is None and (not theirs.trials.row or theirs in self._saved.values())):
            return self.state, settings
        try:
            if base is None or not theirs.continues(base):
                raise ValueError("this study was not loaded from it")
            state = merge(base.state(path, model), self.state, theirs.state(path, model))
        except ValueError as error:
            raise ValueError(
                f"{path} holds changes that saving would lose: {error}. Load it again and tell it your results, "
                "save elsewhere, or pass overwrite=True"
            ) from None
        kept = {name: getattr(theirs, name) for name in settings if settings[name] == getattr(base, name)}
        return state, settings | kept

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        model: str | Path | Model | None = None,
        planner: str | planners.Planner | None = None,
    ) -> Self:
        """A saved study, which goes on as it would have. `model` and `planner` replace those that it names."""
        path = Path(path).expanduser().resolve()
        content, study = record.read(path), cls.__new__(cls)
        for name in _SETTINGS:
            setattr(study, name, getattr(content, name))
        study._saved, study._renumbered = {path: content}, set()
        try:
            planner = content.planner.open() if content.planner and planner is None else planner
            study.planner = None if planner is None else planners.planner(planner)
            study.state = content.state(path, model)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the study in {path} cannot be opened: {error}") from None
        return study

    def __repr__(self) -> str:
        settings = (f"{name}={getattr(self, name)!r}" for name in ("model", "objective", "spent", "budget"))
        return f"Study({self.direction}, {', '.join(settings)})"


def _beside(inputs: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    """Where an input has the name of one of our columns, ours gets a trailing underscore."""
    renamed = ours.rename(columns={name: f"{name}_" for name in inputs.columns})
    return pd.concat([inputs.infer_objects(), renamed], axis=1)


def _id(trial: Trial | int) -> np.ndarray:
    return np.array([trial.id if isinstance(trial, Trial) else whole("trial", trial, 0)])
