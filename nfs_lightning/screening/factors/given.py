"""What each variable is tested given: the factors or, where there are too few columns for that, all the others."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.basis.design import Design, skewed_right
from nfs_lightning.screening.basis.variables import level_indicators
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

FEW_VARIABLES, MOST_OTHERS, ROWS_PER_OTHER = 30, 200, 3


class Given:
    """The factors and the covariates, which are the same for every variable."""

    kind: ClassVar[str] = "factors"
    phrases: ClassVar[tuple[str, ...]] = ()
    """What is held fixed besides them, in words."""
    separates_signals: ClassVar[bool] = False
    """Whether every finding is an independent signal already."""
    trunks_at_once: ClassVar[int] = 0
    """How many blocks' trunks are trained side by side, if each block needs its own."""
    unwanted_only: ClassVar[bool] = False
    """Whether the factors leave out what the response itself does to the columns."""
    advice: ClassVar[str] = (
        "Variables that act together as a factor are not findings. If the response moves many of them, as a disease "
        "does genes, set given to confounders. Or read the factors' leading variables, or use select to model a number."
    )

    def n_factors(self, settings: ScreenSettings) -> int | Literal["auto"]:
        return settings.n_factors

    def design(self, design: Design, columns: Columns) -> Design:
        return design

    def left_out(self, design: Design, names: Sequence[Hashable]) -> frozenset[Hashable]:
        """Those of `names` that must leave the design while they are tested."""
        return frozenset()

    def block_size(self, usual: int) -> int:
        """How many subjects can be tested against one conditioning."""
        return usual


class GivenOthers(Given):
    """Every other column too, so each variable has a conditioning of its own."""

    kind, phrases, separates_signals = "others", ("all the other variables",), True
    trunks_at_once = 7
    advice = (
        "Variables that can stand in for each other are not findings. Use select for a short model of a number, or "
        "set n_factors to 0 to test each variable by itself."
    )

    def n_factors(self, settings: ScreenSettings) -> int:
        return 0

    def design(self, design: Design, columns: Columns) -> Design:
        """The design with every usable column as a further input."""
        names, owners, parts = list(design.names), list(design.owners), []
        for position, name in enumerate(columns.names):
            values = level_indicators(columns, position).to(design.inputs)
            parts.append(values[standardise(values).deviation > 0])
            names += [str(name)] * len(parts[-1])
            owners += [name] * len(parts[-1])
        values, observed, *_ = standardise(torch.cat(parts))
        if observed is not None:
            values = _fill_gaps(values, observed, design.inputs)
        inputs = torch.cat([design.inputs, values * skewed_right(values)])
        return replace(design, inputs=inputs, names=tuple(names), owners=tuple(owners), volatility=inputs[:0])

    def left_out(self, design: Design, names: Sequence[Hashable]) -> frozenset[Hashable]:
        return frozenset(names) & frozenset(design.owners)

    def block_size(self, usual: int) -> int:
        return 1


class GivenConfounders(Given):
    """The unwanted variation alone. The rows' volatility is left out too, since the response can cause it."""

    kind, unwanted_only = "confounders", True
    advice = "The response can hardly be told from the unwanted variation. If that is wanted, set n_factors to 0."

    def design(self, design: Design, columns: Columns) -> Design:
        return replace(design, volatility=design.inputs[:0])


GIVEN = {given.kind: given() for given in (Given, GivenOthers, GivenConfounders)}


def choose_given(shape: tuple[int, int], settings: ScreenSettings, wants_factors: bool) -> Given:
    """`wants_factors` says that the user gave a source for them."""
    n, d = shape
    require(not (wants_factors and settings.given == "confounders"), "given='confounders' finds its own factors.")
    wants_factors |= settings.background == "always"
    if settings.given == "others":
        require(
            not wants_factors and settings.n_factors in ("auto", 0), "given='others' uses no factors or background."
        )
        require(
            d <= min(MOST_OTHERS, n / 2),
            f"given='others' takes at most {MOST_OTHERS} columns and half as many as rows, not {d} on {n} rows.",
        )
    few = d <= min(FEW_VARIABLES, n / ROWS_PER_OTHER) and settings.n_factors == "auto" and not wants_factors
    return GIVEN.get(settings.given, GIVEN["others" if few else "factors"])


def _fill_gaps(values: Tensor, observed: Tensor, complete: Tensor) -> Tensor:
    """Fill each gap with its linear prediction from the other columns, so that none can stand in for a missing one."""
    table = torch.cat([values, complete])
    ridge = 1e-3 * torch.eye(len(table)).to(table)
    for _ in range(25):
        precision = torch.linalg.inv(table @ table.T / table.shape[1] + ridge)
        for place in range(len(values)):
            table[place] -= ~observed[place] * (precision[place] @ table) / precision[place, place]
    return standardise(table[: len(values)]).values
