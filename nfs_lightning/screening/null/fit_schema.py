"""The schema of a design and a conditioning in any checkpoint. A field is stored only if it is named here."""

from typing import Any

from nfs_lightning.inference.dependence import DEPENDENCES
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.families.family import Family
from nfs_lightning.screening.families.family_choice import FAMILIES
from nfs_lightning.screening.null.background import Kinship
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.null.noise import NOISES, Noise
from nfs_lightning.screening.null.trunk import Prediction

DESIGN = ("response", "inputs", "names", "owners", "n_factors", "evident", "volatility", "sharpened", "overfit")
ROWS = ("clusters", "serial", "weights", "absorbed", "events", "classes")
FAMILY = ("response", "clip", "stands_for", "level", "events", "weights")
CONDITIONING = ("fitted", "excess", "raw", "seed")
PROJECTOR = ("basis", "scales", "spreads")
KINSHIP = ("basis", "grams", "checksums", "folds")


def named(record: Any, names: tuple[str, ...]) -> State:
    return {name: getattr(record, name) for name in names}


def design_state(design: Design) -> State:
    return named(design, DESIGN + ROWS)


def restore_design(state: State) -> Design:
    return Design(**state, held=state["inputs"][:0])


def family_state(family: Family) -> State:
    return named(family, ("kind", *(name for name in FAMILY if hasattr(family, name))))


def restore_family(state: State) -> Family:
    return FAMILIES[state["kind"]](**{name: state[name] for name in FAMILY if name in state})


def conditioning_state(conditioning: Conditioning) -> State:
    """Without its design, which the families of a screen share."""
    return named(conditioning, CONDITIONING) | {
        "family": family_state(conditioning.family),
        "prediction": named(conditioning.prediction, ("values", "history")),
        "noise": _noise_state(conditioning.noise),
    }


def restore_conditioning(state: State, design: Design) -> Conditioning:
    family, noise = restore_family(state["family"]), _restore_noise(state["noise"], design)
    stored = {name: state[name] for name in CONDITIONING}
    return Conditioning(design, family, Prediction(**state["prediction"]), noise=noise, **stored)


def _noise_state(noise: Noise) -> State:
    return named(noise, ("kind", "residual")) | {
        "projector": named(noise.projector, PROJECTOR),
        "rows": named(noise.rows, ("kind", "parameters")),
        "kinship": noise.kinship and named(noise.kinship, KINSHIP),
    }


def _restore_noise(state: State, design: Design) -> Noise:
    projector, saved = Projector(**state["projector"], effects=design.effects), state["rows"]
    fit = state["residual"], projector.taken_from_residuals, projector.kept
    rows = DEPENDENCES[saved["kind"]](*fit, **saved["parameters"])
    return NOISES[state["kind"]](projector, state["residual"], rows, state["kinship"] and Kinship(**state["kinship"]))
