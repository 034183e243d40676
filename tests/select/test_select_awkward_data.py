import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nfs_lightning.data.sparse_designs import simulate_sparse
from nfs_lightning.errors import InputError
from nfs_lightning.inference import newton
from nfs_lightning.inference.check_loss import KERNELS
from nfs_lightning.settings.select import SelectSettings

few_examples = settings(max_examples=15, derandomize=True, database=None, deadline=None)


@few_examples
@given(st.integers(0, 1000), st.integers(-200, 200), st.integers(-50, 50))
def test_units_and_order_do_not_matter(select, seed, x_power, y_power):
    x, y, _ = simulate_sparse(80, 120, "compound", "t2", 0.5, seed)
    generator = np.random.default_rng(seed)
    rows, columns = generator.permutation(80), generator.permutation(120)
    units = 10.0**x_power * generator.uniform(0.01, 100, 120) * generator.choice([-1, 1], 120)
    plain = select(x, y).table.iloc[columns]
    changed = select(((x + 7) * units)[rows][:, columns], (y[rows] + 50) * 10.0**y_power).table
    np.testing.assert_allclose(changed["coef"] * units[columns] / 10.0**y_power, plain["coef"], rtol=1e-3)
    np.testing.assert_allclose(changed["ridge_coef"].abs() / 10.0**y_power, plain["ridge_coef"].abs(), atol=1e-5)


@few_examples
@given(st.integers(0, 1000), st.integers(20, 60), st.integers(1, 70), st.sampled_from([0.3, 0.5]), st.integers(2, 5))
def test_small_discrete_tables_with_gaps_give_finite_answers(select, seed, n, p, quantile, levels):
    generator = np.random.default_rng(seed)
    x = generator.integers(levels, size=(n, p)).astype(float)
    y = x[:, 0] + (generator.random(n) < 0.3)
    x[generator.random((n, p)) < 0.1] = np.nan
    result = select(x, y, quantile=quantile)
    assert result.table.notna().all(axis=None)
    all_gaps = np.isnan(x[:, result.selected]).all(axis=1) & bool(result.selected)
    assert (np.isfinite(result.predict(x)) == ~all_gaps).all()
    assert sorted(result.table["ridge_rank"]) == list(range(1, p + 1))


@pytest.mark.parametrize(
    "options",
    [{"kernel": kernel} for kernel in KERNELS]
    + [
        {"procedure": "vanilla"},
        {"penalty": "cv"},
        {"penalty": 1e-8},
        {"bandwidth": 0.01},
        {"threshold_constant": 0.5},
    ],
    ids=str,
)
def test_every_option_finds_a_clear_model(select, frame, options):
    result = select(*frame, **options)
    assert result.selected == ["v0", "v1"]
    np.testing.assert_allclose(result.coefficients[0.5], [1, 2, -3], atol=0.35)


@pytest.mark.parametrize("outlier", [0, 1e30])
@pytest.mark.parametrize("quantile", [0.5, 0.8])
def test_an_exact_relation_is_recovered_exactly(select, frame, outlier, quantile):
    x, _ = frame
    result = select(x, 1 + 2 * x["v0"] - 3 * x["v1"] + outlier * (x.index < 4), quantile=quantile)
    assert result.selected == ["v0", "v1"]
    np.testing.assert_allclose(result.coefficients[quantile], [1, 2, -3], atol=1e-3 if outlier else 1e-6)


def test_a_strong_variable_does_not_hide_the_others(select, frame):
    x, y = frame
    assert select(x, y + 1e5 * x["v2"]).selected == ["v0", "v1", "v2"]


@pytest.mark.parametrize("coarsen", [lambda y: (y / 4).round(), lambda y: (y > 1) * 1.0, lambda y: y.clip(lower=1)])
def test_ties_in_y(select, frame, coarsen):
    x, y = frame
    result = select(x, coarsen(y))
    assert result.selected == ["v0", "v1"]
    assert "share one value" in result.notes[-1]


