"""The command line as a user runs it: a new process, with a run folder that is then thrown away."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.costs import Cost, measure_process
from benchmarks.options import Options

PROGRAM = [sys.executable, "-m", "nfs_lightning"]


def run_command(command: str, arguments: Sequence[str], options: Options) -> tuple[pd.DataFrame, Cost]:
    """The table that `nfs COMMAND ARGUMENTS` writes, and the cost of the whole process."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--accelerator", options.accelerator, "--out", folder]
        _, cost = measure_process([*PROGRAM, command, *arguments, *flags])
        return pd.read_csv(Path(folder, "results.csv")), cost


def write_csv(x: np.ndarray, y: np.ndarray, folder: Path) -> list[str]:
    """Save the data, and return the arguments that name it."""
    path, names = folder / f"data_{x.shape[0]}_{x.shape[1]}.csv", ["y", *(f"x{k}" for k in range(x.shape[1]))]
    np.savetxt(path, np.column_stack([y, x]), "%.6g", ",", header=",".join(names), comments="")
    return [str(path), "--target", "y"]
