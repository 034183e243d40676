"""Testing new variables against a saved screen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dates import as_dates
from nfs_lightning.data.forecast import mismatched_rows
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.blocks import block_size, read_block, split
from nfs_lightning.screening import saving
from nfs_lightning.screening.factors.diversified import segment_of_rows, sketch
from nfs_lightning.screening.families.family_choice import families_of
from nfs_lightning.screening.job import Job
from nfs_lightning.screening.learning.ensembles import layout_of
from nfs_lightning.screening.method import calibrated
from nfs_lightning.screening.model import Origin, ScreenModel
from nfs_lightning.screening.null_model import null_model
from nfs_lightning.screening.paper.calibration import Calibration
from nfs_lightning.screening.presentation.screen_result import ScreenResult
from nfs_lightning.screening.reference import Reference
from nfs_lightning.screening.sweep import follow_up, sweep
from nfs_lightning.settings.declaration import require

SKETCHES_CHECKED = 256
REMEDY = "Put them in the same order, or give both an id column."


def run_retest(earlier: ScreenResult, columns: Columns, job: Job, notes: tuple[str, ...] = ()) -> ScreenResult:
    """Test `columns` as the `earlier` screen tested its own. The response and covariates among them are skipped."""
    state, origin = saving.model_state(earlier.model), earlier.model.origin
    are_unnamed = columns.names.equals(pd.RangeIndex(len(columns.names)))
    columns, row_notes = new_columns(origin, columns)
    if are_unnamed:
        # Positions are no names: the third new column is not the third old one, so the old ones are told apart.
        state["design"]["owners"] = tuple(
            None if name is None else f"earlier {name}" for name in state["design"]["owners"]
        )
        state["signals"] = {f"earlier {name}": values for name, values in state["signals"].items()}
    job.check(columns, earlier.settings)
    model, columns = saving.restore_model(state, job.work.team.device), columns.take_rows(origin.rows)
    _check_head(model, job)
    job.dashboard.begin(model.target, model.run_id)
    model = replace(model, references=[reference.using(job.learners) for reference in model.references])
    model = model if model.references else _refitted(model, job)
    result = follow_up(model, columns, sweep(model, columns, job), job)
    return replace(result, remarks=(*notes, *row_notes, *result.remarks))


def new_columns(origin: Origin, columns: Columns) -> tuple[Columns, tuple[str, ...]]:
    """`columns` on all the rows of the `origin`, less any that were no candidates there; and notes on the rows."""
    by_position = origin.ids is None or columns.ids is None
    lacking = 0 if by_position else len(origin.known) - columns.shape[0]
    columns = align_rows(columns, origin.ids, len(origin.known), origin.stored_rows)
    if not columns.names.equals(pd.RangeIndex(len(columns.names))):
        if by_position:
            _check_known_columns(origin, columns)
            _check_sketches(origin, columns)
        known = [*origin.known, *origin.labels, *(str(name).rpartition("=")[0] for name in origin.known)]
        columns = columns.take_columns(np.flatnonzero(~columns.names.isin(known)))
    require(columns.shape[1], "The new data hold only the response and covariates: there is nothing to test.")
    return columns, (f"The new data lack {lacking} of the checkpoint's rows, which count as gaps.",) * bool(lacking)


def _check_head(model: ScreenModel, job: Job) -> None:
    """The null pools hold only for the network that made them."""
    stored, head = model.references[0].calibration.layout if model.references else "", job.learners.head
    require(head or not stored, "A checkpoint holds no code: give your own network again, as the head.")
    require(not head or layout_of(head) == stored, "That head is not the network that the screen used.")


def _refitted(model: ScreenModel, job: Job) -> ScreenModel:
    """A migrated model, fitted for today's test. It has no columns to sample, so stand-ins serve."""
    design, settings = model.design, model.settings
    calibration, trunk = Calibration(settings, model.facts["bandwidth"]), job.learners.neural_trunk(settings)
    references = [
        Reference(null_model(design, family, settings, trunk), calibration, model.given)
        for family in families_of(design, settings)
    ]
    note = "The checkpoint is from release 0.1. These p-values are today's test's, and its stored ones are not."
    return calibrated(replace(model, references=references, notes=(*model.notes, note)), design.inputs[:0], job)


def _check_known_columns(origin: Origin, columns: Columns) -> None:
    """A response or covariate in the new data must come in the same order, allowing for a forecast."""
    dates = None if origin.ids is None else as_dates(pd.Index(origin.ids))
    for name in columns.names.intersection(origin.known.columns):
        new, old = columns.read(columns.names.get_indexer([name]))[:, 0], origin.known[name].to_numpy()
        if len(differences := mismatched_rows(new, old, dates)):
            rows = ", ".join(str(row + 1) for row in differences[:5])
            raise InputError(
                f"Column {name!r} differs from the checkpoint's in rows {rows}: the rows do not match. {REMEDY}"
            )


def _check_sketches(origin: Origin, columns: Columns) -> None:
    """A column with an earlier one's name and kurtosis, but not its checksums, is that column in another order."""
    shared, cpu = columns.names.intersection(origin.names), torch.device("cpu")
    shared = shared[:: max(1, len(shared) // SKETCHES_CHECKED)]
    for names in split(shared, block_size(len(origin.known), cpu)):
        old = origin.sketches[origin.names.get_indexer(names)]
        new = sketch(read_block(columns, columns.names.get_indexer(names), cpu).values)
        moved = ((new - old)[:, 1:].abs() > 0.02) & ((new[:, :1] / old[:, :1] - 1).abs() < 2e-5)
        if moved.any():
            column, segment = moved.nonzero()[0].tolist()
            rows = (segment_of_rows(len(origin.known)) == segment).nonzero()[:, 0] + 1
            raise InputError(
                f"Column {names[column]!r} holds the checkpoint's values in another order, first among rows "
                f"{rows[0]} to {rows[-1]}. {REMEDY}"
            )
