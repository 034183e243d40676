"""The result of a screen or a retest."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import torch

from nfs_lightning.data.phrases import counted
from nfs_lightning.inference.multiplicity import adjust, harmonic_combination, inflation
from nfs_lightning.reporting.results import Result, named, with_content
from nfs_lightning.runtime.checkpoint import Schema, State, save_checkpoint
from nfs_lightning.screening import saving, screen_plots, verdict
from nfs_lightning.screening.explanation import factor_table
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.screen_plots import best_first
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_SHOWN, MOST_SHOWN = 5, 10
ERROR_RATES = {"bh": "false discovery rate", "by": "false discovery rate", "holm": "family-wise error rate"}
STORED = ("table", "curves", "history", "groups", "pairs", "remarks")


@dataclass(repr=False)
class ScreenResult(Result):
    """What `screen` and `retest` found. Start from `table`, `selected` and `notes`."""

    table: pd.DataFrame
    """One row per variable, in input order."""
    model: ScreenModel
    curves: pd.DataFrame
    """The top variables' effect curves: variable, axis, level, x, effect and se."""
    history: pd.DataFrame
    """Training curves: curve, step and loss."""
    groups: pd.DataFrame | None
    pairs: pd.DataFrame | None
    remarks: tuple[str, ...]
    """Notes on this run, beyond those of the model."""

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
        return "\n".join(filter(None, [" ".join(lines), self.explanation, self.verdict]))

    @property
    def top(self) -> pd.DataFrame:
        """The main columns of the best few variables; independent signals first, if they were sought."""
        ranked = screen_plots.signals_first(self.table.dropna(subset="p_value"))
        columns = ["p_value", "q_value", "selected", "independent", "effect", "effect_se", "shape", "quantile"]
        shown = min(max(ranked["selected"].sum(), FEWEST_SHOWN), MOST_SHOWN)
        return named(ranked.filter(columns).head(shown))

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
        return with_content(
            manhattan=(self.plot_manhattan, tested),
            effects=(self.plot_effects, len(self.curves)),
            qq=(self.plot_qq, tested),
            scree=(self.plot_scree, len(self.scree)),
            training=(self.plot_training, len(self.history)),
        )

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
        """What the conditioning set itself explains of the response, and what to try if that hides the variables."""
        return verdict.explanation(self.model, self.factors, self.diagnostics)

    @property
    def verdict(self) -> str:
        """Whether the p-values look calibrated, and what was done to that end."""
        return verdict.calibration(self.model, self.diagnostics)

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
        kept = self.curves[~self.curves["variable"].isin(table.index)]
        curves = pd.concat([kept, curves]) if len(kept) and len(curves) else max(kept, curves, key=len)
        return replace(
            self,
            table=self._joined(self.table, table),
            model=later.model,
            curves=curves.reset_index(drop=True),
            groups=self._joined(self.groups, later.groups),
            pairs=self._joined(self.pairs, later.pairs),
            remarks=(*self.remarks, *later.remarks),
        )

    def _joined(self, earlier: Any, later: Any) -> Any:
        if earlier is None or later is None:
            return later if earlier is None else earlier
        return with_q_values(pd.concat([earlier.drop(later.index, errors="ignore"), later]), self.settings)

    def save(self, path: str | os.PathLike[str]) -> None:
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
    """`table` led by p_value, q_value and selected."""
    q_values = adjust(table["p_value"].to_numpy(), settings.correction)
    table = table.assign(q_value=q_values, selected=q_values <= settings.fdr)
    return table[list(dict.fromkeys(["p_value", "q_value", "selected", *table.columns]))]
