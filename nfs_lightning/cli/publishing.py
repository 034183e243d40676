"""Writing a run's files, logging it to Weights & Biases, and printing its summary."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nfs_lightning.cli.commands import DEMO_FILE, Plan
from nfs_lightning.cli.folder import RunFolder
from nfs_lightning.cli.request import Request
from nfs_lightning.reporting.pages import report_page
from nfs_lightning.reporting.results import Result
from nfs_lightning.reporting.spreadsheet import as_csv
from nfs_lightning.reporting.tracking import log_result
from nfs_lightning.reporting.wandb_runs import wandb_run
from nfs_lightning.runtime.checkpoint import atomic_file
from nfs_lightning.settings.run import RunSettings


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
            group = getattr(result, "run_id", None)  # retests share their screen's
            with wandb_run(output, place, f"{request.command} {result.target}", request.command, group) as logger:
                logger.log_hyperparams(rerun.shareable())
                log_result(logger, result, pictures)
                if output.upload_checkpoint:
                    logger.experiment.log_artifact(place / "model.ckpt", name=f"model-{logger.version}", type="model")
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
