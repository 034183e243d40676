"""Writing a run's files, logging it to Weights & Biases, and printing its summary."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from pytorch_lightning.loggers import WandbLogger

from nfs_lightning.cli.commands import DEMO_FILE, Plan
from nfs_lightning.cli.folder import RunFolder
from nfs_lightning.cli.request import Request
from nfs_lightning.pipelines.checkpoint import atomic_file
from nfs_lightning.reporting.pages import report_page
from nfs_lightning.reporting.results import Result
from nfs_lightning.reporting.spreadsheet import as_csv
from nfs_lightning.reporting.tracking import log_result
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


def publish(request: Request, plan: Plan, results: Sequence[Result], folder: RunFolder) -> None:
    rerun, output = request, request.settings(RunSettings)
    if plan.simulated is not None:
        _write(folder.path / DEMO_FILE, as_csv(plan.simulated.reset_index()))
        rerun = Request("screen", {"data": str(folder.path / DEMO_FILE), "target": ("y",), **request.values})
    files, images = {folder.path / "config.yaml": rerun.as_yaml().encode()}, [result.images() for result in results]
    for result, pictures, place in zip(results, images, folder.places, strict=True):
        files |= {place / f"{name}.csv": as_csv(table) for name, table in result.tables().items()}
        files[place / "report.html"] = report_page(result, pictures, rerun.shareable()).encode()

    folder.make_room([*files, *(place / name for place in folder.places for name in ("model.ckpt", "wandb"))])
    for path, content in files.items():
        _write(path, content)
    for result, pictures, place in zip(results, images, folder.places, strict=True):
        result.save(place / "model.ckpt")
        if output.wandb != "off":
            with _wandb_run(output, place, request.command, result) as logger:
                logger.log_hyperparams(rerun.shareable())
                log_result(logger, result, pictures)
    folder.close()

    summary = [*map(repr, results)]
    if plan.truth:
        summary += [_against_truth(results[0].selected, plan.truth), f"The data: {folder.path / DEMO_FILE}"]
    summary.append("\n".join(f"The report: {place / 'report.html'}" for place in folder.places))
    sys.stdout.write("\n\n".join(summary) + "\n")


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def _against_truth(selected: Sequence[object], truth: Sequence[str]) -> str:
    verdicts = pd.Series({name: "found" if name in selected else "missed" for name in truth})
    false = ", ".join(str(name) for name in selected if name not in truth) or "none"
    heading = f"The known answer: {len(truth)} variables matter, each named after the shape of its effect."
    return f"{heading}\n{verdicts.to_string()}\nFalse findings: {false}."


@contextmanager
def _wandb_run(settings: RunSettings, place: Path, command: str, result: Result) -> Iterator[WandbLogger]:
    """A logger whose run, logs and staged artifacts all lie in `place`/wandb. Retests share their screen's group."""
    inside = dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR"), str(place.absolute() / "wandb"))
    with _environment(inside | {"WANDB_ERROR_REPORTING": "false"}):
        import wandb

        try:
            with wandb.init(
                name=f"{command} {result.target}",
                dir=place.absolute(),
                project=settings.wandb_project,
                entity=settings.wandb_entity,
                mode="online" if settings.wandb == "online" else "offline",
                group=getattr(result, "run_id", None),
                job_type=command,
                settings=DISCREET,
            ) as run:
                run.define_metric("*", step_metric="trainer/global_step")
                yield WandbLogger(experiment=run)
                if settings.upload_checkpoint:
                    run.log_artifact(place / "model.ckpt", name=f"model-{run.id}", type="model")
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
