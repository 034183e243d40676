"""Factor data with a known answer, for demonstrations, tests and studies of size and power."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import signal, special

from nfs_lightning.settings.declaration import require

EFFECTS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "linear": lambda own, factors: own,
    "quadratic": lambda own, factors: own**2,
    "threshold": lambda own, factors: 1.0 * (own > 0.8),
    "bump": lambda own, factors: np.exp(-2 * own**2),
    "wave": lambda own, factors: np.sin(2 * own + 1),
    "saturating": lambda own, factors: np.tanh(2 * own),
    "interaction": lambda own, factors: own * factors[:, 0],
    "gated": lambda own, factors: own * np.tanh(factors[:, 0] * factors[:, -1]),
}
"""Shapes of a variable's effect, as functions of its own part (n,) and the factors (n, r)."""

Scenario = Literal[
    "gaussian",
    "heavy_tails",
    "skewed",
    "heteroskedastic",
    "weak_factors",
    "curved_factors",
    "genotypes",
    "counts",
    "rare_binary",
    "outliers",
    "gaps",
    "serial",
    "clustered",
    "mixed",
    "volatility",
    "relatives",
    "slow_decay",
]
SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
CLUSTER_SIZE, LINKAGE = 5, 0.7
KINDS, CARRIERS = ("continuous", "common", "rare", "imputed"), 12
"""The columns of the mixed scenario take these kinds in turn. A rare or an imputed one has so many carriers."""
FAMILY_SIZE, FURTHER_FACTORS = 8, 100


@dataclass(frozen=True)
class FactorSimulation:
    X: pd.DataFrame
    y: pd.Series
    active: list[str]
    """The columns that add something beyond the factors, named after the shape of their effect."""
    factors: np.ndarray
    own_parts: np.ndarray
    clusters: np.ndarray | None


