import numpy as np
import pytest
import torch
from scipy import linalg

import nfs_lightning as nfs
from nfs_lightning.screening.factors import components


def factors_of(x, y, **options):
    return nfs.DiversifiedFactorDataModule(x, y, **options).factors


def angle(first, second):
    return linalg.subspace_angles(np.asarray(first), np.asarray(second - second.mean(0))).max()


@pytest.mark.parametrize("limits", [{}, {"RESIDENT_CELLS": 0}, {"GRAM_LIMIT": 0}], ids=["columns", "rows", "passes"])
def test_every_route_gives_the_principal_components(data, limits, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(components, name, value)
    z = ((data.X - data.X.mean()) / data.X.std(ddof=0)).to_numpy()
    scores, sizes, _ = np.linalg.svd(z, full_matrices=False)
    factors = factors_of(data.X, data.y, n_factors=2, sharpen=False)
    assert angle(factors.values, scores[:, :2]) < 1e-5
    assert factors.scree[:2].numpy() == pytest.approx(sizes[:2] ** 2 / z.size)
    assert z @ factors.projection.numpy() / 120 == pytest.approx(factors.values.numpy(), abs=1e-4)


def test_sharpening_is_two_rounds_of_weighted_regression_that_come_nearer_the_truth(data):
    x = data.X + np.random.default_rng(0).normal(size=data.X.shape) * np.linspace(0, 3, 120)
    plain, sharp = (factors_of(x, data.y, n_factors=2, sharpen=sharpen).values.numpy() for sharpen in (False, True))
    z, scores = ((x - x.mean()) / x.std(ddof=0)).to_numpy(), plain
    least = np.mean((z - plain @ np.linalg.lstsq(plain, z)[0]) ** 2) / 10
    for _ in range(2):
        loadings, errors = np.linalg.lstsq(scores, z)[:2]
        scores = z @ (loadings / np.maximum(errors / len(z), least)).T
    assert angle(sharp, scores) < 1e-6
    assert sharp.T @ plain / len(z) == pytest.approx(np.eye(2), abs=0.02)
    assert angle(sharp, data.factors) < angle(plain, data.factors)


@pytest.mark.parametrize("scenario", ["gaussian", "weak_factors", "counts", "gaps"])
def test_the_automatic_count_errs_upward(scenario):
    data = nfs.simulate_factor_data(400, 800, scenario=scenario)
    factors = factors_of(data.X, data.y)
    assert factors.evident >= 4
    assert 6 <= factors.values.shape[1] <= 25
    assert angle(factors.values, data.factors) < 0.5


def test_neither_clumps_of_neighbours_nor_slow_noise_become_factors():
    clumped = nfs.simulate_factor_data(500, 500, effects=["linear"] * 3, neighbours=10)
    factors = factors_of(clumped.X, clumped.y)
    assert factors.evident == 4
    assert np.abs(factors.values.numpy().T @ clumped.own_parts[:, :3] / 500).max() < 0.4
    slow = nfs.simulate_factor_data(400, 1500, scenario="serial")
    assert factors_of(slow.X, slow.y).evident == 4


def test_the_projection_may_come_from_other_rows_or_from_the_user(data):
    x, y = data.X[100:], data.y[100:]
    own = np.linalg.lstsq(data.factors, data.X / data.X.std())[0].T
    for source in {"unlabelled": data.X.iloc[:100, ::-1], "n_factors": 2}, {"projection": own}:
        assert angle(factors_of(x, y, **source).values, data.factors[100:]) < 0.2
    module = nfs.DiversifiedFactorDataModule(data.X, data.y, reserved_rows=20, n_factors=2)
    assert len(module.rows) == 280
    assert angle(module.design.inputs.T, data.factors[module.rows]) < 0.2


def test_blocks_cover_every_variable_once(module):
    places, blocks = zip(*module.train_dataloader(), strict=True)
    assert [len(block.values) for block in blocks] == [50, 50, 20]
    assert np.concatenate(places).tolist() == list(range(120))
    assert torch.allclose(blocks[1].values.square().mean(1), torch.tensor(1.0).double())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_factors": 200}, "more than"),
        ({"reserved_rows": 10, "projection": np.ones((120, 1))}, "at most one"),
        ({"projection": np.ones((7, 1))}, "lack"),
        ({"cluster": np.arange(300) % 4}, "4 clusters"),
        ({"interact_with": "factor1"}, "factor_1"),
        ({"quantile": 0.01}, "1000 rows"),
        ({"nfactors": 3}, "n_factors"),
        ({"pairs": [("linear0", "x5")]}, "linear_0"),
        ({"groups": {"a": ["nothing"]}}, "No member"),
    ],
)
def test_a_faulty_request_names_its_cause(data, options, message):
    with pytest.raises(nfs.InputError, match=message):
        nfs.screen(data.X, data.y, **options)
