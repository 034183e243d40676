"""Everything that one analysis needs from the user's data, aligned by row."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Variable
from nfs_lightning.data.columns import Columns, as_slice, column_blocks, read_array
from nfs_lightning.data.dates import as_dates
from nfs_lightning.data.descriptions import descriptions_at, filtered_columns
from nfs_lightning.data.ids import RowLabels
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, require_unique
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

DATE_ORDER_NOTE = "Rows were put in date order."
MINIMUM_ROWS, FEWEST_EVENTS = 20, 5
MOST_LEVELS = 20
"""A text column with more levels than this is not a candidate."""
EVENT_WORDS = dict.fromkeys(("no", "false", "alive", "living", "censored"), 0)
EVENT_WORDS |= dict.fromkeys(("yes", "true", "dead", "deceased", "died", "event"), 1)


@dataclass(frozen=True)
class Dataset:
    """All rows of the data, including those that lack a response. The frames are indexed 0 … n−1."""

    candidates: Columns
    responses: pd.DataFrame
    """One float64 column per target, with NaN for a gap."""
    covariates: pd.DataFrame
    """Float64, possibly no columns. A text covariate becomes indicators named `name=level`, less the first level."""
    clusters: np.ndarray | None = None
    """Integer codes (n, ways) for one or two ways of clustering, −1 for a gap."""
    absorbed: np.ndarray | None = None
    """Integer codes (n, k) of the levels of k fixed effects, −1 for a gap."""
    weights: np.ndarray | None = None
    """Float64 sampling weights (n,) as they were given, which are positive on the usable rows."""
    notes: tuple[str, ...] = ()
    """Sentences for the summary on what reading assumed."""
    events: np.ndarray | None = None
    """If the responses are times: one (n,) where it is an event's, zero where it is censored, and NaN for a gap."""
    classes: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
    """For each response that holds the codes of three or more classes, their names."""
    labels: tuple[Hashable, ...] = ()
    """The names of the columns of events, clusters, fixed effects and weights."""

    def usable_rows(self, target: object) -> tuple[np.ndarray, tuple[str, ...]]:
        """Positions of the rows that have `target` and all that is held with it, and notes that count the rest.

        Raises an InputError if too few are left or the response is constant on them.
        """
        response = self.responses[target].to_numpy()
        gaps = {
            f"no value of {quoted(target)}": np.isnan(response),
            "a gap in a covariate": self.covariates.isna().to_numpy().any(axis=1),
        }
        if self.clusters is not None:
            gaps["no cluster"] = (self.clusters < 0).any(axis=1)
        if self.absorbed is not None:
            gaps["a gap in a fixed effect"] = (self.absorbed < 0).any(axis=1)
        if self.weights is not None:
            gaps["no weight, or a weight of zero"] = ~(self.weights > 0)

        if self.events is not None:
            gaps["no word on its event"] = np.isnan(self.events)

        usable, notes = np.ones(len(response), dtype=bool), []
        for reason, lacking in gaps.items():
            if count := np.count_nonzero(usable & lacking):
                notes.append(f"Dropped {counted(count, 'row')} with {reason}.")
            usable &= ~lacking
        rows = np.flatnonzero(usable)

        if len(rows) < MINIMUM_ROWS:
            shortage = f"Too few rows: {len(rows)} can be used, and at least {MINIMUM_ROWS} are needed."
            raise InputError(" ".join([shortage, *notes]))
        if np.ptp(response[rows]) == 0:
            raise InputError(f"The response {quoted(target)} is constant: it is {response[rows[0]]:g} in every row.")
        if self.events is not None:
            events = int(self.events[rows].sum())
            require(events >= FEWEST_EVENTS, f"Too few events: there are {events}, and {FEWEST_EVENTS} are needed.")
        return rows, tuple(notes)

    def in_date_order(self) -> Self:
        """Sorted, if the ids are dates: serial dependence can be seen, and corrected for, only in ordered rows."""
        dates = None if self.candidates.ids is None else as_dates(self.candidates.ids)
        if dates is None or dates.is_monotonic_increasing:
            return self
        return replace(self.take_rows(dates.argsort()), notes=(*self.notes, DATE_ORDER_NOTE))

    def take_rows(self, positions: np.ndarray) -> Self:
        return replace(
            self,
            candidates=self.candidates.take_rows(positions),
            responses=self.responses.iloc[positions].reset_index(drop=True),
            covariates=self.covariates.iloc[positions].reset_index(drop=True),
            clusters=None if self.clusters is None else self.clusters[positions],
            absorbed=None if self.absorbed is None else self.absorbed[positions],
            weights=None if self.weights is None else self.weights[positions],
            events=None if self.events is None else self.events[positions],
        )


