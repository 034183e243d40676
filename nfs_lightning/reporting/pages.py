"""A result as HTML: the report, and the notebook's display."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from nfs_lightning.data.phrases import counted

NAMES = ("variable", "group", "best_member", "first", "second", "accounted_by")
TECHNICAL = ("n", "status", "p_fixed", "p_sup", "p_square", "stat_fixed", "stat_sup", "stat_square")
"""Columns that go last, where a narrow window may hide them."""


def report_page(result: Any, images: Mapping[str, bytes], inputs: Mapping[str, Any] | None = None) -> str:
    """The report. `inputs` are the command's settings beyond the result's own, such as the data file's name."""
    return _TEMPLATES.get_template(result.template).render(
        result=result,
        facts=result.diagnostics,
        tables=result.tables(),
        images={name: b64encode(image).decode() for name, image in images.items()},
        settings={**(inputs or {}), **asdict(result.settings)},
        version=version("nfs-lightning"),
    )


def notebook_page(result: Any) -> str:
    return _TEMPLATES.get_template("notebook.html").render(result=result)


def _columns(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Every cell of `table` for the page's script. Numbers travel as one string per column, which is quick."""
    columns = []
    for name in sorted(table, key=TECHNICAL.__contains__):
        column = table[name]
        if column.dtype.kind in "iuf" and name not in NAMES:
            cells = map("{:.3g}".format if column.dtype.kind == "f" else str, column.tolist())
            columns.append({"name": name, "numbers": ",".join(cells)})
        else:
            words = column.map({True: "yes", False: "no"}) if column.dtype.kind == "b" else column
            columns.append({"name": name, "words": words.astype(str).where(words.notna(), "").tolist()})
    return columns


def _shown(value: Any) -> str:
    """A cell or a setting in words."""
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "–" if pd.isna(value) else f"{value:.3g}" if isinstance(value, float) else str(value)


_TEMPLATES = Environment(
    loader=PackageLoader("nfs_lightning.reporting"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {"columns": _columns, "shown": _shown, "counted": counted}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
