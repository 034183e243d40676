import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal, stats

import nfs_lightning as nfs
from nfs_lightning.inference.multiplicity import adjust, cauchy_combination
from nfs_lightning.screening.autoregression import fit_autoregression
from nfs_lightning.screening.calibration import pooled_p_values
from nfs_lightning.screening.gram import Gram
from nfs_lightning.screening.noise import ClusteredNoise, Noise, SerialNoise
from nfs_lightning.screening.score_tests import Component, ScoreTest, chi_square_log_sf

P_VALUES = st.lists(st.floats(1e-12, 1), min_size=1, max_size=30).map(np.array)


@settings(derandomize=True, deadline=None)
@given(P_VALUES)
def test_adjustments_agree_with_their_definitions(p):
    with_gap = np.r_[np.nan, p]
    for method in "bh", "by":
        assert adjust(with_gap, method)[1:] == pytest.approx(stats.false_discovery_control(p, method=method))
    holm = [min(1, max(other * (p >= other).sum() for other in p if other <= value)) for value in p]
    assert adjust(with_gap, "holm")[1:] == pytest.approx(holm)
    assert np.isnan(adjust(with_gap)[0])


@settings(derandomize=True, deadline=None)
@given(P_VALUES)
def test_a_combined_p_value_lies_among_its_parts_and_hears_a_tiny_one(p):
    assert min(p.min(), 0.98) * 0.999 <= cauchy_combination(np.r_[p, np.nan]) <= p.max() * 1.001
    assert cauchy_combination(np.r_[p, 1, 1e-9]) < 2e-9 * (len(p) + 2)


def test_pooled_p_values_follow_the_pool_into_its_tail_and_never_reach_zero():
    pool = np.sort(np.random.default_rng(0).exponential(size=100_000))
    statistics = np.array([0.5, 3, 8, 12, 1e6, np.nan])
    p = pooled_p_values(statistics, pool)
    assert -np.log(p[:4]) == pytest.approx(statistics[:4], rel=0.05)
    assert p[4] > 0
    assert np.isnan(p[5])


def test_the_chi_square_tail_is_finite_where_it_underflows():
    statistics = torch.tensor([3.0, 1100, 1300, 1e5], dtype=torch.float64)
    log_sf = chi_square_log_sf(statistics, torch.full_like(statistics, 4))
    assert log_sf == pytest.approx(-statistics / 2 + (statistics / 2).log1p(), rel=1e-4)


@pytest.mark.parametrize("kind", ["independent", "clustered", "serial"])
def test_the_score_test_agrees_with_dense_matrices(kind):
    random, n = np.random.default_rng(1), 80
    basis = np.linalg.qr(np.c_[np.ones(n), random.normal(size=(n, 2))])[0]
    off = np.eye(n) - basis @ basis.T
    features, response = random.normal(size=(3, n)) @ off, off @ random.normal(size=n)
    units = np.arange(n) // (4 if kind == "clustered" else 1)
    whitening = linalg.toeplitz(np.r_[1, -0.6 * (kind == "serial"), np.zeros(n - 2)], np.eye(n)[0])
    to_innovations = whitening @ off / np.sqrt(np.diag(off))[:, None]
    innovations = to_innovations @ response / np.sqrt(np.sum((to_innovations @ np.linalg.inv(whitening)) ** 2) / n)
    terms = features @ np.linalg.inv(whitening) * innovations @ (units[:, None] == np.unique(units))
    covariances = [terms @ terms.T] + [features @ features.T * np.mean(innovations**2)] * (kind == "independent")
    scores = features @ response
    expected = stats.chi2.logsf(min(scores @ np.linalg.solve(v, scores) for v in covariances), 3)

    arguments = torch.tensor(basis), torch.tensor(units)
    noise = (
        SerialNoise(*arguments, (0.6,))
        if kind == "serial"
        else {"clustered": ClusteredNoise}.get(kind, Noise)(*arguments)
    )
    repeated = torch.tensor(features[[0, 1, 1, 2]]).float()[None]
    test = ScoreTest(repeated, Gram.of(repeated), [Component(range(4), 1)], noise)
    assert float(test.log_p_values(torch.tensor(response).float())) == pytest.approx(expected, rel=0.01)


def test_the_autoregression_sees_through_the_projection():
    random = np.random.default_rng(0)
    series = signal.lfilter([1], [1, -0.9], random.normal(size=(600, 41)), axis=0)
    basis = np.linalg.qr(series[:, 1:])[0]
    residual = series[:, 0] - basis @ (basis.T @ series[:, 0])
    assert np.corrcoef(residual[1:], residual[:-1])[0, 1] < 0.8
    assert sum(fit_autoregression(torch.tensor(residual), torch.tensor(basis))) == pytest.approx(0.9, abs=0.05)
    assert fit_autoregression(torch.tensor(random.normal(size=600)), torch.tensor(basis)) == ()


def test_size_power_and_false_discovery_rate_accumulate():
    p, active = torch.tensor([0.01, 0.2, 0.03, 0.5, 0.6, torch.nan]), torch.tensor([1, 1, 0, 0, 0, 0]).bool()
    assert nfs.Size(0.05)(p, active) == pytest.approx(1 / 3)
    assert nfs.Power(0.05)(p, active) == 0.5
    rate = nfs.FalseDiscoveryRate()
    rate.update(p < 0.05, active)
    rate.update(p < 0, active)
    assert rate.compute() == 0.25
