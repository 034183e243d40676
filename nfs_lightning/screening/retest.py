"""Testing new variables against a saved screen."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.columns import Columns
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.blocks import block_size, read_block, split
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.screen_result import ScreenResult
from nfs_lightning.screening.sketches import segment_of_rows, sketch
from nfs_lightning.screening.testing import Job, run_tests
from nfs_lightning.settings.declaration import require

SKETCHES_CHECKED = 256
REMEDY = "Put them in the same order, or give both an id column."


def run_retest(earlier: ScreenResult, columns: Columns, job: Job, notes: tuple[str, ...] = ()) -> ScreenResult:
    """Test `columns` as the `earlier` screen tested its own. The response and covariates among them are skipped."""
    model = earlier.model
    by_position = model.ids is None or columns.ids is None
    lacking = 0 if by_position else len(model.known) - columns.shape[0]
    columns = align_rows(columns, model.ids, len(model.known))
    named = not columns.names.equals(pd.RangeIndex(len(columns.names)))
    if named and by_position:
        _check_known_columns(model, columns)
        _check_sketches(model, columns)
    if named:
        known = [*model.known, *(str(name).rpartition("=")[0] for name in model.known)]
        columns = columns.take_columns(np.flatnonzero(~columns.names.isin(known)))
    else:
        model = _with_earlier_names(model)
    require(columns.shape[1], "The new data hold only the response and covariates: there is nothing to test.")
    result = run_tests(model, columns.take_rows(model.rows), job, earlier.run_id)
    if lacking:
        notes += (f"The new data lack {lacking} of the checkpoint's rows, which count as gaps.",)
    return replace(result, remarks=(*notes, *result.remarks))


def _with_earlier_names(model: ScreenModel) -> ScreenModel:
    """Positions are no names: the third new column is not the third old one, so the old ones are told apart."""
    owners = tuple(None if owner is None else f"earlier {owner}" for owner in model.design.owners)
    references = [replace(each, design=replace(model.design, owners=owners)) for each in model.references]
    signals: dict[Hashable, torch.Tensor] = {f"earlier {name}": values for name, values in model.signals.items()}
    return replace(model, references=references, signals=signals)


def _check_known_columns(model: ScreenModel, columns: Columns) -> None:
    """A response or covariate in the new data must come in the same order, allowing for a forecast's lead."""
    for name in columns.names.intersection(model.known.columns):
        new, old = columns.read(columns.names.get_indexer([name]))[:, 0], model.known[name].to_numpy()
        trailing_gaps = len(old) - 1 - np.flatnonzero(~np.isnan(old))[-1]
        differences = [
            np.flatnonzero(np.abs(new[lead:] - old[: len(old) - lead]) > 0.01 * np.nanstd(old))
            for lead in range(trailing_gaps + 1)
        ]
        if all(map(len, differences)):
            rows = ", ".join(str(row + 1) for row in differences[0][:5])
            raise InputError(
                f"Column {name!r} differs from the checkpoint's in rows {rows}: the rows do not match. {REMEDY}"
            )


def _check_sketches(model: ScreenModel, columns: Columns) -> None:
    """A column with an earlier one's name and kurtosis, but not its checksums, is that column in another order."""
    shared, cpu = columns.names.intersection(model.names), torch.device("cpu")
    shared = shared[:: max(1, len(shared) // SKETCHES_CHECKED)]
    for names in split(shared, block_size(len(model.known), cpu)):
        old = model.sketches[model.names.get_indexer(names)]
        new = sketch(read_block(columns, columns.names.get_indexer(names), cpu).values)
        moved = ((new - old)[:, 1:].abs() > 0.02) & ((new[:, :1] / old[:, :1] - 1).abs() < 2e-5)
        if moved.any():
            column, segment = moved.nonzero()[0].tolist()
            rows = (segment_of_rows(len(model.known)) == segment).nonzero()[:, 0] + 1
            raise InputError(
                f"Column {names[column]!r} holds the checkpoint's values in another order, first among rows "
                f"{rows[0]} to {rows[-1]}. {REMEDY}"
            )
