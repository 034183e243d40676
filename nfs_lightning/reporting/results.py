"""What the results of both methods share: plots, a report and a display."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import pandas as pd

from nfs_lightning.reporting.canvas import as_png, draw
from nfs_lightning.reporting.charts import Plot
from nfs_lightning.runtime.checkpoint import FilePath, atomic_file


class Result(ABC):
    """What can be done with any result, given its `headline`, `top` rows, `notes` and plots."""

    template: ClassVar[str]
    headline: Any
    top: Any
    notes: Any
    methods: Any
    target: Any
    settings: Any
    diagnostics: Any
    selected: Any
    losses: Any

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of a run folder, best first."""

    @abstractmethod
    def save(self, path: FilePath) -> None:
        """Write a checkpoint."""

    @abstractmethod
    def plots(self) -> dict[str, Callable[[], Plot]]:
        """The plots that have something to show, by name."""

    def browsed_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that the report searches and sorts. The points of its plots are rows of the first."""
        return self.tables()

    def images(self) -> dict[str, bytes]:
        """Those plots as PNG."""
        return {name: as_png(draw(plot())) for name, plot in self.plots().items()}

    def report(self, path: FilePath = "report.html") -> None:
        """Write one self-contained HTML page with the findings, tables, plots and settings."""
        from nfs_lightning.reporting.pages import report_page

        with atomic_file(path) as file:
            file.write(report_page(self, self.images()).encode())

    def __repr__(self) -> str:
        top = self.top
        rows = top.to_string(index=False, na_rep="", float_format="{:.3g}".format) if len(top) else ""
        return "\n\n".join(filter(None, [self.headline, rows, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        from nfs_lightning.reporting.pages import notebook_page

        return notebook_page(self)


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` led by their names as text, so that a wavelength such as 1000.5 is not rounded."""
    return rows.set_axis(pd.Index(map(str, rows.index), name="variable")).reset_index()


def with_content(**plots: tuple[Callable[[], Plot], int]) -> dict[str, Callable[[], Plot]]:
    return {name: plot for name, (plot, points) in plots.items() if points}
