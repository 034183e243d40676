import numpy as np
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
