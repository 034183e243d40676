"""Cox's partial likelihood for censored times, with Efron's rule for ties."""

import torch
from torch import Tensor


class RiskSets:
    """For `times`, `events` (one where the time was observed) and sampling `weights`, each (n,).

    Of d events at one time, the k-th is taken to come when k/d of each has left the risk set.
    """

    def __init__(self, times: Tensor, events: Tensor, weights: Tensor) -> None:
        distinct, self.groups = times.unique(return_inverse=True)
        self.events, self.weights, self.count = events, weights, len(distinct)
        ties, order = self._totals(events), (2 * self.groups + 1 - events.long()).argsort(stable=True)
        before = (events[order].cumsum(0) - events[order])[order.argsort()] - (ties.cumsum(0) - ties)[self.groups]
        ties = ties.clamp(min=1)
        self.gone = events * before / ties[self.groups]
        self.masses = events * (self._totals(events * weights) / ties)[self.groups]

    def expected(self, log_hazards: Tensor) -> Tensor:
        """The events (…, n) that each row should have had by its time."""
        return self._accumulated(_risks(log_hazards), 1.0)

    def hessian(self, log_hazards: Tensor, features: Tensor) -> Tensor:
        """The information (…, k, k) about the coefficients of `features` (…, k, n)."""
        means = self._means(_risks(log_hazards)[..., None, :], features)
        exposures = (self.weights.to(means) * self.expected(log_hazards))[..., None, :]
        return (features * exposures) @ features.mT - (means * self.masses.to(means)) @ means.mT

    def score_residuals(self, log_hazards: Tensor, features: Tensor) -> Tensor:
        """Each row's part (…, k, n) in those coefficients' scores, before its weight: ∫(x − x̄(t)) dM(t), where x̄ is
        the mean over those at risk and M the row's events less its expected ones."""
        risks, events = _risks(log_hazards)[..., None, :], self.events.to(features)
        means = self._means(risks, features)
        at_event = (self._totals(means * events) / self._totals(events).clamp(min=1))[..., self.groups]
        expected = features * self._accumulated(risks, 1.0) - self._accumulated(risks, means)
        return events * (features - at_event) - expected

    def _means(self, risks: Tensor, features: Tensor) -> Tensor:
        return self._at_risk(risks * features) / self._at_risk(risks).clamp(min=1e-30)

    def _accumulated(self, risks: Tensor, values: Tensor | float) -> Tensor:
        """The integral up to each row's time, over its hazard, of a function that has these `values` at the events."""
        steps = values * self.masses.to(risks) / self._at_risk(risks).clamp(min=1e-30)
        spared = self.events.to(risks) * self._totals(steps * self.gone.to(risks))[..., self.groups]
        return risks * (self._totals(steps).cumsum(-1)[..., self.groups] - spared)

    def _at_risk(self, values: Tensor) -> Tensor:
        """The weighted sum of `values` (…, n) over those at risk at each row's time."""
        values = values * self.weights.to(values)
        later, tied = self._totals(values).flip(-1).cumsum(-1).flip(-1), self._totals(values * self.events.to(values))
        return later[..., self.groups] - self.gone.to(values) * tied[..., self.groups]

    def _totals(self, values: Tensor) -> Tensor:
        """By time, (…, times)."""
        totals = values.new_zeros(*values.shape[:-1], self.count)
        return torch.scatter_add(totals, -1, self.groups.expand_as(values), values)


def _risks(log_hazards: Tensor) -> Tensor:
    return (log_hazards - log_hazards.amax(-1, keepdim=True)).exp()
