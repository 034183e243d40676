import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main

ROOT = Path(__file__).parents[1]
PAGES = "walkthroughs", "checkpoints", "select", "biology", "networks", "many"


@pytest.fixture(autouse=True)
def beside_the_example_checkpoints(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "checkpoints", tmp_path / "checkpoints")
    monkeypatch.chdir(tmp_path)


def examples(page):
    return re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_a_pages_examples_run_as_written(page):
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"^nfs (.*)", code, re.MULTILINE):
            assert main(shlex.split(command, comments=True)) == 0
    assert "nfs" in names


def test_two_processes_from_a_script_give_the_table_of_one():
    Path("job.py").write_text(examples("docs/devices.md")[0][1])
    subprocess.run([sys.executable, "job.py"], check=True, timeout=300, env=os.environ | {"MASTER_ADDR": "127.0.0.1"})
    data = nfs.simulate_factor_data(300, 301, effects=["linear"], strength=0.6)
    alone = nfs.screen(data.X, data.y, accelerator="cpu").table["p_value"]
    assert nfs.load("model.ckpt").table["p_value"].tolist() == pytest.approx(alone.tolist(), rel=0.01)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", line.lower()).replace(" ", "-") for line in headings], page
