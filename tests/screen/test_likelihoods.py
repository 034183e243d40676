"""Cox's and the logistic likelihood, against transcriptions that loop over rows and times."""

import numpy as np
import pytest
import torch
from scipy import special
from torch.autograd.functional import hessian, jacobian

from nfs_lightning.screening.families.risk_sets import RiskSets

PLAIN = {"n_factors": 0, "trunk_steps": 1}


def efron(log_hazards, times, events, weights):
    """The log partial likelihood."""
    total, risks = 0, weights * log_hazards.exp()
    for time in times[events == 1].unique():
        tied = (times == time) & (events == 1)
        total = total + weights[tied] @ log_hazards[tied]
        for share in torch.arange(tied.sum()).double() / tied.sum():
            total = total - weights[tied].mean() * (risks[times >= time].sum() - share * risks[tied].sum()).log()
    return total


def logistic(log_odds, y, weights):
    return weights @ (y * log_odds - log_odds.exp().log1p())


def fitted(likelihood, x, *data, weights):
    """The first coefficient of `x` (n, k), its error by the information, and its error by the sandwich."""
    x, *data, weights = (torch.tensor(each, dtype=torch.float64) for each in (x, *data, weights / weights.mean()))
    point = torch.zeros(x.shape[1]).double()

    def value(point, weights=weights):
        return likelihood(x @ point, *data, weights)

    for _ in range(5):
        covariance = -hessian(value, point).inverse()
        point = point + covariance @ jacobian(value, point)
    influence = covariance[0] @ hessian_by_weights(value, point, weights) * weights
    return float(point[0]), float(covariance[0, 0].sqrt()), float(influence.norm())


def hessian_by_weights(value, point, weights):
    """How each row's weight moves the scores, (k, n)."""
    return jacobian(lambda weights: jacobian(lambda at: value(at, weights), point, create_graph=True), weights)


def censored(log_hazards, random):
    """Times with many ties, and their events."""
    times, lost = random.exponential(np.exp(-log_hazards)), random.exponential(4, len(log_hazards))
    return np.ceil(np.log(np.minimum(times, lost)) * 3) + 40, 1.0 * (times < lost)


@pytest.fixture(params=["plain", "weighted"])
def sample(request):
    """Columns, weights and a generator."""
    random = np.random.default_rng(0)
    weights = random.uniform(0.5, 2, 400) if request.param == "weighted" else np.ones(400)
    return 2 * random.standard_normal((400, 3)), weights, random


def test_cox_scores_and_information_are_the_derivatives_of_efrons_likelihood(sample):
    x, weights, random = sample
    times, events = map(torch.tensor, censored(0.3 * x[:, 0], random))
    x, weights, point = torch.tensor(x), torch.tensor(weights), torch.tensor([0.3, -0.1, 0]).double()
    sets = RiskSets(times, events, weights)
    scores = jacobian(lambda at: efron(at, times, events, weights), x @ point)
    torch.testing.assert_close(weights * (events - sets.expected(x @ point)), scores)
    torch.testing.assert_close(sets.score_residuals(x @ point, x.T) @ weights, scores @ x)
    information = -hessian(lambda at: efron(x @ at, times, events, weights), point)
    torch.testing.assert_close(sets.hessian(x @ point, x.T), information)


def test_score_residuals_are_each_rows_influence_on_the_scores():
    random = np.random.default_rng(0)
    x, times, weights = (torch.tensor(random.uniform(0.5, 2, shape)) for shape in ((40, 2), 40, 40))
    events, point = torch.tensor(1.0 * (random.random(40) < 0.7)), torch.tensor([1.0, -0.5]).double()
    expected = hessian_by_weights(lambda at, weights: efron(x @ at, times, events, weights), point, weights)
    torch.testing.assert_close(RiskSets(times, events, weights).score_residuals(x @ point, x.T), expected)


def assert_agrees(row, slope, *errors):
    """The prior shrinks a slope a little, and the larger of the two errors is reported."""
    assert row["slope"] == pytest.approx(slope, abs=0.15 * max(errors))
    assert row["slope_se"] == pytest.approx(max(errors), rel=0.03)


def test_a_strong_slope_and_its_error_are_those_of_cox_regression(screen, sample):
    x, weights, random = sample
    times, events = censored(0.5 * x[:, 0], random)
    table = screen(x, times, event=events, weights=weights, **PLAIN).table
    assert_agrees(table.iloc[0], *fitted(efron, x[:, :1], times, events, weights=weights))


@pytest.mark.parametrize("sign", [1, -1])
def test_slopes_and_errors_are_those_of_logistic_regression_with_a_covariate(screen, sample, sign):
    x, weights, random = sample
    age = random.standard_normal(len(x))
    y = 1.0 * (random.random(len(x)) < special.expit(sign * (0.5 * x[:, 0] + age - 1)))
    table = screen(x, y, condition_on=age, weights=weights, **PLAIN).table
    for place, column in enumerate(x.T):
        assert_agrees(table.iloc[place], *fitted(logistic, np.c_[column, age, age**2, age**0], y, weights=weights))


@pytest.mark.parametrize("is_time", [False, True])
def test_a_slope_stays_finite_under_separation(screen, is_time):
    random = np.random.default_rng(0)
    x, y = random.standard_normal((200, 4)), random.permutation(200) < 40
    x[:, 0], x[:, 1] = y + 0.1 * x[:, 0], y & (random.random(200) < 0.25)
    response = {"y": random.random(200) + ~y, "event": y} if is_time else {"y": y}
    found = screen(x, **response, **PLAIN).table.iloc[:2]
    assert found["slope"].between(2, 20).all()
    assert (found["slope_se"] < found["slope"]).all()
    assert (found["p_value"] < 1e-4).all()
