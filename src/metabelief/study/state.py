"""All that a study knows, and the belief that follows from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from metabelief.study.inputs.space import SearchSpace
from metabelief.study.options import Options
from metabelief.study.results import Results, check_outcomes
from metabelief.study.surrogates import choice
from metabelief.study.surrogates.base import Fit
from metabelief.study.trials import DONE, FAILED, PENDING, STATES, Trials

_SAMPLED = 2_000  # points that stand for a whole space
_LEADERS, _RADII = 5, (-2.5, -0.5)  # a quarter as many lie around the best results, at these powers of ten


@dataclass(frozen=True, eq=False)
class State:
    """Immutable, so that a call that is refused changes nothing."""

    options: Options
    trials: Trials

    @property
    def actions(self) -> np.ndarray:
        """Each row's action, as the belief takes it."""
        return self.options.start[1]

    @cached_property
    def fit(self) -> Fit:
        """Built from the trials alone, so that a study that is loaded has the very same one."""
        options, done = self.options, self.trials.having(DONE)
        return options.surrogate.fit(*options.start, done, options.space is None)

    def widened(self, more: int, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        """This state with rows from all over its space and around its best results, and those rows."""
        options, done = self.options, self.trials.having(DONE)
        assert options.space
        levels = np.array(options.encoding.levels)
        unit = rng.random((_SAMPLED + more, len(levels)))
        points = np.where(levels > 0, np.floor(unit * levels), unit)
        if len(done):
            gain = options.surrogate.gain(done.value, done.count) / done.count
            leaders = options.encoding.encode(options.frame.iloc[done.row[np.argsort(-gain)[:_LEADERS]]])
            radius = 10 ** rng.uniform(*_RADII, (_SAMPLED // 4, 1))
            steps = radius * rng.standard_normal((len(radius), len(levels))) * (levels == 0)
            points = np.concatenate([points, rng.choice(leaders, len(radius)) + steps])
        options, rows = options.including(options.space.decode(points))
        wide = replace(self, options=options)
        vars(wide)["fit"] = self.fit  # the results are the same
        return wide, rows

    def pulls(self, state: int) -> np.ndarray:
        """[rows] the pulls in that state."""
        return self.trials.having(state).pulls(len(self.options.frame))

    @cached_property
    def broken(self) -> np.ndarray:
        """[rows] flags: these inputs have failed, and have never given a result."""
        failed, done = (self.trials.having(state).row for state in (FAILED, DONE))
        if not len(failed):
            return np.zeros(len(self.options.frame), bool)
        twin = self.options.twin
        return np.isin(twin, twin[failed]) & ~np.isin(twin, twin[done])

    def told(self, results: Results, period: float = np.nan) -> Self:
        """The state after `results`, once the model has accepted them. New trials default to `period`."""
        options, count = self.options, results.count
        if results.amounts and options.automatic and not options.amounts:
            options = replace(options, amounts=True)
        if results.inputs is not None:
            options, rows = options.including(
                options.space.check(results.inputs) if options.space else results.inputs
            )
            count = np.ones(len(rows), np.int64) if count is None else count
            told = results.trials(rows, count)
            if results.listed is not None:
                told = told[~self._unchanged(told, results.listed, options.twin)]
            trials = self.trials.settled(told, options.twin)
            added = trials.period[len(self.trials) :]
            added[np.isnan(added)] = period
        else:
            assert results.ids is not None
            asked = self.trials[self._open(results.ids)]
            rows = self.trials.row[[trial.id for trial in results.given]]
            for trial, params in zip(results.given, options.params(rows), strict=True):
                if any(trial.params.get(name) != params[name] for name in options.encoding.columns):
                    raise ValueError(
                        f"this study's trial {trial.id} is {params}, not {trial.params}. To record what was "
                        "really tried, tell its params, and cancel the trial if it was never run"
                    )
            count = asked.count if count is None else count
            trials = self.trials.amended(results.ids, results.trials(asked.row, count))
        check_outcomes(options, results.value, count)
        return replace(self, options=options, trials=trials).checked()

    def _unchanged(self, told: Trials, ids: np.ndarray, twin: np.ndarray) -> np.ndarray:
        """Flags on the rows that only repeat this study's own list of trials, and so are no news."""
        flags, own = np.zeros(len(told), bool), np.flatnonzero(np.isin(ids, np.arange(len(self.trials))))
        own = own[twin[self.trials.row[ids[own].astype(int)]] == told.row[own]]
        old, new = self.trials[ids[own].astype(int)], told[own]
        flags[own] = (
            (old.state == new.state) & (old.count == new.count) & ~(np.abs(old.value - new.value) > 0)
        )
        self._open(ids[own][~flags[own]].astype(int))
        return flags

    def within(self, space: SearchSpace) -> Self:
        """The same trials, with the same ids, in another space, which need not hold them."""
        if self.options.space is None or set(space.inputs) != set(self.options.space.inputs):
            raise ValueError("a study over a space can change its ranges and choices, but keeps its inputs")
        old = self.options
        surrogate = (
            choice.shipped(choice.FUNCTIONS, old.surrogate.direction) if old.automatic else old.surrogate
        )
        # A cancelled trial only keeps its id, so any point will do for it.
        withdrawn = (self.trials.count == 0) & (self.trials.state == PENDING)
        tried = old.frame.iloc[self.trials.row[~withdrawn]]
        space = space.remembering(tried)
        kept = {name: getattr(old, name) for name in ("automatic", "amounts", "bounds")}
        options = replace(Options.of_space(surrogate, space), **kept)
        if not len(self.trials):
            return replace(self, options=options)
        tried = space.check(tried)
        options, found = options.including(
            tried if len(tried) else space.decode(np.zeros((1, tried.shape[1])))
        )
        rows = np.full(len(withdrawn), found[0])
        rows[~withdrawn] = found[: len(tried)]
        return replace(self, options=options, trials=replace(self.trials, row=rows)).checked()

    def reopened(self, ids: np.ndarray) -> Self:
        trials = self.trials[self._known(ids)]
        return replace(
            self, trials=self.trials.amended(ids, Trials.pending(trials.row, trials.count))
        ).checked()

    def cancelled(self, ids: np.ndarray) -> Self:
        """A trial that is withdrawn keeps its id, and is pending with no pulls."""
        rows = self.trials.row[self._open(ids)]
        return replace(self, trials=self.trials.amended(ids, Trials.pending(rows, 0)))

    def checked(self) -> Self:
        """Itself, with the model that suits it, once that has accepted its results."""
        done, (low, high) = self.trials.having(DONE), self.options.bounds
        mean = done.value / done.count
        outside = ~np.isclose(mean, mean.clip(low, high), rtol=1e-12, atol=0)
        if outside.any():
            where = self.options.params(done.row[outside][:1])[0]
            raise ValueError(
                f"the result {mean[outside][0]:g}, of {where}, is outside the bounds {low:g} to {high:g}"
            )
        options = self.options.fitting(done)
        state = self if options is self.options else replace(self, options=options)
        _ = state.fit  # it refuses what its model cannot take, such as too many observations
        return state

    def _known(self, ids: np.ndarray) -> np.ndarray:
        unknown = (ids < 0) | (ids >= len(self.trials))
        if unknown.any():
            raise ValueError(
                f"there is no trial {ids[unknown][0]}: a whole number is a trial's id. "
                "To name inputs, give a dict of them"
            )
        withdrawn = ids[(self.trials.count[ids] == 0) & (self.trials.state[ids] == PENDING)]
        if len(withdrawn):
            raise ValueError(
                f"trial {withdrawn[0]} was cancelled, or settled by other results: tell its params"
            )
        return ids

    def _open(self, ids: np.ndarray) -> np.ndarray:
        if len(np.unique(self._known(ids))) < len(ids):
            raise ValueError("a trial is named twice; to record a repeat, tell its params")
        closed = ids[self.trials.state[ids] != PENDING]
        if len(closed):
            raise ValueError(
                f"trial {closed[0]} is already {STATES[self.trials.state[closed[0]]]}: "
                "reopen it to correct it, or tell its params to record a repeat"
            )
        return ids
