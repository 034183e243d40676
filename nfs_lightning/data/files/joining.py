"""Join a second file, which holds responses, covariates and clusters, to the table of candidates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import match_rows
from nfs_lightning.data.cells import Variable, folded
from nfs_lightning.data.columns import column_blocks
from nfs_lightning.data.files.formats import naming
from nfs_lightning.data.ids import NEARLY_UNIQUE, NO_NAME, RowLabels, identifies, is_named, labels_in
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
    key = None if by_id else _find_key(table, rows, other, shared, targets | (held - shared.keys()))
    if key is not None:
        theirs, keys = labels_in(other, key), keys | {key}
        if key in shared:
            ours = labels_in(table, shared[key])
            rows = rows.with_label(shared[key], ours)
        table = table.noting(f"Rows of {sides[0]} and {sides[1]} are joined by {quoted(other.names[key])}.")
        sides = sides[0], f"{sides[1]} (column {quoted(other.names[key])})"
    positions = match_rows(ours, table.n_rows, theirs, other.n_rows, sides)
    twins = [(table.variable(place), other.variable(position)) for position, place in shared.items()]
    if not by_id and key is None:
        twins += _same_numberings(table, other, targets | held)
    _refuse_other_order(twins, positions, sides)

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


def _same_numberings(table: Table, other: Table, measured: set[int]) -> Iterator[tuple[Variable, Variable]]:
    """Pairs of a column from each table, under any names, that give the rows the same distinct whole numbers."""
    is_alone = len(other.names) == 1  # and so the response, even if it was not named
    theirs = [each for position, each in _numberings(other) if position not in measured and not is_alone]
    if other.index is not None and other.index.name is not None and other.index.dtype.kind in "iu":
        theirs.append(Variable(other.index.name, "numbers", other.index.to_numpy(dtype=np.float64)))
    by_values = {np.sort(each.values).tobytes(): each for each in theirs}
    for _, ours in _numberings(table) if by_values else ():
        if twin := by_values.get(np.sort(ours.values).tobytes()):
            yield ours, twin


def _numberings(table: Table) -> Iterator[tuple[int, Variable]]:
    """The named columns that give each row a whole number of its own, with their positions. This reads the table."""
    if not table.may_hold_labels or isinstance(table.names, pd.RangeIndex):
        return
    for columns, block in zip(column_blocks(table.n_rows, len(table.names)), table.blocks(), strict=True):
        whole = (block == block.round()).all(axis=0)
        for position in columns[whole][np.diff(np.sort(block[:, whole], axis=0), axis=0).all(axis=0)].tolist():
            variable = table.variable(position)
            if variable.kind == "numbers" and not is_named(variable.name, NO_NAME):
                yield position, variable


def _refuse_other_order(twins: list[tuple[Variable, Variable]], positions: np.ndarray, sides: tuple[str, str]) -> None:
    """A column that both tables hold gives away a wrong pairing."""
    paired, same = positions >= 0, partial(np.array_equal, equal_nan=True)
    for column, twin in twins:
        ours, theirs = column.values[paired], twin.values[positions[paired]]
        require(
            same(ours, theirs) or not same(np.sort(ours), np.sort(theirs)),
            f"{quoted(column.name)} in {sides[0]} and {quoted(twin.name)} in {sides[1]} hold the same values in "
            "different orders, so the rows cannot be paired. If they are ids, name the first with --id. "
            "Otherwise put the rows in the same order, or give both files a column named id.",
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
