"""Fixed effects against least squares on dense dummies."""

import numpy as np
import pytest
import torch

from nfs_lightning.inference.fixed_effects import FixedEffects

ROWS = 1500


def panel(levels, weighted):
    """Unbalanced codes with unused numbers among them, and the rows' scales."""
    rng = np.random.default_rng(0)
    codes = np.array([3 * (count * rng.random(ROWS) ** 2).astype(int) for count in levels])
    return codes, rng.lognormal(0, 0.5, ROWS) if weighted else None


def compare(codes, scales, dtype=torch.float64):
    dummies = np.hstack([way[:, None] == np.unique(way) for way in codes]) * (
        1.0 if scales is None else scales[:, None]
    )
    left, strengths, _ = np.linalg.svd(dummies, full_matrices=False)
    basis = left[:, strengths > 1e-8]
    features = np.random.default_rng(1).standard_normal((2, 3, ROWS)) + dummies[:, -1]
    features[0, 0], features[0, 1] = 0, dummies[:, -1]

    effects = FixedEffects(torch.tensor(codes), None if scales is None else torch.tensor(scales))
    taken = torch.tensor(features, dtype=dtype)
    effects.take_out_(taken)
    assert taken.numpy() == pytest.approx(features - features @ basis @ basis.T, abs=torch.finfo(dtype).eps ** 0.5 * 3)
    assert effects.rank == basis.shape[1]
    return effects.leverage.numpy(), (basis**2).sum(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("levels", [(300,), (10, 300), (8, 300, 5)])
def test_one_large_effect_and_any_small_ones_are_exact(levels, weighted, dtype):
    leverage, exact = compare(*panel(levels, weighted), dtype)
    assert leverage == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("levels", [(300, 200), (150, 300, 6, 160)])
def test_several_large_effects_are_taken_out_together(levels, weighted, dtype):
    leverage, exact = compare(*panel(levels, weighted), dtype)
    assert leverage.sum() == pytest.approx(exact.sum(), rel=0.01)
    assert abs(leverage - exact).mean() < exact.mean() / 10


def test_nested_and_repeated_effects_add_nothing():
    (firms,), scales = panel((400,), weighted=True)
    leverage, exact = compare(np.array([firms // 6, firms, firms // 100, firms]), scales)
    assert leverage == pytest.approx(exact, abs=1e-9)
