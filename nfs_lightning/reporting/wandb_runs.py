"""Opening a Weights & Biases run that stays in its folder and tells nothing about the machine."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from nfs_lightning.settings.run import RunSettings

DISCREET: dict[str, Any] = {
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
    settings: RunSettings, place: Path, name: str, job_type: str, group: str | None = None, number: int = 0
) -> Iterator[WandbLogger]:
    """A logger whose run, logs and staged artifacts all lie in `place`/wandb. `number` counts a job's runs."""
    root = place.absolute()
    variables = dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR"), str(root / "wandb"))
    if number and "WANDB_RUN_ID" in os.environ:  # a sweep gives the whole process one id, and ignores init's
        variables["WANDB_RUN_ID"] = f"{os.environ['WANDB_RUN_ID']}-{number}"
    if "WANDB_SWEEP_PARAM_PATH" in os.environ:
        variables["WANDB_SWEEP_PARAM_PATH"] = str(Path(os.environ["WANDB_SWEEP_PARAM_PATH"]).absolute())
    mode = settings.wandb if settings.makes_wandb_runs else "disabled"
    with _environment(variables | {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": mode}):
        import wandb

        try:
            wandb.setup(wandb.Settings(**DISCREET))
            (root / "wandb").mkdir(exist_ok=True)
            with chdir(root / "wandb"):  # init would add any config-defaults.yaml in the working folder to the run
                run = wandb.init(
                    name=name,
                    dir=root,
                    project=settings.project,
                    entity=settings.wandb_entity,
                    group=group,
                    job_type=job_type,
                )
            if mode == "online":
                print(f"Weights & Biases: {run.url}", file=sys.stderr)
            exit_code = 1
            try:  # `with run` would print the traceback of any error
                run.define_metric("*", step_metric="trainer/global_step")
                yield WandbLogger(experiment=run)
                exit_code = 0
            finally:
                run.finish(exit_code)
        finally:
            wandb.teardown()


def wandb_errors() -> tuple[type[Exception], ...]:
    """The ways in which a run can fail."""
    import wandb

    return wandb.Error, OSError


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
