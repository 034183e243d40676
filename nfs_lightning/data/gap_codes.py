"""Numbers that data vendors write in place of a gap."""

from collections.abc import Iterable

import numpy as np

GAP_CODES = {-99.99: -90.0, -999.99: -900.0, -999.0: -500.0, -9999.0: -5000.0}
"""Each code, and the value that the rest of its column must lie above for the code to stand apart from the data."""

LARGEST_GAP_CODE = max(GAP_CODES) + 1e-4


def equal_to_any(values: np.ndarray, numbers: Iterable[float]) -> np.ndarray:
    """Mask of the `values` that are one of `numbers`, in double or in single precision."""
    return np.isin(values, [rounded for number in numbers for rounded in (number, float(np.float32(number)))])


def find_gap_codes(values: np.ndarray) -> np.ndarray:
    """Mask (n, k) of the cells of `values` (n, k) that hold a gap code far below the rest of their column."""
    found = np.zeros(values.shape, dtype=bool)
    suspects = np.flatnonzero(np.fmin.reduce(values, axis=0, initial=0) <= LARGEST_GAP_CODE)
    values = values[:, suspects]
    coded = equal_to_any(values, GAP_CODES)
    if coded.any():
        lowest_other = np.fmin.reduce(np.where(coded, np.inf, values), axis=0)
        for code, bound in GAP_CODES.items():
            found[:, suspects] |= equal_to_any(values, [code]) & (lowest_other > bound)
    return found
