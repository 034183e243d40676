"""A block of variables as every response sees them: their own parts, their normal scores, and what kind each is."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import Block
from nfs_lightning.screening.basis.design import SPARE_ROWS
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.basis.smoothing import BOUND

STATUSES = ("ok", "empty", "constant", "too few rows", "explained by the conditioning set")
EXPLAINED = 1e-5
"""An own part this small, in standard deviations of its variable, is rounding error."""
FEW_LEVELS = 10
LARGEST = torch.finfo(torch.float32).max


class Variables:
    """B variables x = common + u on n rows, where u is what `projector` leaves. Every (B, n) tensor is zero in gaps."""

    def __init__(self, block: Block, projector: Projector) -> None:
        self.block, self.observed, self.projector = block, block.observed, projector.on(block.observed)
        n = len(projector.basis)
        self.count = (torch.full_like(block.centre, n) if block.observed is None else block.observed.sum(1)).float()
        self.values = block.values.float()
        own, self.spare = self.projector.residuals(block.values), projector.spare(self.count)
        self.own_deviation = projector.scaled(own).norm(dim=1) / self.spare.clamp(min=1).sqrt()
        """In standard deviations of the variable, (B,)."""
        faults = [self.count == 0, block.deviation == 0, self.spare < SPARE_ROWS, self.own_deviation < EXPLAINED]
        self.status_codes = torch.stack([~torch.stack(faults).any(0), *faults]).byte().argmax(0)
        self.common = (block.values - own).float()
        self.own = own.mul_(torch.where(self.status_codes == 0, 1 / self.own_deviation, 0)[:, None]).float()
        """u, with unit variance."""
        spread = self.common.norm(dim=1, keepdim=True) / self.count[:, None].clamp(min=1).sqrt()
        self.scaled_common = self.common / spread.clamp(min=1e-4)
        self.own_scores, _ = normal_scores(self.own, self.observed)
        self.value_scores, self.tied_share = normal_scores(self.values, self.observed)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def resting_rows(self) -> Tensor:
        """How many rows each variable rests on (B,): n/mean(u⁴), which is a rare variable's number of carriers."""
        squares = self.own.square()
        return squares.sum(1).square() / torch.linalg.vecdot(squares, squares).clamp(min=1e-20)

    @property
    def lumpiness(self) -> Tensor:
        """The chance (B,) that two values share a bin a quarter of a deviation wide, beyond a normal variable's chance.

        It is about a half for a genotype, whether called or imputed.
        """
        bins = self.values.mul(4).round_().clamp_(-16, 16).add_(16).long()
        counts = self.values.new_zeros(len(self), 33).scatter_add_(
            1, bins, self.projector.masked(torch.ones_like(self.values))
        )
        normal = 1 / (8 * np.pi**0.5)
        return (((counts / self.count[:, None].clamp(min=1)).square().sum(1) - normal) / (1 - normal)).relu()

    @cached_property
    def has_derivative(self) -> Tensor:
        """False (B,) for a variable of a few levels, and for one whose normal scores carry under half of it."""
        carried = torch.nn.functional.cosine_similarity(self.own, self.own_scores).square()
        return (self.tied_share < 1 / FEW_LEVELS) & (carried > 1 / 2)

    @cached_property
    def trend(self) -> Tensor:
        """The best single feature (B, n): normal scores, which no outlier can pull, or u itself for a few levels."""
        return torch.where(self.has_derivative[:, None], self.own_scores, self.own)

    @cached_property
    def checksums(self) -> Tensor:
        return checksums(self.block.values)

    def where_tested(self, values: Tensor) -> Tensor:
        """`values` (B,), with NaN for each variable whose status is not ok."""
        return values.masked_fill(self.status_codes > 0, torch.nan)


def checksums(values: Tensor) -> Tensor:
    """A number (B,) that knows each standardised variable (B, n) again, whatever its units and sign."""
    return (values @ row_keys(values)).abs()


def row_keys(values: Tensor) -> Tensor:
    """Weights (n,) for the rows of `values` (B, n) that follow no pattern in any data."""
    return torch.arange(values.shape[1]).to(values).square().sin()


def is_categorical(columns: Columns) -> np.ndarray:
    """Whether each column is text of more than two levels, so that its codes are no scale."""
    return columns.names.isin([name for name, levels in columns.levels.items() if len(levels) > 2])


def level_indicators(columns: Columns, position: int) -> Tensor:
    """A numeric column as it is (1, n), or a text column of L > 2 levels as indicators (L, n), with NaN in gaps."""
    values = columns.read(np.array([position])).T
    levels = len(columns.levels.get(columns.names[position], ()))
    indicators = np.where(np.isnan(values), np.nan, values == np.arange(levels)[:, None])
    return torch.tensor(values if levels <= 2 else indicators)


def normal_scores(values: Tensor, observed: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each row of `values` (B, n) ranked and spread as a standard normal sample would be, with zeros in its gaps.

    Tied values share one score, so the order of the rows never leaks into it. Also returns the chance (B,) that two
    values are tied.
    """
    n = values.shape[1]
    values = values.float() if observed is None else values.float().masked_fill(~observed, LARGEST)
    (ordered, order), ranks = _sorted(values), torch.arange(n, device=values.device, dtype=torch.float32)
    count = ranks.new_full((len(values),), n) if observed is None else observed.sum(1).float()
    is_tied = ordered[:, 1:] == ordered[:, :-1]
    if observed is None:
        scores = _untied_scores(n).to(ranks).repeat(len(values), 1)
    else:
        absent = ranks >= count[:, None]
        scores, is_tied = _quantiles(ranks, count[:, None]).masked_fill_(absent, 0), is_tied & ~absent[:, 1:]
    owners, first, sizes = _runs(is_tied)
    shared = _quantiles(first + (sizes - 1).float() / 2, count[owners]).repeat_interleave(sizes)
    cells = (owners * n + first - sizes.cumsum(0) + sizes).repeat_interleave(sizes)
    scores.view(-1)[cells.add_(torch.arange(len(cells), device=cells.device))] = shared
    tied_pairs = torch.zeros_like(count).index_add_(0, owners, (sizes * (sizes - 1)).float())
    return torch.empty_like(scores).scatter_(1, order, scores), tied_pairs / count.clamp(min=1) ** 2


def _runs(is_tied: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, first place and size of each run of equal values, from whether each equals the next, (B, n − 1).

    There are few both in a genotype and in a continuous variable, which has ties only by rounding.
    """
    owners, edges = pad(is_tied, (1, 1)).diff().nonzero().T
    return owners[::2], edges[::2], edges[1::2] - edges[::2] + 1


@lru_cache(1)
def _untied_scores(n: int) -> Tensor:
    return _quantiles(torch.arange(n, dtype=torch.float32), n)


def _quantiles(ranks: Tensor, count: Tensor | int) -> Tensor:
    return ((2 * ranks + 1 - count) / count).erfinv_().mul_(2**0.5).clamp_(-BOUND, BOUND)


def _sorted(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of finite float32 `values` in order, and the places that they came from.

    A place rides in the 28 bits that a double has to spare below half of a single's last one, since NumPy sorts plain
    numbers many times as fast as either library sorts places.
    """
    if not values.is_cpu:
        return values.sort(dim=1)
    keys = values.double().add_(2.0**-1000)  # or a zero's place would be a subnormal, which a process may flush
    keys.view(torch.int64).bitwise_or_(torch.arange(values.shape[1]))
    keys.numpy().sort(axis=1)
    return keys.float(), keys.view(torch.int64).bitwise_and_(2**28 - 1)
