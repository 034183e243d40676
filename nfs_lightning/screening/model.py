"""ScreenModel: all that testing a new variable needs, without the old ones."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.factors.given import Given
from nfs_lightning.screening.reference import Reference
from nfs_lightning.settings.screen import ScreenSettings


@dataclass(frozen=True)
class Origin:
    """The data that a model came from, as far as a retest must know them."""

    ids: list[Any] | None
    """Of all the data's rows."""
    stored_rows: np.ndarray
    """Each row's place in the user's data, which differs once rows are put in date order."""
    rows: np.ndarray
    """The places of the rows that are tested."""
    known: pd.DataFrame
    """The response and covariates, on all rows."""
    names: pd.Index
    """The columns that the factors came from; `projection` and `sketches` have a row for each."""
    projection: Tensor
    sketches: Tensor
    scree: Tensor
    labels: tuple[Hashable, ...] = ()
    """The names of other columns that were no candidates: responses, events, clusters, fixed effects and weights."""


@dataclass(frozen=True)
class ScreenModel:
    settings: ScreenSettings
    target: Hashable
    origin: Origin
    design: Design
    given: Given
    references: list[Reference]
    """One for each family. A model that was migrated from another test has none until it is retested."""
    facts: dict[str, float]
    """Figures about the fit, for the diagnostics."""
    notes: tuple[str, ...]
    run_id: str
    """Shared by a screen and its retests."""
    signals: dict[Hashable, Tensor] = field(default_factory=dict)
    """The values of the independent signals on the tested rows, for a stepwise screen."""