def test_redundant_columns_get_a_status(select, frame):
    x, y = frame
    x = x.assign(twin=-2 * x["v0"], total=x["v2"] + x["v3"], flat=0.1, empty=np.nan, known=3 * x["v4"])
    result = select(x, y, condition_on="v4")
    assert result.selected == ["v0", "v1"]
    assert result.table["status"].iloc[-5:].tolist() == [
        "duplicate of v0",
        "ok",
        "constant",
        "no values",
        "explained by the conditioning set",
    ]


def test_gaps_are_filled_and_noted(select, frame):
    x, y = frame
    result = select(x.mask(np.random.default_rng(0).random(x.shape) < 0.04), y.mask(y.index < 3))
    assert result.selected == ["v0", "v1"]
    assert result.diagnostics["rows"] == 147
    assert "Dropped 3 rows" in result.notes[0]
    assert "filled with the column's mean" in result.notes[1]


def test_covariates_stay_in_however_many_or_redundant(select, frame):
    x, y = frame
    useless = pd.DataFrame(np.random.default_rng(1).standard_normal((150, 50))).add_prefix("u")
    result = select(x.drop(columns="v0"), y, condition_on=useless.assign(a=x["v0"], again=2 * x["v0"]))
    assert result.selected == ["v1"]
    assert result.covariate_coefficients[["a", "again"]].tolist() == pytest.approx([2, 0], abs=0.3)
    assert (result.covariate_coefficients[useless.columns] != 0).all()
    assert "'again'" in result.notes[-1]


def test_text_levels_are_not_treated_as_numbers(select, frame):
    x, y = frame
    x = x.assign(site=np.tile(["a", "b", "c"], 50), sex=np.tile(["f", "m"], 75))
    result = select(x, y + 5 * (x["site"] == "b") - 4 * (x["sex"] == "m"))
    assert result.selected == ["v0", "v1", "site", "sex"]
    assert result.coefficients[0.5][["site=b", "sex=m"]].tolist() == pytest.approx([5, -4], abs=0.6)
    new = pd.DataFrame({"v0": 0.0, "v1": 0.0, "site": ["c", "b"], "sex": "m"})
    assert result.predict(new) == pytest.approx([-3, 2], abs=0.6)
    with pytest.raises(InputError, match="has not seen: 'z'"):
        result.predict(new.assign(site="z"))


def test_limits_and_failures_are_noted(select, frame, monkeypatch):
    capped = select(*frame, max_size=1)
    assert capped.selected == ["v1"]
    assert "full at 1 variable" in capped.notes[-1]
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    stopped = select(*frame)
    assert not stopped.diagnostics["converged"]
    assert "ridge did not converge" in stopped.notes[0]


def test_impossible_requests_name_their_cause(select, frame):
    x, y = frame
    with pytest.raises(InputError, match="needs at least 500 rows"):
        select(x, y, quantile=0.99)
    with pytest.raises(InputError, match="exactly"):
        select(x, y, condition_on=2 * y.to_numpy())
    with pytest.raises(InputError, match="too few for 30 covariates"):
        select(x[:35], y[:35], condition_on=list(x.columns[10:]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("quantile", 1),
        ("quantile", ()),
        ("quantile", (0.5, 0.5)),
        ("quantile", "half"),
        ("alpha", 0),
        ("penalty", -1),
        ("bandwidth", "cv"),
        ("max_size", 0),
        ("subsamples", 1.5),
        ("kernel", "box"),
        ("seed", -1),
    ],
)
def test_bad_settings_are_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        SelectSettings(**{name: value})


def test_leaves_the_data_the_random_state_and_the_console_alone(select, frame, capfd):
    x, y = np.asfortranarray(frame[0]), frame[1].to_numpy(copy=True)
    before = x.copy(), y.copy(), torch.get_rng_state()
    select(x, y, penalty="cv", subsamples=1)
    assert all(map(np.array_equal, before, (x, y, torch.get_rng_state())))
    assert capfd.readouterr() == ("", "")
