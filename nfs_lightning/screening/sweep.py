"""Testing every variable, and what follows from the results."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns, annotated
from nfs_lightning.inference.feedback import unbiased_share
from nfs_lightning.inference.multiplicity import SMALLEST_P, cauchy_combination
from nfs_lightning.runtime.blocks import Block, read_block, split
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.runtime.shared_work import Measures, joined
from nfs_lightning.screening import saving
from nfs_lightning.screening.basis.variables import STATUSES, is_categorical
from nfs_lightning.screening.follow_ups import sets
from nfs_lightning.screening.follow_ups.effect_curves import effect_curves
from nfs_lightning.screening.follow_ups.stepwise import independent_signals
from nfs_lightning.screening.job import Job, Tally
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.paper.calibration import Calibration
from nfs_lightning.screening.paper.paper_test import Statistics
from nfs_lightning.screening.presentation.screen_plots import signals_first
from nfs_lightning.screening.presentation.screen_result import ScreenResult, with_q_values
from nfs_lightning.screening.reference import Reference, across_families
from nfs_lightning.screening.scores import higher_order
from nfs_lightning.screening.scores.effects import effects
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.screening.scores.omnibus import SHAPES, omnibus

OPTIONAL_COLUMNS = ("class", "quantile", "independent", "p_independent", "accounted_by", "p_curvature", "p_interaction")
CURVES_KEPT = range(30, 501)
"""A result holds the curves of its findings, within these limits."""


def sweep(model: ScreenModel, columns: Columns, job: Job) -> pd.DataFrame:
    """A row for each of `columns`, whose rows are the model's."""
    first, total, tally = model.references[0], columns.shape[1], Tally(job, model.settings, columns.shape[1])
    size, trunks = first.block_size, model.given.trunks_at_once

    def test(positions: np.ndarray) -> Measures:
        parts = split(positions, size)
        names = [columns.names[part] for part in parts]
        blocks = [read_block(columns, part, first.device) for part in parts]
        found = [joined([*map(measure, each.testing_each(names), blocks)]) for each in model.references]
        return {name: torch.stack([each[name] for each in found], 1) for name in found[0]}

    def watch(done: int, block: Measures) -> None:
        tally.add(done, cauchy_combination(block["p_value"].numpy()))

    trains = trunks or first.calibration.head.is_trained
    measures = job.work.over("block", total, size * max(trunks, 1), test, not trains, watch)
    tables = [
        pd.DataFrame({name: values[:, place].numpy() for name, values in measures.items()})
        for place in range(len(model.references))
    ]
    table = across_families(model.references, tables).set_axis(columns.names.to_flat_index().rename("variable"))
    shapes = np.where(table["status"] == 0, np.array(SHAPES, dtype=object)[table["shape"]], None)
    return table.assign(status=np.array(STATUSES, dtype=object)[table["status"]], shape=shapes)


def measure(reference: Reference, block: Block) -> Measures:
    """Every column of the table for a block of variables, with `shape` and `status` as codes."""
    features, calibration = Features(block, reference.conditioning), reference.calibration
    variables, settings, tested = features.variables, calibration.settings, omnibus(features)
    columns = _paper_columns(features, calibration, tested.trend_log_p_values.exp().clamp(min=SMALLEST_P))
    share = calibration.head.omnibus_share if calibration.pools else 1.0
    combined = with_second_opinion(tested.p_values.cpu(), columns["p_sup"].cpu(), share)
    columns = {"p_value": tested.p_values.new_tensor(combined)} | columns | effects(features)
    if settings.curvature:
        columns["p_curvature"] = higher_order.curvature(features, calibration.bandwidth)
    if settings.interact_with:
        columns["p_interaction"] = higher_order.interaction(features, calibration.bandwidth, settings.interact_with)
    columns = {name: variables.where_tested(values.double()) for name, values in columns.items()}
    columns |= {"shape": tested.shapes, "n": variables.count.long(), "status": variables.status_codes}
    return {name: values.cpu() for name, values in columns.items()}


