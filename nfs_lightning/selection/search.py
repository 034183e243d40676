"""Likelihood-based post-screening selection (LIPS): the vanilla walk, and the sequential search with competition."""

import math
from dataclasses import replace
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from nfs_lightning.selection.guesses import Scout, best_among, deletion_order, wald_statistics
from nfs_lightning.selection.inflation import Rows
from nfs_lightning.selection.likelihood import ROUGH, TOLERANCE, Fit, QuantileLikelihood, likelihood_ratio
from nfs_lightning.selection.threshold import Threshold

SMALL = 100
"""Up to this many candidates, the first crowd is all of them, if the rows allow."""
OPENING = 12
"""Otherwise it has this size, and starts with the best few of the screened variables."""
FEW, MANY, STRIDE = 3, 30, 6
"""Outsiders join a few at a time or, when that fails, in a crowd that grows by strides."""
HOPELESS = 0.7
"""A member whose Wald statistic is below this share of the threshold leaves without an exact fit."""
SECURE = 1.5
"""A member whose Wald statistic is this multiple of the threshold is not tested exactly again until the end."""
PROMISING, ATTEMPTS = 0.45, 3
"""A crowd that loses, yet earns this share of its price, has done better than chance does: its better half regrows."""


class Step(NamedTuple):
    """One line of the selection path."""

    round: int
    action: Literal["entered", "left", "rejected"]
    candidate: int
    statistic: float
    threshold: float


