"""Data on which a simpler test gives wrong answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal, special, stats
from sklearn.datasets import load_breast_cancer

import nfs_lightning as nfs
from nfs_lightning.data.simulators import KINDS


def within_chance(p_values, level, low=0.6):
    """Whether the rejections lie between `low` and 1.15 times the level, give or take three binomial errors."""
    p_values = np.ravel(p_values)
    expected = level * len(p_values)
    return low * expected - 3 * expected**0.5 <= (p_values < level).sum() <= 1.15 * expected + 3 * expected**0.5


def test_curves_in_the_variable_as_measured_are_found_and_drawn(screen):
    shapes, results = ["quadratic", "bump", "wave"], []
    for seed in range(3):
        data = nfs.simulate_factor_data(500, 200, effects=shapes, measured=True, factor_share=0.6, seed=seed)
        results.append(screen(data.X, data.y))
    table = pd.concat([result.table[:3] for result in results])
    assert (table["p_value"] < 0.005).sum() >= 8
    assert (table["shape"] == "curve").sum() >= 8
    curve = results[0].curves.query("variable == 'quadratic_0'")
    assert set(curve["axis"]) == {"value"}
    assert curve["effect"].iloc[[0, -1]].min() > curve["effect"].iloc[len(curve) // 2] + 0.5


@pytest.mark.parametrize("scenario", ["relatives", "slow_decay"])
def test_a_background_holds_the_level_and_the_false_discovery_rate(scenario, screen):
    rates = {background: nfs.FalseDiscoveryRate() for background in ("auto", "never")}
    tables = {background: [] for background in rates}
    for seed in range(8):
        data = nfs.simulate_factor_data(400, 1000, effects=["linear"] * 8, strength=0.3, scenario=scenario, seed=seed)
        for background, rate in rates.items():
            table = screen(data.X, data.y, background=background, n_factors=8, null_draws=512).table
            rate.update(torch.tensor(table["selected"].to_numpy()), torch.arange(1000) < 8)
            tables[background].append(table["p_value"].to_numpy())
    corrected, ignored = np.array(tables["auto"]), np.array(tables["never"])
    assert within_chance(corrected[:, 8:], 0.05)
    assert not within_chance(ignored[:, 8:], 0.05)
    assert rates["auto"].compute() < 0.25 < rates["never"].compute()
    assert np.log(corrected[:, :8]).mean() < np.log(0.005)


@pytest.mark.parametrize("has_levels", [False, True])
def test_many_rows_do_not_take_the_error_in_the_factors_for_effects(has_levels, screen):
    p_values = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        factors, unit = rng.normal(size=(3000, 3)), np.arange(3000) // 10
        x = factors @ rng.normal(size=(3, 80)) + rng.normal(size=(3000, 80)) * rng.lognormal(0, 0.5, 80)
        y = factors[:, 0] + factors[:, 1] + 0.7 * rng.normal(size=3000)
        x += has_levels * 3 * rng.normal(size=(300, 80))[unit]
        p_values.append(screen(x, y, null_draws=512, absorb=unit if has_levels else None).table["p_value"])
    assert within_chance(np.array(p_values), 0.01, low=0)


def test_a_background_with_no_factors_does_not_test_a_cause_against_its_neighbours(screen):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(300, 48)), 16, axis=1) + 0.3 * rng.normal(size=(300, 768))
    y = x[:, 40] + rng.normal(size=300)
    always, never = (screen(x, y, n_factors=0, background=each).table["p_value"][40] for each in ("always", "never"))
    assert np.log(always) < 0.8 * np.log(never)


def replicated(seed, error):
    """Three neighbouring rows measure each of 200 units. The columns say nothing about a unit's own response."""
    rng, unit = np.random.default_rng(seed), np.arange(600) // 3
    x = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 1200)) + rng.normal(size=(200, 1200))
    return x[unit] + error * rng.normal(size=(600, 1200)), rng.normal(size=200)[unit] + 0.5 * rng.normal(size=600)


def test_rows_that_nearly_repeat_get_a_background_whose_errors_are_right(screen):
    results = [screen(*replicated(seed, 0.1), null_draws=512) for seed in range(4)]
    assert all(result.diagnostics["background_share"] > 0.5 for result in results)
    deviates = np.array([result.table["slope"] / result.table["slope_se"] for result in results])
    assert deviates.var() == pytest.approx(1, abs=0.1)  # K's own eigenvalues would give 1/(1 − 200/1050)
    assert within_chance(np.array([result.table["p_value"] for result in results]), 0.01, low=0)


def test_exact_replicates_hold_the_level_of_both_methods(screen):
    assert within_chance(np.array([screen(*replicated(seed, 0)).table["p_value"] for seed in range(3)]), 0.05)
    assert sum(bool(nfs.select(*replicated(seed, 0)).selected) for seed in range(20)) <= 2


