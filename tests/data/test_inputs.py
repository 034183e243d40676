"""The objects that Python callers pass."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.errors import InputError

N = 30
X = np.random.default_rng(0).normal(size=(N, 4))
Y = np.random.default_rng(1).normal(size=N)
IDS = pd.Index([f"s{i}" for i in range(N)])


def frame(index=None):
    return pd.DataFrame(X, index, list("abcd"), copy=True)


@pytest.mark.parametrize(
    "wrap", [np.asarray, np.asfortranarray, np.ndarray.tolist, pd.DataFrame, sparse.csr_array, sparse.coo_matrix]
)
def test_containers_give_the_same_dataset(wrap):
    dataset = as_dataset(wrap(X), wrap(Y[:, None]))
    assert (list(dataset.candidates.names), dataset.candidates.ids) == ([0, 1, 2, 3], None)
    np.testing.assert_array_equal(dataset.candidates.read(), X)
    np.testing.assert_array_equal(dataset.responses["y"], Y)
    assert dataset.covariates.shape == (N, 0)


def test_tensors():
    torch = pytest.importorskip("torch")
    for tensor in torch.tensor(X, requires_grad=True), torch.tensor(X).bfloat16(), torch.tensor(X).to_sparse():
        dataset = as_dataset(tensor, torch.tensor(Y, requires_grad=True))
        np.testing.assert_allclose(dataset.candidates.read(np.array([3, 1])), X[:, [3, 1]], rtol=0.01)
        np.testing.assert_array_equal(dataset.responses["y"], Y)


def test_arrays_are_not_copied_and_masks_are_gaps():
    assert np.shares_memory(as_columns(X).read(slice(1, 3)), X)
    np.testing.assert_array_equal(as_columns(np.ma.masked_less(X, 0)).read(), np.where(X < 0, np.nan, X))


def test_every_kind_of_column():
    kinds = {
        "name": IDS,
        7: pd.array([1, None, 3] * 10, dtype="Int64"),
        " flag ": [True, False] * 15,
        "maybe": [True, None, False] * 10,
        "tissue": pd.Categorical(["lung", None, "gut"] * 10),
        "typed": ["1.5", " 2 ", "NA"] * 10,
        "seen": pd.Timestamp("2020-01-01"),
        "remark": [f"note {i % 25}" for i in range(N)],
    }
    table = pd.DataFrame(kinds)
    untouched = table.copy()
    dataset = as_dataset(table, Y)
    assert list(dataset.candidates.names) == [7, " flag ", "maybe", "tissue", "typed"]
    assert list(dataset.candidates.ids) == list(IDS)
    assert dataset.candidates.levels == {"tissue": ("gut", "lung")}
    expected = [[1, 1, 1, 1, 1.5], [np.nan, 0, np.nan, np.nan, 2], [3, 1, 0, 0, np.nan]]
    np.testing.assert_array_equal(dataset.candidates.read()[:3], expected)
    assert all(any(name in note for note in dataset.notes) for name in ("seen", "remark"))
    pd.testing.assert_frame_equal(table, untouched)


@pytest.mark.parametrize("source", ["frame", "columns", "path"])
def test_roles_by_name_leave_the_candidates(tmp_path, source):
    table = frame().assign(site=list("uvw") * 10, pen=np.arange(N) // 3)
    table.to_csv(path := tmp_path / "data.csv")
    data = {"frame": table, "columns": as_columns(table), "path": path}[source]
    dataset = as_dataset(data, ["a", "b"], condition_on=["c", "site"], cluster="pen")
    assert list(dataset.candidates.names) == ["d"]
    np.testing.assert_array_equal(dataset.responses, X[:, :2])
    assert list(dataset.covariates) == ["c", "site=v", "site=w"]
    np.testing.assert_array_equal(dataset.covariates["site=w"], [0, 0, 1] * 10)
    np.testing.assert_array_equal(dataset.clusters, table[["pen"]])


def test_roles_by_value():
    dataset = as_dataset(X, ["case", "control", None] * 10, condition_on=X[:, :2] ** 2, cluster=list("pq") * 15)
    np.testing.assert_array_equal(dataset.responses["y"], [0, 1, np.nan] * 10)
    assert list(dataset.covariates) == ["covariate0", "covariate1"]
    assert dataset.clusters.tolist() == [[0], [1]] * 15
    assert list(as_dataset(X, X[:, :2] ** 2).responses) == ["y0", "y1"]
    assert list(as_dataset(frame(), frame()["b"]).candidates.names) == ["a", "c", "d"]


@pytest.mark.parametrize("index", [None, IDS, pd.date_range("2020-01-01", periods=N), pd.RangeIndex(5, N + 5)])
def test_pandas_objects_align_by_index(index):
    y = pd.Series(Y, index)
    np.testing.assert_array_equal(as_dataset(frame(index), y.sort_values()).responses["y"], Y)
    shuffled = frame(index).sample(frac=1, random_state=0)
    rows = index if isinstance(index, pd.DatetimeIndex) else shuffled.index
    dataset = as_dataset(shuffled, y)
    np.testing.assert_array_equal(dataset.responses["y"], y.loc[rows])
    np.testing.assert_array_equal(dataset.candidates.read(), shuffled.loc[rows])
    np.testing.assert_array_equal(as_dataset(X, y.sort_values()).responses["y"], np.sort(Y))


def test_a_labelled_response_aligns_with_an_id_column():
    dataset = as_dataset(frame().assign(name=IDS), pd.Series(Y, IDS).sort_values())
    np.testing.assert_array_equal(dataset.responses["y"], Y)


def test_a_repeated_index_means_no_ids():
    stacked = frame(np.arange(N) % 15)
    for y in Y, pd.Series(Y), pd.Series(Y, stacked.index):
        dataset = as_dataset(stacked, y)
        assert dataset.candidates.ids is None
        np.testing.assert_array_equal(dataset.responses["y"], Y)
    with pytest.raises(InputError, match="more than once"):
        as_dataset(stacked, pd.Series(Y, stacked.index).sort_values())


def test_two_clusters_fixed_effects_and_weights_by_name_or_value():
    labels = pd.DataFrame({"pen": np.arange(N) // 3, "site": list("uvw") * 10})
    codes, weights = np.column_stack([np.arange(N) // 3, np.arange(N) % 3]), Y**2
    table = frame().join(labels).assign(w=weights)
    for dataset in (
        as_dataset(frame(), Y, cluster=labels, absorb=codes, weights=weights),
        as_dataset(table, Y, cluster=["pen", "site"], absorb=("pen", "site"), weights="w"),
    ):
        assert list(dataset.candidates.names) == list("abcd")
        np.testing.assert_array_equal(dataset.clusters, codes)
        np.testing.assert_array_equal(dataset.absorbed, codes)
        np.testing.assert_array_equal(dataset.weights, weights)


def test_rows_without_a_fixed_effect_or_a_weight_are_dropped():
    dataset = as_dataset(X, Y, absorb=[None, *"ab" * 14, "a"], weights=[1, 0, np.nan, *[2] * 27])
    rows, notes = dataset.usable_rows("y")
    assert rows.tolist() == list(range(3, N))
    assert notes == (
        "Dropped 1 row with a gap in a fixed effect.",
        "Dropped 2 rows with no weight, or a weight of zero.",
    )


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"weights": Y}, "negative in"),
        ({"weights": np.full(N, np.inf)}, "not a finite number"),
        ({"weights": list("ab") * 15}, "must be numbers"),
        ({"weights": X**2}, "one column, not 4"),
        ({"cluster": X}, "one or two columns, not 4"),
    ],
)
def test_bad_weights_and_clusters(held, message):
    with pytest.raises(InputError, match=message):
        as_dataset(X, Y, **held)


def test_usable_rows_counts_each_dropped_row_once():
    gaps = [np.where(np.isin(np.arange(N), rows), np.nan, Y) for rows in ([0, 1], [1, 2], [3])]
    rows, notes = as_dataset(X, gaps[0], condition_on=gaps[1], cluster=gaps[2].round()).usable_rows("y")
    assert rows.tolist() == list(range(4, N))
    assert [note.split()[1] for note in notes] == ["2", "1", "1"]


@pytest.mark.parametrize(
    ("table", "y", "message"),
    [
        (X, Y[1:], "30 rows in X and 29 in y"),
        (frame(IDS), pd.Series(Y, IDS.str.replace("s29", "t")), "lacks 1 label of X: 's29'"),
        (X, np.append(Y[1:], np.inf), "Row 29 .* inf"),
        (X, np.array([f"class {row}" for row in range(N)]), "30 classes"),
        (X, np.ones(N), "constant"),
        (X[:5], Y[:5], "Too few rows"),
        (X, None, "y is missing"),
        (X[:, :0], Y, "no candidate"),
        (X[:, :, None], Y, "shape"),
        (X + 1j, Y, "complex"),
        ([[1, 2], [3]], Y, "differ in length"),
        (frame().assign(a=[*X[1:, 0], "oops"]), Y, "Row 29 .* column 'a': 'oops'"),
        (frame().set_axis(list("aacd"), axis=1), Y, "both named 'a'"),
        (frame(), "aa", "Did you mean 'a'"),
        ("absent.csv", "y", "no file"),
    ],
)
def test_bad_input_names_the_cause(table, y, message):
    with pytest.raises(InputError, match=message):
        as_dataset(table, y).usable_rows("y")
