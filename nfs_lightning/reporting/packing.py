"""A page's tables and plots as one compact text, which `unpack` in report.js opens. No digit is lost."""

import json
import zlib
from base64 import b64encode
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pandas as pd

DETAILED_ROWS = 30_000
ESSENTIAL = ("p_value", "q_value", "selected", "chromosome", "position", "ridge_rank")
"""Past `DETAILED_ROWS`, a page holds only these columns and the names, so that a million rows open at once."""
NAMES = ("variable", "response", "term", "group", "best_member", "first", "second", "accounted_by")
TECHNICAL = ("n", "status", "p_fixed", "p_sup", "p_square", "stat_fixed", "stat_sup", "stat_square")
"""Columns that go last, where a narrow window may hide them."""


def packed(content: Any) -> str:
    """Deflated, in base 64: a line of JSON, and then the arrays that it refers to by place.

    They are one run of float64, stored as all the first bytes, all the second bytes and so on, which deflates well.
    """
    arrays, total = [np.zeros(0, "<f8")], 0

    def encoded(value: Any) -> Any:
        nonlocal total
        if isinstance(value, pd.DataFrame):
            return [_column(name, value[name]) for name in sorted(value, key=TECHNICAL.__contains__)]
        if is_dataclass(value):
            return vars(value)
        arrays.append(np.asarray(value, "<f8"))
        total += len(value)
        return {"span": [total - len(value), total]}

    structure = json.dumps(content, default=encoded, separators=(",", ":"), allow_nan=False)
    planes = np.concatenate(arrays).view(np.uint8).reshape(-1, 8).T
    return b64encode(zlib.compress(f"{structure}\n".encode() + planes.tobytes(), level=1)).decode()


def _column(name: Any, cells: pd.Series) -> dict[str, Any]:
    """Numbers with the `digits` to show, or codes into `words`. Those are JSON within JSON, which parses faster."""
    cells = cells if name in (*NAMES, *ESSENTIAL) else cells.head(DETAILED_ROWS)
    if cells.dtype.kind in "iuf" and name not in NAMES:
        values = cells.to_numpy(float)
        is_exact = name == "position" or np.array_equal(values, values.round(), equal_nan=True)
        return {"name": str(name), "values": values, "digits": 15 if is_exact else 3}
    codes, labels = pd.factorize(cells)
    words = [("no", "yes")[label] if isinstance(label, bool) else str(label) for label in labels.tolist()]
    return {"name": str(name), "values": np.where(codes < 0, np.nan, codes), "words": json.dumps(words)}
