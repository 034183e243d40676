"""Find the table among the lines of a text file or the rows of a sheet, and the marks that its text uses."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import GAP_WORDS, SUMMARY, Notation
from nfs_lightning.data.phrases import OR_LINES, counted, listed, quoted
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

SAMPLED_LINES, SAMPLED_CELLS, SAMPLED_CHARACTERS = 25, 200, 4000

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUP_MARK = re.compile(r"(?<=\d)['’\s](?=\d{3})|(?<=\d)[.,](?=\d{3}[.,]\d)")
"""A mark inside a number that cannot be its decimal mark."""
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_BLANK = re.compile(r'(?!""$)[\s,;|"]*')
"""A lone pair of quotes is not blank: it is a gap in a table of one column."""
_OPEN_QUOTE = re.compile(r'(^|[,;\t|]) *"([^"]|"")*+$')
_IN_QUOTES = re.compile(r'([^"]|"")*+(" *([,;\t|].*)?)?')
"""A line that goes on with a quoted cell, and may end it."""


class Line(NamedTuple):
    """One filled record. Text stays unsplit, as only a few lines are ever looked into."""

    number: int
    content: Any
    """A line of text, or the cells of a sheet's row."""
    separator: str
    """Empty for a sheet."""
    blanks_above: int

    @property
    def cells(self) -> list[str]:
        return _split(self.content, self.separator) if self.separator else list(map(_as_text, self.content))


class PackedText:
    """Strings in one buffer, which costs little for each and returns to the system whole when it is dropped."""

    def __init__(self) -> None:
        self.buffer, self.ends = bytearray(), array("q", [0])

    def append(self, text: str) -> None:
        self.buffer += text.encode()
        self.ends.append(len(self.buffer))

    def __getitem__(self, place: int) -> str:
        return self.buffer[self.ends[place] : self.ends[place + 1]].decode()


@dataclass(frozen=True)
class Lines:
    """The filled records at `places` in a `store`. A `Line` for each would outweigh the numbers of a narrow table."""

    store: PackedText | list
    places: range
    numbers: np.ndarray
    blanks_above: np.ndarray
    separator: str = ""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, at: int) -> Line:
        return Line(int(self.numbers[at]), self._content(self.places[at]), self.separator, int(self.blanks_above[at]))

    def __iter__(self) -> Iterator[Line]:
        return map(self.__getitem__, range(len(self)))

    def contents(self) -> Iterator[Any]:
        return map(self._content, self.places)

    def part(self, some: slice) -> Self:
        return replace(self, places=self.places[some], numbers=self.numbers[some], blanks_above=self.blanks_above[some])

    def _content(self, place: int) -> Any:
        return " ".join(self.store[place].split()) if self.separator == " " else self.store[place]


class Layout(NamedTuple):
    """One table. Its `names` are 0 … d−1 if it has no header, and empty for each column that lacks one."""

    names: pd.Index
    rows: Lines
    notation: Notation
    notes: tuple[str, ...]


class _Outline(NamedTuple):
    """What is kept of a sampled line's cells."""

    width: int
    filled: int
    first: list[str]
    last: str

    @classmethod
    def of(cls, cells: list[str]) -> Self:
        return cls(len(cells), _filled(cells), cells[:SAMPLED_CELLS], cells[-1])


def text_layout(text: Iterable[str], settings: ReadingSettings) -> Layout:
    """The table among lines of text."""
    filled = _without_blanks(_records(islice(enumerate(text, start=1), *settings.line_range())), PackedText(), settings)
    separator = _find_separator([line.content[:SAMPLED_CHARACTERS] for line in _sample(filled)])
    return _find_layout(replace(filled, separator=separator), settings)


def sheet_layout(rows: Iterable[list], settings: ReadingSettings) -> Layout:
    """The table among the rows of a sheet."""
    numbered = islice(enumerate(rows, start=1), *settings.line_range())
    records = ((number, row if any(map(_as_text, row)) else None) for number, row in numbered)
    return _find_layout(_without_blanks(records, [], settings), settings)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _records(numbered: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str | None]]:
    """Each line, or None for a blank one. Those that one quoted cell spans become one."""
    for number, line in numbered:
        is_open = '"' in line and line.count('"') % 2 == 1 and bool(_OPEN_QUOTE.search(line))
        while is_open:
            _, following = next(numbered, (0, None))
            if following is None or not _IN_QUOTES.fullmatch(following):
                raise InputError(f"Line {number} opens a quotation mark that is never closed.")
            line += " " + following
            is_open = following.count('"') % 2 == 0
        yield number, None if _BLANK.fullmatch(line) else line


