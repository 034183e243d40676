"""Many small networks of one form, held as batched tensors: from inputs (count, c, rows) to outputs (count, rows)."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from nfs_lightning.errors import InputError
from nfs_lightning.runtime.quiet_trainer import seeded
from nfs_lightning.settings.declaration import require

Network = Callable[[int], nn.Module]
"""A user's own: from the number of inputs to a module that maps (rows, inputs) to (rows, 1)."""


class Ensemble(nn.Module):
    """Independent networks. The first dimension of every parameter and buffer counts them."""

    awake: Tensor | None = None
    """The places of those that still train, if some have stopped. The others' outputs need not be computed."""


class BatchedMLP(Ensemble):
    """Networks of the form (5). They start at zero, since their output layers do.

    With `twins`, they share their starting weights, so that a network's fit does not depend on its place in the batch.
    With several `outputs`, they give (count, outputs, rows).
    """

    def __init__(
        self,
        count: int,
        inputs: int,
        width: int,
        depth: int,
        seed: int,
        twins: bool = False,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
        outputs: int | None = None,
    ) -> None:
        super().__init__()
        self.activation, self.picked = activation, slice(None) if outputs else 0
        generator = torch.Generator().manual_seed(seed)

        def uniform(fan_out: int, fan_in: int, bound: float) -> Tensor:
            draws = torch.rand(1 if twins else count, fan_out, fan_in, generator=generator, dtype=torch.float32)
            return (bound * (2 * draws - 1)).expand(count, -1, -1).clone()

        sizes = list(pairwise([inputs] + [width] * depth))
        weights = [uniform(fan_out, fan_in, (3 / fan_in) ** 0.5) for fan_in, fan_out in sizes]
        biases = [uniform(fan_out, 1, fan_in**-0.5) for fan_in, fan_out in sizes]
        self.weights = nn.ParameterList([*weights, weights[0].new_zeros(count, outputs or 1, width)])
        self.biases = nn.ParameterList([*biases, biases[0].new_zeros(count, outputs or 1, 1)])

    def forward(self, inputs: Tensor) -> Tensor:
        layers = list(self.parameters())
        if self.awake is None:
            return self._outputs(inputs, *layers)
        outputs = self._outputs(*(tensor.index_select(0, self.awake) for tensor in (inputs, *layers)))
        return outputs.new_zeros(len(inputs), outputs.shape[1]).index_copy(0, self.awake, outputs)

    def _outputs(self, inputs: Tensor, *parameters: Tensor) -> Tensor:
        *hidden, (weight, bias) = zip(parameters[: len(self.weights)], parameters[len(self.weights) :], strict=True)
        for hidden_weight, hidden_bias in hidden:
            inputs = self.activation(torch.baddbmm(hidden_bias, hidden_weight, inputs))
        return torch.baddbmm(bias, weight, inputs)[:, self.picked]


class OwnEnsemble(Ensemble):
    """Copies of a user's network, run side by side with torch.func. `twins` is as for BatchedMLP."""

    def __init__(self, count: int, inputs: int, network: Network, seed: int, twins: bool = False) -> None:
        super().__init__()
        copies = _instances(network, inputs, 1 if twins else count, seed)
        self.network = copies[0].float().cpu()
        for alike in zip(*([*each.parameters(), *each.buffers()] for each in copies), strict=True):
            stacked = torch.stack([tensor.detach().to(alike[0]) for tensor in alike])
            alike[0].data = stacked.expand(count, *stacked.shape[1:]).clone()

    def forward(self, inputs: Tensor) -> Tensor:
        def one(state: dict[str, Tensor], rows: Tensor) -> Tensor:
            return torch.func.functional_call(self.network, state, rows)

        state = dict(self.network.named_parameters()) | dict(self.network.named_buffers())
        count, width, rows = inputs.shape
        wanted = f"Your network must map (rows, {width}) to (rows, 1) under torch.vmap"
        try:
            outputs = torch.vmap(one, randomness="same")(state, inputs.mT)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise InputError(f"{wanted}, but: {error}") from error
        require(outputs.numel() == count * rows, f"{wanted}, but it maps {rows} rows to {tuple(outputs.shape[1:])}.")
        return outputs.reshape(count, rows)


def layout_of(network: Network) -> str:
    """A description that tells a user's network from another, and from which nothing can be run."""
    (module,) = _instances(network, inputs=8, count=1, seed=0)
    shapes = [tuple(weight.shape) for weight in module.parameters()]
    return f"{[type(part).__name__ for part in module.modules()]} {shapes}"


def _instances(network: Network, inputs: int, count: int, seed: int) -> list[nn.Module]:
    wanted = "Your network must be a function, or class, from the number of inputs to an nn.Module with weights"
    try:
        with seeded(seed, torch.device("cpu")):
            modules = [network(inputs) for _ in range(count)]
    except TypeError as error:
        raise InputError(f"{wanted}, but: {error}") from error
    require(isinstance(modules[0], nn.Module) and list(modules[0].parameters()), f"{wanted}.")
    return modules
