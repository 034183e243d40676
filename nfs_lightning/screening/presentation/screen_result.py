"""The result of a screen or a retest."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch

from nfs_lightning.data.inputs import as_columns
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.inference.multiplicity import adjust, harmonic_combination, inflation
from nfs_lightning.reporting.canvas import draw
from nfs_lightning.reporting.charts import Plot
from nfs_lightning.reporting.results import Result, named, with_content
from nfs_lightning.runtime.checkpoint import FilePath, Schema, State, save_checkpoint
from nfs_lightning.screening import saving
from nfs_lightning.screening.follow_ups.effect_curves import later_curves
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.presentation import screen_plots, verdict
from nfs_lightning.screening.presentation.explanation import factor_table
from nfs_lightning.screening.presentation.genome import chromosomes_of, positions_of
from nfs_lightning.screening.presentation.methods_text import methods_text
from nfs_lightning.screening.presentation.screen_plots import best_first
from nfs_lightning.screening.presentation.wording import Wording, wording_of
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_SHOWN, MOST_SHOWN = 5, 10
SIGNAL_COLUMNS = ["independent", "p_independent", "accounted_by"]
STORED = ("table", "curves", "history", "groups", "pairs", "remarks")


@dataclass(repr=False)
class ScreenResult(Result):
    """What `screen` and `retest` found. Start from `table`, `selected` and `notes`."""

    table: pd.DataFrame
    """One row per variable, in input order."""
    model: ScreenModel
    curves: pd.DataFrame
    """The effect curves of the findings, up to 500, or of the top 30: variable, axis, level, x, effect and se."""
    history: pd.DataFrame
    """Training curves: curve, step and loss."""
    groups: pd.DataFrame | None
    pairs: pd.DataFrame | None
    remarks: tuple[str, ...]
    """Notes on this run, beyond those of the model."""

    template = "screen.html"

    @property
    def headline(self) -> str:
        facts = self.diagnostics
        lines = [
            f"Selected {facts['selected']:,} of {counted(facts['tested'], 'variable')} for {self.target}, "
            f"at a {self.settings.error_rate}. Global p-value: {self.p_global:.2g}."
        ]
        if self.settings.stepwise:
            lines.append(f"Independent signals: {self.table['independent'].sum():,}.")
        if unexplained := self.unexplained:
            lines.append(f"Weaker findings that no signal accounts for: {len(unexplained):,}.")
        for name, sets in ("Groups", self.groups), ("Pairs", self.pairs):
            if sets is not None:
                lines.append(f"{name} selected: {sets['selected'].sum():,} of {len(sets):,}.")
        return "\n".join(filter(None, [" ".join(lines), self.verdict, self.explanation, self.next_step]))

    @property
    def top(self) -> pd.DataFrame:
        """The main columns of the best few variables; independent signals first, if they were sought."""
        settings, shown = self.settings, min(max(self.table["selected"].sum(), FEWEST_SHOWN), MOST_SHOWN)
        columns = ["p_value", "q_value", "selected", *SIGNAL_COLUMNS * settings.stepwise]
        columns += ["effect", "effect_se", *["slope"] * bool(self.wording.ratio), "shape", "class"]
        columns += ["quantile"] * (len(settings.quantile) > 1)
        columns += [f"q_{test}" for test in further_tests(settings)]
        rows = screen_plots.signals_first(self.table.dropna(subset="p_value")).head(shown).filter(columns)
        return named(rows.where(rows.notna(), np.nan))  # None would print as a word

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

    def browsed_tables(self) -> dict[str, pd.DataFrame]:
        """After a stepwise search, `accounted_by` also says where no signal accounts for a finding."""
        tables = self.tables()
        if self.settings.stepwise:
            results = tables["results"]
            is_unexplained = results["variable"].isin(self.unexplained)
            results["accounted_by"] = results["accounted_by"].astype(object).mask(is_unexplained, "(no signal)")
        return tables

    def plots(self) -> dict[str, Callable[[], Plot]]:
        tested = self.table["p_value"].count()
        return with_content(
            manhattan=(partial(screen_plots.manhattan, self.table), tested),
            effects=(partial(screen_plots.top_effects, self), len(self.curves)),
            qq=(partial(screen_plots.qq, self), tested),
            scree=(partial(screen_plots.scree, self), len(self.scree)),
            training=(partial(screen_plots.training, self), len(self.history)),
        )

    def plot_manhattan(self, chromosome: Any = None, start: float | None = None, end: float | None = None) -> "Figure":
        """Each variable's evidence: all of them, or those on a `chromosome`, between two positions."""
        inside, positions = np.ones(len(self.table), bool), positions_of(self.table)
        if chromosome is not None:
            inside &= chromosomes_of(self.table) == str(chromosome)
        for limit, holds in (start, np.greater_equal), (end, np.less_equal):
            inside &= limit is None or holds(positions, limit)
        require(inside.any(), "No variable lies there, by the table's columns chromosome and position.")
        return draw(screen_plots.manhattan(self.table[inside]))

    def plot_effects(self, names: Any = None, X: Any = None) -> "Figure":
        """The effect curves of the top variables, or of any `names`.

        A result does not keep the data. For a variable that is not in `curves`, give them again as `X`, in any form
        that `retest` takes. Only the named columns are needed.
        """
        if names is None:
            return draw(screen_plots.top_effects(self))
        is_one = not pd.api.types.is_list_like(names) or (isinstance(names, tuple) and names in self.table.index)
        names = list(dict.fromkeys([names] if is_one else names))
        for name in names:
            require(name in self.table.index, f"There is no variable {quoted(name)} in this result.")
            require(self.table["status"][name] == "ok", f"{quoted(name)} was not tested, so it has no curve.")
        rows, curves = self.table.loc[names], self.curves
        if len(lacking := rows[~rows.index.isin(curves["variable"])]):
            require(X is not None, f"The result holds no curve for {listed(lacking.index)}: give the data too, as X.")
            curves = _stacked(curves, later_curves(self.model, as_columns(X), lacking))
        return draw(Plot(screen_plots.effect_charts(self, curves, names), "grid", len(names)))

    def plot_qq(self) -> "Figure":
        """The p-values against those of variables that do not matter."""
        return draw(screen_plots.qq(self))

    def plot_scree(self) -> "Figure":
        """Each principal component's share of the variance."""
        return draw(screen_plots.scree(self))

    def plot_training(self) -> "Figure":
        """The training curves of the trunk, and of the last block's deep heads."""
        return draw(screen_plots.training(self))

    @property
    def settings(self) -> ScreenSettings:
        return self.model.settings

    @property
    def run_id(self) -> str:
        """Shared by a screen and its retests."""
        return self.model.run_id

    @cached_property
    def factors(self) -> pd.DataFrame:
        """A row per factor: the `p_value` of y depending on it, its `share` of y, its `leading` variables."""
        return factor_table(self.model)

    @property
    def target(self) -> Hashable:
        return self.model.target

    @property
    def ranked(self) -> pd.DataFrame:
        """The table, best first."""
        return best_first(self.table)

    @property
    def selected(self) -> list[Hashable]:
        """The names of the variables with q_value ≤ fdr, best first."""
        return list(best_first(self.table[self.table["selected"]]).index)

    @property
    def unexplained(self) -> list[Hashable]:
        """After a stepwise search: the findings that are no independent signal, and that no signal accounts for."""
        if not self.settings.stepwise:
            return []
        found = best_first(self.table[self.table["selected"]])
        return list(found.index[found["independent"].ne(True) & found["accounted_by"].isna()])

    @property
    def p_global(self) -> float:
        """The p-value of "no variable adds anything to the conditioning set"."""
        return self.model.facts.get("p_global") or harmonic_combination(self.table["p_value"].to_numpy())

    @property
    def n_factors(self) -> int:
        return self.model.design.n_factors

    @property
    def scree(self) -> pd.Series:
        """Each leading principal component's share of the candidates' variance."""
        shares = self.model.origin.scree.numpy()
        return pd.Series(shares, pd.RangeIndex(1, len(shares) + 1, name="component"), name="share")

    @property
    def diagnostics(self) -> dict[str, Any]:
        p_values = self.table["p_value"].dropna()
        return {
            "rows": len(self.model.origin.rows),
            "variables": len(self.table),
            "tested": len(p_values),
            "selected": int(self.table["selected"].sum()),
            "factors": self.n_factors,
            "evident_factors": self.model.design.evident,
            **dict.fromkeys(("clusters", "autoregression_order", "background_share"), 0),
            **self.model.facts,
            "inflation": inflation(p_values.to_numpy()),
            "p_global": self.p_global,
        }

    @property
    def explanation(self) -> str:
        """What the conditioning set itself explains of the response."""
        return verdict.explanation(self.model, self.factors)

    @property
    def held_fixed(self) -> str:
        """What each variable was tested given, in words."""
        return verdict.held_fixed(self.model)

    @property
    def verdict(self) -> str:
        """Whether the p-values look calibrated, and what was done to that end."""
        return verdict.calibration(self.model, self.diagnostics).text

    @property
    def is_in_doubt(self) -> bool:
        """Whether the verdict gives reason to doubt the error rate."""
        return bool(verdict.calibration(self.model, self.diagnostics).remedy)

    @property
    def next_step(self) -> str:
        """What to try if the verdict is bad or the factors hide the variables, or else to do with the findings."""
        return verdict.next_step(self.model, self.factors, self.diagnostics)

    @property
    def methods(self) -> str:
        """What was done, in paragraphs for a paper."""
        return methods_text(self)

    @property
    def wording(self) -> Wording:
        return wording_of(self.model)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, in sentences."""
        notes = [*self.model.notes, *verdict.assumptions(self.model, self.diagnostics)]
        untested = self.table["status"][self.table["status"] != "ok"].value_counts()
        if len(untested):
            notes.append("Not tested: " + "; ".join(f"{count} {status}" for status, count in untested.items()) + ".")
        return (*notes, *self.remarks)

    def join(self, later: "ScreenResult") -> Self:
        """This result and a retest of it, with q-values over both. A repeated name takes its new row."""
        require(self.run_id == later.run_id, "Only a screen and its retests can be joined.")
        table, curves = later.table, later.curves
        if self.table.index.dtype.kind == "i" and table.index.equals(pd.RangeIndex(len(table))):
            start = self.table.index.max() + 1  # unnamed columns are numbered on from the earlier ones
            table, curves = table.set_axis(table.index + start), curves.assign(variable=curves["variable"] + start)
            if "accounted_by" in table:
                table["accounted_by"] = [
                    name + start if isinstance(name, Integral) else name for name in table["accounted_by"]
                ]
        curves = _stacked(self.curves[~self.curves["variable"].isin(table.index)], curves)
        return replace(
            self,
            table=self._joined(self.table, table),
            model=later.model,
            curves=curves,
            groups=self._joined(self.groups, later.groups),
            pairs=self._joined(self.pairs, later.pairs),
            remarks=(*self.remarks, *later.remarks),
        )

    def _joined(self, earlier: Any, later: Any) -> Any:
        if earlier is None or later is None:
            return later if earlier is None else earlier
        return with_q_values(pd.concat([earlier.drop(later.index, errors="ignore"), later]), self.settings)

    def save(self, path: FilePath) -> None:
        """Write a checkpoint for `retest` and `load`. It holds the response and other values of every row."""
        save_checkpoint(path, SCHEMA.kind, self.state())

    def state(self) -> State:
        return {name: getattr(self, name) for name in STORED} | {"model": saving.model_state(self.model)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = saving.restore_model(state["model"], torch.device("cpu"))
        return cls(model=model, **{name: state[name] for name in STORED})


SCHEMA = Schema("screen", ScreenResult.from_state, {1: saving.from_format_1})


def with_q_values(table: pd.DataFrame, settings: ScreenSettings) -> pd.DataFrame:
    """`table` led by p_value, q_value and selected. A further test's q-values follow its p-values."""
    q_values = adjust(table["p_value"].to_numpy(), settings.correction)
    table = table.assign(q_value=q_values, selected=q_values <= settings.fdr)
    order = list(dict.fromkeys(["p_value", "q_value", "selected", *table.columns]))
    for test in further_tests(settings):
        if f"p_{test}" in table:
            table[f"q_{test}"] = adjust(table[f"p_{test}"].to_numpy(), settings.correction)
            order.insert(order.index(f"p_{test}") + 1, f"q_{test}")
    return table[list(dict.fromkeys(order))]


def further_tests(settings: ScreenSettings) -> list[str]:
    return ["curvature"] * settings.curvature + ["interaction"] * bool(settings.interact_with)


def _stacked(earlier: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """An empty table has no say in the columns' types."""
    return pd.concat([each for each in (earlier, later) if len(each)] or [later], ignore_index=True)
