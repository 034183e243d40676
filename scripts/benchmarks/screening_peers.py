"""Other ways to screen. Each maps x (n, d), y (n,) and the factors (n, r) to scores (d,), of which small is strong.

Worker processes import this module, so it leaves out PyTorch, and each peer is imported where it is used.
"""

import math
from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.svm import SVR

DISTILLED_TOGETHER = 8


def linear_test(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The t-test of each column in a least-squares fit with the factors."""
    own, residual = _beyond(factors, x), _beyond(factors, y)
    correlation = residual @ own / np.sqrt(np.einsum("ij,ij->j", own, own) * (residual @ residual))
    freedom = len(y) - factors.shape[1] - 2
    return 2 * stats.t.sf(np.abs(correlation) * np.sqrt(freedom / (1 - correlation**2)), freedom)


def distance_ranking(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return -_on_all_cores(_distance_correlations, x, y)


def adjusted_distance_ranking(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return distance_ranking(_beyond(factors, x), y - _factor_effect(y, factors), factors)


def double_machine_learning(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return _on_all_cores(_partially_linear_tests, x, y, factors, _factor_effect(y, factors))


def distilled_randomisation(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return _on_all_cores(_distilled_tests, x, y - _factor_effect(y, factors), factors)


def _distance_correlations(x: np.ndarray, y: np.ndarray) -> list[float]:
    """By merge sort, which is faster than dcor's AVL method, and than `rowwise` on as many cores."""
    import dcor

    return [dcor.distance_correlation_sqr(column, y, method="mergesort") for column in np.ascontiguousarray(x.T)]


def _partially_linear_tests(x: np.ndarray, y: np.ndarray, factors: np.ndarray, fitted: np.ndarray) -> list[float]:
    from doubleml import DoubleMLData, DoubleMLPLR

    def test(column: np.ndarray) -> float:
        data = DoubleMLData.from_arrays(factors, y, column)
        model = DoubleMLPLR(data, DummyRegressor(), LinearRegression(), draw_sample_splitting=False)
        return model.set_sample_splitting(folds).fit(external_predictions={"d": {"ml_l": fitted[:, None]}}).pval[0]

    rows = np.arange(len(y))
    folds = [(np.setdiff1d(rows, held_out), held_out) for held_out in np.array_split(rows, 5)]
    return [test(column) for column in x.T]


def _distilled_tests(x: np.ndarray, residual: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """D0CRT tests every column that it is given, the factors too, so several candidates share that cost."""
    from hidimstat import D0CRT

    def test(columns: np.ndarray) -> np.ndarray:
        model = D0CRT(LinearRegression(), model_distillation_x=LinearRegression(), screening_threshold=None)
        model.fit_importance(np.column_stack([factors, columns]), residual)
        return model.pvalues_[factors.shape[1] :]

    batches = np.array_split(x, math.ceil(x.shape[1] / DISTILLED_TOGETHER), axis=1)
    return np.concatenate([test(batch) for batch in batches])


def _on_all_cores(score: Callable[..., object], x: np.ndarray, *shared: np.ndarray) -> np.ndarray:
    """Split the columns among as many processes as joblib is configured with."""
    shares = np.array_split(x, min(effective_n_jobs(None), x.shape[1]), axis=1)
    return np.concatenate(Parallel()(delayed(score)(share, *shared) for share in shares))


def _factor_effect(y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Out-of-fold predictions of y. On these data a kernel machine fits better than forests, in a tenth of the time."""
    return cross_val_predict(SVR(), factors, y, n_jobs=1)


def _beyond(factors: np.ndarray, values: np.ndarray) -> np.ndarray:
    basis = np.linalg.qr(np.column_stack([np.ones(len(factors)), factors])).Q
    return values - basis @ (basis.T @ values)
