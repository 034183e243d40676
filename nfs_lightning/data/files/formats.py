"""The file formats. To add one, write a function that loads it and list its suffixes in `FORMATS`."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from python_calamine import CalamineError, SheetVisibleEnum
from scipy import sparse

from nfs_lightning.data.dataset import MINIMUM_ROWS
from nfs_lightning.data.files.compact import STREAMED
from nfs_lightning.data.files.delimited import parse_rows
from nfs_lightning.data.files.layout import Layout, is_number, sheet_layout, text_layout
from nfs_lightning.data.files.plink import load_bed, load_pgen, refuse_unconverted
from nfs_lightning.data.ids import LABEL_NAME, is_named
from nfs_lightning.data.memory import require_memory
from nfs_lightning.data.objects import arrow_table, as_table
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, positions_named
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

LARGEST_TEXT = 2_000_000_000
LARGEST_WORKBOOK = 200_000_000
WORKING_BYTES = 2**27
"""What parsing text takes, beside the text and its numbers."""
MOST_PARQUET_COLUMNS = 1_000_000
EXTRAS = {"anndata": "anndata", "bed_reader": "genetics", "pgenlib": "genetics"}
"""The optional packages that loaders import, each with the extra that installs it."""

_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, RuntimeError, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException, CalamineError),
)


def load_file(path: Path, settings: ReadingSettings) -> Any:
    """What the loader of the file's suffix makes of it."""
    refuse_unconverted(path)
    load = FORMATS.get(path.suffix.lower(), _load_text)
    require(settings.sheet is None or load is _load_workbook, "--sheet applies only to workbooks.")
    has_lines = load in (_load_workbook, _load_text)
    require(settings.lines is None or has_lines, "--lines applies only to text files and workbooks.")
    require(not settings.transpose or load not in (load_bed, load_pgen), "--transpose does not apply to genotypes.")
    try:
        with reporting_damage():
            return load(path, settings)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        remedy = f"pip install 'nfs-lightning[{EXTRAS[error.name]}]'"
        raise InputError(f"Reading this format needs {error.name}: {remedy}.") from error


def _load_text(path: Path, settings: ReadingSettings) -> Table:
    layout = text_layout(_read_lines(path), settings)
    # Possible ids are read as text, which keeps their leading zeros and all their digits.
    labels = [position for position, name in enumerate(layout.names) if name and is_named(name, LABEL_NAME)]
    first = layout.rows[0].cells[0]
    is_measured = is_number(first) and layout.notation.decimal in first and layout.names[0] and not settings.transpose
    labels += [] if is_measured else [0]
    labels += positions_named(layout.names, settings.id) if settings.id else []
    return _laid_out(parse_rows(layout, labels), layout)


def _load_workbook(path: Path, settings: ReadingSettings) -> Table:
    _require_size(path.stat().st_size, LARGEST_WORKBOOK)
    with pd.ExcelFile(path, engine="calamine") as workbook:
        sheets = workbook.sheet_names
        visible = {each.name for each in workbook.book.sheets_metadata if each.visible == SheetVisibleEnum.Visible}
        sheet = _choose_sheet(sheets, [name for name in sheets if name in visible], settings.sheet)
        grid = pd.read_excel(workbook, sheet, header=None, dtype=object, na_filter=False).to_numpy()
    assumed = len(sheets) > 1 and settings.sheet is None
    if assumed and max(grid.shape) < MINIMUM_ROWS:
        raise InputError(
            "The first sheet is too small to be the data. Move the right one to the front or, in the main file, "
            f"choose among {listed(sheets)} with --sheet."
        )
    layout = sheet_layout(grid.tolist(), settings)
    cells = grid[layout.rows.numbers - 1]
    frame = pd.DataFrame(np.where(cells == "", np.nan, cells)).infer_objects()
    notes = [f"Read the sheet {quoted(sheet)} of {listed(sheets)}. In the main file, --sheet chooses."] * assumed
    return _laid_out(as_table(frame), layout).noting(*notes)


