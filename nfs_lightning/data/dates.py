"""Recognise dates in the spellings that spreadsheets and data vendors use."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_QUARTER = re.compile(r"(\d{4})\W?Q([1-4])|Q([1-4])\W?(\d{4})", re.IGNORECASE)
_COMPACT = re.compile(r"((?:1[89]|20)\d\d)(\d\d)(\d\d)?")
_BREAK = re.compile(r"[-/., ]+")
_DAYS = (
    *("%Y %m %d", "%m %d %Y", "%d %m %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d"),
    *("%m %d %y", "%d %m %y", "%d %b %y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MONTHS = ("%Y %m", "%YM%m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B", "%b %y")
_FORMATS = (*map("".join, product(_DAYS, _TIMES)), *_MONTHS)


def date_readings(words: pd.Index) -> list[pd.DatetimeIndex]:
    """The ways to read all of `words` as dates: none, one, or two where day and month cannot be told apart.

    A month or a quarter stands for its first day.
    """
    readings: list[pd.DatetimeIndex] = []
    for reading in _attempts(words) if len(words) else ():
        if not reading.hasnans and not any(reading.equals(other) for other in readings):
            readings.append(reading)
    monthly = [reading for reading in readings if (reading.day == 1).all()]
    return monthly or readings


def _attempts(words: pd.Index) -> Iterator[pd.DatetimeIndex]:
    first = words[0]
    if _ISO.match(first):
        yield pd.to_datetime(words, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
    elif re.search(r"\d\d", first):
        for spelling in _FORMATS:
            with suppress(ValueError):
                datetime.strptime(_spaced(first), spelling)
                dates = pd.to_datetime(words.map(_spaced), format=spelling, errors="coerce")
                yield _in_the_past(dates) if "%y" in spelling else dates


def _spaced(word: str) -> str:
    """A date with one space between its parts, and a quarter as its first month."""
    if quarter := _QUARTER.fullmatch(word):
        return f"{quarter[1] or quarter[4]} {3 * int(quarter[2] or quarter[3]) - 2}"
    compact = _COMPACT.fullmatch(word)
    return " ".join(filter(None, compact.groups())) if compact else _BREAK.sub(" ", word)


def _in_the_past(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Put two-digit years in the right century: 1/1/59 is in 1959."""
    return dates.where(dates.year <= datetime.now().year + 1, dates - pd.DateOffset(years=100))


def plain_labels(labels: pd.Index) -> pd.Index:
    """Labels without gaps in one spelling: dates as dates, whole numbers as integers, the rest as trimmed text."""
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    if isinstance(labels, pd.DatetimeIndex):
        return labels if labels.tz is None else labels.tz_convert(None)
    words = as_text(labels).str.strip()
    whole = words.str.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0*)?").all()
    if whole:
        words = words.str.replace(r"\.0*$", "", regex=True)
    if len(readings := date_readings(words)) == 1:
        return readings[0]
    return (words.astype(np.int64) if whole else words).rename(labels.name)


def as_text(labels: pd.Index) -> pd.Index:
    return pd.Index([str(label) for label in labels], dtype=object)


def as_dates(labels: pd.Index) -> pd.DatetimeIndex | None:
    """The dates that the labels stand for, in whatever type or spelling, or None."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex) or date_readings(as_text(labels[:1]).str.strip()):
        dates = plain_labels(labels)
        if isinstance(dates, pd.DatetimeIndex) and dates.nunique() == labels.nunique():  # 1990.1 is not 1990.01
            return dates
    return None
