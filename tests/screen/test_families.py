"""Cases, classes and censored times: their error rates, and each beside the screen's other features."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import nfs_lightning as nfs
from nfs_lightning.cli import main

QUICK = {"null_draws": 512, "trunk_steps": 5}
FAMILIES = ["binary", "classes", "survival"]


def outcome(family, risk, random):
    """The columns of a response whose log odds or log hazard is `risk`. Among classes, it is that of "b"."""
    if family == "binary":
        return {"y": 1.0 * (random.random(len(risk)) < special.expit(risk - 0.5))}
    if family == "classes":
        return {"y": np.array(list("abc"))[(np.outer(risk, [0, 1, 0]) + random.gumbel(size=(len(risk), 3))).argmax(1)]}
    times, lost = random.exponential(np.exp(-risk)), random.exponential(2, len(risk))
    return {"y": np.minimum(times, lost), "dead": 1.0 * (times < lost)}


def study(family, n=300, d=48, seed=0):
    """x0 and a factor raise the risk."""
    random = np.random.default_rng(seed)
    factor, own = random.standard_normal(n), random.standard_normal((n, d))
    x = pd.DataFrame(own + np.outer(factor, random.standard_normal(d))).add_prefix("x")
    return x.assign(**outcome(family, own[:, 0] + 0.5 * factor, random))


def run(frame, **settings):
    return nfs.screen(frame, "y", **{"event": "dead"} if "dead" in frame else {}, **QUICK | settings)


def assert_level(p_values, low=0.7):
    p_values = np.asarray(p_values)
    assert np.isfinite(p_values).sum() >= 1900
    assert low < np.mean(p_values < 0.05) / 0.05 < 1.3
    assert np.mean(p_values < 0.002) / 0.002 < 2.5


@pytest.mark.parametrize("family", FAMILIES)
def test_a_trend_and_a_curve_are_found_at_the_stated_level(family):
    random = np.random.default_rng(1)
    factor, own = random.standard_normal(400), random.standard_normal((400, 2002))
    x = pd.DataFrame(own + 0.5 * np.outer(factor, random.standard_normal(2002))).add_prefix("x")
    table = run(x.assign(**outcome(family, factor + own[:, 0] + 1.5 * np.cos(1.5 * x["x1"].values), random))).table
    assert table["selected"].iloc[:2].all()
    assert table["shape"].iloc[:2].tolist() == ["trend", "curve"]
    assert_level(table["p_value"].iloc[2:])


def test_rare_variants_keep_their_level_and_their_power_with_one_case_in_a_hundred():
    random = np.random.default_rng(0)
    x = random.binomial(2, 0.01, (2500, 2001))
    y = random.random(2500) < special.expit(-4.8 + 3 * x[:, 0])
    table = nfs.screen(x, y, n_factors=0, **QUICK).table
    assert table["p_value"].iloc[0] < 1e-5
    assert table["slope"].iloc[0] == pytest.approx(3, abs=2 * table["slope_se"].iloc[0])
    assert_level(table["p_value"].iloc[1:], low=0.3)  # most variants have no case among their carriers


@pytest.mark.parametrize("family", FAMILIES)
def test_covariates_gaps_stepwise_groups_and_a_retest_from_a_checkpoint(family, tmp_path):
    frame, random = study(family), np.random.default_rng(1)
    frame["twin"] = frame["x0"] + 0.7 * random.standard_normal(len(frame))
    frame.loc[::7, "x0"], frame["weight"] = np.nan, random.uniform(1, 2, len(frame))
    groups = {"true": ["x0", "x5"], "null": ["x6", "x7"]}
    result = run(frame.drop(columns="twin"), condition_on="x1", weights="weight", groups=groups, stepwise=True)
    assert result.table.index[result.table["independent"]].tolist() == ["x0"]
    assert result.table["n"]["x0"] == frame["x0"].count()
    assert result.groups["selected"].tolist() == [True, False]

    result.save(tmp_path / "model.ckpt")
    again = nfs.retest(tmp_path / "model.ckpt", frame).table
    assert set(again.index) == {*result.table.index, "twin"}  # neither the response, its events nor the weights
    assert again["selected"]["twin"]
    columns = ["p_value", "effect", "slope", "slope_se"]
    pd.testing.assert_frame_equal(again.loc[result.table.index, columns], result.table[columns], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_covariate_takes_away_what_only_follows_it(family):
    frame = study(family)
    frame["x2"] = frame["x0"] + frame["x2"] / 2
    assert run(frame).table["p_value"]["x2"] < 1e-3
    assert run(frame, condition_on="x0").table["p_value"]["x2"] > 0.01


@pytest.mark.parametrize("family", FAMILIES)
def test_clusters_of_near_copies_count_once(family):
    frame = study(family, n=150)
    copies = frame.loc[frame.index.repeat(4)].reset_index(names="person")
    copies.loc[:, "x0":"x47"] += 0.05 * np.random.default_rng(0).standard_normal((600, 48))
    once, clustered = run(frame).table, run(copies, cluster="person").table
    assert clustered["p_value"].idxmin() == "x0"
    assert (clustered["p_value"].iloc[1:] < 0.05).sum() <= 6
    assert (clustered["slope_se"] / once["slope_se"]).median() == pytest.approx(1, abs=0.15)


def relatives(family, seed):
    """Forty families of ten, who share their columns and their risk. Only x0 matters."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((40, 600)).repeat(10, 0) + random.standard_normal((400, 600))
    x[:, 0] = random.standard_normal(400)
    response = outcome(family, x[:, 0] + 2 * random.standard_normal(40).repeat(10), random)
    return pd.DataFrame(x).add_prefix("x").assign(**response).sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_background_allows_for_relatives(family):
    ignored = run(relatives(family, 0), n_factors=2, background="never").table
    assert (ignored["p_value"].iloc[1:] < 0.05).mean() > 0.12
    allowed = pd.concat(run(relatives(family, seed), n_factors=2).table for seed in range(3))
    assert (allowed["p_value"].drop("x0") < 0.05).mean() < 0.075
    assert (allowed["p_value"]["x0"] < 0.01).all()
    assert allowed["selected"]["x0"].any()


