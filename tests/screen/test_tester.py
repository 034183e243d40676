import naive
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nfs_lightning as nfs
from nfs_lightning.screening.basis.curves import curves
from nfs_lightning.screening.basis.smoothing import difference_offsets, smoothed_derivative


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0.2, 1.5), st.floats(-2, 2))
def test_any_regression_function_gives_the_naive_statistics(seed, bandwidth, strength):
    random = np.random.default_rng(seed)
    factors, x, noise = random.normal(size=(40, 2)), 1.5 * random.normal(size=40), random.normal(size=40)

    def functions(library):
        return (
            lambda f, x: strength * library.sin(x) * (1 + f[..., 0]) + f[..., 1],
            lambda f, x: x - 0.3 * f[..., 0] * library.tanh(x),
        )

    y = functions(np)[0](factors, x) + 0.3 * x + noise
    fast = nfs.ScreeningTester(bandwidth).test(*functions(torch), *map(torch.tensor, (factors, x, y)))
    assert list(fast) == pytest.approx(naive.statistics(*functions(np), factors, x, y, bandwidth), rel=1e-6)


def test_solved_heads_give_the_naive_statistics(features_at):
    features = features_at(1)
    layout, modifiers = features.layout, features.modifiers.values.numpy()
    heads = [net.fitted(features, features.response) for net in (nfs.RegressionNet(), nfs.ScoreNet())]
    x, measured = (scores[0].double().numpy() for scores in (features.scores, features.variables.value_scores))

    def as_function(head):
        """The head at any x, for the factors of a row."""
        weights, fitted = head.weights[0].detach().numpy(), head(features).values[0].numpy()

        def unprojected(row, value):
            value = np.atleast_1d(value)
            moved = measured[row] + value - x[row]
            own, in_x = curves(torch.tensor(np.array([value, moved]))).numpy()
            slope = weights[layout.modified] @ modifiers[:, row]
            return (
                weights[layout.own] @ own
                + features.value_slope.item() * weights[layout.measured] @ in_x
                + slope * value
            )

        return lambda row, value: unprojected(row, value) - unprojected(row, x[row]) + fitted[row]

    y = features.response
    fast = nfs.ScreeningTester().statistics(*(head(features) for head in heads), y, features.interior(0.7))
    slow = naive.statistics(*map(as_function, heads), np.arange(300), x, y.double().numpy())
    assert torch.cat(fast).tolist() == pytest.approx(slow, rel=5e-3)


def test_central_differences_average_to_the_smoothed_derivative():
    x, offsets = torch.linspace(-2, 2, 9), 0.7 * difference_offsets(2000)[:, None]
    differences = ((x + offsets).relu() - (x - offsets).relu()) / (2 * offsets)
    assert differences.mean(0) == pytest.approx(smoothed_derivative(torch.relu, x, 0.7), abs=2e-3)


def test_cross_validation_smooths_a_noisy_fit_more_than_an_exact_one():
    x = torch.randn(2000, generator=torch.Generator().manual_seed(0))

    def chosen(function):
        return nfs.ScreeningTester().cross_validated(lambda kept: function, x, x, torch.sin(2 * x)).bandwidth

    assert chosen(lambda f, x: torch.sin(2 * x)) == 0.3
    assert chosen(lambda f, x: torch.sin(2 * x) + 2 * torch.sin(9 * x)) >= 0.7
