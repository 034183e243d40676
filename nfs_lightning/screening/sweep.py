"""Testing columns against a fitted model, block by block: the part that a screen and a retest share."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.multiplicity import SMALLEST_P, cauchy_combination
from nfs_lightning.reporting.progress import Progress
from nfs_lightning.runtime.blocks import core_pool, split
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.runtime.journal import Journal
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.screening import higher_order, sets
from nfs_lightning.screening.effects import effect_curves, effects
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.omnibus import SHAPES, omnibus
from nfs_lightning.screening.reference import Reference, across_families
from nfs_lightning.screening.screen_plots import best_first
from nfs_lightning.screening.screen_result import ScreenResult, with_q_values
from nfs_lightning.screening.stepwise import independent_signals
from nfs_lightning.screening.variables import STATUSES, is_categorical
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

CURVES_KEPT = 12


@dataclass(frozen=True)
class Job:
    """What to test besides single variables, and how the work is shared, kept and shown."""

    team: Team = field(default_factory=Team)
    groups: Mapping[Hashable, Iterable[Hashable]] | None = None
    pairs: Sequence[Sequence[Hashable]] = ()
    journal: Journal = field(default_factory=Journal)
    progress: Progress | None = None

    def check(self, columns: Columns, settings: ScreenSettings) -> None:
        """A misspelt name should not wait for the results."""
        self.locate_sets(columns)
        require(not (self.pairs and settings.quantile), "Pairs are tests of the mean: drop quantile.")

    def locate_sets(self, columns: Columns) -> tuple[dict[Hashable, np.ndarray] | None, np.ndarray]:
        groups = None if self.groups is None else sets.locate_groups(self.groups, columns.names)
        return groups, sets.locate_pairs(self.pairs, columns)


def test_columns(model: ScreenModel, columns: Columns, job: Job, stage: str = "") -> ScreenResult:
    """Test every one of `columns`, whose rows are the model's, then follow up in the leading process."""
    table = _sweep(model, columns, job, stage)
    if job.team.size == 1:
        return _follow_up(model, columns, table, job)
    return ScreenResult.from_state(job.team.by_leader(lambda: _follow_up(model, columns, table, job).state()))


def measure(reference: Reference, values: Tensor) -> dict[str, Tensor]:
    """Every column of the table for variables (B, n), with `shape` and `status` as codes."""
    features, calibration = reference.features_of(values), reference.calibration
    variables, settings, tested = features.variables, calibration.settings, omnibus(features)
    statistics = calibration.statistics(features, *calibration.score(features), features.response)

    # A variable with no derivative gets a linear head, for which all three statistics are the trend's.
    trend_p = tested.trend_log_p_values.exp().clamp(min=SMALLEST_P)
    trend = -torch.special.ndtri(trend_p / 2)
    columns, p_values = {}, {}
    for (name, statistic), linear in zip(statistics._asdict().items(), (trend, trend, trend.square()), strict=True):
        columns[f"stat_{name}"] = torch.where(variables.has_derivative, statistic, linear)
        p_values[f"p_{name}"] = torch.where(variables.has_derivative, calibration.p_values(name, statistic), trend_p)

    share = calibration.head.omnibus_share if calibration.pools else 1.0
    both = torch.stack([tested.p_values, p_values["p_sup"]], 1).cpu().numpy()
    columns = {"p_value": trend_p.new_tensor(cauchy_combination(both, np.array([1 - share, share])))} | columns
    columns |= p_values | effects(features)
    if settings.curvature:
        columns["p_curvature"] = higher_order.curvature(features, calibration.bandwidth)
    if settings.interact_with:
        columns["p_interaction"] = higher_order.interaction(features, calibration.bandwidth, settings.interact_with)
    columns = {name: variables.where_tested(values.double()) for name, values in columns.items()}
    columns |= {"shape": tested.shapes, "n": variables.count, "status": variables.status_codes}
    return {name: values.cpu() for name, values in columns.items()}


