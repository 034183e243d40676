"""Recognise a last row of totals or means by its numbers, whatever its label."""

from dataclasses import replace

import numpy as np

from nfs_lightning.data.columns import column_blocks
from nfs_lightning.data.table import Table

_UNITS = 10.0 ** -np.arange(16)[:, None]


def without_totals(table: Table) -> Table:
    """`table` without a last row whose every number is the total or the mean of those above, as far as it is rounded.

    The first column may be a label. An ordinary row of small counts can pass for means, so in two columns the number
    must also be one that no other row has. An ordinary table is cleared by its first block.
    """
    if table.notation.lines is None or table.n_rows < 2:  # a transposed table's rows are columns with names
        return table
    worded, telling = [at for at, variable in table.interpreted.items() if variable.kind != "numbers"], 0
    for columns, block in zip(column_blocks(table.n_rows, len(table.names)), table.blocks(), strict=True):
        is_filled = np.isfinite(block[-1]) & ~np.isin(columns, worded)
        sums_up, is_alone = _sums_up(block[:-1, is_filled], block[-1, is_filled])
        if not (sums_up | (columns[is_filled] == 0)).all():
            return table
        telling += (sums_up & is_alone).sum()
    if telling < 2:
        return table
    rows, notation = table.n_rows - 1, replace(table.notation, lines=table.notation.lines[:-1])
    note = f"Skipped {table.notation.row(rows)}, which holds the totals or means of the others."
    text = {position: cells.iloc[:rows] for position, cells in table.text.items()}
    return replace(table, n_rows=rows, text=text, notation=notation).noting(note)


@np.errstate(all="ignore")
def _sums_up(above: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column: whether `last` (k,) is the total or mean of `above` (n, k), and whether it is unlike each.

    A total may have been taken before its terms were rounded, and their errors grow with the root of their number.
    """
    in_units = last / _UNITS
    rounding = (_UNITS * np.isclose(in_units, in_units.round(), rtol=1e-6, atol=0)).max(axis=0)
    total, count = np.nansum(above, axis=0), (~np.isnan(above)).sum(axis=0)
    sums_up = (abs(last - total) <= rounding * np.sqrt(count)) | (abs(last - total / count) <= rounding)
    return sums_up, ~(abs(above - last) <= rounding).any(axis=0)
