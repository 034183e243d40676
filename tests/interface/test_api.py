import ast
import logging
import os
import random
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities import rank_zero_only

import nfs_lightning as nfs


def test_exports_resolve_and_type_checkers_see_the_same_names():
    guarded = next(node for node in ast.parse(Path(nfs.__file__).read_text()).body if isinstance(node, ast.If))
    declared = {alias.name for node in guarded.body for alias in node.names}
    assert declared == {getattr(nfs, name).__name__ for name in nfs.__all__}


def test_results_describe_themselves(screened, selected):
    assert set(screened.selected[:2]) == {"linear_0", "linear_1"} <= set(selected.selected)
    for result in screened, selected:
        assert "linear_0" in repr(result)
        assert "<td>linear_0</td>" in result._repr_html_()
    assert "Global p-value" in repr(screened)
    assert screened.notes[-1] in repr(screened)


def test_saved_results_load_as_the_same_kind(screened, selected):
    for result in screened, selected:
        result.save("model.ckpt")
        loaded = nfs.load("model.ckpt")
        assert type(loaded) is type(result)
        assert repr(loaded) == repr(result)


def test_retest_takes_a_result_or_its_file(screened, frame):
    screened.save("model.ckpt")
    columns = frame[["x5", "linear_0"]].iloc[::-1]
    for checkpoint in screened, "model.ckpt":
        again = nfs.retest(checkpoint, columns)
        np.testing.assert_allclose(again.table["p_value"], screened.table["p_value"][columns.columns], rtol=0.01)
    assert isinstance(screened.join(again), nfs.ScreenResult)
    joined = nfs.retest(screened, columns.add_prefix("new "), join=True, notes=["Renamed."])
    assert len(joined.table) == 50 and "Renamed." in joined.notes


def test_retest_refuses_a_selection(selected, frame):
    with pytest.raises(nfs.InputError, match="screen's result"):
        nfs.retest(selected, frame)


def test_several_targets_give_a_dict(frame, quick):
    for results in nfs.screen(frame, ["y", "x9"], **quick), nfs.select(frame, ["y", "x9"]):
        assert {target: result.target for target, result in results.items()} == {"y": "y", "x9": "x9"}


@pytest.mark.parametrize(
    "groups",
    [
        {"true": ["linear_0", "x2"], "null": ("x3", "x4")},
        {"linear_0": "true", "x2": "true", "x3": "null", "x4": "null"},
        pd.Series({"x2": "true", "x4": "null", "linear_0": "true", "x3": "null"}),
        ["true", "true", "null", "null", None],
        pd.Series(["true", "true", "null", "null", np.nan]),
        np.array(["true", "true", "null", "null", None]),
    ],
)
def test_every_form_of_groups_gives_the_same_table(screened, frame, groups):
    found = nfs.retest(screened, frame[["linear_0", "x2", "x3", "x4", "x5"]], groups=groups).groups
    assert found["size"].to_dict() == {"true": 2, "null": 2}
    np.testing.assert_allclose(found["p_value"], screened.groups["p_value"], rtol=0.01)


def test_group_labels_count_the_candidates_or_all_columns(frame, quick):
    labels = ["first"] * 11 + ["rest"] * 38
    assert nfs.screen(frame, "y", groups=labels, **quick).groups["size"].to_dict() == {"first": 10, "rest": 38}
    with pytest.raises(nfs.InputError, match="2 labels for 48"):
        nfs.screen(frame, "y", groups=["a", "b"])


def test_any_lightning_logger_gets_settings_curves_and_diagnostics(frame, quick):
    logger = CSVLogger("logs")
    result = nfs.screen(frame, "y", logger=logger, fdr=0.2, **quick)
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv"))
    trained = result.history.query("curve == 'trunk/training'")
    np.testing.assert_allclose(logged["trunk/training"].dropna(), trained["loss"])
    assert logged["diagnostics/selected"].dropna().item() == len(result.selected)
    assert "fdr: 0.2" in Path(logger.log_dir, "hparams.yaml").read_text()


def test_a_logger_keeps_targets_apart(frame):
    logger = CSVLogger("logs")
    nfs.select(frame, ["y", "x9"], logger=logger)
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv"))
    assert {"y/ridge/objective_q0.5", "x9/diagnostics/selected"} <= set(logged)


def test_progress_is_shown_when_asked(frame, quick, capsys):
    nfs.screen(frame, "y", progress=True, block_size=12, **quick)
    assert "12/48" in capsys.readouterr().err


def global_state():
    loggers = [logging.getLogger(name) for name in ("", "pytorch_lightning", "lightning_fabric")]
    return {
        "seeds": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),  # noqa: NPY002
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
        "logging": [(logger.level, list(logger.handlers)) for logger in loggers],
        "warnings": (list(warnings.filters), np.geterr()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "environment": dict(os.environ),
        "folder": (Path.cwd(), list(Path.cwd().iterdir())),
        "matplotlib": (repr(matplotlib.rcParams), matplotlib.get_backend(auto_select=False), pyplot.get_fignums()),
    }


def test_the_library_is_silent_and_leaves_global_state_alone(frame, quick, capfd, recwarn, tmp_path_factory):
    before = global_state()
    first = nfs.screen(frame, "y", **quick)
    nfs.retest(first, frame)
    for result in first, nfs.select(frame, "y", subsamples=2):
        result.report(tmp_path_factory.mktemp("elsewhere") / "report.html")
    assert global_state() == before
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_training_inside_another_distributed_job_leaves_its_rank_alone(frame, quick, monkeypatch):
    job = {"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4", "SLURM_NTASKS": "4", "SLURM_PROCID": "3"}
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", 3)
    nfs.screen(frame, "y", **quick)
    assert rank_zero_only.rank == 3
    assert os.environ.items() >= job.items()


def test_optional_libraries_are_imported_only_when_used():
    script = (
        "import sys, nfs_lightning as nfs; data = nfs.simulate_sparse(40, 20); nfs.select(data.x, data.y);"
        "print(sorted({'wandb', 'sklearn', 'jinja2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("function", [nfs.screen, nfs.screen_many])
def test_rare_and_poorly_observed_variables_can_be_left_out(function):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((120, 40))).add_prefix("v")
    y = X[["v0", "v1", "v2"]].sum(axis=1).rename("y")
    X.loc[:29, "v1"] = np.nan
    frequencies = pd.DataFrame({"frequency": [0.001] + 39 * [0.3]}, X.columns)
    found = function(X, y.to_frame(), annotations=frequencies, min_maf=0.01, max_missing=0.2)
    assert found.diagnostics["variables"] == 38
    assert "v1" not in nfs.select(X, y, max_missing=0.2).table.index
