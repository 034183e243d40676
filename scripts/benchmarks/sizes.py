"""How time and memory grow with the data, through each interface."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import nfs_lightning as nfs
from benchmarks.command_line import run_command, write_csv
from benchmarks.costs import Cost, measure
from benchmarks.options import Options
from benchmarks.tables import Table, duration, figure, memory, shape

CHUNK_CELLS = 5_000_000

Run = tuple[tuple[int, int], str, Cost]
"""The data's shape, what was done with it, and the cost."""


def run(options: Options) -> Table:
    for call in options.screen, options.select:  # to warm up
        call(*_in_memory((100, 50), options))
    with tempfile.TemporaryDirectory() as folder:
        runs = [*_small(options, Path(folder)), *_tall(options), _mapped(options, Path(folder))]
    if options.accelerator == "cuda":
        runs += _accelerated(options)
    notes = [
        "Each is run once, on float32 values. The mapped file was just written, so the system has it in its cache.",
        "Memory is the host's peak beyond the data or the mapped file. For the command line it is the whole process's, "
        "and the time includes imports, reading a CSV, the report and the W&B run.",
    ]
    return Table([_row(*each) for each in runs], notes)


def _small(options: Options, folder: Path) -> Iterator[Run]:
    for size in options.pick([(60, 400), (500, 20_000)], [(60, 40)]):
        x, y = _in_memory(size, options)
        arguments = write_csv(x, y, folder)
        for name, function, selector in (
            ("screen", options.screen, options.screen_selector),
            ("select", options.select, options.quantile_selector),
        ):
            yield size, f"{name}, Python", measure(function, x, y)[1]
            yield size, f"{name}, scikit-learn", measure(selector, x, y)[1]
            yield size, f"{name}, command line", run_command(name, arguments, options)[1]


def _tall(options: Options) -> Iterator[Run]:
    x, y = _in_memory(options.pick((100_000, 1000), (2000, 40)), options)
    yield x.shape, "screen, Python", measure(options.screen, x, y)[1]
    yield x.shape, "select, Python", measure(options.select, x, y)[1]


def _mapped(options: Options, folder: Path) -> Run:
    path, size = folder / "wide.npy", options.pick((2000, 200_000), (100, 1000))
    y = _fill(np.lib.format.open_memmap(path, "w+", np.float32, size), options)
    x = np.load(path, mmap_mode="r")
    x.max()  # with every page resident beforehand, the peak counts only what is beyond the file
    return size, "screen, Python, mapped .npy", measure(options.screen, x, y)[1]


def _accelerated(options: Options) -> Iterator[Run]:
    x, y = _in_memory(options.pick((1000, 1_000_000), (100, 1000)), options)
    yield x.shape, "screen, Python", measure(options.screen, x, y)[1]
    part = x[:, : options.pick(20_000, 100)]
    yield part.shape, "screen with deep heads, Python", measure(lambda: options.screen(part, y, head="deep"))[1]


def _in_memory(size: tuple[int, int], options: Options) -> tuple[np.ndarray, np.ndarray]:
    x = np.empty(size, np.float32)
    return x, _fill(x, options)


def _fill(x: np.ndarray, options: Options) -> np.ndarray:
    """Fill `x` with factor data, a chunk of columns at a time, and return the response."""
    (rows, columns), seed = x.shape, options.data_seed(0)
    width = min(columns, CHUNK_CELLS // rows)
    data = nfs.simulate_factor_data(rows, width, effects=["linear", "saturating", "wave"], seed=seed)
    x[:, :width], random = data.X, np.random.default_rng([seed, 1])
    for start in range(width, columns, width):
        chunk = x[:, start : start + width]
        loadings = random.standard_normal((data.factors.shape[1], chunk.shape[1]))
        chunk[:] = data.factors @ loadings + random.standard_normal(chunk.shape, np.float32)
    return data.y.to_numpy()


def _row(size: tuple[int, int], what: str, cost: Cost) -> dict[str, str]:
    rows, columns = size
    return {
        "Data": shape(rows, columns),
        "What": what,
        "Time": duration(cost.seconds),
        "Per variable": duration(cost.seconds / columns),
        "Per variable ÷ n log n": f"{figure(1e9 * cost.seconds / columns / (rows * math.log(rows)))} ns",
        "Variables a minute": figure(60 * columns / cost.seconds),
        "Peak memory": memory(cost.memory),
    }
