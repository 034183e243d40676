"""A table as it is stored, before any column has a role, and how its columns are found by name."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Notation, Variable, folded, interpret
from nfs_lightning.data.columns import Reader, as_slice, column_blocks
from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import did_you_mean
from nfs_lightning.settings.read import ReadingSettings


@dataclass(frozen=True)
class Table:
    """Numbers stay where they are, behind `reader`. The other columns are in memory."""

    reader: Reader
    """Serves the columns that are not in `text`."""
    names: pd.Index
    n_rows: int
    text: Mapping[int, pd.Series] = field(default_factory=dict)
    """The columns that are not stored as numbers, by position."""
    index: pd.Index | None = None
    """Row labels that are kept apart from the columns. They may repeat."""
    has_index: bool = False
    """Whether the source is a pandas object, whose rows are labelled 0, 1, 2, … if `index` is None."""
    annotations: Mapping[Hashable, Variable] = field(default_factory=dict)
    """Columns from elsewhere that can be a response, covariate or cluster, and are never candidates."""
    descriptions: pd.DataFrame | None = None
    """A row for each column, indexed by `names`. The candidates' rows become their `Columns.annotations`."""
    phenotypes: frozenset[Hashable] = frozenset()
    """The columns and annotations that, as targets, may have PLINK's codes for cases and controls."""
    notation: Notation = field(default_factory=Notation)
    notes: tuple[str, ...] = ()
    file: str | None = None
    """The name of the file that it came from."""
    may_hold_labels: bool = True
    """False where every column is known to be a variable, whatever its name."""
    from_text: bool = False
    """Whether it was parsed from text or a sheet, so that all its cells are in memory."""

    @cached_property
    def interpreted(self) -> dict[int, Variable]:
        """The columns of `text`, understood."""
        return {
            position: interpret(self.names[position], cells, self.notation) for position, cells in self.text.items()
        }

    def cells(self, position: int) -> pd.Series:
        """One column as it is stored."""
        if position in self.text:
            return self.text[position]
        return pd.Series(self.reader(np.arange(self.n_rows), np.array([position]))[:, 0])

    def variable(self, position: int) -> Variable:
        """One column, understood."""
        if position in self.text:
            return self.interpreted[position]
        return interpret(self.names[position], self.cells(position), self.notation)

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A `Reader` of every column, which serves those of `text` as they are understood."""
        is_text = np.array([position in self.text for position in columns.tolist()], dtype=bool)
        if not is_text.any():
            return self.reader(rows, columns)
        values = np.empty((len(columns), len(rows))).T
        values[:, as_slice(np.flatnonzero(~is_text))] = self.reader(rows, columns[~is_text])
        for place in np.flatnonzero(is_text):
            values[:, place] = self.interpreted[columns[place]].values[rows]
        return values

    def blocks(self) -> Iterator[np.ndarray]:
        """The whole table, a few columns at a time."""
        for columns in column_blocks(self.n_rows, len(self.names)):
            yield self.read(np.arange(self.n_rows), columns)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes)) if notes else self


def positions_named(names: pd.Index, wanted: Hashable) -> list[int]:
    """Where `wanted` occurs: exactly, or failing that once both are `folded`.

    Columns without names go by their position, which may count back from −1.
    """
    if wanted in names:
        return np.atleast_1d(np.arange(len(names))[names.get_loc(wanted)]).tolist()
    if names.equals(pd.RangeIndex(len(names))):
        with suppress(ValueError, IndexError):
            return [range(len(names))[int(str(wanted))]]
        return []
    plain = folded(wanted)
    return [position for position, name in enumerate(names.tolist()) if folded(name) == plain]


def positions_matching(names: pd.Index, pattern: str) -> list[int]:
    """The columns named `pattern`, or else those that it matches as a glob, in its own letter case if any do."""
    return (
        positions_named(names, pattern)
        or [position for position, name in enumerate(names.tolist()) if fnmatchcase(str(name), pattern)]
        or [position for position, name in enumerate(names.tolist()) if fnmatchcase(folded(name), folded(pattern))]
    )


def excluded_columns(table: Table, settings: ReadingSettings, strict: bool = False) -> set[int]:
    """The positions that `settings.exclude` matches. If `strict`, a pattern that matches nothing is an error."""
    excluded = set()
    for pattern in settings.exclude:
        positions = positions_matching(table.names, pattern)
        if strict and not positions and not positions_matching(pd.Index(list(table.annotations)), pattern):
            raise unknown_name(table.names, pattern, "exclusion")
        excluded.update(positions)
    return excluded


def named_columns(table: Table, names: Iterable[Hashable]) -> set[int]:
    """The positions of those of `names` that the table has."""
    return {position for name in names for position in positions_named(table.names, name)}


def position_of(names: pd.Index, wanted: Hashable, role: str) -> int:
    """The one column named `wanted`. `role` says, for messages, what it was wanted for."""
    positions = positions_named(names, wanted)
    if not positions:
        raise unknown_name(names, wanted, role)
    if len(positions) > 1:
        raise InputError(f"The {role} {quoted(wanted)} fits more than one column: {listed(names[positions])}.")
    return positions[0]


def unknown_name(names: pd.Index, wanted: Hashable, role: str) -> InputError:
    """The error for a name that no column has, with the nearest name if one is near."""
    hint = did_you_mean(str(wanted), map(str, names)) or f" The columns are {listed(names)}."
    return InputError(f"The {role} {quoted(wanted)} is not a column of the data.{hint}")


def require_unique(names: pd.Index, positions: np.ndarray) -> None:
    """Raise an InputError if two of the columns at `positions` share a name."""
    kept = names[positions]
    if kept.has_duplicates:
        name = kept[kept.duplicated()][0]
        first, second = positions[positions_named(kept, name)[:2]] + 1
        raise InputError(f"Columns {first} and {second} are both named {quoted(name)}. Rename one, or exclude both.")


def find_variable(table: Table, name: Hashable, role: str) -> tuple[Variable, list[int]]:
    """The annotation or else the column called `name`, and the columns that this takes from the candidates."""
    annotated = pd.Index(list(table.annotations), dtype=object, tupleize_cols=False)
    if name in annotated or (name not in table.names and positions_named(annotated, name)):
        variable = table.annotations[annotated[position_of(annotated, name, role)]]
        return variable, positions_named(table.names, variable.name) if variable.name in table.names else []
    known = table.names if positions_named(table.names, name) or annotated.empty else annotated.append(table.names)
    position = position_of(known, name, role)
    return table.variable(position), [position]
