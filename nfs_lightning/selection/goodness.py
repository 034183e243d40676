"""How well a chosen model fits the rows that chose it."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch

from nfs_lightning.inference.check_loss import check_loss
from nfs_lightning.selection.refit import Refit


def fit_losses(refit: Refit, covariates: int, quantiles: Sequence[float]) -> pd.DataFrame:
    """By quantile: the mean check `loss` of the model, and that of its first `covariates` columns alone."""
    first = slice(covariates)
    plain = replace(refit, columns=refit.columns[:, first], centre=refit.centre[first], scale=refit.scale[first])
    rows = [(quantile, _loss(refit, quantile), _loss(plain, quantile)) for quantile in quantiles]
    return pd.DataFrame(rows, columns=["quantile", "loss", "covariates_only"])


def _loss(refit: Refit, quantile: float) -> float:
    (point, _), sample = refit.at(quantile), refit.sample
    fitted = point[0] + (refit.centre + refit.scale * refit.columns.numpy()) @ point[1:]
    residual = sample.centre + sample.spread * sample.response - torch.from_numpy(fitted)
    return float((sample.weights * check_loss(residual, quantile)).mean())
