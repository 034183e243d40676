"""The coefficients of a chosen model, in the user's units."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.selection.elimination import independent_columns
from nfs_lightning.selection.likelihood import QuantileLikelihood

TOLERANCE = 1e-7


@dataclass(frozen=True)
class Refit:
    """Standardised columns (n, k) and response (n,), with the centres and scales that undo the standardising."""

    columns: Tensor
    response: Tensor
    centre: np.ndarray
    scale: np.ndarray
    response_centre: float
    response_scale: float
    bandwidth: float
    kernel: str

    @torch.inference_mode()
    def at(self, quantile: float) -> tuple[np.ndarray, bool]:
        """The intercept and the slopes (1 + k,), and whether the fit converged. A redundant column gets 0.

        Smoothing pushes the intercept towards the tail, so it is reset to the quantile of what the slopes leave.
        """
        kept, rows = independent_columns(self.columns), len(self.response)
        design = torch.cat([self.response.new_ones(rows, 1), self.columns[:, kept]], dim=1)
        likelihood = QuantileLikelihood(design, design[:, :0], self.response, quantile, self.bandwidth, self.kernel)
        fit = likelihood.solve((), None, TOLERANCE)
        level = float(fit.point[0] + fit.residual.kthvalue(math.ceil(quantile * rows)).values)
        slopes = np.zeros(len(self.scale))
        slopes[kept] = fit.point[1:-1].cpu().numpy() * self.response_scale / self.scale[kept]
        return np.r_[self.response_centre + self.response_scale * level - self.centre @ slopes, slopes], fit.converged
