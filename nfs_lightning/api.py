"""The functions that users call."""

import os
from pathlib import Path
from typing import Any

from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.pipelines import screening, selection
from nfs_lightning.pipelines.checkpoint import load_checkpoint
from nfs_lightning.pipelines.retest import run_retest
from nfs_lightning.pipelines.screen import run_screen
from nfs_lightning.pipelines.screening import Screening
from nfs_lightning.pipelines.select import run_select
from nfs_lightning.pipelines.selection import Selection
from nfs_lightning.pipelines.sharding import Team, launch, lone_device
from nfs_lightning.pipelines.testing import Job
from nfs_lightning.settings.devices import DeviceSettings
from nfs_lightning.settings.screen import ScreenSettings
from nfs_lightning.settings.select import SelectSettings


def screen(
    X: Any,
    y: Any = None,
    *,
    condition_on: Any = None,
    cluster: Any = None,
    groups: Any = None,
    pairs: Any = (),
    projection: Any = None,
    unlabelled: Any = None,
    accelerator: Any = "auto",
    devices: int = 1,
    num_nodes: int = 1,
    resume_dir: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Test whether each column of `X` adds anything to the latent factors in explaining `y`."""
    chosen = ScreenSettings.from_keywords(settings)
    dataset = as_dataset(X, y, condition_on=condition_on, cluster=cluster)
    folder = None if resume_dir is None else Path(resume_dir)

    def work(team: Team) -> Any:
        job = Job(team, groups, pairs)
        return run_screen(dataset, chosen, job, projection=projection, unlabelled=unlabelled, resume_dir=folder)

    results = launch(work, DeviceSettings(accelerator, devices, num_nodes))
    return results if len(results) > 1 else next(iter(results.values()))


def retest(checkpoint: Any, X: Any, *, groups: Any = None, pairs: Any = (), accelerator: Any = "auto") -> Screening:
    """Test new columns against a saved screen."""

    def work(team: Team) -> Screening:
        earlier = load_checkpoint(checkpoint, {screening.KIND: lambda state: Screening.from_state(state, team.device)})
        return run_retest(earlier, as_columns(X), Job(team, groups, pairs))

    return launch(work, DeviceSettings(accelerator))


def select(X: Any, y: Any = None, *, condition_on: Any = None, accelerator: Any = "auto", **settings: Any) -> Selection:
    """Choose a short linear model for a quantile of `y`."""
    dataset = as_dataset(X, y, condition_on=condition_on)
    device = lone_device(DeviceSettings(accelerator))
    return run_select(dataset, dataset.responses.columns[0], SelectSettings.from_keywords(settings), device)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved result."""
    restorers: Any = {screening.KIND: Screening.from_state, selection.KIND: Selection.from_state}
    return load_checkpoint(path, restorers)
