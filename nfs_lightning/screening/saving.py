"""The schema of a screen's model in a checkpoint, and its migrations. A field is stored only if it is named here."""

from dataclasses import asdict
from typing import Any

import pandas as pd
import torch

from nfs_lightning.inference.dependence import DEPENDENCES
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime.blocks import on_device
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.screening.background import Kinship
from nfs_lightning.screening.calibration import Calibration
from nfs_lightning.screening.conditioning import Conditioning
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.families import families_of
from nfs_lightning.screening.given import GIVEN
from nfs_lightning.screening.model import Origin, ScreenModel
from nfs_lightning.screening.noise import NOISES, Noise
from nfs_lightning.screening.projector import Projector
from nfs_lightning.screening.reference import Reference
from nfs_lightning.screening.trunk import Prediction
from nfs_lightning.settings.screen import ScreenSettings

ORIGIN = ("ids", "stored_rows", "rows", "known", "names", "projection", "sketches", "scree")
DESIGN = ("response", "inputs", "names", "owners", "n_factors", "evident", "volatility", "sharpened")
ROWS = ("clusters", "serial", "weights", "absorbed")
PROJECTOR = ("basis", "scales", "spreads")
KINSHIP = ("basis", "grams", "checksums", "folds")
MODEL = ("target", "facts", "notes", "run_id", "signals")


def model_state(model: ScreenModel) -> State:
    state = _named(model, MODEL) | {
        "settings": asdict(model.settings),
        "given": model.given.kind,
        "origin": _named(model.origin, ORIGIN),
        "design": _named(model.design, DESIGN + ROWS),
        "references": list(map(_reference_state, model.references)),
    }
    return on_device(state, torch.device("cpu"))


def restore_model(state: State, device: torch.device) -> ScreenModel:
    settings, given, origin = ScreenSettings(**state["settings"]), GIVEN[state["given"]], state["origin"]
    labels = {name: torch.as_tensor(origin[name]).numpy() for name in ("stored_rows", "rows")}
    labels["names"] = pd.Index(origin["names"], tupleize_cols=False)
    design = on_device(Design(**state["design"], held=state["design"]["inputs"][:0]), device)
    references = []
    for saved, family in zip(state["references"], families_of(design, settings), strict=False):
        fit, noise = on_device(saved["conditioning"], device), _restore_noise(on_device(saved["noise"], device), design)
        prediction = Prediction(fit["prediction"], fit["history"])
        conditioning = Conditioning(
            design, family, prediction, fit["fitted"], noise, fit["excess"], not settings.trunk, settings.seed
        )
        references.append(Reference(conditioning, Calibration(settings, saved["bandwidth"], saved["pools"]), given))
    stored = {name: state[name] for name in MODEL}
    return ScreenModel(
        settings, origin=Origin(**origin | labels), design=design, given=given, references=references, **stored
    )


def _reference_state(reference: Reference) -> State:
    conditioning = reference.conditioning
    trunk = {"prediction": conditioning.prediction.values, "history": conditioning.prediction.history}
    return _named(reference.calibration, ("bandwidth", "pools")) | {
        "conditioning": _named(conditioning, ("fitted", "excess")) | trunk,
        "noise": _noise_state(conditioning.noise),
    }


def _noise_state(noise: Noise) -> State:
    return _named(noise, ("kind", "residual")) | {
        "projector": _named(noise.projector, PROJECTOR),
        "rows": _named(noise.rows, ("kind", "parameters")),
        "kinship": noise.kinship and _named(noise.kinship, KINSHIP),
    }


def _restore_noise(state: State, design: Design) -> Noise:
    projector, saved = Projector(**state["projector"], effects=design.effects), state["rows"]
    rows = DEPENDENCES[saved["kind"]](state["residual"], projector.basis, projector.kept, **saved["parameters"])
    return NOISES[state["kind"]](projector, state["residual"], rows, state["kinship"] and Kinship(**state["kinship"]))


def _named(record: Any, names: tuple[str, ...]) -> State:
    return {name: getattr(record, name) for name in names}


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
