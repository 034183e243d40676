"""Each command reads and checks its input here, and returns the work that is left, which needs PyTorch."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nfs_lightning.cli.request import Request
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.groups import read_groups, split_pair
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.data.reading import read_columns, read_table
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.reading import ReadingSettings
from nfs_lightning.settings.run import DesignSettings, RetestSettings, SetSettings
from nfs_lightning.settings.screen import ScreenSettings
from nfs_lightning.settings.select import SelectSettings

if TYPE_CHECKING:
    from nfs_lightning.reporting.results import Result
    from nfs_lightning.screening.testing import Job

DEMO_EFFECTS = ("linear", "quadratic", "threshold", "wave", "saturating", "interaction")
DEMO_FILE = "demo_data.csv"


@dataclass(frozen=True)
class Plan:
    work: Callable[["Job", Path], Sequence["Result"]]
    """From a Job and a journal's folder to a result for each target."""
    targets: Sequence[Hashable] = ()
    simulated: pd.DataFrame | None = None
    truth: Sequence[str] = ()
    """The demo's data, and the variables that matter in it."""


def screen(request: Request) -> Plan:
    settings, design = request.settings(ScreenSettings), request.settings(DesignSettings)
    reading = request.settings(ReadingSettings)
    dataset = as_dataset(request.values["data"], cluster=design.cluster, reading=reading)
    inputs = {}
    if design.projection:
        inputs["projection"] = read_table(design.projection)
    if design.unlabelled:
        layout = ReadingSettings(transpose=reading.transpose, na_values=reading.na_values, decimal=reading.decimal)
        inputs["unlabelled"] = read_columns(design.unlabelled, layout)[0]
    return _screening(dataset, settings, _sets(request, dataset.candidates.names), inputs)


def demo(request: Request) -> Plan:
    from nfs_lightning.data.simulators import simulate_factor_data

    simulation = simulate_factor_data(800, 500, effects=DEMO_EFFECTS, strength=0.6)
    columns = simulation.X.sample(frac=1, axis=1, random_state=0)
    table = pd.concat([simulation.y, columns], axis=1).round(3).rename("s{}".format).rename_axis("id")
    plan = _screening(as_dataset(table, "y"), request.settings(ScreenSettings), {}, {})
    return replace(plan, simulated=table, truth=simulation.active)


def retest(request: Request) -> Plan:
    checkpoint = Path(request.values["checkpoint"]).expanduser()
    require(checkpoint.is_file(), f"There is no checkpoint file at {checkpoint}.")
    columns, notes = read_columns(request.values["data"], request.settings(ReadingSettings))
    sets = _sets(request, columns.names)

    def work(job: "Job", journal: Path) -> list["Result"]:
        from nfs_lightning.api import earlier_screen
        from nfs_lightning.screening.retest import run_retest

        earlier = earlier_screen(checkpoint, job.team)
        later = run_retest(earlier, columns, replace(job, **sets), tuple(n for n in notes if n not in earlier.notes))
        return [earlier.join(later) if request.settings(RetestSettings).join else (later)]

    return Plan(work)


def select(request: Request) -> Plan:
    settings = request.settings(SelectSettings)
    dataset = as_dataset(request.values["data"], reading=request.settings(ReadingSettings))
    targets = list(dataset.responses)

    def work(job: "Job", journal: Path) -> list["Result"]:
        from nfs_lightning.selection.method import run_select

        return [(run_select(dataset, name, settings, job.team.device, job.progress)) for name in targets]

    return Plan(work, targets)


PLANNERS = {planner.__name__: planner for planner in (demo, screen, retest, select)}


def _screening(dataset: Dataset, settings: ScreenSettings, sets: dict[str, Any], inputs: dict[str, Any]) -> Plan:
    def work(job: "Job", journal: Path) -> list["Result"]:
        from nfs_lightning.screening.method import run_screen

        found = run_screen(dataset, settings, replace(job, **sets), resume_dir=journal, **inputs)
        return list(found.values())

    return Plan(work, list(dataset.responses))


def _sets(request: Request, names: pd.Index) -> dict[str, Any]:
    sets = request.settings(SetSettings)
    groups = read_groups(sets.groups) if sets.groups else None
    return {"groups": groups, "pairs": [split_pair(pair, names) for pair in sets.pairs]}
