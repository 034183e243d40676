"""The transformation codes of FRED-MD and FRED-QD (McCracken and Ng), which make each series stationary."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import plain_labels
from nfs_lightning.data.phrases import counted
from nfs_lightning.data.tables.objects import read_array
from nfs_lightning.data.tables.table import Table
from nfs_lightning.errors import InputError

_CODES = {
    1: ("level", 0),
    2: ("level", 1),
    3: ("level", 2),
    4: ("log", 0),
    5: ("log", 1),
    6: ("log", 2),
    7: ("growth", 1),
}
"""What each code takes of a series, and how many times it then differences that."""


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
        if codes[position] not in _CODES:
            raise InputError(
                f"{table.notation.cell(code_row, table.names[position])}: "
                f"the transformation code must be 1 to 7, not {codes[position]:g}."
            )
        scale, differences = _CODES[codes[position]]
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
