"""Choosing one bandwidth for a screen by cross-validation."""

import torch
from torch import Tensor

from nfs_lightning.screening import hinges
from nfs_lightning.screening.gram import Gram, combine, moments
from nfs_lightning.screening.tester import Function, ScreeningTester
from nfs_lightning.screening.variables import Variables

FOLDS = 5


def cross_validate_bandwidth(variables: Variables) -> float:
    """The bandwidth at which the variables' smoothed effect curves best predict the held-out residual."""
    conditioning = variables.conditioning

    def fit(kept: Tensor) -> Function:
        features = variables.curves * kept
        weights = Gram.of(features).solve(moments(features, conditioning.residual))
        return lambda factors, x: variables.masked(combine(hinges.curves(x), weights))

    folds = torch.argsort(conditioning.order) % FOLDS
    tester = ScreeningTester().cross_validated(fit, conditioning.inputs, variables.scores, conditioning.residual, folds)
    return tester.bandwidth
