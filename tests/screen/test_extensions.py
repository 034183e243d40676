from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.screening.factors.given import GivenOthers
from nfs_lightning.screening.families.family import Mean
from nfs_lightning.screening.learning.narrowed_trunks import narrowed_trunks
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk


def rejected(p_values):
    return np.mean(np.asarray(p_values) < 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_stepwise_keeps_the_signals_and_assigns_their_neighbours(seed, screen):
    effects = ["linear", "quadratic", "saturating"]
    data = nfs.simulate_factor_data(500, 200, effects=effects, strength=0.7, neighbours=8, seed=seed)
    table = screen(data.X, data.y, stepwise=True).table
    assert table["independent"][:3].all()
    assert table["independent"].sum() <= 4
    linked = table[table["selected"] & table.index.str.startswith("near_")]
    assert len(linked) >= 8
    assert all(name.startswith(f"near_{signal}") for name, signal in linked["accounted_by"].items())


def test_stepwise_drops_a_proxy_for_two_signals(screen):
    data, random = nfs.simulate_factor_data(800, 100, n_factors=1), np.random.default_rng(1)
    total = data.own_parts[:, :2].sum(1)
    x = data.X.assign(proxy=total + 0.6 * random.normal(size=800))
    result = screen(x, data.y + total, stepwise=True, fdr=0.01)  # the chance of any further signal
    assert result.selected[0] == "proxy"
    assert result.table.index[result.table["independent"]].tolist() == ["x0", "x1"]


def test_the_median_keeps_its_power_and_level_under_cauchy_noise(screen):
    data = nfs.simulate_factor_data(600, 1000, effects=["linear"], strength=1, n_factors=2)
    table = screen(data.X, data.y + np.random.default_rng(1).standard_cauchy(600), quantile=0.5, null_draws=4096).table
    assert table["p_value"].iloc[0] < 1e-6
    assert table["effect"].iloc[0] == pytest.approx(1, abs=0.3)
    assert 0.03 < rejected(table["p_value"][1:]) < 0.07


def test_outer_quantiles_find_a_variable_that_only_changes_the_spread(screen):
    data = nfs.simulate_factor_data(1000, 200, n_factors=2)
    y = data.y + 2 * np.exp(0.5 * data.own_parts[:, 0]) * np.random.default_rng(1).normal(size=1000)
    first = screen(data.X, y, quantile=(0.1, 0.5, 0.9)).table.iloc[0]
    assert max(first["p_value"], first["p_q0.1"], first["p_q0.9"]) < 1e-4
    assert min(first["p_q0.5"], screen(data.X, y).table["p_value"].iloc[0]) > 0.005


def test_a_group_of_small_effects_is_found_and_null_groups_hold_their_level(screen):
    data, random = nfs.simulate_factor_data(500, 600, n_factors=2), np.random.default_rng(1)
    nulls = {k: random.choice(data.X.columns[25:], random.integers(1, 12), replace=False) for k in range(600)}
    groups = {"pathway": [*data.X.columns[:25], "absent"], "unknown": ["absent"], **nulls}
    table = screen(data.X, data.y + 0.08 * data.own_parts[:, :25].sum(1), groups=groups, null_draws=4096).groups
    assert table.loc["pathway", ["size", "selected"]].tolist() == [25, True]
    assert np.isnan(table.loc["unknown", "p_value"])
    assert 0.02 < rejected(table["p_value"].iloc[2:]) < 0.085


def test_a_text_variable_is_tested_as_the_group_of_its_levels(data, screen):
    text = pd.DataFrame(np.random.default_rng(1).choice(list("abcde"), (300, 200))).add_prefix("text")
    table = screen(pd.concat([data.X, text], axis=1), data.y + 2 * text["text0"].isin(["b", "d"])).table.loc[
        text.columns
    ]
    assert table["selected"].iloc[0]
    assert (table["shape"] == "levels").all()
    assert table["effect"].isna().all()
    assert rejected(table["p_value"][1:]) < 0.1


def test_higher_order_tests_hold_their_level_beside_real_main_effects(screen):
    effects, tables = ["linear", "quadratic", "interaction"], []
    for seed in range(6):
        data = nfs.simulate_factor_data(500, 300, effects=effects, strength=0.6, neighbours=12, n_factors=3, seed=seed)
        tables.append(screen(data.X, data.y, curvature=True, interact_with="factors").table)
    table = pd.concat(tables)
    assert table.loc["quadratic_1", "p_curvature"].max() < 1e-3
    assert table.loc["interaction_2", "p_interaction"].max() < 1e-3
    assert rejected(table["p_curvature"].filter(regex="linear|interaction")) < 0.12
    assert rejected(table["p_interaction"].filter(regex="linear|quadratic")) < 0.12


def test_curvature_is_found_in_a_variable_that_is_mostly_the_factors(screen):
    """Such a wave is hardly a function of the own part."""
    effects = ["wave", "linear"] * 3
    data = nfs.simulate_factor_data(800, 200, effects=effects, strength=0.7, measured=True, factor_share=0.8)
    p_values = screen(data.X, data.y, curvature=True).table["p_curvature"]
    assert p_values.filter(like="wave").max() < 1e-4 and p_values.filter(like="linear").min() > 0.005


def test_a_curve_in_the_raw_variable_is_no_interaction_and_a_skewed_line_is_no_curve(screen):
    data = nfs.simulate_factor_data(800, 200, scenario="skewed", n_factors=2)
    site = pd.Series(np.random.default_rng(1).choice(["north", "south"], 800), name="site")
    y = data.y + 0.3 * data.X["x0"] ** 2 + data.X["x1"] + data.X["x2"] * (site == "north")
    table = screen(data.X, y, condition_on=site, curvature=True, interact_with=["factors", "site"]).table
    assert table["selected"][:3].all()
    assert min(table["p_interaction"]["x0"], table["p_curvature"]["x1"]) > 0.005
    assert table["p_interaction"]["x2"] < 1e-3


def test_pairs_find_a_product_and_not_a_sum(screen):
    data = nfs.simulate_factor_data(600, 200, effects=["linear", "linear", "quadratic"], strength=0.7, n_factors=2)
    y = data.y + 0.6 * data.own_parts[:, 0] * data.own_parts[:, 1]
    pairs = screen(data.X, y, top_pairs=3, pairs=list(combinations(data.X.columns[2:28], 2))).pairs
    best = pairs.sort_values("p_value").iloc[0]
    assert ({best["first"], best["second"]}, best["selected"]) == ({"linear_0", "linear_1"}, True)
    assert 0.015 < rejected(pairs["p_value"]) < 0.095


def test_few_variables_are_each_tested_given_all_the_others(screen):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(500, 6)) + 1.5 * random.normal(size=(500, 1)), columns=list("abcdef"))
    x["f"] = 0.3 * x["a"] ** 2 + random.normal(size=500)
    y = 0.3 * x["a"] ** 2 + x["b"] + random.normal(size=500)
    x.loc[::5, "b"] = np.nan
    result = screen(x, y, fdr=0.02)
    assert set(result.selected) == {"a", "b"}
    assert any("all the other variables" in note for note in result.notes)


