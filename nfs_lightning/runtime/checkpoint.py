"""The checkpoint file: tensors and plain values under a format version, written atomically and read without pickle."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd
import torch

from nfs_lightning.errors import InputError

FORMAT, VERSION = "nfs-lightning", 2
FRAME_KEYS = {"index", "index_name", "columns", "values"}
FilePath = str | os.PathLike[str]
State = dict[str, Any]
"""Nested dicts, lists and tuples of tensors, DataFrames, labels and plain values."""
Restored = TypeVar("Restored")


@dataclass(frozen=True)
class Schema(Generic[Restored]):
    """One kind of checkpoint."""

    kind: str
    restore: Callable[[State], Restored]
    """From a state of the current version."""
    migrations: Mapping[int, Callable[[State], State]] = field(default_factory=dict)
    """By version: from a state of that version to one of the next. None is needed where the kind did not change."""


@contextmanager
def atomic_file(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_checkpoint(path: FilePath, kind: str, state: State) -> None:
    """Write `state` to `path`. A failed write raises OSError and leaves any earlier file whole."""
    with atomic_file(path) as file:
        try:
            torch.save({"format": FORMAT, "version": VERSION, "kind": kind, "state": plain(state)}, file)
        except RuntimeError as error:  # torch's zip writer hides the file's own error behind its own
            raise OSError(f"Could not write {path}: {error.__context__ or error}") from error


def load_checkpoint(path: FilePath, *schemas: Schema[Restored]) -> Restored:
    """Read a checkpoint of one of these kinds, migrate it and restore it. Nothing in the file is executed."""
    path, known = Path(path), {schema.kind: schema for schema in schemas}
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}.")
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip() is not None:
                raise ValueError("a checksum differs")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
            if content["format"] != FORMAT:
                raise ValueError("another format")
            version, kind = content["version"], content["kind"]
            if version <= VERSION and kind in known:
                state = _with_frames(content["state"])
                for earlier in range(version, VERSION):
                    state = known[kind].migrations.get(earlier, dict)(state)
                return known[kind].restore(state)
        except MemoryError:
            raise
        except Exception as error:  # damage can surface as any error, in zipfile, in torch or in a schema
            message = f"{path} is not a whole nfs-lightning checkpoint: it is truncated, damaged or foreign."
            raise InputError(message) from error
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {VERSION}: upgrade nfs-lightning."
        )
    raise InputError(f"{path} is a {kind} checkpoint; this needs one from {' or '.join(known)}.")


def plain(value: Any) -> Any:
    """`value` as a checkpoint holds it. A label that is no number, text or tuple, such as a date, becomes text."""
    if type(value) in (int, float, bool, str, type(None)):
        return value
    if isinstance(value, pd.DataFrame):
        columns = [column.to_numpy() for _, column in value.items()]
        return plain(
            {"index": value.index, "index_name": value.index.name, "columns": value.columns, "values": columns}
        )
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.tensor(np.ascontiguousarray(value))
    if torch.is_tensor(value):
        return value.detach().to("cpu", copy=True)  # a view would take its whole storage along
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list | pd.Index | np.ndarray):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    return None if value is pd.NA else str(value)


def _with_frames(state: Any) -> Any:
    """The state with its DataFrames rebuilt."""
    if not isinstance(state, dict):
        return state
    if state.keys() != FRAME_KEYS:
        return {key: _with_frames(value) for key, value in state.items()}
    values = [column.numpy() if torch.is_tensor(column) else np.fromiter(column, object) for column in state["values"]]
    index = pd.Index(state["index"], name=state["index_name"], tupleize_cols=False)
    return pd.DataFrame(dict(zip(state["columns"], values, strict=True)), index=index)
