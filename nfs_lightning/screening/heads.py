"""Heads: a function of the factors and one variable, for each of many variables."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nfs_lightning.screening import hinges
from nfs_lightning.screening.conditioning import Conditioning
from nfs_lightning.screening.gram import combine, moments
from nfs_lightning.screening.networks import BatchedMLP
from nfs_lightning.screening.smoothing import difference_offsets
from nfs_lightning.screening.variables import SHRINKAGE, Layout, Variables
from nfs_lightning.settings.screen import NetworkSettings

ALL = slice(None)
Rows = Tensor | slice
VARIABLE_GAIN = 4.0
"""A variable enters its network this much larger than a factor, whose own effect the trunk has already taken."""
OUTPUT_LIMIT = 10.0
"""The M at which (6) truncates a deep network."""
OFFSETS = difference_offsets(4)


class Fit(NamedTuple):
    """A function on the rows (…, n), and its smoothed derivative in the variable there."""

    values: Tensor
    slopes: Tensor


class SolvedHead(nn.Module):
    """An output layer per variable, on the shared features ψ. Both losses, with the penalty, are quadratic in it.

    The penalty shrinks every weight but the trend's. Without it, a direction that the data hardly span would swamp the
    derivative. `members` picks the heads that belong to `variables`, when the module holds more than theirs.
    """

    def __init__(self, count: int, conditioning: Conditioning) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(count, Layout.of(conditioning).size))

    def values(self, variables: Variables, members: Tensor | None, rows: Rows = ALL) -> Tensor:
        return combine(variables.features[..., rows], self._weights(members))

    def slopes(self, variables: Variables, members: Tensor | None, bandwidth: float, rows: Rows = ALL) -> Tensor:
        weights, layout = self._weights(members), Layout.of(variables.conditioning)
        curves, modifiers = variables.curve_slopes(bandwidth)[..., rows], variables.conditioning.modifiers[:, rows]
        total = combine(curves, weights[:, layout.curves])
        total = total.addcmul(curves[:, 0], weights[:, layout.modified_trend] @ modifiers)
        return total.addcmul(curves[:, 1], weights[:, layout.modified_bend] @ modifiers[: layout.n_bent])

    def penalty(self, variables: Variables, members: Tensor | None) -> Tensor:
        return (variables.ridge * self._weights(members).square()).sum(1) / variables.count.clamp(min=1)

    def solve(self, variables: Variables, right: Tensor) -> None:
        """Set the weights that solve the normal equations with the right-hand side `right` (B, k)."""
        self.weights.data = moments(variables.ridged_inverse, right)

    def slope_noise(self, variables: Variables, bandwidth: float) -> Tensor:
        """How much noise a fitted head's squared derivative carries (B,), relative to a complete normal variable's."""
        layout, modifiers = Layout.of(variables.conditioning), variables.conditioning.modifiers
        curve, modifier = layout.curve_and_modifier(modifiers.device)
        modifiers = torch.cat([modifiers.new_ones(1, modifiers.shape[1]), modifiers])
        modifier_products = (modifiers @ modifiers.T / modifiers.shape[1])[modifier][:, modifier]
        slopes = variables.curve_slopes(bandwidth) * variables.interior(bandwidth)[:, None]
        slope_products = (slopes @ slopes.mT)[:, curve][:, :, curve] * modifier_products
        covariance = variables.ridged_inverse @ variables.gram.products @ variables.ridged_inverse
        sums = variables.slope_sums(bandwidth)
        noise = (slope_products * covariance).sum((1, 2)) / (moments(covariance, sums) * sums).sum(1).sqrt()
        usual = hinges.mean_square_slopes(bandwidth).to(noise)[curve] @ modifier_products.diagonal()
        n, m = variables.conditioning.basis.shape
        return noise / usual * (1 + SHRINKAGE) ** 2 * (n - m) ** 0.5

    def _weights(self, members: Tensor | None) -> Tensor:
        return self.weights if members is None else self.weights[members]


class DeepHead(nn.Module):
    """A truncated ReLU network (5)–(6) per variable, on the factors and that variable."""

    def __init__(self, count: int, conditioning: Conditioning, settings: NetworkSettings) -> None:
        super().__init__()
        inputs = len(conditioning.inputs) + 1
        self.networks = BatchedMLP(count, inputs, settings.width, settings.depth, settings.seed, twins=True)
        self.gain, self.calls = 1.0 if conditioning.raw else VARIABLE_GAIN, 0

    def forward(self, inputs: Tensor, x: Tensor, members: Tensor | None = None) -> Tensor:
        """The networks (B, rows) at the shared `inputs` (c, rows) and each one's own `x` (B, rows)."""
        stacked = torch.cat([inputs.expand(len(x), -1, -1), self.gain * x[:, None]], dim=1)
        return self.networks(stacked, members).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)

    def values(self, variables: Variables, members: Tensor | None, rows: Rows = ALL) -> Tensor:
        return self(variables.conditioning.inputs[:, rows], variables.scores[:, rows], members)

    def slopes(self, variables: Variables, members: Tensor | None, bandwidth: float, rows: Rows = ALL) -> Tensor:
        """(10) as a mean of central differences. On a minibatch, each row takes one offset, in turn."""
        inputs, x = variables.conditioning.inputs[:, rows], variables.scores[:, rows]
        offsets = bandwidth * OFFSETS.to(x)
        if isinstance(rows, Tensor):
            self.calls += torch.is_grad_enabled()
            offsets = offsets[(torch.arange(len(rows), device=x.device) + self.calls) % len(offsets)][None]
        differences = [(self(inputs, x + a, members) - self(inputs, x - a, members)) / (2 * a) for a in offsets]
        return torch.stack(differences).mean(0)

    def penalty(self, variables: Variables, members: Tensor | None) -> float:
        """None: weight decay and early stopping do that work."""
        return 0.0

    def slope_noise(self, variables: Variables, bandwidth: float) -> Tensor:
        """As for a solved head, from the number of observed rows alone."""
        return (variables.scores.shape[1] / variables.count).sqrt()
