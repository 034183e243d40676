"""The result of a screen of many responses, and its schema in a checkpoint."""

from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns, annotated
from nfs_lightning.data.phrases import counted
from nfs_lightning.inference.multiplicity import adjust
from nfs_lightning.reporting.canvas import draw
from nfs_lightning.reporting.charts import ACCENT, FAINT, Chart, Mark, Plot, point_names
from nfs_lightning.reporting.results import Result, with_content
from nfs_lightning.runtime.checkpoint import FilePath, Schema, State, save_checkpoint
from nfs_lightning.screening.model import Origin
from nfs_lightning.screening.null.fit_schema import named, restore_design
from nfs_lightning.screening.presentation.methods_text import CORRECTIONS
from nfs_lightning.screening.presentation.screen_result import MOST_SHOWN
from nfs_lightning.screening.presentation.verdict import held_in
from nfs_lightning.screening.saving import ORIGIN, restore_origin
from nfs_lightning.settings.screen import ManySettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STORED, MODEL = (
    ("hits", "responses", "variables", "threshold", "remarks"),
    ("annotations", "batches", "notes", "run_id"),
)


@dataclass(frozen=True)
class ManyModel:
    """All that testing a new variable needs."""

    settings: ManySettings
    origin: Origin
    annotations: pd.DataFrame
    """Of the responses."""
    batches: list[State]
    notes: tuple[str, ...]
    run_id: str


