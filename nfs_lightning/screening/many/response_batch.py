"""Responses on the same rows, which share a design, a trunk and the variables' features."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from nfs_lightning.data.columns import Columns
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.blocks import block_size, on_device, read_block, split
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.factors.dataset_design import is_time_series
from nfs_lightning.screening.families.family import Mean
from nfs_lightning.screening.families.family_choice import families_of
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk
from nfs_lightning.screening.many.shared_trunk import shared_predictions
from nfs_lightning.screening.null.background import Kinship
from nfs_lightning.screening.null.conditioning import Conditioning, Kin, condition
from nfs_lightning.screening.null.fit_schema import KINSHIP, design_state, named, restore_design
from nfs_lightning.screening.null.noise import Noise, bulk_is_inflated
from nfs_lightning.screening.null.trunk import GivenTrunk, Prediction
from nfs_lightning.screening.null_model import background_of
from nfs_lightning.screening.scores.sampling import mean_feature_squares, with_excess
from nfs_lightning.settings.screen import ScreenSettings

STORED = ("targets", "rows", "responses", "predictions", "squares", "related")


@dataclass(frozen=True)
class ResponseBatch:
    settings: ScreenSettings
    targets: list[Hashable]
    rows: np.ndarray
    """The places of the rows that are tested."""
    design: Design
    responses: Tensor
    """In the user's units, float64 (M, n)."""
    predictions: Tensor
    """The trunk's, likewise."""
    squares: Tensor
    """Each whitened feature's square (K, n), on average over the variables."""
    related: tuple[int, ...] = ()
    """The places of the responses that have a background."""
    kinship: Kinship | None = None

    @classmethod
    def fit(
        cls, data: DiversifiedFactorDataModule, targets: list[Hashable], settings: ScreenSettings, trunk: NeuralTrunk
    ) -> Self:
        """For `targets` that have the rows of the module's own."""
        design = data.design
        responses = design.response.new_tensor(data.dataset.responses[targets].to_numpy()[data.rows].T).contiguous()
        for response in responses if design.serial else ():
            is_time_series(design.with_response(response), data.sample, settings.serial)  # which refuses a random walk
        predictions = shared_predictions(design, _clipped(responses, settings), trunk)
        batch = cls(settings, targets, data.rows, design, responses, predictions, design.inputs[:0])
        batch = replace(batch, squares=mean_feature_squares(batch.plain, data.sample))
        kin = background_of(data, settings)
        if kin is None:
            return batch
        related = tuple(place for place in batch._inflated(kin.sample) if batch._condition(place, kin).noise.kinship)
        return replace(batch, related=related, kinship=kin.kinship() if related else None)

    @cached_property
    def residuals(self) -> Tensor:
        """What least squares on P and the trunk leaves (M, n), with unit variance: close to each response's own."""
        projector = self.design.projector
        left, predicted = projector(_clipped(self.responses, self.settings)), projector(self.predictions.double())
        left -= predicted * (vecdot(left, predicted) / vecdot(predicted, predicted)).nan_to_num().relu()[:, None]
        return torch.nn.functional.normalize(left, dim=1).float() * projector.freedom**0.5

    @cached_property
    def plain(self) -> Conditioning:
        """One under which the features serve every response."""
        design, nothing = replace(self.design, serial=False), torch.zeros_like(self.design.response)
        noise = Noise.independent(design.projector, self.residuals[0])
        return Conditioning(design, Mean(design.response), Prediction(nothing), nothing, noise)

    def conditioning(self, place: int) -> Conditioning:
        """That response's own, as a screen of it alone would have, given the trunk."""
        kinship = self.kinship if place in self.related else None
        conditioning = self._condition(place, None if kinship is None else Kin(None, lambda: kinship))
        noise, n = conditioning.noise, len(self.rows)
        if not noise.models_variance:
            return conditioning
        variances = noise.projector.scaled(self.design.response.new_ones(n)).square() / self.design.projector.weights
        weights = self.squares * variances.float()
        return with_excess(conditioning, weights @ noise.rows.innovations(noise.residual).square(), weights.sum(1))

    def state(self) -> State:
        shared = {"design": design_state(self.design), "kinship": self.kinship and named(self.kinship, KINSHIP)}
        return on_device(named(self, STORED) | shared, torch.device("cpu"))

    @classmethod
    def from_state(cls, state: State, settings: ScreenSettings, device: torch.device) -> Self:
        rows, state = np.asarray(state["rows"]), on_device(state, device)
        shared = {
            "design": restore_design(state["design"]),
            "kinship": state["kinship"] and Kinship(**state["kinship"]),
        }
        return cls(settings, **state | shared | {"rows": rows})

    def _condition(self, place: int, kin: Kin | None) -> Conditioning:
        design = self.design.with_response(self.responses[place])
        try:
            (family,) = families_of(design, self.settings)
            return condition(design, family, GivenTrunk(self.predictions[place]), self.settings.serial, kin)
        except InputError as error:
            raise InputError(f"{self.targets[place]}: {error}") from error

    def _inflated(self, sample: Columns | None) -> list[int]:
        """The places of the responses that the bulk of the `sample` is too correlated with; of all, without one."""
        if sample is None:
            return list(range(len(self.targets)))
        projector, residuals, squares = self.design.projector, self.residuals, []
        for positions in split(np.arange(sample.shape[1]), block_size(len(self.rows), residuals.device)):
            block = read_block(sample, positions, residuals.device)
            trends = projector.on(block.observed)(block.values).float()
            trends = trends[trends.norm(dim=1) > 1e-4]
            squares.append(
                (residuals @ trends.T).square() / (residuals.square() / projector.kept.float() @ trends.square().T)
            )
        return bulk_is_inflated(torch.cat(squares, 1), projector.freedom).nonzero()[:, 0].tolist()


def _clipped(responses: Tensor, settings: ScreenSettings) -> Tensor:
    return torch.stack([Mean(response, settings.clip_outliers).clipped for response in responses])
