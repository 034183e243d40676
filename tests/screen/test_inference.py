import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal, stats

import nfs_lightning as nfs
from nfs_lightning.inference.autoregression import are_serial, fit_autoregression
from nfs_lightning.inference.dependence import Clusters, Dependence, TimeSeries, cluster_codes
from nfs_lightning.inference.multiplicity import adjust, cauchy_combination, harmonic_combination
from nfs_lightning.inference.tails import Law, chi_square_log_sf, score_log_sf
from nfs_lightning.screening.paper.calibration import pooled_p_values
from nfs_lightning.screening.scores.omnibus import components
from nfs_lightning.screening.scores.score_test import ScoreTest

P_VALUES = st.lists(st.floats(1e-12, 1), min_size=1, max_size=30).map(np.array)


@settings(derandomize=True, deadline=None)
@given(P_VALUES)
def test_adjustments_agree_with_their_definitions(p):
    with_gap = np.r_[np.nan, p]
    step_up = np.array([min(other * len(p) / (p <= other).sum() for other in p if other >= value) for value in p])
    for method, penalty in ("bh", 1), ("by", sum(1 / rank for rank in range(1, len(p) + 1))):
        assert adjust(with_gap, method)[1:] == pytest.approx((penalty * step_up).clip(max=1))
    holm = [min(1, max(other * (p >= other).sum() for other in p if other <= value)) for value in p]
    assert adjust(with_gap, "holm")[1:] == pytest.approx(holm)
    assert np.isnan(adjust(with_gap)[0])


@settings(derandomize=True, deadline=None)
@given(P_VALUES)
def test_a_combined_p_value_lies_among_its_parts_and_hears_a_tiny_one(p):
    assert min(p.min(), 0.98) * 0.999 <= cauchy_combination(np.r_[p, np.nan]) <= p.max() * 1.001
    assert cauchy_combination(np.r_[p, 1, 1e-9]) < 2e-9 * (len(p) + 2)


@pytest.mark.parametrize("count", [5, 2000])
def test_the_harmonic_combination_is_uniform_and_hears_a_tiny_p_value(count):
    p_values = np.random.default_rng(0).random((2000, count))
    combined = np.array([harmonic_combination(row) for row in p_values])
    assert [np.mean(combined < level) for level in (0.05, 0.3)] == pytest.approx([0.05, 0.3], rel=0.25)
    assert harmonic_combination(np.r_[p_values[0], np.nan, 1e-200]) == pytest.approx(
        1e-200 * (count + 1), rel=0.01, abs=0
    )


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


@pytest.mark.parametrize("freedom", [1, 4])
def test_a_score_has_the_exact_tail_of_normal_noise_down_to_genome_wide_levels(freedom):
    p = np.array([0.05, 1e-4, 5e-8])
    statistics = torch.tensor(60 * stats.beta.isf(p, freedom / 2, (60 - freedom) / 2))
    assert score_log_sf(statistics, torch.tensor(freedom), 60).exp().numpy() == pytest.approx(p, rel=0.05)


@pytest.mark.parametrize("carriers", [6, 12, 50])
def test_the_saddlepoint_gives_the_exact_tail_of_a_sum_of_exponentials(carriers):
    law = Law.empirical(torch.tensor(stats.expon.ppf((np.arange(200_000) + 0.5) / 200_000)))
    p = np.array([1e-2, 1e-4, 1e-6, 5e-8])
    scores = (stats.gamma.isf(p, carriers) - carriers) / carriers**0.5
    directions = (torch.arange(200_000) < carriers).float().expand(4, -1) / carriers**0.5
    deviates = law.normal_deviates(directions, torch.tensor(scores).float())[:, 0]
    assert stats.norm.logsf(deviates) == pytest.approx(np.log(p), rel=0.06)  # the normal tail is out by up to 190%


def test_the_saddlepoint_gives_the_tail_of_rare_cases_among_few_carriers():
    law, cases = Law.bernoulli(torch.full((500,), np.log(0.02 / 0.98), dtype=torch.float64)), np.array([3, 5, 7])
    scores = (cases - 20 * 0.02) / np.sqrt(20 * 0.02 * 0.98)
    deviates = law.normal_deviates((torch.arange(500) < 20).expand(3, -1) / 20**0.5, torch.tensor(scores).float())
    assert (stats.binom.sf(cases, 20, 0.02) < stats.norm.sf(deviates[:, 0])).all()
    assert (stats.norm.sf(deviates[:, 0]) < stats.binom.sf(cases - 1, 20, 0.02)).all()


