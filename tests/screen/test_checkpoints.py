from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nfs_lightning as nfs
from nfs_lightning.runtime import checkpoint

EXAMPLES = Path(__file__).parents[2] / "checkpoints"
FORMAT_1 = Path(__file__).parent / "format_1"


def assert_same_p_values(first, second):
    first, second = (np.log10(table.filter(regex="^p_(?!indep)").to_numpy()) for table in (first, second))
    assert first == pytest.approx(second, abs=0.01, nan_ok=True)


@pytest.fixture
def path(result, tmp_path):
    result.save(tmp_path / "model.ckpt")
    return tmp_path / "model.ckpt"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": "deep", "steps": 20, "score_steps": 20, "null_draws": 512},
        {"quantile": (0.3, 0.7), "serial": "always"},
        {"curvature": True, "interact_with": "factor_1", "cluster": np.arange(300) // 3, "stepwise": True},
        {"groups": {"a": ["x5", "x6"]}, "top_pairs": 2, "reserved_rows": 20},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_result_survives_its_checkpoint_and_retests_alike(labelled, screen, options, tmp_path):
    x, y = labelled
    x = x.assign(text=np.resize(list("abc"), 300))
    first = screen(x, y, **options)
    first.save(tmp_path / "model.ckpt")
    loaded = nfs.load(tmp_path / "model.ckpt")
    for name, table in first.tables().items():
        pd.testing.assert_frame_equal(loaded.tables()[name], table, check_dtype=False)
    assert loaded.notes == first.notes
    names = ["text", "x9", "linear_0"]
    again = nfs.retest(tmp_path / "model.ckpt", x[names].sample(frac=1, random_state=0))
    assert_same_p_values(again.table, first.table.loc[names])


def test_few_variables_retest_alike_and_new_ones_are_tested_given_them_all(labelled, screen):
    x, y = labelled
    first = screen(x.iloc[:, :4], y)
    later = nfs.retest(first, x[["linear_0"]].assign(twin=2 * x["x3"]))
    assert_same_p_values(later.table[:1], first.table[:1])
    assert later.table["status"]["twin"] == "explained by the conditioning set"


def test_a_new_neighbour_is_accounted_for_by_an_earlier_signal(labelled, screen):
    x, y = labelled
    neighbour = x[["linear_0"]].add_prefix("near_") + np.random.default_rng(1).normal(size=(300, 1)) / 2
    row = nfs.retest(screen(x, y, stepwise=True), neighbour).table.iloc[0]
    assert row[["selected", "independent", "accounted_by"]].tolist() == [True, False, "linear_0"]


def test_fewer_rows_are_gaps_and_the_response_is_no_candidate(labelled, path):
    x, y = labelled
    table = nfs.retest(path, x.iloc[50:, :2].assign(y=y)).table
    assert table["n"].to_dict() == {"linear_0": 250, "quadratic_1": 250}
    assert_same_p_values(table, nfs.retest(path, x.iloc[50:, :2].reindex(x.index)).table)


def test_joined_results_have_q_values_over_both(labelled, screen):
    x, y = labelled
    first = screen(x.iloc[:, 1:], y)
    joined = first.join(nfs.retest(first, x.iloc[:, :2])).table
    assert sorted(joined.index) == sorted(x.columns)
    assert joined["q_value"].min() == pytest.approx(120 * joined["p_value"].min())
    with pytest.raises(nfs.InputError, match="its retests"):
        first.join(screen(x, y))


def test_unnamed_columns_are_numbered_on_when_joined(data, screen):
    x = data.X.to_numpy()
    first = screen(x[:, 3:], data.y.to_numpy())
    joined = first.join(nfs.retest(first, x[:, :3]))
    assert joined.table.index.tolist() == list(range(120))
    assert {117, 118, 119} <= set(joined.selected) & set(joined.curves["variable"])


def test_rows_that_do_not_match_are_named(data, labelled, path, screen):
    with pytest.raises(nfs.InputError, match="stranger"):
        nfs.retest(path, labelled[0].rename({"s7": "stranger"}))
    without_ids = screen(data.X, data.y)
    swapped = data.X.assign(y=data.y).iloc[np.r_[:200, 201, 200, 202:300]].reset_index(drop=True)
    for new, message in (
        (data.X[1:], "counts must match"),
        (swapped[["y", "x5"]], "rows 201, 202"),
        (swapped[["x5"]], "rows 189 to 225"),
    ):
        with pytest.raises(nfs.InputError, match=message):
            nfs.retest(without_ids, new.reset_index(drop=True))
    assert nfs.retest(without_ids, data.X[["x6"]].set_axis(["x5"], axis=1)).table["status"].tolist() == ["ok"]


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_faulty_files_get_a_clear_error_and_run_nothing(path, tmp_path):
    whole, content = path.read_bytes(), torch.load(path)
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for damaged in whole[:-100], flipped, b"", b"a,b\n1,2\n":
        path.write_bytes(damaged)
        with pytest.raises(nfs.InputError, match="not a whole"):
            nfs.load(path)
    for foreign in {"weights": torch.ones(2)}, content | {"state": {}}, content | {"state": Trap(tmp_path / "ran")}:
        torch.save(foreign, path)
        with pytest.raises(nfs.InputError, match="not a whole"):
            nfs.load(path)
    assert not (tmp_path / "ran").exists()
    torch.save(content | {"version": checkpoint.VERSION + 1}, path)
    with pytest.raises(nfs.InputError, match="upgrade"):
        nfs.load(path)


def test_a_failed_write_is_an_error_and_keeps_the_earlier_file(result, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(checkpoint.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        result.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
def test_each_formats_screen_opens_whole_and_retests(version):
    saved = nfs.load(EXAMPLES / f"screen-v{version}.ckpt")
    again = nfs.retest(saved, nfs.read_table(EXAMPLES / "example_variables.csv")).table
    known = saved.table.index.intersection(again.index)
    assert len(known) == 3
    assert again["selected"][known].equals(saved.table["selected"][known])
    assert again["selected"]["new_signal"]
    assert saved.groups["selected"].any()
    assert len(saved.curves) > 0


@pytest.mark.parametrize("kind", ["plain", "stepwise", "quantile", "deep", "clustered", "serial", "few_variables"])
def test_each_kind_of_format_1_screen_keeps_its_tables_and_retests_by_todays_method(kind, tmp_path):
    saved, new = nfs.load(FORMAT_1 / f"{kind}.ckpt"), nfs.read_table(FORMAT_1 / "variables.csv")
    stored = pd.read_csv(FORMAT_1 / "stored.csv", index_col=["kind", "variable"]).loc[kind]
    pd.testing.assert_frame_equal(saved.table.loc[stored.index, stored.columns], stored)
    saved.save(tmp_path / "again.ckpt")
    assert repr(nfs.load(tmp_path / "again.ckpt")) == repr(saved)

    again = nfs.retest(saved, new)
    assert again.selected[0] == "linear_0"
    assert (again.table["p_value"][["x2", "x3", "x4"]] > 0.001).all()
    difference = (again.table["effect"] - stored["effect"]).dropna()
    assert (difference.abs() < 2 * again.table["effect_se"][difference.index]).all()
    assert "slope" in saved.join(again).table


@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
def test_each_formats_selection_opens_whole_and_predicts(version):
    saved, new = nfs.load(EXAMPLES / f"select-v{version}.ckpt"), nfs.read_table(EXAMPLES / "example_variables.csv")
    assert "linear_0" in saved.selected
    expected = saved.intercept + new[saved.selected] @ saved.table["coef"][saved.selected]
    assert saved.predict(new) == pytest.approx(expected.to_numpy())
