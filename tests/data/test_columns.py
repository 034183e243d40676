"""Serving blocks, and aligning them with an earlier run."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.errors import InputError

X = np.random.default_rng(0).normal(size=(8, 6))
IDS = [f"s{i}" for i in range(8)]
quick = settings(max_examples=50, deadline=None, derandomize=True, database=None)


@quick
@given(
    wrap=st.sampled_from([np.asarray, pd.DataFrame, sparse.csr_array]),
    rows=st.lists(st.integers(0, 7), max_size=8),
    columns=st.lists(st.integers(0, 5), max_size=6),
)
def test_any_block_equals_plain_indexing(wrap, rows, columns):
    rows, columns = np.array(rows, dtype=int), np.array(columns, dtype=int)
    taken = as_columns(wrap(X)).take_rows(rows)
    np.testing.assert_array_equal(taken.read(columns), X[rows][:, columns])
    np.testing.assert_array_equal(taken.take_columns(columns).read(), X[rows][:, columns])


@quick
@given(present=st.lists(st.integers(0, 7), min_size=1, unique=True))
def test_rows_come_back_in_the_earlier_order_with_gaps(present):
    aligned = align_rows(as_columns(pd.DataFrame(X, IDS).iloc[present]), IDS, 8)
    expected = np.where(np.isin(np.arange(8), present)[:, None], X, np.nan)
    assert list(aligned.ids) == IDS
    np.testing.assert_array_equal(aligned.read(), expected)
    np.testing.assert_array_equal(aligned.take_rows(slice(2, 5)).read(), expected[2:5])


@pytest.mark.parametrize(
    ("stored", "index"),
    [
        (None, range(8)),
        (list(range(10, 18)), [str(i) for i in range(10, 18)]),
        (list(range(10, 18)), np.arange(10.0, 18.0)),
        ([f"2020-0{i}-01 00:00:00" for i in range(1, 9)], pd.period_range("2020-01", periods=8, freq="M")),
        ([f"2020-0{i}" for i in range(1, 9)], pd.date_range("2020-01-01", periods=8, freq="MS")),
        ([str((unit, i)) for unit in "ab" for i in range(4)], pd.MultiIndex.from_product([["a", "b"], range(4)])),
    ],
)
def test_ids_match_whatever_their_type(stored, index):
    shuffled = pd.DataFrame(X, index).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(align_rows(as_columns(shuffled), stored, 8).read(), X)


def test_mismatches_are_errors():
    with pytest.raises(InputError, match="1 row that the checkpoint does not know: 'other'"):
        align_rows(as_columns(pd.DataFrame(X, [*IDS[1:], "other"])), IDS, 8)
    for ids in None, IDS:
        with pytest.raises(InputError, match="8 rows in the checkpoint and 7 in the new data"):
            align_rows(as_columns(X[1:]), ids, 8)


def test_blocks_of_awkward_arrays_can_be_wrapped_by_torch():
    backwards = X[::-1]
    backwards.flags.writeable = False
    block = as_columns(backwards).read()
    assert block.flags.writeable and min(block.strides) > 0
