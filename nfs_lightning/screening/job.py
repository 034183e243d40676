"""A Job: what a screen is given besides its data and settings, and how its work is shown."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pytorch_lightning as pl

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.multiplicity import adjust, inflation
from nfs_lightning.reporting.dashboard import Dashboard
from nfs_lightning.reporting.progress import Progress
from nfs_lightning.runtime.shared_work import SharedWork
from nfs_lightning.screening import sets
from nfs_lightning.screening.ensemble_net import EnsembleNet
from nfs_lightning.screening.learners import Learners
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
