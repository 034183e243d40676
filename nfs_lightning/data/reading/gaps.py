"""Turn the numbers that stand for gaps into gaps."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.gap_codes import equal_to_any, find_gap_codes
from nfs_lightning.data.phrases import counted
from nfs_lightning.data.tables.objects import read_array
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import parse_numbers


def with_declared_gaps(table: Table, na_values: tuple[str, ...]) -> Table:
    """Make gaps of the numbers among `na_values`. Its words are handled where text is interpreted."""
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
