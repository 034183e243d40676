"""Other ways to screen. Each maps x (n, d), y (n,) and the factors (n, r) to scores (d,), of which small is strong.

Worker processes import this module, so it leaves out PyTorch, and each peer is imported where it is used.
"""

import math
from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.svm import SVR

DISTILLED_TOGETHER, SPLINE_TERMS = 8, 5


def linear_test(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The t-test of each column in a least-squares fit with the factors."""
    own, residual = _beyond(factors, x), _beyond(factors, y)
    correlation = residual @ own / np.sqrt(np.einsum("ij,ij->j", own, own) * (residual @ residual))
    freedom = len(y) - factors.shape[1] - 2
    return 2 * stats.t.sf(np.abs(correlation) * np.sqrt(freedom / (1 - correlation**2)), freedom)


def spline_test(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The F test of a cubic spline in each column's own part, on what a kernel machine in the factors leaves of y."""
    own, residual = _beyond(factors, x), _beyond(factors, y - _factor_effect(y, factors))
    freedom, explained = len(y) - factors.shape[1] - 1 - SPLINE_TERMS, []
    for some in np.array_split(own / own.std(0), math.ceil(x.shape[1] / 200), axis=1):
        knots = np.quantile(some, np.linspace(0, 1, SPLINE_TERMS - 1)[1:-1], axis=0)
        terms = np.stack([some, some**2, some**3, *(np.maximum(some - knot, 0) ** 3 for knot in knots)], 2)
        terms = _beyond(factors, terms.reshape(len(y), -1)).reshape(terms.shape).transpose(1, 2, 0)
        scores = terms @ residual
        explained.append((scores * np.linalg.solve(terms @ terms.transpose(0, 2, 1), scores[..., None])[..., 0]).sum(1))
    share = np.concatenate(explained) / (residual @ residual)
    return stats.f.sf(share / (1 - share) * freedom / SPLINE_TERMS, SPLINE_TERMS, freedom)


def projected_covariance(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return _on_all_cores(_projected_covariances, _beyond(factors, x), y - _factor_effect(y, factors), factors)


def distance_ranking(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return -_on_all_cores(_distance_correlations, x, y)


def adjusted_distance_ranking(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return distance_ranking(_beyond(factors, x), y - _factor_effect(y, factors), factors)


def double_machine_learning(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return _on_all_cores(_partially_linear_tests, x, y, factors, _factor_effect(y, factors))


def distilled_randomisation(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return _on_all_cores(_distilled_tests, x, y - _factor_effect(y, factors), factors)


def _projected_covariances(own: np.ndarray, residual: np.ndarray, factors: np.ndarray) -> list[float]:
    """Lundborg and others' test: boosted trees learn an effect on one half of the rows, and the other half scores it.

    The effect's mean given the factors is taken over shuffled own parts. Both ways round are joined by Bonferroni.
    """
    halves, shuffles = np.array_split(np.arange(len(residual)), 2), np.random.default_rng(0).random((8, len(residual)))

    def one_way(column: np.ndarray, learnt: np.ndarray, scored: np.ndarray) -> float:
        trees = GradientBoostingRegressor(n_estimators=30).fit(np.c_[factors, column][learnt], residual[learnt])
        columns = column, *column[shuffles.argsort()]
        real, *shuffled = (trees.predict(np.c_[factors, each][scored]) for each in columns)
        terms = residual[scored] * (real - np.mean(shuffled, 0))
        return stats.norm.sf(terms.sum() / max(np.linalg.norm(terms), 1e-9))

    return [min(2 * min(one_way(column, *halves), one_way(column, *halves[::-1])), 1) for column in own.T]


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
