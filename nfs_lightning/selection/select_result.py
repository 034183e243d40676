"""The result of `select`: a ranking, a short model, and the path that led to it."""

import os
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nfs_lightning.data.objects import as_table
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.reporting.canvas import draw
from nfs_lightning.reporting.charts import Plot
from nfs_lightning.reporting.results import Result, named, with_content
from nfs_lightning.runtime.checkpoint import Schema, State, save_checkpoint
from nfs_lightning.selection import select_plots
from nfs_lightning.selection.prediction import ModelTerm, covariate_values, variable_values
from nfs_lightning.selection.select_methods_text import methods_text
from nfs_lightning.settings.select import SelectSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FRAMES = ("table", "path", "coefficients", "history", "intervals", "held_out", "fit")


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
    fit: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The same columns, on the rows that chose the model."""

    template = "select.html"

    @property
    def ranked(self) -> pd.DataFrame:
        """The table with the selected variables first, and then by ridge rank."""
        return self.table.sort_values(["selected", "ridge_rank"], ascending=[False, True])

    @property
    def headline(self) -> str:
        quantiles = ", ".join(f"{quantile:g}" for quantile in self.settings.quantiles)
        among = counted(len(self.table), "variable")
        lines = [f"Selected {len(self.selected):,} of {among} for {self.target}, at quantile {quantiles}."]
        if len(self.settings.quantiles) > 1 and self.selected:
            choices = self.by_quantile["chose"].items()
            lines += [f"Quantile {quantile:g} chose {listed(names) or 'nothing'}." for quantile, names in choices]
        return " ".join(lines) + f"\n{self.stability}"

    @property
    def stability(self) -> str:
        """Whether other rows would give the same variables, in sentences."""
        if not self.settings.subsamples:
            return "Stability was not measured: set subsamples to 20 or more to see how often each variable is chosen."
        steady, chosen = self._is_steady, self.table["selected"]
        most = f"in most of {counted(self.settings.subsamples, 'subsample')} of the rows"
        others = self.table.index[steady & ~chosen]
        if not chosen.any():
            return f"Chosen {most}: {listed(others) or 'nothing'}."
        sentences = [f"Chosen again {most}: {(steady & chosen).sum()} of the {counted(chosen.sum(), 'variable')}."]
        sentences += [f"So were these, which the model lacks: {listed(others)}."] * bool(len(others))
        return " ".join(sentences + ["Other rows would likely give another model."] * self.is_unstable)

    @property
    def is_unstable(self) -> bool:
        """Whether most subsamples chose fewer than half of the selected variables."""
        return bool(self.settings.subsamples and self._is_steady[self.table["selected"]].mean() < 0.5)

    @property
    def _is_steady(self) -> pd.Series:
        return self.table["frequency"] > 0.5

    @property
    def aim(self) -> str:
        """What is modelled, in words."""
        levels = ", ".join(f"{quantile:g}" for quantile in self.settings.quantiles)
        return f"{'the median' if self.settings.quantiles == (0.5,) else f'quantile {levels}'} of {self.target}"

    @property
    def methods(self) -> str:
        """What was done, in paragraphs for a paper."""
        return methods_text(self)

    @property
    def by_quantile(self) -> pd.DataFrame:
        """A row per quantile: the variables that its own search `chose`, and the share of the covariates' check loss
        that the whole model removes: on the rows that chose it (`explained`) and, with `splits`, on `held_out` ones."""
        quantiles, table = self.settings.quantiles, self.table
        columns = [f"selected_{quantile:g}" for quantile in quantiles] if len(quantiles) > 1 else ["selected"]
        summary = pd.DataFrame({"chose": [tuple(table.index[table[column]]) for column in columns]})
        for name, losses in ("explained", self.fit), ("held_out", self.held_out):
            if len(losses):
                summary[name] = 1 - losses["loss"] / losses["covariates_only"]
        return summary.set_axis(pd.Index(quantiles, name="quantile"))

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

    def plots(self) -> dict[str, Callable[[], Plot]]:
        return with_content(
            coefficients=(partial(select_plots.coefficients, self), len(self.terms)),
            ranking=(partial(select_plots.ranking, self), len(self.table)),
            path=(partial(select_plots.path, self), len(self.path)),
            training=(partial(select_plots.training, self), len(self.history)),
        )

    @property
    def selected(self) -> list[Any]:
        """The names of the selected variables, in input order."""
        return self.table.index[self.table["selected"]].tolist()

    @property
    def intercept(self) -> Any:
        """A number, or a Series by quantile when `quantile` was a sequence."""
        return self._as_asked.iloc[0]

    @property
    def covariate_coefficients(self) -> pd.Series | pd.DataFrame:
        """By covariate, with a column per quantile when `quantile` was a sequence."""
        return self._as_asked.iloc[1 : 1 + len(self.covariates)]

    @property
    def quantile_coefficients(self) -> pd.DataFrame:
        """The selected terms (columns) refitted over a grid of quantiles (rows)."""
        if callable(self.profile):
            self.profile = self.profile()
        return self.profile

    @property
    def _as_asked(self) -> pd.Series | pd.DataFrame:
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
        return design @ self._as_asked.to_numpy()

    def plot_ranking(self) -> "Figure":
        """The size of each ridge coefficient against its rank, with the selected variables marked."""
        return draw(select_plots.ranking(self))

    def plot_path(self) -> "Figure":
        """What entered, left and was rejected, in order, with its statistic against the threshold."""
        return draw(select_plots.path(self))

    def plot_coefficients(self) -> "Figure":
        """The coefficients of the first twelve selected terms, refitted across quantiles."""
        return draw(select_plots.coefficients(self))

    def plot_training(self) -> "Figure":
        """The ridge solver's objective."""
        return draw(select_plots.training(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that holds this result, and none of the data's rows."""
        frames = {name: getattr(self, name) for name in FRAMES}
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
