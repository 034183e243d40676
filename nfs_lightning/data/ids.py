"""Find the columns that label the rows."""

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import SUMMARY, Variable, folded, interpret
from nfs_lightning.data.dates import as_dates, plain_labels
from nfs_lightning.data.phrases import OR_LINES, listed, quoted
from nfs_lightning.data.table import Table
from nfs_lightning.errors import InputError

NEARLY_UNIQUE = 0.9
"""Above this share of distinct labels a repeat is a mistake. Below it the rows repeat by design, as in a panel."""

ID_NAME = r"(.*[_. ])?id|.*(?-i:[a-z]I[Dd])|[ife]id|permno|gvkey|(sample|subject|patient|cell|row)[_. ]?(id|name|no)"
_DATE_NAME = r"(.*[_. ]|sas)?date|datetime|timestamp|yyyymm(dd)?|year"
_PERIOD_NAME = r"time|period|quarter|month|week|day"
_COUNT_NAME = r"index|sample|subject|patient|obs|row"
_UNIT_NAME = r"firm|company|bank|country|state|county|city|region|school|store|unit|household|person|subject|patient"
CODE_NAME = rf"{_UNIT_NAME}|{_DATE_NAME}|quarter|month|industry|sector|site|batch|plate|group|(.*[_. ])?(code|fips|zip)"
"""Names under which whole numbers are more often labels than amounts."""
NO_NAME = r"|unnamed: 0(\.\d+)?|__index_level_\d+__"
LABEL_NAME = "|".join([ID_NAME, _DATE_NAME, _PERIOD_NAME, _COUNT_NAME, NO_NAME])
"""The names that can make a column of numbers a label."""


class Evidence(IntEnum):
    """Why a column is taken for a label, strongest first."""

    REQUESTED, OWN_INDEX, ID_NAME, DATES, DISTINCT_WORDS, ROW_NUMBERS = range(6)


@dataclass(frozen=True)
class Label:
    """One way to label the rows, made of the columns at `positions`, or of the index if there are none."""

    evidence: Evidence
    positions: tuple[int, ...]
    values: pd.Index


@dataclass(frozen=True)
class RowLabels:
    """What identifies the rows of a table."""

    labels: pd.Index | None = None
    """The best labels, even if they repeat."""
    times: pd.Index | None = None
    """Dates or period numbers, which put the rows in time order."""
    positions: frozenset[int] = frozenset()
    """Every column that is a label, and so not a candidate."""
    id_positions: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    telling: bool = False
    """Whether the labels say more than where each row stands in the table."""
    unit: Variable | None = None
    """What is followed over time, if the rows are a panel."""
    time_names: tuple[Hashable, ...] = ()
    """The columns that `times` come from."""
    repeated_id: Variable | None = None
    """The id with most values among those that rows share, where no id tells the rows apart."""

    @property
    def ids(self) -> pd.Index | None:
        return self.labels if self.labels is not None and identifies(self.labels) else None

    def with_label(self, position: int, labels: pd.Index) -> Self:
        """With one more column known to hold labels, which become the ids if there are no better ones."""
        rows = replace(self, positions=self.positions | {position})
        if self.telling or not identifies(labels):
            return rows
        return replace(rows, labels=labels, id_positions=(position,))


def label_rows(
    table: Table, requested: int | None, responses: Collection[int], held: Collection[int], excluded: Collection[int]
) -> RowLabels:
    """Choose the ids. No column among `responses` is a label, and those that are `held` or `excluded` may repeat."""
    may_repeat = {*held, *excluded}
    found = [label for label in _possible_labels(table, requested) if set(label.positions).isdisjoint(responses)]
    if not found:
        return RowLabels()
    found.sort(key=lambda label: (label.evidence, not identifies(label.values)))
    dated = next((label for label in found if _is_time(table, label)), None)
    times = dated and (dated.values if dated.positions else as_dates(dated.values))
    units = [label.positions[0] for label in found if label.evidence is Evidence.ID_NAME]
    units += [position for position, variable in table.interpreted.items() if variable.kind == "words"]
    followed = _panel_unit(table, times, [*units[:5], *sorted(held)], responses)
    chosen = (
        _first_that_identifies(table, found, may_repeat)
        or _panel_label(table, followed or units[:5], dated)
        or found[0]
    )
    unit = table.variable(followed[0]) if followed else None
    if times is None:
        unit, times = _indexed_panel(table)

    positions = frozenset(position for label in found for position in label.positions).union(followed)
    id_positions = chosen.positions if identifies(chosen.values) else ()
    if table.from_text and identifies(chosen.values):
        _refuse_summaries(table, chosen.values)
    notes = []
    if id_positions:
        named = [name for name in table.names[list(id_positions)] if name != ""]
        notes.append(f"Rows are labelled by {listed(named) or 'the first column'}.")
    if others := sorted(positions.difference(id_positions, may_repeat)):
        notes.append(f"Left out as ids or dates: {listed(table.names[others])}.")
    if id_positions and times is not None and _may_be_out_of_order(times):
        notes.append(
            "Rows stay in the order given, which may not be that of time: their dates are plain numbers, or have no "
            "single reading. Dates that are all like 2024-01-31 are put in order."
        )
    numbered = chosen.evidence is Evidence.ROW_NUMBERS
    labels = None if numbered and chosen.values.equals(pd.RangeIndex(table.n_rows)) else chosen.values
    telling = labels is not None and not (numbered and labels.equals(pd.RangeIndex(1, table.n_rows + 1)))
    time_names = tuple(table.names[list(dated.positions)]) if dated else ()
    repeated = [] if telling and identifies(chosen.values) else _repeated_ids(table, found, excluded)
    finest = max(repeated, key=lambda ids: ids.n_distinct, default=None)
    return RowLabels(labels, times, positions, id_positions, tuple(notes), telling, unit, time_names, finest)


