"""What a cell says: a label, or a number in the spelling of any locale."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

TEXT = pd.StringDtype("pyarrow")
CURRENCY = "[$€£¥₹]"
EXACT = 2**53  # a float holds every whole number up to this
_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}([{1} '’]\d{{3}})+)([{0}]\d*)?|[{0}]\d+)([eE][+-]?\d+)?( ?%)?"
_SPELLINGS = {".": _NUMBER.format(".", ","), ",": _NUMBER.format(",", ".")}  # by decimal mark
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")  # zero-width spaces, which come with text from web pages


def label(value: Any) -> str:
    """A cell as the name that it stands for: 3.0 is "3", and the quote that guards "=x" in a sheet is dropped."""
    if isinstance(value, str) and value.isascii() and value.isalnum():  # as are most ids of a large log
        return value
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(value))).replace("\0", " ").split())
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def fold(name: str) -> str:
    """A name without the differences of case, spacing and composition that people don't see."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def as_text(cells: pd.Series) -> pd.Series:
    return cells if cells.dtype == TEXT else cells.astype(TEXT).fillna("").str.strip()


def matching(text: pd.Series, pattern: str) -> np.ndarray:
    """Flags on the cells that match as a whole, in any case. pandas 2.2 needs the group around "a|b"."""
    return text.str.fullmatch(f"(?:{pattern})", case=False).to_numpy(bool)


def plain(text: pd.Series) -> pd.Series:
    """Numbers without their typography: full-width digits, the minus sign, a column's one currency sign."""
    text = text.str.normalize("NFKC").str.replace("−", "-")
    if text.str.extract(f"({CURRENCY})")[0].nunique() == 1:
        text = text.str.replace(r"^\((.*\d.*)\)$", r"-\1", regex=True)  # an accountant's negative amount
        text = text.str.replace(f"^([+-]?){CURRENCY} ?| ?{CURRENCY}$", r"\1", regex=True)
    return text


def readings(text: pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark, the value of every `plain` cell; NaN where it is no number.

    A percentage keeps its face value, so that "45%" and "45" in one column, or in two files, agree.
    """
    found = {}
    for mark, spelling in _SPELLINGS.items():
        fits, found[mark] = matching(text, spelling), np.full(len(text), np.nan)
        digits = text[fits].str.replace(rf"[^\d{mark}eE+-]", "", regex=True).str.replace(mark, ".")
        found[mark][fits] = np.array(pa.array(digits).cast(pa.float64()))
    return found


def clean_numbers(text: pd.Series) -> np.ndarray | None:
    """The values of a column that a program wrote, as large files have them. None if any cell needs more care."""
    with suppress(pa.ArrowInvalid):
        return np.array(pa.array(text).cast(pa.float64()))
    return None


def possible_numbers(cells: pd.Series) -> list[np.ndarray]:
    """A column's values under each decimal mark, which is enough to tell what kind of cell or row one is."""
    if is_numeric_dtype(cells):
        return [cells.to_numpy(np.float64, na_value=np.nan)]
    text = as_text(cells)
    values = clean_numbers(text)
    if values is not None and (values == values.round()).all():
        return [values]
    codes, distinct = pd.factorize(text)
    return [reading[codes] for reading in readings(plain(pd.Series(distinct))).values()]


def is_number(cells: pd.Series) -> np.ndarray:
    values = clean_numbers(as_text(cells))
    return np.asarray(np.isfinite(possible_numbers(cells) if values is None else [values]).any(0))
