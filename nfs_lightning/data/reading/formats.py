"""Open a file of any format as a table with one observation per row."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError
from scipy import sparse

from nfs_lightning.data.alignment import plain_labels
from nfs_lightning.data.columns import Reader
from nfs_lightning.data.reading.columnar import read_feather, read_parquet
from nfs_lightning.data.reading.delimited import read_delimited, read_workbook
from nfs_lightning.data.reading.fred import apply_codes
from nfs_lightning.data.reading.gaps import with_declared_gaps, with_gap_codes_blanked
from nfs_lightning.data.reading.transposing import transposed
from nfs_lightning.data.tables.objects import as_table
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import GAP_WORDS
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.reading import ReadingSettings

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_COLUMNAR = {".parquet": read_parquet, ".pq": read_parquet, ".feather": read_feather, ".arrow": read_feather}
_MATRICES = (".npy", ".npz", ".h5ad")
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException, CalamineError),
)


def is_lazy(path: Path) -> bool:
    """Whether the file's numbers are first seen when a block of them is read."""
    return path.suffix.lower() in (*_COLUMNAR, *_MATRICES)


def open_table(path: Path, settings: ReadingSettings) -> Table:
    """The format goes by the suffix. A file with any other suffix is delimited text."""
    suffix = path.suffix.lower()
    require(path.exists(), f"There is no file {path}.")
    require(not path.is_dir(), f"{path} is a folder, not a file.")
    with naming(path):
        require(settings.sheet is None or suffix in WORKBOOKS, "--sheet applies only to workbooks.")
        require(settings.lines is None or not is_lazy(path), "--lines applies only to text files and workbooks.")
        with _reporting_damage():
            if suffix in _MATRICES:
                matrix = _load_matrix(path)
                table = as_table(matrix.T if settings.transpose else matrix)
            elif suffix in _COLUMNAR:
                table = _COLUMNAR[suffix](path)
                table = replace(table, reader=partial(_read_reporting_damage, path, table.reader))
            else:
                table = (read_workbook if suffix in WORKBOOKS else read_delimited)(path, settings)
        table = replace(table, notation=replace(table.notation, gap_words=(*GAP_WORDS, *settings.na_values)))
        if settings.transpose and suffix not in _MATRICES:
            table = transposed(table, settings.id)
        if table.index is not None:
            table = replace(table, index=plain_labels(table.index))
        table = with_declared_gaps(table, settings.na_values)
        return apply_codes(table if is_lazy(path) else with_gap_codes_blanked(table))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error.__cause__


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"The file cannot be read: {' '.join(str(error).split())[:200]}") from error


def _read_reporting_damage(path: Path, reader: Reader, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    with naming(path), _reporting_damage():
        return reader(rows, columns)


def _load_matrix(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(path, mode="r")
    if path.suffix.lower() == ".npz":
        return sparse.load_npz(path)
    try:
        import anndata
    except ImportError as error:
        raise InputError("Reading .h5ad needs anndata: pip install 'nfs-lightning[anndata]'.") from error
    return anndata.read_h5ad(path)