def _possible_labels(table: Table, requested: int | None) -> Iterator[Label]:
    if requested is not None:
        yield Label(Evidence.REQUESTED, (requested,), labels_in(table, requested))
    if table.index is not None:
        numbered = table.index.dtype.kind in "iu" and table.index.name is None
        yield Label(Evidence.ROW_NUMBERS if numbered else Evidence.OWN_INDEX, (), table.index)
    if not table.may_hold_labels:
        return

    named = _named_like(table, LABEL_NAME)
    calendar = _calendar_label(table, {folded(table.names[position]): position for position in named})
    if calendar:
        yield calendar
    first = [0] if len(table.names) and isinstance(table.names[0], str) else []
    for position in sorted({*first, *named, *table.text}.difference(calendar.positions if calendar else ())):
        if position != requested and (evidence := _evidence(table, position)) is not None:
            yield Label(evidence, (position,), labels_in(table, position))


def _evidence(table: Table, position: int) -> Evidence | None:
    name, variable = table.names[position], table.variable(position)
    values = variable.values[~np.isnan(variable.values)]
    if not len(values):
        return None
    if variable.kind == "dates" or is_named(name, _DATE_NAME):
        return Evidence.DATES

    whole = variable.is_whole
    if is_named(name, ID_NAME if whole else "id"):
        return Evidence.ID_NAME
    if variable.kind == "words":
        distinct = len(variable.levels) > NEARLY_UNIQUE * table.n_rows
        if distinct and is_named(name, "name|sample|subject|patient"):
            return Evidence.ID_NAME
        return Evidence.DISTINCT_WORDS if (distinct and not variable.fault) or is_named(name, NO_NAME) else None

    distinct = whole and variable.n_distinct == table.n_rows
    steps = np.unique(np.diff(values))
    if is_named(name, NO_NAME) or (whole and position == 0) or (distinct and is_named(name, LABEL_NAME)):
        if isinstance(labels_in(table, position), pd.DatetimeIndex):
            return Evidence.DATES
        if is_named(name, _PERIOD_NAME):
            return Evidence.DATES if distinct and len(steps) == 1 else None
        counts_rows = isinstance(name, str) and np.array_equal(abs(steps), [1])
        if counts_rows and _are_years(values):
            return Evidence.DATES
        if counts_rows or is_named(name, NO_NAME) or (distinct and is_named(name, _COUNT_NAME)):
            return Evidence.ROW_NUMBERS
    return None


def _calendar_label(table: Table, named: dict[str, int]) -> Label | None:
    """Dates that are spread over columns: year with month or quarter, and perhaps day."""
    units = [unit for unit in ("year", "month" if "month" in named else "quarter", "day") if unit in named]
    if len(units) < 2 or units[0] != "year" or units[1] == "day":
        return None
    positions = tuple(named[unit] for unit in units)
    parts = [labels_in(table, position) for position in positions]
    if units[1] == "quarter":
        parts[1] = "Q" + parts[1].astype(str).str.lstrip("Qq")
    dates = plain_labels(_joined(parts))
    return Label(Evidence.DATES, positions, dates) if isinstance(dates, pd.DatetimeIndex) else None


def _first_that_identifies(table: Table, found: list[Label], may_repeat: Collection[int]) -> Label | None:
    has_id = any(identifies(label.values) for label in found if label.evidence is not Evidence.ROW_NUMBERS)
    for label in found:
        if identifies(label.values):
            return label
        if not label.positions:
            continue
        only_dates = label.evidence is Evidence.DATES and not has_id
        meant_as_id = label.evidence is Evidence.ID_NAME or label.positions[0] == 0 or only_dates
        nearly = label.values.nunique() > NEARLY_UNIQUE * table.n_rows and set(label.positions).isdisjoint(may_repeat)
        if label.evidence is Evidence.REQUESTED or (meant_as_id and nearly):
            raise _bad_id(table, label)
    return None


def _refuse_summaries(table: Table, ids: pd.Index) -> None:
    for row, label in enumerate(ids if ids.dtype.kind == "O" else ()):
        if SUMMARY.fullmatch(str(label)):
            raise InputError(
                f"The id {quoted(label)}, in {table.notation.row(row)}, names a summary of the other rows. "
                f"Remove it{OR_LINES}. If it is an observation, rename it."
            )


