"""Probes: tests made ready for a block of variables, so that the real response and null ones take the same path."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from nfs_lightning.screening.heads import Fit, SolvedHead
from nfs_lightning.screening.nets import RegressionNet, ScoreNet
from nfs_lightning.screening.noise import Noise
from nfs_lightning.screening.score_tests import ScoreTest, omnibus_components
from nfs_lightning.screening.tester import ScreeningTester
from nfs_lightning.screening.variables import Layout, Variables

SHAPES = ("trend", "curve", "interaction")
Measures = dict[str, Tensor]
"""One value per subject, by column. A column named p_… holds evidence, which a null pool turns into that p-value."""


class Probe(Protocol):
    @property
    def response(self) -> Tensor:
        """The real response, (n,) or (B, n)."""

    def measure(self, response: Tensor, describe: bool = False) -> Measures:
        """The evidence against the null; with `describe`, also the columns that only the real response needs."""


class ScoreProbe(NamedTuple):
    """A score test by itself, reported in `column`."""

    test: ScoreTest
    response: Tensor
    column: str

    def measure(self, response: Tensor, describe: bool = False) -> Measures:
        return {self.column: self.test.evidence(self.test.log_p_values(response))}


class OmnibusProbe:
    """Score tests for every shape of effect that the solved head can take."""

    def __init__(self, variables: Variables, noise: Noise) -> None:
        self.variables, self.response = variables, variables.conditioning.residual
        components = omnibus_components(Layout.of(variables.conditioning))
        self.test = ScoreTest(variables.features, variables.gram, components, noise, variables.observed)

    def measure(self, response: Tensor, describe: bool = False) -> Measures:
        log_p_values = self.test.log_p_values(response)
        measures = {"p_value": self.variables.where_tested(self.test.evidence(log_p_values))}
        if describe:
            shaped = [
                (place, SHAPES.index(part.shape)) for place, part in enumerate(self.test.components) if part.shape
            ]
            places, shapes = torch.tensor(shaped, device=response.device).T
            measures["shape"] = shapes[log_p_values[:, places].argmin(1)]
            measures |= {"n": self.variables.count, "status": self.variables.status_codes}
        return measures


@dataclass
class DerivativeProbe:
    """The paper's three statistics, and the targeted average derivative."""

    variables: Variables
    noise: Noise
    regression: RegressionNet
    score: ScoreNet

    def __post_init__(self) -> None:
        self.response, self.tester = self.variables.conditioning.residual, ScreeningTester(self.score.bandwidth)
        self.score_fit = self.score.fit_block(self.variables)(self.variables)
        self.inside = self.variables.interior(self.tester.bandwidth)
        # Noise in ĝ′² shifts the statistics in proportion to t. Scaling t evens that out, so one pool fits all.
        self.tilt_scale = (1 / self.score.head.slope_noise(self.variables, self.tester.bandwidth)).clamp(1e-2, 5)

    def measure(self, response: Tensor, describe: bool = False) -> Measures:
        fit = self.regression.fit_block(self.variables, response)(self.variables)
        fixed, sup, square = self.tester.statistics(
            fit, self.score_fit, response, self.inside, self.noise, self.tilt_scale
        )
        measures = {"p_fixed": fixed, "p_sup": sup, "p_square": square.sqrt()}
        if describe:
            measures |= {"stat_fixed": fixed, "stat_sup": sup, "stat_square": square, **self._effect(fit, response)}
        return {name: self.variables.where_tested(values.double()) for name, values in measures.items()}

    def _effect(self, fit: Fit, response: Tensor) -> Measures:
        """αᵀR / αᵀu: the mean derivative of the response over that of the own part, which undoes the normal scores.

        A variable of a few levels has no derivative, so it gets its linear slope: α = u.
        """
        variables = self.variables
        alpha = torch.where(variables.tied[:, None], variables.own, self.score_fit.values)
        reach = torch.linalg.vecdot(alpha, variables.own)
        effect = torch.linalg.vecdot(alpha, response) / reach
        errors = response - self.tester.targeted(fit, self.score_fit, response).values
        spare = variables.count - variables.conditioning.basis.shape[1]
        fitted = variables.gram.kept.sum(1) if isinstance(self.score.head, SolvedHead) else 1
        variance = self.noise.variance(alpha, errors) / reach.square() * spare / (spare - fitted).clamp(min=1)
        unit_variance = (variables.own.square().square().sum(1) / spare - 1).clamp(min=0) / (4 * spare)
        error = (variance + effect.square() * unit_variance).sqrt()  # the unit, u's deviation, is estimated too
        scale = variables.conditioning.scale
        return {"effect": scale * effect.double(), "effect_se": scale * error.double()}
