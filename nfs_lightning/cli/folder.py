"""The run folder: which one, what may be replaced in it, and whether its run is finished."""

import json
import re
import shutil
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

from nfs_lightning.cli.request import Request
from nfs_lightning.settings.declaration import require

TABLES = ("results", "groups", "pairs", "coefficients", "path")
OUTPUTS = (*(f"{name}.csv" for name in TABLES), "model.ckpt", "report.html", "config.yaml", "wandb")
MANIFEST = ".nfs-files.json"
"""Lists what the run wrote. Nothing else in the folder is ever replaced or removed."""


@dataclass(frozen=True)
class RunFolder:
    path: Path
    command: str
    places: tuple[Path, ...]
    """Where each target's files go."""

    @classmethod
    def choose(cls, request: Request, targets: Sequence[Hashable]) -> Self:
        """The folder for `request`, or an InputError if writing there would lose something. Changes nothing."""
        out, overwrite = request.values["out"], request.values["overwrite"]
        names = _safe_names(targets) if len(targets) > 1 else [""]
        for number in count(1):
            path = Path(out or Path("runs", request.name + (f"-{number}" if number > 1 else ""))).expanduser()
            folder = cls(path, request.command, tuple(path / name for name in names))
            if out or overwrite or not path.exists() or folder.journal.exists():
                break
        require(path.is_dir() or not path.exists(), f"{path} is a file, and --out needs a folder.")
        earlier = (path / MANIFEST).exists() or any(path.glob(".unfinished-*"))
        require(
            overwrite or not earlier or folder.journal.exists(),
            f"{path} holds an earlier run. Choose another --out, or replace it with --overwrite.",
        )
        for output in (place / name for place in folder.places for name in OUTPUTS):
            is_free = not output.exists() or output in folder._written()
            require(is_free, f"{output} is not from an earlier run. Move it, or choose another --out.")
        return folder

    @property
    def journal(self) -> Path:
        """Exists from the start of a run until all its files are whole."""
        return self.path / f".unfinished-{self.command}"

    @property
    def has_progress(self) -> bool:
        return any(self.journal.glob("*.ckpt"))

    def make_room(self, outputs: Iterable[Path]) -> None:
        """Remove what an earlier run wrote, and record that `outputs` are this one's."""
        for earlier in self._written():
            if earlier.is_dir():
                shutil.rmtree(earlier)
            earlier.unlink(missing_ok=True)
            if earlier.parent != self.path:
                _remove_if_empty(earlier.parent)
        draft = self.journal / MANIFEST
        draft.write_text(json.dumps([output.relative_to(self.path).as_posix() for output in outputs]))
        draft.replace(self.path / MANIFEST)

    def close(self) -> None:
        """Mark the run as finished."""
        for journal in self.path.glob(".unfinished-*"):
            shutil.rmtree(journal)

    def abandon(self) -> None:
        """Forget this command's unfinished work, and remove the folder if nothing else is in it."""
        shutil.rmtree(self.journal, ignore_errors=True)
        _remove_if_empty(self.path)

    def _written(self) -> list[Path]:
        manifest = self.path / MANIFEST
        paths = [self.path / name for name in json.loads(manifest.read_text())] if manifest.exists() else []
        return [path for path in paths if path.name in OUTPUTS and self.path.resolve() in path.resolve().parents]


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _safe_names(targets: Sequence[Hashable]) -> list[str]:
    """Folder names that differ from each other, and from our files, even where letter case does not count."""
    names: list[str] = []
    for target in targets:
        name = re.sub(r"[^\w.-]+", "_", str(target)).strip(".")[:60] or "target"
        while name.lower() in (*OUTPUTS, *map(str.lower, names)):
            name += "_"
        names.append(name)
    return names