def _sweep(model: ScreenModel, columns: Columns, job: Job, stage: str) -> pd.DataFrame:
    """A row for each variable. The processes share the blocks that the journal lacks."""
    team, total = job.team, columns.shape[1]

    first = model.references[0]
    cores = torch.get_num_threads() if team.device.type == "cpu" and not first.calibration.head.is_trained else 1

    def test_block(positions: np.ndarray) -> State:
        references = [reference.testing(columns.names[positions]) for reference in model.references]
        parts = torch.tensor(columns.read(positions)).T.chunk(cores)
        measures = [_joined(on_cores(partial(measure, reference), parts)) for reference in references]
        block = {"positions": torch.tensor(positions), "measures": measures}
        return job.journal.store(f"{stage}block-{positions[0]}", block)

    earlier, mine = team.by_leader(lambda: job.journal.recall(f"{stage}block-*")), []
    pending = np.setdiff1d(np.arange(total), [place for block in earlier for place in block["positions"].tolist()])
    size, done = min(first.block_size, math.ceil(total / team.size)), total - len(pending)
    with core_pool() as on_cores:
        for block in team.work(test_block, split(pending, size)):
            mine.append(block)
            done = min(total, done + team.size * len(block["positions"]))
            if job.progress and team.leads:
                job.progress(done, total)
    blocks = earlier + team.gather(mine)
    _, order = np.unique(torch.cat([block["positions"] for block in blocks]).numpy(), return_index=True)
    by_reference = zip(*(block["measures"] for block in blocks), strict=True)
    tables = [
        pd.DataFrame({name: values.numpy()[order] for name, values in _joined(parts).items()}) for parts in by_reference
    ]
    table = across_families(model.references, tables).set_axis(columns.names.to_flat_index().rename("variable"))
    shapes = np.where(table["status"] == 0, np.array(SHAPES, dtype=object)[table["shape"]], None)
    return table.assign(status=np.array(STATUSES, dtype=object)[table["status"]], shape=shapes)


def _joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _follow_up(model: ScreenModel, columns: Columns, table: pd.DataFrame, job: Job) -> ScreenResult:
    """From the single variables' results to the whole: text variables, q-values, signals, groups, pairs and curves."""
    settings, references = model.settings, model.references
    notes: list[str] = []
    if (text := is_categorical(columns) & (table["status"] == "ok").to_numpy()).any():
        table.loc[text, table.select_dtypes("floating").columns] = np.nan
        table.loc[text, "p_value"] = sets.joint_p_values(references, columns, np.flatnonzero(text)[:, None])
        table.loc[text, "shape"] = "levels"
    table = with_q_values(table, settings)
    if settings.stepwise:
        table, model, notes = independent_signals(model, columns, table)
    leading = best_first(table.assign(place=np.arange(len(table))))
    leading = leading[(leading["status"] == "ok") & (leading["shape"] != "levels")]
    if settings.stepwise:
        leading = leading.sort_values("independent", ascending=False, kind="stable")

    groups, pairs = job.locate_sets(columns)
    top_pairs = list(combinations(leading["place"][leading["selected"]].iloc[: settings.top_pairs], 2))
    pairs = np.array(list({frozenset(pair): pair for pair in [*top_pairs, *map(tuple, pairs)]}.values()))
    group_table = pair_table = None
    if groups is not None:
        group_table = with_q_values(
            sets.group_table(references, columns, groups, table["p_value"].to_numpy()), settings
        )
    if len(pairs):
        pair_table = with_q_values(sets.pair_table(references[0], columns, pairs), settings)
    curves = effect_curves(references, columns, leading.head(CURVES_KEPT))
    return ScreenResult(table, model, curves, _history(model), group_table, pair_table, tuple(notes))


def _history(model: ScreenModel) -> pd.DataFrame:
    rows = []
    for conditioning in (reference.conditioning for reference in model.references):
        trunk = "trunk" if len(model.references) == 1 else f"trunk {conditioning.family.label}"
        for step, trained, held_out in conditioning.prediction.history:
            rows += [(f"{trunk}/training", step, trained), (f"{trunk}/out_of_fold", step, held_out)]
    for net in model.references[0].calibration.nets:
        rows += [(f"heads/{net.loss_name}", step, loss) for step, loss in net.history]
    return pd.DataFrame(rows, columns=["curve", "step", "loss"])
