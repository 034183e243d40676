"""The screen, step by step."""

from collections.abc import Hashable, Iterator
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import counted
from nfs_lightning.inference.autoregression import are_random_walks, are_serial
from nfs_lightning.runtime.blocks import Share, standardise
from nfs_lightning.runtime.checkpoint import State, plain
from nfs_lightning.runtime.journal import Journal, fingerprint
from nfs_lightning.screening import saving
from nfs_lightning.screening.background import Kinship
from nfs_lightning.screening.calibration import sample_size
from nfs_lightning.screening.components import Panel
from nfs_lightning.screening.conditioning import Kin
from nfs_lightning.screening.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.factor_count import factor_limit
from nfs_lightning.screening.families import families_of
from nfs_lightning.screening.given import Given, choose_given
from nfs_lightning.screening.higher_order import check_partners
from nfs_lightning.screening.model import Origin, ScreenModel
from nfs_lightning.screening.reference import Reference, facts_of
from nfs_lightning.screening.screen_result import ScreenResult
from nfs_lightning.screening.sweep import Job, test_columns
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

SAMPLED_CELLS, FEWEST_SAMPLED = 2**22, 2048


def run_screen(
    dataset: Dataset,
    settings: ScreenSettings,
    job: Job,
    *,
    projection: Any = None,
    unlabelled: Any = None,
    resume_dir: Path | None = None,
) -> dict[Hashable, ScreenResult]:
    """Screen the candidates for each response. With `resume_dir`, keep finished work there and continue from it."""
    job.check(dataset.candidates, settings)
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
        background=settings.background != "never",
        share=job.team,
    )
    job, results = replace(job, journal=_journal(resume_dir, data, settings, job)), {}
    for number, target in enumerate(dataset.responses):
        stage = f"target-{number}-"
        model = _shared_model(data, target, given, settings, job, f"{stage}model")
        results[target] = test_columns(model, dataset.candidates.take_rows(model.origin.rows), job, stage)
    return results


def fit_model(data: DiversifiedFactorDataModule, given: Given, settings: ScreenSettings) -> ScreenModel:
    """Everything that all the variables' tests share, for the module's target."""
    # 1. The factors and the covariates. They never see the response.
    design = given.design(data.design, data.candidates)
    check_partners(design, settings)
    if settings.stepwise:
        design = replace(design, sharpened=data.sharpened_factors())

    # 2. Whether the rows are a time series, from a sample of the columns.
    places = data.factors.representative(sample_size(len(data.rows)))
    sample = torch.tensor(data.candidates.read(places).T, device=design.response.device)
    design = replace(design, serial=_is_time_series(data.design, sample, settings))

    # 3. For the mean, or each quantile: the trunk, the model of the noise, and the calibration.
    families, background = families_of(design, settings), _background(data, settings)
    references = [Reference.fit(design, family, given, settings, sample, background) for family in families]

    facts = facts_of(references)
    notes = tuple(_notes(data, settings, int((families[0].clipped != design.response).sum())))
    return ScreenModel(settings, data.target, _origin(data), design, given, references, facts, notes, uuid4().hex[:8])


def _is_time_series(design: Design, sample: Tensor, settings: ScreenSettings) -> bool:
    if design.clusters is not None or settings.serial != "auto":
        return design.clusters is None and settings.serial == "always"
    values, response = standardise(sample).values, standardise(design.response[None]).values[0]
    own_parts = design.linear_projector.residuals(values)
    require(
        not are_random_walks(values, own_parts, response),
        "The response and most variables wander like random walks, which gives spurious findings: screen their "
        "differences or growth rates, or set serial to always to go on regardless.",
    )
    return are_serial(own_parts, response, design.linear_projector.own_autocorrelation())


def _background(data: DiversifiedFactorDataModule, settings: ScreenSettings) -> Kin | None:
    """With no factors the user asks for plain associations, so a background is looked for only if it is forced."""
    always = settings.background == "always"
    is_plain = data.has_plain_rows and settings.serial != "always"
    require(is_plain or not always, "A background cannot go with clusters, fixed effects, weights or serial='always'.")
    if settings.background == "never" or not (always or (data.allows_background and data.design.n_factors)):
        return None
    places = data.factors.representative(max(SAMPLED_CELLS // len(data.rows), FEWEST_SAMPLED))
    kinship = cache(lambda: Kinship.of(Panel(data.candidates, Share(data.share.device)), data.factors.folds))
    return Kin(None if always else data.candidates.take_columns(np.sort(places)), kinship)


def _origin(data: DiversifiedFactorDataModule) -> Origin:
    dataset, factors = data.dataset, data.factors
    known = pd.concat([dataset.responses, dataset.covariates], axis=1)
    arrays = factors.projection.cpu(), factors.sketches.cpu(), factors.scree.cpu()
    ids, names = plain(dataset.candidates.ids), dataset.candidates.names
    return Origin(
        ids, dataset.candidates.stored_rows, data.rows, known.loc[:, ~known.columns.duplicated()], names, *arrays
    )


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


def _journal(folder: Path | None, data: DiversifiedFactorDataModule, settings: ScreenSettings, job: Job) -> Journal:
    """The journal in `folder`, new or from an earlier run of the very same job."""
    journal, dataset = Journal(folder), data.dataset
    if folder is not None:
        projection = None if data.projection is None else data.projection.cpu().numpy()
        parts = [dataset.candidates, data.source, projection, dataset.responses, dataset.covariates]
        parts += [dataset.clusters, dataset.absorbed, dataset.weights]
        described = asdict(settings) | {"block_size": None, "the data": fingerprint(parts, job.team)}
        job.team.by_leader(lambda: journal.claim(described))
    return journal


def _shared_model(
    data: DiversifiedFactorDataModule, target: Hashable, given: Given, settings: ScreenSettings, job: Job, name: str
) -> ScreenModel:
    """The model for `target`, in every process: from the journal, or fitted by the leader."""
    team = job.team
    saved = team.by_leader(lambda: job.journal.recall(name))
    if not saved:
        data = data.for_target(target)
        if team.size == 1 and job.journal.folder is None:
            return fit_model(data, given, settings)

        def fit() -> list[State]:
            return [job.journal.store(name, saving.model_state(fit_model(data, given, settings)))]

        saved = team.by_leader(fit)
    return saving.restore_model(saved[0], team.device)
