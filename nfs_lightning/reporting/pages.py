"""A result as HTML: the report, and the notebook's display."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.reporting.packing import DETAILED_ROWS, packed


def report_page(result: Any, images: Mapping[str, bytes], inputs: Mapping[str, Any] | None = None) -> str:
    """The report. It draws its own plots, and shows the `images` where scripts are off, as in a preview of a mail.

    `inputs` are the command's settings beyond the result's own, such as the data file's name.
    """
    tables, plots = result.browsed_tables(), {name: plot() for name, plot in result.plots().items()}
    return _TEMPLATES.get_template(result.template).render(
        result=result,
        facts=result.diagnostics,
        tables=tables,
        plots=plots,
        content=packed({"tables": tables, "plots": plots}),
        images={name: b64encode(image).decode() for name, image in images.items()},
        settings={**(inputs or {}), **asdict(result.settings)},
        version=version("nfs-lightning"),
        detailed_rows=DETAILED_ROWS,
    )


def notebook_page(result: Any) -> str:
    return _TEMPLATES.get_template("notebook.html").render(result=result)


def _shown(value: Any, digits: int = 3) -> str:
    """A cell or a setting in words."""
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "–" if pd.isna(value) else f"{value:.{digits}g}" if isinstance(value, float) else str(value)


_TEMPLATES = Environment(
    loader=PackageLoader("nfs_lightning.reporting"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {"shown": _shown, "counted": counted, "listed": listed}
_TEMPLATES.filters |= {"thousands": "{:,}".format, "percent": "{:.0%}".format}
