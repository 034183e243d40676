"""Overlapping forecasts, fixed effects, clusters and weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import nfs_lightning as nfs

FIRM, YEAR = np.repeat(np.arange(40), 15), np.tile(np.arange(15), 40)
LABELS = pd.DataFrame({"firm": FIRM, "year": YEAR})


def panel(columns, random):
    return sum(random.normal(size=(600, columns))[codes] for codes in (FIRM, YEAR, np.arange(600)))


def test_noise_averaged_over_a_long_horizon_finds_nothing(screen):
    x, random = nfs.simulate_factor_data(600, 120, scenario="serial").X, np.random.default_rng(0)
    responses = [np.convolve(random.normal(size=623), np.ones(24), "valid") for _ in range(8)]
    table = pd.concat([screen(x, y, trunk_steps=10, null_draws=512).table for y in responses])
    assert 0.015 < (table["p_value"] < 0.05).mean() < 0.08
    assert table["selected"].sum() <= 3


def test_slow_variables_do_not_lose_their_tail_to_the_fitted_variance(screen):
    """Were the variance taken as known, a fifth of the level would be left. Moving sums still cost half of it."""
    random, p_values = np.random.default_rng(0), []
    for _ in range(12):
        x = signal.lfilter([1], [1, -0.9], random.normal(size=(500, 1000)), axis=0)
        y = np.convolve(random.normal(size=523), np.ones(24), "valid")
        p_values.append(screen(x, y, n_factors=0, background="never", null_draws=512).table["p_value"])
    assert 0.0035 < np.mean(np.array(p_values) < 0.01) < 0.014


@pytest.mark.parametrize("kind", ["rare cases", "median", "weights"])
def test_a_time_series_holds_its_level_under_any_family(kind, screen):
    p_values = []
    for seed in range(6):
        data = nfs.simulate_factor_data(600, 500, scenario="serial", seed=seed)
        arguments = {
            "rare cases": {"y": data.y > data.y.quantile(0.85)},
            "median": {"y": data.y, "quantile": 0.5},
            "weights": {"y": data.y, "weights": np.random.default_rng(seed).lognormal(0, 0.7, 600)},
        }
        p_values.append(screen(data.X, null_draws=512, **arguments[kind]).table["p_value"])
    assert 0.025 < np.mean(np.array(p_values) < 0.05) < 0.07


@pytest.mark.parametrize("lags", [0, 2])
def test_a_forecast_keeps_its_power_when_the_basis_holds_the_responses_past(lags, screen):
    data = nfs.simulate_factor_data(480, 120, effects=["linear"], strength=1.2, scenario="serial", seed=1)
    growth = data.y.rolling(3).mean().shift(1) + 0.3 * np.random.default_rng(0).normal(size=480)
    result = screen(data.X, growth, lead=1, horizon=3, lags=lags)
    assert result.selected == data.active
    assert result.table["p_value"].min() < 1e-5


@pytest.mark.parametrize("weighted", [False, True])
def test_the_slope_is_that_of_least_squares_with_dummies(weighted, screen):
    random = np.random.default_rng(0)
    x, weights = panel(4, random), random.uniform(0.5, 5, 600) if weighted else np.ones(600)
    y = 0.5 * x[:, 0] + panel(1, random)[:, 0]
    x[random.random(600) < 0.1, 1] = np.nan
    table = screen(x, y, absorb=LABELS, weights=weights if weighted else None, n_factors=0).table
    for column in 0, 1:
        seen = ~np.isnan(x[:, column])
        design = np.c_[x[:, column], np.eye(40)[FIRM], np.eye(15)[YEAR]][seen] * np.sqrt(weights[seen, None])
        influence = np.linalg.pinv(design)
        point = influence @ (scaled := (y * np.sqrt(weights))[seen])
        kept = 1 - np.einsum("ij,ji->i", design, influence)
        assert table["slope"][column] == pytest.approx(point[0], abs=1e-4)
        sandwich = np.sum((influence[0] * (scaled - design @ point)) ** 2 / kept) ** 0.5
        assert table["slope_se"][column] == pytest.approx(sandwich, rel=0.05)


def test_the_slopes_error_is_that_of_two_way_clustering(screen):
    random = np.random.default_rng(0)
    x, y = panel(3, random), panel(1, random)[:, 0]
    own, left = x[:, 0] - x[:, 0].mean(), y - y.mean()
    terms = own * (left - own @ left / (own @ own) * own)
    linked = (FIRM[:, None] == FIRM) | (YEAR[:, None] == YEAR)
    error = screen(x, y, cluster=LABELS, n_factors=0).table["slope_se"][0]
    assert 1 <= error / ((terms @ linked @ terms) ** 0.5 / (own @ own)) <= (15 / 14) ** 0.5  # each year's leverage


@pytest.mark.parametrize("setting", ["absorb", "cluster", "weights"])
def test_panels_hold_their_level_find_a_cause_and_retest_alike(setting, screen, tmp_path):
    random = np.random.default_rng(0)
    draw = (lambda columns, random: random.normal(size=(600, columns))) if setting == "weights" else panel
    x = draw(1500, random)
    given = {setting: 1.0 + 8 * (FIRM < 20) if setting == "weights" else LABELS}
    result = screen(x, 2 * x[:, 0] + draw(1, random)[:, 0], **given)
    assert result.ranked.index[0] == 0
    assert 0.02 < (result.table["p_value"][1:] < 0.05).mean() < 0.07
    result.save(tmp_path / "model.ckpt")
    again = nfs.retest(tmp_path / "model.ckpt", x[:, :20]).table
    pd.testing.assert_frame_equal(
        again.filter(regex="^p_|slope"), result.table[:20].filter(regex="^p_|slope"), rtol=0.01
    )


def test_every_test_works_with_fixed_effects_and_weights(screen):
    random = np.random.default_rng(0)
    x, given = panel(60, random), {"absorb": LABELS, "weights": random.uniform(1, 3, 600)}
    y = x[:, 0] + x[:, 1] * x[:, 2] + panel(1, random)[:, 0]
    x[:, 3] = FIRM
    result = screen(x, y, stepwise=True, curvature=True, pairs=[(1, 2)], groups={"a": [0, 5]}, **given)
    assert result.table["independent"][0] and result.pairs["selected"].all() and result.groups["selected"].all()
    assert result.table["status"][3] == "explained by the conditioning set"
    assert screen(x, y, quantile=0.5, **given).selected[0] == screen(x, y > 0, **given).selected[0] == 0


def test_a_response_of_thirty_donors_holds_its_level(screen):
    donor, random = np.repeat(np.arange(30), 20), np.random.default_rng(0)
    x = 0.5 * random.normal(size=(30, 2000))[donor] + random.normal(size=(600, 2000))
    x[:, 0] += 2 * (donor % 2)
    result = screen(x, donor % 2, cluster=donor)
    assert result.ranked.index[0] == 0
    assert 0.025 < (result.table["p_value"][1:] < 0.05).mean() < 0.065
