import gc
import pickle

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pretend_cuda import pretend_cuda

import nfs_lightning as nfs
from nfs_lightning.runtime.shared_work import SharedWork
from nfs_lightning.screening.scores.features import Features

QUICK = {"null_draws": 512, "trunk_steps": 10, "steps": 10, "score_steps": 10}
N = 160
LABELS = np.arange(N)


def small_network(inputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))


def table(n=N, d=60, scenario="gaussian"):
    """With gaps, a genotype, a text column and a wild response."""
    data = nfs.simulate_factor_data(n, d, effects=["linear", "interaction"], strength=1.2, scenario=scenario)
    x, random = data.X.assign(y=data.y), np.random.default_rng(0)
    x["x5"] = x["x5"].mask(random.random(n) < 0.2)
    x.loc[3, "y"] = 60
    return x.assign(x6=random.binomial(2, 0.1, n), x7=random.choice(list("abc"), n))


SETS = {"groups": {"some": ["x5", "x7", "x8"]}, "pairs": [("x5", "x9")]}
SCREENS = {
    "further tests": {"stepwise": True, "curvature": True, "interact_with": "factors", "condition_on": "x10", **SETS},
    "quantiles": {"quantile": (0.3, 0.6), "bandwidth": "cv"},
    "background": {"background": "always", **SETS},
    "panel": {"cluster": np.c_[LABELS % 20, LABELS // 10], "absorb": LABELS % 20, "weights": 1.0 + LABELS % 3},
    "reserved rows": {"reserved_rows": 50},
    "projection": {"projection": np.random.default_rng(0).normal(size=(60, 3))},
    "predictions": {"trunk": np.sin(LABELS)},
    "censored": {"event": LABELS % 4 > 0, "stepwise": True, **SETS},
    "censored panel": {"event": LABELS % 4 > 0, "cluster": LABELS % 20, "weights": 1.0 + LABELS % 3},
    "censored relatives": {"event": LABELS % 4 > 0, "background": "always"},
    "confounders": {"given": "confounders"},
    "deep": {"head": "deep"},
    "own networks": {"head": small_network, "trunk": small_network},
    "the paper's": {"head": "deep", "trunk": False, "calibration": "asymptotic"},
}
FRAMES = {
    "series": lambda: table(scenario="serial"),
    "sorted": lambda: table().sort_values("y"),
    "binary": lambda: table().assign(y=lambda frame: frame["y"] > 0),
    "classes": lambda: table().assign(y=lambda frame: pd.qcut(frame["y"], 3, list("abc"))),
    "few variables": lambda: table()[["linear_0", "x5", "x7", "y"]],
    "volatility": lambda: table(scenario="volatility"),
}


def test_a_planted_mix_of_devices_fails(monkeypatch):
    monkeypatch.setattr(Features, "interior", lambda features, *arguments: torch.ones(features.scores.shape))
    nfs.screen(table(), "y", **QUICK)
    with pretend_cuda(), pytest.raises(RuntimeError, match="same device"):
        nfs.screen(table(), "y", **QUICK)


@pytest.mark.parametrize("case", [*SCREENS, *FRAMES])
def test_every_screen_keeps_the_rules_and_ends_on_the_cpu(case):
    frame, options = FRAMES.get(case, table)(), QUICK | SCREENS.get(case, {})
    on_cpu = nfs.screen(frame, "y", accelerator="cpu", **options)
    with pretend_cuda() as gpu:
        result = nfs.screen(frame, "y", **options)
        own = {"head": small_network} if case == "own networks" else {}
        again = nfs.retest(result, frame[["linear_0"]], **own)
        gc.collect()
        assert gpu.peak > 0 == gpu.bytes
    assert np.log10(result.table["p_value"] / on_cpu.table["p_value"]).abs().max() < 0.02
    assert np.log10(again.table["p_value"].item() / on_cpu.table["p_value"]["linear_0"]) == pytest.approx(0, abs=0.1)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_a_retest_of_format_1_keeps_the_rules(request):
    folder = request.config.rootpath / "checkpoints"
    with pretend_cuda():
        later = nfs.retest(folder / "screen-v1.ckpt", nfs.read_table(folder / "example_variables.csv"))
    assert "new_signal" in later.selected


@pytest.mark.parametrize(
    "options",
    [{"quantile": (0.3, 0.5), "subsamples": 2, "splits": 2, "penalty": "cv"}, SCREENS["panel"], {"lags": 1}],
)
def test_select_keeps_the_rules(options):
    frame = table(scenario="serial" if "lags" in options else "gaussian")
    with pretend_cuda() as gpu:
        result = nfs.select(frame, "y", **options)
    assert gpu.peak
    pd.testing.assert_frame_equal(result.table, nfs.select(frame, "y", **options).table)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_a_users_trainer_keeps_the_rules():
    def fitted(net, **data):
        options = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = pl.Trainer(accelerator="cuda", max_epochs=2, **options)
        trainer.fit(net, **data)
        assert trainer.predict(net, **data)
        return net

    module = nfs.DiversifiedFactorDataModule(table(300), "y")
    with pretend_cuda() as gpu:
        regression = fitted(nfs.RegressionNet(head="deep", trunk=fitted(nfs.TrunkNet(module))), datamodule=module)
        score = fitted(nfs.ScoreNet(regression.conditioning), datamodule=module)
        fitted(nfs.QuantileRidge(60), datamodule=module)
        gpu.peak = 0
        result = nfs.ScreeningTester().screen(regression.cuda(), score, module, null_draws=512)
    assert gpu.peak
    assert result.selected[0] == "linear_0"


@pytest.fixture
def blocks(monkeypatch):
    """Screens on a GPU, and lists each block of variables' size, syncs, peak of bytes, and bytes that it leaves."""

    def screen(frame, *memory, **options):
        seen, over = [], SharedWork.over

        def watched(work, name, count, size, step, *others, **named):
            def counted(places):
                syncs, start, gpu.peak = gpu.syncs, gpu.bytes, 0
                measures = step(places)
                seen.append((len(places), gpu.syncs - syncs, gpu.peak - start, gpu.bytes))
                return measures

            return over(work, name, count, size, counted if name == "block" else step, *others, **named)

        with monkeypatch.context() as patch, pretend_cuda(*memory) as gpu:
            patch.setattr(SharedWork, "over", watched)
            gc.disable()
            try:
                result = nfs.screen(frame, "y", **QUICK | options)
            finally:
                gc.enable()
        return result, gpu, pd.DataFrame(seen, columns=["size", "syncs", "peak", "left"])

    return screen


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": "deep", "width": 64, "depth": 3},
        {"curvature": True, "interact_with": "factors", "serial": "always"},
        {"condition_on": [f"x{k}" for k in range(10, 70)]},
    ],
)
def test_a_block_takes_under_half_of_the_free_memory_and_leaves_nothing(blocks, options):
    frame = table(400, 300)
    frame.iloc[:250, 80:300:5] = np.nan
    _, gpu, seen = blocks(frame, free := 2**27, **options)
    assert len(seen) > 2
    assert not gpu.failures
    assert free / 16 < seen["peak"].max() < free / 2
    assert seen["left"].iloc[1:].max() - seen["left"].iloc[1:].min() < seen["peak"].max() / 20


def test_the_host_waits_no_more_often_for_a_larger_block(blocks):
    small, large = (blocks(table(d=240), block_size=size)[2]["syncs"].iloc[1:].max() for size in (20, 120))
    assert large <= small <= 80


def test_blocks_are_halved_when_memory_runs_out(blocks):
    frame = table(400, 200)
    result, gpu, seen = blocks(frame, 2**24, 2**33)
    assert gpu.failures
    assert seen["size"].max() <= 100
    assert np.log10(result.table["p_value"] / nfs.screen(frame, "y", **QUICK).table["p_value"]).abs().max() < 0.01
