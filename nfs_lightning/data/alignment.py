"""Pair rows with those of another table by their labels."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import folded
from nfs_lightning.data.columns import Columns, Reader
from nfs_lightning.data.dates import as_dates, as_text, plain_labels
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.errors import InputError


def align_rows(
    columns: Columns, ids: Sequence[Hashable] | None, n_rows: int, stored_rows: np.ndarray | None = None
) -> Columns:
    """`columns` on exactly the `n_rows` rows of an earlier run, in that run's order, with gaps for rows they lack.

    `ids` are all the row labels of that run, as integers or through `str`, or None if it had none.
    `stored_rows` are those of its candidates, by which columns without ids follow rows that were put in date order.
    """
    earlier = None if ids is None else pd.Index(ids)
    positions = match_rows(earlier, n_rows, columns.ids, columns.shape[0], ("the checkpoint", "the new data"))
    if columns.ids is None and stored_rows is not None and earlier is not None and as_dates(earlier) is not None:
        positions = stored_rows.argsort().argsort()
    unknown = np.setdiff1d(np.arange(columns.shape[0]), positions)
    if columns.ids is not None and len(unknown):
        raise InputError(
            f"The new data have {counted(len(unknown), 'row')} that the checkpoint does not know: "
            f"{listed(columns.ids[unknown])}. Its ids are {listed(ids or ())}. "
            "If it had a window of dates, give the same since and until."
        )
    rows = np.where(positions < 0, -1, columns.stored_rows[positions])
    reader = partial(_read_with_absent_rows, columns.reader) if (rows < 0).any() else columns.reader
    return replace(columns, reader=reader, stored_rows=rows, ids=earlier)


def match_rows(
    wanted: pd.Index | None, n_wanted: int, offered: pd.Index | None, n_offered: int, sides: tuple[str, str]
) -> np.ndarray:
    """The position among the offered rows of each wanted row, or −1. `sides` names the two tables for messages.

    Where a side has no labels the rows pair up in order, unless the other side's labels are 0 … n−1 in another
    order: that is a shuffled pandas object, whose labels still say where each row came from.
    """
    if wanted is None or offered is None:
        if n_wanted != n_offered:
            raise InputError(
                f"There are {n_wanted:,} rows in {sides[0]} and {n_offered:,} in {sides[1]}. "
                "Without ids on both sides the counts must match."
            )
        if wanted is not None and _is_shuffled_count(wanted):
            return wanted.to_numpy(dtype=np.intp)
        if offered is not None and _is_shuffled_count(offered):
            return np.argsort(offered.to_numpy())
        return np.arange(n_wanted)

    if wanted.equals(offered):
        return np.arange(n_wanted)
    if offered.has_duplicates:
        raise InputError(
            f"The rows of {sides[1]} cannot be matched to those of {sides[0]}: "
            f"the labels differ, and {listed(offered[offered.duplicated()].unique())} occur more than once."
        )
    positions = np.full(n_wanted, -1)
    for spell in as_text, lambda labels: as_text(plain_labels(labels)), _loosely_spelt:
        ours, theirs = spell(wanted), spell(offered)
        if theirs.is_unique and ours.nunique() >= wanted.nunique():  # the spelling makes no two labels one
            positions = max(positions, theirs.get_indexer(ours), key=lambda found: np.count_nonzero(found >= 0))
        if (positions >= 0).all():
            break
    return positions


def _loosely_spelt(labels: pd.Index) -> pd.Index:
    """Folded, and without the zeros that a spreadsheet drops from the start of a number."""
    return pd.Index([re.sub(r"^0+(?=\d+$)", "", folded(label)) for label in labels], dtype=object)


def _is_shuffled_count(labels: pd.Index) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(np.sort(labels.to_numpy()), np.arange(len(labels)))


def _read_with_absent_rows(reader: Reader, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    values = np.full((len(rows), len(columns)), np.nan)
    values[rows >= 0] = reader(rows[rows >= 0], columns)
    return values
