"""The screen, step by step."""

from collections.abc import Hashable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.outcomes import with_classes
from nfs_lightning.data.phrases import counted
from nfs_lightning.runtime.checkpoint import FilePath, State, plain
from nfs_lightning.runtime.journal import Journal, fingerprint
from nfs_lightning.runtime.shared_work import SharedWork
from nfs_lightning.screening import saving
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.factors.factor_count import factor_limit
from nfs_lightning.screening.factors.given import Given, choose_given
from nfs_lightning.screening.job import Job
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.screening.model import Origin, ScreenModel
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.null_model import null_models
from nfs_lightning.screening.paper.calibration import Calibration
from nfs_lightning.screening.presentation.screen_result import ScreenResult
from nfs_lightning.screening.reference import Reference, facts_of
from nfs_lightning.screening.sweep import follow_up, sweep
from nfs_lightning.settings.screen import ScreenSettings


def run_screen(
    dataset: Dataset,
    settings: ScreenSettings,
    job: Job,
    *,
    projection: Any = None,
    unlabelled: Any = None,
    resume_dir: FilePath | None = None,
) -> Iterator[ScreenResult]:
    """Screen the candidates for each response. With `resume_dir`, keep finished work there and continue from it."""
    job.check(dataset.candidates, settings)
    dataset = with_classes(dataset, settings.family)
    for target in dataset.responses:
        dataset.usable_rows(target)
    wants_factors = projection is not None or unlabelled is not None or settings.reserved_rows > 0
    given = choose_given(dataset.candidates.shape, settings, wants_factors)
    data = DiversifiedFactorDataModule(
        dataset,
        n_factors=given.n_factors(settings),
        reserved_rows=settings.reserved_rows,
        unlabelled=unlabelled,
        projection=projection,
        seed=settings.seed,
        serial=settings.serial,
        unwanted_only=given.unwanted_only,
        background=settings.background != "never",
        sharpen=bool(settings.trunk),
        share=job.work.team,
    )
    work = journalled(resume_dir, data, settings, job)
    for number, target in enumerate(dataset.responses):
        yield screen_target(data, target, given, settings, replace(job, work=work.within(f"target-{number}")))


def screen_target(
    data: DiversifiedFactorDataModule, target: Hashable, given: Given, settings: ScreenSettings, job: Job
) -> ScreenResult:
    work, device = job.work, job.work.team.device
    run_id = job.begin(target)

    # 1. The factors, which never see the response. All the processes take part.
    data = data if work.recalled("model") else data.for_target(target)

    # 2. For the mean, or each quantile: the trunk and the model of the noise. The first process fits them.
    def fit() -> State:
        model = assembled(data, given, settings, null_models(data, given, settings, job.learners), job.learners, run_id)
        return {"model": saving.model_state(model), "sample": data.sample.cpu()}

    fitted = work.once("model", fit)
    model = saving.restore_model(fitted["model"], device)

    # 3. The null distributions of the paper's statistics, on a sample of the variables.
    model = calibrated(model, fitted["sample"].to(device), job)

    # 4. Every variable's tests, a block at a time.
    columns = data.dataset.candidates.take_rows(model.origin.rows)
    table = sweep(model, columns, job)

    # 5. q-values, independent signals, groups, pairs and curves.
    return follow_up(model, columns, table, job)


def assembled(
    data: DiversifiedFactorDataModule,
    given: Given,
    settings: ScreenSettings,
    conditionings: list[Conditioning],
    learners: Learners,
    run_id: str,
) -> ScreenModel:
    """The model of the module's target, with no null pools yet."""
    first, head = conditionings[0], learners.head
    sample = data.sample.to(first.fitted.device)
    references = [Reference(each, Calibration.tuned(each, sample, settings, head), given) for each in conditionings]
    notes = tuple(_notes(data, settings, int((first.family.clipped != first.family.response).sum())))
    return ScreenModel(settings, data.target, origin_of(data), first.design, given, references, {}, notes, run_id)


def calibrated(model: ScreenModel, sample: Tensor, job: Job) -> ScreenModel:
    """The model with null pools, from a `sample` (·, n) of columns, which may be empty."""
    references = [
        reference.using(job.learners).calibrated(sample, job.work.within(f"pool-{number}"))
        for number, reference in enumerate(model.references)
    ]
    return replace(model, references=references, facts=facts_of(references))


def origin_of(data: DiversifiedFactorDataModule) -> Origin:
    dataset, factors = data.dataset, data.factors
    known = pd.DataFrame(dict(dataset.covariates.items()) | {data.target: dataset.responses[data.target]})
    arrays = factors.projection.cpu(), factors.sketches.cpu(), factors.scree.cpu()
    ids, names, labels = plain(dataset.candidates.ids), dataset.candidates.names, (*dataset.labels, *dataset.responses)
    return Origin(ids, dataset.candidates.stored_rows, data.rows, known, names, *arrays, labels)


def _notes(data: DiversifiedFactorDataModule, settings: ScreenSettings, wild: int) -> Iterator[str]:
    yield from (*data.dataset.notes, *data.notes)
    if wild:
        yield (
            f"Clipped {counted(wild, 'wild value')} of the response, except in the effect of a variable that explains "
            "them; clip_outliers turns that off."
        )
    if len(data.reserved):
        yield f"{len(data.reserved)} rows were reserved for the projection and not tested."
    if settings.n_factors == "auto" and data.factors.evident >= factor_limit(*data.dataset.candidates.shape):
        yield "The factor count is at its automatic limit. If the scree shows more, set n_factors."


def journalled(
    folder: FilePath | None, data: DiversifiedFactorDataModule, settings: ScreenSettings, job: Job
) -> SharedWork:
    """The job's work, kept in a journal in `folder` that is new or from an earlier run of the very same job."""
    journal, dataset, team = Journal(None if folder is None else Path(folder)), data.dataset, job.work.team
    if folder is not None:
        projection = None if data.projection is None else data.projection.cpu().numpy()
        parts = [dataset.candidates, data.source, projection, dataset.responses, dataset.covariates]
        parts += [dataset.clusters, dataset.absorbed, dataset.weights, dataset.events]
        groups, pairs = job.locate_sets(dataset.candidates)
        described = asdict(settings) | {"block_size": None, "the data": fingerprint(parts, team)}
        described["the groups or pairs"] = fingerprint([*(groups or {}).values(), pairs], team)
        described["your networks"] = job.learners.fingerprint(team)
        team.by_leader(lambda: journal.claim(described))
    return SharedWork(team, journal)