class Search:
    """Holds the best model so far and the path to it."""

    def __init__(self, likelihood: QuantileLikelihood, threshold: Threshold, rows: Rows, max_size: int | None) -> None:
        self.likelihood, self.threshold, self.rows = likelihood, threshold, rows
        self.max_size = min(likelihood.capacity, max_size or likelihood.capacity)
        self.model = likelihood.fit()
        self.path: list[Step] = []
        self._scout = Scout(likelihood, threshold.inflations)
        self._held = {frozenset(self.model.members)}
        self._inflations: dict[tuple[int, ...], np.ndarray] = {}

    def vanilla(self, ranking: list[int]) -> None:
        """Go down the ranking once, and keep each variable whose statistic passes the threshold."""
        for candidate in ranking:
            hopeful = self.support(self.model, candidate) >= self.threshold.plain(self.model.size + 1)
            self._reprice(self._joined(self.model, [candidate]) if hopeful else self.model)
            self._offer(candidate)
        self._reprice(self.model)

    def sequential(self, screened: list[int], factors: Tensor) -> None:
        """Let outsiders join for a moment, prune the crowd, and keep what is left whenever it beats the model.

        The first crowd is gathered with the candidates' common factors (n, r) held in the model, so that no variable
        gets in merely by standing for them.
        """
        count = self.likelihood.candidates.shape[1]
        is_small = count <= min(SMALL, self.likelihood.capacity)
        self._reprice(self.model)
        if is_small:
            crowd = best_among(self.likelihood, self.model, list(range(count)), count)
        else:
            crowd = self._first_crowd(self.likelihood.holding(factors), screened)
        self._challenge(self.likelihood.fit(crowd, self.model, ROUGH))
        while (
            self._review()
            or self._challenge(self._scout.grown(self.model, FEW, FEW))
            or (not is_small and self._challenge_deeply())
            or self._challenge_at_own_prices()
            or self._offer_best()
            or self._confirm()
        ):
            pass

    def support(self, fit: Fit, candidate: int) -> float:
        """A candidate's statistic given the other members of a model."""
        if candidate in fit.members:
            return self.likelihood.statistic(self._without(fit, [candidate]), fit)
        return self.likelihood.statistic(fit, self._joined(fit, best_among(self.likelihood, fit, [candidate], 1)))

    def _first_crowd(self, likelihood: QuantileLikelihood, screened: list[int]) -> list[int]:
        empty, costs = likelihood.fit(tolerance=ROUGH), self.threshold.inflations
        best = best_among(likelihood, empty, screened, min(FEW, likelihood.capacity), costs)
        return list(Scout(likelihood, costs).grown(likelihood.fit(best, empty, ROUGH), OPENING - FEW, FEW).members)

    def _offer(self, candidate: int) -> bool:
        """Add one variable if it passes the threshold. Returns whether it did."""
        if self.model.size >= self.max_size:
            return False
        statistic, threshold = self.support(self.model, candidate), self.threshold(self.model.size + 1, candidate)
        passed = statistic >= threshold
        self.path.append(Step(self._round, "entered" if passed else "rejected", candidate, statistic, threshold))
        if passed:
            self.model = self._joined(self.model, [candidate])
        return passed

    def _offer_best(self) -> bool:
        """Give the best outsider an exact test, so that the path ends on the nearest miss."""
        best = self._scout.best(self.model, 1)
        grown = frozenset([*self.model.members, *best])
        if not best or grown in self._held or not self._offer(best[0]):
            return False
        self._held.add(grown)
        self._adopt(self._pruned(self.model))
        return True

    def _challenge(self, crowd: Fit) -> bool:
        """Prune an oversized model, and adopt what is left if it is new and beats the model. Returns whether it did."""
        challenger = self._pruned(crowd)
        if frozenset(challenger.members) in self._held or not self._beats(challenger, self.model):
            return False
        self._adopt(challenger)
        return True

    def _challenge_deeply(self) -> bool:
        """Variables that share the signal evenly, or hide behind impostors, stand out only once most of them are in."""
        crowd = self.model
        for _ in range(ATTEMPTS):
            crowd = self._scout.grown(crowd, MANY, STRIDE)
            if self._challenge(crowd):
                return True
            if not self._beats(crowd, self.model, PROMISING):
                break
            crowd = self._without(crowd, deletion_order(crowd, self.threshold.inflations)[0][: crowd.size // 2], ROUGH)
        return False

    def _pruned(self, fit: Fit, most: int | None = None, trusting: bool = True) -> Fit:
        """Backward deletion, until every member pays for itself and so does each group of the weakest.

        Rough fits send the hopeless away, and exact ones judge the rest. The model has been through this already.
        """
        most = min(self.max_size, most or self.max_size)
        while fit.size:
            order, walds = deletion_order(fit, self.threshold.inflations)
            hopeful = (k for k, wald in enumerate(walds) if wald > HOPELESS * self.threshold(fit.size - k, order[k]))
            if weak := max(next(hopeful, fit.size), fit.size - most):
                trusted = max(fit.size // 2, STRIDE, int(self.likelihood.window) // 20)  # an overfit distorts the order
                fit = self._without(fit, order[: min(weak, trusted)], ROUGH)
                if set(fit.members) == set(self.model.members):
                    break
                continue
            fit = self.likelihood.fit(fit.members, fit)
            smaller = self._without(fit, order[: self._best_cut(order, walds)])
            if self._beats(fit, smaller):
                secure = self._secure(fit) if trusting else ()
                failing = (j for j in order if j not in secure and self.support(fit, j) < self.threshold(fit.size, j))
                if (member := next(failing, None)) is None:
                    break
                smaller = self._without(fit, [member])
            fit = smaller
        return self.likelihood.fit(fit.members, fit)

    def _secure(self, fit: Fit) -> set[int]:
        """Those of the model's members that clearly pay for themselves in `fit` too."""
        walds = wald_statistics(fit).items()
        return {j for j, wald in walds if j in self.model.members and wald > SECURE * self.threshold(fit.size, j)}

    def _best_cut(self, order: list[int], walds: list[float]) -> int:
        """How many of the weakest to try deleting together. Chance variables can prop each other up."""
        rows = self.likelihood.window
        costs = [
            rows * math.log1p(lost / rows) + self.threshold.total(order[cut:])
            for cut, lost in enumerate(accumulate(walds), 1)
        ]
        return 1 + costs.index(min(costs))

    def _beats(self, challenger: Fit, holder: Fit, share: float = 1) -> bool:
        price = self.threshold.total(challenger.members) - self.threshold.total(holder.members)
        return likelihood_ratio(holder, challenger) > share * price

    def _adopt(self, fit: Fit) -> None:
        """Make `fit` the model, and record who entered and who left, each with its statistic given the new model."""
        before, after, number = set(self.model.members), set(fit.members), self._round
        steps = [
            Step(
                number,
                "entered" if j in after else "left",
                j,
                self.support(fit, j),
                self.threshold(len({*after, j}), j),
            )
            for j in after ^ before
        ]
        self.path += sorted(steps, key=lambda step: -step.statistic)
        self._held.add(frozenset(after))
        self.model = fit

    def _reprice(self, fit: Fit) -> None:
        """Set each candidate's threshold by the dependence that this fit's scores show."""
        if self.rows.causes:
            if fit.members not in self._inflations:
                plain = self.threshold.plain(fit.size + 1)
                self._inflations[fit.members] = self.rows.inflations(self.likelihood, fit, plain)
            self._set_prices(self._inflations[fit.members])

    def _set_prices(self, inflations: np.ndarray) -> None:
        self.threshold = replace(self.threshold, inflations=inflations)
        self._scout = Scout(self.likelihood, inflations)

    def _review(self) -> bool:
        """Let the model set the prices, and drop the members that cannot pay them. Returns whether any left."""
        self._reprice(self.model)
        return bool(self.rows.causes) and self._confirm()

    def _confirm(self) -> bool:
        """Test every member exactly, and drop those that fail. Returns whether any left."""
        if (pruned := self._pruned(self.model, trusting=False)).size == self.model.size:
            return False
        self._adopt(pruned)
        return True

    def _challenge_at_own_prices(self) -> bool:
        """A persistent variable that matters makes the scores persistent while it is out, and so raises its own price.

        So the best of a crowd, chosen as if rows were independent, may set the prices themselves, and again whenever
        some leave. Useless variables can fit dependence away too, but never as well as an autoregression does. So the
        challenger must also beat the model when each of them is credited with the autoregression of its scores.
        """
        if not self.rows.serial:
            return False
        self._set_prices(np.ones_like(self.threshold.inflations))
        plain = self.threshold
        fit, size = self._pruned(self._scout.grown(self.model, MANY, STRIDE), self.model.size + OPENING), math.inf
        while fit.size < size:
            self._reprice(fit)
            fit, size = self._pruned(fit), fit.size
        won = frozenset(fit.members) not in self._held and self._beats_serially(fit, plain) and self._challenge(fit)
        self._reprice(self.model)
        return won

    def _beats_serially(self, challenger: Fit, plain: Threshold) -> bool:
        """An autoregression's gain is n times a log ratio of variances, so the fits' own spreads are put likewise."""

        def worth(fit: Fit) -> float:
            by_spread = -2 * self.likelihood.rows * math.log(fit.dispersion)
            return by_spread + self.rows.serial_gain(self.likelihood, fit) - plain.total(fit.members)

        return worth(challenger) > worth(self.model)

    def _joined(self, fit: Fit, joining: list[int]) -> Fit:
        return self.likelihood.fit([*fit.members, *joining], fit)

    def _without(self, fit: Fit, leaving: list[int], tolerance: float = TOLERANCE) -> Fit:
        return self.likelihood.fit([member for member in fit.members if member not in leaving], fit, tolerance)

    @property
    def _round(self) -> int:
        return self.path[-1].round + 1 if self.path else 1