def test_a_background_survives_a_checkpoint_and_serves_the_follow_ups(screen, tmp_path):
    data = nfs.simulate_factor_data(320, 600, effects=["linear"], strength=0.8, scenario="relatives")
    groups = {place: data.X.columns[place : place + 5] for place in range(0, 600, 5)}
    first = screen(data.X.iloc[:, :500], data.y, groups=groups, stepwise=True, curvature=True)
    assert "background" in first.verdict
    assert first.table["independent"].iloc[0]
    assert first.groups["selected"][0]
    assert within_chance(first.groups["p_value"].iloc[1:].dropna(), 0.05, low=0)
    first.save(tmp_path / "model.ckpt")
    again = nfs.retest(tmp_path / "model.ckpt", -3 * data.X.to_numpy()).table["p_value"].to_numpy()
    assert again[:500] == pytest.approx(first.table["p_value"].to_numpy(), rel=0.05)
    assert within_chance(again[500:], 0.05, low=0)


@pytest.mark.parametrize("response", ["normal", "skewed", "rare cases"])
def test_each_kind_of_variable_is_calibrated_by_itself_and_rare_causes_are_found(response, screen):
    tables = []
    for seed in range(2):
        data, random = (
            nfs.simulate_factor_data(800, 2400, scenario="mixed", seed=seed),
            np.random.default_rng([seed, 1]),
        )
        mean, carried = 0.5 * data.factors[:, 0], data.X.iloc[:, [2, 3]].round().sum(axis=1).to_numpy()
        y = {
            "normal": mean + 2.2 * carried + random.normal(size=800),
            "skewed": mean + 3 * carried + random.exponential(size=800),
            "rare cases": random.random(800) < special.expit(mean - 3.3 + 5 * carried),
        }[response]
        tables.append(screen(data.X, y, null_draws=4096).table)
    assert all((table["p_value"].iloc[[2, 3]] < 1e-4).all() for table in tables)  # called, and imputed
    for place, kind in enumerate(KINDS):
        nulls = pd.concat([table[4 + place :: 4] for table in tables])
        for column in "p_value", "p_sup":
            assert within_chance(nulls[column], 0.05), (kind, column)
            assert within_chance(nulls[column], 0.002), (kind, column)


def test_a_retest_is_calibrated_for_kinds_that_the_screen_never_saw(screen):
    data = nfs.simulate_factor_data(500, 3000, scenario="genotypes", n_factors=2)
    y = np.random.default_rng(1).exponential(size=500)
    continuous = np.random.default_rng(2).normal(size=(500, 2000))
    for old, new in (data.X, continuous), (continuous, data.X.to_numpy()):
        table = nfs.retest(
            screen(old[:, :300] if old is continuous else old.iloc[:, :300], y, null_draws=4096), new
        ).table
        assert within_chance(table["p_value"], 0.05)
        assert within_chance(table["p_sup"], 0.05)


def test_one_homozygous_case_proves_little(data, screen):
    random = np.random.default_rng(0)
    y = random.random(300) < 0.05
    genotype = 1.0 * (random.random(300) < 0.05) * ~y
    genotype[np.flatnonzero(y)[0]] = 2
    assert screen(data.X.assign(marker=genotype), y).table["p_value"]["marker"] > 0.01


def test_a_variable_that_only_changes_the_spread_is_seldom_a_finding(screen):
    data = nfs.simulate_factor_data(1000, 100, n_factors=2)
    noises = np.random.default_rng(1).normal(size=(12, 1000)) * np.exp(0.5 * data.own_parts[:, :12].T)
    p_values = [
        screen(data.X, y, trunk_steps=10, null_draws=512).table["p_value"].iloc[k] for k, y in enumerate(noises)
    ]
    assert stats.combine_pvalues(p_values).pvalue > 0.01


def test_the_seed_and_the_fifth_decimal_hardly_matter(screen):
    data = nfs.simulate_factor_data(500, 200, effects=["linear", "wave", "interaction"], strength=0.5)
    first = np.log10(screen(data.X, data.y).table["p_value"])
    assert (np.log10(screen(data.X.round(5), data.y.round(5)).table["p_value"]) - first).abs().max() < 0.1
    assert np.log10(screen(data.X, data.y, seed=1).table["p_value"])[:3].to_numpy() == pytest.approx(first[:3], rel=0.1)


