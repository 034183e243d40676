"""Testing columns against a fitted model: the part that a screen and a retest share."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from nfs_lightning.data.columns import Columns
from nfs_lightning.reporting.progress import Progress
from nfs_lightning.runtime.blocks import split
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.screening import sets
from nfs_lightning.screening.curves import effect_curves
from nfs_lightning.screening.journal import Journal
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.reference import across_quantiles, concatenate
from nfs_lightning.screening.screen_result import ScreenResult, best_first, with_q_values
from nfs_lightning.screening.single import all_probes, variable_table
from nfs_lightning.screening.stepwise import independent_signals

CURVES_KEPT = 12
COLUMN_ORDER = ["stat_fixed", "stat_sup", "stat_square", "p_fixed", "p_sup", "p_square", "effect", "effect_se", "shape"]


@dataclass(frozen=True)
class Job:
    """What to test besides single variables, and how the work is shared, kept and shown."""

    team: Team = field(default_factory=Team)
    groups: Mapping[Hashable, Iterable[Hashable]] | None = None
    pairs: Sequence[Sequence[Hashable]] = ()
    journal: Journal = field(default_factory=Journal)
    progress: Progress | None = None

    def locate_sets(self, columns: Columns) -> tuple[dict[Hashable, np.ndarray] | None, np.ndarray]:
        groups = None if self.groups is None else sets.locate_groups(self.groups, columns.names)
        return groups, sets.locate_pairs(self.pairs, columns)


def run_tests(model: ScreenModel, columns: Columns, job: Job, run_id: str, stage: str = "") -> ScreenResult:
    """Test every one of `columns`, whose rows are the model's, then follow up in the leading process."""
    table = _test_variables(model, columns, job, stage)
    if job.team.size == 1:
        return _follow_up(model, columns, table, job, run_id)
    return ScreenResult.from_state(job.team.by_leader(lambda: _follow_up(model, columns, table, job, run_id).state()))


def _test_variables(model: ScreenModel, columns: Columns, job: Job, stage: str) -> pd.DataFrame:
    team, total = job.team, columns.shape[1]

    def test_block(positions: np.ndarray) -> State:
        measures = [reference.measure(all_probes, columns, positions[:, None]) for reference in model.references]
        block = {"positions": torch.tensor(positions), "measures": measures}
        return job.journal.store(f"{stage}block-{positions[0]}", block)

    earlier, mine = team.by_leader(lambda: job.journal.recall(f"{stage}block-*")), []
    finished = [position for block in earlier for position in block["positions"].tolist()]
    pending = np.setdiff1d(np.arange(total), finished)
    size, done = min(model.references[0].block_size, math.ceil(total / team.size)), total - len(pending)
    for block in team.work(test_block, split(pending, size)):
        mine.append(block)
        done = min(total, done + team.size * len(block["positions"]))
        if job.progress and team.leads:
            job.progress(done, total)
    blocks = earlier + team.gather(mine)
    _, order = np.unique(torch.cat([block["positions"] for block in blocks]).numpy(), return_index=True)
    tables = [
        variable_table(reference, concatenate([block["measures"][place] for block in blocks])).iloc[order]
        for place, reference in enumerate(model.references)
    ]
    table = across_quantiles(model.references, tables).set_axis(columns.names.to_flat_index().rename("variable"))
    return table[list(dict.fromkeys([*COLUMN_ORDER, "n", "status", *table.columns]))]


def _follow_up(model: ScreenModel, columns: Columns, table: pd.DataFrame, job: Job, run_id: str) -> ScreenResult:
    """From the single variables' results to the whole: text variables, q-values, signals, groups, pairs and curves."""
    settings, categorical = model.settings, sets.is_categorical(columns)
    notes: list[str] = []
    if (text := categorical & (table["status"] == "ok").to_numpy()).any():
        table.loc[text, table.select_dtypes("floating").columns] = np.nan
        table.loc[text, "p_value"] = sets.categorical_p_values(model.references, columns, np.flatnonzero(text))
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
        group_table = sets.group_table(model.references, columns, groups, table["p_value"].to_numpy())
        group_table = with_q_values(group_table, settings)
    if len(pairs):
        pair_table = with_q_values(sets.pair_table(model.references[0], columns, pairs), settings)
    curves = effect_curves(model.references, columns, leading.head(CURVES_KEPT))
    return ScreenResult(table, model, curves, _history(model), group_table, pair_table, tuple(notes), run_id)


def _history(model: ScreenModel) -> pd.DataFrame:
    rows = []
    for reference in model.references:
        trunk = "trunk" if len(model.references) == 1 else f"trunk q{reference.quantile:g}"
        for step, trained, held_out in reference.conditioning.history:
            rows += [(f"{trunk}/training", step, trained), (f"{trunk}/out_of_fold", step, held_out)]
    for net in model.references[0].nets:
        rows += [(f"heads/{net.loss_name}", step, loss) for step, loss in net.history]
    return pd.DataFrame(rows, columns=["curve", "step", "loss"])
