"""Finding the values of a fitted model's variables and covariates in new data. A gap stays NaN."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import match_rows
from nfs_lightning.data.cells import Variable
from nfs_lightning.data.objects import as_table
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table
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


def variable_values(
    terms: Sequence[ModelTerm], candidates: pd.Index, others: list[Hashable], table: Table
) -> np.ndarray:
    """The terms' values (n, k) in a new table: by name, or by position if either table came without labels.

    `others` names the target and the covariates, which may have been columns beside the candidates.
    """
    names = table.names
    has_every_name = set(names).difference(others) == set(candidates)
    if not has_every_name and len(names) == len(candidates) and (_is_unlabelled(names) or _is_unlabelled(candidates)):
        names = candidates
    else:
        require(
            has_every_name or not _is_unlabelled(names),
            f"X has {counted(len(names), 'unlabelled column')}, but the model was selected from {len(candidates):,}.",
        )
    missing = dict.fromkeys(term.name for term in terms if term.name not in names)
    require(not missing, f"X lacks {counted(len(missing), 'selected column')}: {listed(missing)}.")
    return _stacked([_values(term, table.variable(_position(names, term.name))) for term in terms], table.n_rows)


def covariate_values(terms: Sequence[ModelTerm], table: Table, condition_on: Any) -> np.ndarray:
    """The covariates' values (n, c), from `condition_on` or else, by name, from the table."""
    require(terms or condition_on is None, "The model has no covariates: leave out condition_on.")
    if condition_on is None:
        return _stacked([_covariate(term, table, table.names) for term in terms], table.n_rows)
    given = as_table(condition_on)
    require(
        given.n_rows == table.n_rows,
        f"condition_on must hold the covariates' values: it has {counted(given.n_rows, 'row')}, and X {table.n_rows}.",
    )
    names = given.names
    if _is_unlabelled(names):
        names = pd.Index([_stem(term.name) if given.text else term.name for term in terms]).unique()
        require(len(names) == len(given.names), f"condition_on needs one column for each of {listed(names)}.")
    values = _stacked([_covariate(term, given, names) for term in terms], table.n_rows)
    if not (table.has_index and given.has_index):
        return values
    rows = match_rows(table.index, table.n_rows, given.index, given.n_rows, ("X", "condition_on"))
    require((rows >= 0).all(), "The index of condition_on lacks labels of X: give them the same one, or pass an array.")
    return values[rows]


def _covariate(term: ModelTerm, table: Table, names: pd.Index) -> np.ndarray:
    """Reading has turned a text covariate into indicators named `name=level`."""
    for name in term.name, _stem(term.name):
        if name in names or name in table.annotations:
            variable = table.variable(_position(names, name)) if name in names else table.annotations[name]
            level = None if name == term.name else str(term.name).partition("=")[2]
            return _values(term._replace(level=level, levels=variable.levels), variable)
    raise InputError(f"The covariate {quoted(_stem(term.name))} is missing: give it in condition_on, or in X.")


def _values(term: ModelTerm, variable: Variable) -> np.ndarray:
    values, levels, column = variable.measured(), variable.levels, f"Column {quoted(term.name)}"
    require(not np.isinf(values).any(), f"{column} holds an infinite value.")
    present = ~np.isnan(values)
    if term.level is None:
        require(not levels, f"{column} holds text, but held numbers when the model was fitted.")
        return values
    require(levels or not present.any(), f"{column} holds numbers, but held text when the model was fitted.")
    unseen = [levels[code] for code in np.unique(values[present]).astype(int) if levels[code] not in term.levels]
    require(not unseen, f"{column} has levels that the model has not seen: {listed(unseen)}.")
    return np.where(present, values == (levels.index(term.level) if term.level in levels else -1), np.nan)


def _position(names: pd.Index, name: Hashable) -> int:
    positions = names.get_indexer_for([name])
    require(len(positions) == 1, f"More than one column is named {quoted(name)}.")
    return int(positions[0])


def _stem(name: Hashable) -> Hashable:
    return name.partition("=")[0] if isinstance(name, str) else name


def _stacked(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack([np.empty((rows, 0)), *columns])


def _is_unlabelled(names: pd.Index) -> bool:
    return names.equals(pd.RangeIndex(len(names)))
