"""Size, power, time and memory of the screen and of its peers, on the same data and factors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import parallel_config

import nfs_lightning as nfs
from benchmarks import screening_peers as peers
from benchmarks.costs import Cost, measure
from benchmarks.machine import matrix_multiply_rate, matrix_operations, peer_version
from benchmarks.options import Options
from benchmarks.tables import Table, duration, figure, memory, ratio, shape
from benchmarks.trainer_per_network import train_networks
from nfs_lightning.data.simulators import EFFECTS, FAMILY_SIZE

SIZE_LEVEL, POWER_LEVEL, STRENGTH = 0.05, 0.005, 0.25
OTHER_DESIGNS: dict[str, dict[str, Any]] = {
    "Curves in x": {"measured": True, "factor_share": 0.5},
    "Relatives": {"scenario": "relatives"},
}


class Problem(NamedTuple):
    """The first columns of x have one effect each, and the rest none."""

    x: np.ndarray
    y: np.ndarray
    factors: np.ndarray

    def first(self, columns: int | None) -> "Problem":
        return self._replace(x=self.x[:, :columns])


class Method(NamedTuple):
    """Counts are limits, for slow methods: None is all."""

    name: str
    score: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray | None]
    package: str | None = None
    data_sets: int | None = None
    scored_columns: int | None = None
    timed_columns: int | None = None
    gives_p_values: bool = True


def run(options: Options) -> Table:
    rows, columns, wide, count = options.pick((500, 500, 20_000, 48), (100, 40, 60, 2))
    problems = [_simulate(rows, columns, options.data_seed(replicate)) for replicate in range(count)]
    others = {
        name: [_simulate(rows, columns, options.data_seed(replicate), **design) for replicate in range(count // 2)]
        for name, design in OTHER_DESIGNS.items()
    }
    timed = _simulate(rows, wide, options.data_seed(count))
    table, costs = [], []
    with parallel_config("loky", n_jobs=torch.get_num_threads(), inner_max_num_threads=1):
        for method in _methods(options):
            if method.package and not peer_version(method.package):
                table.append({"Method": method.name, "Data sets": f"{method.package} is not installed"})
                continue
            accuracy = _accuracy(method, problems[: method.data_sets])  # first, since it also warms up
            accuracy |= {name: _in_brief(method, each[: method.data_sets]) for name, each in others.items() if accuracy}
            problem = timed.first(method.timed_columns)
            costs.append(cost := measure(method.score, *problem)[1])
            seconds = cost.seconds / problem.x.shape[1]
            speed = {
                "Time per variable": duration(seconds),
                "Against solved": ratio(seconds / (costs[0].seconds / wide)),
                "Variables timed": f"{problem.x.shape[1]:,}",
                "Peak memory": memory(cost.memory),
            }
            table.append({"Method": method.name} | accuracy | speed)
    notes = [
        f"Size and power: data sets of {shape(rows, columns)}, each with one variable for each of {len(EFFECTS)} "
        f"shapes of effect, at strength {STRENGTH}. Power is at level {POWER_LEVEL}, ± a standard error.",
        "The next two columns give the size, then the power over all shapes, on up to half as many data sets. In one, "
        "the effects are functions of the variable as measured, half of whose variance is the factors'. In the other, "
        f"the rows are families of {FAMILY_SIZE}, and no method is told so.",
        f"Time, and memory beyond the data: the first columns of one data set of {shape(rows, wide)}, after a warm-up. "
        "Our time includes the factors and the calibration. The peers are given our factors for nothing.",
        "dcor, DoubleML, hidimstat and the trees run in a process for each thread. Those that adjust share one "
        "cross-fitted support vector regression of y on the factors, and fit each column linearly, as is true here.",
        "dcor gives no p-values: its cut-off is read from the null columns, which a user would not know.",
        _arithmetic(timed, costs[0], options),
    ]
    return Table(table, notes)


def _methods(options: Options) -> list[Method]:
    def ours(x: np.ndarray, y: np.ndarray, factors: np.ndarray, head: str) -> np.ndarray:
        return options.screen(x, y, head=head).table["p_value"].to_numpy()

    few = {"scored_columns": len(EFFECTS) + options.pick(24, 2), "timed_columns": options.pick(200, 2)}
    return [
        Method("nfs-lightning, solved heads", partial(ours, head="solved")),
        Method("nfs-lightning, deep heads", partial(ours, head="deep"), data_sets=4, timed_columns=4000),
        Method("One Trainer per network", train_networks, data_sets=0, timed_columns=options.pick(8, 1)),
        Method("Linear test given the factors", peers.linear_test),
        Method("Spline F test given the factors", peers.spline_test),
        Method("Projected covariance, boosted trees", peers.projected_covariance, data_sets=16, **few),
        Method("dcor ranking", peers.distance_ranking, "dcor", gives_p_values=False),
        Method("dcor ranking of residuals", peers.adjusted_distance_ranking, "dcor", gives_p_values=False),
        Method("DoubleML, partially linear", peers.double_machine_learning, "doubleml", **few),
        Method("hidimstat, D0CRT", peers.distilled_randomisation, "hidimstat", **few),
    ]


def _simulate(rows: int, columns: int, seed: int, **design: Any) -> Problem:
    data = nfs.simulate_factor_data(rows, columns, effects=list(EFFECTS), strength=STRENGTH, seed=seed, **design)
    x, y = data.X.to_numpy(copy=True), data.y.to_numpy(copy=True)
    return Problem(x, y, nfs.DiversifiedFactorDataModule(x, y).factors.values.numpy())


def _accuracy(method: Method, problems: Sequence[Problem]) -> dict[str, str]:
    if not problems:
        return {}
    found, null = _outcomes(method, problems)
    size = f"{np.mean(null <= SIZE_LEVEL):.3f} of {null.size:,}" if method.gives_p_values else "no p-values"
    return {
        "Data sets": str(len(problems)),
        f"Size at {SIZE_LEVEL}": size,
        "Power, linear": _share(found[:, list(EFFECTS).index("linear")]),
        "Power, all shapes": _share(found),
    }


def _in_brief(method: Method, problems: Sequence[Problem]) -> str:
    found, null = _outcomes(method, problems)
    size = f"{np.mean(null <= SIZE_LEVEL):.3f}" if method.gives_p_values else "–"
    return f"{size} / {found.mean():.2f}"


def _outcomes(method: Method, problems: Sequence[Problem]) -> tuple[np.ndarray, np.ndarray]:
    """Whether each effect is found, and the scores of the nulls."""
    scores = np.array([method.score(*problem.first(method.scored_columns)) for problem in problems])
    active, null = np.split(scores, [len(EFFECTS)], axis=1)
    return active <= (POWER_LEVEL if method.gives_p_values else np.quantile(null, POWER_LEVEL)), null


def _share(found: np.ndarray) -> str:
    """With Agresti and Coull's standard error, which is not zero when all or none are found."""
    shrunk = (found.sum() + 2) / (found.size + 4)
    return f"{found.mean():.2f} ± {np.sqrt(shrunk * (1 - shrunk) / (found.size + 4)):.2f}"


def _arithmetic(problem: Problem, cost: Cost, options: Options) -> str:
    reached = matrix_operations(lambda: options.screen(problem.x, problem.y)) / cost.seconds
    possible = matrix_multiply_rate(options.pick(4096, 256), options.accelerator)
    return (
        f"Over its whole time, the solved screen does {figure(reached / 1e9)} GFLOP/s in matrix products: "
        f"{reached / possible:.1%} of the {figure(possible / 1e9)} GFLOP/s of one large float32 product."
    )