def test_a_narrowed_trunk_is_blind_to_its_variable_and_to_the_trunks_beside_it():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(600, 3)), columns=list("abc"))
    curve = np.cos(2 * x["a"])
    data = nfs.DiversifiedFactorDataModule(x, curve + 0.3 * random.normal(size=600), n_factors=0)
    whole = GivenOthers().design(data.design, data.candidates)
    designs, fitting = [whole.without([name]) for name in x], (Mean(whole.response), NeuralTrunk())
    together = [trunk.predictions for trunk in narrowed_trunks(whole, designs, *fitting)]
    blind, *seeing = (1 - np.var(curve - predictions.numpy()) / np.var(curve) for predictions in together)
    assert blind < 0.01 and min(seeing) > 0.8
    (alone,) = narrowed_trunks(whole, designs[1:2], *fitting)
    np.testing.assert_allclose(alone.predictions, together[1], atol=1e-3)


def test_clusters_matter(screen):
    data = nfs.simulate_factor_data(400, 800, scenario="clustered")
    order = np.random.default_rng(0).permutation(400)
    x, y = data.X.to_numpy()[order], data.y.to_numpy()[order]
    ignored, corrected = (
        screen(x, y, cluster=labels, background="never").table["p_value"] for labels in (None, data.clusters[order])
    )
    assert 0.025 < rejected(corrected) < 0.075 < rejected(ignored)


def test_the_global_p_value_holds_its_level(screen):
    data = nfs.simulate_factor_data(300, 2000, n_factors=2)
    result = screen(data.X, data.y, null_draws=4096)
    parts = [replace(result, table=result.table[start : start + 10]).p_global for start in range(0, 2000, 10)]
    assert 0.015 <= rejected(parts) <= 0.09


def test_annotations_join_the_table_and_take_no_name_of_its_own(data, screen):
    known = pd.DataFrame({"class": "kinase", "n": 7, "band": "p13"}, data.X.columns)
    table = screen(data.X, data.y, annotations=known).table
    assert table.iloc[0][["class_annotation", "n_annotation", "band", "n"]].tolist() == ["kinase", 7, "p13", 300]


def test_a_checkpoint_holds_its_own_response_alone(data, screen):
    frame = data.X.assign(first=data.y, second=-data.y)
    first = screen(frame, ["first", "second"])["first"]
    assert list(first.model.origin.known) == ["first"]
    assert list(nfs.retest(first, frame.iloc[:, -3:]).table.index) == [data.X.columns[-1]]
