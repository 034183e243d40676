from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"


def test_it_prints_what_python_predicts_and_nothing_for_a_row_of_gaps(frame, tmp_path, capsys):
    x, y = frame
    model = nfs.select(x, y, quantile=[0.25, 0.5], condition_on="v2")
    model.save(tmp_path / "model.ckpt")
    x = x.rename("s{}".format).rename_axis("id")
    x.loc["s0", ["v0", "v1", "v2"]] = x.loc["s1", ["v0", "v1"]] = np.nan
    x.to_csv(tmp_path / "new.csv")
    assert main(["predict", str(tmp_path / "model.ckpt"), str(tmp_path / "new.csv")]) == 0
    printed = pd.read_csv(StringIO(capsys.readouterr().out), index_col="id")
    assert printed.columns.tolist() == ["quantile_0.25", "quantile_0.5"]
    assert printed.index[printed.isna().any(axis=1)].tolist() == ["s0"]
    assert printed.to_numpy() == pytest.approx(model.predict(x), nan_ok=True)


def test_a_forecast_with_own_lags_reaches_the_last_row(frame, tmp_path, capsys):
    x, y = frame
    data, checkpoint = tmp_path / "series.csv", tmp_path / "model.ckpt"
    x.assign(y=y.shift(1).fillna(0)).set_axis(pd.date_range("2000", periods=150, freq="MS", name="date")).to_csv(data)
    nfs.select(data, "y", lead=1, lags=2).save(checkpoint)
    assert main(["predict", str(checkpoint), str(data), "--target=y", "--lead=1", "--lags=2"]) == 0
    assert pd.read_csv(StringIO(capsys.readouterr().out))["quantile_0.5"].corr(y) > 0.8


def test_a_screen_is_refused(capsys):
    assert main(["predict", str(CHECKPOINTS / "screen-v1.ckpt"), str(CHECKPOINTS / "example_variables.csv")]) == 2
    assert "needs one from select" in capsys.readouterr().err


def test_a_model_of_format_1_opens_whole(tmp_path):
    model = nfs.load(CHECKPOINTS / "select-v1.ckpt")
    assert model.selected and model.intervals.empty and model.held_out.empty
    assert np.isfinite(model.predict(np.ones((1, len(model.table))))).all()
    model.report(tmp_path / "report.html")
    model.save(tmp_path / "again.ckpt")
    assert nfs.load(tmp_path / "again.ckpt").table.equals(model.table)
