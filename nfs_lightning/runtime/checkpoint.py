"""The checkpoint file: tensors and plain values under a format version, written atomically and read without pickle."""

import os
import pickle
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd
import torch

from nfs_lightning.errors import InputError

FORMAT, VERSION = "nfs-lightning", 1
State = dict[str, Any]
"""Nested dicts, lists and tuples of tensors, strings, numbers, booleans and None."""
Restored = TypeVar("Restored")


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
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


def save_checkpoint(path: str | os.PathLike[str], kind: str, state: State) -> None:
    """Write `state` to `path`. A failed write raises OSError and leaves any earlier file whole."""
    with atomic_file(path) as file:
        try:
            torch.save({"format": FORMAT, "version": VERSION, "kind": kind, "state": state}, file)
        except RuntimeError as error:  # torch's zip writer hides the file's own error behind its own
            raise OSError(f"Could not write {path}: {error.__context__ or error}") from error


def load_checkpoint(path: str | os.PathLike[str], restorers: dict[str, Callable[[State], Restored]]) -> Restored:
    """Read a checkpoint and rebuild it with the restorer for its kind. Nothing in the file is executed."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}.")
    unreadable = InputError(f"{path} is not a whole nfs-lightning checkpoint: it is truncated, damaged or foreign.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise unreadable
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise unreadable from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise unreadable
    try:
        if content["version"] > VERSION:
            raise InputError(
                f"{path} has format version {content['version']}, and this release reads up to {VERSION}: "
                "upgrade nfs-lightning."
            )
        if content["kind"] not in restorers:
            raise InputError(f"{path} is a {content['kind']} checkpoint; this needs one from {' or '.join(restorers)}.")
        return restorers[content["kind"]](content["state"])
    except (KeyError, TypeError, AttributeError) as error:
        raise unreadable from error


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """Labels as values that a checkpoint can hold: numbers, text, tuples and None stay, anything else becomes text."""
    return [plain_label(label) for label in labels]


def plain_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(plain_labels(label))
    if isinstance(label, np.number | np.bool_ | np.str_):
        return label.item()
    if label is None or label is pd.NA:
        return None
    return label if type(label) in (int, float, bool, str) else str(label)


def frame_state(frame: pd.DataFrame) -> State:
    """A DataFrame as checkpoint state."""
    numeric = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes]
    return {
        "index": plain_labels(frame.index),
        "index_name": plain_label(frame.index.name),
        "columns": plain_labels(frame.columns),
        "values": [
            torch.from_numpy(column.to_numpy(copy=True)) if is_numeric else plain_labels(column)
            for is_numeric, (_, column) in zip(numeric, frame.items(), strict=True)
        ],
    }


def restore_frame(state: State) -> pd.DataFrame:
    """The inverse of `frame_state`."""
    values = [column.numpy() if torch.is_tensor(column) else np.fromiter(column, object) for column in state["values"]]
    index = pd.Index(state["index"], name=state["index_name"], tupleize_cols=False)
    return pd.DataFrame(dict(zip(state["columns"], values, strict=True)), index=index)
