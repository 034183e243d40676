"""Find the table among the lines of a text file: its separator, decimal mark, header and rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import mode

import numpy as np

from nfs_lightning.data.phrases import counted, quoted
from nfs_lightning.errors import InputError
from nfs_lightning.settings.reading import ReadingSettings

SAMPLED_LINES = 25
SAMPLED_CHARACTERS = 4000

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY = re.compile(r"\W*((grand )?totals?|sum|mean|average):?\"?\s*[,;\t|]", re.IGNORECASE)

Lines = dict[int, str]
"""Lines by their number in the file."""


@dataclass(frozen=True)
class Layout:
    """One table. `names` is None if it has no header, and has an empty name for each column that lacks one."""

    separator: str
    decimal: str
    width: int
    names: list[str] | None
    rows: Lines
    notes: tuple[str, ...]


def find_layout(text: list[str], settings: ReadingSettings, separator: str | None = None) -> Layout:
    """Skip title lines, empty rows and a footer. Refuse a file that holds several tables."""
    numbered = list(enumerate(text, start=1))[settings.line_range()]
    lines = {number: line for number, line in numbered if not _is_blank(line)}
    if len(lines) < 2:
        raise InputError("There are no rows of data" + (f" in lines {settings.lines}." if settings.lines else "."))
    sample = list(lines.values())[:: max(1, len(lines) // SAMPLED_LINES)]
    sample = [line for line in sample if line.count('"') % 2 == 0] or sample  # the others are parts of a row
    separator = separator or _find_separator([line[:SAMPLED_CHARACTERS] for line in sample])
    if separator == " ":
        lines = {number: " ".join(line.split()) + "\n" for number, line in lines.items()}
    records = [cells_of(line.strip() if separator == " " else line, separator) for line in sample]
    width = mode(map(len, reversed(records)))

    start, end, header = _find_header(lines, separator, width, max(map(_filled, records)))
    names = None if _is_data(header) else [cell.strip() for cell in (header[0].removeprefix("# "), *header[1:])]
    rows = {number: line for number, line in lines.items() if number > end or (names is None and number >= start)}
    if names is not None and len(names) == width - 1:  # a separator that ends each row, or R's header
        names = [*names, ""] if all(not cells[-1] for cells in records if len(cells) == width) else ["", *names]

    notes = []
    if start > min(lines):
        notes.append(f"Skipped the text above line {start}, where the table starts.")
    if names is None:
        notes.append(f"Line {start} holds numbers, not names, so the columns are numbered from 0.")
    if width > 1:
        notes += _drop_footer(rows, separator, keep_summary=settings.transpose)
        _refuse_second_table(rows, separator, start, lines[start] if names else None)
    if not rows:
        raise InputError(f"There are no rows of data below the header on line {start}.")
    if empty := max(rows) - min(rows) + 1 - len(rows):
        notes.append(f"Skipped {counted(empty, 'empty line')} inside the table.")
    decimal = _find_decimal(rows, separator) if settings.decimal == "auto" else settings.decimal
    return Layout(separator, decimal, width if names is None else len(names), names, rows, tuple(notes))


def records_of(lines: Lines, separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, last line and cells of each record. A quoted cell may span lines."""
    numbers, reader, done = list(lines), csv.reader(lines.values(), delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        yield numbers[done], numbers[reader.line_num - 1], cells
        done = reader.line_num


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _is_blank(line: str) -> bool:
    """A lone pair of quotes is not blank: it is a gap in a table of one column."""
    return re.fullmatch(r'[\s,;|"]*', line) is not None and line.strip() != '""'


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _filled(cells: list[str]) -> int:
    """The number of cells with something in them. The first always counts, since a header may leave it empty."""
    return 1 + sum(map(bool, cells[1:]))


def _find_separator(sample: list[str]) -> str:
    """The separator that leaves most cells as numbers, and then most lines equally long."""

    def merit(separator: str) -> tuple[float, int, int]:
        records = [cells_of(line.strip("\n"), separator) for line in sample]
        cells = [cell for record in records[1:] for cell in record if cell.strip()] or [""]
        width, agreeing = Counter(map(len, records)).most_common(1)[0]
        return sum(map(is_number, cells)) / len(cells), agreeing, width

    merits = {separator: merit(separator) for separator in "\t,;|"}
    splitting = {separator: merits[separator] for separator in merits if merits[separator][2] > 1}
    if merits["\t"][0] > 0.5:  # tabs, or a single column, whose commas are then decimal marks
        splitting["\t"] = merits["\t"]
    return max(splitting, key=merits.__getitem__) if splitting else max("\t ", key=merit)


def _find_header(lines: Lines, separator: str, width: int, most_filled: int) -> tuple[int, int, list[str]]:
    """The first record that spans the table."""
    numeric_lines = 0
    for start, end, cells in records_of(lines, separator):
        if len(cells) >= width - 1 and _filled(cells) > most_filled / 2:
            if numeric_lines >= 10:
                raise _several_tables(start, min(lines), start - 1)
            return start, end, cells
        numeric_lines += any(map(is_number, cells))
    raise InputError("No line looks like the header of a table. Look for a quotation mark that is never closed.")


def _is_data(header: list[str]) -> bool:
    """Numbers can be names, but only as wavelengths and gene ids are: in order, or distinct and whole."""
    if not all(map(is_number, header)):
        return False
    numbers = np.array([float(cell.replace(",", ".").replace("−", "-")) for cell in header])
    ordered = len(numbers) > 5 and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1
    whole = all(cell.strip().isdigit() for cell in header) and len(set(numbers)) == len(numbers)
    return not (ordered or (whole and (len(numbers) > 5 or np.array_equal(numbers, np.arange(len(numbers))))))


def _is_caption(rows: Lines, number: int, separator: str) -> bool:
    """Whether a line is prose: a single cell, and either not padded to the table's width or set off from it."""
    line = rows[number]
    if separator not in line:
        return True
    return number - 1 not in rows and number != next(iter(rows)) and _filled(cells_of(line, separator)) == 1


def _drop_footer(rows: Lines, separator: str, keep_summary: bool) -> list[str]:
    notes = []
    while rows:
        number = next(reversed(rows))
        is_summary = not keep_summary and _SUMMARY.match(rows[number])
        if not is_summary and (not _is_caption(rows, number, separator) or rows[number].count('"') % 2):
            break
        notes.append(f"Skipped line {number}, below the table: {quoted(rows.pop(number).strip())}.")
    return notes[::-1]


def _refuse_second_table(rows: Lines, separator: str, start: int, header: str | None) -> None:
    previous = start
    for number, line in rows.items():
        if line == header or (previous not in (start, number - 1) and _is_caption(rows, number, separator)):
            inside_a_cell = sum(rows[earlier].count('"') for earlier in rows if earlier < number) % 2
            if not inside_a_cell:
                raise _several_tables(number, start, previous)
        previous = number


def _several_tables(second: int, first: int, last: int) -> InputError:
    return InputError(f"Another table starts at line {second}. Choose one: --lines {first}-{last} reads the first.")


def _find_decimal(rows: Lines, separator: str) -> str:
    """The mark that most numbers use. Where commas separate cells or tabs do, 1.234 is taken to have a point."""
    marked: dict[str, list[tuple[int, str]]] = {".": [], ",": []}
    for number in list(rows)[:: max(1, len(rows) // SAMPLED_LINES)]:
        for cell in _numbers_among(cells_of(rows[number][:SAMPLED_CHARACTERS], separator)[:200]):
            for mark in marked.keys() & set(cell):
                marked[mark].append((number, cell))
    clear = {mark: sum(not _COULD_BE_THOUSANDS.fullmatch(cell) for _, cell in marked[mark]) for mark in marked}
    if separator == ";" and not any(clear.values()) and (doubtful := marked["."] + marked[","]):
        number, cell = doubtful[0]
        raise InputError(
            f"Line {number}: the mark in {quoted(cell)} may set off decimals or thousands. "
            "Give the decimal mark with --decimal . or --decimal ,"
        )
    return max(clear, key=clear.__getitem__)


def _numbers_among(cells: Iterable[str]) -> Iterator[str]:
    return (cell.strip() for cell in cells if is_number(cell))
