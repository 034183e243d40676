"""The memory that a job may still take."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from nfs_lightning.settings.declaration import require

PROCESSES, CONTROL_GROUPS = Path("/proc"), Path("/sys/fs/cgroup")
UNCHECKED = 2**25
"""Bytes that are too few to be worth asking for."""

_GROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
"""For each version's hierarchy, the file with a group's limit, and the statistic of what cannot be reclaimed."""


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a `job` that needs more bytes than there are."""
    if needed > UNCHECKED:
        free = max(min(_headrooms()), 0)
        shortage = f"{job} needs about {needed / 1e6:,.0f} MB of memory, and {free / 1e6:,.0f} MB is available."
        require(needed <= free, f"{shortage} {remedy}")


def _headrooms() -> Iterator[float]:
    """The bytes left on the machine, under each ulimit and in each control group. Only Linux states them."""
    yield 1024 * _stated(PROCESSES / "meminfo", "MemAvailable:") + 1024 * _stated(PROCESSES / "meminfo", "SwapFree:")
    for limit, used in ("Max address space", "VmSize:"), ("Max data size", "VmData:"):
        yield _stated(PROCESSES / "self/limits", limit) - 1024 * _stated(PROCESSES / "self/status", used, 0)
    for hierarchy, group in re.findall(r"^\d+:(memory|):/(.*)", _text(PROCESSES / "self/cgroup"), re.MULTILINE):
        limit, used = _GROUP_FILES[hierarchy]
        for folder in (CONTROL_GROUPS / hierarchy / each for each in (Path(group), *Path(group).parents)):
            yield _stated(folder / limit, "") - _stated(folder / "memory.stat", used, 0)


def _stated(path: Path, label: str, otherwise: float = math.inf) -> float:
    """The number after the `label` that starts a line."""
    found = re.search(rf"^{label}\s*(\d+)", _text(path), re.MULTILINE)
    return int(found[1]) if found else otherwise


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""
