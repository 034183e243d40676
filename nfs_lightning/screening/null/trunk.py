"""The trunk m(f): what the factors and covariates do to the response beyond a straight line, fitted once."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from nfs_lightning.screening.basis.design import LEADING, Design
from nfs_lightning.screening.families.family import Family

SPARE_FACTOR_WEIGHT = 0.1
"""Factors that are there only for safety enter the networks this much smaller, so that they are not overfitted."""
Point = tuple[str, int, float]
"""Of a training curve: its name, the step and the loss."""


class Prediction(NamedTuple):
    values: Tensor
    """The change (n,) to each row's linear fit, by a model that never saw that row."""
    history: tuple[Point, ...] = ()


class Trunk(Protocol):
    def __call__(self, design: Design, family: Family) -> Prediction: ...


@dataclass(frozen=True)
class GivenTrunk:
    """Out-of-fold `predictions` (n,) of the response. They are regressed on beyond P, so only their shape counts."""

    predictions: Tensor

    def __call__(self, design: Design, family: Family) -> Prediction:
        return Prediction(self.predictions.to(design.response) / family.unit)


def network_inputs(design: Design) -> Tensor:
    """The inputs (c, n) as networks see them. Later factors enter smaller, or many weak ones would hide the strong."""
    inputs = design.inputs[design.by_relevance].clamp(-5, 5).float()
    inputs[: design.evident] *= (LEADING / torch.arange(1, design.evident + 1).to(inputs)).clamp(0.5, 1)[:, None]
    inputs[design.evident : design.n_factors] *= SPARE_FACTOR_WEIGHT
    return inputs
