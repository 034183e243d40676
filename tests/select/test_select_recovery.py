"""Does it find the right model, and nothing in noise?"""

import numpy as np
import pytest
from scipy import stats

from nfs_lightning.data.sparse_designs import simulate_sparse, simulate_time_series


def exact_count(select, cases, **options):
    return sum(select(case.x, case.y, **options).selected == case.active for case in cases)


@pytest.mark.parametrize("design", ["autoregressive", "compound", "factor", "hidden", "grouped"])
def test_recovers_the_exact_model_under_heavy_tails(select, design):
    cases = [simulate_sparse(200, 600, design, noise, seed=seed) for seed, noise in enumerate(2 * ["t2", "cauchy"])]
    assert exact_count(select, cases) >= 3


@pytest.mark.parametrize(("quantile", "noise"), [(0.1, "skewed"), (0.9, "heteroskedastic"), (0.8, "t2")])
def test_recovers_away_from_the_median(select, quantile, noise):
    cases = [simulate_sparse(200, 400, "hidden", noise, 0.5, seed) for seed in range(4)]
    assert exact_count(select, cases, quantile=quantile) >= 3


def test_finds_twenty_variables_of_which_none_stands_out_alone(select):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((200, 1000))
    assert select(x, x[:, :20].sum(1) + generator.standard_normal(200) / 2).selected == list(range(20))


def test_competition_mends_what_the_vanilla_walk_gets_wrong(select):
    cases = [simulate_sparse(150, 600, "factor", "t2", 0.9, seed) for seed in range(6)]
    assert exact_count(select, cases, procedure="vanilla") < exact_count(select, cases) == 6


def test_a_variable_that_only_spreads_y_matters_only_in_the_tails(select):
    generator = np.random.default_rng(1)
    x = generator.uniform(size=(1500, 20))
    result = select(x, 2 * x[:, 0] + (0.2 + 2 * x[:, 1]) * generator.standard_normal(1500), quantile=[0.5, 0.9])
    assert result.table.index[result.table["selected_0.5"]].tolist() == [0]
    assert result.table.index[result.table["selected_0.9"]].tolist() == result.selected == [0, 1]
    profile = result.quantile_coefficients[1]
    np.testing.assert_allclose(profile, 2 * stats.norm.ppf(profile.index), atol=0.6)


@pytest.mark.parametrize(("n", "p", "quantile"), [(100, 200, 0.5), (100, 3, 0.5), (60, 100, 0.9), (100, 5, 0.1)])
def test_pure_noise_selects_nothing(select, n, p, quantile):
    generator = np.random.default_rng(2)
    draws = [(generator.standard_normal((n, p)), generator.standard_cauchy(n)) for _ in range(15)]
    assert sum(bool(select(x, y, quantile=quantile).selected) for x, y in draws) <= 1


def test_the_statistic_is_chi_squared_under_the_null(select):
    generator = np.random.default_rng(3)
    statistics = []
    for _ in range(30):
        x, y = generator.standard_normal((300, 30)), generator.standard_t(2, 300)
        statistics += select(x, y, quantile=0.7, procedure="vanilla", alpha=1e-6).path["statistic"].tolist()
    assert np.mean(statistics) == pytest.approx(1, abs=0.15)
    assert 0.03 < np.mean(np.array(statistics) > stats.chi2.isf(0.05, 1)) < 0.07


def test_rare_columns_are_not_selected_for_meeting_outliers(select):
    generator = np.random.default_rng(4)
    draws = [(generator.random((150, 400)) < 0.03, generator.standard_cauchy(150)) for _ in range(10)]
    assert sum(bool(select(x, y).selected) for x, y in draws) <= 1


@pytest.mark.parametrize("case", [1, 2, 3])
def test_recovers_the_time_series_designs(select, case):
    assert exact_count(select, [simulate_time_series(150, 300, case, seed) for seed in range(5)]) >= 4


def test_serial_correlation_raises_the_threshold_and_sorting_by_y_does_not(select):
    series = simulate_time_series(300, 100, 3)
    result = select(series.x, series.y)
    assert 1.6 < result.diagnostics["serial_inflation"] < 3.5
    assert "serial correlation" in result.notes[-1]
    case = simulate_sparse(200, 300, "factor")
    order = np.argsort(case.y)
    result = select(case.x[order], case.y[order])
    assert (result.selected, result.diagnostics["serial_inflation"]) == (case.active, 1)


def test_tall_data_find_a_faint_effect(select):
    generator = np.random.default_rng(5)
    x = generator.standard_normal((100_000, 4))  # an n × n array would take 80 GB
    result = select(x, x[:, 0] + 0.05 * x[:, 1] + generator.standard_cauchy(len(x)))
    np.testing.assert_allclose(result.table["coef"], [1, 0.05, 0, 0], atol=0.015)
