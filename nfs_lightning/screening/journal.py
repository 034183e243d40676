"""A folder of finished work, from which an interrupted screen continues."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from nfs_lightning.data.columns import Columns
from nfs_lightning.errors import InputError
from nfs_lightning.runtime.blocks import block_size, split
from nfs_lightning.runtime.checkpoint import State, load_checkpoint, plain_labels, save_checkpoint
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.screening.datamodule import DiversifiedFactorDataModule
from nfs_lightning.settings.screen import ScreenSettings

KIND = "progress"


class ChangedJobError(InputError):
    """The journal was kept for other data or settings."""


class Journal:
    """Named pieces of state, each in a file that is whole or absent. Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def store(self, name: str, state: State) -> State:
        if self.folder is not None:
            save_checkpoint(self.folder / f"{name}.ckpt", KIND, state)
        return state

    def recall(self, pattern: str) -> list[State]:
        paths = [] if self.folder is None else sorted(self.folder.glob(f"{pattern}.ckpt"))
        return [load_checkpoint(path, {KIND: dict}) for path in paths]


def open_journal(
    folder: Path | None, data: DiversifiedFactorDataModule, settings: ScreenSettings, team: Team
) -> Journal:
    """The journal in `folder`, new or from an earlier run of the very same job."""
    journal = Journal(folder)
    if folder is None:
        return journal
    job = {name: repr(value) for name, value in asdict(settings).items() if name != "block_size"}
    job["the data"] = _fingerprint(data, team)

    def check() -> None:
        for earlier in journal.recall("job"):
            if changed := [name for name in job if earlier.get(name) != job[name]]:
                raise ChangedJobError(
                    f"Cannot resume the unfinished run in {folder}: {', '.join(changed)} changed. "
                    "Undo the change, or use another folder."
                )
        journal.store("job", job)

    team.by_leader(check)
    return journal


def _fingerprint(data: DiversifiedFactorDataModule, team: Team) -> str:
    dataset = data.dataset
    labels: list[Iterable[object]] = [dataset.candidates.names, dataset.responses, dataset.covariates]
    labels.append(() if dataset.candidates.ids is None else dataset.candidates.ids)
    digest = hashlib.sha256(repr([plain_labels(some) for some in labels]).encode())
    checksums = [_checksums(columns, team) for columns in (dataset.candidates, data.source) if columns is not None]
    projection = None if data.projection is None else data.projection.cpu()
    for values in (*checksums, dataset.responses, dataset.covariates, dataset.clusters, projection):
        digest.update(b"" if values is None else np.asarray(values).tobytes())
    return digest.hexdigest()


def _checksums(columns: Columns, team: Team) -> np.ndarray:
    """A hash (d,) of each column's bits, which does not depend on who read it or in which block."""
    n, d = columns.shape
    multipliers = np.random.default_rng(0).integers(2**62, size=n, dtype=np.uint64) * 2 + 1

    def checksum(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bits = columns.read(positions).view(np.uint64)
        return positions, np.einsum("i,ij->j", multipliers, bits ^ (bits >> 31))

    sums = np.zeros(d, np.int64)
    for positions, values in team.work(checksum, split(np.arange(d), 8 * block_size(n, torch.device("cpu")))):
        sums[positions] = values.view(np.int64)
    return team.total(torch.from_numpy(sums).to(team.device)).cpu().numpy()
