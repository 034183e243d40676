"""A folder of finished work, from which an interrupted screen continues."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nfs_lightning.data.columns import Columns
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.blocks import block_size
from nfs_lightning.runtime.checkpoint import VERSION, Schema, State, load_checkpoint, plain, save_checkpoint
from nfs_lightning.runtime.sharding import Team

SCHEMA: Schema[State] = Schema("progress", dict)


class UnusableJournalError(InputError):
    """The journal is damaged, or was kept for other data or settings."""


class Journal:
    """Named pieces of state, each in a file that is whole or absent. Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def store(self, name: str, state: State) -> State:
        if self.folder is not None:
            save_checkpoint(self.folder / f"{name}.ckpt", SCHEMA.kind, state)
        return state

    def recall(self, pattern: str) -> list[State]:
        paths = [] if self.folder is None else sorted(self.folder.glob(f"{pattern}.ckpt"))
        try:
            return [load_checkpoint(path, SCHEMA) for path in paths]
        except InputError as error:
            raise UnusableJournalError(f"Cannot resume the unfinished run: {error}") from error

    def claim(self, job: Mapping[str, Any]) -> None:
        """Start the journal of `job`, unless the folder holds another job's."""
        described = {name: repr(value) for name, value in job.items()} | {"the release": repr(VERSION)}
        for earlier in self.recall("job"):
            if changed := [name for name in described if earlier.get(name) != described[name]]:
                raise UnusableJournalError(
                    f"Cannot resume the unfinished run in {self.folder}: {', '.join(changed)} changed. "
                    "Undo the change, or use another folder."
                )
        self.store("job", described)


def fingerprint(parts: Iterable[Any], team: Team) -> str:
    """A hash of Columns, DataFrames and arrays, with their labels. None stands for a part that is absent."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr([plain(getattr(part, labels, None)) for labels in ("names", "ids", "columns")]).encode())
        if part is not None:
            digest.update(np.asarray(_checksums(part, team) if isinstance(part, Columns) else part).tobytes())
    return digest.hexdigest()


def _checksums(columns: Columns, team: Team) -> np.ndarray:
    """A hash (d,) of each column's bits, which does not depend on who read it or in which block."""
    n, d = columns.shape
    multipliers = np.random.default_rng(0).integers(2**62, size=n, dtype=np.uint64) * 2 + 1

    def checksum(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bits = columns.read(positions).view(np.uint64)
        return positions, np.einsum("i,ij->j", multipliers, bits ^ (bits >> 31))

    sums = np.zeros(d, np.int64)
    for positions, values in team.work(checksum, team.split(np.arange(d), 8 * block_size(n, torch.device("cpu")))):
        sums[positions] = values.view(np.int64)
    return team.total(torch.from_numpy(sums).to(team.device)).cpu().numpy()
