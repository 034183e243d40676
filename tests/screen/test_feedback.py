"""Returns, and a yield that falls whenever they rise and then stays down."""

import numpy as np
import pytest
import torch
from scipy import signal

import nfs_lightning as nfs
from nfs_lightning.inference.feedback import bridged
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.families.family import Mean
from nfs_lightning.screening.null.conditioning import condition
from nfs_lightning.screening.null.trunk import GivenTrunk
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.screening.scores.omnibus import omnibus


def returns_and_yields(seed, horizon, feedback=-0.95, slope=0.0, n=600, d=6):
    random = np.random.default_rng(seed)
    returns, shocks = random.normal(size=n + horizon), random.normal(size=(n + horizon, d))
    shocks[:, 0] = feedback * returns + (1 - feedback**2) ** 0.5 * shocks[:, 0]
    x = signal.lfilter([1], [1, -0.99], shocks, axis=0)
    returns[1:] += slope * x[:-1, 0]
    return x[:n], np.convolve(returns, np.ones(horizon), "valid")[1:]


def p_values(x, y):
    """Of the first column given the others: as it is tested, and as it would be with no regard to feedback."""
    design = nfs.DiversifiedFactorDataModule(x[:, :1], y, condition_on=x[:, 1:], n_factors=0).design
    conditioning = condition(design, Mean(design.response), GivenTrunk(torch.zeros(len(y))))
    features = Features(standardise(torch.tensor(x[:, :1].T)), conditioning)
    tested, features.fed = omnibus(features).p_values.item(), None
    return tested, omnibus(features).p_values.item()


@pytest.mark.parametrize("horizon", [1, 12])
def test_a_persistent_predictor_that_the_noise_feeds_keeps_its_level(horizon):
    tested, naive = (np.array([p_values(*returns_and_yields(seed, horizon)) for seed in range(30)]) < 0.05).sum(0)
    assert tested <= 4  # which 30 draws at 0.05 pass once in sixty
    assert naive >= 15


def test_a_predictor_with_no_feedback_loses_nothing():
    found = np.log10([p_values(*returns_and_yields(seed, 1, feedback=0, slope=0.06)) for seed in range(10)])
    assert found.max() < -1
    assert np.median(abs(found[:, 0] - found[:, 1])) < 0.01


def test_a_long_return_is_no_random_walk_and_its_predictor_is_found(screen):
    x, y = returns_and_yields(0, 12, slope=0.15, d=3)
    assert screen(x, y).selected == [0]
    with pytest.raises(nfs.InputError, match="random walks"):
        screen(x, np.random.default_rng(1).normal(size=600).cumsum())


def test_a_gap_holds_the_latest_value():
    observed = torch.tensor([[False, True, False, False, True]])
    assert bridged(torch.tensor([[0.0, 2, 0, 0, 5]]), observed).tolist() == [[2, 2, 2, 2, 5]]
