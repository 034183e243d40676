"""Noise that feeds into a persistent predictor, as returns do into the dividend yield.

Such a predictor is unrelated to later noise, but follows earlier noise. Projection mixes earlier rows with later ones,
so its score is biased (Stambaugh). The bias is the score of the part of the noise that is the predictor's own later
innovations (Amihud and Hurvich).
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot

from nfs_lightning.inference.autoregression import LONGEST_LAG, ROWS_PER_LAG, lagged_products

CLEAR_FEEDBACK = 3.5
"""In standard errors: where the feedback at one lag starts to count."""
SLOW = 50
"""A series that returns to its mean this many times over the rows is half corrected. The bias falls as the root of that
count, and the correction assumes that nothing else forecasts the series, which is safe only for slow ones."""
MOST_PASSED_ON = 1.5
"""In standard errors: the bias that an input can pass on. It is the mean of a random walk's own t statistic."""


def fed_noise(values: Tensor, inputs: Tensor, response: Tensor, project: Callable[[Tensor], Tensor]) -> Tensor:
    """The part (B, n) of the `response` (n,) that is the later innovations of each predictor, or of the `inputs`.

    `values` (B, n) and the `inputs` (c, n) that are held fixed are in time order. `project` does to B series of noise
    what was done to the response. The part is zero where no feedback is clear.
    """
    inputs = inputs.to(values)
    levels = values - values.diff() @ torch.linalg.pinv(inputs.diff()) @ inputs  # changes give no spurious fit
    series = torch.cat([values, levels, inputs])
    later, slowness = _later_innovations(series, response)
    own, shared = later[: 2 * len(values)].unflatten(0, (2, -1)).transpose(0, 1), later[2 * len(values) :]
    own_slowness, is_clear = slowness[: 2 * len(values)].view(2, -1).T, shared.norm(dim=1) > 0
    terms = torch.cat([values[:, None], own, shared[is_clear].expand(len(values), -1, -1)], 1)
    terms = torch.nn.functional.normalize(project(terms), dim=2)
    products = terms @ terms.mT + 1e-4 * torch.eye(terms.shape[1]).to(terms)
    parts = torch.linalg.solve_ex(products, terms @ response).result[..., None] * terms

    passed_on = (parts[:, 3:] * slowness[2 * len(values) :][is_clear, None]).sum(1)
    allowed = (MOST_PASSED_ON * own_slowness[:, 1] / vecdot(terms[:, 0], passed_on).abs()).nan_to_num(0).clamp(max=1)
    return (parts[:, 1:3].sum(1) * own_slowness.amax(1, keepdim=True)).addcmul(allowed[:, None], passed_on)


def _later_innovations(series: Tensor, response: Tensor) -> tuple[Tensor, Tensor]:
    """At each row, the later innovations of each of `series` (·, n), weighted by their covariance with the response;
    and how slow each series is (·,), from 0 to 1.

    A shock that stays in the response for many rows, as in a long return, shows in its changes at one lag.
    """
    n, series, steps = series.shape[1], series - series.mean(1, keepdim=True), response.diff()[None]
    persistence = 1 - series.diff().square().sum(1) / (2 * series.square().sum(1) + 1e-20)
    persistence = (persistence + (1 + 3 * persistence) / n).clamp(max=1)  # less Kendall's bias
    innovations = series[:, 1:] - persistence[:, None] * series[:, :-1]
    innovations = innovations - innovations.mean(1, keepdim=True)
    lags = slice(1, min(n // ROWS_PER_LAG, LONGEST_LAG) + 2)
    sums = lagged_products(innovations, steps)[:, lags]
    variances = lagged_products(innovations.square(), steps.square())[:, lags].clamp(min=1e-20)
    clear = sums * (1 - (CLEAR_FEEDBACK**2 * variances / sums.square()).square()).clamp(min=0)
    later = lagged_products(torch.nn.functional.pad(innovations, (0, 1)), clear.flip(1).cumsum(1).flip(1))
    return later, 1 / (1 + (n * (1 - persistence) / SLOW).square())


def bridged(values: Tensor, observed: Tensor | None) -> Tensor:
    """`values` (B, n), with each gap holding the latest value before it, or else the first."""
    if observed is None:
        return values
    places = torch.arange(values.shape[1], device=values.device)
    return values.gather(1, torch.where(observed, places, observed.byte().argmax(1, keepdim=True)).cummax(1).values)


def unbiased_share(features: Tensor, response: Tensor, fed: Tensor) -> Tensor:
    """The share (D,) of the scores of `features` (D, n) that the `fed` part of the response cannot account for."""
    return (1 - vecdot(features, fed) / vecdot(features, response)).nan_to_num(1).clamp(0, 1)
