"""What the cells of one column mean: numbers, dates or words."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from nfs_lightning.data.dates import date_readings
from nfs_lightning.data.phrases import NAMES_SHOWN, quoted
from nfs_lightning.errors import InputError

GAP_WORDS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "<NA>", ".")
SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
"""The label of a row that sums up the others."""

_TRUTH = {"false": 0.0, "true": 1.0}
_THOUSANDS_MARKS = {",": ",", ".": r"\.", "space": r"\s", "apostrophe": "['’]"}
_SWAP_MARKS = str.maketrans(",.", ".,")
_DRESSED_NUMBER = re.compile(r"[-+−(<>~$€£¥ ]*\d[\d.,'’\s]*([-)%$€£¥]+|(?<=\s)\D{1,8})?|[-−]?\d+[.,]\d+\D{1,8}")
"""A number with thousands marks, a currency, a unit or an accountant's sign."""


@dataclass(frozen=True)
class Notation:
    """How a table writes its cells, and how a message points at one."""

    decimal: str = "."
    thousands: str = "none"
    gap_words: tuple[str, ...] = GAP_WORDS
    lines: np.ndarray | None = None
    """The line of the file that holds each row."""
    ids: pd.Index | None = None
    """What names each row where no line does."""

    def words(self, cells: pd.Series) -> pd.Series:
        """Cells of any type as trimmed text, with NaN for a gap."""

        def spell(cell: object) -> str:
            return str(cell).replace(".", self.decimal) if isinstance(cell, float) else str(cell).strip()

        words = cells.astype(object).map(spell, na_action="ignore")
        return words.where(~words.isin(self.gap_words))

    def parse(self, words: Iterable[str]) -> np.ndarray:
        """The number that each word spells, or NaN."""
        if mark := _THOUSANDS_MARKS.get(self.thousands):
            grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}([{self.decimal}]\d*)?")
            words = (re.sub(mark, "", word) if grouped.fullmatch(word) else word for word in words)
        if self.decimal == ",":
            words = (word.translate(_SWAP_MARKS) for word in words)
        return np.array([_as_number(word) for word in words], dtype=np.float64)

    def cell(self, position: int, name: Hashable) -> str:
        """The start of a message about one cell."""
        row = self.row(position)
        return f"{row[0].upper()}{row[1:]}, column {quoted(name)}"

    def row(self, position: int) -> str:
        if self.ids is not None:
            return f"row {quoted(self.ids[position])}"
        return f"row {position} (counting from 0)" if self.lines is None else f"line {self.lines[position]}"


@dataclass(frozen=True)
class Variable:
    """One column, understood. `values` holds numbers, days since 1970 or codes of `levels`, with NaN for a gap."""

    name: Hashable
    kind: Literal["numbers", "dates", "words"]
    values: np.ndarray
    levels: tuple[str, ...] = ()
    fault: str | None = None
    """Set for numbers mixed with words, which can label rows or clusters but cannot be measured."""
    notes: tuple[str, ...] = ()

    @property
    def is_whole(self) -> bool:
        return np.array_equal(self.values, self.values.round(), equal_nan=True)

    @property
    def n_distinct(self) -> int:
        return pd.Series(self.values).nunique()

    def measured(self) -> np.ndarray:
        """The values, for use as a response, covariate or candidate."""
        if self.fault:
            raise InputError(self.fault)
        return self.values

    def has_values_of(self, other: Self) -> bool:
        return np.array_equal(self.values, other.values, equal_nan=True)

    def is_same_as(self, other: Self) -> bool:
        return self.name == other.name and self.has_values_of(other)

    def take(self, positions: np.ndarray) -> Self:
        """The rows at `positions`, with a gap for −1."""
        return replace(self, values=np.append(self.values, np.nan)[positions])

    def as_array(self) -> np.ndarray | pd.Categorical:
        """The column as pandas would hold it."""
        values = self.measured()
        if self.kind == "words":
            return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), self.levels)
        return pd.to_datetime(values, unit="D").round("ms").to_numpy() if self.kind == "dates" else values


