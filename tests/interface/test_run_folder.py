import io
import sys
from pathlib import Path

import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main
from nfs_lightning.cli.arguments import COMMANDS

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def select(run, data_file):
    return lambda *words, status=0: run("select", data_file, "--target", "y", *words, status=status)


@pytest.fixture
def meanwhile():
    """Does something else in the middle of the next `nfs select`."""

    def arrange(action):
        def act_then_select(**arguments):
            patch.undo()
            action()
            return nfs.select(**arguments)

        patch = pytest.MonkeyPatch()
        patch.setattr("nfs_lightning.api.select", act_then_select)

    return arrange


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("words", [(), ("--overwrite",)])
def test_a_folder_in_use_is_refused(select, meanwhile, words):
    refusals = []
    meanwhile(lambda: refusals.extend(select("--out", "run", "--alpha", 0.2, *words, status=2).err for _ in range(2)))
    select("--out", "run")
    assert refusals == ["nfs: error: Another run is using run. Wait for it, or choose another --out.\n"] * 2
    assert nfs.load("run/model.ckpt").settings.alpha == 0.01


def test_twin_jobs_get_a_default_folder_each(select, meanwhile):
    meanwhile(select)
    select()
    assert len(list(Path("runs").glob("*/results.csv"))) == 2


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_earlier_results_stay_whole_and_protected_until_the_new_ones_are(select, monkeypatch, error):
    def fail(result, path):
        raise error

    select("--out", "run")
    before = contents("run")
    with monkeypatch.context() as patch:
        patch.setattr(nfs.SelectResult, "save", fail)
        select("--out", "run", "--quantile", 0.3, "--overwrite", status=1 if isinstance(error, OSError) else 130)
    assert contents("run") == before
    assert "earlier run" in select("--out", "run", status=2).err


def test_a_killed_overwrite_is_no_leave_for_the_next_run(select):
    select("--out", "run")
    Path("run/.unfinished-select").mkdir()
    assert "earlier run" in select("--out", "run", "--alpha", 0.2, status=2).err


def test_a_replacement_that_stops_halfway_is_finished_by_the_same_command(select, monkeypatch):
    def replace_all_but_the_report(path, target, replace=Path.replace):
        if Path(target) == Path("run/report.html"):
            raise OSError("Input/output error")
        return replace(path, target)

    select("--out", "run", "--target", "y,x9")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_all_but_the_report)
        select("--out", "run", "--overwrite", status=1)
    assert nfs.load("run/x9/model.ckpt").target == "x9"
    select("--out", "run", "--overwrite")
    select("--out", "fresh")
    assert {path.name for path in Path("run").iterdir()} == {path.name for path in Path("fresh").iterdir()}


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe\x00", b"null", b"[1]", b'["results.csv"'])
def test_a_damaged_list_of_files_gets_one_line_and_nothing_is_removed(select, damage):
    select("--out", "run")
    Path("run/.nfs-files.json").write_bytes(damage)
    before = contents("run")
    (line,) = select("--out", "run", "--overwrite", status=2).err.splitlines()
    assert ".nfs-files.json is damaged" in line
    assert contents("run") == before


def test_any_name_and_all_help_print_on_a_narrow_stream(frame, monkeypatch):
    frame.rename(columns={"linear_0": "TNF-α"}).to_csv("data.csv")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["select", "data.csv", "--target", "y", "--wandb", "off"]) == 0
    assert rb"TNF-\u03b1" in sys.stdout.buffer.getvalue()
    for command in COMMANDS:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
