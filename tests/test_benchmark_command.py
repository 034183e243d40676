"""The benchmark command, at its quick sizes and with none of the peers."""

import runpy
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def main(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    command = runpy.run_path(str(SCRIPTS / "benchmark.py"))["main"]
    for module in "machine", "screening_comparison", "selection_comparison":
        monkeypatch.setattr(f"benchmarks.{module}.peer_version", lambda name: None)
    return command


def rows_of(text, section):
    lines = text.split(f"## {section}\n\n")[1].split("\n\n")[0].splitlines()
    headings, _, *rows = (line.strip("| ").split(" | ") for line in lines)
    return {cells[0]: dict(zip(headings, cells, strict=True)) for cells in rows}


def test_each_method_gets_a_row_and_missing_peers_say_so(main, tmp_path, capsys):
    main(["screening", "selection", "--quick", "--out", str(tmp_path / "tables.md")])
    text = capsys.readouterr().out
    assert (tmp_path / "tables.md").read_text(encoding="utf-8") == text
    assert "torch" in text.splitlines()[0] and "GFLOP/s" in text

    screening = rows_of(text, "Screening")
    for name in "nfs-lightning, solved heads", "nfs-lightning, deep heads", "Linear test given the factors":
        size, nulls = screening[name]["Size at 0.05"].split(" of ")
        assert float(size) < 0.25 and nulls == "64"
    assert screening["One Trainer per network"]["Variables timed"] == "1"
    assert screening["dcor ranking"]["Data sets"] == "dcor is not installed"

    selection = rows_of(text, "Selection")
    assert selection["nfs-lightning"]["Exact recovery"] == "2 of 2"
    assert selection["scikit-learn QuantileRegressor"]["Ours on the same"] == "1 of 1"
    assert selection["abess"]["Exact recovery"] == "abess is not installed"


def test_the_genetics_section_runs_without_its_programs_or_files(main, monkeypatch, capsys):
    monkeypatch.setattr("shutil.which", lambda name: None)
    main(["genetics", "--quick"])
    ours, theirs = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| Simulated"))
    assert "`nfs screen`" in ours and " of 90 " in ours
    assert "plink2 is not installed" in theirs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["speed"], "the sections are"),
        (["files"], "needs --files"),
        (["--files", "absent.csv:y"], "PATH:TARGET for"),
        (["--genotypes", "absent.bed", "absent.pheno", "y"], "--genotypes needs"),
    ],
)
def test_faulty_arguments_are_refused_before_any_work(main, capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(arguments)
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
