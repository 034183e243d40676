"""Each fast computation against the plain way to do it."""

import numpy as np
import pytest
import torch
from scipy import stats

import nfs_lightning as nfs
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.runtime import blocks
from nfs_lightning.runtime.blocks import Share
from nfs_lightning.screening.basis.curves import curve_derivatives
from nfs_lightning.screening.basis.gram import combine, cross_products
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.basis.variables import normal_scores
from nfs_lightning.screening.factors.components import Panel, leading_components
from nfs_lightning.screening.factors.volatility import shared_volatility
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk
from nfs_lightning.screening.paper.heads import OFFSETS
from nfs_lightning.screening.scores.slopes import Slopes


@pytest.mark.parametrize("k", [1, 15, 16, 17, 28, 29, 32, 33, 45, 55])
def test_tiled_cross_products_are_the_plain_ones(k):
    features = torch.tensor(np.random.default_rng(k).normal(size=(3, k, 40)))
    torch.testing.assert_close(cross_products(features), features @ features.mT)


def test_repeated_subjects_are_combined_as_their_copies_would_be():
    random = np.random.default_rng(0)
    features, weights = (torch.tensor(random.normal(size=size)).float() for size in [(4, 6, 30), (5, 6)])
    subjects = torch.tensor([3, 0, 0, 2, 3])
    expected = torch.einsum("dk,dkn->dn", weights, features[subjects])
    torch.testing.assert_close(combine(features, weights, subjects), expected)
    torch.testing.assert_close(combine(features[subjects], weights), expected)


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


def test_features_made_a_few_at_a_time_are_those_made_at_once(features_at, monkeypatch):
    whole = features_at(*range(7))
    monkeypatch.setattr(blocks, "CACHED_BYTES", 2 * whole.values[0].nbytes)
    parted = features_at(*range(7))
    assert len(blocks.cached_parts(parted.values)) == 4
    torch.testing.assert_close(parted.values, whole.projector(whole.unprojected()), atol=1e-4, rtol=0)
    torch.testing.assert_close(parted.products, whole.values @ whole.values.mT, atol=1e-2, rtol=0)
    torch.testing.assert_close(parted.moments, whole.values @ whole.response, atol=1e-3, rtol=0)


def test_slopes_are_those_of_every_feature_written_out(features_at):
    features = features_at(*range(4))
    layout, slopes = features.layout, Slopes(features, 1.4)
    plain = torch.zeros_like(features.values)
    plain[:, layout.own], plain[:, layout.modified] = curve_derivatives(features.scores, 1.4), features.modifiers.values
    plain[:, layout.measured] = curve_derivatives(features.variables.value_scores, 1.4)
    plain[:, layout.measured] *= features.value_slope[..., None]
    plain *= features.interior(1.4)[:, None]
    roots = torch.randn(*features.products.shape, generator=torch.Generator().manual_seed(0))
    drawn = roots @ plain
    torch.testing.assert_close(slopes.sums, plain.sum(2), atol=1e-2, rtol=1e-3)
    torch.testing.assert_close(slopes.combined(roots[:, 0]), drawn[:, 0], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        slopes.variance_of_sum(roots.mT @ roots), drawn.sum(2).square().sum(1), atol=0, rtol=1e-3
    )
    for part, tolerance in (slice(layout.own.stop), 1e-3), (slice(None), 300**-0.5):  # modifiers correlate by chance
        some = torch.zeros_like(roots)
        some[..., part] = roots[..., part]
        expected = (some @ plain).square().sum((1, 2))
        torch.testing.assert_close(slopes.mean_of_squares(some.mT @ some), expected, atol=0, rtol=tolerance)


def test_each_copy_of_the_trunk_predicts_just_the_rows_that_it_never_saw(module):
    net = nfs.TrunkNet(module)
    NeuralTrunk(30).trained(net)
    plain = (net(torch.arange(300)) * net.unseen).sum(0) / net.unseen.sum(0) * net.loss.unit
    assert plain.std() > 0.01
    torch.testing.assert_close(net.prediction().values.float(), plain.detach().float())


def test_a_deep_heads_sampled_slopes_average_to_its_smoothed_derivative(features_at):
    features = features_at(0, 1)
    head = nfs.RegressionNet(head="deep").fitted(features, features.response)
    sampled = torch.stack([head.sampled(features, torch.arange(300)).slopes for _ in range(2 * len(OFFSETS))])
    assert sampled.std(0).max() > 0.01
    torch.testing.assert_close(sampled.mean(0), head.slopes(features), atol=1e-4, rtol=0)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_shared_volatility_is_a_weighted_mean_square_of_each_half(gaps):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 90)) * np.exp(random.normal(size=(200, 1)) / 2)
    x[random.random(x.shape) < gaps] = np.nan
    order, projector = random.permutation(90), Projector.off(torch.zeros(0, 200).double())
    squares = np.square(stats.zscore(np.nan_to_num(stats.zscore(x, nan_policy="omit")))).clip(max=16)

    def mean_square(half, weights):
        return (squares[:, half] @ weights / (1 - 1 / 200) + 1) / (np.isfinite(x[:, half]) @ weights + 1)

    halves = order[::2], order[1::2]
    guides = [stats.zscore(np.log(mean_square(half, np.ones(45)))) for half in halves[::-1]]
    weighted = [
        mean_square(half, (guide @ stats.zscore(squares[:, half]) / 200).clip(min=0))
        for half, guide in zip(halves, guides, strict=True)
    ]
    found = shared_volatility(as_columns(x).take_columns(order), projector)
    np.testing.assert_allclose(found[0], np.log(np.mean(weighted, 0)), atol=1e-6)


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("shape", [(300, 400), (400, 30), (20, 50), (30, 2)])
def test_leading_components_are_those_of_a_full_decomposition(shape, cores, threads):
    threads(cores)
    x = np.random.default_rng(0).normal(size=shape)
    directions, sizes, _ = np.linalg.svd(stats.zscore(x), full_matrices=False)
    scores, shares, _ = leading_components(Panel(as_columns(x), Share()), 25)
    count = min(25, shape[0] - 1, shape[1])
    np.testing.assert_allclose(shares, sizes[:count] ** 2 / x.size)
    np.testing.assert_allclose(abs(scores.numpy()), abs(directions[:, :count]), atol=1e-8)
