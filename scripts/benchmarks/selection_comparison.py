"""Exact recovery, time and memory of the selection and of its peers, on the same data."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

import nfs_lightning as nfs
from benchmarks import selection_peers as peers
from benchmarks.costs import Cost, measure
from benchmarks.machine import peer_version
from benchmarks.options import Options
from benchmarks.tables import Table, duration, memory, ratio, shape
from nfs_lightning.data.sparse_designs import Design, Noise, SparseData

DESIGNS, NOISES = get_args(Design), get_args(Noise)


class Method(NamedTuple):
    name: str
    choose: Callable[[np.ndarray, np.ndarray], tuple[Iterable[int] | None, Cost]]
    """The columns, or None if time ran out; and the cost."""
    package: str | None = None
    data_sets: int | None = None


class Outcome(NamedTuple):
    noise: Noise
    finished: bool
    exact: bool
    cost: Cost


def run(options: Options) -> Table:
    rows, columns, count, limit = options.pick((200, 5000, 50, 70), (100, 30, 2, 10))
    cases = [_case(place) for place in range(count)]
    problems = [
        (noise, nfs.simulate_sparse(rows, columns, design, noise, seed=options.data_seed(place)))
        for place, (design, noise) in enumerate(cases)
    ]
    scad = partial(peers.cross_validated_scad, limit=limit)
    methods = [
        Method("nfs-lightning", partial(measure, lambda x, y: options.select(x, y).selected)),
        Method("abess", partial(measure, peers.best_subset), "abess"),
        Method("scikit-learn QuantileRegressor", partial(measure, peers.median_lasso), data_sets=count // 2),
        Method(f"R conquer, cross-validated SCAD, {limit} s limit", scad, "conquer", options.pick(2, 1)),
    ]
    table, ours = [], None
    for method in methods:
        if method.package and not peer_version(method.package):
            table.append({"Method": method.name, "Exact recovery": f"{method.package} is not installed"})
            continue
        method.choose(*nfs.simulate_sparse(50, 10)[:2])  # to warm up
        outcomes = [_attempt(method, noise, data) for noise, data in problems[: method.data_sets]]
        ours = ours or outcomes
        table.append({"Method": method.name} | _summary(outcomes, ours[: len(outcomes)]))
    notes = [
        f"Data sets of {shape(rows, columns)} cycle through the designs ({', '.join(DESIGNS)}) and the noises "
        f"({', '.join(NOISES)}). Slow peers get the first few, which start with "
        f"{' and '.join('/'.join(case) for case in cases[:2])}.",
        "Time is the median for a data set, and memory the largest peak beyond the data. Each comparison with ours is "
        "on the peer's own data sets. R's start-up is not counted.",
        "abess fits least squares and chooses its size by EBIC. conquer uses its one-standard-error rule. "
        f"QuantileRegressor gets {peers.PIVOT_SHARE} × the pivotal penalty, and then refits drop each column whose "
        "z-score is below √(2 log p).",
    ]
    return Table(table, notes)


def _case(place: int) -> tuple[Design, Noise]:
    """Every pair in turn, by diagonals, so that the first few differ in both design and noise."""
    return DESIGNS[place % len(DESIGNS)], NOISES[(place + place // len(DESIGNS)) % len(NOISES)]


def _attempt(method: Method, noise: Noise, data: SparseData) -> Outcome:
    kept, cost = method.choose(data.x, data.y)
    return Outcome(noise, kept is not None, kept is not None and sorted(kept) == data.active, cost)


def _summary(outcomes: Sequence[Outcome], ours: Sequence[Outcome]) -> dict[str, str]:
    seconds, our_seconds = (np.median([outcome.cost.seconds for outcome in each]) for each in (outcomes, ours))
    stopped = sum(not outcome.finished for outcome in outcomes)
    bound = "over " if stopped else ""
    return {
        "Exact recovery": _recovered(outcomes) + (f" ({stopped} out of time)" if stopped else ""),
        "With normal noise": _recovered([outcome for outcome in outcomes if outcome.noise == "normal"]),
        "Ours on the same": _recovered(ours),
        "Time": bound + duration(seconds),
        "Against ours": bound + ratio(seconds / our_seconds),
        "Peak memory": memory(max(outcome.cost.memory for outcome in outcomes)),
    }


def _recovered(outcomes: Sequence[Outcome]) -> str:
    return f"{sum(outcome.exact for outcome in outcomes)} of {len(outcomes)}"