@pytest.mark.parametrize("kind", ["independent", "clustered", "two ways", "serial"])
def test_a_sandwich_agrees_with_dense_matrices(kind):
    random, n = np.random.default_rng(1), 120
    basis = np.linalg.qr(np.c_[np.ones(n), random.normal(size=(n, 2))])[0]
    off, labels = np.eye(n) - basis @ basis.T, np.c_[np.arange(n) // 12, np.arange(n) % 12]
    shared = 2 * random.normal(size=(2, 1, 12))
    feature, residual = (random.normal(size=(2, n)) + shared[0][:, labels[:, 0]] + shared[1][:, labels[:, 1]]) @ off
    data, first, second = (
        map(torch.tensor, (residual, basis, np.diag(off).copy())),
        *(way[:, None] == way for way in labels.T),
    )
    if kind == "independent":
        model, terms, linked = Dependence(*data), feature * residual / np.sqrt(np.diag(off)), np.eye(n)
    elif kind == "serial":
        whitening = linalg.toeplitz(np.r_[1, -0.6, np.zeros(n - 2)], np.eye(n)[0])
        whitened = whitening @ np.c_[basis, residual]
        squares = (whitened[:, -1] - whitened[:, :-1] @ np.linalg.lstsq(whitened[1:, :-1], whitened[1:, -1])[0]) ** 2
        nearby = np.array([squares[max(row - 4, 0) : row + 5].mean() for row in range(n)])
        terms = feature @ np.linalg.inv(whitening) * np.sqrt((squares + 3 * nearby) / 4 * (n - 1) / (n - 4))
        model, linked = TimeSeries(*data, (0.6,)), np.eye(n)
    else:
        leverage = residual @ (first * (basis @ basis.T)) * residual @ first / (residual**2 @ first)
        terms, linked = feature * residual / np.sqrt(1 - leverage), first | (second & (kind == "two ways"))
        model = Clusters(*data, cluster_codes(labels if kind == "two ways" else labels[:, 0], "cpu"))
    arguments = torch.tensor(feature)[None, None], torch.tensor(residual)
    assert model.variances(*arguments).item() == pytest.approx(terms @ linked @ terms, rel=0.01)
    assert model.covariance(*arguments).item() == pytest.approx(terms @ linked @ terms, rel=0.01)


def test_each_component_is_a_drop_in_the_square_loss(features_at, monkeypatch):
    monkeypatch.setattr("nfs_lightning.screening.scores.score_test.NOTABLE", 1e-300)
    features = features_at(1, 4)
    parts, units = components(features.layout), features.projector.freedom
    found = ScoreTest(features.conditioning, features.values, features.response, parts).log_p_values
    values, y = features.values[0].double().numpy(), features.response.double().numpy()

    def loss(places):
        return np.sum((y - values[places].T @ np.linalg.lstsq(values[places].T, y)[0]) ** 2) if places else y @ y

    for part, log_p in zip(parts, found[0], strict=True):
        given, k = list(part.chain[: part.chain.index(part.features[0])]), len(part.features)
        drop = loss(given) - loss([*given, *part.features])
        assert log_p == pytest.approx(stats.beta.logsf(drop / units, k / 2, (units - k) / 2), rel=0.01, abs=0.005)
    assert not found[1].isnan().all()


def test_rows_that_are_nearly_sorted_by_the_response_are_no_time_series():
    random = np.random.default_rng(0)
    own = random.normal(size=(50, 400))
    y = own[0] + own[1] + 0.5 * random.normal(size=400)
    order = y.argsort()
    order[[300, 301, 7, 200]] = order[[301, 300, 200, 7]]
    assert not are_serial(torch.tensor(own[:, order]), torch.tensor(y[order]))
    assert are_serial(torch.tensor(signal.lfilter([1], [1, -0.5], own)), torch.tensor(y))


def test_the_autoregression_sees_through_the_projection():
    random = np.random.default_rng(0)
    series = signal.lfilter([1], [1, -0.9], random.normal(size=(600, 41)), axis=0)
    basis = np.linalg.qr(series[:, 1:])[0]
    residual = series[:, 0] - basis @ (basis.T @ series[:, 0])
    assert np.corrcoef(residual[1:], residual[:-1])[0, 1] < 0.8
    assert sum(fit_autoregression(torch.tensor(residual), torch.tensor(basis)).coefficients) == pytest.approx(
        0.9, abs=0.05
    )
    assert fit_autoregression(torch.tensor(random.normal(size=600)), torch.tensor(basis)).evidence < 0


def test_size_power_and_false_discovery_rate_accumulate():
    p, active = torch.tensor([0.01, 0.2, 0.03, 0.5, 0.6, torch.nan]), torch.tensor([1, 1, 0, 0, 0, 0]).bool()
    assert nfs.Size(0.05)(p, active) == pytest.approx(1 / 3)
    assert nfs.Power(0.05)(p, active) == 0.5
    rate = nfs.FalseDiscoveryRate()
    rate.update(p < 0.05, active)
    rate.update(p < 0, active)
    assert rate.compute() == 0.25
