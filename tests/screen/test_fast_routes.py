"""Each fast computation against the plain way to do it."""

import numpy as np
import pytest
import torch
from scipy import stats

from nfs_lightning.data.inputs import as_columns
from nfs_lightning.runtime.blocks import Share
from nfs_lightning.screening.basis.gram import combine_some, cross_products
from nfs_lightning.screening.basis.variables import normal_scores
from nfs_lightning.screening.factors.components import Panel, leading_components


@pytest.mark.parametrize("k", [1, 15, 16, 17, 28, 29, 32, 33, 45, 55])
def test_tiled_cross_products_are_the_plain_ones(k):
    features = torch.tensor(np.random.default_rng(k).normal(size=(3, k, 40)))
    torch.testing.assert_close(cross_products(features), features @ features.mT)


def test_repeated_subjects_are_combined_as_their_copies_would_be():
    random = np.random.default_rng(0)
    features, weights = (torch.tensor(random.normal(size=size)).float() for size in [(4, 6, 30), (5, 6)])
    subjects = torch.tensor([3, 0, 0, 2, 3])
    expected = torch.einsum("dk,dkn->dn", weights, features[subjects])
    torch.testing.assert_close(combine_some(features, subjects, weights), expected)


@pytest.mark.parametrize("seed", range(5))
def test_normal_scores_follow_mid_ranks_whatever_the_signs_ties_and_gaps(seed):
    random = np.random.default_rng(seed)
    smooth = random.normal(size=(2, 300)).astype(np.float32)
    neighbours = np.float32(-1) + np.finfo(np.float32).eps * random.integers(-50, 50, (1, 300)).astype(np.float32)
    values = np.r_[smooth, smooth.round(), 1e-42 * smooth, 1e30 * smooth, neighbours]  # rounding gives −0 beside 0
    observed = random.random(values.shape) > seed / 10
    scores, _ = normal_scores(torch.tensor(values), torch.tensor(observed) if seed else None)
    ranks = stats.rankdata(np.where(observed, values, np.nan), axis=1, nan_policy="omit")
    expected = np.nan_to_num(stats.norm.ppf((ranks - 0.5) / observed.sum(1, keepdims=True)))
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_zeros_keep_their_places_in_a_process_that_flushes_subnormals():
    values = torch.tensor(np.random.default_rng(0).integers(-1, 2, (3, 200))).float()
    expected = normal_scores(values)
    torch.set_flush_denormal(True)
    try:
        torch.testing.assert_close(normal_scores(values), expected)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("shape", [(300, 400), (400, 30), (20, 50)])
def test_leading_components_are_those_of_a_full_decomposition(shape):
    x = np.random.default_rng(0).normal(size=shape)
    directions, sizes, _ = np.linalg.svd(stats.zscore(x), full_matrices=False)
    scores, shares, _ = leading_components(Panel(as_columns(x), Share()), 25)
    count = min(25, shape[0] - 1)
    np.testing.assert_allclose(shares, sizes[:count] ** 2 / x.size)
    np.testing.assert_allclose(abs(scores.numpy()), abs(directions[:, :count]), atol=1e-8)
