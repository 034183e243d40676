"""Time series, clusters, fixed effects and weights: the level holds, and causes are still found."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import nfs_lightning as nfs

FIRM, YEAR = np.repeat(np.arange(40), 15), np.tile(np.arange(15), 40)
LABELS = pd.DataFrame({"firm": FIRM, "year": YEAR})


def persistent(rng, correlation, rows, columns):
    shocks = rng.standard_normal((rows + 200, columns)) * (1 - correlation**2) ** 0.5
    return signal.lfilter([1], [1, -correlation], shocks, axis=0)[200:]


def panel(rng, columns):
    firms, years = rng.standard_normal((40, columns)), rng.standard_normal((15, columns))
    return firms[FIRM] + years[YEAR] + rng.standard_normal((600, columns))


@pytest.mark.parametrize(("horizon", "quantile"), [(12, 0.5), (36, 0.5), (12, 0.05)])
def test_overlapping_noise_selects_nothing_among_white_and_persistent_series(horizon, quantile):
    rng = np.random.default_rng(0)
    x = np.c_[persistent(rng, 0.97, 500, 15), rng.standard_normal((500, 85))]
    ys = [np.convolve(rng.standard_normal(499 + horizon), np.ones(horizon), "valid") for _ in range(12)]
    assert sum(bool(nfs.select(x, y, quantile=quantile).selected) for y in ys) <= 1


@pytest.mark.parametrize(("procedure", "causes"), [("sequential", 1), ("sequential", 6), ("vanilla", 1)])
def test_persistent_causes_do_not_price_themselves_out(procedure, causes):
    rng = np.random.default_rng(1)
    x = persistent(rng, 0.98, 400, 30)
    y = x[:, :causes].sum(1) + rng.standard_normal(400)
    assert nfs.select(x, y, procedure=procedure, alpha=0.001).selected == list(range(causes))


def test_a_crowd_of_persistent_columns_cannot_stand_for_the_noises_own_persistence():
    rng = np.random.default_rng(0)
    runs = (nfs.select(persistent(rng, 0.9, 100, 1000), persistent(rng, 0.9, 100, 1)[:, 0]) for _ in range(100))
    assert sum(bool(result.selected) for result in runs) <= 3


def test_a_white_cause_does_not_pay_for_persistent_columns():
    rng = np.random.default_rng(2)
    x = np.c_[rng.standard_normal((400, 20)), persistent(rng, 0.95, 400, 100)]
    assert nfs.select(x, 0.5 * x[:, 0] + persistent(rng, 0.95, 400, 1)[:, 0]).selected == [0]


def test_persistent_columns_cost_nothing_when_the_noise_is_white():
    rng = np.random.default_rng(4)
    x = persistent(rng, 0.8, 70, 300)
    result = nfs.select(x, x[:, :2].sum(1) + 0.3 * rng.standard_normal(70))
    assert result.selected == [0, 1]
    assert not any("serial" in note for note in result.notes)


def test_sorting_by_a_cause_costs_nothing():
    rng = np.random.default_rng(3)
    x = rng.standard_normal((200, 100))
    x = x[x[:, 0].argsort()]
    assert nfs.select(x, x[:, :3].sum(1) + rng.standard_normal(200)).selected == [0, 1, 2]


@pytest.mark.parametrize("keyword", ["cluster", "absorb"])
def test_a_panel_gives_its_cause_and_nothing_from_noise(keyword):
    rng = np.random.default_rng(4)
    assert not any(nfs.select(panel(rng, 60), panel(rng, 1)[:, 0], **{keyword: LABELS}).selected for _ in range(8))
    x = panel(rng, 60)
    assert nfs.select(x, 1.5 * x[:, 0] + panel(rng, 1)[:, 0], **{keyword: LABELS}).selected == [0]


def test_the_indicator_of_one_cluster_is_no_evidence():
    rng = np.random.default_rng(5)
    y = rng.standard_normal(40)[FIRM] + rng.standard_normal(600) / 3
    assert not nfs.select(np.eye(40)[FIRM], y, cluster=FIRM).selected


def test_absorbing_agrees_with_dummies_and_survives_outliers_and_gaps():
    rng = np.random.default_rng(6)
    x = panel(rng, 20)
    y = 2 * x[:, 0] - x[:, 1] + 5 * x[:, 2].reshape(40, 15).mean(1)[FIRM] + YEAR + rng.standard_normal(600) / 2
    expected = np.linalg.lstsq(np.c_[x[:, :2], np.eye(40)[FIRM], np.eye(15)[YEAR]], y)[0][:2]
    result = nfs.select(np.c_[x, FIRM % 7], y, absorb=LABELS)
    assert result.selected == [0, 1]
    assert result.table["coef"][:2].to_numpy() == pytest.approx(expected, abs=0.03)
    assert result.table["status"].iloc[-1] == "explained by the conditioning set"
    assert np.mean(y - result.predict(np.c_[x, FIRM % 7])) == pytest.approx(0, abs=0.1)

    y[7], x[rng.random(x.shape) < 0.02] = 1e9, np.nan
    assert nfs.select(x, y, absorb=LABELS).table["coef"].to_numpy() == pytest.approx([2, -1] + [0] * 18, abs=0.1)


def test_rows_alone_in_their_level_are_dropped_and_a_response_of_effects_is_refused(frame):
    levels = np.r_[np.arange(130) // 5, 100 + np.arange(20)]
    result = nfs.select(*frame, absorb=levels)
    assert (result.selected, result.diagnostics["rows"]) == (["v0", "v1"], 130)
    with pytest.raises(nfs.InputError, match="fixed effects explain"):
        nfs.select(frame[0], np.sin(levels), absorb=levels)


def test_weights_count_like_repeated_rows(tmp_path):
    rng = np.random.default_rng(7)
    x, weights = rng.standard_normal((1000, 10)), np.tile([1, 4], 500)
    y = np.where(weights == 1, 2, 0.5) * x[:, 0] + weights + rng.standard_normal(1000)
    repeated = nfs.select(x[:, :1].repeat(weights, 0), y.repeat(weights), bandwidth=0.3, cluster="none")
    nfs.select(x, y, weights=weights * 1e6, bandwidth=0.3).save(tmp_path / "model.ckpt")
    weighted = nfs.load(tmp_path / "model.ckpt")
    assert weighted.selected == [0]
    assert weighted.predict(x) == pytest.approx(repeated.predict(x[:, :1]), abs=0.01)


def test_unequal_weights_select_nothing_from_noise():
    rng = np.random.default_rng(8)
    draws = [(rng.standard_normal((200, 100)), rng.standard_t(2, 200), rng.lognormal(size=200)) for _ in range(10)]
    assert not any(nfs.select(x, y, weights=weights).selected for x, y, weights in draws)
