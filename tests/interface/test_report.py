"""What the report says. test_report_in_browser.py has how it looks and responds."""

import html
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.cli.stability import SUBSAMPLES, default_subsamples
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.inference.multiplicity import adjust
from nfs_lightning.reporting.spreadsheet import as_csv
from nfs_lightning.screening.families.family_choice import FAMILIES
from nfs_lightning.screening.presentation.wording import WORDINGS
from nfs_lightning.selection.goodness import fit_losses
from nfs_lightning.selection.refit import Model, Refit
from nfs_lightning.selection.terms import NUMERIC

ROOT = Path(__file__).parents[2]
FORMAT_1 = sorted([*ROOT.glob("tests/screen/format_1/*.ckpt"), *ROOT.glob("checkpoints/*-v1.ckpt")])
pytestmark = pytest.mark.usefixtures("no_plots")


def text_of(result):
    result.report("report.html")
    page = re.sub("<(script|style).*?</\\1>|<.*?>", " ", Path("report.html").read_text("utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(page).split())


def test_a_screens_report_leads_with_findings_and_covers_the_extensions(screened):
    text = text_of(screened)
    parts = ["tell us more about y", "independent y rises with it", "p_curvature", "Groups", "Pairs", "Methods"]
    assert sorted(parts, key=text.index) == parts
    assert f"{screened.p_global:.2g}" in text
    assert all(note in text for note in screened.notes)


def test_a_selections_report_has_its_coefficients_and_frequencies(selected):
    cells = [f"{value:.3g}" for value in selected.coefficients.loc["linear_0"]]
    assert " ".join(["linear_0", *cells, "100%"]) in text_of(selected)


@pytest.mark.filterwarnings("error")
def test_reports_of_nothing(frame, screened):
    noise = np.random.default_rng(0).normal(size=len(frame))
    assert "None of 49 variables" in text_of(nfs.select(frame, noise))
    untestable = nfs.retest(screened, frame[["x2"]] * 0)
    assert "None of 0 variables" in text_of(untestable)
    assert "1 constant" in repr(untestable)


def test_a_report_of_quantiles_text_and_few_columns(frame, quick):
    few = frame.iloc[:, :6].assign(kind=np.array(list("abc"))[np.arange(200) % 3])
    few["y"] += 6 * (few["kind"] == "b")
    text = text_of(nfs.screen(few, "y", quantile=(0.3, 0.7), **quick))
    assert all(
        part in text for part in ("quantile 0.3, 0.7", "y differs between its levels", "all the other variables")
    )


def test_no_direction_is_claimed_from_an_unclear_slope(screened):
    assert "rises" not in text_of(replace(screened, table=screened.table.assign(effect_se=100.0)))


def test_the_error_rate_is_promised_only_where_the_verdict_allows(screened, long_result):
    text = text_of(screened)
    parts = [screened.verdict, "up to 10% of the selected", screened.explanation, screened.next_step, "Strongest"]
    assert sorted(parts, key=text.index) == parts
    inflated = replace(long_result, table=long_result.table.assign(p_value=long_result.table["p_value"] ** 3))
    text = text_of(inflated)
    assert f"inflation {inflated.diagnostics['inflation']:.2f}" in text[: text.index("Next step")]
    assert "may be more false findings" in text
    assert "up to 10%" not in text
    assert "rely only on findings that remain" in inflated.next_step


@pytest.mark.parametrize("form", ["number", "classes", "quantile"])
def test_the_factors_shares_are_parts_of_what_is_explained(quick, form):
    """On few rows the null model's many terms cost it more than the one factor that matters gives."""
    data = nfs.simulate_factor_data(80, 60, effects=[], n_factors=6)
    y = data.factors[:, 0] + np.random.default_rng(0).normal(scale=1.3, size=80)
    y = pd.qcut(y, 3, labels=list("abc")) if form == "classes" else y
    result = nfs.screen(data.X, y, quantile=0.5 if form == "quantile" else (), **quick)
    whole, *parts = map(int, re.findall(r"(\d+)%", result.explanation))
    assert result.factors["share"].min() >= 0
    assert 0 < round(100 * result.factors["share"].sum()) <= whole
    assert all(part <= whole for part in parts)


def test_the_methods_say_what_was_done(screened):
    data = nfs.simulate_factor_data(200, 40, effects=["linear"], n_factors=1)
    covariates = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 6)), columns=list("abcdef"))
    options = {"condition_on": covariates, "interact_with": "a", "null_draws": 512, "trunk_steps": 10}
    serial = nfs.screen(data.X, data.y.rolling(3, min_periods=1).mean(), lead=1, serial="always", **options)
    order = serial.diagnostics["autoregression_order"]
    parts = ["'a', 'b', 'c', 'd', 'e', 'f'", "1 row later", f"autoregression of order {order}", "interaction with a"]
    assert all(part in serial.methods for part in parts)
    assert " ".join(serial.methods.split()) in text_of(serial)
    related = nfs.screen(data.X, data.y > 0, background="always", **options)
    assert all(part in related.methods for part in ("logistic regression", "the background"))
    assert all(part in screened.methods for part in ("Independent signals", "curvature", "2 groups", "1 pair"))
    assert not any(part in screened.methods for part in ("autoregression", "interaction with", "logistic"))


def test_the_findings_of_classes_name_their_class_and_all_that_was_held_fixed(frame, quick):
    classes = pd.qcut(frame["y"], 3, labels=["low", "middle", "high"])
    result = nfs.screen(frame.drop(columns="y"), classes, condition_on="x2", **quick)
    best, text = result.top.iloc[0], text_of(result)
    assert re.search(rf"{best['variable']} P\({best['class']}\) (rises|falls) with it .*? {best['slope']:.2g} ", text)
    assert "Log odds ratio per unit" in text
    assert re.search(r"any class of y, given \d factors? and 'x2'\.", text)
    assert result.plots()["effects"]().charts[0].y_label == f"effect on P({best['class']})"


