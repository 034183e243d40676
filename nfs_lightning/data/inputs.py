"""The one way from a user's files and objects to a Dataset."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nfs_lightning.data.alignment import match_rows
from nfs_lightning.data.cells import Variable
from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset, Roles, assemble, candidate_columns
from nfs_lightning.data.files.formats import naming
from nfs_lightning.data.forecast import with_forecast
from nfs_lightning.data.identities import identity_notes
from nfs_lightning.data.ids import RowLabels
from nfs_lightning.data.levels import with_levels_absorbed
from nfs_lightning.data.objects import as_table
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.data.reading import label_and_join, open_table, read_columns
from nfs_lightning.data.repeats import with_copies_clustered, with_implied_clusters
from nfs_lightning.data.table import Table, excluded_columns, find_variable, positions_matching, positions_named
from nfs_lightning.data.timeline import in_window
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

Argument = Sequence[Hashable] | Table
"""What was given for a role: the names of columns of X, or a table of values."""
NOUNS = {
    "y": "target",
    "condition_on": "covariate",
    "cluster": "cluster",
    "absorb": "effect",
    "weights": "weight",
    "event": "event",
}
"""What a column of each argument is called."""


def as_columns(source: Any, annotations: Any = None) -> Columns:
    """Wrap an array, tensor, DataFrame, sparse matrix, AnnData or file as candidates, in their own order, uncopied."""
    if isinstance(source, Columns) and annotations is None:
        return source
    return read_columns(source, ReadingSettings(), annotations)[0]


def as_dataset(
    X: Any,
    y: Any = None,
    *,
    condition_on: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    weights: Any = None,
    event: Any = None,
    annotations: Any = None,
    reading: ReadingSettings | None = None,
) -> Dataset:
    """Align the candidates with the responses and all that is held with them. Rows whose ids are dates come in order.

    `y` and each keyword up to `event` is either values with a row for each row of `X` as it is given, or the names of
    columns of `X`, which are then not candidates. pandas objects are aligned by their index.
    `annotations` is a DataFrame or a file with a row for each variable. `reading` applies to files and objects alike;
    what it names stands in for arguments that are left out.
    """
    reading = reading or ReadingSettings()
    table = open_table(X, reading, annotations)
    targets: Argument = reading.target if y is None else _argument(table, y, "y")
    held = {
        keyword: named if given is None else _argument(table, given, NOUNS[keyword])
        for keyword, given, named in [
            ("condition_on", condition_on, reading.condition_on),
            ("cluster", cluster, _unsplit(table, reading.cluster)),
            ("absorb", absorb, reading.absorb),
            ("weights", weights, [reading.weights] if reading.weights else []),
            ("event", event, [reading.event] if reading.event else []),
        ]
    }
    finds_clusters = isinstance(held["cluster"], Sequence) and not held["cluster"]
    if held["cluster"] in (["none"], ("none",)) and "none" not in table.names:
        held["cluster"] = ()
    held_names = [name for argument in held.values() for name in _names(table, argument)]
    table, rows = label_and_join(table, reading, _names(table, targets), held_names)
    targets = targets if isinstance(targets, Table) else [each for name in targets for each in _matching(table, name)]
    if y is None and not targets and reading.response and len(table.annotations) == 1:
        targets = list(table.annotations)
    require(y is not None or targets, "y is missing. Name the response with --target; in Python, pass it or its name.")

    found = [_role(table, rows, argument, keyword) for keyword, argument in {"y": targets, **held}.items()]
    responses, covariates, clusters, absorbed, weighting, events = (role.variables for role in found)
    require(responses, "y has no columns.")
    require(len(clusters) <= 2, f"cluster must be one or two columns, not {len(clusters)}.")
    require(len(weighting) <= 1, f"weights must be one column, not {len(weighting)}.")
    require(len(events) <= 1, f"event must be one column, not {len(events)}.")
    require(not events or not reading.forecasts, "A censored time cannot go with lead, horizon or lags.")

    taken = excluded_columns(table, reading, strict=True).union(*(role.taken for role in found))
    with naming(table.file):
        candidates, notes = candidate_columns(table, rows, taken, reading)
    notes += tuple(note for role in found for note in role.notes)
    notes += tuple(note for role in found for variable in role.variables for note in variable.notes)
    roles = Roles(responses, covariates, clusters, absorbed, weighting, notes, events)
    return _arranged(candidates, roles, rows, reading, finds_clusters)


def _arranged(
    candidates: Columns, roles: Roles, rows: RowLabels, reading: ReadingSettings, finds_clusters: bool
) -> Dataset:
    """The Dataset, once time and the rows' labels have had their say."""
    both = [each.name for each in roles.responses if any(map(each.is_same_as, [*roles.covariates, *roles.absorbed]))]
    require(reading.lead or not both, f"{listed(both)} cannot be both a target and a covariate, except with --lead.")
    inside, window_notes = in_window(candidates.shape[0], rows.times, reading)
    roles = with_levels_absorbed(roles.noting(*window_notes), rows)
    if reading.forecasts:
        roles = with_forecast(roles, rows, reading, inside)
    dataset = assemble(candidates, with_implied_clusters(roles, rows) if finds_clusters else roles)
    if window_notes:
        dataset = dataset.take_rows(np.flatnonzero(inside))
    is_series = rows.times is not None and rows.times.is_unique  # where equal rows are stale values, not copies
    if finds_clusters and dataset.clusters is None and not is_series:
        dataset = with_copies_clustered(dataset)
    dataset = dataset.in_date_order()
    for target in dataset.responses:
        dataset.usable_rows(target)
    return replace(dataset, notes=(*dataset.notes, *identity_notes(dataset)))


