import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main
from nfs_lightning.cli.arguments import COMMANDS, parse
from nfs_lightning.cli.commands import screen

pytestmark = pytest.mark.usefixtures("no_plots")


def table(path):
    return pd.read_csv(path, index_col=0, keep_default_na=False, na_values="")


def test_flags_override_the_configuration_wherever_they_stand():
    Path("job.yaml").write_text(
        "data: a.csv\ntarget: [y, 2020]\nseed: 3\nfdr: 0.2\nstepwise: true\nwandb: off\nsheet: 2"
    )
    flags = ["--seed", "0", "--no-stepwise", "--condition-on", 'a, "b,c"', "--quantile", "0.1,0.9"]
    expected = {"data": "a.csv", "target": ("y", "2020"), "seed": 0, "fdr": 0.2, "stepwise": False, "wandb": "off"}
    expected |= {"condition_on": ("a", "b,c"), "quantile": (0.1, 0.9), "sheet": "2"}
    for words in [*flags, "--config", "job.yaml"], ["--config", "job.yaml", *flags]:
        assert parse(["screen", *words]).values.items() >= expected.items()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert ("--lags" if command == "predict" else "--wandb {offline,online,off}") in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.startswith("nfs-lightning 0.")


def test_faulty_input_is_reported_before_torch_is_imported(data_file):
    script = (
        "import sys; from nfs_lightning.cli import main; print('pandas' in sys.modules);"
        "print(main(sys.argv[1:]), 'torch' in sys.modules)"
    )
    words = [sys.executable, "-c", script, "screen", data_file, "--target", "linaer_0"]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert ended.stdout == "False\n2 False\n"
    assert "'linear_0'" in ended.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--n-factor 3", "Did you mean '--n-factors'?"),
        ("--head wide", "wide"),
        ("--fdr 2", "fdr must lie between 0 and 1"),
        ("--quantile low", "low"),
        ("--config absent.yaml", "absent.yaml"),
        ("--config misspelt.yaml", "sead"),
        ("--config broken.yaml", "broken.yaml"),
        ("--config latin.yaml", "UTF-8"),
        ("--pairs x2", "a:b"),
        ("--pairs x2:nothing", "'nothing'"),
        ("--groups absent.csv", "absent.csv"),
        ("--groups misspelt.yaml", "misspelt.yaml"),
        ("--n-factors 60", "n_factors=60"),
        ("--out broken.yaml", "is a file"),
    ],
)
def test_faulty_input_gets_one_line_and_leaves_no_folder(run, data_file, words, message):
    Path("misspelt.yaml").write_text("sead: 1")
    Path("latin.yaml").write_bytes("id: é".encode("cp1252"))
    Path("broken.yaml").write_text("seed: [")
    error = run("screen", data_file, "--target", "y", "--out", "run", *words.split(), status=2).err
    assert message in error
    assert error.count("\n") == 1
    assert not Path("run").exists()


def test_a_folder_that_cannot_be_written_gets_one_line(run, data_file):
    Path("file").touch()
    assert run("select", data_file, "--target", "y", "--out", "file/run", status=1).err.count("\n") == 1


def test_screen_agrees_with_python_and_its_configuration_reruns_it(run, data_file, screened, monkeypatch):
    Path("groups.csv").write_text("variable,group\nlinear_0,true\nx2,true\nx3,null\nx4,null\n")
    words = "--target y --groups groups.csv --pairs x2:x3 --stepwise --curvature --out run"
    printed = run("screen", data_file, *words.split()).out
    assert all(part in printed for part in ("linear_0", "Global p-value", "Rows are labelled by 'id'."))
    assert Path("run/results.csv").read_text().startswith("variable,p_value,")
    for name, expected in {"results": screened.ranked, "groups": screened.groups, "pairs": screened.pairs}.items():
        pd.testing.assert_series_equal(table(f"run/{name}.csv")["p_value"], expected["p_value"], check_index_type=False)
    assert nfs.load("run/model.ckpt").selected == screened.selected

    monkeypatch.chdir("run")
    assert main(["screen", "--config", "config.yaml"]) == 0
    (again,) = Path("runs").glob("screen-data-*/results.csv")
    assert again.read_text() == Path("results.csv").read_text()


def test_an_earlier_run_is_replaced_only_on_request_and_only_its_own_files(run, data_file):
    select = "select", data_file, "--target", "y", "--out", "run"
    screen = "screen", *select[1:]
    run(*select)
    Path("run/notes.txt").write_text("mine")
    first = Path("run/results.csv").read_text()
    assert "--overwrite" in run(*screen, status=2).err
    run(*screen, "--overwrite", "--n-factors", 60, status=2)
    assert Path("run/results.csv").read_text() == first
    run(*screen, "--overwrite")
    names = {path.name for path in Path("run").iterdir()}
    assert names == {"results.csv", "model.ckpt", "report.html", "config.yaml", "notes.txt", ".nfs-files.json"}


def test_a_file_that_no_run_wrote_is_never_replaced(run, data_file):
    Path("config.yaml").write_text("target: y")
    error = run("select", data_file, "--config", "config.yaml", "--out", ".", "--overwrite", status=2).err
    assert "config.yaml is not from an earlier run" in error


