"""Undo the conventions of saved tables: variables in rows, numbers for gaps, and FRED's transformation codes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import GAP_WORDS, interpret, parse_numbers
from nfs_lightning.data.columns import equal_to_any, find_gap_codes, read_array
from nfs_lightning.data.dates import plain_labels
from nfs_lightning.data.ids import LABEL_NAME
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, positions_named
from nfs_lightning.errors import InputError

_FRED_CODES = {
    1: ("level", 0),
    2: ("level", 1),
    3: ("level", 2),
    4: ("log", 0),
    5: ("log", 1),
    6: ("log", 2),
    7: ("growth", 1),
}
"""What each code of McCracken and Ng takes of a series, and how many times it then differences that."""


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
    turned = Table(reader, names, len(kept), text, ids, notation=notation, notes=table.notes, from_text=table.from_text)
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


def with_declared_gaps(table: Table, na_values: tuple[str, ...]) -> Table:
    """Make gaps of the words and numbers in `na_values`."""
    table = replace(table, notation=replace(table.notation, gap_words=(*GAP_WORDS, *na_values)))
    numbers = parse_numbers(np.array(na_values, dtype=object))
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return table

    def blanked(values: np.ndarray) -> np.ndarray:
        declared = equal_to_any(values, numbers)
        return np.where(declared, np.nan, values) if declared.any() else values

    text = {
        position: table.text[position].mask(equal_to_any(variable.values, numbers) & (variable.kind == "numbers"))
        for position, variable in table.interpreted.items()
    }
    annotations = {
        name: replace(variable, values=blanked(variable.values)) if variable.kind == "numbers" else variable
        for name, variable in table.annotations.items()
    }
    return replace(
        table, reader=lambda rows, columns: blanked(table.reader(rows, columns)), text=text, annotations=annotations
    )


def with_gap_codes_blanked(table: Table) -> Table:
    """Make gaps of codes such as −99.99, and note it. This reads the whole table."""
    values = table.numbers()
    for position, variable in table.interpreted.items():
        if variable.kind == "numbers":
            values[:, position] = variable.values
    coded = find_gap_codes(values)
    if not coded.any():
        return table
    codes = " or ".join(f"{code:g}" for code in pd.unique(values[coded]))
    values[coded] = np.nan
    text = {position: cells.mask(coded[:, position]) for position, cells in table.text.items()}
    note = f"Read {codes} as a code for a gap, in {counted(coded.sum(), 'cell')}."
    return replace(table, reader=partial(read_array, values), text=text).noting(note)


def find_code_row(table: Table) -> int | None:
    """The row that starts with 'Transform:'. It is the first, or follows a row of 'factors'."""
    if 0 not in table.text:
        return None
    heads = [str(cell).strip(" :").casefold() for cell in table.text[0].iloc[:2]]
    return heads.index("transform") if "transform" in heads else None


def apply_codes(table: Table) -> Table:
    """Transform each series by its code, and remove the row of codes. Other tables are returned as they are."""
    code_row = find_code_row(table)
    if code_row is None:
        return table
    stored = table.numbers()
    for position in table.text.keys() - {0}:
        stored[:, position] = table.variable(position).measured()
    codes, values, dates = stored[code_row], stored[code_row + 1 :], table.text[0].iloc[code_row + 1 :]
    times = plain_labels(pd.Index(dates))
    order = times.argsort() if isinstance(times, pd.DatetimeIndex) else np.arange(len(dates))

    undefined = 0
    for position in range(1, len(table.names)):
        if codes[position] not in _FRED_CODES:
            raise InputError(
                f"{table.notation.cell(code_row, table.names[position])}: "
                f"the transformation code must be 1 to 7, not {codes[position]:g}."
            )
        scale, differences = _FRED_CODES[codes[position]]
        series = values[order, position]
        undefined += int((series <= 0).sum()) if scale == "log" else 0
        values[order, position] = _transform(series, scale, differences)

    notes = ["Applied the FRED transformation codes: series are differences and logarithms, as each code says."]
    if undefined:
        notes.append(f"Made gaps of {counted(undefined, 'value')} with no logarithm.")
    lines = table.notation.lines
    notation = replace(table.notation, lines=None if lines is None else lines[code_row + 1 :])
    transformed = replace(table, reader=partial(read_array, values), n_rows=len(dates), text={0: dates}, index=None)
    return replace(transformed, notation=notation).noting(*notes)


def _transform(series: np.ndarray, scale: str, differences: int) -> np.ndarray:
    if scale == "log":
        series = np.log(np.where(series > 0, series, np.nan))
    elif scale == "growth":
        series = np.append(np.nan, series[1:] / np.where(series == 0, np.nan, series)[:-1] - 1)
    for _ in range(differences):
        series = np.diff(series, prepend=np.nan)
    return series