def _find_separator(sample: list[str]) -> str:
    """The separator that leaves most cells as numbers, and then most lines equally long."""

    def merit(separator: str) -> tuple[float, int, int]:
        records = [_split(line, separator) for line in sample]
        cells = [_ungrouped(cell) if len(record) > 1 else cell for record in records[1:] for cell in record if cell]
        width, agreeing = Counter(map(len, records)).most_common(1)[0]
        return sum(map(is_number, cells)) / max(1, len(cells)), agreeing, width

    merits = {separator: merit(separator) for separator in "\t,;|"}
    splitting = {separator: merits[separator] for separator in merits if merits[separator][2] > 1}
    if merits["\t"][0] > 0.5:  # tabs, or a single column, whose commas are then decimal marks
        splitting["\t"] = merits["\t"]
    return max(splitting, key=merits.__getitem__) if splitting else max("\t ", key=merit)


def _find_layout(lines: Lines, settings: ReadingSettings) -> Layout:
    """Skip title lines, empty rows and a footer. Refuse a file that holds several tables."""
    sample = {line.number: _Outline.of(line.cells) for line in _sample(lines)}
    width = mode(line.width for line in reversed(sample.values()))
    top = _find_header(lines, width, max(line.filled for line in sample.values()))
    header, rows = lines[top], lines.part(slice(top + 1, None))
    notes = [f"Skipped the text above line {header.number}, where the table starts."] if top else []

    cells = header.cells
    names = pd.Index([cells[0].removeprefix("# "), *cells[1:]])
    if is_headless := _is_data(cells):
        names, rows = pd.RangeIndex(width), lines.part(slice(top, None))
        notes.append(f"Line {header.number} holds numbers, not names, so the columns are numbered from 0.")
    elif len(names) == width - 1:  # a separator that ends each row, or R's header
        ends_empty = all(not line.last for line in sample.values() if line.width == width)
        names = names.insert(width - 1 if ends_empty else 0, "")

    if width > 1:
        rows, footer_notes = _without_footer(rows, keep_summary=settings.transpose)
        notes += footer_notes
        for place, (content, blanks) in enumerate(zip(rows.contents(), rows.blanks_above.tolist(), strict=True)):
            if place and ((not is_headless and content == header.content) or (blanks and _is_caption(rows[place]))):
                raise _several_tables(rows[place].number, header.number, rows[place - 1].number)
    require(rows, f"There are no rows of data below the header on line {header.number}.")
    if empty := int(rows.blanks_above[1:].sum()):
        notes.append(f"Skipped {counted(empty, 'empty line')} inside the table.")

    decimal = {",": ".", ".": ","}.get(settings.thousands, settings.decimal)
    if decimal == "auto":
        body = {number: line.first for number, line in sample.items() if rows.numbers[0] <= number <= rows.numbers[-1]}
        decimal = _find_decimal(body, may_be_either=header.separator == ";" and settings.thousands == "none")
    notation = Notation(decimal, settings.thousands, (*GAP_WORDS, *settings.na_values), rows.numbers)
    if not settings.transpose:
        _refuse_second_header(rows, notation)
    return Layout(names, rows, notation, tuple(notes))


def _refuse_second_header(rows: Lines, notation: Notation) -> None:
    """A first row with no number in it, and words above several columns of numbers, holds units or further names."""
    first, *others = (row.cells[:SAMPLED_CELLS] for row in _sample(rows))
    if not others or any(map(is_number, first)):
        return
    columns = ([cell for cell in column if cell not in notation.gap_words] for column in zip(*others, strict=False))
    above = [word for word, cells in zip(first, columns, strict=False) if cells and all(map(is_number, cells))]
    words = [word for word in above if word not in notation.gap_words]
    require(
        len(words) < 2,
        f"Line {rows[0].number} has words above the numbers, like units or a second row of names: {listed(words)}. "
        f"Keep one row of names{OR_LINES}. If the words mark gaps, give them to --na-values.",
    )


