"""What the studies share: their seeds, and rejection rates as table cells."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

import nfs_lightning as nfs

Row = dict[str, Any]


class Plan(NamedTuple):
    seed: int
    effort: float

    def seeds(self, count: int) -> range:
        return range(10_000 * self.seed, 10_000 * self.seed + math.ceil(count * self.effort))


def size_ratio(nulls: Iterable[Any], level: float) -> float:
    """The rate of rejection, as a multiple of `level`, over arrays of null p-values."""
    return round(_rate(nfs.Size(level), nulls, active=False) / level, 2)


def power_at(alternatives: Iterable[Any], level: float) -> float:
    return round(_rate(nfs.Power(level), alternatives, active=True), 2)


def _rate(metric: nfs.Size | nfs.Power, arrays: Iterable[Any], active: bool) -> float:
    p_values = torch.tensor(np.concatenate([np.ravel(array) for array in arrays]))
    return float(metric(p_values, torch.full(p_values.shape, active)))
