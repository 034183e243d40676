"""Settings of `select`."""

import math
from dataclasses import dataclass
from typing import Literal

from nfs_lightning.settings.declaration import Settings, option, require


@dataclass(frozen=True)
class SelectSettings(Settings):
    """How to rank variables by quantile ridge regression, and select among them."""

    quantile: float | tuple[float, ...] = option(
        0.5, "The quantile of the target to model. With several, a variable that any of them needs is selected."
    )
    procedure: Literal["sequential", "vanilla"] = option(
        "sequential", "sequential lets variables enter, compete and leave; vanilla walks down the ranking once."
    )
    alpha: float = option(0.01, "The chance of selecting any variable that does not matter. It sets the threshold.")
    threshold_constant: float | None = option(
        None, "Use the paper's threshold C · k · log n · log p for the k-th variable, with this C, in place of alpha."
    )
    max_size: int | None = option(None, "The most variables in one quantile's model. By default the rows decide.")
    penalty: float | Literal["auto", "cv"] = option(
        "auto", "The ridge penalty on standardised data: a number, auto, or cv for five-fold cross-validation."
    )
    bandwidth: float | Literal["auto"] = option(
        "auto", "How much to smooth the check loss, in units of the spread of what is fitted. auto is 3/∛n."
    )
    kernel: Literal["gaussian", "logistic", "uniform", "epanechnikov"] = option(
        "gaussian", "The kernel that smooths the check loss."
    )
    subsamples: int | None = option(
        None, "Repeat the selection this often, for each variable's frequency. The command line takes 20 on small data."
    )
    subsample_share: float = option(0.8, "The share of the rows in each subsample.")
    splits: int = option(0, "Split the rows in two this many times, for intervals and a held-out loss. 10 is enough.")
    confidence: float = option(0.95, "The level of those intervals.")
    seed: int = option(0, "Seeds the subsamples, the splits and the cross-validation folds. Nothing else is random.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole(None, max_size=1, subsamples=0, splits=0, seed=0)
        self.require_fraction("quantile", "alpha", "subsample_share", "confidence")
        require(self.quantiles, "quantile needs at least one value.")
        require(len(set(self.quantiles)) == len(self.quantiles), f"quantile lists a value twice: {self.quantile}.")
        for name in "penalty", "bandwidth", "threshold_constant":
            value = getattr(self, name)
            require(not isinstance(value, float) or 0 < value < math.inf, f"{name} must be positive, not {value}.")

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.quantile if isinstance(self.quantile, tuple) else (self.quantile,)

    def bandwidth_for(self, rows: int) -> float:
        """With the default, the bias of smoothing, of order h², falls faster than a standard error."""
        return 3 / rows ** (1 / 3) if self.bandwidth == "auto" else self.bandwidth
