"""Where each row stands in time, and which rows come before and after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Variable
from nfs_lightning.data.phrases import counted, quoted
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

UNREADABLE = "their dates have gaps or can be read in two ways. Give every row a date like 2024-01-31."


@dataclass(frozen=True)
class Timeline:
    """Each row's unit and period. A single series has one unit."""

    units: np.ndarray
    """Codes (n,), −1 for a gap."""
    periods: np.ndarray
    """Whole numbers (n,) from 0. A period that the data lack keeps its number."""
    account: str
    """How the periods were counted, as the end of a sentence."""

    @classmethod
    def of(cls, n_rows: int, times: pd.Index | None, units: Sequence[Variable] = ()) -> Self:
        """Periods follow `times`, or else the order of the rows. A panel takes the first of `units` that fits it."""
        require(times is None or _are_ordered(times), f"A forecast needs the order of the rows, but {UNREADABLE}")
        unit = next(iter(units), None) if times is None else _unit_of(times, units)
        codes = np.zeros(n_rows, dtype=int) if unit is None else pd.factorize(unit.values)[0]
        within = "" if unit is None else f", within each {quoted(unit.name)}"
        if times is None:
            return cls(
                codes, pd.Series(codes).groupby(codes).cumcount().to_numpy(), f"in the order of the file{within}"
            )

        ranks, dates = pd.factorize(times, sort=True)
        if (periods := _regular_periods(dates)) is None:
            return cls(codes, ranks, f"by date{within}. The dates are not evenly spaced, so each counts as one step")
        missing = periods[-1] + 1 - len(periods)
        gaps = f". The dates skip {counted(missing, 'period')}, whose values count as gaps" if missing else ""
        return cls(codes, periods[ranks], f"by date{within}{gaps}")

    def rows_after(self, steps: int) -> np.ndarray:
        """The position (n,) of the row of the same unit that is `steps` periods later, or −1."""
        known = np.flatnonzero(self.units >= 0)
        found = self._places.get_indexer(pd.MultiIndex.from_arrays([self.units, self.periods + steps]))
        return np.append(known, -1)[found]

    @cached_property
    def _places(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.units, self.periods])[self.units >= 0]


def in_window(n_rows: int, times: pd.Index | None, settings: ReadingSettings) -> tuple[np.ndarray, tuple[str, ...]]:
    """Mask of the rows from the start of `since` to the end of `until`, and a note if either is given."""
    inside, since, until = np.ones(n_rows, dtype=bool), settings.since, settings.until
    if since is None and until is None:
        return inside, ()
    if times is None:
        raise InputError("since and until need a column of dates, and the data have none. Name it with --id.")
    require(_are_ordered(times), f"since and until cannot choose rows, because {UNREADABLE}")
    if since is not None:
        inside &= times >= _span(since, times)[0]
    if until is not None:
        inside &= times < _span(until, times)[1]
    window = " ".join(f"{word} {date}" for word, date in [("since", since), ("until", until)] if date is not None)
    require(
        inside.any(), f"No row is dated {window}: the data run from {quoted(times.min())} to {quoted(times.max())}."
    )
    return inside, (f"Kept the {counted(inside.sum(), 'row')} dated {window}, of {n_rows:,}.",)


def _span(text: str, times: pd.Index) -> tuple[object, object]:
    """The start of the year, quarter, month, day or numbered period that `text` names, and the start of the next."""
    is_dated = isinstance(times, pd.DatetimeIndex)
    try:
        if not is_dated:
            return int(text), int(text) + 1
        if text[:4].isdigit():
            return pd.Period(text).start_time, (pd.Period(text) + 1).start_time
    except ValueError:
        pass
    form = "a date like 2024, 2024Q1, 2024-01 or 2024-01-31" if is_dated else "a whole number, as the dates are numbers"
    raise InputError(f"since and until take {form}, not {quoted(text)}.")


def _are_ordered(times: pd.Index) -> bool:
    return not times.hasnans and times.dtype.kind != "O"


def _unit_of(times: pd.Index, units: Sequence[Variable]) -> Variable | None:
    if times.is_unique:
        return None
    for unit in units:
        if not pd.DataFrame({"time": times, "unit": unit.values}).dropna().duplicated().any():
            return unit
    raise InputError(
        f"A forecast needs one row per date, but {quoted(times[times.duplicated()][0])} has several. "
        "For a panel, name the column of units with --cluster."
    )


def _regular_periods(dates: pd.Index) -> np.ndarray | None:
    """The period of each of the sorted `dates`, if they keep to one spacing and fill most of their calendar."""
    steps = np.diff(_ticks(dates)) if len(dates) > 1 else np.empty(0)
    steps = steps / steps.min(initial=np.inf)
    periods = np.append(0, steps.round().cumsum()).astype(int)
    evenly_spaced = np.allclose(steps, steps.round(), rtol=0.05)  # as are the years 1990.083, 1990.167, 1990.25
    return periods if evenly_spaced and periods[-1] < 2 * len(dates) else None


def _ticks(dates: pd.Index) -> np.ndarray:
    """The sorted `dates` as numbers on the calendar that they follow."""
    if not isinstance(dates, pd.DatetimeIndex):
        return dates.to_numpy(dtype=float)
    days = dates.tz_localize(None).to_numpy().astype("datetime64[D]")
    months, weeks = days.astype("datetime64[M]").astype(float), (days.astype(float) + 3) // 7
    if np.diff(months).all() and np.ptp(dates.day) < 7:  # such as each month's last trading day
        return months
    if np.diff(weeks).all():
        return weeks
    if not np.diff(days).all():
        return (dates - dates[0]).total_seconds().to_numpy()
    are_trading_days = dates.dayofweek.nunique() < 7  # among which a weekend or a holiday is not a missing period
    return np.arange(len(dates), dtype=float) if are_trading_days else days.astype(float)
