"""The file formats. To add one, write a function that loads it and list its suffixes in `FORMATS`."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError
from scipy import sparse

from nfs_lightning.data.arrow import read_feather, read_parquet
from nfs_lightning.data.delimited import read_delimited, read_workbook
from nfs_lightning.data.table import Table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.reading import ReadingSettings

_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException, CalamineError),
)


def _load_array(path: Path, settings: ReadingSettings) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def _load_sparse(path: Path, settings: ReadingSettings) -> sparse.sparray:
    return sparse.load_npz(path)


def _load_anndata(path: Path, settings: ReadingSettings) -> Any:
    try:
        import anndata
    except ImportError as error:
        raise InputError("Reading .h5ad needs anndata: pip install 'nfs-lightning[anndata]'.") from error
    return anndata.read_h5ad(path)


def _load_parquet(path: Path, settings: ReadingSettings) -> Table:
    table = read_parquet(path)

    def reader(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        with naming(path.name), _reporting_damage():
            return table.reader(rows, columns)

    return replace(table, reader=reader)


FORMATS: dict[str, Callable[[Path, ReadingSettings], Any]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys([".parquet", ".pq"], _load_parquet),
    **dict.fromkeys([".feather", ".arrow"], lambda path, settings: read_feather(path)),
    ".npy": _load_array,
    ".npz": _load_sparse,
    ".h5ad": _load_anndata,
}
"""Each suffix's loader, which returns anything that `as_table` takes. Any other suffix is delimited text."""


def load_file(path: Path, settings: ReadingSettings) -> Any:
    """What the loader of the file's suffix makes of it."""
    load = FORMATS.get(path.suffix.lower(), read_delimited)
    require(settings.sheet is None or load is read_workbook, "--sheet applies only to workbooks.")
    has_lines = load in (read_workbook, read_delimited)
    require(settings.lines is None or has_lines, "--lines applies only to text files and workbooks.")
    with _reporting_damage():
        return load(path, settings)


@contextmanager
def naming(file: str | None) -> Iterator[None]:
    """Put the file's name, if there is one, in front of any InputError."""
    try:
        yield
    except InputError as error:
        if file is None or str(error).startswith(f"{file}: "):
            raise
        raise InputError(f"{file}: {error}") from error.__cause__


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"The file cannot be read: {' '.join(str(error).split())[:200]}") from error
