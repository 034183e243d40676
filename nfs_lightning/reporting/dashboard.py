"""Showing a job while it runs."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from lightning_fabric.utilities import rank_zero_only
from pytorch_lightning.loggers import Logger

from nfs_lightning.reporting.results import Result
from nfs_lightning.reporting.tracking import log_result


class Dashboard:
    """Is told of each target's work as it goes on. This one shows nothing."""

    is_live = False

    def begin(self, target: Hashable, group: str | None = None) -> None:
        """Start on a target. A screen and its retests share a `group`."""

    def curves(self, points: Iterable[tuple[str, int, float]]) -> None:
        """The latest points of training curves: each one's name, step and loss."""

    def progress(self, what: str, done: int, device: torch.device, **figures: float) -> None:
        """So many items are done."""

    def finish(self, result: Result) -> None:
        """End the target."""


class LoggerDashboard(Dashboard):
    """Logs to a Lightning logger. With `several` targets, each key starts with its target."""

    is_live = True

    def __init__(self, logger: Logger | None, several: bool = False) -> None:
        self.logger, self.several = logger, several
        self.begin("")

    def begin(self, target: Hashable, group: str | None = None) -> None:
        self.prefix = f"{target!s:.80}/" if self.several else ""
        self.first: tuple[float, int] | None = None
        self.latest: dict[str, int] = {}
        self.earlier: Counter[str] = Counter()

    def curves(self, points: Iterable[tuple[str, int, float]]) -> None:
        """A curve that starts again, as the heads' does for each block, goes on from its last step."""
        for curve, step, loss in points:
            if step <= self.latest.get(curve, -1):
                self.earlier[curve] += self.latest[curve]
            self.latest[curve] = step
            self.log({curve: loss}, self.earlier[curve] + step)

    def progress(self, what: str, done: int, device: torch.device, **figures: float) -> None:
        now, figures[what] = time.perf_counter(), done
        if self.first is None:
            self.first = now, done
        else:
            figures[f"{what}_per_second"] = (done - self.first[1]) / (now - self.first[0])
        if device.type == "cuda":
            figures["device_megabytes"] = torch.cuda.max_memory_allocated(device) / 2**20
        self.log({f"progress/{name}": value for name, value in figures.items()}, done)

    def finish(self, result: Result, images: Mapping[str, bytes] | None = None) -> None:
        """Curves that were not seen live, such as a resumed job's, are logged now."""
        losses = result.losses[~result.losses["curve"].isin(self.latest)]
        self.curves(zip(losses["curve"], losses["step"].tolist(), losses["loss"].tolist(), strict=True))
        with self.speaking() as logger:
            log_result(logger, result, images, self.prefix)

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        with self.speaking() as logger:
            logger.log_metrics({self.prefix + name: value for name, value in metrics.items()}, step)

    @contextmanager
    def speaking(self) -> Iterator[Logger]:
        """Loggers are silent above rank 0, and an independent job can have any rank in the one that started it."""
        assert self.logger is not None
        rank, vars(rank_zero_only)["rank"] = vars(rank_zero_only)["rank"], 0
        try:
            yield self.logger
        finally:
            vars(rank_zero_only)["rank"] = rank
