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
from nfs_lightning.data.tables.variable import parse_numbers
from nfs_lightning.errors import InputError


def transposed(table: Table, name_column: str | None) -> Table:
    """The header becomes the ids. The variables are named by `name_column`, the index or the first column."""
    position = _find_names(table, name_column)
    if position is not None:
        names = pd.Index([str(cell).strip() for cell in table.cells(position)])
    else:
        names = pd.RangeIndex(table.n_rows) if table.index is None else table.index
    described = [
        place
        for place, variable in table.interpreted.items()
        if place != position and variable.kind == "words" and not variable.fault and _has_numbers(table)
    ]
    kept = np.delete(np.arange(len(table.names)), described if position is None else [position, *described])
    values, text = _cells_by_row(table, kept)

    ids = None if isinstance(table.names, pd.RangeIndex) else plain_labels(table.names[kept])
    if ids is not None and ids.has_duplicates:
        raise InputError(f"The header has the id {quoted(ids[ids.duplicated()][0])} more than once.")
    notation = replace(table.notation, lines=None, ids=ids)
    turned = Table(partial(read_array, values.T), names, len(kept), text, ids, notation=notation, notes=table.notes)
    if described:
        return turned.noting(f"Left out as descriptions of the variables: {listed(table.names[described])}.")
    return turned


def _find_names(table: Table, name_column: str | None) -> int | None:
    if name_column is not None and (named := positions_named(table.names, name_column)):
        return named[0]
    if table.index is not None:
        return None
    first = table.variable(0)
    if isinstance(table.names, pd.RangeIndex):
        return None if first.kind == "numbers" else 0
    whole_and_distinct = len(np.unique(np.round(first.values))) == table.n_rows and (first.values % 1 == 0).all()
    return 0 if first.kind != "numbers" or whole_and_distinct or LABEL_NAME.fullmatch(table.names[0]) else None


def _has_numbers(table: Table) -> bool:
    """Whether the observations are numbers, so that a column of words cannot be one of them."""
    worded = sum(variable.kind == "words" and not variable.fault for variable in table.interpreted.values())
    return worded < len(table.names) / 2


def _cells_by_row(table: Table, kept: np.ndarray) -> tuple[np.ndarray, dict[int, pd.Series]]:
    """The numbers in the `kept` columns, and the cells of each row that holds anything else."""
    values = table.numbers()
    words: dict[int, dict[int, str]] = {}
    for position in table.text.keys() & set(kept.tolist()):
        variable = table.variable(position)
        if variable.kind == "numbers":
            values[:, position] = variable.values
            continue
        filled = np.flatnonzero(~np.isnan(variable.values))
        cells = np.array([str(cell).strip() for cell in table.text[position].to_numpy()[filled]], dtype=object)
        values[filled, position] = numbers = parse_numbers(cells, table.notation.decimal)
        for row, cell in zip(filled[np.isnan(numbers)].tolist(), cells[np.isnan(numbers)], strict=True):
            words.setdefault(row, {})[position] = cell

    def cells_of(row: int) -> pd.Series:
        numbers = [str(number).replace(".", table.notation.decimal) for number in values[row].tolist()]
        return pd.Series([words[row].get(position, numbers[position]) for position in kept.tolist()], dtype=object)

    return values[:, kept], {row: cells_of(row) for row in sorted(words)}
