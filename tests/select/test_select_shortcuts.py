import numpy as np
import pytest
import torch

from nfs_lightning.data.sparse_designs import simulate_sparse
from nfs_lightning.inference.check_loss import fit_quantile
from nfs_lightning.selection import guesses, likelihood, products, ridge_problem, search
from nfs_lightning.selection.terms import fenced, fences


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setitem(products.BLOCK_CELLS, "cpu", 500)
    monkeypatch.setattr(products, "GRAM_DEPTH", 7)


@pytest.mark.parametrize("shape", [(1, 30), (3, 1000), (101, 53), (0, 20)])
def test_products_by_blocks_have_double_precision(shape):
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(shape, generator=generator, dtype=torch.float32)
    left, right = (torch.randn(size, generator=generator, dtype=torch.float64) for size in shape)
    exact, tolerances = matrix.double(), {"rtol": 1e-12, "atol": 1e-12}
    torch.testing.assert_close(products.gram(matrix), exact @ exact.T, **tolerances)
    torch.testing.assert_close(products.inner_products(matrix, right), exact @ right, **tolerances)
    torch.testing.assert_close(products.combination(left, matrix), left @ exact, **tolerances)
    torch.testing.assert_close(products.gram(exact, right), exact * right @ exact.T, **tolerances)


@pytest.mark.parametrize("every", [1, 3])
def test_a_tall_ridge_that_is_never_formed_reaches_newtons_minimum(monkeypatch, every):
    monkeypatch.setattr(ridge_problem, "FORMED_CELLS", 0)
    generator = np.random.default_rng(0)
    values = generator.standard_normal((400, 30)) + 3 * generator.standard_normal((400, 1))
    x, rows = torch.from_numpy(values - values.mean(0)).float(), torch.arange(400) % every == 0
    y = torch.from_numpy(values[:, 1] - values[:, 5] + generator.standard_t(2, 400))
    problem = ridge_problem.RidgeProblem(x, y, 2, 0.2, "gaussian")
    minimum = problem.solve(0.3, 0.01, rows)
    design = torch.cat([y.new_ones(400, 1), x.double()], dim=1)
    expected = fit_quantile(design[rows], y[rows], 0.3, 0.2, ridge=0.02 * (torch.arange(31) > 2).double()).point
    assert minimum.converged
    torch.testing.assert_close(problem.slopes(minimum.point[:, None])[:, 0], expected[1:], rtol=0, atol=1e-4)


@pytest.mark.parametrize("rows", [10, 57, 1000])
def test_clearing_columns_without_sorting_misses_no_wild_value(rows):
    generator = np.random.default_rng(0)
    block = generator.standard_t(generator.integers(1, 9, 400), (rows, 400))
    block[:, :50], block[:, 50:100] = block[:, :50] > 2, np.sort(block[:, 50:100], axis=0)
    block[3, ::7] = np.nan
    given, expected = block.copy(), block.clip(*fences(block))
    assert (expected < block).any()
    np.testing.assert_array_equal(fenced(block), expected)
    np.testing.assert_array_equal(block, given)


def test_forgetting_fits_changes_no_choice(select, frame, monkeypatch):
    remembering = select(*frame)
    monkeypatch.setattr(likelihood, "REMEMBERED_FITS", 1)
    monkeypatch.setattr(likelihood, "REMEMBERED_ROWS", 0)
    forgetting = select(*frame)
    assert forgetting.selected == remembering.selected == ["v0", "v1"]
    assert forgetting.diagnostics["models_fitted"] > remembering.diagnostics["models_fitted"]


def test_trusting_secure_members_saves_fits_and_changes_no_step(select, monkeypatch):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((600, 200))
    y = x[:, :24].sum(1) + generator.standard_t(3, 600)
    trusting = select(x, y)
    monkeypatch.setattr(search, "SECURE", np.inf)
    exact = select(x, y)
    assert trusting.selected == exact.selected == list(range(24))
    assert trusting.path[["round", "variable"]].value_counts().equals(exact.path[["round", "variable"]].value_counts())
    assert trusting.diagnostics["models_fitted"] < exact.diagnostics["models_fitted"]


@pytest.mark.parametrize("design", ["autoregressive", "factor", "hidden"])
def test_rough_fits_of_crowds_change_no_choice_and_no_statistic(select, monkeypatch, design):
    data = simulate_sparse(200, 600, design, "t2", seed=0)
    rough = select(data.x, data.y)
    for module in search, guesses:
        monkeypatch.setattr(module, "ROUGH", likelihood.TOLERANCE)
    exact = select(data.x, data.y)
    assert rough.selected == exact.selected == data.active
    assert rough.path["variable"].tolist() == exact.path["variable"].tolist()
    np.testing.assert_allclose(rough.path["statistic"], exact.path["statistic"], rtol=0.02)


def test_with_nothing_selected_the_intercept_is_the_sample_quantile(select, frame):
    y = np.random.default_rng(1).standard_t(3, 150)
    result, level = select(frame[0], y, quantile=0.25), np.quantile(y, 0.25, method="inverted_cdf")
    assert not result.selected
    assert result.intercept == pytest.approx(level)
    assert result.fit["covariates_only"].item() == pytest.approx(np.mean((y - level) * (0.25 - (y < level))))