def interpret(name: Hashable, cells: pd.Series, notation: Notation) -> Variable:
    """Understand a column of any type. A categorical column is words, whatever its categories look like."""
    if cells.dtype.kind == "c":
        raise InputError(f"Column {quoted(name)} holds complex numbers.")
    if cells.dtype.kind in "biuf":
        return Variable(name, "numbers", cells.to_numpy(dtype=np.float64, na_value=np.nan))
    if cells.dtype.kind == "m":
        return Variable(name, "numbers", (cells / pd.Timedelta(days=1)).to_numpy(dtype=np.float64, na_value=np.nan))

    codes, words = pd.factorize(notation.words(cells).to_numpy())
    fault = None
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        numbers = notation.parse(words)
        if not np.isnan(numbers).any():
            return Variable(name, "numbers", numbers).take(codes)
        if readings := date_readings(pd.Index(words)):
            days = (readings[0] - pd.Timestamp(0)) / pd.Timedelta(days=1)
            return Variable(name, "dates", days.to_numpy()).take(codes)
        fault = _find_fault(name, codes, words, ~np.isnan(numbers), notation)
    usual = _usual_spellings(words, np.bincount(codes[codes >= 0], minlength=len(words)))
    respelt = [f"{quoted(words[at])} as {quoted(usual[at])}" for at in np.flatnonzero(words != usual)[:NAMES_SHOWN]]
    notes = (f"In column {quoted(name)}, read {', '.join(respelt)}.",) if respelt else ()
    levels, ranks = np.unique(usual, return_inverse=True)
    return Variable(name, "words", ranks.astype(np.float64), tuple(levels), fault, notes).take(codes)


def folded(name: Hashable) -> str:
    """A name or word without its letter case, its spacing, and the choice among Unicode's forms of one letter."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def _usual_spellings(words: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each word, the commonest of those that are the same once `folded`, but for a final period.

    Where nothing else tells any of the words apart, as in AA, Aa and aa, their case is the data and they stay.
    """
    keys = [folded(word).removesuffix(".") for word in words]
    if len(set(keys)) in (1, len(words)):
        return words
    usual = {key: word for _, word, key in sorted(zip(counts, words, keys, strict=True))}
    return np.array([usual[key] for key in keys], dtype=object)


def _as_number(word: str) -> float:
    try:
        return np.nan if "_" in word else float(word.replace("−", "-"))  # Python would read the id 1_2 as 12
    except ValueError:
        return _TRUTH.get(word.lower(), np.nan)


def _find_fault(
    name: Hashable, codes: np.ndarray, words: np.ndarray, is_number: np.ndarray, notation: Notation
) -> str | None:
    """A message that names the first bad cell, if the column is meant to be numbers."""
    numeric = is_number | np.array([bool(_DRESSED_NUMBER.fullmatch(word)) for word in words])
    filled = codes[codes >= 0]
    mostly_numeric = max(numeric.mean(), numeric[filled].mean()) > 0.5
    few_doses = not is_number.any() and len(words) <= len(filled) / 5 and len(words) <= 10  # '10 mg', '20 mg'
    chromosomes = str(name).lower().startswith("chr") and set(words[~is_number]) <= {"X", "Y", "XY", "M", "MT"}
    if not mostly_numeric or few_doses or chromosomes:
        return None
    row = int(np.flatnonzero((codes >= 0) & ~is_number[codes])[0])
    remedy = (
        "Save the column as plain numbers with no units. In the main file, --thousands and --decimal name its marks."
        if numeric[codes[row]]
        else "Correct it, make it a gap (NaN; for a file, --na-values), or exclude the column."
    )
    return f"{notation.cell(row, name)}: {quoted(words[codes[row]])} is not a number. {remedy}"
