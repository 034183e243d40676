"""Undo the conventions of saved tables: variables in rows, numbers for gaps, and FRED's transformation codes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Notation, Variable
from nfs_lightning.data.columns import as_slice, column_blocks, equal_to_any, find_gap_codes, read_array
from nfs_lightning.data.dates import as_dates, plain_labels
from nfs_lightning.data.files.compact import CompactMatrix
from nfs_lightning.data.ids import LABEL_NAME, is_named
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, positions_named
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require

_FRED_CODES = dict(enumerate([*product(["level", "log"], [0, 1, 2]), ("growth", 1)], start=1))
"""What each code of McCracken and Ng, 1 to 7, takes of a series, and how many times it then differences that."""


def transposed(table: Table, name_column: str | None) -> Table:
    """The header becomes the ids. The variables are named by `name_column`, the index or the first column."""
    name_position = _find_names(table, name_column)
    if name_position is not None:
        names = pd.Index([str(cell).strip() for cell in table.cells(name_position)])
    else:
        names = pd.RangeIndex(table.n_rows) if table.index is None else table.index

    parsed, is_word = {}, {}
    for position in sorted(table.text.keys() - {name_position}):
        words = table.notation.words(table.text[position])
        parsed[position] = table.notation.parse(map(str, words))
        is_word[position] = words.notna().to_numpy() & np.isnan(parsed[position])
    # Among observations that are numbers, a column of words alone describes the variables.
    wordy = [position for position in parsed if is_word[position].any() and np.isnan(parsed[position]).all()]
    described = wordy if len(wordy) < len(table.names) / 2 else []
    kept = np.delete(np.arange(len(table.names)), described if name_position is None else [name_position, *described])
    worded = np.flatnonzero(np.any([is_word[position] for position in parsed.keys() - described], axis=0)).tolist()

    def observations(places: np.ndarray) -> np.ndarray:
        positions = kept[places]
        values, is_parsed = np.empty((len(positions), table.n_rows)), np.isin(positions, list(parsed))
        values[~is_parsed] = table.reader(np.arange(table.n_rows), positions[~is_parsed]).T
        for place in np.flatnonzero(is_parsed):
            values[place] = parsed[positions[place]]
        return values

    values = CompactMatrix(map(observations, column_blocks(table.n_rows, len(kept))), (len(kept), table.n_rows))
    cells = [table.cells(position).iloc[worded].tolist() for position in kept.tolist()] if worded else []
    text = dict(pd.DataFrame(cells, columns=worded, dtype=object))

    ids = None if isinstance(table.names, pd.RangeIndex) else plain_labels(table.names[kept])
    if ids is not None and ids.has_duplicates:
        raise InputError(f"The header has the id {quoted(ids[ids.duplicated()][0])} more than once.")
    reader, notation = values.read, replace(table.notation, lines=None, ids=ids)
    turned = replace(table, reader=reader, names=names, n_rows=len(kept), text=text, index=ids, notation=notation)
    turned = replace(turned, descriptions=None)
    notes = [f"Left out as descriptions of the variables: {listed(table.names[described])}."] if described else []
    return turned.noting(*notes)


def with_declared_gaps(table: Table, na_values: tuple[str, ...]) -> Table:
    """Make gaps of the words and numbers in `na_values`."""
    table = replace(table, notation=replace(table.notation, gap_words=(*table.notation.gap_words, *na_values)))
    numbers = [number for number in Notation().parse(na_values) if not np.isnan(number)]
    return _blanked(table, partial(equal_to_any, numbers=numbers)) if numbers else table


def with_gap_codes_blanked(table: Table) -> Table:
    """Make gaps of codes such as −99.99, and note it. This reads the whole table."""
    coded = np.concatenate([values[find_gap_codes(values)] for values in table.blocks()])
    if not len(coded):
        return table
    codes = " or ".join(f"{code:g}" for code in pd.unique(coded))
    note = f"Read {codes} as a code for a gap, in {counted(len(coded), 'cell')}."
    return _blanked(table, find_gap_codes).noting(note)


def find_code_row(table: Table) -> int | None:
    """The row of a FRED download that starts with 'Transform:'. It is the first, or follows a row of 'factors'."""
    heads = [str(cell).strip(" :").casefold() for cell in islice(table.text.get(0, ()), 2)]
    return heads.index("transform") if "transform" in heads else None


def apply_codes(table: Table) -> Table:
    """Transform each series by its FRED code, and remove the row of codes. Other tables are returned as they are."""
    if (code_row := find_code_row(table)) is None:
        return table
    dates = table.text[0].iloc[code_row + 1 :]
    times = as_dates(pd.Index(dates))
    order = np.arange(len(dates)) if times is None else times.argsort()

    values, undefined = np.full((len(dates), len(table.names)), np.nan), 0
    for position in range(1, len(table.names)):
        stored = table.variable(position).measured()
        code, series = stored[code_row], pd.Series(stored[code_row + 1 :][order])
        where = table.notation.cell(code_row, table.names[position])
        require(code in _FRED_CODES, f"{where}: the transformation code must be 1 to 7, not {code:g}.")
        scale, differences = _FRED_CODES[code]
        if scale == "log":
            undefined, series = undefined + (series <= 0).sum(), np.log(series.where(series > 0))
        elif scale == "growth":
            series = series / series.where(series != 0).shift() - 1
        for _ in range(differences):
            series = series.diff()
        values[order, position] = series

    notes = ["Applied the FRED transformation codes: series are differences and logarithms, as each code says."]
    if undefined:
        notes.append(f"Made gaps of {counted(undefined, 'value')} with no logarithm.")
    lines = table.notation.lines
    notation = replace(table.notation, lines=None if lines is None else lines[code_row + 1 :])
    transformed = replace(table, reader=partial(read_array, values), n_rows=len(dates), text={0: dates}, index=None)
    return replace(transformed, notation=notation).noting(*notes)


def _find_names(table: Table, name_column: str | None) -> int | None:
    if name_column is not None and (named := positions_named(table.names, name_column)):
        return named[0]
    if table.index is not None:
        return None
    first = table.variable(0)
    if isinstance(table.names, pd.RangeIndex):
        return None if first.kind == "numbers" else 0
    are_ids = first.is_whole and first.n_distinct == table.n_rows
    return 0 if first.kind != "numbers" or are_ids or is_named(first.name, LABEL_NAME) else None


def _blanked(table: Table, find: Callable[[np.ndarray], np.ndarray]) -> Table:
    """The table with a gap in each numeric cell that `find` marks when it is given whole columns (n, k)."""

    def reader(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = table.reader(np.arange(table.n_rows), columns)
        return np.where(find(values), np.nan, values)[as_slice(rows)]

    def gaps(variable: Variable) -> np.ndarray:
        return find(variable.values[:, None])[:, 0] & (variable.kind == "numbers")

    text = {position: cells.mask(gaps(table.variable(position))) for position, cells in table.text.items()}
    annotations = {
        name: replace(variable, values=np.where(gaps(variable), np.nan, variable.values))
        for name, variable in table.annotations.items()
    }
    return replace(table, reader=reader, text=text, annotations=annotations)
