"""Open a file or an object as the reading settings say: label its rows, and join its response file."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import DATE_ORDER_NOTE, Roles, candidate_columns
from nfs_lightning.data.dates import plain_labels
from nfs_lightning.data.descriptions import filtered_columns, with_descriptions
from nfs_lightning.data.files.conventions import (
    apply_codes,
    find_code_row,
    transposed,
    with_declared_gaps,
    with_gap_codes_blanked,
)
from nfs_lightning.data.files.formats import load_file, naming
from nfs_lightning.data.files.joining import join
from nfs_lightning.data.files.plink import with_cases_coded, with_plink_conventions
from nfs_lightning.data.files.totals import without_totals
from nfs_lightning.data.forecast import with_forecast
from nfs_lightning.data.ids import RowLabels, label_rows
from nfs_lightning.data.memory import require_memory
from nfs_lightning.data.objects import NOTES_KEY, as_table
from nfs_lightning.data.phrases import listed
from nfs_lightning.data.table import (
    Table,
    excluded_columns,
    find_variable,
    named_columns,
    position_of,
    positions_matching,
    require_unique,
)
from nfs_lightning.data.timeline import in_window
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings


def read_table(path: str | PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a file into memory as the command line would, with the ids as the index and text as categoricals.

    `options` are the fields of `ReadingSettings`. Targets, covariates and the columns of a response file stay in the
    frame; `lead` and `horizon` change the targets, and `lags` adds columns. What was assumed is in
    `frame.attrs["reading_notes"]`.
    """
    settings = ReadingSettings.from_keywords(options)
    table, rows = label_and_join(open_table(path, settings), settings, settings.target, settings.held)
    excluded = excluded_columns(table, settings, strict=True)
    spared = excluded | rows.positions | named_columns(table, [*settings.target, *settings.held])
    filtered, filter_notes = filtered_columns(table, settings, spared)
    frame = _as_frame(table, rows, excluded | filtered)
    inside, window_notes = in_window(table.n_rows, rows.times, settings)
    targets = [find_variable(table, name, "target")[0] for name in settings.target]
    ahead = Roles(responses=[])
    if settings.forecasts:
        clusters = [find_variable(table, name, "cluster")[0] for name in settings.cluster if name != "none"]
        ahead = with_forecast(Roles(targets, clusters=clusters), rows, settings, inside)
    for variable in *table.annotations.values(), *ahead.responses, *ahead.covariates:
        frame[variable.name] = variable.as_array()

    kept = [each for each in (*table.interpreted.values(), *table.annotations.values()) if each.name in frame]
    notes = (*table.notes, *rows.notes, *(note for each in kept for note in each.notes), *filter_notes)
    notes += window_notes + ahead.notes
    if rows.ids is not None:
        frame.index = rows.ids
    if not inside.all():
        frame = frame[inside]
    if isinstance(rows.ids, pd.DatetimeIndex) and not rows.ids.is_monotonic_increasing:
        frame, notes = frame.sort_index(), (*notes, DATE_ORDER_NOTE)
    frame.attrs[NOTES_KEY] = notes
    return frame


def read_columns(source: Any, settings: ReadingSettings, annotations: Any = None) -> tuple[Columns, tuple[str, ...]]:
    """Read candidates alone, in their own order, with notes on what was assumed.

    The settings of an earlier run can be passed as they are: its targets, covariates and exclusions are left out
    where the data have them, and those that concern only the response change nothing.
    """
    table = open_table(source, settings, annotations)
    rows = _label(table, settings, settings.target, settings.held)
    taken = excluded_columns(table, settings) | named_columns(table, [*settings.target, *settings.held])
    with naming(table.file):
        candidates, notes = candidate_columns(table, rows, taken, settings)
    inside, window_notes = in_window(table.n_rows, rows.times, settings)
    if window_notes:
        candidates, notes = candidates.take_rows(np.flatnonzero(inside)), (*notes, *window_notes)
    if unmatched := [pattern for pattern in settings.exclude if not positions_matching(table.names, pattern)]:
        notes = (*notes, f"No column to exclude matches {listed(unmatched)}.")
    return candidates, notes


