"""Wall time and peak memory, of a call or of a process. Memory is read from Linux's /proc, and is NaN elsewhere."""

import ctypes
import gc
import math
import multiprocessing
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple, TypeVar

Output = TypeVar("Output")

POLL_SECONDS = 0.02


class Cost(NamedTuple):
    seconds: float
    memory: float
    """In bytes."""

    def beyond(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.memory - other.memory)


def measure(work: Callable[..., Output], *arguments: object) -> tuple[Output, Cost]:
    """Do `work`. Its memory is the peak over what this process and its workers held beforehand, such as the data."""
    gc.collect()
    with suppress(AttributeError, TypeError):  # glibc only: freed pages must not be there to reuse unseen
        ctypes.CDLL(None).malloc_trim(0)
    processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    before, start = sum(map(_reset_peak, processes)), perf_counter()
    output = work(*arguments)
    seconds = perf_counter() - start
    return output, Cost(seconds, sum(map(_peak, processes)) - before)


def best_time(work: Callable[[], object], patience: float) -> float:
    """The least of up to five timings. No new one starts after `patience` seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) <= patience:
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return min(times)


def measure_process(command: Sequence[str | Path], limit: float = math.inf) -> tuple[str | None, Cost]:
    """Run `command`, and return what it printed, or None if it was stopped after `limit` seconds.

    The peak is polled, since the one that the system reports at exit includes the parent's.

    Raises:
        subprocess.CalledProcessError: If it fails.
    """
    with tempfile.TemporaryFile("w+") as log:
        start, peak, stopped = perf_counter(), math.nan, False
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            while process.returncode is None:
                peak = peak if math.isnan(latest := _peak(process.pid)) else latest
                if stopped := perf_counter() - start > limit:
                    process.kill()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(None if stopped else POLL_SECONDS)
        cost = Cost(perf_counter() - start, peak)
        log.seek(0)
        if process.returncode and not stopped:
            raise subprocess.CalledProcessError(process.returncode, command, log.read())
        return None if stopped else log.read(), cost


def _peak(process: int) -> float:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            return 1024.0 * int(found[1])
    return math.nan


def _reset_peak(process: int) -> float:
    """Lower a process's high-water mark to what it holds now, and return that."""
    try:
        Path(f"/proc/{process}/clear_refs").write_text("5")
    except OSError:
        return math.nan
    return _peak(process)
