"""Find the table among the lines of a text file or the rows of a sheet, and the marks that its text uses."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from nfs_lightning.data.phrases import counted, quoted
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

SAMPLED_LINES = 25
SAMPLED_CHARACTERS = 4000

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUP_MARK = re.compile(r"(?<=\d)['’\s](?=\d{3})|(?<=\d)[.,](?=\d{3}[.,]\d)")
"""A mark inside a number that cannot be its decimal mark."""
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_BLANK = re.compile(r'(?!""$)[\s,;|"]*')
"""A lone pair of quotes is not blank: it is a gap in a table of one column."""
_OPEN_QUOTE = re.compile(r'(^|[,;\t|]) *"([^"]|"")*+$')
_IN_QUOTES = re.compile(r'([^"]|"")*+(" *([,;\t|].*)?)?')
"""A line that goes on with a quoted cell, and may end it."""


class Line(NamedTuple):
    """One record. Text stays unsplit, as only a few lines are ever looked into."""

    number: int
    content: Any
    """A line of text, or the cells of a sheet's row."""
    blanks_above: int


Split = Callable[[Any], list[str]]
"""Maps a line's content to its cells."""


class Layout(NamedTuple):
    """One table. `names` is None if it has no header, and has an empty name for each column that lacks one."""

    names: list[str] | None
    width: int
    rows: list[Line]
    notes: tuple[str, ...]


def text_lines(text: Iterable[str], settings: ReadingSettings) -> list[Line]:
    """The filled lines. Those that one quoted cell spans become one."""

    def records(numbered: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str | None]]:
        for number, line in numbered:
            parts = [line]
            is_open = '"' in line and line.count('"') % 2 == 1 and bool(_OPEN_QUOTE.search(line))
            while is_open:
                _, following = next(numbered, (0, None))
                if following is None or not _IN_QUOTES.fullmatch(following):
                    raise InputError(f"Line {number} opens a quotation mark that is never closed.")
                parts.append(following)
                is_open = following.count('"') % 2 == 0
            yield number, None if _BLANK.fullmatch(line := " ".join(parts)) else line

    return _filled_lines(records(islice(enumerate(text, start=1), *settings.line_range())), settings)


def sheet_lines(rows: Iterable[list], settings: ReadingSettings) -> list[Line]:
    """The filled rows."""
    numbered = islice(enumerate(rows, start=1), *settings.line_range())
    return _filled_lines(((number, row if any(map(_as_text, row)) else None) for number, row in numbered), settings)


def split_text(separator: str, line: str) -> list[str]:
    return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))


def split_row(row: list) -> list[str]:
    return list(map(_as_text, row))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_separator(lines: list[Line]) -> str:
    """The separator that leaves most cells as numbers, and then most lines equally long."""
    sample = [line.content[:SAMPLED_CHARACTERS] for line in _sample(lines)]

    def merit(separator: str) -> tuple[float, int, int]:
        records = [split_text(separator, line) for line in sample]
        cells = [_ungrouped(cell) if len(record) > 1 else cell for record in records[1:] for cell in record if cell]
        width, agreeing = Counter(map(len, records)).most_common(1)[0]
        return sum(map(is_number, cells)) / max(1, len(cells)), agreeing, width

    merits = {separator: merit(separator) for separator in "\t,;|"}
    splitting = {separator: merits[separator] for separator in merits if merits[separator][2] > 1}
    if merits["\t"][0] > 0.5:  # tabs, or a single column, whose commas are then decimal marks
        splitting["\t"] = merits["\t"]
    return max(splitting, key=merits.__getitem__) if splitting else max("\t ", key=merit)


def find_decimal(rows: list[Line], split: Split, may_be_either: bool = False) -> str:
    """The mark that most numbers use. If all are like 1.234 it is the point, or with `may_be_either` an error."""
    starts = {row.number: map(_ungrouped, split(row.content[:SAMPLED_CHARACTERS])[:200]) for row in _sample(rows)}
    numbers = [(number, cell) for number, cells in starts.items() for cell in filter(is_number, cells)]
    doubtful = [(number, cell) for number, cell in numbers if _COULD_BE_THOUSANDS.fullmatch(cell)]
    clear = Counter("".join(cell for _, cell in numbers if not _COULD_BE_THOUSANDS.fullmatch(cell)))
    if may_be_either and doubtful and not clear["."] and not clear[","]:
        raise InputError(
            f"Line {doubtful[0][0]}: the mark in {quoted(doubtful[0][1])} may set off decimals or thousands. "
            "Say which with --decimal or --thousands."
        )
    return max(".,", key=clear.__getitem__)


