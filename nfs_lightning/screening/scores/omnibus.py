"""The omnibus: one p-value for a trend, a curve or an interaction with the factors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.screening.scores.features import Features, Layout
from nfs_lightning.screening.scores.score_test import Component, ScoreTest

SHAPES = ("trend", "curve", "interaction")
HALF_UNITS = 25
"""A variable that rests on this many rows, or clusters, moves half of its level to the trend; one on fewer, more."""
RANK_SHARE = 0.1
"""Of that, this much goes to the trend in its ranks, in case those few rows are merely wild."""


class Omnibus(NamedTuple):
    p_values: Tensor
    shapes: Tensor
    """The loudest component's place in SHAPES."""
    trend_log_p_values: Tensor
    """Of the linear trend alone."""


def components(layout: Layout) -> list[Component]:
    """The two trends that a rare variable needs come first. The weights share out the level."""
    places = range(layout.size)
    own, measured, common = places[layout.own], places[layout.measured], places[layout.common]
    in_own, in_measured = (*common, *own, *places[layout.modified]), (*common, *measured)
    parts = [
        Component([0], (0,), 0.12, "trend"),
        Component(measured[:1], in_measured, 0.02, "trend"),
        Component(own[:1], in_own, 0.05, "trend"),
        Component(own[1:2], in_own, 0.05, "curve"),
        Component(own[1:], in_own, 0.11, "curve"),
        Component(own, in_own, 0.07),
        Component(measured[1:2], in_measured, 0.13, "curve"),
        Component(measured[1:], in_measured, 0.24, "curve"),
        Component(measured, in_measured, 0.06),
        Component(places[layout.singles], in_own, 0.11, "interaction"),
        Component(places[layout.products], in_own, 0.04, "interaction"),
    ]
    return [part for part in parts if part.features]


def level_shares(features: Features, parts: Sequence[Component]) -> np.ndarray:
    """Each variable's weights (B, C). One that rests on few rows, or has few values, can show little but a trend."""
    variables = features.variables
    units = variables.resting_rows * min(features.noise.rows.freedom / features.projector.freedom, 1)
    plain = torch.maximum(1 / (1 + (units / HALF_UNITS) ** 2), variables.lumpiness).cpu().numpy()[:, None]
    weights = (1 - plain) * [part.weight for part in parts]
    weights[:, :2] += plain * [1 - RANK_SHARE, RANK_SHARE]
    return weights


def omnibus(features: Features) -> Omnibus:
    """Test the parts of the solved regression head, from the same normal equations that fit it."""
    variables, conditioning, parts = features.variables, features.conditioning, components(features.layout)
    known = features.moments, features.covariance, conditioning.excess, features.fed
    weights = level_shares(features, parts)
    test = ScoreTest(conditioning, features.values, features.response, parts, *known, weights)
    p_values = test.log_p_values.new_tensor(test.p_values())

    shaped = [(place, SHAPES.index(part.shape)) for place, part in enumerate(parts) if part.shape]
    places, shapes = torch.tensor(shaped, device=p_values.device).T
    loudness = (test.log_p_values - p_values.new_tensor(np.log(weights + 1e-30))).nan_to_num(torch.inf)
    return Omnibus(variables.where_tested(p_values), shapes[loudness[:, places].argmin(1)], test.log_p_values[:, 0])
