"""Wrap Arrow and Parquet columns as a table, which fetches a few of them at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from nfs_lightning.data.columns import as_slice
from nfs_lightning.data.table import Table

MOST_COLUMNS = 1_000_000

Fetch = Callable[[Sequence[int]], list[pa.ChunkedArray]]
"""Maps positions in a schema to those columns."""

_NUMERIC = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)


def read_parquet(path: Path) -> Table:
    """Only the footer and the text columns are read now."""
    file = pyarrow.parquet.ParquetFile(
        path, thrift_string_size_limit=2**30, thrift_container_size_limit=MOST_COLUMNS + 1
    )
    schema = file.schema_arrow
    return _schema_table(schema, file.metadata.num_rows, partial(_fetch_parquet, file, schema.names))


def read_feather(path: Path) -> Table:
    """The file is memory-mapped, unless it is compressed."""
    return arrow_table(pyarrow.feather.read_table(path, memory_map=True))


def arrow_table(table: pa.Table) -> Table:
    return _schema_table(table.schema, table.num_rows, partial(_fetch_loaded, table))


def _schema_table(schema: pa.Schema, n_rows: int, fetch: Fetch) -> Table:
    names = schema.names
    # pandas stores its index as columns, or as the bounds of a range.
    index_parts = (schema.pandas_metadata or {}).get("index_columns", [])
    indexed = [names.index(part) for part in index_parts if isinstance(part, str) and part in names]
    stored = np.delete(np.arange(len(names)), indexed)
    types = schema.types
    worded = [place for place, position in enumerate(stored.tolist()) if not _is_numeric(types[position])]
    text = {place: column.to_pandas() for place, column in zip(worded, fetch(stored[worded].tolist()), strict=True)}
    table = Table(partial(_read_columns, fetch, stored), pd.Index(names)[stored].str.strip(), n_rows, text)

    if indexed:
        index = pd.MultiIndex.from_arrays(
            [column.to_pandas() for column in fetch(indexed)], names=[None] * len(indexed)
        )
        return replace(table, index=index.get_level_values(0) if len(indexed) == 1 else index.to_flat_index())
    for part in index_parts:
        bounds = pd.RangeIndex(part["start"], part["stop"], part["step"]) if isinstance(part, dict) else ()
        if len(bounds) == n_rows and (part["start"], part["step"]) != (0, 1):
            return replace(table, index=bounds)
    return table


def _is_numeric(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMERIC)


def _fetch_parquet(
    file: pyarrow.parquet.ParquetFile, names: list[str], positions: Sequence[int]
) -> list[pa.ChunkedArray]:
    wanted = [names[position] for position in positions]
    block = file.read(list(dict.fromkeys(wanted)), use_threads=False)
    return [block.column(block.schema.get_all_field_indices(name)[0]) for name in wanted]


def _fetch_loaded(table: pa.Table, positions: Sequence[int]) -> list[pa.ChunkedArray]:
    return [table.column(position) for position in positions]


def _read_columns(fetch: Fetch, stored: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    arrays = [_as_numbers(column) for column in fetch(stored[columns].tolist())]
    return np.stack(arrays).T[as_slice(rows)] if arrays else np.empty((len(rows), 0))


def _as_numbers(column: pa.ChunkedArray) -> np.ndarray:
    native = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    return (column if native else column.cast(pa.float64())).to_numpy()
