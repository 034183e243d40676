"""Sparse linear models on correlated columns, with a known answer.

The autoregressive, compound and time-series designs follow appendix F of Jiang, Liang and Wang (2024), "Screen then
select", Statistics and Computing 34:112. The factor, hidden and grouped designs, and the skewed and heteroskedastic
noises, are this project's.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.signal import lfilter

from nfs_lightning.settings.declaration import require

Design = Literal["autoregressive", "compound", "factor", "hidden", "grouped"]
Noise = Literal["normal", "t2", "cauchy", "skewed", "heteroskedastic"]
BURN_IN, FACTORS, GROUP_SIZE = 100, 10, 5

_SLOPES = {
    "autoregressive": np.sqrt([8, 0, 2, 0, 0, 3, 0, 0, 0, 5]),
    "compound": np.sqrt([6, 6, 6]),
    "factor": np.full(5, 1.5),
    "grouped": np.full(2 * GROUP_SIZE, 3.0),
}
_NOISES: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "normal": lambda generator, x: generator.standard_normal(len(x)),
    "t2": lambda generator, x: generator.standard_t(2, len(x)),
    "cauchy": lambda generator, x: generator.standard_cauchy(len(x)),
    "skewed": lambda generator, x: generator.lognormal(size=len(x)) - 1,
    "heteroskedastic": lambda generator, x: generator.standard_normal(len(x)) * np.exp(x[:, 0] / x[:, 0].std() / 2),
}


class SparseData(NamedTuple):
    """y (n,) is x (n, p) times `coef` (p,), plus noise whose median is zero."""

    x: np.ndarray
    y: np.ndarray
    coef: np.ndarray

    @property
    def active(self) -> list[int]:
        """The columns that matter."""
        return np.flatnonzero(self.coef).tolist()


def simulate_sparse(
    n: int = 200,
    p: int = 5000,
    design: Design = "autoregressive",
    noise: Noise = "normal",
    correlation: float = 0.8,
    seed: int = 0,
) -> SparseData:
    """Independent rows. The paper's weakly correlated example is `correlation=0.2`.

    - autoregressive: columns i and j have correlation ρ^|i − j|.
    - compound: every pair has correlation ρ.
    - factor: ten normal factors make up the share ρ of a column's variance, on average.
    - hidden: compound, where the fourth column matters and yet is uncorrelated with y.
    - grouped: groups of five with correlation ρ inside, of which the first two matter.

    Heteroskedastic noise grows with the first column.
    """
    require(design in get_args(Design), f"design must be one of {', '.join(get_args(Design))}, not {design!r}.")
    require(noise in _NOISES, f"noise must be one of {', '.join(_NOISES)}, not {noise!r}.")
    require(0 < correlation < 1, f"correlation must lie strictly between 0 and 1, not {correlation}.")
    coef = _padded(2.5 * np.array([1, 1, 1, -3 * correlation]) if design == "hidden" else _SLOPES[design], p)
    generator = np.random.default_rng(seed)
    own = generator.standard_normal((n, p))
    if design == "autoregressive":
        x = _chained(own, correlation)
    elif design == "factor":
        common = generator.standard_normal((n, FACTORS)) @ generator.standard_normal((FACTORS, p))
        x = own + common * math.sqrt(correlation / (1 - correlation) / FACTORS)
    else:
        groups = np.arange(p) // (GROUP_SIZE if design == "grouped" else p)
        common = generator.standard_normal((n, groups[-1] + 1))[:, groups]
        x = math.sqrt(1 - correlation) * own + math.sqrt(correlation) * common
    return SparseData(x, x @ coef + _NOISES[noise](generator, x), coef)


def simulate_time_series(n: int = 100, p: int = 1000, case: Literal[1, 2, 3] = 1, seed: int = 0) -> SparseData:
    """The three cases of the paper's example 6, with autoregressive t(5) noise.

    The columns are (1) a VAR(1) with coefficients 0.4^(|i − j| + 1), (2) AR(2) series with correlated shocks, or
    (3) independent ARMA(1, 2) series.
    """
    require(case in (1, 2, 3), f"case must be 1, 2 or 3, not {case!r}.")
    coef, generator = _padded(np.full(4, math.sqrt(2)), p), np.random.default_rng(seed)
    x = generator.standard_normal((BURN_IN + n, p))
    if case == 1:
        for time in range(1, len(x)):
            last = x[time - 1]
            x[time] += 0.4 * (lfilter([1], [1, -0.4], last) + lfilter([1], [1, -0.4], last[::-1])[::-1] - last)
    elif case == 2:
        x = lfilter([1], [1, -1.2, 0.5], _chained(x, 0.5), axis=0)
    else:
        x = lfilter([1, 0.6, -0.4], [1, -0.8], x, axis=0)
    noise = lfilter([1], [1, 0.5, -0.3] if case == 2 else [1, -0.5], generator.standard_t(5, len(x)))
    return SparseData(x[BURN_IN:], (x @ coef + noise)[BURN_IN:], coef)


def _chained(independent: np.ndarray, correlation: float) -> np.ndarray:
    """Standard normal columns (n, p) turned into ones with correlation ρ^|i − j|."""
    shocks = independent * math.sqrt(1 - correlation**2)
    shocks[:, 0] = independent[:, 0]
    return lfilter([1], [1, -correlation], shocks, axis=1)


def _padded(slopes: np.ndarray, p: int) -> np.ndarray:
    require(p >= len(slopes), f"This design needs at least {len(slopes)} columns, not {p}.")
    return np.pad(slopes, (0, p - len(slopes)))