class _Role(NamedTuple):
    """The variables of one argument, aligned with X, and the columns of X that they take from the candidates."""

    variables: list[Variable]
    taken: set[int]
    notes: tuple[str, ...] = ()


def _argument(table: Table, given: Any, stem: str) -> Argument:
    """Values without names are called `stem`, or `stem` and a number."""
    if (names := _as_names(table, given)) is not None:
        return names
    values = as_table(given)
    if isinstance(values.names, pd.RangeIndex) and getattr(given, "name", None) is None:
        several = len(values.names) > 1
        return replace(values, names=pd.Index([f"{stem}{name}" if several else stem for name in values.names]))
    return values


def _as_names(table: Table, given: Any) -> list[Hashable] | None:
    """`given` as a list of column names, or None if it holds values."""
    if np.isscalar(given) or (isinstance(given, tuple) and all(map(np.isscalar, given)) and given in table.names):
        return [given]
    if not isinstance(given, list | tuple | set | pd.Index) or not all(map(np.isscalar, given)):
        return None
    if len(set(given)) < len(given):
        return None
    known = all(name in table.names or name in table.annotations for name in given)
    words = all(isinstance(name, str) for name in given)
    return list(given) if (known or words) and len(given) != table.n_rows else None


def _matching(table: Table, name: Hashable) -> Sequence[Hashable]:
    """The columns that a pattern such as 'ARHG*' matches, in the response file if any there do; or else the name."""
    for names in pd.Index(list(table.annotations), dtype=object, tupleize_cols=False), table.names:
        if isinstance(name, str) and "*" in name and name not in names and (found := positions_matching(names, name)):
            return list(names[sorted(found)])
    return [name]


def _unsplit(table: Table, names: Sequence[str]) -> Sequence[str]:
    """`names`, or the one column with commas in its name that the command line split into them."""
    whole = [name for name in (",".join(names), ", ".join(names)) if len(names) > 1 and name in table.names]
    return whole or names


def _names(table: Table, argument: Argument) -> list[Hashable]:
    return [name for name in argument.names if name in table.names] if isinstance(argument, Table) else [*argument]


def _role(table: Table, rows: RowLabels, argument: Argument, keyword: str) -> _Role:
    if not isinstance(argument, Table):
        found = [find_variable(table, name, NOUNS[keyword]) for name in argument]
        return _Role([variable for variable, _ in found], {position for _, taken in found for position in taken})

    positions, notes = _match(table, rows.ids, argument, keyword)
    variables = [argument.variable(column).take(positions) for column in range(len(argument.names))]
    copies = {  # as in screen(frame, frame["y"])
        position
        for variable in variables
        if variable.name in table.names
        for position in positions_named(table.names, variable.name)
        if variable.is_same_as(table.variable(position))
    }
    if copies:
        notes += (f"Left out as a copy of {keyword}: {listed(table.names[sorted(copies)])}.",)
    return _Role(variables, copies, notes)


def _match(table: Table, ids: pd.Index | None, other: Table, keyword: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """For each row of X, its position in `other`. An index of integers is matched to an id column only if it fits."""
    labels = table.index
    if labels is None and ids is not None and other.index is not None:
        labels = ids if other.index.dtype.kind not in "iu" or other.index.isin(ids).all() else None
    if not (table.has_index and other.has_index) and (labels is None or other.index is None):
        return match_rows(None, table.n_rows, None, other.n_rows, ("X", keyword)), ()

    rows = match_rows(labels, table.n_rows, other.index, other.n_rows, ("X", keyword))
    if labels is not None and (rows < 0).any():
        raise InputError(
            f"The index of {keyword} lacks {counted(np.count_nonzero(rows < 0), 'label')} of X: "
            f"{listed(labels[rows < 0])}. Give them the same index, or pass an array to pair the rows in order."
        )
    in_order = np.array_equal(rows, np.arange(other.n_rows))
    return rows, () if in_order else (f"The rows of {keyword} were matched to those of X by their index.",)