def open_table(source: Any, settings: ReadingSettings, annotations: Any = None) -> Table:
    """A file or an object as a table with one observation per row. `annotations` stands in for that setting."""
    table = _opened(source, settings)
    annotations = settings.annotations if annotations is None else annotations
    if annotations is None:
        return table
    about = _opened(annotations, ReadingSettings(na_values=settings.na_values))
    with naming(about.file):
        return with_descriptions(table, about)


def label_and_join(
    table: Table, settings: ReadingSettings, targets: Sequence[Hashable], held: Sequence[Hashable]
) -> tuple[Table, RowLabels]:
    """The table with the columns of the response and covariate files as annotations, and what labels its rows.

    `targets` names the responses, and `held` the covariates and clusters.
    """
    rows = _label(table, settings, targets, held)
    for file in filter(None, [settings.covariate_file, settings.response]):
        # Options that describe how the main file is laid out do not carry over.
        other = _opened(file, ReadingSettings(na_values=settings.na_values))
        other_rows = _label(other, settings, targets, held)
        table, rows = join(table, rows, other, other_rows, named_columns(other, targets), named_columns(other, held))
    return with_cases_coded(table, targets), rows


def _opened(source: Any, settings: ReadingSettings) -> Table:
    if not isinstance(source, str | PathLike):
        table = _as_declared(source, settings)
        require(find_code_row(table) is None, "This is a raw FRED download. Apply its codes with read_table.")
        return table
    path = Path(source).expanduser()
    require(path.exists(), f"There is no file {path}.")
    require(not path.is_dir(), f"{path} is a folder, not a file.")
    with naming(path.name):
        table = _as_declared(load_file(path, settings), settings)
        if table.from_text:
            table = with_gap_codes_blanked(with_plink_conventions(without_totals(table)))
        index = None if table.index is None else plain_labels(table.index)
        return apply_codes(replace(table, file=path.name, index=index))


def _label(table: Table, settings: ReadingSettings, targets: Sequence[Hashable], held: Sequence[Hashable]) -> RowLabels:
    with naming(table.file):
        requested = None
        may_be_elsewhere = settings.transpose or settings.response or settings.covariate_file or table.index is not None
        if settings.id is not None and (named_columns(table, [settings.id]) or not may_be_elsewhere):
            requested = position_of(table.names, settings.id, "id")
        responses, excluded = named_columns(table, targets), excluded_columns(table, settings)
        return label_rows(table, requested, responses, named_columns(table, held), excluded)


def _as_declared(data: Any, settings: ReadingSettings) -> Table:
    if not settings.transpose:
        table = as_table(data, settings.layer)
    elif hasattr(data, "T") and not isinstance(data, pd.DataFrame):  # a matrix turns without being read
        table = as_table(data.T, settings.layer)
    else:
        table = transposed(with_declared_gaps(as_table(data, settings.layer), settings.na_values), settings.id)
    return with_declared_gaps(table, settings.na_values)


def _as_frame(table: Table, rows: RowLabels, excluded: set[int]) -> pd.DataFrame:
    """Labels that are not the ids, and free text, stay too: the caller may want them as clusters or covariates."""
    in_panel = len(rows.id_positions) > 1 and not isinstance(rows.ids, pd.DatetimeIndex)
    dropped = excluded if in_panel else excluded.union(rows.id_positions)
    kept = np.delete(np.arange(len(table.names)), list(dropped))
    require_unique(table.names, kept)

    worded = [position for position, variable in table.interpreted.items() if variable.kind != "numbers"]
    others = {
        position: table.cells(position).array if position in rows.positions else table.variable(position).as_array()
        for position in rows.positions.union(worded) - dropped
    }
    numeric = np.setdiff1d(kept, list(others))
    numbers = Columns(table.read, table.names[numeric], rows.ids, np.arange(table.n_rows), numeric)
    needed = 8 * table.n_rows * len(kept) * (2 if others else 1)
    require_memory(needed, "A frame of this table", "Give screen or select the file's path instead.")
    frame = pd.DataFrame(numbers.read(), columns=numeric, copy=False)
    if others:
        frame = pd.concat([frame, pd.DataFrame(others)], axis=1)
        frame = frame[kept]
    frame.columns = table.names[kept]
    return frame
