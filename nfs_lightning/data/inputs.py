"""Turn the objects that Python callers pass into a Dataset."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import match_rows
from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.data.reading.formats import open_table
from nfs_lightning.data.reading.fred import find_code_row
from nfs_lightning.data.tables.labels import label_rows
from nfs_lightning.data.tables.names import positions_named
from nfs_lightning.data.tables.objects import as_table
from nfs_lightning.data.tables.roles import assemble, candidate_columns, find_variable
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import Variable
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.reading import ReadingSettings


def as_columns(table: Any) -> Columns:
    """Wrap an array, tensor, DataFrame, sparse matrix, AnnData or file as candidates, without copying it."""
    if isinstance(table, Columns):
        return table
    opened = _open(table)
    return candidate_columns(opened, label_rows(opened), ())[0]


def as_dataset(X: Any, y: Any, *, condition_on: Any = None, cluster: Any = None) -> Dataset:
    """Align the candidates, the responses, the covariates and the clusters.

    `y`, `condition_on` and `cluster` are each either values with a row for each row of `X`, or the names of columns
    of `X`, which are then not candidates. pandas objects are aligned by their index.
    """
    require(y is not None, "y is missing: pass the response, or the name of its column.")
    table = _open(X)
    responses = _role(table, y, "y", "target", "y")
    covariates = _role(table, condition_on, "condition_on", "covariate", "covariate")
    clusters = _role(table, cluster, "cluster", "cluster", "cluster")
    require(responses.variables, "y has no columns.")
    require(len(clusters.variables) <= 1, f"cluster must be one column, not {len(clusters.variables)}.")
    if both := responses.positions & covariates.positions:
        raise InputError(f"{listed(table.names[sorted(both)])} cannot be both a target and a covariate.")

    held = covariates.positions | clusters.positions
    if isinstance(X, Columns):
        candidates, notes = X.take_columns(np.delete(np.arange(X.shape[1]), [*responses.positions, *held])), table.notes
    else:
        rows = label_rows(table, responses=responses.positions, may_repeat=held)
        candidates, notes = candidate_columns(table, rows, responses.positions | held)
    notes += responses.notes + covariates.notes + clusters.notes
    return assemble(candidates, responses.variables, covariates.variables, next(iter(clusters.variables), None), notes)


@dataclass(frozen=True)
class _Role:
    """The variables of one argument, aligned with X, and the columns of X that they take from the candidates."""

    variables: tuple[Variable, ...] = ()
    positions: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()


def _open(data: Any) -> Table:
    if isinstance(data, str | PathLike):
        return open_table(Path(data).expanduser(), ReadingSettings())
    if isinstance(data, Columns):
        return _table_of(data)
    table = as_table(data)
    require(find_code_row(table) is None, "This is a raw FRED download. Load it with read_table to apply its codes.")
    return table


def _table_of(columns: Columns) -> Table:
    text = {
        position: pd.Series(Variable(name, "words", columns.read(np.array([position]))[:, 0], levels).as_array())
        for name, levels in columns.levels.items()
        if name in columns.names
        for position in positions_named(columns.names, name)
    }

    def reader(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return columns.read(positions)[rows]

    return Table(reader, columns.names, columns.shape[0], text, columns.ids)


def _role(table: Table, given: Any, argument: str, role: str, stem: str) -> _Role:
    """`argument` and `role` are for messages. Columns without names are called `stem`, or `stem` and a number."""
    if given is None:
        return _Role()
    if (names := _as_names(table, given)) is not None:
        found = [find_variable(table, name, role) for name in names]
        positions = frozenset(position for _, taken in found for position in taken)
        return _Role(tuple(variable for variable, _ in found), positions)

    other = as_table(given)
    rows, notes = _match(table, other, argument)
    variables = [other.variable(position).take(rows) for position in range(len(other.names))]
    if isinstance(other.names, pd.RangeIndex) and getattr(given, "name", None) is None:
        several = len(variables) > 1
        variables = [replace(each, name=f"{stem}{each.name}" if several else stem) for each in variables]
    copies = frozenset(position for variable in variables for position in _copies_in(table, variable))
    if copies:
        notes += (f"Left out as a copy of {argument}: {listed(table.names[sorted(copies)])}.",)
    return _Role(tuple(variables), copies, notes)


def _as_names(table: Table, given: Any) -> list[Hashable] | None:
    """`given` as a list of column names, or None if it holds values."""
    if np.isscalar(given) or (isinstance(given, tuple) and all(map(np.isscalar, given)) and given in table.names):
        return [given]
    if not isinstance(given, list | tuple | set | pd.Index) or not all(map(np.isscalar, given)):
        return None
    if len(set(given)) < len(given):
        return None
    known = all(name in table.names or name in table.annotations for name in given)
    words = all(isinstance(name, str) for name in given)
    return list(given) if (known or words) and len(given) != table.n_rows else None


def _match(table: Table, other: Table, argument: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """For each row of X, its position in `other`."""
    labels = table.index
    if other.index is not None and labels is None:
        ids = label_rows(table, may_repeat=range(len(table.names))).ids
        labels = (
            ids if other.index.dtype.kind not in "iu" or (ids is not None and other.index.isin(ids).all()) else None
        )
    if not (table.has_index and other.has_index) and (labels is None or other.index is None):
        return match_rows(None, table.n_rows, None, other.n_rows, ("X", argument)), ()

    rows = match_rows(labels, table.n_rows, other.index, other.n_rows, ("X", argument))
    if labels is not None and (rows < 0).any():
        raise InputError(
            f"The index of {argument} lacks {counted(np.count_nonzero(rows < 0), 'label')} of X: "
            f"{listed(labels[rows < 0])}. Give them the same index, or pass an array to pair the rows in order."
        )
    in_order = np.array_equal(rows, np.arange(other.n_rows))
    return rows, () if in_order else (f"The rows of {argument} were matched to those of X by their index.",)


def _copies_in(table: Table, variable: Variable) -> list[int]:
    """The columns of X with the variable's name and values, as in `screen(frame, frame["y"])`."""
    positions = positions_named(table.names, variable.name) if variable.name in table.names else []
    return [each for each in positions if np.array_equal(table.variable(each).values, variable.values, equal_nan=True)]
