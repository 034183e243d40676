"""Turn a table's columns into candidates, responses, covariates and clusters."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns, Reader, as_slice
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.data.tables.labels import RowLabels
from nfs_lightning.data.tables.names import position_of, positions_named, require_unique
from nfs_lightning.data.tables.objects import read_array
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import Variable
from nfs_lightning.errors import InputError

MOST_LEVELS = 20
"""A text column with more levels than this is not a candidate."""


def find_variable(table: Table, name: Hashable, role: str) -> tuple[Variable, list[int]]:
    """The annotation or else the column called `name`, and the columns that this takes from the candidates."""
    annotated = pd.Index(list(table.annotations), dtype=object, tupleize_cols=False)
    if name in annotated or (name not in table.names and positions_named(annotated, name)):
        variable = table.annotations[annotated[position_of(annotated, name, role)]]
        return variable, positions_named(table.names, variable.name) if variable.name in table.names else []
    known = table.names if positions_named(table.names, name) or annotated.empty else annotated.append(table.names)
    position = position_of(known, name, role)
    return table.variable(position), [position]


def candidate_columns(table: Table, rows: RowLabels, taken: Collection[int]) -> tuple[Columns, tuple[str, ...]]:
    """Every column that is neither a label nor `taken`, and all the notes on the table so far."""
    left_out = {*taken, *rows.positions}
    text = {position: variable for position, variable in table.interpreted.items() if position not in left_out}
    values = {position: variable.measured() for position, variable in text.items()}
    most_levels = min(MOST_LEVELS, max(2, table.n_rows // 2))
    wordy = [position for position, variable in text.items() if len(variable.levels) > most_levels]

    positions = np.delete(np.arange(len(table.names)), [*left_out, *wordy])
    if not len(positions):
        raise InputError("The data have no candidate columns: none is left beside ids, responses and covariates.")
    require_unique(table.names, positions)
    levels = {variable.name: variable.levels for variable in text.values() if 0 < len(variable.levels) <= most_levels}
    reader = partial(_read_with_text, table.reader, values) if values else table.reader
    columns = Columns(reader, table.names[as_slice(positions)], rows.ids, np.arange(table.n_rows), positions, levels)

    notes = [*table.notes, *rows.notes]
    if wordy:
        notes.append(f"Left out as text with more than {most_levels} different values: {listed(table.names[wordy])}.")
    return columns, tuple(notes)


def assemble(
    candidates: Columns,
    responses: Sequence[Variable],
    covariates: Sequence[Variable],
    cluster: Variable | None,
    notes: Sequence[str],
) -> Dataset:
    """Encode variables that are already aligned with the candidates."""
    for variable in responses:
        if variable.kind == "dates" or (len(variable.levels) > 2 and not variable.fault):
            holds = listed(variable.levels) or "dates"
            raise InputError(f"The response {quoted(variable.name)} must be numbers or two levels, but holds {holds}.")
    codings = [
        f"The response {quoted(variable.name)} is 1 for {quoted(variable.levels[1])} and 0 for "
        f"{quoted(variable.levels[0])}."
        for variable in responses
        if len(variable.levels) == 2
    ]
    return Dataset(
        candidates,
        _checked_frame([(variable.name, variable.measured()) for variable in responses], candidates),
        _checked_frame([column for variable in covariates for column in _indicators(variable)], candidates),
        None if cluster is None else pd.factorize(cluster.values, sort=True)[0],
        (*notes, *codings),
    )


def _indicators(covariate: Variable) -> list[tuple[Hashable, np.ndarray]]:
    values = covariate.measured()
    if len(covariate.levels) < 2:
        return [(covariate.name, values)]
    present = np.unique(values[~np.isnan(values)]).astype(int)
    if len(present) > max(2, len(values) / 2):
        raise InputError(
            f"The covariate {quoted(covariate.name)} is text with {len(present):,} different values in "
            f"{len(values):,} rows: too many to condition on."
        )
    return [
        (f"{covariate.name}={covariate.levels[code]}", np.where(np.isnan(values), np.nan, values == code))
        for code in (present[1:] if len(present) > 1 else present)
    ]


def _checked_frame(named: list[tuple[Hashable, np.ndarray]], candidates: Columns) -> pd.DataFrame:
    """A frame of the named columns, whose cells have passed the same checks as a candidate's."""
    n_rows = candidates.shape[0]
    names = pd.Index([name for name, _ in named], tupleize_cols=False)
    if names.has_duplicates:
        raise InputError(f"The response or covariate {quoted(names[names.duplicated()][0])} is given twice.")
    values = np.array([column for _, column in named]).reshape(len(named), n_rows).T
    columns = Columns(partial(read_array, values), names, candidates.ids, np.arange(n_rows), np.arange(len(named)))
    return pd.DataFrame(columns.read(), columns=names)


def _read_with_text(
    reader: Reader, text: Mapping[int, np.ndarray], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    is_text = np.array([position in text for position in columns.tolist()], dtype=bool)
    if not is_text.any():
        return reader(rows, columns)
    values = np.empty((len(columns), len(rows))).T
    values[:, ~is_text] = reader(rows, columns[~is_text])
    for place in np.flatnonzero(is_text):
        values[:, place] = text[columns[place]][rows]
    return values
