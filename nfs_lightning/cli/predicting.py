"""`nfs predict`, which prints its table and needs no run folder."""

from pathlib import Path

import pandas as pd

from nfs_lightning.cli.arguments import Request
from nfs_lightning.data.reading import read_table
from nfs_lightning.reporting.spreadsheet import as_csv
from nfs_lightning.settings.read import ReadingSettings


def predict(request: Request) -> str:
    """CSV text: each row's label, and its prediction at each of the model's quantiles."""
    data = read_table(request.values["data"], **request.keywords(ReadingSettings))
    from nfs_lightning.runtime.checkpoint import load_checkpoint
    from nfs_lightning.selection.select_result import SCHEMA

    model = load_checkpoint(Path(request.values["checkpoint"]).expanduser(), SCHEMA)
    columns = [f"quantile_{quantile:g}" for quantile in model.settings.quantiles]
    table = pd.DataFrame(model.predict(data), data.index, columns)
    return as_csv(table.reset_index(names=[name or "id" for name in data.index.names])).decode()
