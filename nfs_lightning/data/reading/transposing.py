"""Turn a table with one variable per row on its side."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import plain_labels
from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.data.tables.labels import LABEL_NAME
from nfs_lightning.data.tables.names import positions_named
from nfs_lightning.data.tables.objects import read_array
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import interpret, parse_numbers
from nfs_lightning.errors import InputError


def transposed(table: Table, name_column: str | None) -> Table:
    """The header becomes the ids. The variables are named by `name_column`, the index or the first column."""
    name_position = _find_names(table, name_column)
    if name_position is not None:
        names = pd.Index([str(cell).strip() for cell in table.cells(name_position)])
    else:
        names = pd.RangeIndex(table.n_rows) if table.index is None else table.index

    values, words = table.numbers(), {}
    for position in sorted(table.text.keys() - {name_position}):
        values[:, position], words[position] = _numbers_and_words(table, position)
    # Among observations that are numbers, a column of words alone describes the variables.
    wordy = [position for position in words if words[position] and np.isnan(values[:, position]).all()]
    described = wordy if len(wordy) < len(table.names) / 2 else []
    kept = [position for position in range(len(table.names)) if position != name_position and position not in described]

    def cells_of(row: int) -> pd.Series:
        numbers = [str(number).replace(".", table.notation.decimal) for number in values[row].tolist()]
        return pd.Series([words.get(position, {}).get(row, numbers[position]) for position in kept], dtype=object)

    text = {row: cells_of(row) for row in sorted({row for position in kept for row in words.get(position, ())})}
    ids = None if isinstance(table.names, pd.RangeIndex) else plain_labels(table.names[kept])
    if ids is not None and ids.has_duplicates:
        raise InputError(f"The header has the id {quoted(ids[ids.duplicated()][0])} more than once.")
    reader, notation = partial(read_array, values[:, kept].T), replace(table.notation, lines=None, ids=ids)
    turned = Table(reader, names, len(kept), text, ids, notation=notation, notes=table.notes)
    if described:
        return turned.noting(f"Left out as descriptions of the variables: {listed(table.names[described])}.")
    return turned


def _find_names(table: Table, name_column: str | None) -> int | None:
    if name_column is not None and (named := positions_named(table.names, name_column)):
        return named[0]
    if table.index is not None:
        return None
    first = interpret(table.names[0], table.cells(0), table.notation)
    if isinstance(table.names, pd.RangeIndex):
        return None if first.kind == "numbers" else 0
    whole_and_distinct = np.array_equal(np.unique(np.round(first.values)), np.sort(first.values))
    return 0 if first.kind != "numbers" or whole_and_distinct or LABEL_NAME.fullmatch(table.names[0]) else None


def _numbers_and_words(table: Table, position: int) -> tuple[np.ndarray, dict[int, str]]:
    """The numbers in a text column, and by row each cell that is neither a number nor a gap."""
    cells = table.text[position].astype("string").to_numpy(dtype=object, na_value="")
    numbers = parse_numbers(cells, table.notation.decimal)
    others = {row: cells[row].strip() for row in np.flatnonzero(np.isnan(numbers)).tolist()}
    return numbers, {row: word for row, word in others.items() if word not in table.notation.gap_words}
