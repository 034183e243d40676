import pickle

import numpy as np
import pandas as pd
import pytest

from nfs_lightning.data.sparse_designs import simulate_sparse
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.checkpoint import load_checkpoint
from nfs_lightning.selection.select_result import SCHEMA


def test_table_is_in_input_order_and_ranked_by_ridge_size(select, frame):
    result = select(*frame)
    table = result.table
    assert (table.index.name, table.index.tolist()) == ("variable", frame[0].columns.tolist())
    assert table.columns.tolist() == ["ridge_rank", "ridge_coef", "selected", "coef", "status"]
    assert table.sort_values("ridge_rank")["ridge_coef"].abs().is_monotonic_decreasing
    assert ((table["coef"] != 0) == table["selected"]).all()
    assert result.history["objective"].is_monotonic_decreasing
    assert "Selected 2 of 40" in repr(result)


@pytest.mark.parametrize("procedure", ["sequential", "vanilla"])
@pytest.mark.parametrize("seed", range(3))
def test_replaying_the_path_gives_the_model(select, procedure, seed):
    case = simulate_sparse(90, 400, "factor", "cauchy", seed=seed)
    result, members = select(case.x, case.y, procedure=procedure), set()
    for step in result.path.itertuples():
        if step.action == "entered":
            assert step.statistic >= step.threshold
            members.add(step.variable)
        elif step.action == "left":
            members.remove(step.variable)
        else:
            assert step.statistic < step.threshold
    assert members == set(result.selected)


def test_the_papers_threshold_grows_with_the_model(select, frame):
    path = select(*frame, procedure="vanilla", threshold_constant=0.5).path
    np.testing.assert_allclose(path["threshold"][:3], 0.5 * np.arange(1, 4) * np.log(150) * np.log(40))


def test_predictions_cover_their_quantiles(select, frame):
    x, y = frame
    predicted = select(x, y, quantile=[0.2, 0.9]).predict(x)
    assert (y.to_numpy()[:, None] <= predicted).mean(0) == pytest.approx([0.2, 0.9], abs=0.01)


def test_predict_finds_columns_by_name_or_position(select, frame):
    x, y = frame
    result = select(x, y)
    expected = result.intercept + x.to_numpy() @ result.table["coef"].to_numpy()
    for given in x, x[["v1", "v0"]], x.to_numpy():
        np.testing.assert_allclose(result.predict(given), expected)
    np.testing.assert_allclose(select(x.to_numpy(), y.to_numpy()).predict(x), expected)
    np.testing.assert_allclose(result.predict(x.assign(v0=np.nan)), result.predict(x.assign(v0=x["v0"].mean())))
    with pytest.raises(InputError, match="lacks 1 selected column: 'v1'"):
        result.predict(x.drop(columns="v1"))
    with pytest.raises(InputError, match="39 unlabelled columns"):
        result.predict(x.to_numpy()[:, 1:])


def test_predict_takes_covariates_from_either_argument(select, frame):
    x, y = frame
    known = pd.DataFrame({"batch": np.tile(["a", "b", "c"], 50), "age": x.pop("v0")})
    y = y + 4 * (known["batch"] == "c")
    result = select(x, y, condition_on=known)
    expected = result.predict(x, known)
    assert np.median(np.abs(y - expected)) < 1
    for arguments in (x.join(known),), (x, known[::-1]), (x, known.to_numpy()):
        np.testing.assert_allclose(result.predict(*arguments), expected)
    np.testing.assert_allclose(result.predict(x[2:3], known[2:3]), expected[2:3])
    with pytest.raises(InputError, match="covariate 'batch' is missing"):
        result.predict(x)


def test_frequencies_are_seeded_and_progress_is_reported(select, frame):
    x, y = frame
    y, calls = y + 0.45 * x["v2"], []
    frequency = select(x, y, subsamples=8, progress=lambda *counts: calls.append(counts)).table["frequency"]
    assert frequency["v0"] == frequency["v1"] == 1
    assert 0 < frequency["v2"] < 1
    assert frequency.iloc[3:].max() <= 0.25
    assert frequency.equals(select(x, y, subsamples=8).table["frequency"])
    assert calls == [(done, 9) for done in range(10)]


@pytest.mark.parametrize("kind", ["labelled", "array", "empty"])
def test_a_saved_or_pickled_result_is_the_same_result(select, frame, tmp_path, kind):
    x, y = frame
    if kind == "labelled":
        x = x.assign(site=np.tile(["a", "b", "c"], 50))
        result = select(x, y + 5 * (x["site"] == "b"), condition_on="v5", quantile=np.array([0.3, 0.5]))
    else:
        x = x.to_numpy()
        result = select(x, y.to_numpy()[:: 1 if kind == "array" else -1], alpha=np.float64(0.001))
    pickled = pickle.loads(pickle.dumps(result))
    result.save(tmp_path / "model.ckpt")
    for copy in pickled, load_checkpoint(tmp_path / "model.ckpt", SCHEMA):
        for name in "table", "path", "coefficients", "history", "quantile_coefficients":
            assert getattr(copy, name).to_dict() == getattr(result, name).to_dict()
        for name in "selected", "terms", "covariates", "notes", "diagnostics", "settings", "target":
            assert getattr(copy, name) == getattr(result, name)
        np.testing.assert_allclose(copy.predict(x), result.predict(x))
    assert bool(result.selected) == (kind != "empty")
