"""The results that users get: those of the pipelines, with plots, a report and a display."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from nfs_lightning.data.phrases import counted
from nfs_lightning.pipelines.checkpoint import atomic_file
from nfs_lightning.pipelines.screening import Screening
from nfs_lightning.pipelines.selection import Selection
from nfs_lightning.reporting import canvas, screen_plots, select_plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_SHOWN, MOST_SHOWN = 5, 10
ERROR_RATES = {"bh": "false discovery rate", "by": "false discovery rate", "holm": "family-wise error rate"}


class Presentation(ABC):
    """What can be done with any result, given its `headline`, `top` rows, `notes` and plots."""

    template: ClassVar[str]
    headline: Any
    top: Any
    notes: Any

    @classmethod
    def of(cls, plain: Any) -> Self:
        """Wrap a pipeline's result."""
        return cls(**{field.name: getattr(plain, field.name) for field in fields(plain)})

    @abstractmethod
    def plots(self) -> dict[str, Callable[[], "Figure"]]:
        """The plots that have something to show, by name."""

    def images(self) -> dict[str, bytes]:
        """Those plots as PNG."""
        return {name: canvas.as_png(plot()) for name, plot in self.plots().items()}

    def report(self, path: str | os.PathLike[str] = "report.html") -> None:
        """Write one self-contained HTML page with the findings, tables, plots and settings."""
        from nfs_lightning.reporting.pages import report_page

        with atomic_file(path) as file:
            file.write(report_page(self, self.images()).encode())

    def __repr__(self) -> str:
        rows = self.top.to_string(index=False, na_rep="", float_format="{:.3g}".format) if len(self.top) else ""
        return "\n\n".join(filter(None, [self.headline, rows, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        from nfs_lightning.reporting.pages import notebook_page

        return notebook_page(self)


class ScreenResult(Presentation, Screening):
    """What `screen` and `retest` found. Start from `table`, `selected` and `notes`."""

    template = "screen.html"
    plot_manhattan = screen_plots.manhattan
    plot_qq = screen_plots.qq
    plot_effects = screen_plots.effects
    plot_scree = screen_plots.scree
    plot_training = screen_plots.training

    @property
    def error_rate(self) -> str:
        """What `selected` controls, and at which level."""
        return f"{ERROR_RATES[self.settings.correction]} of {100 * self.settings.fdr:g}%"

    @property
    def headline(self) -> str:
        facts = self.diagnostics
        lines = [
            f"Selected {facts['selected']:,} of {counted(facts['tested'], 'variable')} for {self.target}, "
            f"at a {self.error_rate}. Global p-value: {self.p_global:.2g}."
        ]
        if "independent" in self.table:
            lines.append(f"Independent signals: {self.table['independent'].sum():,}.")
        for name, sets in ("Groups", self.groups), ("Pairs", self.pairs):
            if sets is not None:
                lines.append(f"{name} selected: {sets['selected'].sum():,} of {len(sets):,}.")
        return " ".join(lines)

    @property
    def top(self) -> pd.DataFrame:
        """The main columns of the best few variables; independent signals first, if they were sought."""
        ranked = screen_plots.signals_first(self.table.dropna(subset="p_value"))
        columns = ["p_value", "q_value", "selected", "independent", "effect", "effect_se", "shape", "quantile"]
        shown = min(max(ranked["selected"].sum(), FEWEST_SHOWN), MOST_SHOWN)
        return _named(ranked.filter(columns).head(shown))

    @property
    def losses(self) -> pd.DataFrame:
        """Training curves as loggers get them: curve, step and loss."""
        return self.history

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of a run folder, best first."""
        sets = {"groups": self.groups, "pairs": self.pairs}
        return {"results": self.ranked.rename_axis("variable").reset_index()} | {
            name: table.sort_values("p_value", kind="stable").reset_index()
            for name, table in sets.items()
            if table is not None
        }

    def plots(self) -> dict[str, Callable[[], "Figure"]]:
        tested = self.table["p_value"].count()
        return _with_content(
            manhattan=(self.plot_manhattan, tested),
            effects=(self.plot_effects, len(self.curves)),
            qq=(self.plot_qq, tested),
            scree=(self.plot_scree, len(self.scree)),
            training=(self.plot_training, len(self.history)),
        )


class SelectResult(Presentation, Selection):
    """What `select` chose. Start from `selected`, `coefficients`, `table` and `predict`."""

    template = "select.html"
    plot_ranking = select_plots.ranking
    plot_path = select_plots.path
    plot_coefficients = select_plots.coefficients

    def plot_training(self) -> "Figure":
        """The ridge solver's objective."""
        return canvas.loss_curves(self.losses, "Solving the ridge")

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
        return _named(self.ranked.head(len(self.selected)).filter(regex="^coef|rank|frequency"))

    @property
    def losses(self) -> pd.DataFrame:
        """Training curves as loggers get them: curve, step and loss."""
        names = [f"ridge/objective_q{quantile:g}" for quantile in self.history["quantile"]]
        return pd.DataFrame({"curve": names, "step": self.history["step"], "loss": self.history["objective"]})

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of a run folder, best first."""
        coefficients = self.coefficients.rename(columns="coef_{:g}".format).rename_axis(index="term", columns=None)
        return {"results": self.ranked.reset_index(), "coefficients": coefficients.reset_index(), "path": self.path}

    def plots(self) -> dict[str, Callable[[], "Figure"]]:
        return _with_content(
            coefficients=(self.plot_coefficients, len(self.terms)),
            ranking=(self.plot_ranking, len(self.table)),
            path=(self.plot_path, len(self.path)),
            training=(self.plot_training, len(self.history)),
        )


Result = ScreenResult | SelectResult


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` led by their names as text, so that a wavelength such as 1000.5 is not rounded."""
    return rows.set_axis(pd.Index(map(str, rows.index), name="variable")).reset_index()


def _with_content(**plots: tuple[Callable[[], "Figure"], int]) -> dict[str, Callable[[], "Figure"]]:
    return {name: plot for name, (plot, points) in plots.items() if points}
