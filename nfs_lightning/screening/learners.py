"""What a user brings to the training: a trunk, a head and callbacks. No checkpoint holds any of them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.journal import fingerprint
from nfs_lightning.runtime.quiet_trainer import QuietTrainer
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.screening.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.ensembles import Network, layout_of
from nfs_lightning.screening.trunk import GivenTrunk, Trunk
from nfs_lightning.screening.trunk_net import NeuralTrunk, TrunkNet
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import OWN, ScreenSettings, is_import_path


@dataclass(frozen=True)
class Learners:
    trunk: Any = None
    """A network, a trained TrunkNet, or out-of-fold predictions."""
    head: Network | None = None
    trainer: QuietTrainer = field(default_factory=QuietTrainer)

    @classmethod
    def take_from(cls, settings: dict[str, Any], callbacks: Sequence[pl.Callback] = ()) -> Self:
        """The user's own trunk and head among keyword `settings`, where the word "own" takes their place."""
        require(
            all(isinstance(callback, pl.Callback) for callback in callbacks),
            "callbacks must be a list of Callbacks from pytorch_lightning.",
        )
        own = {}
        for part in settings.keys() & {"trunk", "head"}:
            given = _imported(settings[part]) if is_import_path(settings[part]) else settings[part]
            require(
                not isinstance(given, nn.Module) or (part == "trunk" and isinstance(given, TrunkNet)),
                f"{part} must be a function, or class, from the number of inputs to a network, and not a network.",
            )
            if callable(given) or (part == "trunk" and np.ndim(given)):
                own[part], settings[part] = given, OWN
        return cls(**own, trainer=QuietTrainer(callbacks))

    def for_rows(self, data: DiversifiedFactorDataModule) -> Self:
        """With any predictions matched to the module's target and its tested rows."""
        if isinstance(self.trunk, TrunkNet):
            is_alike = torch.equal(self.trunk.design.response.cpu(), data.design.response.cpu())
            require(is_alike, "That TrunkNet was trained on another response, or on other rows.")
            return replace(self, trunk=GivenTrunk(self.trunk.prediction().values * self.trunk.family.unit))
        return replace(self, trunk=_aligned(self.trunk, data)) if self.has_fixed_trunk else self

    def fingerprint(self, team: Team) -> list[str]:
        """What tells these from others, for a journal."""
        trunk = self.trunk.prediction().values.cpu() if isinstance(self.trunk, TrunkNet) else self.trunk
        parts = (part for part in (trunk, self.head) if part is not None)
        return [layout_of(part) if callable(part) else fingerprint([np.asarray(part)], team) for part in parts]

    @property
    def has_fixed_trunk(self) -> bool:
        """Whether the trunk comes fitted already."""
        return isinstance(self.trunk, TrunkNet | GivenTrunk) or not (self.trunk is None or callable(self.trunk))

    def trunk_of(self, settings: ScreenSettings) -> Trunk:
        if self.has_fixed_trunk:
            return self.trunk
        return NeuralTrunk(settings.trunk_steps, settings.seed, self.trunk, self.trainer)

    def refitting_trunk(self, settings: ScreenSettings) -> Trunk | None:
        return None if self.has_fixed_trunk else self.trunk_of(settings)


def _imported(path: str) -> Any:
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import {path}: {error}.") from error
    require(callable(found), f"{path} is not a function or a class.")
    return found


def _aligned(predictions: Any, data: DiversifiedFactorDataModule) -> GivenTrunk:
    """`predictions` have a row for each of the user's rows, and a column for each response."""
    candidates, targets = data.dataset.candidates, list[Hashable](data.dataset.responses)
    columns = as_columns(predictions if np.ndim(predictions) == 2 else _as_column(predictions))
    require(
        columns.shape[1] == len(targets) and (columns.ids is not None or columns.shape[0] == candidates.shape[0]),
        f"Predictions for the trunk must have the shape {candidates.shape[0], len(targets)}, not {columns.shape}.",
    )
    ids = None if candidates.ids is None else list(candidates.ids)
    columns = align_rows(columns, ids, candidates.shape[0], candidates.stored_rows)
    is_named = columns.names.isin(targets).all()
    place = columns.names.get_loc(data.target) if is_named else targets.index(data.target)
    values = columns.read(np.array([place]))[data.rows, 0]
    require(np.isfinite(values).all(), "Predictions for the trunk are lacking for some rows that have a response.")
    return GivenTrunk(torch.tensor(values))


def _as_column(values: Any) -> Any:
    return values.to_frame() if hasattr(values, "to_frame") else np.asarray(values)[:, None]
