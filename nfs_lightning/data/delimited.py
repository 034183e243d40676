"""Read delimited text, and workbooks by the same rules."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from nfs_lightning.data.arrow import arrow_table
from nfs_lightning.data.cells import GAP_WORDS, Notation
from nfs_lightning.data.columns import read_array
from nfs_lightning.data.dataset import MINIMUM_ROWS
from nfs_lightning.data.ids import LABEL_NAME
from nfs_lightning.data.layout import Layout, find_layout, is_number, records_of
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, positions_named
from nfs_lightning.errors import InputError
from nfs_lightning.settings.reading import ReadingSettings

LARGEST_TEXT = 2_000_000_000
LARGEST_WORKBOOK = 200_000_000


def read_delimited(path: Path, settings: ReadingSettings) -> Table:
    """Read a UTF-8 text file, compressed or not."""
    _require_size(path.stat().st_size, LARGEST_TEXT)
    opener = _OPENERS.get(path.suffix.lower(), open)
    try:
        with io.TextIOWrapper(opener(path, "rb"), encoding="utf-8-sig") as stream:
            lines, size = [], 0
            while line := stream.readline(LARGEST_TEXT + 1):
                lines.append(line if line.endswith("\n") else line + "\n")
                _require_size(size := size + len(line), LARGEST_TEXT)
    except UnicodeDecodeError as error:
        raise InputError("This is not UTF-8 text. Save it as 'CSV UTF-8', or give it its format's suffix.") from error
    return _parse(find_layout(lines, settings), settings)


def read_workbook(path: Path, settings: ReadingSettings) -> Table:
    """Read one sheet. Its rows count as lines."""
    _require_size(path.stat().st_size, LARGEST_WORKBOOK)
    with pd.ExcelFile(path, engine="calamine") as workbook:
        sheets = workbook.sheet_names
        sheet = _choose_sheet(sheets, settings.sheet or "1")
        cells = pd.read_excel(workbook, sheet, header=None, dtype=object, na_filter=False)
    assumed = len(sheets) > 1 and settings.sheet is None
    if assumed and max(cells.shape) < MINIMUM_ROWS:
        raise InputError(f"The first sheet is too small to be the data. Choose among {listed(sheets)} with --sheet.")
    lines = [_as_line(row) for row in cells.to_numpy().tolist()]
    table = _parse(find_layout(lines, settings, separator=","), settings)
    if assumed:
        return table.noting(f"Read the sheet {quoted(sheet)}; --sheet chooses among {listed(sheets)}.")
    return table


def _open_archive(path: Path, mode: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1:
            raise InputError(f"The archive holds {counted(len(members), 'file')}. Unpack the one with the data.")
        return archive.open(members[0])


_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_archive}


def _require_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"The file is over the limit of {limit // 10**6:,} MB for its format. Use Parquet or .npy.")


def _choose_sheet(sheets: list[str], wanted: str) -> str:
    if named := positions_named(pd.Index(sheets), wanted):
        return sheets[named[0]]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(sheets):
        return sheets[int(wanted) - 1]
    raise InputError(f"There is no sheet {quoted(wanted)}. The sheets are {listed(sheets)}.")


def _as_line(cells: list[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return " ".join(line.getvalue().splitlines()) + "\n"


def _parse(layout: Layout, settings: ReadingSettings) -> Table:
    names = pd.RangeIndex(layout.width) if layout.names is None else pd.Index(layout.names)
    # Possible ids are read as text, which keeps their leading zeros and all their digits.
    labels = [0, *(position for position, name in enumerate(layout.names or ()) if name and LABEL_NAME.fullmatch(name))]
    labels += positions_named(names, settings.id) if settings.id else []
    gap_words = (*GAP_WORDS, *settings.na_values)
    parsed = _convert(layout, labels, gap_words)
    lines = np.array(list(layout.rows) if parsed.num_rows == len(layout.rows) else _row_lines(layout))
    table = arrow_table(parsed)
    values = table.numbers()

    kept = np.ones(layout.width, dtype=bool)
    for position in np.flatnonzero(names == "").tolist():
        kept[position] = table.cells(position).astype("string").fillna("").str.strip().ne("").any()
    if layout.names is not None:
        names = pd.Index([name or (f"Unnamed: {place}" if place else "") for place, name in enumerate(names[kept])])
    text = {int(kept[:position].sum()): cells for position, cells in table.text.items() if kept[position]}
    reader = partial(read_array, values if kept.all() else values[:, kept])
    notation = Notation(layout.decimal, gap_words, lines)
    return replace(table, reader=reader, names=names, text=text, notation=notation, notes=layout.notes, from_text=True)


def _convert(layout: Layout, as_text: list[int], gap_words: tuple[str, ...]) -> pa.Table:
    body = io.BytesIO()
    body.writelines(map(str.encode, layout.rows.values()))
    keys = [str(position) for position in range(layout.width)]

    def read(types: dict[str, pa.DataType]) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body.getbuffer()),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=body.tell() + 1),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types | {keys[position]: pa.string() for position in as_text},
                null_values=gap_words,
                decimal_point=layout.decimal,
            ),
        )

    # Inferring each column's type costs more than parsing it, so first trust the types of the first row.
    *_, first_row = next(records_of(layout.rows, layout.separator))
    with suppress(pa.ArrowInvalid):
        return read({key: pa.float64() for key, cell in zip(keys, first_row, strict=False) if is_number(cell)})
    try:
        return read({})
    except pa.ArrowInvalid:
        _row_lines(layout)
        raise


def _row_lines(layout: Layout) -> list[int]:
    """The line on which each row starts. Raises an InputError at the first row that is malformed."""
    starts = []
    for start, end, cells in records_of(layout.rows, layout.separator):
        if end > start and sum(layout.rows.get(number, "").count('"') for number in range(start, end + 1)) % 2:
            raise InputError(f"Line {start} opens a quotation mark that is never closed.")
        if len(cells) != layout.width:
            raise InputError(
                f"Line {start} has {counted(len(cells), 'cell')} where the table has {layout.width:,}: "
                f"{quoted(layout.rows[start].strip())}. Correct it, or choose the table's lines with --lines."
            )
        starts.append(start)
    return starts
