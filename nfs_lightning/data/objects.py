"""Wrap arrays, tensors, data frames, sparse matrices and Arrow columns as tables, without copying them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nfs_lightning.data.cells import Notation, Variable, interpret
from nfs_lightning.data.columns import Columns, as_slice, read_array
from nfs_lightning.data.descriptions import as_descriptions
from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.data.table import Table, positions_named
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require

LONGEST_SIDE = 50_000_000
NOTES_KEY = "reading_notes"
"""Where in `DataFrame.attrs` the notes on reading its file travel."""

_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)


def as_table(data: Any, layer: str | None = None) -> Table:
    """A vector becomes a table of one column. `layer` chooses among the matrices of an AnnData object."""
    if hasattr(data, "obs_names") and hasattr(data, "var_names"):
        return _anndata_table(data if hasattr(data, "obs") else data.to_adata(), layer)  # .raw alone has no obs
    require(layer is None, "layer applies only to AnnData.")
    if isinstance(data, Table):
        return data
    if isinstance(data, Columns):
        return _columns_table(data)
    if isinstance(data, pd.DataFrame):
        return replace(_frame_table(data), has_index=True)
    if isinstance(data, pd.Series):
        return as_table(data.to_frame())
    if hasattr(data, "to_pandas"):
        return replace(as_table(data.to_pandas()), has_index=False)
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return _frame_table(pd.Series(data).to_frame())
    try:
        if isinstance(data, Mapping):
            return _frame_table(pd.DataFrame(data))
        if not (sparse.issparse(data) or _is_tensor(data) or np.ma.isMaskedArray(data)):
            data = _as_array(data)
    except ValueError as error:
        raise InputError("The data are not a table: their rows or columns differ in length.") from error
    return _matrix_table(data)


def arrow_table(schema: pa.Schema, n_rows: int, fetch: Callable[[list[int]], pa.Table]) -> Table:
    """Columns that `fetch` gives by their positions in `schema`. Those that hold numbers are fetched when read."""
    names, saved = pd.Index(schema.names), schema.pandas_metadata or {}
    indexed = names.isin([part for part in saved.get("index_columns", []) if isinstance(part, str)])
    index = _own_labels(fetch(np.flatnonzero(indexed).tolist()).to_pandas().index)

    stored = np.flatnonzero(~indexed)
    numeric = np.array([any(test(kind) for test in _NUMERIC) for kind in schema.types], dtype=bool)
    # Parquet stores a categorical of numbers as plain numbers, and only what pandas saved says which it was.
    described = saved.get("columns", [])
    categorical = names.isin([each["name"] for each in described if each["pandas_type"] == "categorical"])
    worded = np.flatnonzero((categorical | ~numeric)[stored]).tolist()
    text = {}
    for place, cells in zip(worded, fetch(stored[worded].tolist()).columns, strict=True):
        text[place] = (cells.dictionary_encode() if categorical[stored[place]] else cells).to_pandas()

    def reader(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        arrays = [_as_numbers(column) for column in fetch(stored[columns].tolist()).columns]
        return np.stack(arrays).T[as_slice(rows)] if arrays else np.empty((len(rows), 0))

    return Table(reader, names[stored].str.strip(), n_rows, text, index)


def _as_numbers(column: pa.ChunkedArray) -> np.ndarray:
    native = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    return (column if native else column.cast(pa.float64())).to_numpy()


def _as_array(data: Any) -> np.ndarray:
    array = np.asarray(data)
    stringified = array.dtype.kind == "U" and not isinstance(data, np.ndarray)
    return np.asarray(data, dtype=object) if stringified else array


def _is_tensor(data: Any) -> bool:
    return hasattr(data, "detach") and hasattr(data, "cpu")


def _matrix_table(matrix: Any) -> Table:
    if getattr(matrix.dtype, "names", None):
        return _frame_table(pd.DataFrame(matrix))
    if matrix.ndim not in (1, 2):
        raise InputError(f"Expected a table of rows and columns, not an array of shape {tuple(matrix.shape)}.")
    if max(matrix.shape) > LONGEST_SIDE:
        raise InputError(f"The shape {tuple(matrix.shape)} is over the limit of {LONGEST_SIDE:,} rows or columns.")
    if "complex" in str(matrix.dtype):
        raise InputError("The data hold complex numbers.")
    if matrix.ndim == 1:
        matrix = matrix.reshape(matrix.shape[0], 1)

    if _is_tensor(matrix):
        if "sparse" in str(matrix.layout):
            entries = matrix.detach().cpu().to_sparse_coo().coalesce()
            stored = entries.values().double().numpy(), tuple(entries.indices().numpy())
            return _matrix_table(sparse.coo_array(stored, shape=tuple(matrix.shape)))
        reader = partial(_read_tensor, matrix.detach())
    elif sparse.issparse(matrix):
        reader = partial(_read_sparse, matrix.tocsc())
    elif matrix.dtype.kind in "biuf":
        reader = partial(read_array, matrix)
    else:
        return _frame_table(pd.DataFrame(matrix.astype(str) if matrix.dtype.kind == "S" else matrix))
    return Table(reader, pd.RangeIndex(matrix.shape[1]), matrix.shape[0])


def _frame_table(frame: pd.DataFrame) -> Table:
    text = {position: frame.iloc[:, position] for position, kind in enumerate(frame.dtypes) if kind.kind not in "biuf"}
    names, index = frame.columns.to_flat_index(), _own_labels(frame.index)
    notes = tuple(frame.attrs.get(NOTES_KEY, ()))
    return Table(partial(_read_frame, frame), names, len(frame), text, index, notes=notes)


def _anndata_table(data: Any, layer: str | None) -> Table:
    choices = {name: (matrix, data.var) for name, matrix in data.layers.items()}
    if data.raw is not None:
        choices[".raw"] = data.raw.X, data.raw.var
    if layer == "raw" and layer not in choices:
        layer = ".raw"
    others = f"layer chooses among {listed(choices)}" if choices else "there are no layers"
    require(layer is None or layer in choices, f"The AnnData object has no {quoted(layer)}: {others}.")
    matrix, var = (data.X, data.var) if layer is None else choices[layer]
    require(matrix is not None, f"The AnnData object has no X, and {others}.")

    table = replace(
        as_table(matrix.to_memory() if hasattr(matrix, "to_memory") else matrix),
        names=var.index,
        index=data.obs_names,
        annotations={name: interpret(name, cells, Notation()) for name, cells in data.obs.items()},
        descriptions=None if var.empty else as_descriptions(_frame_table(var)).set_axis(var.index),
    )
    return table.noting(f"Read {quoted(layer or 'X')}; {others}.") if choices else table


def _columns_table(columns: Columns) -> Table:
    text = {
        position: pd.Series(Variable(name, "words", columns.read(np.array([position]))[:, 0], levels).as_array())
        for name, levels in columns.levels.items()
        if name in columns.names
        for position in positions_named(columns.names, name)
    }

    def reader(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return columns.reader(columns.stored_rows[rows], columns.stored_columns[positions])

    table = Table(reader, columns.names, columns.shape[0], text, columns.ids, may_hold_labels=False)
    return replace(table, descriptions=columns.annotations)


def _own_labels(index: pd.Index) -> pd.Index | None:
    """None for the unnamed 0, 1, 2, … that pandas supplies by default."""
    is_default = index.name is None and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))
    return None if is_default else index.to_flat_index()


def _read_frame(frame: pd.DataFrame, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    block = frame.iloc[:, as_slice(columns)]
    plain = all(isinstance(kind, np.dtype) and kind.kind != "b" for kind in set(block.dtypes))
    return (block.to_numpy() if plain else block.to_numpy(dtype=np.float64, na_value=np.nan))[as_slice(rows)]


def _read_tensor(tensor: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return tensor[:, as_slice(columns.copy())].cpu().double().numpy()[as_slice(rows)]


def _read_sparse(matrix: sparse.csc_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[:, as_slice(columns)].toarray()[as_slice(rows)]
