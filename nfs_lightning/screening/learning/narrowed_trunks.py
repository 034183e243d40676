"""The trunks of several designs that each lack some inputs of one whole design, trained side by side."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.families.family import Family, Loss
from nfs_lightning.screening.learning.ensemble_net import Lesson
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk, TrunkNet
from nfs_lightning.screening.null.trunk import GivenTrunk


class NarrowedTrunkNet(TrunkNet):
    """The networks of the `whole` design's trunk again for each of D `designs`, blind to the inputs that it lacks.

    All have the same folds, batches and starting weights, so none depends on which others it is trained with.
    """

    def __init__(self, whole: Design, designs: Sequence[Design], family: Family, trunk: NeuralTrunk) -> None:
        super().__init__(whole, trunk.network, seed=trunk.seed, family=family)
        seen = [[whole.owners[place] in design.owners for place in whole.by_relevance] for design in designs]
        self.masks = self.inputs.new_tensor(seen)[:, None, :, None]
        self.losses = [family.loss(family.fit(design.linear_projector)) for design in designs]
        self.loss = Loss(self._each_loss, 1.0)
        for tensor in (*self.networks.parameters(), *self.networks.buffers()):
            tensor.data = torch.cat(len(designs) * [tensor.data])

    def forward(self, rows: Tensor) -> Tensor:
        """(D, copies, rows)."""
        inputs = self._inputs_at(rows) * self.masks
        return self.networks(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])

    def lesson(self, batch: Any) -> Lesson:
        lesson = super().lesson(batch)
        return lesson._replace(held_out_losses=lambda: lesson.held_out_losses().repeat_interleave(len(self.unseen)))

    def _each_loss(self, changes: Tensor, rows: Tensor) -> Tensor:
        return torch.stack([loss.of(change, rows) for loss, change in zip(self.losses, changes, strict=True)])


def narrowed_trunks(whole: Design, designs: Sequence[Design], family: Family, trunk: NeuralTrunk) -> list[GivenTrunk]:
    net = NarrowedTrunkNet(whole, designs, family, trunk)
    changes = trunk.trained(net).values
    return [GivenTrunk(change * loss.unit * family.unit) for change, loss in zip(changes, net.losses, strict=True)]
