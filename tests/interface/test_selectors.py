import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import nfs_lightning as nfs

SELECTORS = [nfs.ScreenSelector(n_factors=1, options={"null_draws": 512, "trunk_steps": 10}), nfs.QuantileSelector()]


@pytest.mark.filterwarnings("ignore:Nothing is selected", "ignore:No features were selected")
@parametrize_with_checks(SELECTORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("selector", "level"), [(SELECTORS[0], "fdr"), (SELECTORS[1], "alpha")])
def test_in_a_cross_validated_pipeline_with_feature_names(frame, selector, level):
    pipeline = Pipeline([("keep", selector), ("fit", LinearRegression())])
    search = GridSearchCV(pipeline, {f"keep__{level}": [0.01, 0.05]}, cv=2).fit(frame.drop(columns="y"), frame["y"])
    kept = search.best_estimator_["keep"]
    assert {"linear_0", "linear_1"} <= set(kept.get_feature_names_out()) == set(kept.result_.selected)
    assert search.best_score_ > 0.2


def test_stepwise_keeps_one_of_two_copies(frame, quick):
    columns = frame.drop(columns="y").assign(copy=frame["linear_0"])
    selector = nfs.ScreenSelector(stepwise=True, options=quick).fit(columns, frame["y"])
    assert {"linear_0", "copy"} <= set(selector.result_.selected)
    assert len({"linear_0", "copy"} & set(selector.get_feature_names_out())) == 1


def test_covariates_are_passed_to_fit(frame):
    selector = nfs.QuantileSelector().fit(frame.iloc[:, 2:], frame["y"], condition_on=frame[["linear_0"]])
    assert list(selector.result_.covariate_coefficients.index) == ["linear_0"]


def test_too_few_rows_select_nothing_with_a_warning():
    with pytest.warns(UserWarning, match="Nothing is selected from 10 rows"):
        selector = nfs.ScreenSelector().fit(np.eye(10), np.arange(10))
    assert not selector.get_support().any()


@pytest.fixture
def mixed():
    """A frame with ids, dates, text and gaps, in which only `site` and `dose` matter; and a measure that they move."""
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.standard_normal((300, 20)), generator.permutation(300)).add_prefix("v")
    X.insert(0, "patient", [f"p{row}" for row in range(300)])
    X.insert(1, "seen", pd.date_range("2020-01-01", periods=300))
    X["site"] = generator.choice(["east", "west"], 300)
    X["arm"] = pd.Categorical(generator.choice([*"abc", None], 300))
    X["dose"] = pd.array([None, *generator.integers(4, size=299)], "Int64")
    return X, 3 * (X["site"] == "west") + 1.5 * X["dose"].fillna(0).astype(float) + generator.standard_normal(300)


@pytest.mark.parametrize("selector", [nfs.ScreenSelector(n_factors=0, fdr=0.001), nfs.QuantileSelector()])
def test_a_mixed_frame_keeps_its_columns_types(mixed, selector):
    X, y = mixed
    pd.testing.assert_frame_equal(selector.fit_transform(X, y.reset_index(drop=True)), X[["site", "dose"]])
    assert list(selector.result_.table.index) == list(X.columns[2:])
    unnamed = X.set_axis(range(100, 125), axis=1)
    assert list(selector.fit(unnamed, y).get_support(indices=True)) == [22, 24]


@pytest.mark.parametrize("kind", [np.array, list, pd.Series, pd.Categorical])
@pytest.mark.parametrize("first", [0, 2])
def test_labels_give_what_screen_gives(mixed, quick, kind, first):
    X, labels = mixed[0].iloc[:, 2:].reset_index(drop=True), np.where(mixed[1] > 4, "ill", "well")
    X = X.drop(columns=["site", "arm"][:first])
    selector = nfs.ScreenSelector(n_factors=0, options=quick).fit(X, kind(labels))
    expected = nfs.screen(X, labels, n_factors=0, **quick)
    np.testing.assert_allclose(selector.result_.table["p_value"], expected.table["p_value"], rtol=1e-3)
    assert "dose" in set(expected.selected) == set(selector.get_feature_names_out())


def test_a_quantile_of_several_classes_is_refused(mixed):
    with pytest.raises(nfs.InputError, match="two levels"):
        nfs.QuantileSelector().fit(mixed[0].iloc[:, 2:22], pd.Series([1, 2, 3] * 100, dtype="category"))
