import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.runtime.journal import Journal

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def stop_once(monkeypatch):
    """Makes the next screen get a signal once it has kept two blocks, and lists every block that is kept."""

    def arrange(number):
        kept, store = [], Journal.store

        def store_then_signal(journal, name, state):
            store(journal, name, state)
            if "block" in name:
                kept.append(name)
                if len(kept) == 2:
                    signal.raise_signal(number)
            return state

        monkeypatch.setattr(Journal, "store", store_then_signal)
        return kept

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
    yield arrange
    signal.signal(signal.SIGINT, handler)


def assert_same_table(path, result):
    found = pd.read_csv(path, index_col="variable").loc[result.table.index]
    np.testing.assert_allclose(found[["p_value", "p_sup"]], result.table[["p_value", "p_sup"]], rtol=0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_same_command_continues_after_a_signal(run, data_file, screened, stop_once, number):
    words, kept = ("screen", data_file, "--target", "y", "--block-size", 12), stop_once(number)
    if number == signal.SIGINT:
        run(*words, status=130)
    else:
        with pytest.raises(SystemExit, match="143"):
            run(*words)
    assert "Resuming" in run(*words).err
    (folder,) = Path("runs").iterdir()
    assert len(kept) == 4
    assert_same_table(folder / "results.csv", screened)
    assert not list(folder.glob(".unfinished*"))


def test_an_unfinished_run_is_kept_from_other_jobs(run, frame, stop_once):
    frame.to_csv("data.csv")
    words = "data.csv", "--target", "y", "--out", "run"
    stop_once(signal.SIGINT)
    run("screen", *words, "--block-size", 12, status=130)
    assert "seed changed" in run("screen", *words, "--seed", 1, status=2).err
    assert "earlier run" in run("select", *words, status=2).err
    frame.assign(x7=frame["x8"]).to_csv("data.csv")
    assert "the data changed" in run("screen", *words, status=2).err
    assert "afresh" in run("screen", *words, "--overwrite").err


@pytest.mark.parametrize("damaged", ["*.ckpt", "*block*.ckpt"])
def test_a_damaged_journal_gives_way_to_overwrite(run, data_file, screened, stop_once, damaged):
    words = "screen", data_file, "--target", "y", "--out", "run", "--block-size", 12
    stop_once(signal.SIGINT)
    run(*words, status=130)
    for path in Path("run/.unfinished-screen").glob(damaged):
        path.write_bytes(path.read_bytes()[:100])
    assert "--overwrite starts afresh" in run(*words, status=2).err
    assert "afresh" in run(*words, "--overwrite").err
    assert_same_table("run/results.csv", screened)


def test_a_faulty_option_costs_no_unfinished_work(run, data_file, stop_once):
    words, kept = ("screen", data_file, "--target", "y", "--out", "run", "--block-size", 12), stop_once(signal.SIGINT)
    run(*words, status=130)
    run(*words, "--overwrite", "--pairs", "x2:nothing", status=2)
    run(*words)
    assert len(kept) == 4


def test_a_failed_write_is_an_error_and_loses_no_work(run, data_file, screened, monkeypatch):
    def full_disk(result, path):
        raise OSError("No space left on device")

    words = "screen", data_file, "--target", "y", "--out", "run"
    with monkeypatch.context() as patch:
        patch.setattr(nfs.ScreenResult, "save", full_disk)
        assert "No space left" in run(*words, status=1).err
    assert "Resuming" in run(*words).err
    assert_same_table("run/results.csv", screened)


def test_two_processes_finish_what_a_killed_one_began(data_file, screened):
    options = "--target y --null-draws 512 --trunk-steps 10 --block-size 1 --accelerator cpu --out run"
    command = [sys.executable, "-m", "nfs_lightning", "screen", data_file, *options.split()]
    with subprocess.Popen(command) as first:
        while first.poll() is None and not any(Path("run").glob(".unfinished-screen/*block*.ckpt")):
            time.sleep(0.005)
        first.kill()
    second = subprocess.run([*command, "--devices", "2"], capture_output=True, text=True, timeout=300)
    assert (second.returncode, second.stderr) == (0, "Resuming the unfinished run in run.\n")
    assert second.stdout.count("Global p-value") == len(list(Path("run/wandb").glob("offline-run-*"))) == 1
    assert_same_table("run/results.csv", screened)


def test_sigterm_stops_every_process_quietly(data_file):
    options = "--target y --head deep --null-draws 512 --block-size 1 --accelerator cpu --devices 2 --out run"
    command = [sys.executable, "-m", "nfs_lightning", "screen", data_file, *options.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as leader:
        while leader.poll() is None and not any(Path("run").glob(".unfinished-screen/*.ckpt")):
            time.sleep(0.01)
        leader.terminate()
        printed = leader.communicate(timeout=60)[1]  # ends only when the other process has let go of the pipe too
    assert (leader.returncode, printed) == (143, "Stopped. The same command continues from here.\n")
