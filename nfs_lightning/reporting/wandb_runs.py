"""Opening a Weights & Biases run that stays in its folder and tells nothing about the machine."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pytorch_lightning.loggers import WandbLogger

from nfs_lightning.settings.run import RunSettings

DISCREET = {
    "silent": True,
    "console": "off",
    "host": "",
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
"""W&B settings that keep the console, the host, the repository and the installed packages out of a run."""


@contextmanager
def wandb_run(
    settings: RunSettings, place: Path, name: str, job_type: str, group: str | None = None
) -> Iterator[WandbLogger]:
    """A logger whose run, logs and staged artifacts all lie in `place`/wandb."""
    inside = dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR"), str(place.absolute() / "wandb"))
    with _environment(inside | {"WANDB_ERROR_REPORTING": "false"}):
        import wandb

        try:
            with wandb.init(
                name=name,
                dir=place.absolute(),
                project=settings.wandb_project,
                entity=settings.wandb_entity,
                mode="online" if settings.wandb == "online" else "offline",
                group=group,
                job_type=job_type,
                settings=DISCREET,
            ) as run:
                run.define_metric("*", step_metric="trainer/global_step")
                yield WandbLogger(experiment=run)
                if settings.wandb == "online":
                    print(f"Weights & Biases: {run.url}")
        except wandb.Error as error:
            raise OSError(f"The results are in {place}, but Weights & Biases failed: {error}") from error
        finally:
            wandb.teardown()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