def find_layout(lines: list[Line], split: Split, settings: ReadingSettings) -> Layout:
    """Skip title lines, empty rows and a footer. Refuse a file that holds several tables."""
    records = [split(line.content) for line in _sample(lines)]
    width = mode(map(len, reversed(records)))
    top = _find_header(lines, split, width, max(map(_filled, records)))
    start, header = lines[top].number, split(lines[top].content)
    names = None if _is_data(header) else [header[0].removeprefix("# "), *header[1:]]
    rows = lines[top if names is None else top + 1 :]
    if names is not None and len(names) == width - 1:  # a separator that ends each row, or R's header
        names = [*names, ""] if all(not cells[-1] for cells in records if len(cells) == width) else ["", *names]

    notes = [f"Skipped the text above line {start}, where the table starts."] if top else []
    if names is None:
        notes.append(f"Line {start} holds numbers, not names, so the columns are numbered from 0.")
    if width > 1:
        notes += _drop_footer(rows, split, keep_summary=settings.transpose)
        for previous, row in pairwise(rows):
            if (names and row.content == lines[top].content) or (row.blanks_above and _is_caption(row, split)):
                raise _several_tables(row.number, start, previous.number)
    require(rows, f"There are no rows of data below the header on line {start}.")
    if empty := sum(row.blanks_above for row in rows[1:]):
        notes.append(f"Skipped {counted(empty, 'empty line')} inside the table.")
    return Layout(names, width if names is None else len(names), rows, tuple(notes))


def _filled_lines(records: Iterable[tuple[int, Any]], settings: ReadingSettings) -> list[Line]:
    lines, blanks = [], 0
    for number, content in records:
        if content is not None:
            lines.append(Line(number, content, blanks))
        blanks = blanks + 1 if content is None else 0
    require(len(lines) > 1, "There are no rows of data" + (f" in lines {settings.lines}." if settings.lines else "."))
    return lines


def _as_text(cell: object) -> str:
    return " ".join(str(cell).splitlines()).strip()


def _ungrouped(cell: str) -> str:
    return _GROUP_MARK.sub("", cell)


def _sample(lines: list[Line]) -> list[Line]:
    return lines[:: max(1, len(lines) // SAMPLED_LINES)]


def _filled(cells: list[str]) -> int:
    """The number of cells with something in them. The first always counts, since a header may leave it empty."""
    return 1 + sum(map(bool, cells[1:]))


def _find_header(lines: list[Line], split: Split, width: int, most_filled: int) -> int:
    """The position of the first line that spans the table."""
    numeric_lines = 0
    for position, line in enumerate(lines):
        cells = split(line.content)
        if len(cells) >= width - 1 and _filled(cells) > most_filled / 2:
            if numeric_lines >= 10:
                raise _several_tables(line.number, lines[0].number, line.number - 1)
            return position
        numeric_lines += any(map(is_number, cells))
    raise InputError("No line looks like the header of a table. Choose the table's lines with --lines.")


def _is_data(header: list[str]) -> bool:
    """Numbers can be names, but only as wavelengths and gene ids are: in order, or distinct and whole."""
    if not all(map(is_number, header)):
        return False
    numbers = np.array([float(cell.replace(",", ".").replace("−", "-")) for cell in header])
    ordered = len(numbers) > 5 and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1
    whole = all(cell.isdigit() for cell in header) and len(set(numbers)) == len(numbers)
    return not (ordered or (whole and (len(numbers) > 5 or np.array_equal(numbers, np.arange(len(numbers))))))


def _is_caption(line: Line, split: Split) -> bool:
    """Whether a line is prose: a single cell, and either not padded to the table's width or set off from it."""
    cells = split(line.content)
    return len(cells) == 1 or (line.blanks_above > 0 and _filled(cells) == 1)


def _drop_footer(rows: list[Line], split: Split, keep_summary: bool) -> list[str]:
    notes = []
    while rows:
        cells = split(rows[-1].content)
        if not _is_caption(rows[-1], split) and (keep_summary or not _SUMMARY.fullmatch(cells[0])):
            break
        notes.append(f"Skipped line {rows.pop().number}, below the table: {quoted(' '.join(filter(None, cells)))}.")
    return notes[::-1]


def _several_tables(second: int, first: int, last: int) -> InputError:
    return InputError(f"Another table starts at line {second}. Choose one: --lines {first}-{last} reads the first.")
