"""Settings of the screening test."""

import re
from dataclasses import dataclass, fields
from typing import Literal

from nfs_lightning.settings.declaration import Settings, option, require

OWN = "own"
"""In the settings of a result, this stands for a trunk or head that the user gave."""


def is_import_path(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(\w+\.)*\w+[.:]\w+", value))


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The per-variable regression and score networks."""

    head: str = option(
        "solved", "solved: output layers (fast). deep: a network per variable. Or your own, as module:Class."
    )
    depth: int = option(2, "Hidden layers of a deep head.")
    width: int = option(16, "Units in each hidden layer of a deep head.")
    steps: int = option(150, "Adam steps for a deep regression head.")
    score_steps: int = option(60, "Adam steps for a deep score head.")
    early_stopping: bool = option(True, "Keep each deep head's best weights on a held-out fifth of the rows.")
    bandwidth: float | Literal["cv"] = option(0.7, "Bandwidth of the smoothed derivative, or cv to cross-validate it.")
    seed: int = option(0, "Seed of every random choice.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole(depth=1, width=1, steps=1, score_steps=1, seed=0)
        require(
            self.head in ("solved", "deep", OWN) or is_import_path(self.head),
            f"head must be 'solved', 'deep', your own network or its import path, not {self.head!r}.",
        )
        in_range = self.bandwidth == "cv" or 0.05 <= self.bandwidth <= 2
        require(in_range, f"bandwidth must be cv or in [0.05, 2], not {self.bandwidth!r}.")


@dataclass(frozen=True)
class ScreenSettings(NetworkSettings):
    """Everything that decides a screen's result, other than the data."""

    n_factors: int | Literal["auto"] = option("auto", "Latent factors to condition on. auto errs upward.")
    given: Literal["auto", "factors", "others", "confounders"] = option(
        "auto",
        "Test each variable given the factors, all other variables, or only the factors that the response does not "
        "cause. auto: others up to 30 columns, else factors.",
    )
    family: Literal["auto", "continuous", "binary", "classes"] = option(
        "auto", "The kind of response. auto: two values are binary, and text or a categorical is classes."
    )
    reserved_rows: int = option(0, "Estimate the projection from this many random rows, which are then left out.")
    fdr: float = option(0.1, "Select variables whose q-value is at most this.")
    correction: Literal["bh", "by", "holm"] = option(
        "bh", "q-values by Benjamini-Hochberg, Benjamini-Yekutieli (any dependence) or Holm (family-wise error)."
    )
    serial: Literal["auto", "always", "never"] = option("auto", "Correct for serial correlation along the rows.")
    background: Literal["auto", "always", "never"] = option(
        "auto", "Model what lies past the last factor, such as kinship, as a random effect. auto: where it is clear."
    )
    clip_outliers: bool = option(True, "Clip wild responses: over four times as far from the median as 98% of them.")
    quantile: tuple[float, ...] = option((), "Test these conditional quantiles in place of the mean.")
    stepwise: bool = option(False, "Reduce the hits to independent signals.")
    curvature: bool = option(False, "Add a test that each variable's effect is not a straight line.")
    interact_with: tuple[str, ...] = option(
        (),
        "Add a test of interaction with these: covariates, factor_1, factor_2, ..., or factors for the leading ones.",
    )
    top_pairs: int = option(0, "Test every pair among this many top hits for interaction.")
    trunk: bool | str = option(
        True,
        "Your own network for the factors' effect, as module:Class. --no-trunk fits none, as in the paper.",
    )
    trunk_steps: int | Literal["auto"] = option("auto", "Training steps of the shared trunk.")
    calibration: Literal["pooled", "asymptotic"] = option(
        "pooled", "Compare statistics with simulated nulls, or with the paper's normal limit (too liberal)."
    )
    null_draws: int | Literal["auto"] = option("auto", "Simulated null statistics in the pool.")
    block_size: int | Literal["auto"] = option("auto", "Variables held in memory at once. Results do not depend on it.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole(reserved_rows=0, top_pairs=0)
        self.require_whole("auto", n_factors=0, trunk_steps=1, null_draws=512, block_size=1)
        self.require_fraction("fdr", "quantile")
        for name in ("quantile", "interact_with"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))
        require(self.top_pairs <= 100, f"top_pairs may be at most 100, not {self.top_pairs}.")
        require(
            self.trunk in (True, False, OWN) or is_import_path(self.trunk),
            f"trunk must be True or False, your own network, its import path or predictions, not {self.trunk!r}.",
        )
        require(
            self.trunk or (self.head != "solved" and self.calibration == "asymptotic"),
            "trunk=False is the paper's literal recipe: it needs head='deep' and calibration='asymptotic'.",
        )
        higher_order = self.curvature or self.interact_with or self.top_pairs
        require(
            self.calibration == "pooled" or not (higher_order or self.stepwise or self.quantile),
            "Quantile, stepwise and higher-order tests need calibration='pooled'.",
        )
        require(not (self.quantile and higher_order), "Curvature and interaction are tests of the mean: drop quantile.")

    @property
    def error_rate(self) -> str:
        """What a selection controls, and at which level."""
        rate = "family-wise error rate" if self.correction == "holm" else "false discovery rate"
        return f"{rate} of {100 * self.fdr:g}%"


FOR_MANY = ("n_factors", "family", "fdr", "correction", "serial", "background", "clip_outliers", "trunk_steps", "seed")
NOT_FOR_MANY = tuple(declared.name for declared in fields(ScreenSettings) if declared.name not in FOR_MANY)


@dataclass(frozen=True)
class ManySettings(ScreenSettings):
    """Those of a screen that many responses can share, and which pairs are tested and kept."""

    threshold: float | Literal["auto"] = option(
        "auto", "Keep the pairs with a p-value up to this. auto: 0.0001, or more where the pairs are few."
    )
    window: float | None = option(None, "Pair each response only with the variables this near it on its chromosome.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in NOT_FOR_MANY:
            require(getattr(self, name) == getattr(ScreenSettings, name), f"{name} is for a screen of one response.")
        require(self.family != "classes", "Several classes are for a screen of one response.")
        require(self.threshold == "auto" or 0 < self.threshold <= 1, "threshold must be a p-value above 0.")
        require(self.window is None or self.window >= 0, "window must not be negative.")