def candidate_columns(
    table: Table, rows: RowLabels, taken: Collection[int], settings: ReadingSettings
) -> tuple[Columns, tuple[str, ...]]:
    """Every column that is not a label, `taken` or filtered out, and all the notes on the table so far."""
    filtered, filter_notes = filtered_columns(table, settings, {*taken, *rows.positions})
    left_out = {*taken, *rows.positions, *filtered}
    text = {position: variable for position, variable in table.interpreted.items() if position not in left_out}
    for variable in text.values():
        require(not variable.fault, str(variable.fault))
    most_levels = min(MOST_LEVELS, max(2, table.n_rows // 2))
    wordy = [position for position, variable in text.items() if len(variable.levels) > most_levels]

    positions = np.delete(np.arange(len(table.names)), [*left_out, *wordy])
    if not len(positions):
        shortage = "The data have no candidate columns: none is left beside ids, responses and covariates."
        raise InputError(" ".join([shortage, *filter_notes]))
    require_unique(table.names, positions)
    levels = {variable.name: variable.levels for variable in text.values() if 0 < len(variable.levels) <= most_levels}
    names = table.names[as_slice(positions)]
    columns = Columns(table.read if text else table.reader, names, rows.ids, np.arange(table.n_rows), positions, levels)
    columns = replace(columns, annotations=descriptions_at(table, positions))
    if table.from_text:  # report a bad cell now, not in the middle of a run
        for block in column_blocks(*columns.shape):
            columns.read(block)

    notes = [*table.notes, *rows.notes, *(note for each in text.values() if each.name in levels for note in each.notes)]
    if wordy:
        notes.append(f"Left out as text with more than {most_levels} different values: {listed(table.names[wordy])}.")
    return columns, (*notes, *filter_notes)


@dataclass(frozen=True)
class Roles:
    """The variables that are not candidates, by the part that they play, and the notes on reading so far."""

    responses: Sequence[Variable]
    covariates: Sequence[Variable] = ()
    clusters: Sequence[Variable] = ()
    absorbed: Sequence[Variable] = ()
    weights: Sequence[Variable] = ()
    notes: tuple[str, ...] = ()
    events: Sequence[Variable] = ()

    def noting(self, *notes: str, **changed: Any) -> Self:
        return replace(self, notes=(*self.notes, *notes), **changed)


def assemble(candidates: Columns, roles: Roles) -> Dataset:
    """Encode variables that are already aligned with the candidates."""
    responses, covariates = roles.responses, roles.covariates
    for variable in responses:
        name, levels = quoted(variable.name), 0 if variable.fault else len(variable.levels)
        require(variable.kind != "dates", f"The response {name} must be numbers or classes, but holds dates.")
        require(levels <= MOST_LEVELS, f"The response {name} has {levels:,} classes, and at most {MOST_LEVELS} can be.")
        require(not (levels and roles.events), f"With an event, the response {name} must be a time, not text.")
    codings = [
        f"The response {quoted(variable.name)} is 1 for {quoted(variable.levels[1])} and 0 for "
        f"{quoted(variable.levels[0])}."
        for variable in responses
        if len(variable.levels) == 2
    ]
    if roles.absorbed:
        codings.append(f"The fixed effects of {listed([each.name for each in roles.absorbed])} are absorbed.")
    codings += [f"Rows are weighted by {quoted(each.name)}." for each in roles.weights]
    codings += [f"Times are censored where {quoted(each.name)} shows no event." for each in roles.events]
    return Dataset(
        candidates,
        _checked_frame([(variable.name, variable.measured()) for variable in responses], candidates),
        _checked_frame([column for variable in covariates for column in _indicators(variable)], candidates),
        _codes(roles.clusters),
        _codes(roles.absorbed),
        _weights(roles.weights[0], candidates) if roles.weights else None,
        tuple(dict.fromkeys([*roles.notes, *codings])),
        _events(roles.events[0]) if roles.events else None,
        {variable.name: variable.levels for variable in responses if len(variable.levels) > 2},
        tuple(each.name for role in (roles.events, roles.clusters, roles.absorbed, roles.weights) for each in role),
    )


def _codes(labels: Sequence[Variable]) -> np.ndarray | None:
    return np.column_stack([pd.factorize(each.values, sort=True)[0] for each in labels]) if labels else None


def _events(variable: Variable) -> np.ndarray:
    """From 0 and 1, R's 1 and 2, or the usual words."""
    values, name = variable.measured(), quoted(variable.name)
    codes = np.unique(values[~np.isnan(values)])
    if variable.levels:
        meanings = [EVENT_WORDS.get(level.lower()) for level in variable.levels]
        require(None not in meanings, f"It is unclear which of {listed(variable.levels)} in {name} is an event: use 1.")
        return np.append(np.array(meanings, float), np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
    is_two_codes = set(codes) <= {0, 1} or set(codes) == {1, 2}
    require(is_two_codes, f"{name} must be 1 for an event and 0 if censored, but holds {listed(codes.tolist())}.")
    return values - (codes.max(initial=0) == 2)


def _weights(variable: Variable, candidates: Columns) -> np.ndarray:
    name, values = quoted(variable.name), variable.measured()
    require(variable.kind == "numbers", f"The weights {name} must be numbers, not {variable.kind}.")
    weights = _checked_frame([(variable.name, values)], candidates).to_numpy()[:, 0]
    if len(negative := weights[weights < 0]):
        raise InputError(f"The weights {name} are negative in {counted(len(negative), 'row')}, as in {negative[0]:g}.")
    return weights


def _indicators(covariate: Variable) -> list[tuple[Hashable, np.ndarray]]:
    values = covariate.measured()
    if len(covariate.levels) < 2:
        return [(covariate.name, values)]
    present = np.unique(values[~np.isnan(values)]).astype(int)
    if len(present) > max(2, len(values) / 2):
        raise InputError(
            f"The covariate {quoted(covariate.name)} is text with {len(present):,} different values in "
            f"{len(values):,} rows: too many to condition on."
        )
    return [
        (f"{covariate.name}={covariate.levels[code]}", np.where(np.isnan(values), np.nan, values == code))
        for code in (present[1:] if len(present) > 1 else present)
    ]


def _checked_frame(named: list[tuple[Hashable, np.ndarray]], candidates: Columns) -> pd.DataFrame:
    """A frame of the named columns, whose cells have passed the same checks as a candidate's."""
    n_rows = candidates.shape[0]
    names = pd.Index([name for name, _ in named], tupleize_cols=False)
    if names.has_duplicates:
        raise InputError(f"The response or covariate {quoted(names[names.duplicated()][0])} is given twice.")
    values = np.array([column for _, column in named]).reshape(len(named), n_rows).T
    columns = Columns(partial(read_array, values), names, candidates.ids, np.arange(n_rows), np.arange(len(named)))
    return pd.DataFrame(columns.read(), columns=names)
