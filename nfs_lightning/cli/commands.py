"""The course of every command: read its files, claim a folder, call the API, and publish the results."""

import os
import sys
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import nfs_lightning as nfs
from nfs_lightning.cli.arguments import Request
from nfs_lightning.cli.folder import RunFolder, claimed_folder
from nfs_lightning.cli.predicting import predict
from nfs_lightning.data.groups import read_groups, split_pair
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings
from nfs_lightning.settings.run import DesignSettings, DeviceSettings, RetestSettings, RunSettings, SetSettings
from nfs_lightning.settings.screen import ScreenSettings
from nfs_lightning.settings.select import SelectSettings

if TYPE_CHECKING:
    from nfs_lightning.reporting.results import Result
    from nfs_lightning.runtime.sharding import Team

DEMO_EFFECTS = ("linear", "quadratic", "threshold", "wave", "saturating", "interaction")
DEMO_FILE = "demo_data.csv"


@dataclass(frozen=True)
class Call:
    """A call of the API, with its files read and checked."""

    function: str
    arguments: dict[str, Any]
    targets: Sequence[Hashable] = ()
    simulated: pd.DataFrame | None = None
    truth: Sequence[str] = ()
    """The demo's data, and the variables that matter in it."""


def screen(request: Request) -> Call:
    design, reading = request.settings(DesignSettings), request.settings(ReadingSettings)
    dataset = as_dataset(request.values["data"], reading=reading)
    arguments = {"X": dataset, **_sets(request, dataset.candidates.names), **request.keywords(ScreenSettings)}
    if design.projection:
        arguments["projection"] = read_table(design.projection)
    if design.unlabelled:
        layout = ReadingSettings(transpose=reading.transpose, na_values=reading.na_values, decimal=reading.decimal)
        arguments["unlabelled"] = read_columns(design.unlabelled, layout)[0]
    return Call("screen", arguments, list(dataset.responses))


def demo(request: Request) -> Call:
    simulation = nfs.simulate_factor_data(800, 500, effects=DEMO_EFFECTS, strength=0.6)
    columns = simulation.X.sample(frac=1, axis=1, random_state=0)
    table = pd.concat([simulation.y, columns], axis=1).round(3).rename("s{}".format).rename_axis("id")
    arguments = {"X": table, "y": "y", **request.keywords(ScreenSettings)}
    return Call("screen", arguments, simulated=table, truth=simulation.active)


def retest(request: Request) -> Call:
    checkpoint = Path(request.values["checkpoint"]).expanduser()
    require(checkpoint.is_file(), f"There is no checkpoint file at {checkpoint}.")
    columns, notes = read_columns(request.values["data"], request.settings(ReadingSettings))
    options = _sets(request, columns.names) | request.keywords(RetestSettings)
    return Call("retest", {"checkpoint": checkpoint, "X": columns, "notes": notes, **options})


def select(request: Request) -> Call:
    dataset = as_dataset(request.values["data"], reading=request.settings(ReadingSettings))
    return Call("select", {"X": dataset, **request.keywords(SelectSettings)}, list(dataset.responses))


def run(request: Request) -> str:
    """Carry out the request, and return what this process should print."""
    if request.command == "predict":
        return predict(request)
    call = {"demo": demo, "screen": screen, "retest": retest, "select": select}[request.command](request)
    where = request.settings(DeviceSettings)
    with ExitStack() as until_the_end:
        claim = cache(lambda: until_the_end.enter_context(claimed_folder(request, call.targets)))
        if where.devices == where.num_nodes == 1:
            launched = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
            require(launched == 1, f"torchrun started {launched} processes: give --devices and --num-nodes to match.")
            claim()  # a refusal need not wait for PyTorch
        from nfs_lightning.runtime.sharding import launch

        def job(team: "Team") -> str:
            try:
                folder = team.by_leader(claim)
                results = _results(call, folder, team)
            except (InputError, OSError):
                if team.leads:
                    raise
            if not team.leads:  # the leader has the same results, or the same error
                return ""
            _publish(call, results, folder)
            return _summary(call, results, folder)

        return launch(job, where)


