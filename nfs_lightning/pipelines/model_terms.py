"""The terms of a fitted model, and how to find their values in new data."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require


class ModelTerm(NamedTuple):
    """A numeric column, or the indicator of one `level` among a text column's `levels`."""

    name: Hashable
    mean: float
    level: str | None = None
    levels: tuple[str, ...] = ()

    @property
    def label(self) -> Hashable:
        return self.name if self.level is None else f"{self.name}={self.level}"


def variable_values(terms: Sequence[ModelTerm], fitted_names: pd.Index, table: Any) -> np.ndarray:
    """The terms' values (n, k) in a new table: by name, or by position if either table came without labels."""
    columns = as_columns(table)
    names = columns.names
    if _is_unlabelled(names) or _is_unlabelled(fitted_names):
        require(
            len(names) == len(fitted_names) or not _is_unlabelled(names),
            f"X has {len(names)} unlabelled columns, but the model was selected from {len(fitted_names)}.",
        )
        names = fitted_names if len(names) == len(fitted_names) and set(names) != set(fitted_names) else names
    missing = dict.fromkeys(str(term.name) for term in terms if term.name not in names)
    require(not missing, f"X lacks the selected column{'s' * (len(missing) > 1)} {', '.join(missing)}.")
    return _stacked([_values(term, columns, names.get_loc(term.name)) for term in terms], columns.shape[0])


def covariate_values(terms: Sequence[ModelTerm], table: Any, condition_on: Any, rows: int) -> np.ndarray:
    """The covariates' values (n, c), from `condition_on` or else, by name, from the table."""
    if not terms:
        require(condition_on is None, "The model has no covariates: leave out condition_on.")
        return np.empty((rows, 0))
    in_table = condition_on is None or isinstance(condition_on, str) or _is_list_of_names(condition_on, rows)
    columns = as_columns(table if in_table else pd.DataFrame(condition_on))
    require(columns.shape[0] == rows, f"condition_on has {columns.shape[0]} rows, but X has {rows}.")
    if _is_unlabelled(columns.names):
        require(not in_table, "The model has covariates: give their values in condition_on.")
        if not columns.levels and columns.shape[1] == len(terms):
            return _stacked([_values(term, columns, index) for index, term in enumerate(terms)], rows)
    return _stacked([_covariate(term, columns) for term in terms], rows)


def _covariate(term: ModelTerm, columns: Columns) -> np.ndarray:
    """Reading has turned a text covariate into indicators named `name=level`."""
    if term.name in columns.names:
        return _values(term, columns, columns.names.get_loc(term.name))
    for name, levels in columns.levels.items():
        if str(term.name).startswith(f"{name}="):
            indicator = term._replace(name=name, level=str(term.name).removeprefix(f"{name}="), levels=levels)
            return _values(indicator, columns, columns.names.get_loc(name))
    raise InputError(f"The covariate {term.name} is missing: give it in condition_on, or as a column of X.")


def _values(term: ModelTerm, columns: Columns, position: int) -> np.ndarray:
    values, levels = columns.read(np.array([position]))[:, 0], columns.levels.get(columns.names[position], ())
    present = np.isfinite(values)
    if term.level is None:
        require(not levels, f"Column {term.name} holds text, but held numbers when the model was fitted.")
        return np.where(present, values, term.mean)
    require(levels or not present.any(), f"Column {term.name} holds numbers, but held text when the model was fitted.")
    unseen = [levels[code] for code in np.unique(values[present]).astype(int) if levels[code] not in term.levels]
    require(not unseen, f"Column {term.name} has levels that the model has not seen: {', '.join(unseen[:5])}.")
    return np.where(present, values == (levels.index(term.level) if term.level in levels else -1), term.mean)


def _stacked(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack([np.empty((rows, 0)), *columns])


def _is_unlabelled(names: pd.Index) -> bool:
    return names.equals(pd.RangeIndex(len(names)))


def _is_list_of_names(value: Any, rows: int) -> bool:
    return isinstance(value, list | tuple) and len(value) != rows and all(isinstance(item, str) for item in value)
