import numpy as np
import pytest
import torch
from sklearn.metrics import mean_pinball_loss

from nfs_lightning.data.sparse_designs import simulate_sparse, simulate_time_series
from nfs_lightning.errors import InputError
from nfs_lightning.inference.selection_metrics import CheckLoss, SureScreeningRate

INDEX = np.arange(12)
DISTANCE = np.abs(INDEX[:, None] - INDEX)


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ("autoregressive", 0.6**DISTANCE),
        ("compound", np.where(DISTANCE, 0.6, 1)),
        ("grouped", np.where(DISTANCE, 0.6 * (INDEX[:, None] // 5 == INDEX // 5), 1)),
    ],
)
def test_designs_have_their_covariance(design, expected):
    np.testing.assert_allclose(np.cov(simulate_sparse(20_000, 12, design, correlation=0.6).x.T), expected, atol=0.04)


def test_the_hidden_variable_matters_but_is_uncorrelated_with_y():
    case = simulate_sparse(20_000, 6, "hidden")
    assert 3 in case.active
    assert abs(np.corrcoef(case.x[:, 3], case.y)[0, 1]) < 0.03


@pytest.mark.parametrize("noise", ["normal", "t2", "cauchy", "skewed", "heteroskedastic"])
def test_noise_has_median_zero(noise):
    x, y, coef = simulate_sparse(20_000, 5, "factor", noise)
    assert abs(np.median(y - x @ coef)) < 0.04


def test_time_series_follow_their_recursions():
    x = simulate_time_series(20_000, 12, 1).x
    np.testing.assert_allclose(np.linalg.lstsq(x[:-1], x[1:])[0], 0.4 ** (DISTANCE + 1), atol=0.03)
    x = simulate_time_series(20_000, 12, 2).x
    np.testing.assert_allclose(np.cov((x[2:] - 1.2 * x[1:-1] + 0.5 * x[:-2]).T), 0.5**DISTANCE, atol=0.04)
    x, y, coef = simulate_time_series(20_000, 12, 3)
    assert np.var(x[1:] - 0.8 * x[:-1]) == pytest.approx(1 + 0.6**2 + 0.4**2, abs=0.03)
    noise = y - x @ coef
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(0.5, abs=0.03)


def test_too_few_columns_for_a_design():
    with pytest.raises(InputError, match="at least 10 columns"):
        simulate_sparse(p=9)


def test_check_loss_over_uneven_batches_matches_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    prediction, target = torch.randn(50, 2, generator=generator), torch.randn(50, generator=generator)
    metric = CheckLoss([0.2, 0.9])
    metric.update(prediction[:7], target[:7])
    metric.update(prediction[7:], target[7:])
    expected = [mean_pinball_loss(target, prediction[:, k], alpha=level) for k, level in enumerate([0.2, 0.9])]
    assert float(metric.compute()) == pytest.approx(np.mean(expected), rel=1e-5)


def test_sure_screening_needs_every_active_variable_and_no_luck_with_ties():
    coefficients = torch.tensor([[-3.0, 2, 1, 0], [3, 0, 2, 1], [3, 1, 1, 0]])
    metric = SureScreeningRate(size=2)
    metric.update(coefficients, torch.tensor([True, True, False, False]))
    assert float(metric.compute()) == pytest.approx(1 / 3)
