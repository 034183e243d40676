"""The course of every command: check the input, claim a folder, do the work, and publish it."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nfs_lightning.cli.commands import PLANNERS, Plan
from nfs_lightning.cli.folder import RunFolder
from nfs_lightning.cli.request import Request
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.run import DeviceSettings, RunSettings

if TYPE_CHECKING:
    from nfs_lightning.reporting.results import Result
    from nfs_lightning.runtime.sharding import Team


def run(request: Request) -> None:
    output, where = request.settings(RunSettings), request.settings(DeviceSettings)
    plan = PLANNERS[request.command](request)
    if where.devices == where.num_nodes == 1:
        launched = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
        require(launched == 1, f"torchrun started {launched} processes: give --devices and --num-nodes to match.")
        RunFolder.choose(request, plan.targets)  # a refusal need not wait for PyTorch
    from nfs_lightning.cli.publishing import publish
    from nfs_lightning.runtime.sharding import launch

    def job(team: "Team") -> None:
        try:
            folder, resumed = team.by_leader(lambda: _claim(request, plan))
            results = _work(plan, team, folder, resumed, output.overwrite)
        except InputError:
            if team.leads:
                raise
            return  # the leader has the same error, and reports it
        if team.leads:
            publish(request, plan, results, folder)

    launch(job, where)


def _claim(request: Request, plan: Plan) -> tuple[RunFolder, bool]:
    """The run's folder, and whether it holds work to continue from."""
    folder = RunFolder.choose(request, plan.targets)
    folder.journal.mkdir(parents=True, exist_ok=True)
    if resumed := folder.has_progress:
        print(f"Resuming the unfinished run in {folder.path}.", file=sys.stderr)
    return folder, resumed


def _work(plan: Plan, team: "Team", folder: RunFolder, resumed: bool, overwrite: bool) -> Sequence["Result"]:
    from nfs_lightning.reporting.progress import progress_bar
    from nfs_lightning.screening.journal import ChangedJobError
    from nfs_lightning.screening.testing import Job

    try:
        with progress_bar(team.leads and sys.stderr.isatty()) as advance:
            return plan.work(Job(team, progress=advance), folder.journal)
    except ChangedJobError as error:
        if not overwrite:
            raise InputError(f"{error} --overwrite starts afresh.") from error
        team.by_leader(folder.abandon)
        if team.leads:
            print("Its data or settings have changed, so it starts afresh.", file=sys.stderr)
        return _work(plan, team, folder, resumed=False, overwrite=False)
    except InputError:
        if team.leads and not resumed:
            folder.abandon()
        raise
    except (KeyboardInterrupt, SystemExit):
        if team.leads and folder.has_progress:
            print("Stopped. The same command continues from here.", file=sys.stderr)
        elif team.leads:
            folder.abandon()
        raise
