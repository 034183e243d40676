"""Find the columns that the user means."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from nfs_lightning.data.phrases import listed, quoted
from nfs_lightning.errors import InputError


def positions_named(names: pd.Index, wanted: Hashable) -> list[int]:
    """Where `wanted` occurs: exactly, or failing that in another letter case or with other padding.

    Columns without names go by their position, which may count back from −1.
    """
    if wanted in names:
        return np.atleast_1d(np.arange(len(names))[names.get_loc(wanted)]).tolist()
    if names.equals(pd.RangeIndex(len(names))):
        with suppress(ValueError, IndexError):
            return [range(len(names))[int(str(wanted))]]
        return []
    folded = _folded(wanted)
    return [position for position, name in enumerate(names.tolist()) if _folded(name) == folded]


def positions_matching(names: pd.Index, pattern: str) -> list[int]:
    """The columns named `pattern`, or else those that it matches as a glob, in its own letter case if any do."""
    return (
        positions_named(names, pattern)
        or [position for position, name in enumerate(names.tolist()) if fnmatchcase(str(name), pattern)]
        or [position for position, name in enumerate(names.tolist()) if fnmatchcase(_folded(name), _folded(pattern))]
    )


def position_of(names: pd.Index, wanted: Hashable, role: str) -> int:
    """The one column named `wanted`. `role` says, for messages, what it was wanted for."""
    positions = positions_named(names, wanted)
    if not positions:
        raise unknown_name(names, wanted, role)
    if len(positions) > 1:
        raise InputError(f"The {role} {quoted(wanted)} fits more than one column: {listed(names[positions])}.")
    return positions[0]


def unknown_name(names: Iterable[Hashable], wanted: Hashable, role: str) -> InputError:
    """The error for a name that no column has, with the nearest name if one is near."""
    spellings = {_folded(name): name for name in names}
    near = get_close_matches(_folded(wanted), spellings, n=1)
    hint = f"Did you mean {quoted(spellings[near[0]])}?" if near else f"The columns are {listed(spellings.values())}."
    return InputError(f"The {role} {quoted(wanted)} is not a column of the data. {hint}")


def require_unique(names: pd.Index, positions: np.ndarray) -> None:
    """Raise an InputError if two of the columns at `positions` share a name."""
    kept = names[positions]
    if kept.has_duplicates:
        name = kept[kept.duplicated()][0]
        first, second = positions[positions_named(kept, name)[:2]] + 1
        raise InputError(f"Columns {first} and {second} are both named {quoted(name)}. Rename one, or exclude both.")


def _folded(name: Hashable) -> str:
    return str(name).strip().casefold()
