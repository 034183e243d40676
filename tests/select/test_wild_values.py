import numpy as np
import pytest

from nfs_lightning.data.sparse_designs import simulate_sparse


@pytest.mark.parametrize("wild", [100, -1e12])
@pytest.mark.parametrize("design", ["autoregressive", "compound"])
def test_a_wild_value_costs_its_column_neither_its_place_nor_its_slope(select, design, wild):
    case = simulate_sparse(200, 300, design, "t2")
    clean = select(case.x, case.y)
    x = case.x.copy()
    x[7, case.active[0]] = wild
    result = select(x, case.y)
    assert result.selected == case.active
    assert result.predict(case.x) == pytest.approx(clean.predict(case.x), abs=0.25)
    assert "leave out 1 row" in result.notes[-1]


@pytest.mark.parametrize("kind", ["skewed", "sparse", "binary"])
def test_a_long_tail_that_is_real_keeps_its_slope(select, kind):
    rng = np.random.default_rng(0)
    sizes, carriers = rng.lognormal(0, 2, (200, 100)), rng.random((200, 100)) < 0.1
    x = {"skewed": sizes, "sparse": sizes * carriers, "binary": 1.0 * carriers}[kind]
    result = select(x, 5 * x[:, :2].sum(1) + rng.standard_normal(200) / 4)
    assert result.table["coef"].to_numpy() == pytest.approx([5, 5] + [0] * 98, rel=0.04)
