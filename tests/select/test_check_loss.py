import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from nfs_lightning.inference.check_loss import KERNELS, check_loss, check_score, kernel_density, smoothed_check_loss

DENSITIES = {
    "gaussian": (stats.norm.pdf, 10),
    "logistic": (stats.logistic.pdf, 40),
    "uniform": (lambda v: 0.5, 1),
    "epanechnikov": (lambda v: 0.75 * (1 - v * v), 1),
}
RESIDUALS = torch.tensor([-3.0, -0.4, 0.0, 0.1, 0.6, 5.0], dtype=torch.float64)


@pytest.mark.parametrize("kernel", KERNELS)
def test_loss_is_the_check_loss_convolved_with_the_kernel(kernel):
    density, reach = DENSITIES[kernel]

    def convolved(u):
        def integrand(v):
            return (u + 0.7 * v) * (0.3 - (u + 0.7 * v < 0)) * density(v)

        return integrate.quad(integrand, -reach, reach, points=[np.clip(-u / 0.7, -reach, reach)])[0]

    expected = [convolved(u) for u in RESIDUALS.tolist()]
    np.testing.assert_allclose(smoothed_check_loss(RESIDUALS, 0.3, 0.7, kernel), expected, atol=1e-7)


@pytest.mark.parametrize("kernel", KERNELS)
def test_score_and_density_are_the_derivatives_even_at_zero(kernel):
    residual = RESIDUALS.clone().requires_grad_()
    (first,) = torch.autograd.grad(smoothed_check_loss(residual, 0.3, 0.7, kernel).sum(), residual, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), residual)
    torch.testing.assert_close(first.detach(), check_score(RESIDUALS, 0.3, 0.7, kernel))
    torch.testing.assert_close(second, kernel_density(RESIDUALS, 0.7, kernel))
    assert torch.autograd.gradcheck(lambda u: smoothed_check_loss(u, 0.3, 0.7, kernel), residual)


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(0.01, 0.99), st.floats(1e-6, 10), st.sampled_from(list(KERNELS)))
def test_smoothing_adds_less_than_a_bandwidth(value, quantile, bandwidth, kernel):
    residual = torch.tensor(value, dtype=torch.float64)
    excess = smoothed_check_loss(residual, quantile, bandwidth, kernel) - check_loss(residual, quantile)
    assert -1e-9 <= excess <= bandwidth
