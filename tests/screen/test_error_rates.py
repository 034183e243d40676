import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.data.simulators import SCENARIOS

P_COLUMNS = ["p_value", "p_fixed", "p_sup", "p_square"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_nulls_hold_their_level_while_a_real_effect_is_found(scenario, screen):
    tables = []
    # One autoregression, or one fit to twenty cases, makes a whole data set run hot or cold, by a third of the level.
    for seed in range(6 if scenario in ("serial", "rare_binary") else 2):
        data = nfs.simulate_factor_data(400, 1500, effects=["linear"], strength=1.2, scenario=scenario, seed=seed)
        tables.append(screen(data.X, data.y, cluster=data.clusters, null_draws=4096).table)
    nulls = pd.concat([table[1:] for table in tables])[P_COLUMNS]
    assert (nulls < 0.05).mean().between(0.03, 0.07).all()
    assert ((nulls < 0.001).sum() <= 5 * len(tables)).all()
    # A count with mean e^-1.5 shows 5% of its latent own part, so its z is near 2.8 and one p-value proves little.
    # Two null p-values have a product below 1e-6 with chance 1e-6 · (1 + log 1e6) = 1.5e-5.
    assert np.prod([table["p_value"].iloc[0] for table in tables[:2]]) < 1e-6


def test_serial_correlation_is_found_and_matters(screen):
    data = nfs.simulate_factor_data(500, 300, scenario="serial")
    corrected, ignored = (
        screen(data.X, data.y, serial=serial, n_factors=6, background="never") for serial in ("auto", "never")
    )
    assert corrected.diagnostics["autoregression_order"] >= 1
    assert (corrected.table["p_value"] < 0.05).mean() < 0.1 < 0.2 < (ignored.table["p_value"] < 0.05).mean()


def test_random_walks_are_refused_and_their_differences_are_not(data, screen):
    with pytest.raises(nfs.InputError, match="random walks"):
        screen(data.X.cumsum(), data.y.cumsum())
    assert "linear_0" in screen(data.X.cumsum().diff(), data.y.cumsum().diff()).selected


def test_one_wild_response_is_clipped_and_counted(data, screen):
    y = data.y.mask(data.y.index == 7, 1e6)
    clipped = screen(data.X, y)
    assert clipped.table["selected"]["linear_0"]
    assert any("1 wild value" in note for note in clipped.notes)
    assert screen(data.X, y, clip_outliers=False).selected == []


def test_each_shape_is_found_and_named(result):
    assert result.table["shape"][:3].tolist() == ["trend", "curve", "interaction"]
    assert set(result.selected[:3]) == {"linear_0", "quadratic_1", "interaction_2"}
    assert result.p_global < 1e-4


@pytest.mark.parametrize("scenario", ["gaussian", "skewed"])
def test_the_interval_for_the_effect_covers_it(scenario, screen):
    """A hundred variables have a real effect, and the rest none."""
    real, null = [], []
    for seed in range(8):
        data = nfs.simulate_factor_data(1000, 600, scenario=scenario, n_factors=2, seed=seed)
        truth = np.r_[np.resize([0.2, -0.2], 100), np.zeros(500)]
        table = screen(data.X, data.y + data.own_parts @ truth, null_draws=512, n_factors=2).table
        covered = ((table["effect"] - truth).abs() < 1.96 * table["effect_se"]).to_numpy()
        real.append(covered[:100])
        null.append(covered[100:])
    assert 0.93 <= np.mean(real) <= 0.97
    assert 0.93 <= np.mean(null) <= 0.97


def test_covariates_alone_can_be_the_conditioning_set(screen):
    random = np.random.default_rng(0)
    known = pd.DataFrame({"age": random.normal(size=400), "site": random.choice(["north", "south", "east"], 400)})
    shift = (known["age"] + 2 * (known["site"] == "north")).to_numpy()
    x = shift[:, None] + random.normal(size=(400, 600))
    result = screen(x, np.sin(shift) + x[:, 0] + random.normal(size=400), condition_on=known, n_factors=0)
    assert result.selected[0] == 0
    assert 0.02 < (result.table["p_value"] < 0.05).mean() < 0.085


def test_deep_heads_are_calibrated_where_the_literal_recipe_is_not(screen):
    data = nfs.simulate_factor_data(300, 400, effects=["linear"], strength=0.8, n_factors=2)
    deep = screen(data.X, data.y, head="deep", null_draws=512).table
    literal = screen(data.X.iloc[:, :100], data.y, head="deep", trunk=False, calibration="asymptotic").table
    assert deep["p_sup"].iloc[0] < 1e-3
    assert (deep[P_COLUMNS][1:] < 0.05).mean().between(0.015, 0.095).all()
    assert (literal["p_sup"][1:] < 0.05).mean() > 0.2


def test_a_cross_validated_bandwidth_follows_the_effect_and_is_used(data, screen):
    wavy = data.y + 3 * np.sin(2.5 * data.own_parts[:, 5:8]).sum(1)
    tuned, noise = (screen(data.X, y, bandwidth="cv") for y in (wavy, np.random.default_rng(0).normal(size=300)))
    assert tuned.diagnostics["bandwidth"] < noise.diagnostics["bandwidth"]
    pd.testing.assert_frame_equal(tuned.table, screen(data.X, wavy, bandwidth=tuned.diagnostics["bandwidth"]).table)