def test_many_responses_are_named_and_so_are_their_covariates(frame):
    result = nfs.screen_many(frame, ["y", "x9"], condition_on="x2", trunk_steps=10)
    assert "and 'x2'." in result.methods
    assert result.plots()["responses"]().charts[0].names[0][0] == "y"


def test_every_family_has_its_wording():
    assert WORDINGS.keys() >= FAMILIES.keys()


def test_further_tests_have_q_values_over_all_variables_after_a_join_too(frame, quick):
    first = nfs.screen(frame.iloc[:, :40], "y", curvature=True, interact_with="factors", **quick)
    for result in first, first.join(nfs.retest(first, frame.iloc[:, 40:])):
        for test in "curvature", "interaction":
            table = result.table
            np.testing.assert_array_equal(table[f"q_{test}"], adjust(table[f"p_{test}"].to_numpy()))
            assert table.columns.get_loc(f"q_{test}") == table.columns.get_loc(f"p_{test}") + 1
    assert f"{(table['q_curvature'] <= 0.1).sum()} variables showed curvature" in text_of(result)


def test_each_finding_of_a_stepwise_screen_is_explained(screened):
    table = screened.table.copy()
    table.loc[["x2", "x3"], ["p_value", "selected"]] = 1e-4, True
    table.loc["x2", "accounted_by"], table.loc["linear_0", "p_independent"] = "linear_0", 1.2e-34
    result = replace(screened, table=table)
    assert "x3" in result.unexplained
    assert not {"x2", "linear_0"} & set(result.unexplained)
    text = text_of(result)
    assert all(part in text for part in ("x2 follows linear_0", "x3 no signal accounts for it", "1.2e-34"))


def test_a_union_of_models_says_which_quantile_chose_what():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.uniform(size=(600, 10))).rename(columns="v{}".format)
    result = nfs.select(x, 3 * x["v0"] + 3 * x["v1"] * rng.normal(size=600), quantile=(0.5, 0.9), splits=1)
    assert result.by_quantile["chose"].tolist() == [("v0",), ("v0", "v1")]
    share = 1 - result.held_out["loss"][1] / result.held_out["covariates_only"][1]
    text = text_of(result)
    assert re.search(rf"0.9 v0, v1 (\d+% )?{share:.0%}", text)
    assert "improves the fit beyond the others" not in text
    assert "Stability was not measured" in text


def test_the_fit_is_the_check_loss_of_the_models_own_predictions(frame):
    dataset, result = as_dataset(frame, "y", condition_on="x2"), nfs.select(frame, "y", condition_on="x2", quantile=0.3)
    members = dataset.candidates.names.get_indexer(result.selected)
    model = Model(dataset, "y", members, np.full(len(members), NUMERIC), result.diagnostics["bandwidth"], "gaussian")
    fit = fit_losses(Refit.of(model, np.arange(len(frame))), 1, [0.3])
    residual = frame["y"] - result.predict(frame)
    assert fit["loss"][0] == pytest.approx((residual * (0.3 - (residual < 0))).mean())
    assert fit["covariates_only"][0] > 1.2 * fit["loss"][0]
    assert f"{1 - fit['loss'][0] / fit['covariates_only'][0]:.0%} The whole model" in text_of(replace(result, fit=fit))


def test_an_unstable_model_is_called_so(selected):
    assert not selected.is_unstable
    assert "Other rows would likely" in text_of(replace(selected, table=selected.table.assign(frequency=0.2)))


def test_the_command_line_measures_stability_unless_told_how(run, data_file):
    for folder, flags, count in ("default", [], SUBSAMPLES), ("given", ["--subsamples=3"], 3):
        assert f"most of {count} subsamples" in run("select", data_file, "--target=y", f"--out={folder}", *flags).out
        assert "frequency" in pd.read_csv(f"{folder}/results.csv")
    assert "not measured" in run("select", data_file, "--target=y", "--subsamples=0").out
    assert "on these rows" in Path("default/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("shape", "covariates", "quantile", "measures"),
    [
        ((400, 6000), 0, 0.5, True),
        ((400, 6000), 0, (0.3, 0.7), False),
        ((1500, 1500), 0, 0.5, False),
        ((30_000, 5), 0, 0.5, False),
        ((22, 50), 0, 0.5, False),
        ((200, 50), 10, 0.5, True),
        ((200, 50), 10, 0.05, False),
    ],
)
def test_the_size_of_the_data_decides_on_stability(shape, covariates, quantile, measures):
    values = np.random.default_rng(0).normal(size=(shape[0], 1 + covariates))
    dataset = as_dataset(np.zeros(shape), values[:, 0], condition_on=values[:, 1:] if covariates else None)
    assert default_subsamples(dataset, nfs.SelectSettings(quantile=quantile)) == SUBSAMPLES * measures


@pytest.mark.parametrize("path", FORMAT_1, ids=lambda path: path.stem)
def test_a_format_1_checkpoint_gives_a_report(path):
    result = nfs.load(path)
    text = text_of(result)
    assert all(str(name) in text for name in result.top["variable"])
    assert " ".join(result.methods.split()) in text


def test_the_name_of_an_annotation_stays_text_in_a_spreadsheet():
    assert as_csv(pd.DataFrame({"=1+1": ["@a"], 7: ["b"]})).decode().split() == ["'=1+1,7", "'@a,b"]
