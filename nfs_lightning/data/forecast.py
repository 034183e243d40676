"""Turn a target into what is to be forecast, and its own history into covariates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Variable
from nfs_lightning.data.dataset import Roles
from nfs_lightning.data.ids import RowLabels
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.timeline import Timeline
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

LONGEST_REACH, PROBES = 1000, 64
"""How many periods ahead a stored response is sought, and on how many rows at first."""


def with_forecast(roles: Roles, rows: RowLabels, settings: ReadingSettings, inside: np.ndarray) -> Roles:
    """Apply `lead`, `horizon` and `lags`, seeing only the rows in the mask `inside`.

    A target that is among the covariates is its own lag 0 already.
    """
    require(roles.responses, "lead, horizon and lags need a target.")
    units = roles.clusters if rows.times is None else [*roles.clusters, *roles.absorbed, *filter(None, [rows.unit])]
    timeline = Timeline.of(len(inside), rows.times, units)
    lead, horizon, periods = settings.lead, settings.horizon, timeline.periods.max(initial=-1) + 1
    reach = lead + horizon - 1 + settings.lags - (lead > 0 and settings.lags > 0)
    require(reach < periods, f"lead, horizon and lags span {reach + 1:,} periods, and the data have {periods:,}.")
    held = [target.name for target in roles.responses if any(map(target.is_same_as, roles.covariates))]
    seen = [target.take(np.where(inside, np.arange(len(inside)), -1)) for target in roles.responses]

    ahead = [timeline.rows_after(step) for step in range(lead, lead + horizon)]
    responses = [each.take(ahead[0]) if horizon == 1 else _mean(each, ahead) for each in seen]
    first = 0 if lead else 1
    lags = [
        replace(_mean(each, [timeline.rows_after(-lag)]), name=f"{each.name} (lag {lag})", levels=())
        for each in seen
        for lag in range(first, first + settings.lags)
        if lag or each.name not in held
    ]

    start = f"{counted(lead, 'row')} later" if lead else "in that row"
    paired = f"the response {start}" if horizon == 1 else f"the mean response over {horizon} rows, starting {start}"
    notes = [f"Each row is paired with {paired}, {timeline.account}."]
    if lags:
        notes.append(f"Added the target's own values, to be held fixed: {listed([each.name for each in lags])}.")
    return roles.noting(*notes, responses=responses, covariates=[*roles.covariates, *lags])


def _mean(target: Variable, steps: Sequence[np.ndarray]) -> Variable:
    """The mean of the rows at each of `steps`, which is a gap if any of them is."""
    is_numeric = target.kind != "dates" and (len(target.levels) <= 2 or target.fault)
    require(is_numeric, f"horizon and lags need {quoted(target.name)} to be numbers or two levels.")
    return replace(target, kind="numbers", values=np.mean([target.take(rows).values for rows in steps], axis=0))


def mismatched_rows(target: np.ndarray, response: np.ndarray, dates: pd.Index | None) -> np.ndarray:
    """The rows where `response` differs from `target`: none if it is that target at some lead and horizon."""
    tolerance, periods = 0.01 * np.nanstd(response), Timeline.of(len(target), dates).periods
    answered = np.flatnonzero(~np.isnan(response))
    series = np.full(periods.max() + 1, np.nan)
    series[periods] = target
    reach = min(len(series) - periods[answered].max(), LONGEST_REACH)

    def fits(rows: np.ndarray, lead: int, horizons: np.ndarray) -> np.ndarray:
        """For each horizon, whether all of `rows` that can be compared agree, and some can."""
        sums = series[periods[rows, None] + lead + np.arange(horizons.max())].cumsum(axis=1)
        errors = np.abs(sums[:, horizons - 1] / horizons - response[rows, None])
        return np.fmax.reduce(errors, axis=0) <= tolerance

    probes = answered[:: 1 + len(answered) // PROBES]
    for lead in range(reach):
        horizons = np.arange(1, reach - lead + 1)
        if any(fits(answered, lead, each[None]) for each in horizons[fits(probes, lead, horizons)]):
            return np.array([], dtype=int)
    return np.flatnonzero(np.abs(target - response) > tolerance)
