"""Rows that are not data: totals, notes below the table, units, and the header again.

One that certainly is such a row is left out, with a warning. One that may be is refused.
"""

import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from metabelief.tables.cells import TEXT, clean_numbers, fold, is_number, matching, possible_numbers

_TOTAL = (
    r"((grand|sub)[ -]?)?total(s|e|es|en)?( g[eé]n[eé]ral)?|gesamt(summe|ergebnis)?|insgesamt|totaal|totalt|razem"
    r"|итого|всего|合計|合计|总计|総計|합계"
)
_SUM = "sum|summe|somme|suma|soma|all|overall"  # a level may be called these too
_MEAN = "average|avg|mean"
_ARM = r".?[a-z\d]?|.* [a-z\d]|control|baseline|original"  # names that no total has
_NOTE = r"(#\s|\*|©|```|(data )?sources?\s*:|notes?\s*:|quelle\s*:|fuente\s*:|(exported|generated|downloaded)\b.*\d).*"
_UNIT = r"[(\[].*[)\]]|[^\d]{1,8}"
_VALUE = "none|auto|null|default|failed|pending"
_MOST = 0.8  # the share of a label's rows that must add up
_NO_COINCIDENCE = 50  # the odds against rows adding up by chance
_LEAD = 1.5  # a row called "sum" that is this many times the largest beside it is suspect, even if it does not add up
_EDGE = 20  # rows at either end of the table that are looked at closely


def data_rows(name: str, header: Sequence[str], cells: pd.DataFrame, used: Sequence[int]) -> pd.DataFrame:
    """`cells` without such rows, or empty ones. `used` are the columns whose numbers count."""
    cells = _without(cells, np.asarray(~_filled(cells).any(1)))
    if len(cells) < 2:
        return cells
    repeats = np.ones(len(cells), bool)
    for position in used:
        repeats &= cells[position].dtype == TEXT and (cells[position] == header[position].strip()).to_numpy(
            bool
        )
    if len(used) > 1:  # a lone column may list a value that is also its name
        cells = _without(cells, repeats, name, "the header again")
    cells = _without(cells, _notes(name, cells), name, "a note")
    _refuse_units(name, cells[list(used)])
    while len(cells) > 2 and (totals := _totals(name, cells, used)).any():
        cells = _without(cells, totals, name, "totals")
    return cells


def _without(cells: pd.DataFrame, flags: np.ndarray, name: str = "", what: str = "") -> pd.DataFrame:
    if not flags.any():
        return cells
    if what:
        more = f" (and {flags.sum() - 1:,} more)" * int(flags.sum() > 1)
        warnings.warn(f"{name}, row {cells.index[flags][0]}{more}: left out, as {what}", stacklevel=2)
    return cells[~flags]


def _filled(cells: pd.DataFrame) -> np.ndarray:
    """[rows, columns] flags."""
    flags = [(column != "" if column.dtype == TEXT else column.notna()) for _, column in cells.items()]
    return np.array([flag.to_numpy(bool) for flag in flags], bool).reshape(cells.shape[::-1]).T


def _notes(name: str, cells: pd.DataFrame) -> np.ndarray:
    """Flags on the notes below the table. A last row with only a name in it may also be a new arm."""
    flags, tail = np.zeros(len(cells), bool), cells.tail(_EDGE)
    filled, width = _filled(tail), _filled(cells.head(_EDGE)).sum(1).max()
    for back in range(1, len(tail)):
        position = filled[-back].argmax()
        text, above = tail.iloc[-back, position], cells.iloc[:-back, position]
        if not isinstance(text, str) or filled[-back].sum() == width > 1 or (above == text).any():
            break
        if re.fullmatch(_NOTE, text, re.IGNORECASE | re.DOTALL):
            flags[-back] = True
            continue
        words = above.head(_EDGE).astype(str).str.count(" ").median() + 1
        apart = tail.index[-back] > tail.index[-back - 1] + 1
        prose = len(text.split()) > 2 * words + 1 or ": " in text
        if filled[-back].sum() == 1 and prose and (apart or width > 1):
            raise ValueError(
                f"{name}, row {tail.index[-back]}: {text[:60]!r} looks like a note below the table; delete it. "
                "If it is data, put it among the other rows"
            )
        break
    return flags


def _refuse_units(name: str, cells: pd.DataFrame) -> None:
    head = cells.head(_EDGE)
    first = head.iloc[0][_filled(head)[0]]
    if len(head) < 3 or not len(first) or not all(isinstance(cell, str) for cell in first):
        return
    text = first.astype(TEXT)
    numeric = all(is_number(head[position])[1:].all() for position in first.index)
    if numeric and (matching(text, _UNIT) & ~matching(text, _VALUE)).all():
        raise ValueError(
            f"{name}, row {head.index[0]}: {first.iloc[0]!r} looks like a row of units; delete it"
        )


