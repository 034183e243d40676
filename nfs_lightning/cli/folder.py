"""The run folder: which one, who holds it, and how its files are replaced without losing any."""

import json
import re
import shutil
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from nfs_lightning.cli.arguments import Request
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.run import started_processes

TABLES = ("results", "groups", "pairs", "hits", "responses", "coefficients", "path", "intervals", "held_out")
OUTPUTS = (*(f"{name}.csv" for name in TABLES), "model.ckpt", "report.html", "config.yaml", "wandb")
MANIFEST = ".nfs-files.json"
"""Lists what the run wrote. Nothing else in the folder is ever replaced or removed."""
LOCK = ".nfs-lock"
OWN_LOGS = Path("wandb", ".nfs-logs")
"""Marks a folder of logs as a run's own while it is still being written, and so is in no manifest."""


@dataclass(frozen=True)
class RunFolder:
    path: Path
    request: Request
    places: list[Path]
    """Where each target's files go, relative to `path`."""
    earlier_logs: dict[Path, list[Path]] = field(default_factory=dict)
    """For each folder of logs that this job has written to, what it held before."""

    @property
    def journal(self) -> Path:
        """Exists from the start of a run until all its files are whole."""
        return self.path / f".unfinished-{self.request.command}"

    @property
    def drafts(self) -> Path:
        """Where the new files are written, before they take the place of any earlier ones."""
        return self.journal / "drafts"

    @property
    def has_progress(self) -> bool:
        return any(path.is_file() for path in self.journal.rglob("[!.]*"))

    @property
    def holds_another_run(self) -> bool:
        """Whether it has results that this job did not write, or the unfinished work of another command."""
        has_results = (self.path / MANIFEST).exists() and not self._mark.exists()
        return has_results or (any(self.path.glob(".unfinished-*")) and not self.journal.exists())

    def check(self) -> None:
        """Raise an InputError if writing here would lose something."""
        require(
            self.request.values["overwrite"] or not self.holds_another_run,
            f"{self.path} holds an earlier run. Choose another --out, or replace it with --overwrite.",
        )
        written = self._written()
        for output in (place / name for place in self.places for name in OUTPUTS):
            is_marked = (self.path / output / OWN_LOGS.name).exists()
            is_free = output in written or is_marked or not (self.path / output).exists()
            require(is_free, f"{self.path / output} is not from an earlier run. Move it, or choose another --out.")

    def place_for_logs(self, number: int) -> Path:
        """The folder in which that target's W&B run goes. It cannot be drafted, since W&B notes absolute paths."""
        mark = self.path / self.places[number] / OWN_LOGS
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        earlier = [*mark.parent.glob("*run-[0-9]*"), *mark.parent.glob("artifacts/staging/*")]
        self.earlier_logs[mark.parent.relative_to(self.path)] = earlier
        return mark.parent.parent

    def adopt_drafts(self) -> None:
        """Move the drafts in, and only then remove what is left of an earlier run. Each step can be repeated."""
        drafts = [path.relative_to(self.drafts) for path in self.drafts.rglob("*") if path.is_file()]
        earlier, logs = self._written(), set(self.earlier_logs)
        self._mark.touch()
        self._record({*earlier, *drafts, *logs})
        for name in drafts:
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.drafts / name).replace(self.path / name)
        replaced = (self.path / name for name in earlier.difference(drafts, logs))
        for stale in chain(replaced, *self.earlier_logs.values()):
            if stale.is_dir():
                shutil.rmtree(stale)
            stale.unlink(missing_ok=True)
            _remove_if_empty(stale.parent)
        self._record({*drafts, *logs})

    def start_afresh(self) -> None:
        """Forget this command's unfinished work."""
        shutil.rmtree(self.journal)
        self.journal.mkdir()

    @property
    def _mark(self) -> Path:
        """Exists once this job has begun to move its files in."""
        return self.journal / f".{self.request.name}"

    def _written(self) -> set[Path]:
        manifest = self.path / MANIFEST
        try:
            names = set(map(Path, json.loads(manifest.read_bytes()))) if manifest.exists() else set()
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{manifest} is damaged, so the earlier run's files cannot be told from yours. "
                "Remove the folder, or choose another --out."
            ) from error
        inside = (name for name in names if self.path.resolve() in (self.path / name).resolve().parents)
        return {name for name in inside if name.name in OUTPUTS}

    def _record(self, names: Iterable[Path]) -> None:
        from nfs_lightning.runtime.checkpoint import atomic_file  # imports PyTorch

        with atomic_file(self.path / MANIFEST) as file:
            file.write(json.dumps(sorted(name.as_posix() for name in names)).encode())


@contextmanager
def claimed_folder(request: Request, targets: Sequence[Hashable]) -> Iterator[RunFolder]:
    """The folder for `request`, locked. Its journal outlives a run only if there is work in it to continue from."""
    folder, lock = _lock_one(request, _places(targets))
    try:
        folder.check()
        with _journal(folder):
            yield folder
    finally:
        with suppress(PermissionError):  # Windows removes it on release
            (folder.path / LOCK).unlink(missing_ok=True)
        lock.release()
        _remove_if_empty(folder.path)


def _lock_one(request: Request, places: list[Path]) -> tuple[RunFolder, FileLock]:
    """The folder that was asked for, or else the first under runs/ that is new or has this job's unfinished work."""
    out, numbers = request.values["out"], count(2)
    path, is_fixed = Path(out or Path("runs", request.name)).expanduser(), out or request.values["overwrite"]
    launcher, started = started_processes()
    advice = "Wait for it, or choose another --out."
    if started > request.values.get("devices", 1) * request.values.get("num_nodes", 1):
        is_fixed, advice = True, f"If {launcher}'s {started} processes are one job, give --devices and --num-nodes."
    while True:
        folder = RunFolder(path, request, places)
        if is_fixed or not path.exists() or (folder.journal.exists() and not folder.holds_another_run):
            require(path.is_dir() or not path.exists(), f"{path} is a file, and --out needs a folder.")
            lock = FileLock(path / LOCK, blocking=False)
            try:
                lock.acquire()
                return folder, lock
            except Timeout:
                require(not is_fixed, f"Another run is using {path}. {advice}")
        path = Path("runs", f"{request.name}-{next(numbers)}")


@contextmanager
def _journal(folder: RunFolder) -> Iterator[None]:
    folder.journal.mkdir(exist_ok=True)
    shutil.rmtree(folder.drafts, ignore_errors=True)
    if resumed := folder.has_progress:
        print(f"Resuming the unfinished run in {folder.path}.", file=sys.stderr)
    try:
        yield
    except BaseException as error:
        shutil.rmtree(folder.drafts, ignore_errors=True)
        if not any(folder.journal.iterdir()) or (isinstance(error, InputError) and not resumed):
            shutil.rmtree(folder.journal)
        elif folder.has_progress and not isinstance(error, Exception):
            print("Stopped. The same command continues from here.", file=sys.stderr)
        raise
    for journal in folder.path.glob(".unfinished-*"):
        shutil.rmtree(journal)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _places(targets: Sequence[Hashable]) -> list[Path]:
    """For several targets, names that differ from each other and from our files, even where case does not count."""
    if len(targets) <= 1:
        return [Path()]
    names: list[str] = []
    for target in targets:
        name = re.sub(r"[^\w.-]+", "_", str(target)).strip(".")[:60] or "target"
        while name.lower() in (*OUTPUTS, *map(str.lower, names)):
            name += "_"
        names.append(name)
    return list(map(Path, names))
