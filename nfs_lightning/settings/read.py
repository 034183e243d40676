"""How a data file is read, and the part that each column plays."""

import re
from dataclasses import dataclass
from typing import Literal

from nfs_lightning.settings.declaration import Settings, option, require


@dataclass(frozen=True)
class ReadingSettings(Settings):
    """Where a field takes several names, one name alone or a list is accepted too."""

    target: tuple[str, ...] = option((), "The response column, or several: names, or patterns such as 'ARHG*'.")
    event: str | None = option(None, "If the target is a time: the column that is 1 for an event, and 0 if censored.")
    exclude: tuple[str, ...] = option((), "Columns to leave out: names, or patterns such as 'drug_*'.")
    condition_on: tuple[str, ...] = option((), "Columns to hold fixed as known covariates.")
    cluster: tuple[str, ...] = option((), "One or two columns that mark dependent rows, or none. Found by default.")
    absorb: tuple[str, ...] = option((), "Columns of labels whose fixed effects are removed, such as firm,year.")
    weights: str | None = option(None, "The column of sampling weights.")
    id: str | None = option(None, "The column that labels the rows. By default it is found from names and contents.")
    transpose: bool = option(False, "The file has one variable per row and one observation per column.")
    response: str | None = option(None, "A second file with the response and covariates, joined by id.")
    covariate_file: str | None = option(None, "A further file with covariates, joined as the response file is.")
    annotations: str | None = option(None, "A file with a row for each variable, whose columns go into the results.")
    layer: str | None = option(None, "The layer of an AnnData file to read in place of X, or .raw.")
    min_maf: float = option(0.0, "Leave out variants whose minor allele frequency is below this.")
    max_missing: float = option(1.0, "Leave out variables that have gaps in more than this share of the rows.")
    na_values: tuple[str, ...] = option((), "Further words or numbers that mark a gap.")
    lead: int = option(0, "Forecast: pair each row with the response this many rows later.")
    horizon: int = option(1, "Forecast the mean of the response over this many rows, starting at the lead.")
    lags: int = option(0, "Hold fixed this many of the target's own latest values.")
    since: str | None = option(None, "Use only rows from this date on, such as 1960, 1960Q2 or 1960-04.")
    until: str | None = option(None, "Use only rows up to the end of this date.")
    sheet: str | None = option(None, "The sheet of a workbook, by name or by number from 1 among the visible ones.")
    lines: str | None = option(None, "The lines that hold the table, header included, such as 12-1150 or 12-.")
    decimal: Literal["auto", ".", ","] = option("auto", "The decimal mark of a text file.")
    thousands: Literal["none", ",", ".", "space", "apostrophe"] = option("none", "The mark between groups of digits.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole(lead=0, horizon=1, lags=0)
        require(0 <= self.min_maf <= 0.5, f"min_maf must lie between 0 and 0.5, not {self.min_maf:g}.")
        require(0 <= self.max_missing <= 1, f"max_missing must lie between 0 and 1, not {self.max_missing:g}.")
        require(self.thousands != self.decimal, "thousands and decimal must be different marks.")
        self.line_range()

    @property
    def held(self) -> tuple[str, ...]:
        """The columns that have a part other than response or candidate."""
        return *self.condition_on, *self.cluster, *self.absorb, *filter(None, [self.weights, self.event])

    @property
    def forecasts(self) -> bool:
        return (self.lead, self.horizon, self.lags) != (0, 1, 0)

    def line_range(self) -> tuple[int, int | None]:
        """`lines` as the start and stop of a slice of the lines."""
        if self.lines is None:
            return 0, None
        first, _, last = self.lines.partition("-")
        valid = re.fullmatch(r"[1-9]\d*-\d*", self.lines) and (not last or int(first) < int(last))
        require(valid, f"lines must be a range such as 12-1150 or 12-, not {self.lines!r}.")
        return int(first) - 1, int(last) if last else None
