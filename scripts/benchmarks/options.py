"""What the user asked for, and the product's calls made accordingly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import nfs_lightning as nfs

Value = TypeVar("Value")


@dataclass(frozen=True)
class Options:
    seed: int
    accelerator: str
    quick: bool
    files: Sequence[list[str]]
    """For each of the user's files, its arguments for the command line."""
    genotypes: Sequence[str] = ()
    """The user's .bed file, its phenotype file, a trait and any covariates; or nothing."""

    def pick(self, full: Value, quick: Value) -> Value:
        return quick if self.quick else full

    def data_seed(self, replicate: int) -> int:
        """A seed that no other `--seed` shares."""
        return 1000 * self.seed + replicate

    @property
    def screen_settings(self) -> dict[str, Any]:
        """The defaults, but for a quick run's shorter training and calibration."""
        shortened = {"trunk_steps": 20, "null_draws": 512, "steps": 5, "score_steps": 5}
        return {"accelerator": self.accelerator} | self.pick({}, shortened)

    def screen(self, x: Any, y: Any, **settings: Any) -> nfs.ScreenResult:
        return nfs.screen(x, y, **self.screen_settings, **settings)

    def select(self, x: Any, y: Any) -> nfs.SelectResult:
        return nfs.select(x, y, accelerator=self.accelerator)

    def screen_selector(self, x: Any, y: Any) -> nfs.ScreenSelector:
        return nfs.ScreenSelector(options=self.screen_settings).fit(x, y)

    def quantile_selector(self, x: Any, y: Any) -> nfs.QuantileSelector:
        return nfs.QuantileSelector(options={"accelerator": self.accelerator}).fit(x, y)