@pytest.mark.parametrize(
    ("family", "flags", "changed", "ratio"),
    [
        ("binary", ["--given", "confounders"], "P(y = 1)", "a log odds ratio"),
        ("classes", ["--family", "classes"], "P(class)", "a log odds ratio"),
        ("survival", ["--event", "dead"], "the log hazard", "a log hazard ratio"),
    ],
)
def test_the_command_line_finds_the_cause_and_says_what_its_effect_is(family, flags, changed, ratio, tmp_path, capsys):
    frame = study(family)
    frame["y"] = frame["y"].rank(method="dense") if family == "classes" else frame["y"]
    frame.to_csv(tmp_path / "data.csv", index=False)
    quick = ["--null-draws", "512", "--trunk-steps", "5", "--wandb", "off", "--out", str(tmp_path / "run")]
    assert main(["screen", str(tmp_path / "data.csv"), "--target", "y", *flags, *quick]) == 0
    best = pd.read_csv(tmp_path / "run" / "results.csv").iloc[0]
    assert (best["variable"], best.get("class", 2)) == ("x0", 2)
    assert best["slope"] == pytest.approx(1, abs=0.35)
    assert f"a change in {changed}, and a slope is {ratio}" in " ".join(capsys.readouterr().out.split())
    report = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert f"How {changed} changes along" in report
    assert f"as measured, as {ratio}" in report


def test_effects_on_two_values_are_changes_in_chance_however_they_are_coded():
    frame = study("binary")
    plain, coded = run(frame), run(frame.assign(y=10 * frame["y"] + 5))
    pd.testing.assert_frame_equal(plain.table, coded.table)
    pd.testing.assert_frame_equal(plain.curves, coded.curves)
    assert "P(y = 15)" in repr(coded)
    assert plain.table["effect"]["x0"] == pytest.approx(0.19, abs=0.06)


def test_classes_with_fixed_effects_are_said_to_be_fitted_linearly():
    result = run(study("classes"), absorb=np.arange(300) % 10)
    assert result.wording.fit == "least squares of each class against the rest"
    assert "odds" not in repr(result)
    assert result.table["slope"]["x0"] == pytest.approx(0.19, abs=0.06)


def test_rows_listed_by_class_are_no_time_series():
    frame = study("classes")
    frame.loc[:, "x10":"x30"] += np.outer(frame["y"] == "a", np.linspace(-1, 1, 21))
    listed = run(frame.sort_values("y", ignore_index=True), given="confounders")
    assert not listed.diagnostics["autoregression_order"]
    assert np.log10(listed.table["p_value"] / run(frame, given="confounders").table["p_value"]).abs().max() < 0.05


def test_further_tests_hold_their_level_where_the_factors_nearly_separate_the_cases(screen):
    found = []
    for seed in range(3):
        data = nfs.simulate_factor_data(400, 600, scenario="heavy_tails", seed=seed)
        pairs = data.X.columns.to_numpy().reshape(-1, 2)
        result = screen(data.X, data.y > data.y.quantile(0.85), curvature=True, interact_with="factors", pairs=pairs)
        found.append([result.table["p_curvature"], result.table["p_interaction"], result.pairs["p_value"]])
    for p_values in zip(*found, strict=True):
        assert 0.02 < (pd.concat(p_values) < 0.05).mean() < 0.08


def test_a_background_holds_the_level_for_cases_of_very_unequal_risk(screen):
    simulations = [nfs.simulate_factor_data(400, 2000, scenario="relatives", seed=seed) for seed in range(4)]

    def rejected(background):
        tables = [screen(each.X, each.y > each.y.quantile(0.8), background=background).table for each in simulations]
        return (pd.concat(tables)["p_value"] < 0.05).mean()

    assert 0.03 < rejected("auto") < 0.065 and rejected("never") > 0.075
