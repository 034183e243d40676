"""The trunk m(f): what the factors and covariates do to the response beyond a straight line, fitted once."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import gelu

from nfs_lightning.screening.batched_mlp import BatchedMLP, TrainingPlan
from nfs_lightning.screening.design import LEADING, Design
from nfs_lightning.screening.families import Loss

SPLITS, FOLDS, WIDTH, DEPTH = 3, 5, 24, 2
BATCH_ROWS, CHECKED_ROWS = 256, 4096
LEARNING_RATE, WEIGHT_DECAY = 5e-2, 0.025
SPARE_FACTOR_WEIGHT = 0.1
"""Factors that are there only for safety enter the networks this much smaller, so that they are not overfitted."""


class Prediction(NamedTuple):
    values: Tensor
    """The change (n,) to each row's linear fit, by a model that never saw that row."""
    history: tuple[tuple[int, float, float], ...] = ()
    """The step, the training loss and the out-of-fold loss."""


class Trunk(Protocol):
    def __call__(self, design: Design, loss: Loss) -> Prediction: ...


@dataclass(frozen=True)
class NeuralTrunk:
    """Cross-fitted copies of one network, stopped together on their out-of-fold loss.

    The mean over several splits, and a smooth activation, keep the seed and the data's last digits from mattering.
    """

    steps: int | Literal["auto"] = "auto"
    seed: int = 0

    def __call__(self, design: Design, loss: Loss) -> Prediction:
        inputs, n = network_inputs(design), len(design.response)
        if not len(inputs):
            return Prediction(torch.zeros_like(design.response))
        units = torch.stack([design.shuffled_units(SPLITS * self.seed + split) for split in range(SPLITS)])
        unseen = (units[:, None] % FOLDS == torch.arange(FOLDS).to(units)[:, None]).flatten(0, 1).float()
        shuffled = units[0].argsort(stable=True)
        networks = BatchedMLP(len(unseen), len(inputs), WIDTH, DEPTH, self.seed, activation=gelu).to(inputs)
        trained: list[float] = []

        def outputs(rows: Tensor) -> Tensor:
            return networks(inputs[:, rows].expand(len(unseen), -1, -1))

        def training_loss(changes: Tensor, rows: Tensor) -> Tensor:
            return (loss.of(changes, rows) * (1 - unseen[:, rows])).mean() * FOLDS / (FOLDS - 1)

        def out_of_fold(changes: Tensor, rows: Tensor) -> Tensor:
            return (changes * unseen[:, rows]).sum(0) / SPLITS

        def check() -> Tensor:
            changes = outputs(rows := shuffled[:CHECKED_ROWS])
            trained.append(float(training_loss(changes, rows)))
            return loss.of(out_of_fold(changes, rows), rows).mean()

        def objective(rows: Tensor) -> Tensor:
            """A logarithm, so that weight decay eases as the noise turns out to be small."""
            return training_loss(outputs(rows), rows).log() * len(unseen)

        plan = TrainingPlan(networks, objective, check, LEARNING_RATE, WEIGHT_DECAY * FOLDS / n**0.5)
        plan.fit(shuffled, BATCH_ROWS, _default_steps(n) if self.steps == "auto" else self.steps)
        with torch.no_grad():
            parts = torch.arange(n, device=inputs.device).split(CHECKED_ROWS)
            values = torch.cat([out_of_fold(outputs(rows), rows) for rows in parts])
        history = tuple((step, seen, held_out) for seen, (step, held_out) in zip(trained, plan.history, strict=True))
        return Prediction(loss.unit * values.double(), history)


def network_inputs(design: Design) -> Tensor:
    """The inputs (c, n) as networks see them. Later factors enter smaller, or many weak ones would hide the strong."""
    inputs = design.inputs[design.by_relevance].clamp(-5, 5).float()
    inputs[: design.evident] *= (LEADING / torch.arange(1, design.evident + 1)).clamp(0.5, 1).to(inputs)[:, None]
    inputs[design.evident : design.n_factors] *= SPARE_FACTOR_WEIGHT
    return inputs


def _default_steps(n: int) -> int:
    """More rows repay a longer fit, and need one: what the trunk misses must stay small beside 1/√n."""
    return min(1500, round(5.5 * max(n, 400) ** 0.5))
