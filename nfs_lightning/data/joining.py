"""Join a second file, which holds responses, covariates and clusters, to the table of candidates."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import match_rows
from nfs_lightning.data.cells import Variable, folded
from nfs_lightning.data.formats import naming
from nfs_lightning.data.ids import NEARLY_UNIQUE, RowLabels, identifies, labels_in
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, require_unique
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require


def join(
    table: Table, rows: RowLabels, other: Table, other_rows: RowLabels, targets: set[int], held: set[int]
) -> tuple[Table, RowLabels]:
    """`table` with the columns of `other` as annotations, and its labels, which may now include a shared column.

    `targets` are the positions of the responses in `other`, and `held` those of its covariates and clusters.
    """
    sides = table.file or "X", str(other.file)
    ours, theirs, keys = rows.labels, other_rows.labels, set(other_rows.id_positions)
    both_have_ids = rows.telling and other_rows.telling
    by_id = both_have_ids and (match_rows(ours, table.n_rows, theirs, other.n_rows, sides) >= 0).any()
    shared = {} if by_id else _shared_columns(table, other)
    if not by_id and (key := _find_key(table, rows, other, shared, targets | (held - shared.keys()))) is not None:
        theirs, keys = labels_in(other, key), keys | {key}
        if key in shared:
            ours = labels_in(table, shared[key])
            rows = rows.with_label(shared[key], ours)
        table = table.noting(f"Rows of {sides[0]} and {sides[1]} are joined by {quoted(other.names[key])}.")
        sides = sides[0], f"{sides[1]} (column {quoted(other.names[key])})"
    positions = match_rows(ours, table.n_rows, theirs, other.n_rows, sides)
    _refuse_other_order(table, other, shared, positions, sides)

    columns = np.delete(np.arange(len(other.names)), list(keys - held))
    with naming(other.file):
        require_unique(other.names, columns)
    variables = [_from_file(other.variable(column), other.file).take(positions) for column in columns.tolist()]
    annotations = {**table.annotations, **{variable.name: variable for variable in variables}}
    joined = replace(table, annotations=annotations, phenotypes=table.phenotypes | other.phenotypes)
    notes = [f"{other.file}: {note}" for note in other.notes] + _account(ours, theirs, positions, *sides)
    return joined.noting(*notes), rows


def _shared_columns(table: Table, other: Table) -> dict[int, int]:
    """For each column of `other` whose name `table` has too, its position there."""
    places = {folded(name): place for place, name in enumerate(table.names) if name and isinstance(name, str)}
    return {position: places[folded(name)] for position, name in enumerate(other.names) if folded(name) in places}


def _find_key(table: Table, rows: RowLabels, other: Table, shared: dict[int, int], measured: set[int]) -> int | None:
    """A column of `other` that tells its rows apart, and that `table` has too, by name or as its own labels."""
    possible = range(len(other.names)) if rows.telling and len(other.names) > 1 else shared
    for position in sorted(set(possible) - measured):
        column = other.variable(position)
        if not column.is_whole or column.n_distinct <= NEARLY_UNIQUE * other.n_rows:
            continue
        theirs = labels_in(other, position)
        if position not in shared:
            if theirs.isin(rows.labels).mean() > NEARLY_UNIQUE:
                return position
        elif identifies(theirs) or not theirs.equals(labels_in(table, shared[position])):
            require(not theirs.hasnans, f"{other.file}: the shared column {quoted(other.names[position])} has gaps.")
            return position
    return None


def _refuse_other_order(
    table: Table, other: Table, shared: dict[int, int], positions: np.ndarray, sides: tuple[str, str]
) -> None:
    """A column that both tables hold gives away a wrong pairing."""
    paired, same = positions >= 0, partial(np.array_equal, equal_nan=True)
    for position, place in shared.items():
        ours, theirs = table.variable(place).values[paired], other.variable(position).values[positions[paired]]
        require(
            same(ours, theirs) or not same(np.sort(ours), np.sort(theirs)),
            f"{sides[0]} and {sides[1]} have the values of {quoted(other.names[position])} in different orders, so "
            "their rows cannot be paired. Put them in the same order, or name a column of ids in both with --id.",
        )


def _account(
    ours: pd.Index | None, theirs: pd.Index | None, positions: np.ndarray, name: str, other_name: str
) -> list[str]:
    """Notes on the rows that only one table has."""
    if ours is None or theirs is None:
        return [f"Rows of {name} and {other_name} are paired by position, since they do not both have ids."]
    if (positions < 0).all():
        raise InputError(
            f"{name} and {other_name} have no id in common: one has {listed(ours)}, and the other "
            f"{listed(theirs)}. Name the id column with --id, or use --transpose if variables are in rows."
        )
    notes = []
    if len(absent := ours[positions < 0]):
        notes.append(f"{other_name} lacks {counted(len(absent), 'row')} of {name}: {listed(absent)}.")
    if len(extra := theirs.delete(positions[positions >= 0])):
        notes.append(f"Ignored {counted(len(extra), 'row')} of {other_name} that {name} lacks: {listed(extra)}.")
    return notes


def _from_file(variable: Variable, file_name: str | None) -> Variable:
    """Name the file in the variable's fault, and name a bare vector 'y'."""
    fault = variable.fault and f"{file_name}: {variable.fault}"
    name = variable.name if isinstance(variable.name, str) else f"y{variable.name or ''}"
    return replace(variable, name=name, fault=fault)
