"""The functions that users call. The command line calls them too."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.data.objects import as_table
from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.errors import InputError
from nfs_lightning.reporting.dashboard import Dashboard, LoggerDashboard
from nfs_lightning.reporting.progress import progress_bar
from nfs_lightning.reporting.results import Result
from nfs_lightning.runtime.checkpoint import FilePath, load_checkpoint
from nfs_lightning.runtime.sharding import Team, launch
from nfs_lightning.screening.follow_ups.sets import as_groups
from nfs_lightning.screening.job import Job
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.screening.many import many_result as many
from nfs_lightning.screening.many.many_method import retest_many, run_many
from nfs_lightning.screening.many.many_result import ManyResult
from nfs_lightning.screening.method import run_screen
from nfs_lightning.screening.presentation import screen_result as screening
from nfs_lightning.screening.presentation.screen_result import ScreenResult
from nfs_lightning.screening.retest import run_retest
from nfs_lightning.selection import select_result as selection
from nfs_lightning.selection.procedure import run_select
from nfs_lightning.selection.select_result import SelectResult
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings
from nfs_lightning.settings.run import DeviceSettings, RetestSettings
from nfs_lightning.settings.screen import OWN, ManySettings, ScreenSettings
from nfs_lightning.settings.select import SelectSettings


def screen(
    X: Any,
    y: Any = None,
    *,
    event: Any = None,
    condition_on: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    weights: Any = None,
    annotations: Any = None,
    layer: str | None = ReadingSettings.layer,
    min_maf: float = ReadingSettings.min_maf,
    max_missing: float = ReadingSettings.max_missing,
    lead: int = ReadingSettings.lead,
    horizon: int = ReadingSettings.horizon,
    lags: int = ReadingSettings.lags,
    groups: Any = None,
    pairs: Sequence[Sequence[Hashable]] = (),
    projection: Any = None,
    unlabelled: Any = None,
    callbacks: Sequence[Callback] = (),
    logger: Logger | Dashboard | None = None,
    progress: bool = False,
    accelerator: Any = DeviceSettings.accelerator,
    devices: int = DeviceSettings.devices,
    num_nodes: int = DeviceSettings.num_nodes,
    resume_dir: FilePath | None = None,
    **settings: Any,
) -> ScreenResult | Any:
    """Test whether each column of `X` says anything about `y` beyond the factors that the columns share.

    Args:
        X: The candidates, one row per observation: an array, tensor, DataFrame, sparse matrix, AnnData or file.
        y: The response, or several: values, or names of columns of `X`. Text holds classes.
        event: If `y` is a time: one for an event and zero where it is censored, or that column's name.
        condition_on: Known covariates to hold fixed: values, or names of columns of `X`.
        cluster: One or two columns of labels, or their names. Rows that share a label may depend on each other.
            By default a panel's units, repeated ids or repeated rows; "none" takes the rows as independent.
        absorb: Columns of labels, or their names, whose fixed effects are removed.
        weights: Sampling weights, or the name of their column.
        annotations: A table with a row for each variable, whose columns join the result's.
        layer: The layer of an AnnData to use, or "raw".
        min_maf: Leave out variants whose minor allele frequency is below this.
        max_missing: Leave out variables that have gaps in more than this share of the rows.
        lead: Forecast the response this many rows later: by date, and within the units of a panel.
        horizon: Forecast its mean over this many rows, starting at the lead.
        lags: Hold fixed this many of its own latest values: from the present back, or with no lead the past only.
        groups: Sets to test as wholes: `{group: members}`, a dict or Series `{variable: group}`, or a label per column.
        pairs: Pairs of variables to test for interaction.
        projection: Your own weights W, a row per variable and a column per factor.
        unlabelled: Other rows of the same columns, from which to estimate W.
        callbacks: Lightning callbacks, for the training of the trunk and of deep heads.
        logger: A Lightning logger, for curves and progress as the job runs. A WandbLogger gets tables and plots too.
        progress: Show a progress bar.
        accelerator: "auto", "cpu" or "cuda".
        devices: GPUs or CPU processes on each node. With several, Lightning runs your script once in each.
        num_nodes: Nodes in a torchrun or SLURM job.
        resume_dir: A folder that keeps finished work, from which the same call continues after an interruption.
        **settings: Fields of `ScreenSettings`, such as `fdr`, `n_factors`, `head`, `quantile`, `stepwise` and `seed`.
            `trunk` and `head` also take your own network, as a function from the number of inputs to a module that
            maps (rows, inputs) to (rows, 1). `trunk` also takes a trained `TrunkNet`, or out-of-fold predictions.

    Returns:
        A `ScreenResult`, or a dict of them by target if `y` has several columns.

    Raises:
        InputError: For faulty data or settings.
    """
    learners = Learners.take_from(settings, callbacks)
    chosen = ScreenSettings.from_keywords(settings)
    require(learners.head or chosen.head != OWN, "Give your own network itself as the head.")
    filters: Any = {"layer": layer, "min_maf": min_maf, "max_missing": max_missing}
    reading = ReadingSettings(**filters, lead=lead, horizon=horizon, lags=lags)
    held = {"condition_on": condition_on, "cluster": cluster, "absorb": absorb, "weights": weights, "event": event}
    dataset = _dataset(X, y, reading, annotations=annotations, **held)
    job = Job(learners=learners, groups=as_groups(groups, X, dataset.candidates.names), pairs=list(pairs))

    def work(job: Job) -> Iterator[Result]:
        return run_screen(dataset, chosen, job, projection=projection, unlabelled=unlabelled, resume_dir=resume_dir)

    where = DeviceSettings(accelerator, devices, num_nodes)
    return _run(work, job, where, logger, progress, dataset.responses.shape[1])


def screen_many(
    X: Any,
    Y: Any = None,
    *,
    condition_on: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    weights: Any = None,
    annotations: Any = None,
    response_annotations: Any = None,
    layer: str | None = ReadingSettings.layer,
    min_maf: float = ReadingSettings.min_maf,
    max_missing: float = ReadingSettings.max_missing,
    callbacks: Sequence[Callback] = (),
    logger: Logger | Dashboard | None = None,
    progress: bool = False,
    accelerator: Any = DeviceSettings.accelerator,
    devices: int = DeviceSettings.devices,
    num_nodes: int = DeviceSettings.num_nodes,
    resume_dir: FilePath | None = None,
    **settings: Any,
) -> ManyResult:
    """Test each column of `X` for each of many responses `Y`, and keep the pairs with small p-values.

    `Y` is a table, or names or patterns for columns of `X`. With a chromosome and a position in both `annotations` and
    `response_annotations`, the setting `window` pairs a response with nearby variables only. `threshold` is the largest
    p-value that is kept. The other arguments are those of `screen`.
    """
    chosen, learners = ManySettings.from_keywords(settings), Learners.take_from({}, callbacks)
    held = {"condition_on": condition_on, "cluster": cluster, "absorb": absorb, "weights": weights}
    reading = ReadingSettings(layer=layer, min_maf=min_maf, max_missing=max_missing)
    dataset = _dataset(X, Y, reading, annotations=annotations, **held)
    if np.ndim(Y) == 2 and isinstance(places := as_table(Y).names, pd.RangeIndex):
        dataset = replace(dataset, responses=dataset.responses.set_axis(places, axis=1))
    described = as_columns(dataset.responses, response_annotations).annotations
    described = pd.DataFrame(index=dataset.responses.columns) if described is None else described

    def work(job: Job) -> Iterator[Result]:
        yield run_many(dataset, described, chosen, job, resume_dir)

    return _run(work, Job(learners=learners), DeviceSettings(accelerator, devices, num_nodes), logger, progress)


def retest(
    checkpoint: FilePath | ScreenResult | ManyResult,
    X: Any,
    *,
    groups: Any = None,
    pairs: Sequence[Sequence[Hashable]] = (),
    annotations: Any = None,
    join: bool = RetestSettings.join,
    notes: Sequence[str] = (),
    head: Any = RetestSettings.head,
    callbacks: Sequence[Callback] = (),
    logger: Logger | Dashboard | None = None,
    progress: bool = False,
    accelerator: Any = DeviceSettings.accelerator,
    devices: int = DeviceSettings.devices,
    num_nodes: int = DeviceSettings.num_nodes,
) -> ScreenResult | Any:
    """Test new columns of the same rows as an earlier screen tested its own, with no retraining and without its data.

    `checkpoint` is that screen's result or its saved file. Rows are matched by id where both sides have ids, and by
    position otherwise. With `join`, the result holds the earlier variables too, with q-values over both. `notes` on
    how `X` was prepared are added to the result's own. If the screen's `head` was your own network, give it again.
    The other arguments are those of `screen`.
    """
    require(
        isinstance(checkpoint, str | os.PathLike | ScreenResult | ManyResult),
        "retest needs a screen's result, or its file.",
    )
    chosen, columns = RetestSettings(join), as_columns(X, annotations)
    learners = Learners.take_from({"head": head}, callbacks)
    require(head is None or learners.head, "A retest has the screen's heads: give head only for your own network.")

    def work(job: Job) -> Iterator[Result]:
        schemas: Any = screening.SCHEMA, many.SCHEMA
        earlier = checkpoint if isinstance(checkpoint, Result) else load_checkpoint(checkpoint, *schemas)
        unsaid = tuple(note for note in notes if note not in earlier.notes)
        if isinstance(earlier, ManyResult):
            require(not chosen.join, "A screen of many responses cannot be joined with its retest.")
            yield retest_many(earlier, columns, job, unsaid)
        else:
            later = run_retest(earlier, columns, job, unsaid)
            yield earlier.join(later) if chosen.join else later

    job = Job(learners=learners, groups=as_groups(groups, X, columns.names), pairs=list(pairs))
    return _run(work, job, DeviceSettings(accelerator, devices, num_nodes), logger, progress)


def select(
    X: Any,
    y: Any = None,
    *,
    condition_on: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    weights: Any = None,
    layer: str | None = ReadingSettings.layer,
    min_maf: float = ReadingSettings.min_maf,
    max_missing: float = ReadingSettings.max_missing,
    lead: int = ReadingSettings.lead,
    horizon: int = ReadingSettings.horizon,
    lags: int = ReadingSettings.lags,
    logger: Logger | Dashboard | None = None,
    progress: bool = False,
    accelerator: Any = DeviceSettings.accelerator,
    **settings: Any,
) -> SelectResult | Any:
    """Choose a short linear model for a quantile of `y`, among many correlated columns and under heavy-tailed noise.

    The arguments are those of `screen`. Covariates in `condition_on` always stay in the model, and `settings` are
    fields of `SelectSettings`, such as `quantile`, `alpha`, `max_size` and `subsamples`.

    Returns:
        A `SelectResult`, or a dict of them by target if `y` has several columns.
    """
    chosen = SelectSettings.from_keywords(settings)
    filters: Any = {"layer": layer, "min_maf": min_maf, "max_missing": max_missing}
    reading = ReadingSettings(**filters, lead=lead, horizon=horizon, lags=lags)
    held = {"condition_on": condition_on, "cluster": cluster, "absorb": absorb, "weights": weights}
    dataset = _dataset(X, y, reading, **held)
    for target, classes in dataset.classes.items():
        raise InputError(f"select needs numbers or two levels, but {quoted(target)} holds {listed(classes)}.")

    def work(job: Job) -> Iterator[Result]:
        for target in dataset.responses:
            job.dashboard.begin(target)
            yield run_select(dataset, target, chosen, job.work.team.device, partial(job.advance, "selections"))

    return _run(work, Job(), DeviceSettings(accelerator), logger, progress, dataset.responses.shape[1])


def load(path: FilePath) -> ScreenResult | SelectResult | Any:
    """Open a result that `save` or the command line wrote. Nothing in the file is executed."""
    schemas: Any = screening.SCHEMA, many.SCHEMA, selection.SCHEMA
    return load_checkpoint(path, *schemas)


def _dataset(X: Any, y: Any, reading: ReadingSettings, **others: Any) -> Dataset:
    """The command line reads its own, so that it can refuse a faulty file before PyTorch has loaded."""
    return X if isinstance(X, Dataset) else as_dataset(X, y, reading=reading, **others)


def _run(
    work: Callable[[Job], Iterator[Result]],
    job: Job,
    where: DeviceSettings,
    logger: Logger | Dashboard | None,
    progress: bool,
    targets: int = 1,
) -> Any:
    """Do `work` in every process, and show and log it in the leading one."""
    require(isinstance(logger, Logger | Dashboard | None), "logger must be a logger from pytorch_lightning.loggers.")
    shown = LoggerDashboard(logger, targets > 1) if isinstance(logger, Logger) else logger

    def in_process(team: Team) -> Any:
        dashboard, results = shown if shown and team.leads else Dashboard(), {}
        with progress_bar(progress and team.leads) as advance:
            for result in work(job.shown(team, advance, dashboard)):
                results[result.target] = result
                team.by_leader(partial(dashboard.finish, result))
        return results if targets > 1 else result

    return launch(in_process, where)