@dataclass(repr=False)
class ManyResult(Result):
    """What `screen_many` found. Start from `hits` and `responses`."""

    hits: pd.DataFrame
    """The pairs with a p-value of at most `threshold`, best first. Their q-values allow for all the pairs."""
    responses: pd.DataFrame
    """A row per response. Its p-value is Simes's, for "no variable adds anything"."""
    variables: int
    threshold: float
    model: ManyModel
    remarks: tuple[str, ...]

    template = "many.html"
    losses = pd.DataFrame(columns=["curve", "step", "loss"])

    @classmethod
    def of(
        cls,
        exact: pd.DataFrame,
        tested: pd.DataFrame,
        model: ManyModel,
        columns: Columns,
        threshold: float,
        remarks: tuple[str, ...],
    ) -> Self:
        """From the pairs that got the `exact` test, with each variable as its place, and the responses as `tested`."""
        settings, exact = model.settings, exact.dropna(subset="p_value").sort_values("p_value", kind="stable")
        responses, by_response = (
            tested.set_index("response").reindex(model.annotations.index),
            exact.groupby("response"),
        )
        exact = exact.assign(simes=exact["p_value"] / (by_response.cumcount() + 1).to_numpy(), place=exact["variable"])
        exact["variable"] = columns.names.to_flat_index()[exact["place"]]

        hits = exact[exact["p_value"] <= threshold].reset_index(drop=True)
        hits.insert(3, "q_value", adjust(hits["p_value"].to_numpy(), settings.correction, responses["tested"].sum()))
        hits.insert(4, "selected", hits["q_value"] <= settings.fdr)
        hits = annotated(hits.drop(columns=["simes", "place"]), columns.take_columns(hits["place"].to_numpy()))

        best = exact.astype({"variable": object}).groupby("response").agg({"simes": "min", "variable": "first"})
        best = best.reindex(responses.index)
        p_values = (best["simes"] * responses["tested"]).clip(upper=1)
        q_values, findings = (
            adjust(p_values.to_numpy(), settings.correction),
            hits.groupby("response")["selected"].sum(),
        )
        summary = {"p_value": p_values, "q_value": q_values, "selected": q_values <= settings.fdr}
        summary |= {"findings": findings.reindex(responses.index, fill_value=0), "best_variable": best["variable"]}
        responses = pd.DataFrame(summary).join(responses).join(model.annotations, rsuffix="_annotation")
        return cls(hits, responses.rename_axis("response"), columns.shape[1], threshold, model, remarks)

    @property
    def settings(self) -> ManySettings:
        return self.model.settings

    @property
    def run_id(self) -> str:
        return self.model.run_id

    @property
    def target(self) -> str:
        return counted(len(self.responses), "response")

    @property
    def selected(self) -> list[tuple[Hashable, Hashable]]:
        """The response and the variable of each pair with q_value ≤ fdr, best first."""
        return list(self.hits.query("selected")[["response", "variable"]].itertuples(index=False, name=None))

    @property
    def diagnostics(self) -> dict[str, Any]:
        pairs = int(self.responses["tested"].sum())
        return {
            "responses": len(self.responses),
            "variables": self.variables,
            "pairs": pairs,
            "factors": self.model.origin.projection.shape[1],
            "selected": int(self.hits["selected"].sum()),
            "selected_responses": int(self.responses["selected"].sum()),
            "unselected_hits": int((~self.hits["selected"]).sum()),
            "hits_by_chance": round(pairs * self.threshold),
        }

    @property
    def headline(self) -> str:
        facts = self.diagnostics
        return (
            f"Selected {facts['selected']:,} of {counted(facts['pairs'], 'pair')}, at a {self.settings.error_rate}. "
            f"Some variable matters for {facts['selected_responses']:,} of the {self.target}.\n{self.verdict}"
        )

    @property
    def verdict(self) -> str:
        facts = self.diagnostics
        if len(self.hits) and not facts["unselected_hits"] and self.threshold < self.settings.fdr:
            return f"Every pair with p ≤ {self.threshold:.2g} is selected. A larger threshold may select more."
        return (
            f"Besides the selected, p ≤ {self.threshold:.2g} for {counted(facts['unselected_hits'], 'pair')}, "
            f"where chance alone gives about {facts['hits_by_chance']:,}."
        )

    @property
    def top(self) -> pd.DataFrame:
        columns = ["response", "variable", "p_value", "q_value", "selected", "effect", "effect_se", "shape"]
        return self.hits[columns].head(MOST_SHOWN).astype({"response": str, "variable": str})

    @property
    def notes(self) -> tuple[str, ...]:
        rows, related = self.responses["n"], int(self.responses["background"].sum())
        span = f"{rows.min():,}" + f" to {rows.max():,}" * int(rows.max() > rows.min())
        design = restore_design(self.model.batches[0]["design"])
        notes = [f"Each response was tested on {span} rows, given {held_in(design, in_full=True)}."]
        if related:
            notes.append(f"Corrected {counted(related, 'response')} with a background.")
        if self.settings.window is not None:
            notes.append(
                f"A response was paired with the variables within {self.settings.window:,.0f} of its position."
            )
        return (*self.model.notes, *notes, *self.remarks)

    @property
    def methods(self) -> str:
        return (
            f"We screened {counted(self.variables, 'variable')} for {self.target} by neural factor regression (Fan, "
            f"Wang and Zhao, arXiv:2408.10825), as extended in nfs-lightning {version('nfs-lightning')}. "
            f"{' '.join(self.notes)}\n\nEvery pair got score tests for trends, curves and interactions under noise of "
            f"one variance. Those that came near p = {self.threshold:.2g} got the full tests, joined by the Cauchy "
            f"combination. Pairs were selected at a {self.settings.error_rate} over all pairs "
            f"({CORRECTIONS[self.settings.correction]}), and each response’s p-value is Simes’s."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"hits": self.hits, "responses": self.responses.sort_values("p_value", kind="stable").reset_index()}

    def plots(self) -> dict[str, Callable[[], Plot]]:
        return with_content(responses=(self._responses, self.responses["p_value"].count()))

    def plot_responses(self) -> "Figure":
        """Each response's evidence, in input order."""
        return draw(self._responses())

    def _responses(self) -> Plot:
        table = self.responses.assign(place=np.arange(len(self.responses)) + 1).dropna(subset="p_value")
        marks = [
            Mark("dots", some["place"], -np.log10(some["p_value"]), ACCENT if chosen else FAINT, 3)
            for chosen, some in table.groupby("selected")
        ]
        best = table[table["selected"]].sort_values("p_value", kind="stable")
        names = point_names(best.index, best["place"], -np.log10(best["p_value"]), MOST_SHOWN)
        title = "Evidence for each response"
        return Plot([Chart(title, "response, in input order", "−log₁₀ p", marks, names, "whole", zero="floor")], "wide")

    def save(self, path: FilePath) -> None:
        """Write a checkpoint for `retest` and `load`. It holds every row's responses."""
        model = named(self.model, MODEL) | {
            "settings": asdict(self.settings),
            "origin": named(self.model.origin, ORIGIN),
        }
        save_checkpoint(path, SCHEMA.kind, named(self, STORED) | {"model": model})

    @classmethod
    def from_state(cls, state: State) -> Self:
        saved = state["model"]
        parts = {"settings": ManySettings(**saved["settings"]), "origin": restore_origin(saved["origin"])}
        return cls(model=ManyModel(**saved | parts), **{name: state[name] for name in STORED})


SCHEMA = Schema("screen-many", ManyResult.from_state)