def _totals(name: str, cells: pd.DataFrame, used: Sequence[int]) -> np.ndarray:
    """Flags on one kind of total: rows that share a label, and add up the rows before them, after them, or all."""
    numeric = [position for position in used if is_number(cells[position].head(_EDGE)).mean() >= 0.5]
    for labels, flags, word in _suspects(cells, numeric):
        sums = _Sums([possible_numbers(cells[position]) for position in numeric], flags, mean=word == _MEAN)
        text, agree = labels[flags], sums.everywhere
        unlikely = sums.odds[agree].sum() >= np.log(_NO_COINCIDENCE) and agree.mean() >= _MOST
        alone = len(text) == 1 and (flags[0] or flags[-1])
        if word == _TOTAL:
            bare = matching(text, rf"({_TOTAL}):?")  # and not "Test 1 total", nor a headline with the word
            certain = unlikely or (bare.all() and (sums.odds > 0).mean() >= _MOST)
            doubtful = bare & (alone or (sums.lead[bare] > 1).all()) | agree & (
                sums.odds >= 2 * np.log(_NO_COINCIDENCE)
            )
        else:
            certain = unlikely and (word == _SUM or (word is None and agree.sum() > 2))
            doubtful = agree & (unlikely and (alone or word is None)) | (
                word == _SUM and (sums.lead > _LEAD).all()
            )
        if certain:
            return flags
        if doubtful.any():
            first = doubtful.argmax()
            raise ValueError(
                f"{name}, row {text.index[first]}: {text.iloc[first]!r} looks like a row of totals; delete it. "
                f"If it is data, {'give it another name' if word else 'put it between the other rows'}"
            )
    return np.zeros(len(cells), bool)


def _suspects(cells: pd.DataFrame, numeric: list[int]) -> Iterator[tuple[pd.Series, np.ndarray, str | None]]:
    """(a column, flags on the rows that its labels single out, the kind of word that does so)."""
    columns = [column for _, column in cells.items() if column.dtype == TEXT]
    for column in columns:
        if clean_numbers(column) is None:
            distinct = pd.Series(column.unique())
            for word, form in (
                (_TOTAL, "({}):?"),
                (_TOTAL, "(.* )?({})(:| .*)?"),
                (_SUM, "({}):?"),
                (_MEAN, "({}):?"),
            ):
                found = distinct[matching(distinct, form.format(word))]
                if len(found):
                    yield column, column.isin(found).to_numpy(bool), word
    # Under any other name, a total is the first or the last row, and at least the two rows next to it.
    for end in (cells.head(3), cells.tail(3)[::-1]):
        values = (reading for position in numeric for reading in possible_numbers(end[position]))
        if any(abs(edge) >= abs(one + two) * (1 - 1e-3) > 0 for edge, one, two in values):
            for column in columns:
                text, beside = column[end.index[:2]]
                if text == beside:  # two totals never stand together under one name
                    continue
                if re.search(r"[^\W\d]", text) and not (text.isascii() and re.fullmatch(_ARM, fold(text))):
                    yield column, (column == text).to_numpy(bool), None


class _Sums:
    """How the flagged rows' numbers relate to the other rows'. Each result has one entry a flagged row."""

    def __init__(self, columns: list[list[np.ndarray]], flags: np.ndarray, *, mean: bool) -> None:
        self._rows, self._flags, self._mean = np.flatnonzero(flags), flags, mean
        self.lead = np.zeros(len(self._rows))  # its ratio to the largest of the rows before it, or after it
        self.odds = np.zeros(len(self._rows))  # the log odds against its adding up by chance
        against = np.zeros(len(self._rows), bool)
        for readings in columns:
            values, odds = max(((values, self._odds(values)) for values in readings), key=_best_reading)
            own, beside = values[self._rows], np.pad(values, 1, constant_values=np.nan)
            # Beside its sums, a total may repeat the task's number or the day.
            against |= (
                (odds == 0)
                & (np.abs(own) > 0)
                & (own != beside[self._rows])
                & (own != beside[self._rows + 2])
            )
            largest = np.zeros(len(self._rows) + 1)
            np.fmax.at(largest, flags.cumsum()[~flags], values[~flags])
            largest[largest == 0] = np.nan
            nearest = np.fmin(largest[:-1], largest[1:])
            self.lead = np.fmax(
                self.lead, own / np.where(np.isnan(nearest), np.fmax.reduce(largest), nearest)
            )
            self.odds += odds
        self.everywhere = (self.odds > 0) & ~against  # it adds up in every column in which it should

    def _odds(self, values: np.ndarray) -> np.ndarray:
        """Zero where a row does not add up. The more digits a sum has, the less likely it is to be chance."""
        others, block = ~self._flags & (np.abs(values) > 0), self._flags.cumsum()
        if not others.any():
            return np.zeros(len(self._rows))
        step = (
            max(np.gcd.reduce((np.abs(values[others]).clip(max=1e12) * 1e6).round().astype(np.int64)), 1)
            / 1e6
        )
        sums, sizes = (
            np.bincount(block[others], part, len(self._rows) + 1) for part in (values[others], None)
        )
        sums, sizes = (
            np.stack(np.broadcast_arrays(part[:-1], part[1:], part.sum())) for part in (sums, sizes)
        )
        own = values[self._rows]
        rounding = step * np.sqrt(sizes) / 2 * (step < 1 and np.abs(own) > 1000 * step)
        fits = np.abs(own - sums) <= rounding + 1e-9 * np.abs(sums)
        if self._mean:
            fits = np.abs(own - sums / sizes.clip(1)) <= np.maximum(step / 2, 1e-9 * np.abs(own))
        return np.where((fits & (sizes > 1)).any(0), np.log1p(np.abs(own) / step), 0)


def _best_reading(reading: tuple[np.ndarray, np.ndarray]) -> tuple[int, int]:
    return int((reading[1] > 0).sum()), int(np.isfinite(reading[0]).sum())
