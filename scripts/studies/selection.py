"""Screening and selection on the designs of the second paper's appendix F, and on harder ones."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import nfs_lightning as nfs
from nfs_lightning.data.sparse_designs import SparseData
from studies.scoring import Plan, Row

NOISES = ("normal", "t2", "cauchy")


def recovery(plan: Plan) -> Iterator[Row]:
    """Each cell is the share of data sets with the exact model, and then with all of it in the top n − 1."""
    cases = [(design, 200, 0.8, 0.5) for design in ("autoregressive", "compound", "factor", "hidden", "grouped")]
    for design in "autoregressive", "compound":
        cases += [(design, 300, 0.8, 0.5), (design, 100, 0.8, 0.8), (design, 300, 0.8, 0.8), (design, 200, 0.2, 0.5)]
    for design, n, correlation, quantile in cases:
        simulate = partial(nfs.simulate_sparse, n, 5000, design, correlation=correlation)
        cells = {noise: _cell(plan, partial(simulate, noise=noise), quantile) for noise in NOISES}
        yield {"design": f"{design} {correlation}", "n": n, "p": 5000, "quantile": quantile, **cells}
    for case in 1, 2, 3:
        cell = _cell(plan, partial(nfs.simulate_time_series, 100, 1000, case), 0.5)
        yield {"design": f"time series {case}", "n": 100, "p": 1000, "quantile": 0.5, "serial t5": cell}


def _cell(plan: Plan, simulate: Callable[..., SparseData], quantile: float) -> str:
    exact, screened = [], []
    for seed in plan.seeds(20):
        data = simulate(seed=seed)
        result = nfs.select(data.x, data.y, quantile=quantile)
        exact.append(result.selected == data.active)
        screened.append(result.table["ridge_rank"].iloc[data.active].max() < len(data.y))
    return f"{np.mean(exact):.2f} / {np.mean(screened):.2f}"
