"""Intervals, the held-out loss, and the splits behind them."""

import numpy as np
import pandas as pd
import pytest
import torch

import nfs_lightning as nfs
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.selection.inflation import Rows
from nfs_lightning.selection.sample import Sample
from nfs_lightning.selection.splitting import Splitter


@pytest.mark.parametrize("clustered", [False, True])
def test_intervals_cover(clustered):
    rng, group, covered = np.random.default_rng(0), np.arange(300) // 5, []
    for _ in range(25):
        values = rng.standard_normal((300, 9)) + clustered * rng.standard_normal((60, 9))[group]
        x, noise = values[:, 1:], values[:, 0]
        intervals = nfs.select(x, x.sum(1) + noise, cluster=group if clustered else None, splits=2).intervals
        covered += ((intervals["low"] < 1) & (intervals["high"] > 1)).tolist()
    assert len(covered) == 200
    assert 0.92 <= np.mean(covered) <= 0.98


def test_most_variables_chosen_by_luck_have_intervals_that_reach_zero():
    rng = np.random.default_rng(1)
    results = [
        nfs.select(rng.standard_normal((120, 200)), rng.standard_normal(120), alpha=0.7, splits=5) for _ in range(20)
    ]
    intervals = pd.concat([result.intervals for result in results if result.selected])
    assert len(intervals) >= 6
    assert ((intervals["low"] < 0) & (intervals["high"] > 0)).mean() > 0.5
    assert np.mean([result.held_out.eval("loss / covariates_only") for result in results]) > 1


def test_the_held_out_loss_is_near_that_of_the_noise_and_is_saved_and_reported(tmp_path):
    rng = np.random.default_rng(2)
    x = pd.DataFrame(rng.standard_normal((1000, 10))).add_prefix("v")
    y = 10 * (x["v0"] + 5 * x["v1"] + rng.standard_normal(1000))
    nfs.select(x, y, condition_on="v1", quantile=[0.5, 0.8], splits=2).save(tmp_path / "model.ckpt")
    result = nfs.load(tmp_path / "model.ckpt")
    normal_losses = np.outer([3.99, 2.80], [1, 2**0.5])
    assert result.held_out[["loss", "covariates_only"]].to_numpy() == pytest.approx(normal_losses, rel=0.07)
    assert result.intervals[["term", "quantile", "halves"]].to_numpy().tolist() == [["v0", 0.5, 1], ["v0", 0.8, 1]]
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "{low:.3g} to {high:.3g}".format(**result.intervals.iloc[1]) in page
    assert f"{result.held_out['covariates_only'][1]:.3g}" in page


@pytest.mark.parametrize("sign", [1, -1])
def test_the_display_shows_the_limits(frame, sign):
    x, y = frame
    result = nfs.select(x, y.to_numpy()[::sign], splits=1)
    assert sorted(result.top["low"]) == sorted(result.intervals["low"])
    assert "held-out rows" in repr(result)


def test_a_time_series_with_nothing_selected_has_no_intervals():
    rng = np.random.default_rng(3)
    result = nfs.select(rng.standard_normal((200, 5)).cumsum(0), rng.standard_normal(200), splits=1)
    assert result.intervals.empty
    assert result.held_out["loss"].equals(result.held_out["covariates_only"])


def halves(serial=False, **structure):
    dataset = as_dataset(*np.split(np.random.default_rng(0).standard_normal((240, 3)), [2], axis=1), **structure)
    sample = Sample.of(dataset, dataset.responses.columns[0], np.arange(240), torch.device("cpu"))
    return Splitter(Rows(sample, serial), np.random.default_rng(0)).draw(0.5)


def test_halves_share_no_cluster_and_cut_time_twice():
    labels = pd.DataFrame({"firm": np.arange(240) // 12, "year": np.arange(240) % 12})
    first, second = halves(cluster=labels)
    assert len(first) == len(second) == 60
    assert not any(set(way[first]) & set(way[second]) for _, way in labels.items())
    first, second = halves(absorb=labels)
    assert not set(first // 12) & set(second // 12)
    assert sum(np.count_nonzero(np.diff(half) > 1) for half in halves(serial=True)) <= 1
