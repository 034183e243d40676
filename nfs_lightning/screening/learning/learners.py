"""What a user brings to the training: a trunk, a head and callbacks. No checkpoint holds any of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
from torch import nn

from nfs_lightning.errors import InputError
from nfs_lightning.runtime.journal import fingerprint
from nfs_lightning.runtime.quiet_trainer import QuietTrainer
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.screening.learning.ensembles import Network, layout_of
from nfs_lightning.screening.learning.fitted_trunks import FittedTrunk, Predictions, TrainedTrunk
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk, TrunkNet
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import OWN, ScreenSettings, is_import_path


@dataclass(frozen=True)
class Learners:
    trunk: Network | None = None
    fitted_trunk: FittedTrunk | None = None
    head: Network | None = None
    trainer: QuietTrainer = field(default_factory=QuietTrainer)

    @classmethod
    def take_from(cls, settings: dict[str, Any], callbacks: Sequence[pl.Callback] = ()) -> Self:
        """The user's own trunk and head among keyword `settings`, where the word "own" takes their place."""
        require(
            all(isinstance(callback, pl.Callback) for callback in callbacks),
            "callbacks must be a list of Callbacks from pytorch_lightning.",
        )
        own: dict[str, Any] = {}
        for part in settings.keys() & {"trunk", "head"}:
            given = _imported(settings[part]) if is_import_path(settings[part]) else settings[part]
            require(
                not isinstance(given, nn.Module) or (part == "trunk" and isinstance(given, TrunkNet)),
                f"{part} must be a function, or class, from the number of inputs to a network, and not a network.",
            )
            if isinstance(given, TrunkNet) or (part == "trunk" and np.ndim(given)):
                own["fitted_trunk"] = TrainedTrunk(given) if isinstance(given, TrunkNet) else Predictions(given)
                settings[part] = OWN
            elif callable(given):
                own[part], settings[part] = given, OWN
        return cls(**own, trainer=QuietTrainer(callbacks))

    def fingerprint(self, team: Team) -> list[str]:
        """What tells these from others, for a journal."""
        fitted = [fingerprint([np.asarray(self.fitted_trunk.values)], team)] if self.fitted_trunk else []
        return fitted + [layout_of(network) for network in (self.trunk, self.head) if network]

    def neural_trunk(self, settings: ScreenSettings) -> NeuralTrunk:
        return NeuralTrunk(settings.trunk_steps, settings.seed, self.trunk, self.trainer)


def _imported(path: str) -> Any:
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import {path}: {error}.") from error
    require(callable(found), f"{path} is not a function or a class.")
    return found
