"""The plots of a selection."""

from typing import TYPE_CHECKING

import numpy as np

from nfs_lightning.reporting.charts import (
    ACCENT,
    COLOURS,
    FAINT,
    MUTED,
    Chart,
    Kind,
    Mark,
    Plot,
    loss_curves,
    point_names,
)

if TYPE_CHECKING:
    from nfs_lightning.selection.select_result import SelectResult

NAMED = 20
ACTIONS: dict[str, tuple[Kind, str]] = {
    "entered": ("up", COLOURS[0]),
    "left": ("down", ACCENT),
    "rejected": ("crosses", MUTED),
}


def ranking(result: "SelectResult") -> Plot:
    table = result.ranked
    x, y, chosen = table["ridge_rank"].to_numpy(), table["ridge_coef"].abs().to_numpy(), table["selected"].to_numpy()
    marks = [
        Mark("dots", x[some], y[some], colour, size, rows=np.flatnonzero(some))
        for some, colour, size in ((~chosen, FAINT, 3), (chosen, ACCENT, 5))
    ]
    names = point_names(table.index[chosen], x, y, NAMED)
    return Plot([Chart("Ranking by quantile ridge", "rank", "size of ridge coefficient", marks, names, "log")], "wide")


def path(result: "SelectResult") -> Plot:
    charts = []
    for quantile, steps in result.path.groupby("quantile"):
        steps = steps.assign(step=np.arange(len(steps)) + 1)
        edges = (np.arange(len(steps) + 1) + 0.5).repeat(2)[1:-1]
        marks = [Mark("dashes", edges, steps["threshold"].to_numpy().repeat(2), MUTED, 1, "threshold")]
        for action, some in steps.groupby("action"):
            kind, colour = ACTIONS[action]
            marks.append(Mark(kind, some["step"], some["statistic"], colour, 6, action))
        named = steps.sort_values("action", kind="stable")
        names = point_names(named["variable"].tolist(), named["step"], named["statistic"], NAMED)
        title = f"Selection path at quantile {quantile:g}"
        charts.append(Chart(title, "step", "likelihood statistic", marks, names, "whole", zero="floor"))
    return Plot(charts, "wide", len(charts))


def coefficients(result: "SelectResult") -> Plot:
    charts = []
    for term, (label, profile) in zip(result.terms, result.quantile_coefficients.items(), strict=True):
        asked = profile.loc[list(result.settings.quantiles)]
        marks = [Mark("line", profile.index, profile, COLOURS[0]), Mark("dots", asked.index, asked, ACCENT, 5)]
        charts.append(Chart(str(label), "quantile", "coefficient", marks, zero="rule", variable=str(term.name)))
    return Plot(charts, "grid")


def training(result: "SelectResult") -> Plot:
    return loss_curves(result.losses, "Solving the ridge")
