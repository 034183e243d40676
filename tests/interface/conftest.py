import os
from dataclasses import replace

import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_the_developers_wandb_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


@pytest.fixture(scope="session")
def quick():
    return {"null_draws": 512, "trunk_steps": 10}


@pytest.fixture(scope="session")
def frame():
    """y and 48 candidates with row ids. linear_0 and linear_1 matter."""
    data = nfs.simulate_factor_data(200, 48, effects=["linear", "linear"], strength=1.5, n_factors=1)
    return pd.concat([data.y, data.X], axis=1).round(4).rename("s{}".format).rename_axis("id")


@pytest.fixture(scope="session")
def data_file(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.csv"
    frame.to_csv(path)
    return path


@pytest.fixture(scope="session")
def screened(frame, quick):
    groups = {"true": ["linear_0", "x2"], "null": ["x3", "x4"]}
    return nfs.screen(frame, "y", groups=groups, pairs=[("x2", "x3")], stepwise=True, curvature=True, **quick)


@pytest.fixture(scope="session")
def long_result(screened):
    """A result with 12,000 variables, of which the last is the weakest."""
    table = screened.table.iloc[list(range(48)) * 250].set_axis([*screened.table.index, *range(11_951), "last"])
    table.loc["last", "p_value"] = 1.0
    return replace(screened, table=table.rename_axis("variable"))


@pytest.fixture(scope="session")
def selected(frame):
    return nfs.select(frame, "y", quantile=(0.3, 0.5), subsamples=2)


@pytest.fixture
def run(capsys):
    """Calls `nfs WORDS` in this process, with no W&B run unless the words ask for one."""

    def call(command, *words, status=0):
        light = ["--null-draws=512", "--trunk-steps=10"] if command == "screen" else []
        ended = main([command, "--wandb=off", *light, *map(str, words)])
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed

    return call


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing is most of a small run's time."""
    monkeypatch.setattr("nfs_lightning.reporting.results.Result.images", lambda result: {})
