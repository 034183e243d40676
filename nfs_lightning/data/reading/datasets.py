"""From a file and its settings to a Dataset, or to candidates alone."""

from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import listed
from nfs_lightning.data.reading.forecasting import later_rows
from nfs_lightning.data.reading.formats import is_lazy, naming
from nfs_lightning.data.reading.opening import FilePath, excluded_columns, named_columns, open_joined, open_labelled
from nfs_lightning.data.tables.labels import RowLabels
from nfs_lightning.data.tables.names import (
    positions_matching,
)
from nfs_lightning.data.tables.roles import assemble, candidate_columns, find_variable
from nfs_lightning.data.tables.table import Table
from nfs_lightning.data.tables.variable import Variable
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.reading import ReadingSettings


def read_dataset(path: FilePath, settings: ReadingSettings, cluster: str | None = None) -> Dataset:
    """Read the candidates, responses, covariates and clusters. Rows that are labelled by dates come in date order."""
    table, rows = open_joined(path, settings, cluster)
    targets: tuple[Hashable, ...] = settings.target
    if not targets and settings.response and len(table.annotations) == 1:
        targets = tuple(table.annotations)
    require(targets, "Name the response with --target.")
    taken = excluded_columns(table, settings, strict=True)

    def take(name: Hashable, role: str) -> Variable:
        variable, positions = find_variable(table, name, role)
        taken.update(positions)
        return variable

    responses = [take(name, "target") for name in targets]
    covariates = [take(name, "covariate") for name in settings.condition_on]
    clusters = None if cluster is None else take(cluster, "cluster")
    candidates, notes = _candidates(path, table, rows, taken)

    if settings.lead:
        later, note = later_rows(settings.lead, table.n_rows, rows.times, clusters)
        responses, notes = [response.take(later) for response in responses], (*notes, note)
    elif both := {variable.name for variable in responses} & {variable.name for variable in covariates}:
        raise InputError(f"{listed(both)} cannot be both a target and a covariate, except with --lead.")
    dataset = _in_date_order(assemble(candidates, responses, covariates, clusters, notes))
    for target in dataset.responses:
        dataset.usable_rows(target)
    return dataset


def read_columns(path: FilePath, settings: ReadingSettings) -> tuple[Columns, tuple[str, ...]]:
    """Read candidates alone, in the file's order, with notes on what was assumed.

    The settings of an earlier run can be passed as they are: its targets, covariates and exclusions are left out
    where the file has them, and `lead` and `response` change nothing, since they concern only the response.
    """
    table, rows = open_labelled(path, settings)
    taken = excluded_columns(table, settings, strict=False) | named_columns(
        table, *settings.target, *settings.condition_on
    )
    candidates, notes = _candidates(path, table, rows, taken)
    if unmatched := [pattern for pattern in settings.exclude if not positions_matching(table.names, pattern)]:
        notes = (*notes, f"No column to exclude matches {listed(unmatched)}.")
    return candidates, notes


def _candidates(path: FilePath, table: Table, rows: RowLabels, taken: set[int]) -> tuple[Columns, tuple[str, ...]]:
    with naming(Path(path)):
        candidates, notes = candidate_columns(table, rows, taken)
        if not is_lazy(Path(path)):  # report a bad cell now, not in the middle of a run
            for start in range(0, candidates.shape[1], 1024):
                candidates.read(slice(start, start + 1024))
    return candidates, notes


def _in_date_order(dataset: Dataset) -> Dataset:
    """Serial dependence can be seen, and corrected for, only in rows that are in order."""
    dates = dataset.candidates.ids
    if not isinstance(dates, pd.DatetimeIndex) or dates.is_monotonic_increasing:
        return dataset
    order = dates.argsort()
    return Dataset(
        dataset.candidates.take_rows(order),
        dataset.responses.iloc[order].reset_index(drop=True),
        dataset.covariates.iloc[order].reset_index(drop=True),
        None if dataset.clusters is None else dataset.clusters[order],
        (*dataset.notes, "Rows were put in date order."),
    )
