"""The time of each head, option and step around a screen, against a plain screen."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import nfs_lightning as nfs
from benchmarks.command_line import PROGRAM, run_command, write_csv
from benchmarks.costs import best_time, measure_process
from benchmarks.options import Options
from benchmarks.tables import Table, duration, ratio, shape
from nfs_lightning.data.simulators import CLUSTER_SIZE

EFFECTS, STRENGTH, GROUP_SIZE, TOP_PAIRS = ("linear", "quadratic", "wave", "interaction"), 0.6, 10, 10

Timer = Callable[[Callable[[], object]], float]
Timings = Iterator[tuple[str, float]]


def run(options: Options) -> Table:
    rows, columns = options.pick((500, 2000), (200, 60))
    simulate = partial(nfs.simulate_factor_data, effects=EFFECTS, strength=STRENGTH, seed=options.data_seed(0))
    time = partial(best_time, patience=options.pick(2.5, 0))
    with tempfile.TemporaryDirectory() as folder:
        timings = [
            *_options(partial(simulate, rows, columns), time, options),
            *_other_calls(partial(simulate, n=rows, d=columns), time, options, Path(folder)),
            *_files(simulate, options, Path(folder)),
        ]
    plain = timings[0][1]
    table = [{"What": what, "Time": duration(took), "Against plain": ratio(took / plain)} for what, took in timings]
    notes = [
        f"The data are {shape(rows, columns)} with {len(EFFECTS)} real effects, unless stated. "
        "Short calls are repeated up to five times, and the best is shown.",
        "A stepwise search takes a round for each signal and one to stop, or more if it drops a signal on the way.",
    ]
    return Table(table, notes)


def _options(simulate: Callable, time: Timer, options: Options) -> Timings:
    data = simulate()
    screen = partial(options.screen, data.X, data.y)
    signals = screen(stepwise=True).table["independent"].sum()  # this also warms up
    variants = {
        "Plain screen": {},
        "Deep heads": {"head": "deep"},
        "A quantile": {"quantile": 0.5},
        f"Groups of {GROUP_SIZE}": {"groups": np.arange(data.X.shape[1]) // GROUP_SIZE},
        "Curvature": {"curvature": True},
        "Interaction with the factors": {"interact_with": "factors"},
        f"Pairs of the top {TOP_PAIRS}": {"top_pairs": TOP_PAIRS},
    }
    for name, settings in variants.items():
        yield name, time(partial(screen, **settings))
    responses = {
        "Two classes": {"y": data.y > data.y.median()},
        "Three classes": {"y": pd.qcut(data.y, 3, ["low", "middle", "high"])},
        "Censored times": {"y": np.exp(data.y), "event": np.arange(len(data.y)) % 3 > 0},
        "Given confounders": {"y": data.y, "given": "confounders"},
    }
    for name, arguments in responses.items():
        yield name, time(partial(options.screen, data.X, **arguments))
    scenarios = {
        f"Clusters of {CLUSTER_SIZE} rows": "clustered",
        "Serial correlation": "serial",
        "Genotypes": "genotypes",
        "Gaps in every column": "gaps",
    }
    for name, scenario in scenarios.items():
        other = simulate(scenario=scenario)
        yield name, time(partial(options.screen, other.X, other.y, cluster=other.clusters))
    yield f"Stepwise, {signals + 1} rounds", (seconds := time(partial(screen, stepwise=True)))
    yield "Stepwise, per round", seconds / (signals + 1)


def _other_calls(simulate: Callable, time: Timer, options: Options, folder: Path) -> Timings:
    rows, columns, retested = options.pick((1000, 20, 1000), (100, 5, 10))
    few, data, checkpoint = simulate(n=rows, d=columns), simulate(), folder / "model.ckpt"
    yield f"Few variables, {shape(rows, columns)}", time(lambda: options.screen(few.X, few.y))
    x, count = data.X.to_numpy(), options.pick(400, 4)
    many = x[:, :count] + np.random.default_rng(0).normal(size=(len(x), count))
    yield f"`screen_many`, {count} responses", time(lambda: nfs.screen_many(x, many, accelerator=options.accelerator))
    yield "The same pairs, by one matrix product with no test", time(lambda: x.T @ many)
    yield "Select", time(lambda: options.select(data.X, data.y))
    yield "ScreenSelector.fit", time(lambda: options.screen_selector(data.X, data.y))
    yield "QuantileSelector.fit", time(lambda: options.quantile_selector(data.X, data.y))
    result = options.screen(data.X, data.y)
    yield "Saving a screen", time(lambda: result.save(checkpoint))
    yield "Its report", time(lambda: result.report(folder / "report.html"))
    new = data.X.iloc[:, :retested].add_prefix("new_") + np.random.default_rng(0).normal(size=(len(data.X), retested))
    retest = partial(nfs.retest, checkpoint, new, accelerator=options.accelerator)
    yield f"Retest of {retested:,} new variables, from the file", time(retest)


def _files(simulate: Callable, options: Options, folder: Path) -> Timings:
    time = partial(best_time, patience=options.pick(9, 0))  # long enough to start each process twice
    wide, small = simulate(*options.pick((500, 20_000), (50, 200))), simulate(60, 400)
    path, *_ = write_csv(wide.X, wide.y, folder)
    yield f"Reading a {shape(*wide.X.shape)} CSV", time(lambda: nfs.read_table(path))
    yield "`nfs --help`", time(lambda: measure_process([*PROGRAM, "--help"]))
    yield "Imports for Python", time(partial(_import, "nfs_lightning.api"))
    total = time(partial(run_command, "screen", write_csv(small.X, small.y, folder), options))
    yield f"`nfs screen`, from a {shape(*small.X.shape)} CSV to its report", total


def _import(modules: str) -> None:
    measure_process([sys.executable, "-c", f"import {modules}"])
