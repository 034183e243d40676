"""Settings of `select`."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from nfs_lightning.settings.declaration import Settings, option, require


def is_positive_or(value: Any, *words: str | None) -> bool:
    """Whether `value` is a finite positive number or one of `words`."""
    return bool(0 < float(value) < float("inf")) if isinstance(value, Real) else value in words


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
    subsamples: int = option(0, "Repeat the selection on this many subsamples, and report each variable's frequency.")
    subsample_share: float = option(0.8, "The share of the rows in each subsample.")
    seed: int = option(0, "Seeds the subsamples and the cross-validation folds. Nothing else is random.")

    def __post_init__(self) -> None:
        super().__post_init__()
        given: Any = self.quantile
        several = hasattr(given, "__len__") and not isinstance(given, str)
        quantiles = tuple(given) if several else (given,)
        require(
            quantiles and all(is_positive_or(quantile) and quantile < 1 for quantile in quantiles),
            f"quantile must be one or more numbers strictly between 0 and 1, not {given!r}.",
        )
        require(len(set(quantiles)) == len(quantiles), f"quantile lists a value twice: {given!r}.")
        object.__setattr__(self, "quantile", tuple(map(float, quantiles)) if several else float(given))
        for name in "alpha", "subsample_share":
            value = getattr(self, name)
            require(is_positive_or(value) and value < 1, f"{name} must lie strictly between 0 and 1, not {value!r}.")
        for name, words in ("penalty", ("auto", "cv")), ("bandwidth", ("auto",)), ("threshold_constant", (None,)):
            value, others = getattr(self, name), " or ".join(map(str, words))
            require(is_positive_or(value, *words), f"{name} must be a positive number or {others}, not {value!r}.")
        for name, least in ("max_size", 1), ("subsamples", 0), ("seed", 0):
            value = getattr(self, name)
            require(
                (name == "max_size" and value is None) or (isinstance(value, Integral) and int(value) >= least),
                f"{name} must be a whole number of at least {least}, not {value!r}.",
            )

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.quantile if isinstance(self.quantile, tuple) else (self.quantile,)
