import errno
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import wandb
from pytorch_lightning.loggers import WandbLogger

import nfs_lightning as nfs
from nfs_lightning.reporting.tracking import log_result
from nfs_lightning.screening import sweep


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def read_back(folder):
    """The summary of the one offline run in `folder`, its whole log, and its files."""
    (log,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    summary = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "summary", log])
    return json.loads(summary), log.read_bytes(), log.parent / "files"


def test_a_screen_is_logged_offline_inside_its_folder_and_discreetly(run, data_file, home):
    environment = dict(os.environ)
    printed = run("screen", data_file, "--target", "y", "--out", "run", "--wandb", "offline", "--seed", 4)
    assert printed.err == ""
    assert dict(os.environ) == environment
    assert not any(home.iterdir())

    result, (summary, log, files) = nfs.load("run/model.ckpt"), read_back("run")
    assert summary["config"].items() >= {"seed": 4, "target": "y", "data": "data.csv"}.items()
    assert summary["history_keys"]["diagnostics/selected"]["last"] == len(result.selected)
    assert summary["history_keys"]["trunk/training"]["count"] == result.history["step"].nunique()
    assert (summary["exit_code"], summary["console_lines"]) == (0, 0)
    logged = json.loads(next(files.glob("media/table/tables/results_*")).read_text())
    assert [row[0] for row in logged["data"]] == list(result.ranked.index)
    assert {path.name.split("_")[0] for path in files.glob("media/images/plots/*")} == set(result.plots())
    assert [path.name for path in files.iterdir()] == ["media"]
    for private in str(data_file.parent), "model.ckpt", sys.executable:
        assert private.encode() not in log


@pytest.mark.usefixtures("no_plots")
def test_a_retest_joins_its_screens_group_and_uploads_when_asked(run, screened, data_file):
    screened.save("first.ckpt")
    run("retest", "first.ckpt", data_file, "--out", "run", "--wandb", "offline", "--upload-checkpoint")
    assert screened.run_id.encode() in read_back("run")[1]
    staged = [path.read_bytes() for path in Path("run/wandb/artifacts/staging").iterdir()]
    assert Path("run/model.ckpt").read_bytes() in staged


@pytest.mark.usefixtures("no_plots")
def test_a_selection_is_logged(run, data_file):
    run("select", data_file, "--target", "y", "--out", "run", "--wandb", "offline")
    summary, _, files = read_back("run")
    assert "ridge/objective_q0.5" in summary["history_keys"]
    tables = {path.name.split("_")[0] for path in files.glob("media/table/tables/*")}
    assert tables == {"results", "coefficients", "path", "notes"}


def test_a_long_table_goes_whole_as_a_file(long_result):
    with wandb.init(mode="offline", dir=".", settings={"silent": True, "x_disable_stats": True}) as experiment:
        log_result(WandbLogger(experiment=experiment), long_result, images={})
    wandb.teardown()
    _, log, files = read_back(".")
    assert b"tables/results_first_2000" in log
    assert b"tables-results.csv" in log
    assert len(pd.read_csv(files / "tables-results.csv")) == 12_000


@pytest.fixture
def logged(run, data_file, no_plots):
    def select(*words, status=0):
        return run("select", data_file, "--target", "y", "--out", "run", "--wandb", "offline", *words, status=status)

    return select


def test_wandb_mode_disabled_makes_no_run(logged, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    logged()
    assert not Path("run/wandb").exists()


def test_the_project_comes_from_the_flag_or_else_the_environment(logged, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "from-environment")
    logged()
    assert b"from-environment" in read_back("run")[1]
    logged("--wandb-project", "from-flag", "--overwrite")
    assert b"from-flag" in read_back("run")[1]
    monkeypatch.setenv("WANDB_PROJECT", "a/b")
    assert "'a/b'" in logged("--overwrite", status=2).err


def test_stray_defaults_stay_out_of_the_run(logged):
    Path("config-defaults.yaml").write_text("secret:\n  value: of another project\n")
    logged()
    assert b"another project" not in read_back("run")[1]


def test_a_sweeps_targets_get_distinct_runs_with_its_parameters(logged, monkeypatch):
    Path("trial.yaml").write_text("wandb_version: 1\nswept:\n  value: 7\n")
    for name, value in {"SWEEP_ID": "sweep", "RUN_ID": "trial", "SWEEP_PARAM_PATH": "trial.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    logged("--target", "y,x9")
    assert {path.stem for path in Path("run").glob("*/wandb/offline-run-*/*.wandb")} == {"run-trial", "run-trial-1"}
    assert [read_back(f"run/{target}")[0]["config"]["swept"] for target in ("y", "x9")] == [7, 7]


def test_a_full_disk_while_logging_gets_one_line_and_keeps_the_results(logged, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(*arguments, **options):
        patch.setattr(logging.FileHandler, "format", full_disk)
        full_disk()

    with monkeypatch.context() as patch:
        patch.setattr(logging, "raiseExceptions", True)
        patch.setattr(logging.getLogger("wandb"), "propagate", False)
        patch.setattr(WandbLogger, "log_table", fill_the_disk)
        (line,) = logged(status=1).err.splitlines()
    assert "The results are in run" in line and "No space left" in line
    assert nfs.load("run/model.ckpt").selected
    assert "earlier run" in logged("--alpha", 0.2, status=2).err
    logged()
    assert read_back("run")[0]["exit_code"] == 0


@pytest.mark.usefixtures("no_plots")
def test_a_run_has_points_from_several_moments_of_the_job(run, data_file, monkeypatch):
    measure, seen = sweep.measure, []

    def measure_then_read(*arguments):
        seen.append(wandb.run.summary.get("progress/variables"))
        return measure(*arguments)

    monkeypatch.setattr(sweep, "measure", measure_then_read)
    run("screen", data_file, "--target", "y", "--out", "run", "--wandb", "offline", "--block-size", 12)
    assert sorted(set(seen)) == [0, 12, 24, 36]
    keys = read_back("run")[0]["history_keys"]
    counts = [
        keys[f"progress/{name}"]["count"] for name in ("variables", "variables_per_second", "findings", "inflation")
    ]
    assert counts == [5, 4, 4, 4]
    assert keys["progress/findings"]["last"] == len(nfs.load("run/model.ckpt").selected)
