"""Families whose model is on the scale of a logarithm: the odds of a case, and the hazard of an event."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nfs_lightning.inference.tails import Law
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.families.family import Loss, Mean
from nfs_lightning.screening.families.risk_sets import RiskSets

LOG_RATIO_PRIOR = 2.5
"""The prior deviation of a log odds or hazard ratio, for a typical contrast. It keeps a fit finite under separation."""
MOST_STEPS = 50


@dataclass(frozen=True)
class Linked(Mean):
    """A family that is fitted by Newton's method, and whose slopes are log ratios."""

    def score(self, fitted: Tensor) -> Tensor:
        """The derivative (…, n) of the log likelihood in each row's fitted value, before its weight."""
        raise NotImplementedError

    def hessian(self, fitted: Tensor, features: Tensor, weights: Tensor) -> Tensor:
        """The information (…, k, k) about the coefficients of `features` (…, k, n)."""
        raise NotImplementedError

    def score_terms(self, fitted: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Features (…, k, n) and errors (…, n) whose product is each row's part in the scores, for a sandwich."""
        return features, self.score(fitted)

    @property
    def start(self) -> Tensor | float:
        return 0.0

    def fit(self, projector: Projector, offset: Tensor | float = 0.0) -> Tensor:
        weights = projector.weights
        features = (projector.basis * (len(weights) / weights).sqrt()[:, None]).T[None]
        start = torch.zeros_like(weights) + self.start + offset
        point, _ = self.maximise(start, features, weights, torch.ones_like(features[..., 0]))
        return start + point[0] @ features[0]

    def maximise(self, start: Tensor, features: Tensor, weights: Tensor, contrasts: Tensor) -> tuple[Tensor, Tensor]:
        """For B models, `start` (n,) plus a combination of `features` (B, k, n): the most probable coefficients (B, k)
        and their covariance (B, k, k). `contrasts` (B, k) are the typical differences in each feature."""
        priors, tolerance = (contrasts / LOG_RATIO_PRIOR).square(), torch.finfo(features.dtype).eps ** 0.45
        points, covariances = torch.zeros_like(priors), torch.diag_embed(priors)
        moving = torch.arange(len(features), device=features.device)
        for _ in range(MOST_STEPS):
            some, point, prior = features[moving], points[moving], priors[moving]
            fitted = start + (point[:, None] @ some)[:, 0]
            covariance = torch.linalg.inv_ex(self.hessian(fitted, some, weights) + torch.diag_embed(prior)).inverse
            gradient = (weights * self.score(fitted))[:, None] @ some.mT - (prior * point)[:, None]
            step = (gradient @ covariance)[:, 0]
            size = (step * contrasts[moving]).norm(dim=1, keepdim=True)
            points[moving], covariances[moving] = point + step / size.clamp(min=1), covariance  # far steps overshoot
            if not len(moving := moving[size[:, 0] > 10 * tolerance]):
                break
        return points, covariances


@dataclass(frozen=True)
class Binary(Linked):
    """The chance of one of two values, fitted as log odds."""

    kind, has_free_variance = "binary", False

    @cached_property
    def unit(self) -> float:
        """Effects are changes in the chance of the higher value, however the two are coded."""
        return math.copysign(1, super().unit)

    @cached_property
    def y(self) -> Tensor:
        return (self.response == (self.response.max() if self.unit > 0 else self.response.min())).double()

    @property
    def start(self) -> Tensor:
        return self.y.mean().logit()

    def score(self, fitted: Tensor) -> Tensor:
        return self.y.to(fitted) - fitted.sigmoid()

    def hessian(self, fitted: Tensor, features: Tensor, weights: Tensor) -> Tensor:
        return (features * (weights * self.information(fitted))[..., None, :]) @ features.mT

    def loss(self, fitted: Tensor) -> Loss:
        signs, start = (1 - 2 * self.y).float(), fitted.float()
        return Loss(lambda change, rows: softplus(signs[rows] * (start[rows] + change)), 1.0)

    def misfit(self, fitted: Tensor) -> Tensor:
        return self.score(fitted)

    def expected(self, fitted: Tensor) -> Tensor:
        return self.response - (self.response.max() - self.response.min()) * self.unit * self.misfit(fitted)

    def information(self, fitted: Tensor) -> Tensor:
        chance = self._believed(fitted).sigmoid()
        return chance * (1 - chance)

    def least_variance(self, fitted: Tensor, freedom: int) -> float:
        """Where the fit separates the two values, the residuals vanish, but not for want of noise."""
        return freedom / float((self.misfit(fitted).square() / self.information(fitted)).sum())

    def law(self, fitted: Tensor, standardised: Tensor) -> Law:
        return Law.bernoulli(self._believed(fitted))

    def _believed(self, fitted: Tensor) -> Tensor:
        """n rows cannot show that a chance is much below 1/n."""
        return fitted.clamp(-math.log(2 * len(self.y)), math.log(2 * len(self.y)))


@dataclass(frozen=True, kw_only=True)
class Survival(Linked):
    """The hazard of an event, in Cox's model. The response is the time, and the residual is the martingale one."""

    events: Tensor
    """One (n,) where the time is an event's, and zero where it is censored."""
    weights: Tensor
    """Sampling weights (n,), with mean one."""

    kind, unit = "survival", 1.0

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets(self.response, self.events, self.weights)

    def score(self, fitted: Tensor) -> Tensor:
        return self.events.to(fitted) - self.risk_sets.expected(fitted)

    def hessian(self, fitted: Tensor, features: Tensor, weights: Tensor) -> Tensor:
        return self.risk_sets.hessian(fitted, features)

    def score_terms(self, fitted: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """A row's part is no multiple of its residual, since it moves the risk sets too. Only the sign is shared."""
        signs = self.score(fitted).sign()
        return self.risk_sets.score_residuals(fitted, features) * signs[..., None, :], signs

    def loss(self, fitted: Tensor) -> Loss:
        """Poisson's deviance, with the baseline hazard held as it is."""
        events, expected = self.events.float(), self.risk_sets.expected(fitted).float()
        least = events + torch.xlogy(events, expected)
        return Loss(lambda change, rows: expected[rows] * change.exp() - events[rows] * change - least[rows], 1.0)

    def misfit(self, fitted: Tensor) -> Tensor:
        return self.score(fitted) / self.events.mean()

    def expected(self, fitted: Tensor) -> Tensor:
        """The log of the relative hazard."""
        return fitted - fitted.mean()
