"""Binary formats."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

VALUES = np.random.default_rng(0).normal(size=(30, 5))
IDS = [f"s{i}" for i in range(30)]


def frame():
    return pd.DataFrame(VALUES, IDS, ["y", "a", "a.b", "c", "d"], copy=True)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("ids_in_column", [False, True])
def test_columnar_files_serve_any_rows_and_columns(tmp_path, suffix, ids_in_column):
    table = frame().assign(
        dose=pd.array([1, None, 3] * 10, dtype="Int8"), flag=[True, False] * 15, kind=pd.Categorical(list("vuw") * 10)
    )
    getattr(table.reset_index() if ids_in_column else table, f"to_{suffix}")(path := tmp_path / f"data.{suffix}")
    candidates = as_dataset(path, reading=ReadingSettings(target="y")).candidates
    assert list(candidates.ids) == IDS
    assert candidates.levels == {"kind": ("u", "v", "w")}
    expected = np.column_stack([VALUES[:, 1:], [1, np.nan, 3] * 10, [1, 0] * 15, [1, 0, 2] * 10])
    rows, columns = np.array([7, 1, 2]), np.array([6, 0, 4, 5, 1])
    np.testing.assert_array_equal(candidates.read(), expected)
    np.testing.assert_array_equal(candidates.take_rows(rows).read(columns), expected[rows][:, columns])


@pytest.mark.parametrize(("cell", "message"), [(np.inf, "inf is not a finite"), (-99.99, "-99.99 looks like a code")])
def test_a_lazy_file_reports_a_bad_cell_when_it_is_read(tmp_path, cell, message):
    table = frame().astype("float32")
    table.loc["s4", "c"] = np.float32(cell)
    table.to_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(InputError, match=f"Row 's4', column 'c': {message}"):
        read_columns(path, ReadingSettings())[0].read()
    assert np.isnan(read_columns(path, ReadingSettings(na_values=cell))[0].read()[4, 3])


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_matrices_take_the_target_by_position_or_from_a_file(tmp_path, suffix, transpose):
    stored, path = VALUES.T if transpose else VALUES, tmp_path / f"x.{suffix}"
    np.save(path, stored) if suffix == "npy" else sparse.save_npz(path, sparse.csr_array(stored))
    dataset = as_dataset(path, reading=ReadingSettings(target="2", exclude="0", transpose=transpose))
    assert list(dataset.candidates.names) == [1, 3, 4]
    np.testing.assert_array_equal(dataset.candidates.read(), VALUES[:, [1, 3, 4]])
    np.testing.assert_array_equal(dataset.responses[2], VALUES[:, 2])

    np.save(response := tmp_path / "y.npy", VALUES[:, 0] ** 2)
    dataset = as_dataset(path, reading=ReadingSettings(response=response, transpose=transpose))
    np.testing.assert_array_equal(dataset.responses["y"], VALUES[:, 0] ** 2)
    assert dataset.candidates.shape == VALUES.shape
    np.save(response, VALUES[1:, 0])
    with pytest.raises(InputError, match=r"30 rows in x\.np. and 29 in y\.npy"):
        as_dataset(path, reading=ReadingSettings(response=response, transpose=transpose))


def test_an_array_file_is_not_loaded(tmp_path):
    np.save(path := tmp_path / "x.npy", np.random.default_rng(0).normal(size=(200, 10_000)))
    tracemalloc.start()
    as_dataset(path, reading=ReadingSettings(target="5")).candidates.take_rows(np.arange(0, 200, 2)).read(slice(256))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


def test_parquet_with_variables_in_rows(tmp_path):
    frame().T.to_parquet(path := tmp_path / "data.parquet")
    table = read_table(path, transpose=True)
    assert (list(table.index), list(table.columns)) == (IDS, list(frame().columns))
    np.testing.assert_array_equal(table, VALUES)


def test_anndata_observations_are_never_candidates(tmp_path):
    anndata = pytest.importorskip("anndata")
    observations = pd.DataFrame({"age": VALUES[:, 0] ** 2, "batch": pd.Categorical(list("012") * 10)}, index=IDS)
    genes = pd.DataFrame(index=list("abcde"))
    anndata.AnnData(sparse.csr_matrix(VALUES), observations, genes).write_h5ad(path := tmp_path / "cells.h5ad")
    dataset = as_dataset(path, reading=ReadingSettings(target="age", condition_on=("batch", "e")), cluster="batch")
    assert list(dataset.covariates) == ["batch=1", "batch=2", "e"]
    assert list(dataset.clusters[:4, 0]) == [0, 1, 2, 0]
    assert list(dataset.candidates.ids) == IDS
    np.testing.assert_array_equal(dataset.candidates.read(), VALUES[:, :4])


@pytest.mark.parametrize("suffix", ["parquet", "feather", "npy", "npz", "xlsx", "csv.gz", "csv.xz", "zip"])
@pytest.mark.parametrize("content", [b"", b"y,a\n1,2\n"])
def test_a_damaged_file_gets_one_line(tmp_path, suffix, content):
    (path := tmp_path / f"data.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=rf"^data\.{suffix}: [^\n]+$"):
        read_table(path)


def test_pickled_arrays_are_refused(tmp_path):
    np.save(path := tmp_path / "x.npy", VALUES.astype(object))
    with pytest.raises(InputError, match="Python objects"):
        read_table(path)