def test_the_default_folder_is_always_fresh(run, data_file):
    for _ in range(2):
        run("select", data_file, "--target", "y")
    first, second = sorted(path.parent.name for path in Path("runs").glob("*/coefficients.csv"))
    assert second == f"{first}-2"


def test_each_target_gets_a_safely_named_folder(run, frame):
    frame.rename(columns={"y": "../a b", "x2": "../A/b", "x3": "config.yaml"}).to_csv("data.csv")
    run("select", "data.csv", "--target", "../a b,../A/b,config.yaml", "--out", "run")
    saved = {path.parent.name: nfs.load(path).target for path in Path().glob("run/*/model.ckpt")}
    assert saved == {"_a_b": "../a b", "_A_b_": "../A/b", "config.yaml_": "config.yaml"}


def test_formulas_stay_text_in_a_spreadsheet(run, frame):
    frame.rename(columns={"linear_0": "=1+1", "x2": "@x", "x3": "-1.5"}).to_csv("data.csv")
    run("select", "data.csv", "--target", "y", "--out", "run")
    assert {"'=1+1", "'@x", "-1.5"} <= set(table("run/results.csv").index)
    assert "'=1+1" in table("run/coefficients.csv").index
    assert "'=1+1" in set(table("run/path.csv")["variable"])
    assert "=1+1" in nfs.load("run/model.ckpt").selected


def test_retest_alone_and_joined(run, screened, frame):
    screened.save("model.ckpt")
    frame[["x5", "x6"]].set_axis(["chr1:5", "chr1:6"], axis=1).iloc[::-1].to_csv("new.csv")
    Path("sets.gmt").write_text("both\tdescription\tchr1:5\tchr1:6\tabsent\n")
    run("retest", "model.ckpt", "new.csv", "--out", "alone", "--pairs", "chr1:5:chr1:6", "--groups", "sets.gmt")
    run("retest", "model.ckpt", "new.csv", "--out", "joined", "--join")
    alone, joined = table("alone/results.csv"), table("joined/results.csv")
    assert alone["p_value"]["chr1:5"] == pytest.approx(screened.table["p_value"]["x5"], rel=0.01)
    assert list(table("alone/pairs.csv").index) == ["chr1:5 × chr1:6"]
    assert table("alone/groups.csv")["size"].to_dict() == {"both": 2}
    assert len(joined) == 50
    assert joined["q_value"].iloc[0] == pytest.approx(50 * joined["p_value"].iloc[0])


def test_clusters_and_outside_factors_reach_the_screen(run, frame, quick):
    frame.assign(family=np.arange(200) // 4).to_csv("data.csv")
    weights = pd.DataFrame(np.random.default_rng(0).normal(size=(48, 3)), frame.columns[1:], ["f1", "f2", "f3"])
    weights.iloc[::-1].to_csv("weights.csv", index_label="variable")
    frame.iloc[:60].drop(columns="y").to_csv("others.csv")
    for name, file, value in ("projection", "weights.csv", weights), ("unlabelled", "others.csv", frame.iloc[:60]):
        run("screen", "data.csv", "--target", "y", "--cluster", "family", f"--{name}", file, "--out", name)
        expected = nfs.screen(frame, "y", cluster=np.arange(200) // 4, **{name: value}, **quick)
        np.testing.assert_allclose(table(f"{name}/results.csv")["p_value"], expected.ranked["p_value"], rtol=0.01)


def test_unlabelled_rows_come_from_the_same_layer(tmp_path, frame):
    anndata = pytest.importorskip("anndata")
    values = frame.drop(columns="y").rename(index=str)
    cells = anndata.AnnData(values.abs(), obs=frame[["y"]].rename(index=str), layers={"log": values.to_numpy()})
    cells.write_h5ad(path := str(tmp_path / "cells.h5ad"))
    call = screen(parse(["screen", path, "--target", "y", "--layer", "log", "--unlabelled", path]))
    np.testing.assert_array_equal(call.arguments["unlabelled"].read(), values)


def test_the_demo_finds_its_known_answer_and_leaves_its_data(run):
    printed = run("demo", "--null-draws", 1024).out
    assert printed.count(" found\n") == 6
    assert main(["screen", "--config", "runs/demo/config.yaml", "--out", "again"]) == 0
    pd.testing.assert_frame_equal(table("again/results.csv"), table("runs/demo/results.csv"))


@pytest.mark.usefixtures("no_plots")
def test_own_networks_are_named_by_their_import_path(run, data_file, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("my_nets.py").write_text("import torch\ndef line(inputs):\n    return torch.nn.Linear(inputs, 1)\n")
    own = "--head", "my_nets:line"
    run("screen", data_file, "--target", "y", *own, "--trunk", "my_nets.line", "--steps", 10, "--out", "run")
    assert b"my_nets" not in Path("run/model.ckpt").read_bytes()
    assert "give your own network" in run("retest", "run/model.ckpt", data_file, status=2).err
    assert "linear_0" in run("retest", "run/model.ckpt", data_file, *own).out
    paper = "screen", "data", "--head=deep", "--calibration=asymptotic"
    assert [parse([*paper, flag]).values["trunk"] for flag in ("--trunk", "--no-trunk")] == [True, False]
