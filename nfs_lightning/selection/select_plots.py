"""The plots of a selection."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nfs_lightning.reporting import canvas
from nfs_lightning.reporting.canvas import ACCENT, COLOURS, FAINT, MUTED, WIDE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nfs_lightning.selection.select_result import SelectResult


NAMED, PROFILES = 20, 12
ACTIONS = {"entered": (COLOURS[0], "^"), "left": (ACCENT, "v"), "rejected": (MUTED, "x")}


def ranking(result: "SelectResult") -> "Figure":
    """The size of each ridge coefficient against its rank, with the selected variables marked."""
    figure, (axes,) = canvas.panels(1, WIDE, 3.2)
    table = result.table.assign(size=result.table["ridge_coef"].abs()).sort_values("ridge_rank")
    chosen = table[table["selected"]]
    axes.plot(table["ridge_rank"], table["size"], ".", color=FAINT, markersize=6, markeredgewidth=0)
    axes.plot(chosen["ridge_rank"], chosen["size"], ".", color=ACCENT, markersize=10, markeredgewidth=0)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.xaxis.set_major_formatter("{x:,g}")
    canvas.name_points(axes, chosen.index[:NAMED], chosen["ridge_rank"].head(NAMED), chosen["size"].head(NAMED))
    canvas.describe(axes, "Ranking by quantile ridge regression", "rank", "size of ridge coefficient")
    return figure


def path(result: "SelectResult") -> "Figure":
    """What entered, left and was rejected, in order, with its statistic against the threshold."""
    paths = result.path.groupby("quantile")
    figure, grid = canvas.panels(len(paths), WIDE, 3)
    for (quantile, steps), axes in zip(paths, grid, strict=True):
        steps = steps.assign(step=np.arange(len(steps)) + 1)
        edges = np.arange(len(steps) + 1) + 0.5
        axes.stairs(steps["threshold"], edges, baseline=None, color=MUTED, linestyle="--", label="threshold")
        for action, some in steps.groupby("action"):
            colour, marker = ACTIONS[action]
            axes.plot(some["step"], some["statistic"], marker, color=colour, markersize=6, label=action)
        axes.margins(0.02, 0.12)
        axes.set_ylim(bottom=0)
        axes.locator_params("x", integer=True)
        named = steps.sort_values("action", kind="stable").head(NAMED)
        canvas.name_points(axes, pd.Index(named["variable"]), named["step"], named["statistic"])
        canvas.describe(axes, f"Selection path at quantile {quantile:g}", "step", "likelihood statistic")
        canvas.legend(axes)
    return figure


def coefficients(result: "SelectResult") -> "Figure":
    """The coefficients of the first twelve selected terms, refitted across quantiles."""
    profiles = result.quantile_coefficients.iloc[:, :PROFILES]
    figure, grid = canvas.small_panels(profiles.shape[1])
    for place, ((name, profile), axes) in enumerate(zip(profiles.items(), grid, strict=True)):
        axes.axhline(0, color=FAINT, linewidth=0.8)
        axes.plot(profile, color=COLOURS[0])
        axes.plot(profile.loc[list(result.settings.quantiles)], "o", color=ACCENT, markersize=5)
        axes.set_xlim(0, 1)
        canvas.describe(axes, canvas.shortened(name), "quantile", "" if place else "coefficient")
    return figure
