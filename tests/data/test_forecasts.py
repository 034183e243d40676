"""Leads, horizons, lags and windows of dates."""

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

N = 120
MONTHS = pd.date_range("2000-01-01", periods=N, freq="MS", name="date")
SERIES = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 4)), MONTHS, ["y", "a", "b", "c"])
Y = SERIES["y"]
QUICK = {"null_draws": 1024, "accelerator": "cpu"}


def read(frame, **options):
    return as_dataset(frame, reading=ReadingSettings(target="y", **options))


def mean_ahead(y, lead, horizon):
    return y.rolling(horizon).mean().shift(1 - lead - horizon)


@pytest.mark.parametrize(("lead", "horizon", "lags"), [(1, 12, [0, 1]), (0, 3, [1, 2]), (2, 1, [0, 1]), (0, 1, [1, 2])])
def test_the_response_looks_ahead_and_the_lags_look_back(lead, horizon, lags):
    dataset = read(SERIES.sample(frac=1, random_state=0), lead=lead, horizon=horizon, lags=2)
    np.testing.assert_allclose(dataset.responses["y"], mean_ahead(Y, lead, horizon))
    assert list(dataset.covariates) == [f"y (lag {lag})" for lag in lags]
    np.testing.assert_array_equal(dataset.covariates.T, [Y.shift(lag) for lag in lags])


def test_a_target_among_the_covariates_is_not_held_twice():
    assert list(read(SERIES, lead=1, lags=2, condition_on="y").covariates) == ["y", "y (lag 1)"]
    with pytest.raises(InputError, match="both a target and a covariate"):
        read(SERIES, horizon=3, condition_on="y")


@pytest.mark.parametrize(
    "dates",
    [
        *(pd.date_range("1990-01-01", periods=N, freq=each) for each in ("MS", "BME", "QE", "YS", "W", "D", "h")),
        pd.date_range("2020-01-20", periods=N, tz="Europe/London"),
        np.arange(1900, 1900 + N),
        (1990 + np.arange(N) / 12).round(3),
    ],
)
def test_a_missing_period_is_a_gap(dates):
    frame, kept = SERIES.reset_index(drop=True).assign(date=dates), np.arange(N) != 50
    dataset, y = read(frame[kept].reset_index(drop=True), lead=2, lags=2), frame["y"].where(kept)
    np.testing.assert_array_equal(dataset.responses["y"], y.shift(-2)[kept])
    np.testing.assert_array_equal(dataset.covariates["y (lag 1)"], y.shift(1)[kept])
    assert any("skip 1 period" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "dates",
    [pd.bdate_range("2020-01-01", periods=N + 1).delete(30), 1990.01 + np.arange(N) // 12 + np.arange(N) % 12 / 100],
)
def test_trading_days_and_uneven_dates_count_as_one_step_each(dates):
    frame = SERIES.reset_index(drop=True).assign(date=dates)
    np.testing.assert_array_equal(read(frame, lead=1).responses["y"], Y.shift(-1))


@pytest.mark.parametrize("indexed", [False, True])
def test_a_panel_keeps_to_its_units(indexed):
    full = SERIES.reset_index(drop=True).assign(firm=np.arange(N) // 10, year=2000 + np.arange(N) % 10)
    expected = full["y"].mask(full.index == 14).groupby(full["firm"]).transform(mean_ahead, 1, 2)
    panel = full.drop(14).sample(frac=1, random_state=0)
    dataset = read(panel.set_index(["firm", "year"]) if indexed else panel, lead=1, horizon=2)
    np.testing.assert_allclose(dataset.responses["y"], expected[panel.index])
    np.testing.assert_array_equal(dataset.clusters, panel[["firm"]])


def test_a_window_sees_nothing_outside_itself(tmp_path):
    SERIES.to_csv(path := tmp_path / "data.csv")
    options, inside = {"since": "2001Q2", "until": 2007, "lead": 1, "horizon": 3, "lags": 2}, SERIES["2001-04":"2007"]
    dataset, frame = read(path, **options), read_table(path, target="y", **options)
    for found in pd.concat([dataset.responses, dataset.covariates], axis=1), frame:
        np.testing.assert_allclose(found["y"], mean_ahead(inside["y"], 1, 3))
        np.testing.assert_allclose(found["y (lag 1)"], inside["y"].shift(1))
    later = read_columns(path, ReadingSettings(**options))[0]
    assert list(dataset.candidates.ids) == list(frame.index) == list(later.ids) == list(inside.index)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (SERIES, {"since": "2030"}, "No row is dated since 2030"),
        (SERIES, {"until": "1/2/2003"}, "a date like"),
        (SERIES.reset_index(drop=True), {"since": "2003"}, "column of dates"),
        (SERIES, {"lead": 1, "horizon": 10**9}, "the data have 120"),
        (SERIES[:0], {"lead": 1}, "the data have 0"),
        (SERIES, {"absorb": "y"}, "both a target and a covariate"),
        (SERIES.assign(y=list("abc") * 40), {"horizon": 2}, "numbers or two levels"),
    ],
)
def test_bad_forecasts_name_the_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        read(frame, **options)


def test_a_forecast_survives_a_checkpoint_and_a_retest(tmp_path):
    frame = SERIES.drop(MONTHS[50])
    result = nfs.screen(frame, "y", lead=2, horizon=3, lags=2, given="factors", **QUICK)
    result.save(path := tmp_path / "model.ckpt")
    for new in frame, frame.reset_index(drop=True):
        np.testing.assert_allclose(nfs.retest(path, new).table["p_value"], result.table["p_value"], rtol=1e-3)
    with pytest.raises(InputError, match="Column 'y' differs"):
        nfs.retest(path, frame[::-1].reset_index(drop=True))


def test_select_forecasts_alike_from_python_and_the_command_line(tmp_path):
    frame = SERIES.assign(y=3 * SERIES["a"].shift(1) + Y)
    frame.to_csv(path := tmp_path / "data.csv")
    flags = ["--target=y", "--lead=1", "--lags=2", "--since=2001", "--wandb=off", f"--out={tmp_path / 'run'}"]
    assert main(["select", str(path), *flags]) == 0
    expected = nfs.select(frame["2001":], "y", lead=1, lags=2)
    assert expected.selected == ["a"]
    pd.testing.assert_frame_equal(nfs.load(tmp_path / "run/model.ckpt").coefficients, expected.coefficients)
