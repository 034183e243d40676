"""Leading principal components of the standardised candidates, in passes over blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.fixed_effects import FixedEffects
from nfs_lightning.runtime.blocks import PASS_BYTES, Block, Share, block_size, core_pool, cores_for, read_block, split

GRAM_LIMIT = 2048
"""The largest side of a Gram matrix that is decomposed exactly."""
RESIDENT_CELLS = 2**25
"""The most cells that are held in memory at once to form the d × d Gram matrix."""
SUBSPACE_PASSES, OVERSAMPLING = 3, 16
BAND = 128
SHORTEST_RUN = 128
"""A core with fewer columns would need more memory for its own sums than those columns hold."""


@dataclass(frozen=True)
class Panel:
    """The columns from which factors are estimated."""

    columns: Columns
    share: Share
    known: Tensor | None = None
    """An orthonormal basis (n, c) of the covariates. A column in its span is no evidence about the factors."""
    effects: FixedEffects | None = None
    """What the fixed effects explain is no factor."""
    removed: Tensor | None = None
    """An orthonormal basis (n, k) of whatever else is none."""

    def visit(self, step: Callable[..., None], *sums: Tensor, cell_bytes: int = PASS_BYTES) -> list[Tensor]:
        """Call `step` with each block's places among the columns, the block, and `sums` for it to add to.

        Each core of each process takes a run of the columns, with sums of its own. Their totals are returned.
        """
        (n, d), device = self.columns.shape, self.share.device
        cores = max(min(cores_for(device), d // SHORTEST_RUN), 1)
        size = max(32, block_size(n, device, cell_bytes) // cores)

        def on_core(run: np.ndarray, own: Sequence[Tensor]) -> Sequence[Tensor]:
            for positions in split(run, size):
                step(positions, self.read(positions), *own)
            return own

        def in_process(run: np.ndarray) -> list[Tensor]:
            others = [[*map(torch.zeros_like, sums)] for _ in range(cores - 1)]
            with core_pool(cores) as each_core:
                found = each_core(on_core, np.array_split(run, cores), [sums, *others])
                return [reduce(Tensor.add_, terms) for terms in zip(*found, strict=True)]

        (mine,) = self.share.work(in_process, np.array_split(np.arange(d), self.share.size))
        return [*map(self.share.total, mine)]

    def per_column(self, measure: Callable[[Tensor], Tensor], width: int) -> Tensor:
        """A row (d, width) for each column, from `measure` of each block's values."""
        rows = self.zeros(self.columns.shape[1], width)

        def note(positions: np.ndarray, block: Block) -> None:
            rows[positions] = measure(block.values)

        self.visit(note)
        return self.share.total(rows)

    def read(self, positions: np.ndarray) -> Block:
        """A block in which the columns that say nothing about the factors are zero."""
        block = read_block(self.columns, positions, self.share.device)
        levels = self.columns.levels
        if levels:
            block.values[[len(levels.get(name, ())) > 2 for name in self.columns.names[positions]]] = 0
        if self.known is not None:
            block.values[(block.values @ self.known).square().sum(1) > (1 - 1e-9) * len(self.known)] = 0
        if self.effects is not None:
            self.effects.take_out_(block.values)
        if self.removed is not None:
            block.values.addmm_(block.values @ self.removed, self.removed.T, alpha=-1)
        return block

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=self.share.device)


class Components(NamedTuple):
    scores: Tensor
    """Orthonormal (n, k), strongest first."""
    shares: Tensor
    """Each one's share of the variance, (k,)."""
    used: int
    """The number of columns that took part."""


def leading_components(panel: Panel, count: int) -> Components:
    """Up to `count` principal components."""
    n, d = panel.columns.shape
    if d < min(n, GRAM_LIMIT) and n * d <= RESIDENT_CELLS:
        scores, strengths, energies = _from_column_gram(panel, count)
    elif n <= GRAM_LIMIT:
        scores, strengths, energies = _from_row_gram(panel, count)
    else:
        scores, strengths, energies = _from_subspace_iteration(panel, count)
    real = strengths > 1e-12 * energies.sum()
    return Components(scores[:, real], strengths[real] / energies.sum(), int((energies > 0).sum()))


def _top_eigenpairs(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From the lower triangle. PyTorch has no way to skip the other eigenvectors, which take most of the time."""
    wanted = max(len(matrix) - count, 0), len(matrix) - 1
    strengths, directions = map(matrix.new_tensor, linalg.eigh(matrix.cpu().numpy(), subset_by_index=wanted))
    return directions.flip(1), strengths.flip(0)


def _from_column_gram(panel: Panel, count: int) -> tuple[Tensor, Tensor, Tensor]:
    values = panel.per_column(lambda values: values, panel.columns.shape[0])
    gram = values @ values.T
    loadings, strengths = _top_eigenpairs(gram, count)
    return torch.nn.functional.normalize(values.T @ loadings, dim=0), strengths, gram.diagonal()


def _from_row_gram(panel: Panel, count: int) -> tuple[Tensor, Tensor, Tensor]:
    gram, energies = _times_gram(panel, None)
    return *_top_eigenpairs(gram, count), energies


def _from_subspace_iteration(panel: Panel, count: int) -> tuple[Tensor, Tensor, Tensor]:
    shape = panel.columns.shape[0], count + OVERSAMPLING
    image = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(panel.share.device).T
    for _ in range(SUBSPACE_PASSES):
        image, energies = _times_gram(panel, torch.linalg.qr(image.T).Q)
    basis = torch.linalg.qr(image.T).Q
    loadings = panel.per_column(lambda values: values @ basis, basis.shape[1])
    rotation, strengths = _top_eigenpairs(loadings.T @ loadings, count)
    return basis @ rotation, strengths, energies


def _times_gram(panel: Panel, basis: Tensor | None) -> tuple[Tensor, Tensor]:
    """basisᵀ · XXᵀ (for None, the lower triangle of XXᵀ itself) in one pass, and each column's sum of squares."""
    n, d = panel.columns.shape

    def add(positions: np.ndarray, block: Block, product: Tensor, energies: Tensor) -> None:
        values = block.values
        if basis is None:
            for start in range(0, n, BAND):
                band, up_to = slice(start, start + BAND), slice(start + BAND)
                product[band, up_to].addmm_(values.T[band], values[:, up_to])
        else:
            product.addmm_((values @ basis).T, values)
        energies[positions] = torch.linalg.vector_norm(values, dim=1).square()

    product, energies = panel.visit(add, panel.zeros(n if basis is None else basis.shape[1], n), panel.zeros(d))
    return product, energies
