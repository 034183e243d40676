"""The plots of a screen."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from nfs_lightning.data.phrases import counted
from nfs_lightning.reporting import canvas
from nfs_lightning.reporting.canvas import ACCENT, COLOURS, FAINT, MUTED, NARROW, WIDE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nfs_lightning.screening.screen_result import ScreenResult

NAMED, FEWEST_CURVES, MOST_CURVES = 15, 4, 12


def best_first(table: pd.DataFrame) -> pd.DataFrame:
    """By p-value, and by the sup statistic among p-values too small to tell apart."""
    return table.iloc[np.lexsort((-table["stat_sup"], table["p_value"]))]


def signals_first(table: pd.DataFrame) -> pd.DataFrame:
    """Best first, but with the independent signals ahead of the rest if they were sought."""
    ranked = best_first(table)
    return ranked.sort_values("independent", ascending=False, kind="stable") if "independent" in table else ranked


def manhattan(result: "ScreenResult") -> "Figure":
    """Each variable's evidence, in input order, with the selected ones marked."""
    figure, (axes,) = canvas.panels(1, WIDE, 3.2)
    table = result.table.assign(place=np.arange(len(result.table)) + 1, evidence=-np.log10(result.table["p_value"]))
    chosen, others = best_first(table[table["selected"]]), table[~table["selected"]]
    axes.plot(others["place"], others["evidence"], ".", color=FAINT, markersize=4, markeredgewidth=0)
    axes.plot(chosen["place"], chosen["evidence"], ".", color=ACCENT, markersize=7, markeredgewidth=0)
    axes.margins(0.015, 0.08)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    named = chosen[chosen["independent"]] if "independent" in chosen else chosen
    canvas.name_points(axes, named.index[:NAMED], named["place"].head(NAMED), named["evidence"].head(NAMED))
    canvas.describe(axes, "Evidence for each variable", "variable, in input order", "−log₁₀ p")
    return figure


def qq(result: "ScreenResult") -> "Figure":
    """The sorted p-values against those of variables that do not matter, with a pointwise 95% band."""
    figure, (axes,) = canvas.panels(1, NARROW, 2.6)
    p_values = np.sort(result.table["p_value"].dropna())
    count = len(p_values)
    ranks = np.unique(np.geomspace(1, max(count, 1), 2000).round().astype(int))[:count]
    expected = -np.log10(ranks / (count + 1))
    band = -np.log10(special.betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
    axes.fill_between(expected, *band, color=FAINT, alpha=0.3, linewidth=0)
    axes.plot(expected, expected, color=MUTED, linewidth=0.8)
    axes.plot(expected, -np.log10(p_values[ranks - 1]), ".", color=COLOURS[0], markersize=6, markeredgewidth=0)
    title = f"QQ plot: inflation {result.diagnostics['inflation']:.2f}"
    canvas.describe(axes, title, "−log₁₀ p expected by chance", "−log₁₀ p observed")
    return figure


def effects(result: "ScreenResult") -> "Figure":
    """The fitted effects of the top variables, with pointwise 95% bands; by level for an interaction."""
    top = signals_first(result.table[result.table.index.isin(result.curves["variable"])])
    top = top.head(np.clip(top.get("independent", top["selected"]).sum(), FEWEST_CURVES, MOST_CURVES))
    figure, grid = canvas.small_panels(len(top))
    for place, ((name, selected), axes) in enumerate(zip(top["selected"].items(), grid, strict=True)):
        curves = result.curves[result.curves["variable"] == name]
        axes.axhline(0, color=FAINT, linewidth=0.8)
        for colour, (level, curve) in zip(COLOURS, curves.groupby("level", sort=False), strict=False):
            x, effect, reach = curve["x"], curve["effect"], 1.96 * curve["se"]
            axes.fill_between(x, effect - reach, effect + reach, color=colour, alpha=0.15, linewidth=0)
            axes.plot(x, effect, color=colour, label=level, marker="o" if len(curve) < 8 else "", markersize=3)
        if curves["level"].nunique() > 1:
            axes.set_ylim(top=axes.get_ylim()[1] + 0.4 * np.ptp(axes.get_ylim()))
            canvas.legend(axes)
        axis = curves["axis"].iloc[0].replace("standard deviations", "SD")
        effect_on = "" if place else f"effect on {canvas.shortened(result.target)}"
        canvas.describe(axes, canvas.shortened(name), axis, effect_on)
        if not selected:
            axes.text(0.04, 1, "not selected", transform=axes.transAxes, va="top", size=8, color=ACCENT)
    return figure


def scree(result: "ScreenResult") -> "Figure":
    """Each principal component's share of the variance, with the factors that were held fixed marked."""
    figure, (axes,) = canvas.panels(1, NARROW, 2.6)
    shares = 100 * result.scree.head(result.n_factors + 15)
    colours = [COLOURS[0] if component <= result.n_factors else FAINT for component in shares.index]
    axes.vlines(shares.index, 0, shares, colours, linewidth=110 / max(len(shares), 20))
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    canvas.describe(axes, f"Scree: {counted(result.n_factors, 'factor')} used", "principal component", "% of variance")
    return figure


def training(result: "ScreenResult") -> "Figure":
    """The training curves of the trunk, and of the last block's deep heads."""
    return canvas.loss_curves(result.history, "Training")