def _find_decimal(sample: dict[int, list[str]], may_be_either: bool) -> str:
    """The mark that most numbers use. If all are like 1.234 it is the point, or with `may_be_either` an error."""
    clear: Counter[str] = Counter()
    doubtful = []
    for number, cells in sample.items():
        for cell in filter(is_number, map(_ungrouped, cells)):
            if _COULD_BE_THOUSANDS.fullmatch(cell):
                doubtful.append(f"Line {number}: the mark in {quoted(cell)} may set off decimals or thousands.")
            else:
                clear.update(cell)
    if may_be_either and doubtful and not clear["."] and not clear[","]:
        raise InputError(
            f"{doubtful[0]} Save plain numbers with commas between the cells or, in the main file, say which with "
            "--decimal or --thousands."
        )
    return max(".,", key=clear.__getitem__)


def _without_blanks(records: Iterable[tuple[int, Any]], store: PackedText | list, settings: ReadingSettings) -> Lines:
    numbers, blanks_above, blanks = array("q"), array("q"), 0
    for number, content in records:
        if content is not None:
            numbers.append(number)
            store.append(content)
            blanks_above.append(blanks)
        blanks = blanks + 1 if content is None else 0
    lines = Lines(store, range(len(numbers)), np.asarray(numbers), np.asarray(blanks_above))
    require(len(lines) > 1, "There are no rows of data" + (f" in lines {settings.lines}." if settings.lines else "."))
    return lines


def _split(line: str, separator: str) -> list[str]:
    return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))


def _as_text(cell: object) -> str:
    return " ".join(str(cell).splitlines()).strip()


def _ungrouped(cell: str) -> str:
    return _GROUP_MARK.sub("", cell)


def _sample(lines: Lines) -> Lines:
    return lines.part(slice(None, None, max(1, len(lines) // SAMPLED_LINES)))


def _filled(cells: list[str]) -> int:
    """The number of cells with something in them. The first always counts, since a header may leave it empty."""
    return 1 + sum(map(bool, cells[1:]))


def _find_header(lines: Lines, width: int, most_filled: int) -> int:
    """The position of the first line that spans the table."""
    numeric_lines = 0
    for position, line in enumerate(lines):
        cells = line.cells
        if len(cells) >= width - 1 and _filled(cells) > most_filled / 2:
            if numeric_lines >= 10:
                raise _several_tables(line.number, lines[0].number, line.number - 1)
            return position
        numeric_lines += any(map(is_number, cells))
    raise InputError(f"No line looks like the header of a table. Leave only the table in the file{OR_LINES}.")


def _is_data(header: list[str]) -> bool:
    """Numbers can be names, but only as wavelengths and gene ids are: in order, or distinct and whole."""
    if not all(map(is_number, header)):
        return False
    numbers = np.array([float(cell.replace(",", ".").replace("−", "-")) for cell in header])
    ordered = len(numbers) > 5 and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1
    whole = all(cell.isdigit() for cell in header) and len(set(numbers)) == len(numbers)
    return not (ordered or (whole and (len(numbers) > 5 or np.array_equal(numbers, np.arange(len(numbers))))))


def _is_caption(line: Line) -> bool:
    """Whether a line is prose: a single cell, and either not padded to the table's width or set off from it."""
    cells = line.cells
    return len(cells) == 1 or (line.blanks_above > 0 and _filled(cells) == 1)


def _without_footer(rows: Lines, keep_summary: bool) -> tuple[Lines, list[str]]:
    notes = []
    for row in map(rows.__getitem__, reversed(range(len(rows)))):
        cells = row.cells
        if not _is_caption(row) and (keep_summary or not SUMMARY.fullmatch(cells[0])):
            break
        notes.append(f"Skipped line {row.number}, below the table: {quoted(' '.join(filter(None, cells)))}.")
    return rows.part(slice(len(rows) - len(notes))), notes[::-1]


def _several_tables(second: int, first: int, last: int) -> InputError:
    return InputError(
        f"Another table starts at line {second}. Keep one. In the main file, --lines {first}-{last} reads the first."
    )
