"""From a file to a DataFrame, for Python callers."""

from typing import Any

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.reading.forecasting import later_rows
from nfs_lightning.data.reading.opening import FilePath, excluded_columns, open_joined
from nfs_lightning.data.tables.labels import RowLabels
from nfs_lightning.data.tables.names import require_unique
from nfs_lightning.data.tables.objects import NOTES_KEY
from nfs_lightning.data.tables.roles import find_variable
from nfs_lightning.data.tables.table import Table
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.reading import ReadingSettings


def read_table(path: FilePath, **options: Any) -> pd.DataFrame:
    """Read a file into memory as the command line would, with the ids as the index and text as categoricals.

    `options` are the fields of `ReadingSettings`. Targets, covariates and the columns of a response file stay in the
    frame; `lead` shifts the targets. What was assumed is in `frame.attrs["reading_notes"]`.
    """
    settings = ReadingSettings.from_keywords(options)
    table, rows = open_joined(path, settings, None)
    excluded = excluded_columns(table, settings, strict=True)
    targets = [find_variable(table, name, "target")[0] for name in settings.target]

    frame = _as_frame(table, rows, excluded)

    added, notes = dict(table.annotations), (*table.notes, *rows.notes)
    if settings.lead:
        require(targets, "lead needs a target to shift.")
        later, note = later_rows(settings.lead, table.n_rows, rows.times, None)
        added, notes = added | {target.name: target.take(later) for target in targets}, (*notes, note)
    for name, variable in added.items():
        frame[name] = variable.as_array()
    if rows.ids is not None:
        frame.index = rows.ids
    frame.attrs[NOTES_KEY] = notes
    return frame.sort_index() if isinstance(rows.ids, pd.DatetimeIndex) else frame


def _as_frame(table: Table, rows: RowLabels, excluded: set[int]) -> pd.DataFrame:
    """Labels that are not the ids, and free text, stay too: the caller may want them as clusters or covariates."""
    in_panel = len(rows.id_positions) > 1 and not isinstance(rows.ids, pd.DatetimeIndex)
    dropped = excluded if in_panel else excluded.union(rows.id_positions)
    kept = np.delete(np.arange(len(table.names)), list(dropped))
    require_unique(table.names, kept)

    others = {
        position: table.cells(position).array if position in rows.positions else table.variable(position).as_array()
        for position in rows.positions.union(table.text) - dropped
    }
    numeric = np.setdiff1d(kept, list(others))
    numbers = Columns(table.reader, table.names[numeric], rows.ids, np.arange(table.n_rows), numeric).read()
    frame = pd.DataFrame(numbers, columns=numeric)
    frame = pd.concat([frame, pd.DataFrame(others, index=frame.index)], axis=1)
    return frame[kept].set_axis(table.names[kept], axis=1)
