"""The course of every command: read its files, claim a folder, call the API, and publish the results."""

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
from nfs_lightning.cli.stability import default_subsamples
from nfs_lightning.data.files.groups import read_groups, split_pair
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.errors import InputError
from nfs_lightning.reporting.spreadsheet import as_csv
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings
from nfs_lightning.settings.run import (
    DesignSettings,
    DeviceSettings,
    ResponseSettings,
    RetestSettings,
    SetSettings,
    started_processes,
)
from nfs_lightning.settings.screen import ManySettings, ScreenSettings, is_import_path
from nfs_lightning.settings.select import SelectSettings

if TYPE_CHECKING:
    from nfs_lightning.reporting.results import Result
    from nfs_lightning.runtime.sharding import Team

DEMO_EFFECTS = ("linear", "quadratic", "threshold", "wave", "saturating", "interaction")
DEMO_FILE = "demo_data.csv"
SHARED_WITH_UNLABELLED = ("transpose", "layer", "na_values", "decimal", "thousands")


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
        layout = ReadingSettings(**{name: getattr(reading, name) for name in SHARED_WITH_UNLABELLED})
        arguments["unlabelled"] = read_columns(design.unlabelled, layout)[0]
    return Call("screen", arguments, list(dataset.responses))


def screen_many(request: Request) -> Call:
    dataset = as_dataset(request.values["data"], reading=request.settings(ReadingSettings))
    return Call("screen_many", {"X": dataset, **request.keywords(ManySettings), **request.keywords(ResponseSettings)})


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
    chosen, keywords = request.settings(SelectSettings), request.keywords(SelectSettings)
    if chosen.subsamples == SelectSettings.subsamples:
        keywords["subsamples"] = default_subsamples(dataset, chosen)
    return Call("select", {"X": dataset, **keywords}, list(dataset.responses))


def run(request: Request) -> str:
    """Carry out the request, and return what this process should print."""
    if request.command == "predict":
        return predict(request)
    readers = {"demo": demo, "screen": screen, "screen-many": screen_many, "retest": retest, "select": select}
    call = readers[request.command](request)
    where = request.settings(DeviceSettings)
    if any(is_import_path(request.values.get(part)) for part in ("trunk", "head")):
        sys.path.append(str(Path.cwd()))  # as under python -m
    with ExitStack() as until_the_end:
        claim = cache(lambda: until_the_end.enter_context(claimed_folder(request, call.targets)))
        if where.devices == where.num_nodes == 1:
            launcher, started = started_processes()
            is_one_job = launcher == "torchrun" and started > 1
            require(not is_one_job, f"torchrun started {started} processes: give --devices and --num-nodes to match.")
            claim()  # a refusal need not wait for PyTorch
        from nfs_lightning.runtime.sharding import launch

        def job(team: "Team") -> str:
            try:
                folder = team.by_leader(claim)
                results = _published(call, folder, team) if team.leads else _results(call, folder, team)
            except (InputError, OSError):
                if team.leads:
                    raise
            if not team.leads:  # the leader has the same results, or the same error
                return ""
            return _summary(call, results, folder)

        return launch(job, where)


def _sets(request: Request, names: pd.Index) -> dict[str, Any]:
    sets = request.settings(SetSettings)
    groups = read_groups(sets.groups) if sets.groups else None
    return {"groups": groups, "pairs": [split_pair(pair, names) for pair in sets.pairs]}


def _published(call: Call, folder: RunFolder, team: "Team") -> list["Result"]:
    from nfs_lightning.cli.publishing import Publisher

    rerun = folder.request
    if call.simulated is not None:
        rerun = Request("screen", {"data": str(folder.path / DEMO_FILE), "target": ("y",), **rerun.values})
    publisher = Publisher(folder, rerun)
    with publisher.publishing():
        results = _results(call, folder, team, publisher)
        if call.simulated is not None:
            publisher.draft(DEMO_FILE, as_csv(call.simulated.reset_index()))
    return results


def _results(call: Call, folder: RunFolder, team: "Team", logger: Any = None) -> list["Result"]:
    """A result for each target. With --overwrite, a journal that is damaged or is another job's gives way."""
    from nfs_lightning.runtime.journal import UnusableJournalError

    options = folder.request.keywords(DeviceSettings) | {"progress": sys.stderr.isatty(), "logger": logger}
    if call.function.startswith("screen"):
        options["resume_dir"] = folder.journal
    work = partial(getattr(nfs, call.function), **call.arguments, **options)
    try:
        found = work()
    except UnusableJournalError as error:
        require(folder.request.values["overwrite"], f"{error} --overwrite starts afresh.")
        team.by_leader(folder.start_afresh)
        if team.leads:
            print("It is damaged, or its data or settings have changed, so it starts afresh.", file=sys.stderr)
        if logger:
            logger.start_afresh()
        found = work()
    return list(found.values()) if isinstance(found, dict) else [found]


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
