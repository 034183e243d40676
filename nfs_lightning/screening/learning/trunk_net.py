"""TrunkNet: the neural trunk, as a LightningModule."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import gelu

from nfs_lightning.runtime.blocks import on_device
from nfs_lightning.runtime.checkpoint import State, plain
from nfs_lightning.runtime.quiet_trainer import QuietTrainer
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.families.family import Family
from nfs_lightning.screening.families.family_choice import families_of
from nfs_lightning.screening.learning.ensemble_net import EnsembleNet, Lesson, Optimizer
from nfs_lightning.screening.learning.ensembles import BatchedMLP, Network, OwnEnsemble
from nfs_lightning.screening.null import fit_schema
from nfs_lightning.screening.null.trunk import Prediction, network_inputs
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

SPLITS, FOLDS, WIDTH, DEPTH = 3, 5, 24, 2
CHECKED_ROWS = 4096
LEARNING_RATE, WEIGHT_DECAY = 5e-2, 0.025
ONE_FAMILY = "Several classes need a network each: give this one a response of one class against the rest."


class TrunkNet(EnsembleNet):
    """Cross-fitted copies of one network, stopped together on their out-of-fold loss.

    It takes its rows from `data`, so a Trainer needs no loader. Once trained, it can be the `trunk` of `screen` or of
    a RegressionNet. The mean over several splits, and a smooth activation, keep the seed and the data's last digits
    from mattering.
    """

    batch_rows = 256

    def __init__(
        self,
        data: DiversifiedFactorDataModule | Design | None = None,
        network: Network | None = None,
        learning_rate: float = LEARNING_RATE,
        optimizer: Optimizer | None = None,
        seed: int = ScreenSettings.seed,
        family: Family | None = None,
    ) -> None:
        super().__init__(learning_rate, optimizer)
        self.keep_settings({"learning_rate": learning_rate, "seed": seed})
        self.make_network, self.seed = network, seed
        if data is not None:
            design = data if isinstance(data, Design) else data.design
            require(family or not design.classes, ONE_FAMILY)
            self._take_rows(design, family or families_of(design, ScreenSettings())[0])
            self._build()

    def forward(self, rows: Tensor) -> Tensor:
        """Every copy's change (copies, rows) to the linear fit of the rows at these places, (rows,) or its own."""
        return self.networks(self._inputs_at(rows))

    @torch.no_grad()
    def prediction(self) -> Prediction:
        parts = torch.arange(self.inputs.shape[1], device=self.device).split(CHECKED_ROWS)
        self._follow_device().eval()
        values = torch.cat([self._out_of_fold(rows) for rows in parts], -1)
        return Prediction(self.loss.unit * values.double(), tuple(self.history))

    def predict_step(self, batch: Any) -> Tensor:
        """Each tested row's out-of-fold prediction (n,) of the response."""
        return self.family.expected(self.prediction().values + self.linear)

    def lesson(self, batch: Any) -> Lesson:
        def losses(rows: Tensor) -> Tensor:
            seen = 1 - self.unseen.index_select(1, rows)
            return (self.loss.of(self(rows), rows) * seen).mean((-2, -1)) * FOLDS / (FOLDS - 1)

        checked = self._follow_device().shuffled[:CHECKED_ROWS]
        return Lesson(
            self.networks, self.shuffled, losses, lambda: self.loss.of(self._out_of_fold(checked), checked).mean(-1)
        )

    def objective(self, losses: Tensor) -> Tensor:
        """A logarithm, so that weight decay eases as the noise turns out to be small."""
        return losses.log().sum() * len(self.unseen)

    @property
    def curves(self) -> dict[str, str]:
        title = f"trunk {self.family.label}".strip()
        return {"train/loss": f"{title}/training", "val/loss": f"{title}/out_of_fold"}

    def train_dataloader(self) -> range:
        require(hasattr(self, "networks"), "Give TrunkNet a DiversifiedFactorDataModule when you make it.")
        return range(1)

    val_dataloader = predict_dataloader = train_dataloader

    def get_extra_state(self) -> State:
        state = {"design": fit_schema.design_state(self.design), "family": fit_schema.family_state(self.family)}
        return plain(state | {"is_own": isinstance(self.networks, OwnEnsemble)})

    def set_extra_state(self, state: State) -> None:
        require(self.make_network or not state["is_own"], "This trunk is your own network: give it again as network=.")
        state = on_device(state, self.device)
        self._take_rows(fit_schema.restore_design(state["design"]), fit_schema.restore_family(state["family"]))
        if not hasattr(self, "networks"):
            self._build()

    def _take_rows(self, design: Design, family: Family) -> None:
        self.design, self.family, self.inputs = design, family, network_inputs(design)
        self.linear = family.fit(design.linear_projector)  # what P's products leave is too faint to learn from
        self.loss, self.weight_decay = family.loss(self.linear), WEIGHT_DECAY * FOLDS / len(self.linear) ** 0.5
        units = torch.stack([design.shuffled_units(SPLITS * self.seed + split) for split in range(SPLITS)])
        self.unseen = (units[:, None] % FOLDS == torch.arange(FOLDS).to(units)[:, None]).flatten(0, 1).float()
        self.shuffled = units[0].argsort(stable=True)

    def _build(self) -> None:
        require(len(self.inputs), "There are no factors or covariates for a trunk to fit.")
        shape = SPLITS * FOLDS, len(self.inputs)
        self.networks = (
            OwnEnsemble(*shape, self.make_network, self.seed)
            if self.make_network
            else BatchedMLP(*shape, WIDTH, DEPTH, self.seed, activation=gelu)
        )
        self.to(self.inputs.device)

    def _follow_device(self) -> "TrunkNet":
        if self.inputs.device != self.device:
            self._take_rows(on_device(self.design, self.device), on_device(self.family, self.device))
        return self

    def _out_of_fold(self, rows: Tensor) -> Tensor:
        """Each copy is run only on those of the `rows` that it never saw."""
        unseen = self.unseen.index_select(1, rows)
        is_unseen, places = unseen.topk(int(unseen.sum(1).max()), sorted=False)
        changes = self(rows[places]) * is_unseen
        spread = changes.new_zeros(*changes.shape[:-1], len(rows)).scatter_(-1, places.expand_as(changes), changes)
        return spread.sum(-2) / SPLITS

    def _inputs_at(self, rows: Tensor) -> Tensor:
        """(copies, c, rows)."""
        inputs = self.inputs.index_select(1, rows.flatten()).view(len(self.inputs), -1, rows.shape[-1])
        return inputs.transpose(0, 1).expand(len(self.unseen), -1, -1)


@dataclass(frozen=True)
class NeuralTrunk:
    """Trains a TrunkNet for each design."""

    steps: int | Literal["auto"] = "auto"
    seed: int = 0
    network: Network | None = None
    trainer: QuietTrainer = field(default_factory=QuietTrainer)

    def __call__(self, design: Design, family: Family) -> Prediction:
        if not len(design.inputs):
            return Prediction(torch.zeros_like(design.response))
        return self.trained(TrunkNet(design, self.network, LEARNING_RATE, seed=self.seed, family=family))

    def trained(self, net: TrunkNet) -> Prediction:
        """More rows repay a longer fit, and need one: what the trunk misses must stay small beside 1/√n."""
        steps = min(1500, round(5.5 * max(len(net.linear), 400) ** 0.5)) if self.steps == "auto" else self.steps
        net.train_alone(self.trainer, net.linear.device, steps, self.seed)
        return net.prediction()
