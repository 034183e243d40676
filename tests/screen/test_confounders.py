import numpy as np
import pytest

import nfs_lightning as nfs

CHANGED = 150


@pytest.fixture(scope="module")
def genes():
    """The disease moves the first genes. It also goes with a batch, which moves them all."""
    random, y = np.random.default_rng(0), np.arange(100) % 2
    batch = random.standard_normal((100, 3)) + np.outer(y, [0.8, 0, 0])
    x = 0.5 * batch @ random.standard_normal((3, 1500)) + random.standard_normal((100, 1500))
    x[:, :CHANGED] += np.outer(y, random.choice([-1.2, 1.2], CHANGED))
    return x, y


def test_the_changed_genes_are_told_from_a_confounded_batch(screen, genes):
    selected = screen(*genes, given="confounders", trunk_steps=5).table["selected"].to_numpy()
    assert selected[:CHANGED].mean() > 0.8
    assert selected[CHANGED:].sum() < 0.15 * selected.sum()
    unadjusted = screen(*genes, n_factors=0, trunk_steps=5).table["selected"].to_numpy()
    assert unadjusted[CHANGED:].sum() > 0.25 * unadjusted.sum()


def test_the_default_suggests_confounders_when_a_factor_carries_the_response(screen, genes):
    assert "set given to confounders" in screen(*genes, trunk_steps=5).next_step


def test_a_shuffled_response_finds_nothing(screen, genes):
    x, y = genes
    shuffled = (np.random.default_rng(seed).permutation(y) for seed in range(2))
    tables = [screen(x, each, given="confounders", trunk_steps=5).table for each in shuffled]
    assert sum(table["selected"].sum() for table in tables) <= 1
    assert 0.03 < np.mean([table["p_value"] < 0.05 for table in tables]) < 0.065


@pytest.mark.parametrize("setting", [{"background": "always"}, {"reserved_rows": 30}])
def test_what_would_hold_the_responses_own_effect_fixed_is_refused(screen, genes, setting):
    with pytest.raises(nfs.InputError, match=r"response's own effect|finds its own factors"):
        screen(*genes, given="confounders", **setting)
