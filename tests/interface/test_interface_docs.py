import re
import shlex
from pathlib import Path

import pytest

from nfs_lightning.cli import main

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