def _sets(request: Request, names: pd.Index) -> dict[str, Any]:
    sets = request.settings(SetSettings)
    groups = read_groups(sets.groups) if sets.groups else None
    return {"groups": groups, "pairs": [split_pair(pair, names) for pair in sets.pairs]}


def _results(call: Call, folder: RunFolder, team: "Team") -> list["Result"]:
    """A result for each target. With --overwrite, a journal that is damaged or is another job's gives way."""
    from nfs_lightning.runtime.journal import ChangedJobError

    options = folder.request.keywords(DeviceSettings) | {"progress": sys.stderr.isatty()}
    if call.function == "screen":
        options["resume_dir"] = folder.journal
    work = partial(getattr(nfs, call.function), **call.arguments, **options)
    try:
        found = work()
    except InputError as error:
        if not isinstance(error, ChangedJobError) and folder.journal.name not in str(error):
            raise
        require(folder.request.values["overwrite"], f"{error} --overwrite starts afresh.")
        team.by_leader(folder.start_afresh)
        if team.leads:
            print("It is damaged, or its data or settings have changed, so it starts afresh.", file=sys.stderr)
        found = work()
    return list(found.values()) if isinstance(found, dict) else [found]


def _publish(call: Call, results: Sequence["Result"], folder: RunFolder) -> None:
    """Write the run's files, and log it to Weights & Biases."""
    from nfs_lightning.reporting.pages import report_page
    from nfs_lightning.reporting.spreadsheet import as_csv
    from nfs_lightning.reporting.tracking import log_result
    from nfs_lightning.reporting.wandb_runs import wandb_run
    from nfs_lightning.runtime.checkpoint import atomic_file

    def draft(name: Path | str, content: bytes) -> None:
        with atomic_file(folder.drafts / name) as file:
            file.write(content)

    request = rerun = folder.request
    if call.simulated is not None:
        draft(DEMO_FILE, as_csv(call.simulated.reset_index()))
        rerun = Request("screen", {"data": str(folder.path / DEMO_FILE), "target": ("y",), **request.values})
    draft("config.yaml", rerun.as_yaml().encode())
    parts = [(result, result.images(), place) for result, place in zip(results, folder.places, strict=True)]
    for result, images, place in parts:
        for name, table in result.tables().items():
            draft(place / f"{name}.csv", as_csv(table))
        draft(place / "report.html", report_page(result, images, rerun.shareable()).encode())
        result.save(folder.drafts / place / "model.ckpt")
    folder.adopt_drafts()

    output = request.settings(RunSettings)
    for number, (result, images, place) in enumerate(parts if output.makes_wandb_runs else ()):
        title, group = f"{request.command} {result.target}", getattr(result, "run_id", None)  # shared with retests
        with wandb_run(output, folder.path / place, title, request.command, group, number) as logger:
            logger.log_hyperparams(rerun.shareable())
            log_result(logger, result, images)
            if output.upload_checkpoint:
                checkpoint = folder.path / place / "model.ckpt"
                logger.experiment.log_artifact(checkpoint, name=f"model-{logger.version}", type="model")


def _summary(call: Call, results: Sequence["Result"], folder: RunFolder) -> str:
    paragraphs = [*map(repr, results)]
    if call.truth:
        selected = results[0].selected
        verdicts = pd.Series({name: "found" if name in selected else "missed" for name in call.truth})
        false = ", ".join(str(name) for name in selected if name not in call.truth) or "none"
        heading = f"The known answer: {len(call.truth)} variables matter, each named after the shape of its effect."
        paragraphs.append(f"{heading}\n{verdicts.to_string()}\nFalse findings: {false}.")
        paragraphs.append(f"The data: {folder.path / DEMO_FILE}")
    paragraphs.append("\n".join(f"The report: {folder.path / place / 'report.html'}" for place in folder.places))
    return "\n\n".join(paragraphs) + "\n"
