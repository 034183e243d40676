"""A table gives the same Dataset by every route."""

import numpy as np
import pandas as pd
import pytest

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.data.reading import read_table
from nfs_lightning.settings.read import ReadingSettings

N = 30
DAYS = pd.date_range("2020-01-05", periods=N)
ORDERED = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 4)).round(4), columns=["y", "a", "b", "c"]).assign(
    site=list("uvw") * 10, pen=np.arange(N) // 3, date=DAYS
)
SHUFFLED = ORDERED.sample(frac=1, random_state=0, ignore_index=True)
SOURCES = {
    "path": lambda path: path,
    "read_table": read_table,
    "columns": as_columns,
    "column of dates": lambda path: SHUFFLED,
    "index of dates": lambda path: SHUFFLED.set_index("date"),
    "index of periods": lambda path: SHUFFLED.set_index("date").to_period("D"),
    "index of text": lambda path: pd.read_csv(path, index_col="date"),
}


@pytest.fixture
def path(tmp_path):
    SHUFFLED.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def assert_is_in_date_order(dataset):
    assert list(map(str, pd.to_datetime(dataset.candidates.ids.astype(str)))) == list(map(str, DAYS))
    np.testing.assert_array_equal(dataset.candidates.read()[:, :2], ORDERED[["a", "b"]])
    np.testing.assert_array_equal(dataset.responses.iloc[:, 0], ORDERED["y"])
    np.testing.assert_array_equal(dataset.covariates.iloc[:, 0], ORDERED["c"])
    np.testing.assert_array_equal(dataset.clusters, ORDERED[["pen"]])
    assert dataset.notes.count("Rows were put in date order.") == 1


@pytest.mark.parametrize("source", SOURCES)
def test_every_route_gives_the_same_rows_in_date_order(path, source):
    by_keyword = as_dataset(SOURCES[source](path), "y", condition_on="c", cluster="pen")
    by_setting = as_dataset(SOURCES[source](path), cluster="pen", reading=ReadingSettings(target="y", condition_on="c"))
    for dataset in by_keyword, by_setting:
        assert_is_in_date_order(dataset)
        assert list(dataset.candidates.names) == ["a", "b", "site"]
        assert dataset.candidates.levels == {"site": ("u", "v", "w")}


@pytest.mark.parametrize("source", [name for name in SOURCES if name != "read_table"])
def test_values_given_by_position_follow_their_rows(path, source):
    y, c, pen = (SHUFFLED[name].to_numpy() for name in ("y", "c", "pen"))
    assert_is_in_date_order(as_dataset(SOURCES[source](path), y, condition_on=c, cluster=pen))


@pytest.mark.parametrize("source", SOURCES)
def test_reading_settings_apply_to_files_and_objects_alike(path, source):
    reading = ReadingSettings(target="y", exclude=("site", "p*"), lead=2, na_values=ORDERED["a"][0])
    dataset = as_dataset(SOURCES[source](path), reading=reading)
    np.testing.assert_array_equal(dataset.responses["y"], ORDERED["y"].shift(-2))
    np.testing.assert_array_equal(dataset.candidates.read(), ORDERED[["a", "b", "c"]].replace(ORDERED["a"][0], np.nan))


def test_new_columns_without_ids_follow_the_rows_as_they_were_given():
    earlier = as_dataset(SHUFFLED, "y").candidates
    later = align_rows(as_columns(SHUFFLED[["a"]].to_numpy()), list(map(str, earlier.ids)), N, earlier.stored_rows)
    np.testing.assert_array_equal(later.read(), ORDERED[["a"]])