def _paper_columns(features: Features, calibration: Calibration, trend_p: Tensor) -> Measures:
    """The three statistics and their p-values. A variable with no derivative gets a linear head, for which all three
    are the trend's, so a block of genotypes fits no heads."""
    trend, has_derivative = -torch.special.ndtri(trend_p / 2), features.variables.has_derivative
    statistics = linear = Statistics(trend, trend, trend.square())
    if has_derivative.any():
        score, tilt_scale = calibration.score(features)
        fixed, sup, square = calibration.statistics(features, score, tilt_scale, features.response)
        kept = 1.0 if features.fed is None else unbiased_share(score.values, features.response, features.fed)
        kept = kept / features.conditioning.design.overfit**0.5
        statistics = Statistics(kept * fixed, kept * sup, kept**2 * square)
    named = statistics._asdict().items()
    return {f"stat_{name}": each.where(has_derivative, getattr(linear, name)) for name, each in named} | {
        f"p_{name}": calibration.p_values(name, each).where(has_derivative, trend_p) for name, each in named
    }


def with_second_opinion(omnibus_p_values: Any, p_values: Any, share: float) -> np.ndarray:
    """The omnibus joined with a trained head's test, which gets this `share` of the level."""
    return cauchy_combination(np.column_stack([omnibus_p_values, p_values]), np.array([1 - share, share]))


def follow_up(model: ScreenModel, columns: Columns, table: pd.DataFrame, job: Job) -> ScreenResult:
    """From the single variables' results to the whole, on the CPU: q-values, signals, groups, pairs and curves."""
    settings, references, work, notes = model.settings, model.references, job.work, ()
    if (text := is_categorical(columns) & (table["status"] == "ok").to_numpy()).any():
        table.loc[text, table.select_dtypes("floating").columns] = np.nan
        table.loc[text, "p_value"] = sets.joint_p_values(references, columns, [*np.flatnonzero(text)[:, None]], work)
        table.loc[text, "shape"] = "levels"
    table = with_q_values(table, settings)
    if settings.stepwise:
        found = work.once("signals", lambda: independent_signals(model, columns, table))
        table, model, notes = _with_signals(table, found), replace(model, signals=found["signals"]), found["notes"]
    leading = signals_first(table.assign(place=np.arange(len(table)))[table["status"] == "ok"])
    findings = leading.filter(["selected", "independent"]).any(axis=1).sum()
    drawn = leading.head(np.clip(findings, CURVES_KEPT[0], CURVES_KEPT[-1]))
    leading = leading[leading["shape"] != "levels"]

    groups, pairs = job.locate_sets(columns)
    top_pairs = list(combinations(leading["place"][leading["selected"]].iloc[: settings.top_pairs], 2))
    pairs = np.array(list({frozenset(pair): pair for pair in [*top_pairs, *map(tuple, pairs)]}.values()))
    group_table = pair_table = None
    if groups is not None:
        group_table = sets.group_table(references, columns, groups, table["p_value"].to_numpy(), work)
        group_table = with_q_values(group_table, settings)
    if len(pairs):
        pair_table = with_q_values(sets.pair_table(references, columns, pairs, work), settings)
    curves = work.team.by_leader(lambda: effect_curves(references, columns, drawn))
    table = annotated(table, columns, OPTIONAL_COLUMNS)
    on_cpu = saving.restore_model(saving.model_state(model), torch.device("cpu"))
    return ScreenResult(table, on_cpu, curves, _history(model), group_table, pair_table, tuple(notes))


def _with_signals(table: pd.DataFrame, found: State) -> pd.DataFrame:
    columns = {name: np.asarray(found[name]) for name in ("independent", "p_independent")}
    return table.assign(**columns, accounted_by=np.fromiter(found["accounted_by"], object))


def _history(model: ScreenModel) -> pd.DataFrame:
    trunks = [point for reference in model.references for point in reference.conditioning.prediction.history]
    heads = [point for net in model.references[0].calibration.nets for point in net.history]
    return pd.DataFrame(trunks + heads, columns=["curve", "step", "loss"])
