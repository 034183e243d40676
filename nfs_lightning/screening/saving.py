"""The schema of a screen's model in a checkpoint, and its migrations. A field is stored only if it is named here."""

from dataclasses import asdict

import pandas as pd
import torch

from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime.blocks import on_device
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.screening.factors.given import GIVEN
from nfs_lightning.screening.model import Origin, ScreenModel
from nfs_lightning.screening.null.fit_schema import (
    conditioning_state,
    design_state,
    named,
    restore_conditioning,
    restore_design,
)
from nfs_lightning.screening.paper.calibration import Calibration
from nfs_lightning.screening.reference import Reference
from nfs_lightning.settings.screen import ScreenSettings

ORIGIN = ("ids", "stored_rows", "rows", "known", "names", "projection", "sketches", "scree", "labels")
CALIBRATION = ("bandwidth", "pools", "layout")
MODEL = ("target", "facts", "notes", "run_id", "signals")


def model_state(model: ScreenModel) -> State:
    state = named(model, MODEL) | {
        "settings": asdict(model.settings),
        "given": model.given.kind,
        "origin": named(model.origin, ORIGIN),
        "design": design_state(model.design),
        "references": [
            {"conditioning": conditioning_state(each.conditioning), "calibration": named(each.calibration, CALIBRATION)}
            for each in model.references
        ],
    }
    return on_device(state, torch.device("cpu"))


def restore_model(state: State, device: torch.device) -> ScreenModel:
    settings, given = ScreenSettings(**state["settings"]), GIVEN[state["given"]]
    design, references = restore_design(on_device(state["design"], device)), []
    for saved in state["references"]:
        conditioning = restore_conditioning(on_device(saved["conditioning"], device), design)
        references.append(Reference(conditioning, Calibration(settings, **saved["calibration"]), given))
    stored = {name: state[name] for name in MODEL}
    return ScreenModel(
        settings, origin=restore_origin(state["origin"]), design=design, given=given, references=references, **stored
    )


def restore_origin(state: State) -> Origin:
    places: State = {name: torch.as_tensor(state[name]).numpy() for name in ("stored_rows", "rows")}
    places["names"] = pd.Index(state["names"], tupleize_cols=False)
    return Origin(**state | places)


def from_format_1(state: State) -> State:
    """The tables stay as they are. The residuals and pools served another test, so a retest fits new ones from the
    rows' responses, factors and covariates."""
    old = state["model"]
    design, first = old["design"], old["references"][0]
    response = torch.tensor(old["known"][old["target"]].to_numpy())[old["rows"]]  # the design's was clipped
    facts = {"bandwidth": first["bandwidth"], "null_draws": len(first["pools"].get("p_value", ()))}
    facts["p_global"] = float(cauchy_combination(state["table"]["p_value"].to_numpy()))
    facts["fit_r2"] = first["conditioning"]["fit_r2"]
    clusters = None if design["clusters"] is None else design["clusters"][None]
    facts["clusters"] = 0 if clusters is None else int(clusters.max()) + 1
    nothing = design["inputs"][:0]
    model: State = {name: old[name] for name in ("target", "notes", "signals")} | {
        "settings": old["settings"] | {"background": "never"},
        "given": "factors" if all(owner is None for owner in design["owners"]) else "others",
        "origin": {name: old[name] for name in ORIGIN if name in old}
        | {"stored_rows": torch.arange(len(old["known"]))},
        "design": design | {"response": response, "clusters": clusters, "volatility": nothing, "sharpened": nothing},
        "references": [],
        "facts": facts,
        "run_id": state["run_id"],
    }
    return {name: value for name, value in state.items() if name != "run_id"} | {"model": model}
