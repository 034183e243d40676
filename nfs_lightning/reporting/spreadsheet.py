"""Tables as CSV text that a spreadsheet opens safely."""

import re

import pandas as pd

FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@]")
"""The start of what a spreadsheet would evaluate, unless it is a plain number."""


def as_csv(table: pd.DataFrame) -> bytes:
    """`table` in UTF-8, with an apostrophe before any text that looks like a formula."""
    safe = table.rename(columns=_inert)
    for name, column in safe.select_dtypes(exclude=["number", "bool"]).items():
        safe[name] = column.map(_inert)
    return safe.to_csv(index=False).encode()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
