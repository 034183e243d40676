import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import nfs_lightning as nfs
from nfs_lightning.cli.arguments import parse

CONFIGS = Path(__file__).parents[2] / "configs"
SHORT_TRAINING = "--steps", 5, "--score-steps", 5
pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def screen_with(run):
    def screen(name, *words):
        run("screen", *words, "--config", CONFIGS / f"{name}.yaml", "--out", name)
        return nfs.load(f"{name}/model.ckpt")

    return screen


def test_demo(screen_with, data_file):
    result = screen_with("demo", data_file)
    assert {"independent", "p_curvature", "p_interaction"} <= set(result.table)
    assert len(result.pairs)


def test_paper(screen_with, data_file):
    result = screen_with("paper", data_file, "--target", "y", *SHORT_TRAINING)
    assert result.diagnostics.items() >= {"rows": 190, "factors": 5, "null_draws": 0, "tested": 48}.items()
    assert "far too small" in Path("paper/report.html").read_text("utf-8")


def test_fred_md(screen_with, frame):
    series = frame.assign(y=frame["y"].shift(1, fill_value=0)).rename(columns={"y": "INDPRO"})
    series.index = pd.date_range("2000-01", periods=200, freq="MS").strftime("%m/%d/%Y")
    codes = pd.DataFrame(1, ["Transform:"], series.columns)
    pd.concat([codes, series]).to_csv("fred.csv", index_label="sasdate")
    result = screen_with("fred_md", "fred.csv")
    assert result.selected[0].startswith("linear")
    assert result.p_global < 0.001


def test_asset_prices(screen_with, data_file):
    assert screen_with("asset_prices", data_file, "--target", "y").p_global < 0.001


def test_multi_gpu(screen_with, data_file):
    """With two CPU processes in place of its four GPUs."""
    config = CONFIGS / "multi_gpu.yaml"
    assert parse(["screen", "data", "--config", str(config)]).values["devices"] == 4
    words = data_file, "--target=y", "--accelerator=cpu", "--block-size=12", *SHORT_TRAINING
    Path("job.py").write_text(
        "from pathlib import Path; from torch import distributed; from nfs_lightning.cli import main\n"
        "assert main() == 0\n"
        "Path(f'process-{distributed.get_rank()}-of-{distributed.get_world_size()}').touch()\n"
    )
    options = "--config", config, "--devices=2", "--out=shared", "--wandb=off", "--null-draws=512", "--trunk-steps=10"
    subprocess.run([sys.executable, "job.py", "screen", *map(str, words + options)], check=True, timeout=300)
    shared, alone = nfs.load("shared/model.ckpt"), screen_with("multi_gpu", *words, "--devices=1")
    assert {path.name for path in Path().glob("process-*")} == {"process-0-of-2", "process-1-of-2"}
    assert shared.history["curve"].str.startswith("heads/").any()
    pd.testing.assert_series_equal(shared.table["p_value"], alone.table["p_value"], rtol=0.01)


def test_sweep(run, frame):
    sweep = yaml.safe_load((CONFIGS / "sweep.yaml").read_text())
    command, data, *fixed, _ = sweep["command"][sweep["command"].index("${program}") + 1 :]
    Path(data).parent.mkdir(parents=True)
    frame.to_csv(data)
    for trial in range(2):
        swept = [f"--{name}={parameter['values'][trial]}" for name, parameter in sweep["parameters"].items()]
        run(command, data, *fixed, *swept, "--wandb=off")
    settings = [nfs.load(path).settings for path in Path("runs").glob("*/model.ckpt")]
    assert {(each.n_factors, each.seed) for each in settings} == {(4, 0), (8, 1)}
