"""The result of a screen or a retest."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import special

from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.inference.multiplicity import adjust, cauchy_combination
from nfs_lightning.pipelines.checkpoint import State, frame_state, restore_frame, save_checkpoint
from nfs_lightning.pipelines.model import ScreenModel
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

KIND = "screen"
FRAMES = ("table", "curves", "history", "groups", "pairs")


@dataclass(repr=False)
class Screening:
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
    run_id: str
    """Shared by a screen and its retests."""

    @property
    def settings(self) -> ScreenSettings:
        return self.model.settings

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
        return float(cauchy_combination(self.table["p_value"].to_numpy()))

    @property
    def n_factors(self) -> int:
        return self.model.design.n_factors

    @property
    def scree(self) -> pd.Series:
        """Each leading principal component's share of the candidates' variance."""
        shares = self.model.scree.numpy()
        return pd.Series(shares, pd.RangeIndex(1, len(shares) + 1, name="component"), name="share")

    @property
    def diagnostics(self) -> dict[str, Any]:
        reference, p_values = self.model.references[0], self.table["p_value"].dropna()
        return {
            "rows": len(self.model.rows),
            "variables": len(self.table),
            "tested": len(p_values),
            "selected": int(self.table["selected"].sum()),
            "factors": self.n_factors,
            "evident_factors": reference.design.evident,
            "clusters": 0 if reference.design.clusters is None else reference.design.n_units,
            "autoregression_order": max(len(each.autoregression) for each in self.model.references),
            "bandwidth": reference.bandwidth,
            "null_draws": len(reference.pools.get("p_value", ())),
            "fit_r2": reference.conditioning.fit_r2,
            "inflation": float(special.chdtri(1, p_values.median()) / special.chdtri(1, 0.5)),
            "p_global": self.p_global,
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, in sentences."""
        facts = self.diagnostics
        notes = [*self.model.notes, f"Each variable was tested on {facts['rows']} rows, given {self._held_fixed()}."]
        if facts["clusters"]:
            notes.append(f"Rows may depend on each other within each of {facts['clusters']} clusters.")
        elif order := facts["autoregression_order"]:
            notes.append(f"Rows are serially correlated: corrected with an autoregression of order {order}.")
        else:
            notes.append("Rows were taken as independent: no serial correction.")
        if self.settings.calibration == "asymptotic":
            notes.append("P-values come from the normal limit and are likely to be far too small.")
        untested = self.table["status"][self.table["status"] != "ok"].value_counts()
        if len(untested):
            notes.append("Not tested: " + "; ".join(f"{count} {status}" for status, count in untested.items()) + ".")
        return (*notes, *self.remarks)

    def _held_fixed(self) -> str:
        design = self.model.design
        covariates = design.names[design.n_factors : design.owners.count(None)]
        parts = [counted(design.n_factors, "factor")] if design.n_factors else []
        if covariates:
            parts.append(listed(covariates))
        if design.holds_candidates:
            parts.append("all the other variables")
        return " and ".join(parts) or "nothing"

    def join(self, later: "Screening") -> Self:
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
        save_checkpoint(path, KIND, self.state())

    def state(self) -> State:
        frames = {name: None if (frame := getattr(self, name)) is None else frame_state(frame) for name in FRAMES}
        return {"model": self.model.state(), "remarks": self.remarks, "run_id": self.run_id, **frames}

    @classmethod
    def from_state(cls, state: State, device: torch.device | str = "cpu") -> Self:
        frames: State = {name: None if state[name] is None else restore_frame(state[name]) for name in FRAMES}
        model = ScreenModel.from_state(state["model"], torch.device(device))
        return cls(model=model, remarks=state["remarks"], run_id=state["run_id"], **frames)


def with_q_values(table: pd.DataFrame, settings: ScreenSettings) -> pd.DataFrame:
    """`table` led by p_value, q_value and selected."""
    q_values = adjust(table["p_value"].to_numpy(), settings.correction)
    table = table.assign(q_value=q_values, selected=q_values <= settings.fdr)
    return table[list(dict.fromkeys(["p_value", "q_value", "selected", *table.columns]))]


def best_first(table: pd.DataFrame) -> pd.DataFrame:
    """By p-value, and by the sup statistic among p-values too small to tell apart."""
    return table.iloc[np.lexsort((-table["stat_sup"], table["p_value"]))]
