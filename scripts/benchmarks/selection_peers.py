"""Other ways to choose a short linear model. Each maps x (n, p) and y (n,) to the columns that it keeps."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import median_abs_deviation
from sklearn.linear_model import QuantileRegressor
from sklearn.preprocessing import scale

from benchmarks.costs import Cost, measure_process

PIVOT_DRAWS, PIVOT_SHARE = 200, 0.5


def best_subset(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    from abess import LinearRegression

    return np.flatnonzero(LinearRegression(ic_type="ebic").fit(x, y).coef_)


def median_lasso(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The lasso at a share of Belloni and Chernozhukov's pivotal penalty, then refits that drop weak columns."""
    x, (n, p) = scale(x), x.shape
    signs = np.random.default_rng(0).choice([-0.5, 0.5], (PIVOT_DRAWS, n))
    penalty = PIVOT_SHARE * np.quantile(np.abs(signs @ x).max(1), 0.9) / n
    kept = np.flatnonzero(np.abs(QuantileRegressor(alpha=penalty).fit(x, y).coef_) > 1e-8)
    while len(kept):
        strong = np.abs(_median_z_scores(x[:, kept], y)) > np.sqrt(2 * np.log(p))
        if strong.all():
            break
        kept = kept[strong]
    return kept


def cross_validated_scad(x: np.ndarray, y: np.ndarray, limit: float) -> tuple[list[int] | None, Cost]:
    """R conquer's columns, or None after `limit` seconds; and the cost beyond starting R."""
    command = ["Rscript", Path(__file__).with_name("conquer.R")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.vstack([y, x.T]).tofile(path)
        printed, cost = measure_process([*command, path, str(len(y))], limit)
    kept = None if printed is None else [int(word) for word in printed.partition("kept:")[2].split()]
    return kept, cost.beyond(measure_process(command)[1])


def _median_z_scores(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    fit = QuantileRegressor(alpha=0).fit(x, y)
    spread = np.sqrt(np.pi / 2) * median_abs_deviation(y - fit.predict(x), scale="normal")
    return fit.coef_ / np.maximum(spread * np.sqrt(np.diag(np.linalg.pinv(x.T @ x))), 1e-12)
