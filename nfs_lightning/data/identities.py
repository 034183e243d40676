"""Name the few columns of which a target is a linear combination, as a total or a spread is."""

from collections.abc import Iterator

import numpy as np

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import quoted

MOST_COLUMNS, MOST_CELLS, MOST_TARGETS, MOST_TERMS = 500, 2**24, 10, 8
SPARE_ROWS = 20
EXACT, ROUNDED = 1e-10, 1e-3
"""The share of the target's variance that an identity may leave: in single precision, and in published figures."""


def identity_notes(dataset: Dataset) -> Iterator[str]:
    """A sentence for each such target. Each takes a regression, so it is tried only on long and narrow tables."""
    (n, d), names = dataset.candidates.shape, [*dataset.candidates.names, *dataset.covariates]
    if (
        len(names) > min(MOST_COLUMNS, n - SPARE_ROWS)
        or n * d > MOST_CELLS
        or dataset.responses.shape[1] > MOST_TARGETS
    ):
        return
    table = np.column_stack([dataset.candidates.read(), dataset.covariates])
    for target, response in dataset.responses.items():
        answered = response.notna().to_numpy()
        x, y = table[answered], response.to_numpy()[answered]
        fits = list(_nested_fits(x, y, _leading_columns(x, y)))
        if close := [fit for fit in fits if fit[1] <= EXACT] or [fit for fit in fits if fit[1] <= ROUNDED]:
            slopes, left = close[0]
            formula = " ".join(f"{slope:+.3g} × {quoted(names[place])}" for place, slope in slopes.items())
            degree = "exactly" if left <= EXACT else f"but for {100 * left:.1g}% of its variance"
            yield (
                f"The response {quoted(target)} is, {degree}, a constant {formula}. If that is an identity, as of a "
                "total or a spread, it is no finding: exclude one of these columns to learn about the others."
            )


def _leading_columns(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns with the largest parts in a fit of y on all of x, on the most complete rows; none if it is poor."""
    rows = np.isnan(x).sum(axis=1).argsort(kind="stable")[: 2 * x.shape[1] + SPARE_ROWS]
    places = np.flatnonzero(np.ptp(x[rows], axis=0) > 0)  # a gap makes the range NaN
    if len(rows) < len(places) + SPARE_ROWS or not np.ptp(y[rows]):
        return places[:0]
    parts, left = _fit(x[np.ix_(rows, places)], y[rows])
    return places[np.argsort(-np.abs(parts))[: MOST_TERMS if left <= ROUNDED else 0]]


def _nested_fits(x: np.ndarray, y: np.ndarray, places: np.ndarray) -> Iterator[tuple[dict[int, float], float]]:
    """For the first 1, 2, … of `places`, on every row that has them: the slopes by column, and the share left."""
    for count in range(1, len(places) + 1):
        chosen = x[:, places[:count]]
        complete = ~np.isnan(chosen).any(axis=1)
        parts, left = _fit(chosen[complete], y[complete])
        slopes = parts * y[complete].std() / chosen[complete].std(axis=0)
        yield {places[at]: slopes[at] for at in np.flatnonzero(parts**2 > EXACT)}, left


def _fit(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The standardised slopes (k,) of y on x, and the share of y's variance that they leave."""
    x, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (x, y))
    parts = np.linalg.lstsq(x, y, rcond=EXACT**0.5)[0]
    return parts, float(np.var(y - x @ parts))