def _may_be_out_of_order(times: pd.Index) -> bool:
    """Whether the rows are one series that can neither be sorted as dates nor be seen to run one way."""
    runs_one_way = times.dtype.kind != "O" and (times.is_monotonic_increasing or times.is_monotonic_decreasing)
    return identifies(times) and not isinstance(times, pd.DatetimeIndex) and not runs_one_way


def _repeated_ids(table: Table, found: list[Label], excluded: Collection[int]) -> Iterator[Variable]:
    for label in found:
        if label.evidence is Evidence.ID_NAME and label.positions[0] not in excluded:
            yield table.variable(label.positions[0])
        elif label.evidence is Evidence.OWN_INDEX and not _is_time(table, label):
            yield interpret(label.values.name or "index", pd.Series(label.values), table.notation)


def _panel_unit(table: Table, times: pd.Index | None, likely: list[int], responses: Collection[int]) -> list[int]:
    """The one column, among the `likely` and those named like a unit, that makes a panel with `times`; or none."""
    if times is None or times.is_unique:
        return []
    possible = likely + _named_like(table, _UNIT_NAME)
    return [at for at in possible if at not in responses and _is_panel(table.variable(at), times)][:1]


def _is_panel(unit: Variable, times: pd.Index | None) -> bool:
    """Whether units and dates both recur, and no unit has two rows on one date."""
    if times is None or times.hasnans:
        return False
    pairs = pd.DataFrame({"unit": unit.values, "time": times})
    return bool(
        pairs.nunique().max() <= len(pairs) / 2 and pairs["unit"].notna().all() and not pairs.duplicated().any()
    )


def _indexed_panel(table: Table) -> tuple[Variable | None, pd.Index | None]:
    """The unit and the times, if the index is pairs of a unit and a date or a year, in either order."""
    if table.index is not None and all(isinstance(label, tuple) and len(label) == 2 for label in table.index):
        first, second = (pd.Index(level) for level in zip(*table.index, strict=True))
        for units, level in (first, second), (second, first):
            unit = interpret("unit", pd.Series(units), table.notation)
            times = level if level.dtype.kind in "iu" and _are_years(level) else as_dates(level)
            if _is_panel(unit, times):
                return unit, times
    return None, None


def _panel_label(table: Table, units: list[int], dated: Label | None) -> Label | None:
    """Ids made of a unit and a date, for rows that neither identifies alone."""
    if dated is None or dated.values.hasnans:
        return None
    for position in units:
        ids = _joined([labels_in(table, position), dated.values])
        if position not in dated.positions and ids.is_unique:
            return Label(Evidence.DATES, (position, *dated.positions), ids)
    return None


def _bad_id(table: Table, label: Label) -> InputError:
    row = int(np.flatnonzero(label.values.isna() | label.values.duplicated())[0])
    where = table.notation.cell(row, table.names[label.positions[0]])
    if label.values.isna()[row]:
        return InputError(f"{where}: the id is empty. Fill it in, or exclude the column.")
    earlier = table.notation.row(int(np.flatnonzero(label.values == label.values[row])[0]))
    return InputError(
        f"{where}: the id {quoted(label.values[row])} is a duplicate of {earlier}. "
        "Remove one of the rows or, if ids repeat by design, exclude the column or make it the cluster."
    )


def labels_in(table: Table, position: int) -> pd.Index:
    """A column as labels in their plain spelling, with NaN for a gap."""
    variable = table.variable(position)
    if variable.kind == "numbers" and not variable.is_whole and not is_named(variable.name, ID_NAME):
        return pd.Index(variable.values)  # such as the years 1990.25, 1990.5
    filled = np.flatnonzero(~np.isnan(variable.values))
    labels = plain_labels(pd.Index(table.cells(position).iloc[filled]))
    return pd.Index(pd.Series(labels, index=filled).reindex(range(table.n_rows))).rename(None)


def _named_like(table: Table, pattern: str) -> list[int]:
    names = [] if table.names.dtype.kind in "iuf" else table.names
    return [position for position, name in enumerate(names) if is_named(name, pattern)]


def _are_years(numbers: np.ndarray | pd.Index) -> bool:
    return numbers.min() > 1700 and numbers.max() < 2100


def _joined(parts: list[pd.Index]) -> pd.Index:
    return pd.Index([" ".join(cells) for cells in zip(*(map(str, part.astype(str)) for part in parts), strict=True)])


def _is_time(table: Table, label: Label) -> bool:
    if not label.positions:
        return as_dates(label.values) is not None
    counts_periods = is_named(table.names[label.positions[0]], f"{_DATE_NAME}|{_PERIOD_NAME}")
    return label.evidence is Evidence.DATES or label.values.dtype.kind == "M" or counts_periods


def identifies(labels: pd.Index) -> bool:
    """Whether every row has a label of its own."""
    return labels.is_unique and not labels.hasnans


def is_named(name: object, pattern: str) -> bool:
    return isinstance(name, str) and re.fullmatch(pattern, name.strip(), re.IGNORECASE) is not None
