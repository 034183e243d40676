"""The screen: factors, then the trunk and the null pool, then every variable."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.screening.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.journal import open_journal
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.screen_result import ScreenResult
from nfs_lightning.screening.testing import Job, run_tests
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

FEW_VARIABLES, MOST_OTHERS, ROWS_PER_OTHER = 30, 200, 3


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
    job.locate_sets(dataset.candidates)  # a misspelt name should not wait for the results
    require(not (job.pairs and settings.quantile), "Pairs are tests of the mean: drop quantile.")
    wants_factors = projection is not None or unlabelled is not None or settings.reserved_rows > 0
    given_others = _given_others(dataset, settings, wants_factors)
    data = DiversifiedFactorDataModule(
        dataset,
        n_factors=0 if given_others else settings.n_factors,
        reserved_rows=settings.reserved_rows,
        unlabelled=unlabelled,
        projection=projection,
        seed=settings.seed,
        share=job.team,
    )
    for target in dataset.responses:
        dataset.usable_rows(target)
    job = replace(job, journal=open_journal(resume_dir, data, settings, job.team))
    results = {}
    for number, target in enumerate(dataset.responses):
        stage = f"target-{number}-"
        model, run_id = _model(data, target, settings, given_others, job, stage)
        results[target] = run_tests(model, dataset.candidates.take_rows(model.rows), job, run_id, stage)
    return results


def _given_others(dataset: Dataset, settings: ScreenSettings, wants_factors: bool) -> bool:
    """Whether to test each variable given all the others, because they are too few to estimate factors from."""
    n, d = dataset.candidates.shape
    if settings.given == "others":
        require(not wants_factors and settings.n_factors in ("auto", 0), "given='others' uses no factors.")
        require(
            d <= min(MOST_OTHERS, n / 2),
            f"given='others' takes at most {MOST_OTHERS} columns and half as many as rows, not {d} on {n} rows.",
        )
    few = d <= min(FEW_VARIABLES, n / ROWS_PER_OTHER) and settings.n_factors == "auto" and not wants_factors
    return settings.given == "others" or (settings.given == "auto" and few)


def _model(
    data: DiversifiedFactorDataModule,
    target: Hashable,
    settings: ScreenSettings,
    given_others: bool,
    job: Job,
    stage: str,
) -> tuple[ScreenModel, str]:
    """The model for `target` and the run's id, in every process: from the journal, or fitted by the leader."""
    team, name = job.team, f"{stage}model"
    saved = team.by_leader(lambda: job.journal.recall(name))
    if not saved:
        data, run_id = data.for_target(target), uuid4().hex[:8]
        if team.size == 1 and job.journal.folder is None:
            return ScreenModel.fit(data, settings, given_others), run_id

        def fit() -> list[dict[str, Any]]:
            return [
                job.journal.store(
                    name, {"model": ScreenModel.fit(data, settings, given_others).state(), "run_id": run_id}
                )
            ]

        saved = team.by_leader(fit)
    return ScreenModel.from_state(saved[0]["model"], team.device), saved[0]["run_id"]
