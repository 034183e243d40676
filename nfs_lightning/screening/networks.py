"""Many small ReLU networks held as one set of batched tensors."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class BatchedMLP(nn.Module):
    """`count` independent networks of the form (5), from inputs (count, c, rows) to outputs (count, rows).

    They start at zero, since their output layers do. With `twins`, they also share their starting weights, so that a
    network's fit does not depend on its place in the batch.
    """

    def __init__(self, count: int, inputs: int, width: int, depth: int, seed: int, twins: bool = False) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)

        def uniform(fan_out: int, fan_in: int, bound: float) -> Tensor:
            draws = torch.rand(1 if twins else count, fan_out, fan_in, generator=generator)
            return (bound * (2 * draws - 1)).expand(count, -1, -1).clone()

        sizes = list(pairwise([inputs] + [width] * depth))
        weights = [uniform(fan_out, fan_in, (3 / fan_in) ** 0.5) for fan_in, fan_out in sizes]
        biases = [uniform(fan_out, 1, fan_in**-0.5) for fan_in, fan_out in sizes]
        self.weights = nn.ParameterList([*weights, torch.zeros(count, 1, width)])
        self.biases = nn.ParameterList([*biases, torch.zeros(count, 1, 1)])

    def forward(self, inputs: Tensor, members: Tensor | None = None, hidden: bool = False) -> Tensor:
        """The outputs of all networks or of `members`; with `hidden`, their last hidden units (count, width, rows)."""
        layers = [
            (weight, bias) if members is None else (weight[members], bias[members])
            for weight, bias in zip(self.weights, self.biases, strict=True)
        ]
        for weight, bias in layers[:-1]:
            inputs = torch.baddbmm(bias, weight, inputs).relu_()
        weight, bias = layers[-1]
        return inputs if hidden else torch.baddbmm(bias, weight, inputs)[:, 0]
