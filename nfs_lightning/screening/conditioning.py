"""What every variable is tested against: the response's residual and the space of functions of the factors."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Literal, Self

import torch
from torch import Tensor
from torchmetrics.functional import r2_score

from nfs_lightning.runtime.blocks import orthonormal_basis, standardise
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.targets import MeanTarget, QuantileTarget
from nfs_lightning.screening.trunk import Trunk
from nfs_lightning.settings.declaration import require

HIDDEN_COMPONENTS = 16
SPARE_FACTOR_WEIGHT = 0.1
"""Factors that are there only for safety enter the networks this much smaller, so that they are not overfitted."""
LEADING, MOST_FACTOR_MODIFIERS, MOST_MODIFIERS = 4, 8, 30
UNITS_PER_MODIFIER, UNITS_FOR_PRODUCTS = 20, 200


@dataclass(frozen=True)
class Conditioning:
    basis: Tensor
    """P, orthonormal float64 (n, m): a constant, the inputs and the trunk's leading hidden components."""
    residual: Tensor
    """R (n,): the out-of-fold residual, or its quantile score, projected off P and scaled to unit variance."""
    scale: float
    """The units of y that one unit of R stands for."""
    inputs: Tensor
    """The factors and covariates as networks see them, (c, n)."""
    modifiers: Tensor
    """Functions of the inputs (q, n) by which a variable's effect may vary: single inputs, then products of two."""
    modifier_names: tuple[str, ...]
    n_single: int
    """How many of the modifiers are single inputs."""
    order: Tensor
    """The rows in a random order that does not depend on their order in the data."""
    fit_r2: float
    """The share of the response's variance that the linear fit and the out-of-fold trunk explain."""
    raw: bool = False
    """Whether heads see the variables as they are, not their own parts."""
    history: tuple[tuple[int, float, float], ...] = ()
    """The trunk's step, training loss and out-of-fold loss."""
    trunk_weights: tuple[Tensor, ...] = ()

    @cached_property
    def basis32(self) -> Tensor:
        return self.basis.float()

    @property
    def linear_basis(self) -> Tensor:
        """The columns of P that span the constant and the inputs."""
        return self.basis32[:, : 1 + len(self.inputs)]

    def extended(self, features: Tensor) -> Self:
        """The conditioning that also holds `features` (k, n) fixed."""
        basis = _extend(self.basis, features.T.double())
        residual, scale = _unit_residual(self.residual.double(), basis)
        return replace(self, basis=basis, residual=residual, scale=self.scale * scale)


def condition(
    design: Design,
    quantile: float | None = None,
    *,
    trunk: bool = True,
    steps: int | Literal["auto"] = "auto",
    seed: int = 0,
) -> Conditioning:
    """Fit the response's mean or `quantile` on the design. Without a `trunk`, only centre the response."""
    n, units = len(design.response), design.shuffled_units(seed)
    inputs = _network_inputs(design) if trunk else design.inputs
    y = standardise(design.response[None])[0][0]
    basis = orthonormal_basis(torch.cat([torch.ones_like(y)[None], design.inputs if trunk else inputs[:0]]).T)
    target = MeanTarget() if quantile is None else QuantileTarget(quantile, n)
    left, spread = target.linear_residual(y, basis)
    require(left.std() > 1e-7, "The response is an exact linear function of what is held fixed: no noise is left.")

    history: tuple[tuple[int, float, float], ...] = ()
    weights: tuple[Tensor, ...] = ()
    if trunk and len(inputs):
        network = Trunk(inputs, left / spread, units, target.loss, seed)
        history = tuple(network.fit(_trunk_steps(n) if steps == "auto" else steps))
        weights = tuple(weight.detach().float().cpu() for weight in network.networks.parameters())
        left = left - spread * network.out_of_fold()
        room = min(HIDDEN_COMPONENTS, design.n_units // 10, (n - basis.shape[1]) // 5)
        basis = _extend(basis, network.hidden_units(), room)

    residual, scale = _unit_residual(spread * target.working_residual(left / spread), basis)
    scale *= float(y @ (design.response - design.response.mean())) / n
    order, fit_r2 = units.argsort(stable=True), float(r2_score(y - left, y))
    return Conditioning(
        basis, residual, scale, inputs.float(), *_modifiers(design), order, fit_r2, not trunk, history, weights
    )


def _trunk_steps(n: int) -> int:
    """More rows repay a longer fit, and need one: what the trunk misses must stay small beside 1/√n."""
    return min(1500, round(5.5 * max(n, 400) ** 0.5))


def _network_inputs(design: Design) -> Tensor:
    """Later factors enter smaller, or a dozen weak ones would keep the networks from learning the strong ones."""
    inputs = design.inputs[design.by_relevance].clamp(-5, 5)
    inputs[: design.evident] *= (LEADING / torch.arange(1, design.evident + 1)).clamp(0.5, 1).to(inputs)[:, None]
    inputs[design.evident : design.n_factors] *= SPARE_FACTOR_WEIGHT
    return inputs


def _modifiers(design: Design) -> tuple[Tensor, tuple[str, ...], int]:
    """As many modifiers as the data can carry: leading factors, covariates, further factors, and products."""
    factors = list(range(min(max(design.evident, 1), design.n_factors, MOST_FACTOR_MODIFIERS)))
    ranked = factors[:LEADING] + design.by_relevance[design.n_factors :] + factors[LEADING:]
    chosen = ranked[: min(MOST_MODIFIERS, design.n_units // UNITS_PER_MODIFIER)]
    singles = _tamed(design.inputs[chosen], 2.5)
    leading = range(min(LEADING, len(chosen)) if design.n_units >= UNITS_FOR_PRODUCTS else 0)
    pairs = list(combinations_with_replacement(leading, 2))
    products = _tamed(singles[[a for a, _ in pairs]] * singles[[b for _, b in pairs]], 1.5)
    names = [design.names[place] for place in chosen]
    names += [f"{names[a]} × {names[b]}" for a, b in pairs]
    return torch.cat([singles, products]).float(), tuple(names), len(chosen)


def _tamed(rows: Tensor, limit: float) -> Tensor:
    """Standardised `rows` with their tails drawn in softly: a few extreme rows should not carry an interaction."""
    return standardise(torch.tanh(standardise(rows)[0] / limit))[0]


def _extend(basis: Tensor, columns: Tensor, most: int | None = None) -> Tensor:
    """`basis` with the leading components of what `columns` (n, k) add to it."""
    fresh = columns - basis @ (basis.T @ columns)
    return torch.cat([basis, orthonormal_basis(fresh)[:, :most]], dim=1)


def _unit_residual(values: Tensor, basis: Tensor) -> tuple[Tensor, float]:
    residual = values - basis @ (basis.T @ values)
    scale = max(float(residual.norm()) / (len(basis) - basis.shape[1]) ** 0.5, 1e-12)
    return (residual / scale).float(), scale