def simulate_factor_data(
    n: int = 500,
    d: int = 2000,
    *,
    effects: Sequence[str] = (),
    strength: float = 0.35,
    scenario: Scenario = "gaussian",
    n_factors: int = 4,
    neighbours: int = 0,
    measured: bool = False,
    factor_share: float | None = None,
    seed: int = 0,
) -> FactorSimulation:
    """Draw X = FBᵀ + U, model (1) of Fan, Wang and Zhao, and a response that is nonlinear in F.

    The first columns each add one of `effects` to y, with standard deviation `strength` against unit noise. Each
    has `neighbours` later columns, whose own parts are correlated with its own at 0.7. An effect is a function of
    the column's own part or, if `measured`, of the column as it is. `factor_share` sets how much of each column's
    variance the factors explain.
    """
    require(scenario in SCENARIOS, f"scenario must be one of {', '.join(SCENARIOS)}, not {scenario!r}.")
    require(set(effects) <= set(EFFECTS), f"effects must be among {', '.join(EFFECTS)}.")
    require(len(effects) * (1 + neighbours) <= d and n_factors >= 1, "A simulation needs a factor, and enough columns.")
    require(factor_share is None or 0 < factor_share < 1, f"factor_share must lie in (0, 1), not {factor_share}.")
    random = np.random.default_rng(seed)
    clusters = np.arange(n) // CLUSTER_SIZE if scenario == "clustered" else None
    factors, own, noise = _ingredients(n, d, n_factors, scenario, random)
    linked = np.arange(len(effects), len(effects) * (1 + neighbours))
    own[:, linked] = LINKAGE * own[:, linked % max(len(effects), 1)] + np.sqrt(1 - LINKAGE**2) * own[:, linked]
    x = _candidates(factors, own, scenario, factor_share, random)
    if scenario == "slow_decay":  # ever weaker factors, which move the columns and the response alike
        further = random.standard_normal((n, FURTHER_FACTORS)) * np.arange(3, 3 + FURTHER_FACTORS) ** -0.75
        x += 2.5 * further @ random.standard_normal((FURTHER_FACTORS, d))
        noise = 0.7 * (noise + _standard(further @ (random.standard_normal(FURTHER_FACTORS) / further.std(0) ** 0.7)))
    first, second, last = (factors[:, k % n_factors] for k in (0, 1, -1))
    y = np.tanh(2 * first) + 0.6 * first * second + np.sqrt(1 + 2 * last**2) + 0.5 * second + noise
    for column, effect in enumerate(effects):
        shape = EFFECTS[effect](_standard(x[:, column]) if measured else own[:, column], factors)
        y += strength * _standard(shape)
    if scenario == "rare_binary":
        y = 1.0 * (y > np.quantile(y, 0.95))
    elif scenario == "outliers":
        y[random.choice(n, max(1, n // 100), replace=False)] += 30
    active = [f"{effect}_{column}" for column, effect in enumerate(effects)]
    names = active + [f"near_{active[column % len(active)]}_{column}" for column in linked]
    names += [f"x{column}" for column in range(len(names), d)]
    return FactorSimulation(pd.DataFrame(x, columns=names), pd.Series(y, name="y"), active, factors, own, clusters)


def _ingredients(n: int, d: int, r: int, scenario: Scenario, random: np.random.Generator) -> list[np.ndarray]:
    """The factors (n, r), the own parts (n, d) and the noise (n,), each with variance near one."""
    draws = random.standard_normal((n, r + d + 1))
    if scenario == "heavy_tails":
        draws[:, r:] = random.standard_t(3.5, (n, d + 1)) / np.sqrt(3.5 / 1.5)
    elif scenario == "skewed":
        draws[:, r:] = (draws[:, r:] ** 2 - 1) / np.sqrt(2)
    elif scenario == "heteroskedastic":
        draws[:, r:] *= np.exp(0.5 * draws[:, :1] - 0.25)
    elif scenario == "serial":
        draws = signal.lfilter([0.6], [1, -0.8], draws, axis=0)
    elif scenario == "clustered":
        draws = (draws + random.standard_normal(draws.shape)[np.arange(n) // CLUSTER_SIZE]) / np.sqrt(2)
    elif scenario == "volatility":  # shared by the noise and a fifth of the columns, and unseen in the factors
        draws[:, r + 4 * d // 5 :] *= np.exp(0.5 * random.standard_normal((n, 1)) - 0.25)
    elif scenario == "relatives":
        families = random.permutation(n) // FAMILY_SIZE
        draws[:, r:] = (draws[:, r:] + random.standard_normal((n, d + 1))[families]) / np.sqrt(2)
    return [draws[:, :r], draws[:, r:-1], draws[:, -1]]


def _candidates(
    factors: np.ndarray, own: np.ndarray, scenario: Scenario, share: float | None, random: np.random.Generator
) -> np.ndarray:
    n, d = own.shape
    loadings = random.standard_normal((factors.shape[1], d))
    if scenario == "weak_factors":
        loadings *= np.geomspace(0.6, 0.15, len(loadings))[:, None]
    if share is not None:
        loadings *= np.sqrt(share / (1 - share)) / np.linalg.norm(loadings, axis=0)
    common = factors @ loadings
    if scenario == "genotypes":
        return _genotypes(common, own, random)
    if scenario == "counts":
        return 1.0 * random.poisson(np.exp(0.25 * common + 0.5 * own + random.uniform(-1.5, 3, d)))
    x = common + own
    if scenario == "curved_factors":
        x += np.outer(np.abs(factors[:, 0]), random.standard_normal(d))
    elif scenario == "outliers":
        x += 25 * (random.random((n, d)) < 0.002)
    elif scenario == "gaps":
        x[random.random((n, d)) < random.beta(0.6, 2, d) * 0.8] = np.nan
    elif scenario == "mixed":
        x[:, 1::4] = _genotypes(common[:, 1::4], own[:, 1::4], random)
        carried = own >= np.sort(own, axis=0)[-CARRIERS]
        x[:, 2::4], x[:, 3::4] = carried[:, 2::4], abs(carried - random.exponential(0.015, (n, d)))[:, 3::4]
    return x


def _genotypes(common: np.ndarray, own: np.ndarray, random: np.random.Generator) -> np.ndarray:
    carrier = special.expit(0.3 * common + special.logit(random.uniform(0.02, 0.5, own.shape[1])))
    chance = special.ndtr(own)
    return 1.0 * (chance > (1 - carrier) ** 2) + (chance > 1 - carrier**2)


def _standard(values: np.ndarray) -> np.ndarray:
    """With mean 0 and variance 1. A gap counts as the mean."""
    return np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))
