import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import wandb

from nfs_lightning.cli import main
from nfs_lightning.reporting.wandb_runs import DISCREET

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.usefixtures("no_plots")


def examples(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL))


def test_the_python_examples_find_what_was_simulated():
    names = {}
    exec(examples("api.md", "python"), names)
    assert set(names["data"].active) <= set(names["result"].join(names["later"]).selected)
    assert names["model"].selected == names["sparse"].active


def test_the_commands_run():
    lines = examples("command-line.md", "sh").splitlines()
    assert [main([*shlex.split(line)[1:], "--wandb=off"]) for line in lines] == [0] * len(lines)
    assert len(list(Path("runs").glob("*/report.html"))) == len(lines) > 0


def test_the_wandb_commands_print_the_run():
    logging, reading = map(shlex.split, examples("wandb.md", "sh").splitlines())
    assert main(logging[1:]) == 0
    summary = json.loads(subprocess.check_output([sys.executable, "-m", *reading]))
    assert "diagnostics/selected" in summary["history_keys"]


def test_the_wandb_example_logs_tables_to_the_callers_run(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    wandb.setup(wandb.Settings(mode="offline", **DISCREET))
    try:
        exec(examples("wandb.md", "python"), {})
    finally:
        wandb.teardown()
    assert any(Path("wandb").glob("offline-run-*/files/media/table/tables/results_*"))
