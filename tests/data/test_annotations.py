"""What is known about each variable, and the layers of AnnData."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.errors import InputError
from nfs_lightning.settings.read import ReadingSettings

N = 30
VALUES = np.random.default_rng(0).normal(size=(N, 4))
DATA = pd.DataFrame(VALUES, columns=[*"yabc"])
GENES = pd.DataFrame({"chromosome": [*"12X"], "position": [30, 10, 20], "kind": ["coding", np.nan, "rna"]}, [*"abc"])


@pytest.mark.parametrize("form", ["frame", "column of names", "csv", "parquet", "setting"])
def test_annotations_are_matched_by_name(tmp_path, form):
    given = pd.concat([GENES, GENES[:1], GENES[:1].set_axis(["unknown"])])[::-1]
    listing = (
        given.assign(gene=given.index).reset_index(drop=True).rename(columns={"chromosome": "CHR", "position": "bp"})
    )
    listing.to_csv(tmp_path / "genes.csv", index=False)
    given.to_parquet(tmp_path / "genes.parquet")
    options = {
        "frame": {"annotations": given},
        "column of names": {"annotations": listing},
        "setting": {"reading": ReadingSettings(annotations=tmp_path / "genes.csv")},
    }.get(form, {"annotations": tmp_path / f"genes.{form}"})
    dataset = as_dataset(DATA, "y", **options)
    pd.testing.assert_frame_equal(dataset.candidates.annotations, GENES)


def test_annotations_follow_their_columns():
    columns = as_columns(DATA[[*"abc"]], GENES)
    taken = columns.take_rows(slice(25)).take_columns(np.array([2, 0]))
    pd.testing.assert_frame_equal(taken.annotations, GENES.loc[["c", "a"]])
    pd.testing.assert_frame_equal(as_dataset(columns, "b").candidates.annotations, GENES.loc[["a", "c"]])
    assert as_columns(DATA).annotations is None


def test_further_annotations_add_and_replace():
    further = pd.DataFrame({"chromosome": [7.0, 8.0], "score": [0.5, 2]}, ["c", "a"])
    annotations = as_columns(as_columns(DATA[[*"abc"]], GENES), further).annotations
    expected = GENES.assign(chromosome=["8", np.nan, "7"], score=[2, np.nan, 0.5])
    pd.testing.assert_frame_equal(annotations, expected, check_like=True)


def test_unnamed_columns_take_the_annotations_in_order():
    about = pd.DataFrame({"position": [3, 2, 1, 0]})
    assert as_dataset(VALUES, 0, annotations=about).candidates.annotations["position"].to_dict() == {1: 2, 2: 1, 3: 0}
    with pytest.raises(InputError, match="a row for each of the 4"):
        as_columns(VALUES, about[:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"annotations": GENES.reset_index(drop=True)}, "the variables' names, such as 'y', 'a'"),
        ({"annotations": GENES.set_axis([*"aab"])}, "several different rows for 'a'"),
        ({"annotations": "absent.csv"}, "no file absent.csv"),
        ({"reading": ReadingSettings(min_maf=0.1)}, "min_maf needs a genotype file"),
        ({"reading": ReadingSettings(layer="counts")}, "only to AnnData"),
    ],
)
def test_bad_annotations_name_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        as_dataset(DATA, "y", **options)


def test_filters_apply_to_any_table():
    reading = ReadingSettings(min_maf=0.1, max_missing=0.05)
    frame, genes = DATA.assign(d=DATA["a"].shift(2)), GENES.assign(frequency=[0.9, 0.91, np.nan])
    assert list(as_dataset(frame, "y", annotations=genes, reading=reading).candidates.names) == ["a", "c"]
    with pytest.raises(InputError, match=r"no candidate columns.*Left out 1 column with gaps"):
        as_dataset(frame[["y", "d"]], "y", annotations=genes.set_axis([*"dbc"]), reading=reading)


def cells():
    """Three genes, of which X and the layer keep the last two."""
    observations = pd.DataFrame({"y": VALUES[:, 0]}, [f"cell{i}" for i in range(N)])
    data = anndata.AnnData(sparse.csr_matrix(VALUES[:, 1:]), observations, GENES.copy())
    data.raw = data.copy()
    data = data[:, 1:].copy()
    data.X, data.layers["squares"] = -VALUES[:, 2:], VALUES[:, 2:] ** 2
    return data


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("layer", "values"),
    [(None, -VALUES[:, 2:]), ("squares", VALUES[:, 2:] ** 2), (".raw", VALUES[:, 1:]), ("raw", VALUES[:, 1:])],
)
def test_a_layer_is_read_with_its_own_genes(tmp_path, saved, layer, values):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    dataset = as_dataset(path if saved else cells(), "y", reading=ReadingSettings(layer=layer))
    np.testing.assert_array_equal(dataset.candidates.read(), values)
    pd.testing.assert_frame_equal(dataset.candidates.annotations, GENES[-values.shape[1] :])
    assert any("layer chooses among 'squares', '.raw'" in note for note in dataset.notes)


def test_raw_can_be_passed_by_itself():
    dataset = as_dataset(cells().raw, "y")
    np.testing.assert_array_equal(dataset.candidates.read(), VALUES[:, 1:])
    np.testing.assert_array_equal(dataset.responses["y"], VALUES[:, 0])


def test_an_absent_matrix_names_those_that_there_are():
    data = cells()
    with pytest.raises(InputError, match="no 'counts': layer chooses among 'squares'"):
        as_dataset(data, "y", reading=ReadingSettings(layer="counts"))
    data.X = None
    with pytest.raises(InputError, match="no X, and layer chooses among 'squares'"):
        as_dataset(data, "y")
