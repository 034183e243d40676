"""What a command writes: each target's files, and its Weights & Biases run, which is fed as the job goes on."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nfs_lightning.cli.arguments import Request
from nfs_lightning.cli.folder import RunFolder
from nfs_lightning.reporting.dashboard import LoggerDashboard
from nfs_lightning.reporting.pages import report_page
from nfs_lightning.reporting.results import Result
from nfs_lightning.reporting.spreadsheet import as_csv
from nfs_lightning.reporting.wandb_runs import wandb_errors, wandb_run
from nfs_lightning.runtime.checkpoint import atomic_file
from nfs_lightning.settings.run import RunSettings


class Publisher(LoggerDashboard):
    """Drafts each result's files as it comes. A failure of W&B stops the logging, and never the job.

    `rerun` is the request that does the job again. A run opens at its first point, so that bad input leaves none.
    """

    def __init__(self, folder: RunFolder, rerun: Request) -> None:
        super().__init__(None)
        self.folder, self.rerun, self.output = folder, rerun, folder.request.settings(RunSettings)
        self.is_live, self.number, self.run = self.output.makes_wandb_runs, 0, ExitStack()
        self.failure: Exception | None = None

    def begin(self, target: Hashable, group: str | None = None) -> None:
        super().begin(target, group)
        self.target, self.group = target, group

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        self._try(lambda: super(Publisher, self).log(metrics, step))

    def finish(self, result: Result, images: Mapping[str, bytes] | None = None) -> None:
        place, images = self.folder.places[self.number], result.images()
        for name, table in result.tables().items():
            self.draft(place / f"{name}.csv", as_csv(table))
        self.draft(place / "report.html", report_page(result, images, self.rerun.shareable()).encode())
        result.save(checkpoint := self.folder.drafts / place / "model.ckpt")

        def log_the_rest() -> None:
            super(Publisher, self).finish(result, images)
            if self.output.upload_checkpoint:
                self.wandb.experiment.log_artifact(checkpoint, name=f"model-{self.wandb.version}", type="model")
            self.run.close()

        self._try(log_the_rest)
        self.logger, self.number = None, self.number + 1

    def start_afresh(self) -> None:
        self.run.close()
        self.logger, self.number = None, 0

    def draft(self, name: Path | str, content: bytes) -> None:
        with atomic_file(self.folder.drafts / name) as file:
            file.write(content)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Round the job. If it ends well, its files take their places."""
        with self.run:
            yield
        self.draft("config.yaml", self.rerun.as_yaml().encode())
        self.folder.adopt_drafts()
        if self.failure:
            raise OSError(f"The results are in {self.folder.path}, but Weights & Biases failed: {self.failure}")

    def _try(self, step: Callable[[], None]) -> None:
        if not self.is_live:
            return
        try:
            if self.logger is None:
                command, place = self.folder.request.command, self.folder.place_for_logs(self.number)
                run = wandb_run(self.output, place, f"{command} {self.target}", command, self.group, self.number)
                self.logger = self.wandb = self.run.enter_context(run)
                with self.speaking() as logger:
                    logger.log_hyperparams(self.rerun.shareable())
            step()
        except wandb_errors() as error:
            self.is_live, self.failure = False, error
            with suppress(*wandb_errors()):
                self.run.__exit__(type(error), error, error.__traceback__)
