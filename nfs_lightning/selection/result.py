"""The result of `select`: a ranking, a short model, and the path that led to it."""

import os
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nfs_lightning.data.objects import as_table
from nfs_lightning.data.phrases import counted
from nfs_lightning.reporting import canvas
from nfs_lightning.reporting.canvas import ACCENT, COLOURS, FAINT, MUTED, WIDE
from nfs_lightning.reporting.results import Result, named, with_content
from nfs_lightning.runtime.checkpoint import Schema, State, save_checkpoint
from nfs_lightning.selection.prediction import ModelTerm, covariate_values, variable_values
from nfs_lightning.settings.select import SelectSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMED, PROFILES = 20, 12
"""The most points that a plot names, and the most coefficients that get a panel."""
ACTIONS = {"entered": (COLOURS[0], "^"), "left": (ACCENT, "v"), "rejected": (MUTED, "x")}


@dataclass(eq=False, repr=False)
class SelectResult(Result):
    """With several quantiles, the model holds every variable that any of them selected, and is refitted at each."""

    table: pd.DataFrame
    """One row per candidate, in input order: ridge_rank, ridge_coef, selected, coef and status."""
    path: pd.DataFrame
    """What entered, left or was rejected in each round, with its statistic and threshold."""
    coefficients: pd.DataFrame
    """In the data's units. The rows are the intercept, the covariates and the `terms`; the columns are quantiles."""
    terms: tuple[ModelTerm, ...]
    """How the selected variables enter the model."""
    covariates: tuple[ModelTerm, ...]
    history: pd.DataFrame
    """The ridge solver's curve: quantile, step, objective, and the gap to the minimum that Newton's method expects."""
    notes: tuple[str, ...]
    diagnostics: dict[str, float]
    settings: SelectSettings
    target: Hashable
    profile: pd.DataFrame | Callable[[], pd.DataFrame] = field(default_factory=pd.DataFrame)
    """`quantile_coefficients`, or the function that computes them on first use."""
    intervals: pd.DataFrame = field(default_factory=pd.DataFrame)
    """With `splits`: term, quantile, coef, low, high, and the share of the `halves` that chose the term."""
    held_out: pd.DataFrame = field(default_factory=pd.DataFrame)
    """With `splits`: quantile, the check `loss` on held-out rows, and that of the `covariates_only` model."""

    template = "select.html"

    @property
    def ranked(self) -> pd.DataFrame:
        """The table with the selected variables first, and then by ridge rank."""
        return self.table.sort_values(["selected", "ridge_rank"], ascending=[False, True])

    @property
    def headline(self) -> str:
        quantiles = ", ".join(f"{quantile:g}" for quantile in self.settings.quantiles)
        among = counted(len(self.table), "variable")
        return f"Selected {len(self.selected):,} of {among} for {self.target}, at quantile {quantiles}."

    @property
    def top(self) -> pd.DataFrame:
        """The selected variables' rows."""
        rows = self.ranked.head(len(self.selected)).filter(regex="^coef|rank|frequency")
        if self.settings.splits and len(self.settings.quantiles) == 1:
            limits = dict(zip(self.intervals["term"], self.intervals[["low", "high"]].to_numpy(), strict=True))
            rows[["low", "high"]] = np.reshape([limits.get(name, [np.nan] * 2) for name in rows.index], (-1, 2))
        return named(rows)

    @property
    def losses(self) -> pd.DataFrame:
        """Training curves as loggers get them: curve, step and loss."""
        names = [f"ridge/objective_q{quantile:g}" for quantile in self.history["quantile"]]
        return pd.DataFrame({"curve": names, "step": self.history["step"], "loss": self.history["objective"]})

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of a run folder, best first."""
        coefficients = self.coefficients.rename(columns="coef_{:g}".format).rename_axis(index="term", columns=None)
        tables = {"results": self.ranked.reset_index(), "coefficients": coefficients.reset_index(), "path": self.path}
        return tables | ({"intervals": self.intervals, "held_out": self.held_out} if self.settings.splits else {})

    def plots(self) -> dict[str, Callable[[], "Figure"]]:
        return with_content(
            coefficients=(self.plot_coefficients, len(self.terms)),
            ranking=(self.plot_ranking, len(self.table)),
            path=(self.plot_path, len(self.path)),
            training=(self.plot_training, len(self.history)),
        )

    @property
    def selected(self) -> list[Any]:
        """The names of the selected variables, in input order."""
        return self.table.index[self.table["selected"]].tolist()

    @property
    def intercept(self) -> Any:
        """A number, or a Series by quantile when `quantile` was a sequence."""
        return self._by_quantile.iloc[0]

    @property
    def covariate_coefficients(self) -> pd.Series | pd.DataFrame:
        """By covariate, with a column per quantile when `quantile` was a sequence."""
        return self._by_quantile.iloc[1 : 1 + len(self.covariates)]

    @property
    def quantile_coefficients(self) -> pd.DataFrame:
        """The selected terms (columns) refitted over a grid of quantiles (rows)."""
        if callable(self.profile):
            self.profile = self.profile()
        return self.profile

    @property
    def _by_quantile(self) -> pd.Series | pd.DataFrame:
        return self.coefficients if isinstance(self.settings.quantile, tuple) else self.coefficients.iloc[:, 0]

    def predict(self, X: Any, condition_on: Any = None) -> np.ndarray:
        """The fitted quantile for each row (n,), or (n, quantiles) when `quantile` was a sequence.

        Labelled columns are found by name, and only the selected ones are needed; an array needs every column, in the
        original order. Covariates come from `condition_on`, or else from X. A gap counts as the column's fitted mean,
        but a row of nothing but gaps gives NaN. Absorbed effects count as their average.
        """
        table, others = as_table(X), [self.target, *(covariate.name for covariate in self.covariates)]
        variables = variable_values(self.terms, self.table.index, others, table)
        covariates = covariate_values(self.covariates, table, condition_on)
        values, means = np.hstack([covariates, variables]), [term.mean for term in (*self.covariates, *self.terms)]
        design = np.column_stack([np.ones(len(values)), np.where(np.isnan(values), means, values)])
        design[np.isnan(values).all(axis=1) & bool(means)] = np.nan
        return design @ self._by_quantile.to_numpy()

    def plot_ranking(self) -> "Figure":
        """The size of each ridge coefficient against its rank, with the selected variables marked."""
        figure, (axes,) = canvas.panels(1, WIDE, 3.2)
        table = self.table.assign(size=self.table["ridge_coef"].abs()).sort_values("ridge_rank")
        chosen = table[table["selected"]]
        axes.plot(table["ridge_rank"], table["size"], ".", color=FAINT, markersize=6, markeredgewidth=0)
        axes.plot(chosen["ridge_rank"], chosen["size"], ".", color=ACCENT, markersize=10, markeredgewidth=0)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:,g}")
        canvas.name_points(axes, chosen.index[:NAMED], chosen["ridge_rank"].head(NAMED), chosen["size"].head(NAMED))
        canvas.describe(axes, "Ranking by quantile ridge regression", "rank", "size of ridge coefficient")
        return figure

    def plot_path(self) -> "Figure":
        """What entered, left and was rejected, in order, with its statistic against the threshold."""
        paths = self.path.groupby("quantile")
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

    def plot_coefficients(self) -> "Figure":
        """The coefficients of the first twelve selected terms, refitted across quantiles."""
        profiles = self.quantile_coefficients.iloc[:, :PROFILES]
        figure, grid = canvas.small_panels(profiles.shape[1])
        for place, ((name, profile), axes) in enumerate(zip(profiles.items(), grid, strict=True)):
            axes.axhline(0, color=FAINT, linewidth=0.8)
            axes.plot(profile, color=COLOURS[0])
            axes.plot(profile.loc[list(self.settings.quantiles)], "o", color=ACCENT, markersize=5)
            axes.set_xlim(0, 1)
            canvas.describe(axes, canvas.shortened(name), "quantile", "" if place else "coefficient")
        return figure

    def plot_training(self) -> "Figure":
        """The ridge solver's objective."""
        return canvas.loss_curves(self.losses, "Solving the ridge")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that holds this result, and none of the data's rows."""
        frames = {
            name: getattr(self, name) for name in ("table", "path", "coefficients", "history", "intervals", "held_out")
        }
        state = {name: getattr(self, name) for name in ("terms", "covariates", "notes", "diagnostics", "target")}
        state |= {"frames": frames | {"profile": self.quantile_coefficients}, "settings": asdict(self.settings)}
        save_checkpoint(path, SCHEMA.kind, state)

    @classmethod
    def from_state(cls, state: State) -> Self:
        frames = state["frames"]
        frames["coefficients"].columns.name = "quantile"
        return cls(
            **frames,
            terms=tuple(ModelTerm(*term) for term in state["terms"]),
            covariates=tuple(ModelTerm(*term) for term in state["covariates"]),
            notes=tuple(state["notes"]),
            diagnostics=dict(state["diagnostics"]),
            settings=SelectSettings(**state["settings"]),
            target=state["target"],
        )


SCHEMA = Schema("select", SelectResult.from_state)
