"""Turn the objects that Python callers pass into a Dataset."""

from typing import Any

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset


def as_columns(table: Any) -> Columns:
    """Wrap an array or DataFrame without copying it."""
    frame = pd.DataFrame(table)
    values = frame.to_numpy()
    ids = None if isinstance(frame.index, pd.RangeIndex) else frame.index
    n, d = values.shape
    return Columns(lambda rows, columns: values[:, columns][rows], frame.columns, ids, np.arange(n), np.arange(d))


def as_dataset(X: Any, y: Any, *, condition_on: Any = None, cluster: Any = None) -> Dataset:
    """Align the candidates, the responses, the covariates and the clusters."""
    candidates = as_columns(X)
    covariates = pd.DataFrame(condition_on, index=range(candidates.shape[0]))
    clusters = None if cluster is None else pd.factorize(np.asarray(cluster))[0]
    return Dataset(candidates, pd.DataFrame({"y": np.asarray(y, dtype=float)}), covariates, clusters)