def test_far_tails_are_right_and_so_is_the_global_p_value(screen):
    random, nulls, strengths, global_p = np.random.default_rng(0), [], [], []
    factors = random.normal(size=(150, 2))
    x = factors @ random.normal(size=(2, 4000)) + (own := random.normal(size=(150, 4000)))
    for noise in random.normal(size=(16, 150)):
        result = screen(x, factors[:, 0] + noise, trunk_steps=10, null_draws=512)
        nulls.append(result.table["p_value"])
        global_p.append(result.p_global)
    assert within_chance(nulls, 1e-3, low=0.8)
    assert within_chance(nulls, 1e-4, low=0.8)
    assert stats.kstest(global_p, "uniform").pvalue > 0.01
    y = own[:, 0] + noise
    strengths = np.log([screen(x, y).table["p_value"][0], stats.pearsonr(own[:, 0], y).pvalue])
    assert 0.7 < strengths[0] / strengths[1] < 1


@pytest.mark.parametrize("size", [10, 1e4])
def test_a_huge_effect_in_few_rows_keeps_its_size_beside_a_typo(size, screen):
    random = np.random.default_rng(0)
    x = np.c_[np.arange(1000) < 10, 5 * random.normal(size=(1000, 200))]
    y = 10 * size * x[:, 0] + 0.1 * x[:, 1] + random.normal(size=1000)
    y[500] = 1e7
    table = screen(x, y).table
    assert table["selected"][:2].all()
    assert table["slope"][0] == pytest.approx(10 * size, rel=0.02)
    assert table["effect"][0] == pytest.approx(10 * size * x[:, 0].std(), rel=0.05)
    assert table["slope"][1] == pytest.approx(0.1, abs=3 * table["slope_se"][1])
    assert table["slope_se"][1] < 0.02


def test_the_slope_and_its_error_are_those_of_robust_least_squares(screen):
    random = np.random.default_rng(0)
    age = random.normal(size=39)
    x = 7 * (age[:, None] + random.normal(size=(39, 3))) + 100
    y = age + 0.2 * x[:, 0] + random.normal(size=39) * (1 + abs(x[:, 0] - 100) / 3)
    result = screen(x, y, condition_on=age, n_factors=0, trunk_steps=1, serial="never")
    held = result.model.design.projector.basis.numpy()
    own, left = np.c_[x[:, 0], y].T - np.c_[x[:, 0], y].T @ held @ held.T
    slope = own @ left / (own @ own)
    assert result.table["slope"][0] == pytest.approx(slope, rel=1e-4)
    sandwich = np.sum((own * (left - slope * own)) ** 2 / (1 - (held**2).sum(1))) ** 0.5 / (own @ own)
    assert result.table["slope_se"][0] == pytest.approx(sandwich, rel=0.05)


@pytest.mark.parametrize("copies", [15, 30])
def test_a_cause_with_close_neighbours_is_no_factor(copies, screen):
    data, random = nfs.simulate_factor_data(400, 500, n_factors=3), np.random.default_rng(1)
    cause = random.normal(size=400)
    x = np.c_[cause, data.X, cause[:, None] + 0.33 * random.normal(size=(400, copies))]
    assert screen(x, cause + random.normal(size=400)).table["p_value"][0] < 1e-10


def test_a_linked_block_of_one_chromosome_is_no_factor(screen):
    random = np.random.default_rng(0)
    x = signal.lfilter([0.2], [1, -0.98], random.normal(size=(400, 900)), axis=1)[:, 100:]
    assert abs(screen(x, x[:, 400] + random.normal(size=400)).selected[0] - 400) < 15


def test_what_the_factors_take_is_shown(screen):
    random = np.random.default_rng(0)
    disease, x = np.arange(60) % 2, random.normal(size=(60, 600))
    x[:, :150] += 2 * disease[:, None]
    result = screen(x, disease)
    best = result.factors.sort_values("p_value").iloc[0]
    assert best["p_value"] < 1e-10
    assert best["share"] > 0.8
    assert max(best["leading"]) < 150
    assert result.selected == []
    assert all(part in repr(result) for part in (best.name, repr(str(best["leading"][0])), "use select"))


def test_a_table_whose_columns_stand_in_for_each_other_says_so(screen):
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    result = screen(x, y, trunk_steps=10, null_draws=512)
    assert result.diagnostics["fit_r2"] > 0.8
    assert result.selected == []
    assert "'worst concave points'" in result.explanation
    assert "Use select" in result.next_step


def test_the_summary_says_whether_the_p_values_look_calibrated(data, result, screen):
    assert "look calibrated" in repr(result)
    assert "look too small" in repr(screen(data.X, data.y, n_factors=0))


@pytest.mark.parametrize("seed", range(3))
def test_one_very_strong_cause_is_one_signal(seed, screen):
    data = nfs.simulate_factor_data(500, 100, effects=["linear"], strength=20, seed=seed)
    table = screen(data.X, data.y, stepwise=True, fdr=0.05).table
    assert table.index[table["independent"]].tolist() == data.active
