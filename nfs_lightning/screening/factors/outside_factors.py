"""What a user knows about the factors from elsewhere, matched to the candidates: other rows, or a projection."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.settings.declaration import require


def same_columns(source: Any, names: pd.Index, what: str = "The unlabelled data") -> Columns:
    """`source` with the columns of these `names`: by name, or by position where either side has none."""
    other = as_columns(source)
    unnamed = any(labels.equals(pd.RangeIndex(len(labels))) for labels in (names, other.names))
    if unnamed and len(names) == len(other.names):
        return other
    places = other.names.get_indexer(names)
    lacking = names[places < 0]
    require(lacking.empty, f"{what} lack {len(lacking)} of the candidates, such as {list(lacking[:3])}.")
    return other.take_columns(places)


def projection_matrix(projection: Any, names: pd.Index, device: torch.device) -> Tensor:
    by_variable = projection.T if isinstance(projection, pd.DataFrame) else np.atleast_2d(np.asarray(projection).T)
    weights = same_columns(by_variable, names, "The projection's rows").read().T
    require(np.isfinite(weights).all(), "The projection has gaps: every variable needs a weight on every factor.")
    return torch.tensor(weights, device=device)
