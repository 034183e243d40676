"""Ids, dates, joins, leads and the FRED transformation codes."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

N = 30
MONTHS = pd.date_range("1967-01-01", periods=N, freq="MS")
DAYS = pd.date_range("2020-01-05", periods=N)
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 3)), columns=["y", "a", "b"])


def save(folder, frame, name="data.csv"):
    frame.to_csv(folder / name, index=False)
    return folder / name


def read(folder, frame, cluster=None, **options):
    return as_dataset(save(folder, frame), reading=ReadingSettings(**{"target": "y", **options}), cluster=cluster)


@pytest.mark.parametrize(
    ("dates", "spelling"),
    [(DAYS, each) for each in ("%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y%m%d")]
    + [(MONTHS, each) for each in ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%Y-%m", "%Y%m", "%b-%y", "%YM%m")],
)
def test_dates_are_the_same_ids_in_any_spelling(tmp_path, dates, spelling):
    candidates = read(tmp_path, pd.concat([pd.DataFrame({"when": dates.strftime(spelling)}), DATA], axis=1)).candidates
    assert list(candidates.ids) == list(dates)
    assert list(candidates.names) == ["a", "b"]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_stored_dates_are_the_same_ids(tmp_path, suffix):
    frame, path = DATA.assign(when=DAYS), tmp_path / f"data.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_excel(path, index=False)
    assert list(read_table(path).index) == list(DAYS)


def test_dates_in_several_columns(tmp_path):
    assert list(read(tmp_path, DATA.assign(Year=MONTHS.year, Month=MONTHS.month)).candidates.ids) == list(MONTHS)
    quarters = pd.date_range("2000-01-01", periods=N, freq="QS")
    candidates = read(tmp_path, DATA.assign(year=quarters.year, quarter=quarters.quarter)).candidates
    assert (list(candidates.ids), list(candidates.names)) == (list(quarters), ["a", "b"])


@pytest.mark.parametrize(
    ("name", "ids"),
    [("ID", range(900, 0, -30)), ("patient_id", [f"{i:03}" for i in range(N)]), ("eid", range(2**60, 2**60 + N))],
)
def test_ids_are_kept_exactly(tmp_path, name, ids):
    candidates = read(tmp_path, DATA.assign(**{name: list(ids)})).candidates
    assert (list(map(str, candidates.ids)), list(candidates.names)) == (list(map(str, ids)), ["a", "b"])


def test_measurements_with_names_like_ids_stay_candidates(tmp_path):
    alike = {"BID": np.arange(N) % 3, "ID1": DATA["a"], "index": DATA["a"], "time": DATA["b"], "month": MONTHS.month}
    assert list(read(tmp_path, DATA.assign(**alike)).candidates.names) == ["a", "b", *alike]


def test_one_repeated_date_is_a_mistake(tmp_path):
    with pytest.raises(InputError, match="Line 3, column 'date': the id '2020-01-06' is a duplicate of line 2"):
        read(tmp_path, DATA.assign(date=[DAYS[1], *DAYS[1:]]))


def test_a_chosen_id_column(tmp_path):
    frame = DATA.assign(tag=np.arange(N) ** 2)
    assert list(read(tmp_path, frame, id="tag").candidates.ids) == list(frame["tag"])
    with pytest.raises(InputError, match="duplicate"):
        read(tmp_path, frame.assign(tag=np.arange(N) // 2), id="tag")


def test_targets_exclusions_and_clusters_leave_the_candidates(tmp_path):
    frame = DATA.assign(drug_1=1.5, drug_2="x", family=[f"f{i // 2}" for i in range(N)], chr=["1", "2", "X"] * 10)
    dataset = read(tmp_path, frame, "family", target=("y", "b"), exclude="drug_*")
    assert (list(dataset.candidates.names), list(dataset.responses)) == (["a", "chr"], ["y", "b"])
    assert np.bincount(dataset.clusters[:, 0]).tolist() == [2] * 15
    with pytest.raises(InputError, match="Did you mean 'drug_1'"):
        read(tmp_path, frame, exclude="drug1")


def test_a_response_file_is_joined_by_id(tmp_path):
    frame = DATA.assign(name=[f"s{i}" for i in range(N)], sex=["F", "M"] * 15)
    response = save(tmp_path, frame[["name", "y", "sex", "b"]].iloc[2:].sample(frac=1, random_state=0), "traits.csv")
    dataset = read(tmp_path, frame[["name", "a"]], response=response, condition_on="sex")
    assert list(dataset.candidates.names) == ["a"]
    np.testing.assert_array_equal(dataset.responses["y"], [np.nan, np.nan, *DATA["y"][2:]])
    np.testing.assert_array_equal(dataset.covariates["sex=M"][2:], [0, 1] * 14)
    assert "traits.csv lacks 2 rows of data.csv: 's0', 's1'." in dataset.notes
    with pytest.raises(InputError, match="no id in common"):
        read(tmp_path, frame[["a"]].assign(name=frame["name"] + "x"), response=response)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), np.random.default_rng(0).permutation(N)])
def test_lead_looks_forward_in_time_whatever_the_order_of_the_file(tmp_path, order):
    dataset = read(tmp_path, DATA.assign(date=DAYS).iloc[order], lead=2, condition_on="y")
    np.testing.assert_array_equal(dataset.responses["y"], DATA["y"].shift(-2))
    np.testing.assert_array_equal(dataset.covariates["y"], DATA["y"])
    np.testing.assert_array_equal(dataset.candidates.read(), DATA[["a", "b"]])

    path = tmp_path / "data.csv"
    columns, _ = read_columns(path, ReadingSettings(target="y", lead=2))
    aligned = align_rows(columns, [str(date) for date in dataset.candidates.ids], N)
    np.testing.assert_array_equal(aligned.read(), DATA[["a", "b"]])
    np.testing.assert_array_equal(read_table(path, target="y", lead=2)["y"], DATA["y"].shift(-2))


@pytest.mark.parametrize(("name", "step"), [("", 1), ("Year", 1), ("date", 0.25)])
def test_lead_follows_descending_years(tmp_path, name, step):
    frame = pd.concat([pd.DataFrame({name: 2020 - step * np.arange(N)}), DATA], axis=1)
    np.testing.assert_array_equal(read(tmp_path, frame, lead=1).responses["y"], DATA["y"].shift(1))


def test_lead_in_a_panel_stays_within_the_cluster(tmp_path):
    panel = DATA.assign(firm=["p", "q"] * 15, year=np.repeat(np.arange(2020, 2005, -1), 2))
    dataset = read(tmp_path, panel, "firm", lead=1)
    np.testing.assert_array_equal(dataset.responses["y"], DATA["y"].shift(2))
    assert dataset.candidates.ids[0] == "p 2020"
    np.testing.assert_array_equal(read(tmp_path, panel, lead=1).responses["y"], DATA["y"].shift(2))
    with pytest.raises(InputError, match="--cluster"):
        read(tmp_path, panel.drop(columns="firm"), lead=1)


def test_lead_refuses_dates_that_can_be_read_in_two_ways(tmp_path):
    dates = [f"{day}/{month}/2020" for month in (1, 2, 3) for day in range(1, 11)]
    with pytest.raises(InputError, match="two ways"):
        read(tmp_path, DATA.assign(date=dates), lead=1)


def test_fred_codes(tmp_path):
    level = np.exp(DATA["a"])
    raw = pd.DataFrame({"sasdate": MONTHS.strftime("%m/%d/%Y"), **{f"code{code}": level for code in range(1, 8)}})
    header, *rows = raw.to_csv(index=False).splitlines()
    (path := tmp_path / "fred.csv").write_text("\n".join([header, "Transform:,1,2,3,4,5,6,7", *rows, ",,,,,,,"]))
    logs = np.log(level)
    expected = [level, level.diff(), level.diff().diff(), logs, logs.diff(), logs.diff().diff()]
    table = read_table(path)
    np.testing.assert_allclose(table, np.column_stack([*expected, level.pct_change().diff()]))
    assert list(table.index) == list(MONTHS)
    assert any("transformation codes" in note for note in as_dataset(table, "code1").notes)
    with pytest.raises(InputError, match="read_table"):
        as_dataset(pd.read_csv(path), "code1")


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    rows = [f"{month.month}/1/{month.year},{2.0**step},{step}" for step, month in enumerate(MONTHS)]
    (tmp_path / "fred_md.csv").write_text("\n".join(["sasdate,output,rate", "Transform:,5,2", *rows, ",,"]))
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/inputs.md").read_text("utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert list(names["frame"].index) == list(MONTHS)
    np.testing.assert_allclose(names["frame"][1:], [[np.log(2), 1]] * (N - 1))
    assert any("transformation codes" in note for note in names["frame"].attrs["reading_notes"])


@pytest.mark.parametrize(
    "options",
    [
        {"lead": -1},
        {"horizon": 0},
        {"lags": -1},
        {"lines": "9-3"},
        {"lines": "x"},
        {"decimal": ";"},
        {"min_maf": 0.6},
        {"max_missing": 5},
        {"thousands": ",", "decimal": ","},
    ],
)
def test_bad_settings(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ReadingSettings(**options)
