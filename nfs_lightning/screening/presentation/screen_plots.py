"""The plots of a screen."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from nfs_lightning.data.phrases import counted
from nfs_lightning.reporting.charts import (
    ACCENT,
    COLOURS,
    FAINT,
    MOST_PANELS,
    MUTED,
    Chart,
    Kind,
    Mark,
    Plot,
    Scale,
    Section,
    loss_curves,
    point_names,
    shortened,
)
from nfs_lightning.screening.follow_ups.effect_curves import BY_LEVEL
from nfs_lightning.screening.presentation.genome import axis_of
from nfs_lightning.screening.presentation.verdict import FEWEST_JUDGED

if TYPE_CHECKING:
    from nfs_lightning.screening.presentation.screen_result import ScreenResult

NAMED, CURVES_IN_A_ROW, FEW_VALUES = 15, 3, 8
STRIPE = "#7d8b99"


def rank_order(table: pd.DataFrame) -> np.ndarray:
    """By p-value, and by the sup statistic among p-values too small to tell apart."""
    return np.lexsort((-table["stat_sup"], table["p_value"]))


def best_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[rank_order(table)]


def signals_first(table: pd.DataFrame) -> pd.DataFrame:
    """Best first, but with the independent signals ahead of the rest if they were sought."""
    ranked = best_first(table)
    return ranked.sort_values("independent", ascending=False, kind="stable") if "p_independent" in table else ranked


def manhattan(table: pd.DataFrame) -> Plot:
    """Each variable's evidence, along the genome or in input order, with the selected ones marked."""
    axis, order = axis_of(table), rank_order(table)[: table["p_value"].count()]
    x, y, stripes = axis.x[order], -np.log10(table["p_value"].to_numpy()[order]), axis.stripes[order]
    chosen = table["selected"].to_numpy()[order]
    kinds = (~chosen & ~stripes, FAINT, 2.4), (~chosen & stripes, STRIPE, 2.4), (chosen, ACCENT, 3.8)
    marks = [
        Mark("dots", x[some], y[some], colour, size, rows=np.flatnonzero(some))
        for some, colour, size in kinds
        if some.any()
    ]
    named = np.flatnonzero(chosen)
    if "p_independent" in table:
        named = np.concatenate([np.flatnonzero(table["independent"].to_numpy(bool)[order]), named])
    names = point_names(table.index[order[named]], x[named], y[named], NAMED)
    scale: Scale = "whole" if axis.is_whole else "linear"
    chart = Chart("Evidence for each variable", axis.label, "−log₁₀ p", marks, names, scale, axis.sections, "floor")
    return Plot([chart], "wide")


def qq(result: "ScreenResult") -> Plot:
    """The sorted p-values against those of variables that do not matter, with a pointwise 95% band."""
    p_values = np.sort(result.table["p_value"].dropna())
    count = len(p_values)
    ranks = np.unique(np.geomspace(1, max(count, 1), 2000).round().astype(int))[:count]
    expected = -np.log10(ranks / (count + 1))
    high, low = -np.log10(special.betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
    marks = [
        Mark("band", expected, high, MUTED, low=low),
        Mark("line", expected, expected, MUTED, 0.8),
        Mark("dots", expected, -np.log10(p_values[ranks - 1]), COLOURS[0], 3, rows=ranks - 1),
    ]
    title = "QQ plot" + f": inflation {result.diagnostics['inflation']:.2f}" * (count >= FEWEST_JUDGED)
    return Plot([Chart(title, "−log₁₀ p expected by chance", "−log₁₀ p observed", marks)], "narrow")


def top_effects(result: "ScreenResult") -> Plot:
    """All the curves that the result holds. The signals' or the findings' are shown, or else the closest few."""
    top = signals_first(result.table[result.table.index.isin(result.curves["variable"])])
    leading = top["independent" if "p_independent" in top else "selected"].sum()
    charts = effect_charts(result, result.curves, top.index)
    return Plot(charts, "grid", min(MOST_PANELS, CURVES_IN_A_ROW * math.ceil(max(leading, 1) / CURVES_IN_A_ROW)))


def effect_charts(result: "ScreenResult", curves: pd.DataFrame, names: Sequence[Hashable]) -> list[Chart]:
    """The fitted effect of each of `names`, with pointwise 95% limits; by level for an interaction."""
    places, wording = curves.groupby("variable", sort=False).indices, result.wording
    axes, levels = curves["axis"].to_numpy(), curves["level"].to_numpy()
    numbers, charts = curves[["x", "effect", "se"]].to_numpy(float), []
    for name, tested in zip(names, result.table.loc[list(names)].to_dict("records"), strict=True):
        rows, marks, sections = places[name], [], []
        if axes[rows[0]] == BY_LEVEL:
            marks = _estimates(numbers[rows], COLOURS[0])
            sections = [Section(shortened(levels[row]), numbers[row, 0] - 0.5, numbers[row, 0] + 0.5) for row in rows]
        else:
            for level, colour in zip(dict.fromkeys(levels[rows]), COLOURS, strict=False):
                marks += _curve(numbers[rows[levels[rows] == level]], colour, level)
        title, axis, remark = str(name), axes[rows[0]], "" if tested["selected"] else "not selected"
        y_label = f"effect on {shortened(wording.outcome_in(tested))}"
        scale: Scale = "whole" if np.allclose(numbers[rows, 0], numbers[rows, 0].round(), rtol=0) else "linear"
        charts.append(Chart(title, axis, y_label, marks, (), scale, sections, "rule", remark, variable=title))
    return charts


def _curve(points: np.ndarray, colour: str, label: str) -> list[Mark]:
    """Through `points` (·, 3): x, effect and standard error."""
    line = Mark("line", points[:, 0], points[:, 1], colour, label=label)
    return [line, *_estimates(points, colour)] if len(points) < FEW_VALUES else [line, _limits("band", points, colour)]


def _estimates(points: np.ndarray, colour: str) -> list[Mark]:
    return [_limits("stems", points, colour), Mark("dots", points[:, 0], points[:, 1], colour, 4)]


def _limits(kind: Kind, points: np.ndarray, colour: str) -> Mark:
    x, effect, error = points.T
    return Mark(kind, x, effect + 1.96 * error, colour, 1, low=effect - 1.96 * error)


def scree(result: "ScreenResult") -> Plot:
    """Each principal component's share of the variance, with the factors that were held fixed marked."""
    shares = 100 * result.scree.head(result.n_factors + 15)
    parts = (shares.iloc[: result.n_factors], COLOURS[0]), (shares.iloc[result.n_factors :], FAINT)
    width = 110 / max(len(shares), 20)
    marks = [Mark("stems", part.index, part, colour, width, low=0 * part) for part, colour in parts]
    title = f"Scree: {counted(result.n_factors, 'factor')} used"
    return Plot([Chart(title, "principal component", "% of variance", marks, x_scale="whole", zero="floor")], "narrow")


def training(result: "ScreenResult") -> Plot:
    """The training curves of the trunk, and of the last block's deep heads."""
    return loss_curves(result.history, "Training")
