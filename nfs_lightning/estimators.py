"""Both methods as scikit-learn feature selectors."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nfs_lightning import api
from nfs_lightning.data.dataset import MINIMUM_ROWS
from nfs_lightning.data.objects import as_table
from nfs_lightning.data.table import Table
from nfs_lightning.settings.screen import ScreenSettings
from nfs_lightning.settings.select import SelectSettings


def _is_mixed(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and any(kind.kind not in "biuf" for kind in X.dtypes)


def _candidates(X: Any, names: pd.Index) -> Table:
    """Every column but the dates, whatever its name. Rows go by position, as everywhere in scikit-learn."""
    table = replace(as_table(X), names=names)
    if dates := [position for position, variable in table.interpreted.items() if variable.kind == "dates"]:
        table = as_table(X.set_axis(names, axis=1).drop(columns=names[dates]))
    return replace(table, index=None, has_index=False, may_hold_labels=False)


class _Selector(SelectorMixin, BaseEstimator):
    def fit(self, X: Any, y: Any, **data: Any) -> Self:
        """Choose among the columns of `X`. `data` are further arguments of the method, such as `condition_on`.

        Too few rows to test are no evidence for any column: none is selected, with a warning, and `result_` is None.
        """
        labels = y.array if isinstance(y, pd.Series) else y
        checks = {"skip_check_array": _is_mixed(X), "accept_sparse": "csc", "ensure_all_finite": "allow-nan"}
        X, y = validate_data(self, X, y, **checks)
        if (rows := X.shape[0]) < MINIMUM_ROWS:
            warnings.warn(f"Nothing is selected from {rows} rows: at least {MINIMUM_ROWS} are needed.", stacklevel=2)
            self.result_, self.support_ = None, np.zeros(self.n_features_in_, dtype=bool)
            return self
        response = labels if isinstance(labels, pd.Categorical) else column_or_1d(y, warn=True)
        names = pd.Index(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        settings = self.get_params(deep=False)
        options = settings.pop("options") or {}
        self.result_ = result = self._method(_candidates(X, names), response, **data, **settings, **options)
        chosen = result.table.get("independent", result.table["selected"]).to_numpy(bool)
        self.support_ = names.isin(result.table.index[chosen])
        return self

    def transform(self, X: Any) -> Any:
        """The chosen columns. A frame that holds more than numbers stays a frame, so that each keeps its type."""
        if not _is_mixed(X):
            return super().transform(X)
        support = self.get_support()
        return validate_data(self, X, skip_check_array=True, reset=False).iloc[:, support]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class ScreenSelector(_Selector):
    """Keeps the columns that `screen` selects; with `stepwise`, only the independent signals.

    The parameters are those of `screen`, and `options` holds any others. After `fit`, `result_` is the ScreenResult.
    """

    fdr: float = ScreenSettings.fdr
    n_factors: int | str = ScreenSettings.n_factors
    head: str = ScreenSettings.head
    quantile: float | tuple[float, ...] = ScreenSettings.quantile
    stepwise: bool = ScreenSettings.stepwise
    seed: int = ScreenSettings.seed
    options: Mapping[str, Any] | None = None

    _method = staticmethod(api.screen)


@dataclass(eq=False, repr=False, kw_only=True)
class QuantileSelector(_Selector):
    """Keeps the columns of the model that `select` chooses.

    The parameters are those of `select`, and `options` holds any others. After `fit`, `result_` is the SelectResult.
    """

    quantile: float | tuple[float, ...] = SelectSettings.quantile
    alpha: float = SelectSettings.alpha
    max_size: int | None = SelectSettings.max_size
    procedure: str = SelectSettings.procedure
    options: Mapping[str, Any] | None = None

    _method = staticmethod(api.select)
