"""A Job: what a screen is given besides its data and settings, and how its work is shown."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self
from uuid import uuid4

import numpy as np
import pytorch_lightning as pl

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.multiplicity import adjust, inflation
from nfs_lightning.reporting.dashboard import Dashboard
from nfs_lightning.reporting.progress import Progress
from nfs_lightning.runtime.quiet_trainer import QuietTrainer
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.runtime.shared_work import SharedWork
from nfs_lightning.screening.follow_ups import sets
from nfs_lightning.screening.learning.ensemble_net import EnsembleNet
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

UPDATES = 100


@dataclass(frozen=True)
class Job:
    work: SharedWork = field(default_factory=SharedWork)
    learners: Learners = field(default_factory=Learners)
    groups: Mapping[Hashable, Iterable[Hashable]] | None = None
    pairs: Sequence[Sequence[Hashable]] = ()
    progress: Progress | None = None
    dashboard: Dashboard = field(default_factory=Dashboard)

    def shown(self, team: Team, progress: Progress | None, dashboard: Dashboard) -> Self:
        """The job as one process of a `team` does it, with its progress and training curves on show."""
        trainer = QuietTrainer([*self.learners.trainer.callbacks, LiveCurves(dashboard)])
        learners = replace(self.learners, trainer=trainer)
        return replace(self, work=SharedWork(team), learners=learners, progress=progress, dashboard=dashboard)

    def begin(self, title: Hashable) -> str:
        """Open a run on the dashboard, and return its id, which a job keeps when it is resumed."""
        run_id = self.work.once("id", lambda: {"id": uuid4().hex[:8]})["id"]
        self.dashboard.begin(title, run_id)
        return run_id

    def advance(self, items: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(done, total)
        self.dashboard.progress(items, done, self.work.team.device)

    def check(self, columns: Columns, settings: ScreenSettings) -> None:
        """A misspelt name should not wait for the results."""
        self.locate_sets(columns)
        require(not (self.pairs and settings.quantile), "Pairs are tests of the mean: drop quantile.")

    def locate_sets(self, columns: Columns) -> tuple[dict[Hashable, np.ndarray] | None, np.ndarray]:
        groups = None if self.groups is None else sets.locate_groups(self.groups, columns.names)
        return groups, sets.locate_pairs(self.pairs, columns)


class LiveCurves(pl.Callback):
    def __init__(self, dashboard: Dashboard) -> None:
        self.dashboard = dashboard

    def on_train_epoch_end(self, trainer: pl.Trainer, net: pl.LightningModule) -> None:
        assert isinstance(net, EnsembleNet)
        self.dashboard.curves(net.latest_points())


class Tally:
    """Shows how far a sweep over `total` variables has come, and what it has found among those that it is told of."""

    def __init__(self, job: Job, settings: ScreenSettings, total: int) -> None:
        self.job, self.settings, self.total, self.shown = job, settings, total, -1
        self.p_values: list[np.ndarray] = []
        job.dashboard.progress("variables", 0, job.work.team.device)

    def add(self, done: int, p_values: np.ndarray) -> None:
        job, settings = self.job, self.settings
        if job.progress:
            job.progress(done, self.total)
        self.p_values.append(p_values[np.isfinite(p_values)])
        if job.dashboard.is_live and (update := UPDATES * done // self.total) > self.shown:
            self.shown, seen = update, np.concatenate(self.p_values)
            q_values = adjust(seen, settings.correction, self.total)
            figures = {"findings": int((q_values <= settings.fdr).sum()), "inflation": inflation(seen)}
            job.dashboard.progress("variables", done, job.work.team.device, **figures)
