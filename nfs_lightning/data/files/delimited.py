"""Parse the rows of a text table, a batch at a time, into one matrix of numbers and the columns that are text."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nfs_lightning.data.cells import Notation
from nfs_lightning.data.files.compact import CompactMatrix
from nfs_lightning.data.files.layout import Layout, Lines
from nfs_lightning.data.phrases import OR_LINES, counted, quoted
from nfs_lightning.data.table import Table
from nfs_lightning.errors import InputError

BATCH_CELLS = 2**18

_END_OF_ROW = "\x1e"
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def parse_rows(layout: Layout, as_text: Iterable[int]) -> Table:
    """The columns at `as_text` are kept as text, and so is any that holds a word."""
    rows, width = layout.rows, len(layout.names)
    step = max(1, BATCH_CELLS // width)
    batches = [rows.part(slice(start, start + step)) for start in range(0, len(rows), step)]
    is_text = np.isin(np.arange(width), list(as_text))
    words: list[tuple[int, pa.Array]] = []  # for each batch, the count of text columns known by then, and their cells

    def numbers() -> Iterator[np.ndarray]:
        for batch in batches:
            cells = _cells(batch, width)
            yield _numbers(cells, is_text, layout.notation)
            words.append((is_text.sum(), _columns(cells, is_text)))

    matrix = CompactMatrix(numbers(), (len(rows), width))
    count = is_text.sum()
    parts = (
        cells if known == count else _columns(_cells(batch, width), is_text)
        for batch, (known, cells) in zip(batches, words, strict=True)
    )
    restored = pc.replace_substring(
        pa.chunked_array(parts, pa.string()), "\n", rows.separator
    )  # inside quotation marks
    grid = restored.to_pandas().to_numpy().reshape(len(rows), count)
    text = dict(zip(np.flatnonzero(is_text).tolist(), map(pd.Series, grid.T), strict=True))
    return Table(matrix.read, layout.names, len(rows), text)


def _cells(rows: Lines, width: int) -> pa.Array:
    """All the cells, row after row, with one more that ends each row.

    They are parsed as one long column, since a column costs Arrow far more than a cell does.
    """
    body = f"\n{_END_OF_ROW}\n".join([*rows.contents(), ""]).replace(rows.separator, "\n").encode()
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=["cell"], block_size=len(body) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=rows.separator, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types={"cell": pa.string()}, check_utf8=False),
    )["cell"].combine_chunks()
    ends = np.arange(width, len(cells), width + 1)
    if len(cells) != len(rows) * (width + 1) or cells.take(ends).unique().to_pylist() != [_END_OF_ROW]:
        row = next((row for row in rows if len(row.cells) != width), None)
        if row is None:
            raise InputError(f"Lines {rows[0].number} to {rows[-1].number} have a quotation mark out of place.")
        raise InputError(
            f"Line {row.number} has {counted(len(row.cells), 'cell')} where the table has {width:,}: "
            f"{quoted(row.content)}. Correct it{OR_LINES}."
        )
    return cells


def _columns(cells: pa.Array, wanted: np.ndarray) -> pa.Array:
    """The cells in the `wanted` columns, which are given as a mask."""
    return cells.filter(np.tile(np.append(wanted, False), len(cells) // (len(wanted) + 1)))


def _numbers(cells: pa.Array, is_text: np.ndarray, notation: Notation) -> np.ndarray:
    """The numbers (n, d), with zeros in the columns of text. A column that holds a word is marked in `is_text`."""
    values = np.zeros((len(cells) // (len(is_text) + 1), len(is_text)))
    words = pc.ascii_trim_whitespace(_columns(cells, ~is_text))
    is_gap = pc.is_in(words, pa.array(notation.gap_words))
    if is_gap.true_count:
        words = pc.if_else(is_gap, None, words)
    if notation.decimal == ",":
        words = pc.replace_substring(pc.replace_substring(words, ".", ";"), ",", ".")
    try:
        numbers = words.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(words, _PLAIN_NUMBER).fill_null(True).to_numpy(zero_copy_only=False)
        is_text[~is_text] = ~is_number.reshape(len(values), -1).all(axis=0)
        return _numbers(cells, is_text, notation)
    values[np.broadcast_to(~is_text, values.shape)] = numbers.to_numpy(zero_copy_only=False)
    return values
