import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.screening.null.background import Kinship

P_COLUMNS = ["p_value", "p_fixed", "p_sup", "p_square"]


def assert_same(first, second):
    assert np.log10(first[P_COLUMNS].to_numpy()) == pytest.approx(np.log10(second[P_COLUMNS].to_numpy()), abs=0.01)


def test_the_same_seed_gives_the_same_table_and_another_seed_the_same_findings(labelled, result, screen):
    pd.testing.assert_frame_equal(screen(*labelled).table, result.table, check_exact=True)
    other = screen(*labelled, seed=1)
    assert not other.table["p_sup"].equals(result.table["p_sup"])
    assert other.selected == result.selected


def test_units_do_not_matter(labelled, result, screen):
    x, y = labelled
    scales = 10.0 ** np.random.default_rng(0).uniform(-150, 150, x.shape[1])
    table = screen((x + 1000) * scales, 1e30 * (y - 77)).table
    assert_same(table, result.table)
    assert (table["effect"] / 1e30).to_numpy() == pytest.approx(result.table["effect"].to_numpy(), abs=1e-4)


def test_signs_do_not_change_the_omnibus(labelled, result, screen):
    x, y = labelled
    flipped = screen(x * np.resize([1, -1], x.shape[1]), -y).table
    assert np.log10(flipped["p_value"].to_numpy()) == pytest.approx(
        np.log10(result.table["p_value"].to_numpy()), abs=0.01
    )


def test_column_order_and_names_do_not_matter(data, result, screen):
    order = np.random.default_rng(0).permutation(120)
    assert_same(screen(data.X.to_numpy()[:, order], data.y.to_numpy()).table, result.table.iloc[order])


def test_rows_sorted_by_the_response_give_the_shuffled_answer(labelled, result, screen):
    x, y = labelled
    assert_same(screen(x.loc[y.sort_values().index], y.sort_values()).table, result.table)


def test_few_variables_that_all_follow_the_sorted_response_are_no_time_series(screen):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 6)) + 2 * random.normal(size=(400, 1))
    y = x[:, 0] + x[:, 1] + random.normal(size=400)
    assert_same(screen(x[y.argsort()], np.sort(y), trunk_steps=10).table, screen(x, y, trunk_steps=10).table)


def test_block_size_does_not_matter(labelled, result, screen):
    assert_same(screen(*labelled, block_size=17).table, result.table)


def test_untestable_columns_get_a_status_and_shift_nothing(data, screen):
    age = pd.Series(np.random.default_rng(0).normal(size=300), name="age")
    useless = pd.DataFrame({"flat": 3.0, "blank": np.nan, "months": 12 * age + 1})
    table = screen(pd.concat([useless, data.X], axis=1), data.y, condition_on=age).table
    assert table["status"][:3].tolist() == ["constant", "empty", "explained by the conditioning set"]
    assert table[P_COLUMNS][:3].isna().all(axis=None)
    clean = screen(data.X, data.y, condition_on=age).table
    assert_same(table[3:], clean)
    assert table["q_value"][3:].to_numpy() == pytest.approx(clean["q_value"].to_numpy(), rel=0.02)


def test_gaps_cost_only_their_own_rows(data, screen):
    x, y = data.X.copy(), data.y.copy()
    x.iloc[:60, 0], x.iloc[15:, 5], y.iloc[-7:] = np.nan, np.nan, np.nan
    result = screen(x, y)
    assert result.table["n"].tolist()[:6] == [233, 293, 293, 293, 293, 15]
    assert result.table["status"]["x5"] == "too few rows"
    assert "linear_0" in result.selected
    assert any("7 rows" in note for note in result.notes)


def test_a_table_of_constants_has_nothing_to_test():
    result = nfs.screen(np.ones((50, 40)), np.arange(50.0))
    assert (result.table["status"] == "constant").all()
    assert result.selected == []


def test_targets_with_the_same_rows_share_a_kinship_and_get_their_own_results(data, screen, monkeypatch):
    made, make = [], Kinship.of
    monkeypatch.setattr(Kinship, "of", lambda panel, folds: made.append(panel.columns.shape[0]) or make(panel, folds))
    y = pd.DataFrame({"a": data.y, "b": data.y.abs(), "c": data.y.mask(np.arange(300) < 20)})
    together = screen(data.X, y, background="always")
    assert made == [300, 280]
    for target in y:
        assert_same(together[target].table, screen(data.X, y[target], background="always").table)