def _load_parquet(path: Path, settings: ReadingSettings) -> Table:
    """Only the footer and the text columns are read now."""
    file = pyarrow.parquet.ParquetFile(
        path, thrift_string_size_limit=2**30, thrift_container_size_limit=MOST_PARQUET_COLUMNS + 1
    )
    schema = file.schema_arrow
    names = schema.names

    def fetch(positions: list[int]) -> pa.Table:
        wanted = [names[position] for position in positions]
        with naming(path.name), reporting_damage():
            return file.read(list(dict.fromkeys(wanted)), use_threads=False).select(wanted)

    return arrow_table(schema, file.metadata.num_rows, fetch)


def _load_feather(path: Path, settings: ReadingSettings) -> Table:
    """The file is memory-mapped, unless it is compressed."""
    table = pyarrow.feather.read_table(path, memory_map=True)
    return arrow_table(table.schema, table.num_rows, table.select)


def _load_anndata(path: Path, settings: ReadingSettings) -> Any:
    import anndata

    return anndata.read_h5ad(path)


FORMATS: dict[str, Callable[[Path, ReadingSettings], Any]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _load_workbook),
    **dict.fromkeys([".parquet", ".pq"], _load_parquet),
    **dict.fromkeys([".feather", ".arrow"], _load_feather),
    ".npy": lambda path, _: np.lib.format.open_memmap(path, mode="r"),
    ".npz": lambda path, _: sparse.load_npz(path),
    ".h5ad": _load_anndata,
    ".bed": load_bed,
    ".pgen": load_pgen,
}
"""Each suffix's loader, which returns anything that `as_table` takes. Any other suffix is delimited text."""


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
def reporting_damage() -> Iterator[None]:
    """Turn what the libraries raise for a damaged file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError("This is not UTF-8 text. Save it as 'CSV UTF-8', or give it its format's suffix.") from error
    except MemoryError as error:
        raise InputError(f"The file does not fit in the memory that is available. {STREAMED}") from error
    except _DAMAGE as error:
        raise InputError(f"The file cannot be read: {' '.join(str(error).split())[:200]}") from error


def _read_lines(path: Path) -> Iterator[str]:
    """Memory is asked for ahead of the text, whose size is not known if it is compressed."""
    _require_size(allowed := path.stat().st_size, LARGEST_TEXT)
    require_memory(allowed + WORKING_BYTES, "Reading this text", STREAMED)
    openers: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_archive}
    with io.TextIOWrapper(openers.get(path.suffix.lower(), open)(path, "rb"), encoding="utf-8-sig") as stream:
        size = 0
        while line := stream.readline(LARGEST_TEXT + 1):
            _require_size(size := size + len(line), LARGEST_TEXT)
            if size > allowed:
                require_memory(WORKING_BYTES, "Reading the rest of this text", STREAMED)
                allowed = size + WORKING_BYTES // 4
            yield line.removesuffix("\n")


def _open_archive(path: Path, mode: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1:
            raise InputError(f"The archive holds {counted(len(members), 'file')}. Unpack the one with the data.")
        return archive.open(members[0])


def _require_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"The file is over the limit of {limit // 10**6:,} MB for its format. {STREAMED}")


def _choose_sheet(sheets: list[str], visible: list[str], wanted: str | None) -> str:
    """Numbers count the tabs that the user sees. A hidden sheet is read only by its name."""
    if wanted is not None and (named := positions_named(pd.Index(sheets), wanted)):
        return sheets[named[0]]
    by_number = {str(number): name for number, name in enumerate(visible, start=1)}
    require((wanted or "1") in by_number, f"There is no sheet {quoted(wanted or 1)}. The sheets are {listed(sheets)}.")
    return by_number[wanted or "1"]


def _laid_out(cells: Table, layout: Layout) -> Table:
    """The cells under their names, without the columns that have neither a name nor a value."""
    names, nameless = layout.names, np.flatnonzero(layout.names == "")
    if empty := [place for place in nameless.tolist() if layout.notation.words(cells.cells(place)).isna().all()]:
        kept, read = np.delete(np.arange(len(names)), empty), cells.reader
        text = {place: cells.text[old] for place, old in enumerate(kept.tolist()) if old in cells.text}
        cells, names = replace(cells, reader=lambda rows, columns: read(rows, kept[columns]), text=text), names[kept]
    if len(nameless):
        names = pd.Index([name or (f"Unnamed: {place}" if place else "") for place, name in enumerate(names)])
    table = replace(cells, names=names, has_index=False, notation=layout.notation, from_text=True)
    return table.noting(*layout.notes)
