"""A three-way merge of two copies of a study that have both changed since they were alike."""

from dataclasses import fields, replace

import numpy as np

from metabelief.study.options import Options
from metabelief.study.state import State
from metabelief.study.trials import PENDING, Trials


def merge(base: State, mine: State, theirs: State) -> State:
    """`theirs` with the changes that led from `base` to `mine`, whose new trials come last.

    A conflict is a ValueError: no trial is changed by both, and none that is pending gets another id.
    """
    shared = len(base.trials)
    if len(theirs.trials) < shared:
        raise ValueError("it lacks trials that it had")
    if len(theirs.trials) > shared and len(mine.trials[shared:].having(PENDING)):
        raise ValueError("its new trials have the ids of this study's new pending ones")
    if _space(mine) != _space(base):
        assert mine.options.space
        if _space(theirs) not in (_space(base), _space(mine)):
            raise ValueError("it has another space")
        theirs = theirs.within(mine.options.space)
    elif _space(theirs) != _space(base):
        assert theirs.options.space
        mine = mine.within(theirs.options.space)

    options, rows = _rows(base.options, mine.options, theirs.options)
    own, other = replace(mine.trials, row=rows[mine.trials.row]), theirs.trials
    changed = _differ(own[:shared], base.trials)
    # Two equal results may be two measurements, so only a trial that both left pending can be agreed on.
    agreed = ~_differ(own[:shared], other[:shared]) & (own.state[:shared] == PENDING)
    conflicts = np.flatnonzero(changed & _differ(other[:shared], base.trials) & ~agreed)
    if len(conflicts):
        raise ValueError(f"trial {conflicts[0]} was changed both there and here")
    trials = other.amended(np.flatnonzero(changed), own[:shared][changed]) + own[shared:]
    if mine.options.amounts:
        options = replace(options, amounts=True)
    return replace(theirs, options=options, trials=trials).checked()


def _space(state: State) -> object:
    return state.options.space and state.options.space.to_json()


def _differ(first: Trials, second: Trials) -> np.ndarray:
    """[trials] flags. Rows are not compared: a trial keeps its inputs, though a new space renumbers them."""
    pairs = [(getattr(first, f.name), getattr(second, f.name)) for f in fields(first) if f.name != "row"]
    return np.any([(a != b) & ((a == a) | (b == b)) for a, b in pairs], 0)  # NaN is like NaN


def _rows(base: Options, mine: Options, theirs: Options) -> tuple[Options, np.ndarray]:
    """`theirs` with the rows and the candidates that only `mine` has, and where each of `mine`'s rows is."""
    if mine.space:
        return theirs.including(mine.frame) if len(mine.frame) else (theirs, np.zeros(0, np.int64))
    shared, size = len(base.frame), len(mine.frame)
    if not theirs.frame[:shared].astype(str).equals(base.frame.astype(str)):
        raise ValueError("it has other candidates")
    added = mine.frame[mine.offered & ~np.pad(base.offered, (0, size - shared))]
    if len(added):
        known = theirs.encoding.declaring(added).encode(added)
        added = added[~np.append(theirs.offered, False)[theirs.find(known)]]
    if len(added):
        theirs = theirs.offering(added)
    if size == shared:
        return theirs, np.arange(size)
    theirs, later = theirs.including(mine.frame[shared:])
    return theirs, np.r_[:shared, later]
