"""The command line on the user's own files."""

import shlex
import subprocess
from argparse import ArgumentTypeError
from pathlib import Path

from benchmarks.command_line import run_command
from benchmarks.options import Options
from benchmarks.tables import Table, duration, memory


def parse(entry: str) -> list[str]:
    """'PATH:TARGET FLAGS…' as arguments for the command line."""
    first, *flags = shlex.split(entry) or [""]
    path, _, target = first.rpartition(":")
    if not (target and Path(path).is_file()):
        raise ArgumentTypeError(f"{first!r} is not PATH:TARGET for a file that exists.")
    return [path, f"--target={target}", *flags]


def run(options: Options) -> Table:
    rows = [_row(command, arguments, options) for arguments in options.files for command in ("screen", "select")]
    return Table(rows, ["Time and memory are the whole process's: imports, reading, the report and the W&B run."])


def _row(command: str, arguments: list[str], options: Options) -> dict[str, str]:
    path, *flags = arguments
    row = {"Command": f"`{shlex.join(['nfs', command, Path(path).name, *flags])}`"}
    try:
        table, cost = run_command(command, arguments, options)
    except subprocess.CalledProcessError as error:
        reason = error.output.strip().rpartition("\n")[2]
        return row | {"Variables": f"exit status {error.returncode}: {reason}"}
    return row | {
        "Variables": f"{len(table):,}",
        "Selected": f"{table['selected'].sum():,}",
        "First": str(table["variable"].iloc[0]),
        "Time": duration(cost.seconds),
        "Peak memory": memory(cost.memory),
    }
