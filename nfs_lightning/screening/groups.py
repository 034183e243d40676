"""The joint test of a set of variables."""

import torch
from torch import Tensor

from nfs_lightning.screening.gram import Gram
from nfs_lightning.screening.noise import Noise
from nfs_lightning.screening.probes import ScoreProbe
from nfs_lightning.screening.score_tests import Component, ScoreTest

MOST_DIRECTIONS, UNITS_PER_DIRECTION = 32, 5


def group_directions(trends: Tensor, units: int) -> Tensor:
    """Features (k, n) for a group whose members' trend features are `trends` (members, n).

    First their sum, for many small effects of one sign; then their principal components. Small groups are padded.
    """
    room = min(MOST_DIRECTIONS, units // UNITS_PER_DIRECTION)
    sizes, directions = torch.linalg.svd(trends, full_matrices=False)[1:]
    directions = directions[:room] * (sizes[:room, None] > 1e-3 * sizes[0].clamp(min=1))
    total = trends.sum(0, keepdim=True)
    total = total / total.norm() if total.norm() > 0.5 * len(trends) ** -0.5 * trends.norm() else 0 * total
    features = torch.cat([total, directions]) * trends.shape[1] ** 0.5
    return torch.nn.functional.pad(features, (0, 0, 0, 1 + room - len(features)))


def group_probe(features: Tensor, response: Tensor, noise: Noise) -> ScoreProbe:
    """Nested tests on `features` (groups, k, n) from `group_directions`."""
    size = features.shape[1]
    components = [Component(range(1), 0.3), Component(range(min(4, size)), 0.2), Component(range(size), 0.5)]
    return ScoreProbe(ScoreTest(features, Gram.of(features), components, noise), response, "p_joint")
