"""Names and counts as they appear in messages and notes."""

from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd

LONGEST_QUOTE = 60
NAMES_SHOWN = 4
OR_LINES = " or, in the main file, choose the table's lines with --lines"
"""Ends a remedy that works for any file. The options on layout do not reach a response file and the like."""


def quoted(label: object) -> str:
    """A name, id or cell in quotes, short and on one line."""
    text = str(label).removesuffix(" 00:00:00") if isinstance(label, pd.Timestamp) else str(label)
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "…")


def listed(labels: Collection) -> str:
    """The first few labels, and the number of the rest."""
    shown = ", ".join(map(quoted, islice(labels, NAMES_SHOWN)))
    return shown if len(labels) <= NAMES_SHOWN else f"{shown} and {len(labels) - NAMES_SHOWN:,} more"


def counted(count: int | np.integer, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
