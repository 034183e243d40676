import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from scipy import optimize, stats
from torch.utils.data import DataLoader, TensorDataset

from nfs_lightning.data.sparse_designs import simulate_sparse
from nfs_lightning.errors import InputError
from nfs_lightning.inference import newton
from nfs_lightning.inference.check_loss import KERNELS
from nfs_lightning.inference.selection_metrics import SureScreeningRate
from nfs_lightning.runtime.quiet_trainer import quiet_lightning
from nfs_lightning.selection.ridge import QuantileRidge


def tensors(n, p, noise="t2", design="compound", seed=0):
    data = simulate_sparse(n, p, design, noise, correlation=0.5, seed=seed)
    return torch.from_numpy(data.x * np.linspace(1, 9, p) + 3), torch.from_numpy(data.y)


def solved(x, y, **options):
    ridge = QuantileRidge(x.shape[1], **options)
    assert ridge.solve(x, y).converged
    return ridge


@pytest.mark.parametrize(("n", "p"), [(81, 10), (31, 70)])
def test_agrees_with_an_independent_solver(n, p):
    x, y = tensors(n, p)
    ridge = solved(x, y, quantile=0.3, penalty=0.05, bandwidth=0.4, n_covariates=2)
    x, y, spread = x.numpy(), y.numpy(), float(ridge.y_scale)
    design, penalised = np.c_[np.ones(n), stats.zscore(x)], np.arange(p + 1) > 2

    def objective(point):
        t = (y / spread - design @ point) / 0.4
        loss = 0.4 * (stats.norm.pdf(t) + t * (0.3 - stats.norm.cdf(-t)))
        gradient = design.T @ (stats.norm.cdf(-t) - 0.3) / n + 0.1 * point * penalised
        return loss.mean() + 0.05 * np.sum(point[penalised] ** 2), gradient

    point = optimize.minimize(objective, np.zeros(p + 1), jac=True, method="BFGS", options={"gtol": 1e-10}).x
    np.testing.assert_allclose(ridge.coef[:, 0], point[1:] * spread / x.std(0), atol=1e-4)
    np.testing.assert_allclose(
        x @ ridge.coef.numpy()[:, 0] + float(ridge.intercept), spread * design @ point, atol=1e-3
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_reaches_the_linear_programme_as_bandwidth_and_penalty_shrink(kernel):
    x, y = tensors(121, 4)
    design = np.c_[np.ones(121), x]
    exact = -optimize.linprog(-y.numpy(), A_eq=design.T, b_eq=np.zeros(5), bounds=(-0.2, 0.8)).eqlin.marginals
    errors = []
    for size in 1e-1, 1e-2, 1e-4:
        ridge = solved(x, y, quantile=0.8, penalty=size**2, bandwidth=size, kernel=kernel)
        errors.append(np.abs(np.r_[ridge.intercept, ridge.coef[:, 0]] - exact).max())
    assert errors[2] < min(errors[0] / 20, 0.01)


def test_objective_passes_gradcheck_and_is_stationary_at_the_solution():
    x, y = tensors(15, 25)
    ridge = solved(x, y, quantile=[0.25, 0.5])
    assert (
        max(part.abs().max() for part in torch.autograd.grad(ridge.objective(x, y), [ridge.weight, ridge.bias])) < 1e-5
    )
    assert torch.autograd.gradcheck(lambda *_: ridge.objective(x, y), (ridge.weight, ridge.bias))


def test_several_quantiles_equal_one_at_a_time():
    x, y = tensors(40, 60)
    separately = [solved(x, y, quantile=quantile)(x) for quantile in (0.2, 0.7)]
    torch.testing.assert_close(solved(x, y, quantile=[0.2, 0.7])(x), torch.cat(separately, dim=1))


def test_default_penalty_screens_under_cauchy_noise_where_interpolation_fails():
    robust, interpolating = SureScreeningRate(20), SureScreeningRate(20)
    for seed in range(10):
        data = simulate_sparse(120, 600, "hidden", "cauchy", 0.5, seed)
        x, y, active = (torch.from_numpy(array) for array in (data.x, data.y, data.coef != 0))
        robust.update(solved(x, y).weight[:, 0], active)
        interpolating.update(solved(x, y, penalty=1e-5).weight[:, 0], active)
    assert robust.compute() >= 0.9
    assert interpolating.compute() <= 0.6


def test_cross_validation_penalises_noise_more_than_signal():
    x, y = tensors(60, 30, "normal")
    shuffled = y[torch.randperm(60, generator=torch.Generator().manual_seed(0))]
    assert solved(x, shuffled, penalty="cv").penalties > 5 * solved(x, y, penalty="cv").penalties


def test_says_when_it_has_not_converged(monkeypatch):
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    assert not QuantileRidge(10).solve(*tensors(50, 10)).converged


@pytest.mark.parametrize("p", [8, 150])
def test_a_plain_trainer_reaches_the_same_fit_and_its_checkpoint_loads(p, tmp_path):
    x, y = tensors(96, p)
    ridge = QuantileRidge(p, quantile=[0.5, 0.8])
    data = TensorDataset(x.float(), y.float())
    loader = DataLoader(data, 32, shuffle=True, generator=torch.Generator().manual_seed(0))
    with quiet_lightning():
        trainer = pl.Trainer(accelerator="cpu", max_epochs=60, barebones=True)
        trainer.fit(ridge, loader)
        trainer.save_checkpoint(tmp_path / "ridge.ckpt")
    assert (ridge(x) - solved(x, y, quantile=[0.5, 0.8])(x)).abs().mean() < 0.03 * ridge.y_scale
    torch.testing.assert_close(QuantileRidge.load_from_checkpoint(tmp_path / "ridge.ckpt")(x), ridge(x))


def test_bad_input_names_its_cause():
    x, y = tensors(20, 5)
    with pytest.raises(InputError, match="quantile"):
        QuantileRidge(5, quantile=1.0)
    with pytest.raises(InputError, match="shape"):
        QuantileRidge(4).solve(x, y)
    with pytest.raises(InputError, match="gaps"):
        QuantileRidge(5).solve(x.where(x < 5, torch.nan), y)
    with pytest.raises(InputError, match="constant"):
        QuantileRidge(5).solve(x, y * 0)


def test_select_ranks_by_the_modules_coefficients(select):
    x, y = tensors(60, 90)
    table = select(x.numpy(), y.numpy(), quantile=0.3).table
    standardised = (x - x.mean(0)) / x.std(0, correction=0)
    for standardise in True, False:
        ridge = solved(standardised, y, quantile=0.3, standardise=standardise)
        np.testing.assert_allclose(table["ridge_coef"], ridge.coef[:, 0], atol=1e-5)
