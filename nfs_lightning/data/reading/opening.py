"""Open a file, label its rows and join its response file."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import match_rows
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.data.reading.formats import naming, open_table
from nfs_lightning.data.tables.labels import RowLabels, label_rows
from nfs_lightning.data.tables.names import (
    position_of,
    positions_matching,
    positions_named,
    require_unique,
    unknown_name,
)
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import Variable
from nfs_lightning.errors import InputError
from nfs_lightning.settings.reading import ReadingSettings

FilePath = str | PathLike[str]


def open_labelled(path: FilePath, settings: ReadingSettings, cluster: str | None = None) -> tuple[Table, RowLabels]:
    """The table in a file, and what labels its rows."""
    file = Path(path).expanduser()
    table = open_table(file, settings)
    with naming(file):
        requested = None
        may_be_elsewhere = settings.transpose or settings.response or table.index is not None
        if settings.id is not None and (named_columns(table, settings.id) or not may_be_elsewhere):
            requested = position_of(table.names, settings.id, "id")
        may_repeat = excluded_columns(table, settings, strict=False) | named_columns(
            table, cluster, *settings.condition_on
        )
        return table, label_rows(table, requested, named_columns(table, *settings.target), may_repeat)


def open_joined(path: FilePath, settings: ReadingSettings, cluster: str | None) -> tuple[Table, RowLabels]:
    """The table, with the columns of the response file as annotations."""
    table, rows = open_labelled(path, settings, cluster)
    if settings.response is None:
        return table, rows
    # Options that describe how the main file is laid out do not carry over.
    plain = replace(settings, transpose=False, sheet=None, lines=None, decimal="auto")
    other, other_rows = open_labelled(settings.response, plain, cluster)
    name, other_name = Path(path).name, Path(settings.response).name
    positions = match_rows(rows.labels, table.n_rows, other_rows.labels, other.n_rows, (name, other_name))

    notes = [f"{other_name}: {note}" for note in other.notes]
    if rows.labels is None or other_rows.labels is None:
        notes.append(f"Rows of {name} and {other_name} are paired by position, since they do not both have ids.")
    elif (positions < 0).all():
        raise InputError(
            f"{name} and {other_name} have no id in common: one has {listed(rows.labels)}, and the other "
            f"{listed(other_rows.labels)}. Name the id column with --id, or use --transpose if variables are in rows."
        )
    else:
        if len(absent := rows.labels[positions < 0]):
            notes.append(f"{other_name} lacks {counted(len(absent), 'row')} of {name}: {listed(absent)}.")
        if len(extra := other_rows.labels.delete(positions[positions >= 0])):
            notes.append(f"Ignored {counted(len(extra), 'row')} of {other_name} that {name} lacks: {listed(extra)}.")
    wanted = named_columns(other, cluster, *settings.condition_on)
    columns = np.delete(np.arange(len(other.names)), list(set(other_rows.id_positions) - wanted))
    with naming(Path(settings.response)):
        require_unique(other.names, columns)
    variables = [_from_file(other.variable(column), other_name).take(positions) for column in columns.tolist()]
    annotations = {**table.annotations, **{variable.name: variable for variable in variables}}
    return replace(table, annotations=annotations).noting(*notes), rows


def named_columns(table: Table, *names: str | None) -> set[int]:
    """The positions of those of `names` that the table has."""
    return {position for name in names if name is not None for position in positions_named(table.names, name)}


def excluded_columns(table: Table, settings: ReadingSettings, strict: bool) -> set[int]:
    """The positions that `settings.exclude` matches. If `strict`, a pattern that matches nothing is an error."""
    excluded = set()
    for pattern in settings.exclude:
        positions = positions_matching(table.names, pattern)
        if strict and not positions and not positions_matching(pd.Index(list(table.annotations)), pattern):
            raise unknown_name(table.names, pattern, "exclusion")
        excluded.update(positions)
    return excluded


def _from_file(variable: Variable, file_name: str) -> Variable:
    """Name the file in the variable's fault, and name a bare vector 'y'."""
    fault = variable.fault and f"{file_name}: {variable.fault}"
    name = variable.name if isinstance(variable.name, str) else f"y{variable.name or ''}"
    return replace(variable, name=name, fault=fault)
