"""Sending a result to a Lightning logger."""

from collections.abc import Mapping
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

import pandas as pd
from pytorch_lightning.loggers import Logger, WandbLogger

from nfs_lightning.reporting.results import Result
from nfs_lightning.reporting.spreadsheet import as_csv

TABLE_ROWS = 2000
"""W&B's tables are slow to build, and show 10,000 rows at most. A longer table goes whole as a file."""


def log_result(logger: Logger, result: Result, images: Mapping[str, bytes] | None = None, prefix: str = "") -> None:
    """Log the settings and diagnostics; to W&B, the tables and plots too. `images` saves drawing them again."""
    logger.log_hyperparams({**asdict(result.settings), f"{prefix}target": str(result.target)})
    logger.log_metrics({f"{prefix}diagnostics/{name}": value for name, value in result.diagnostics.items()}, 0)
    if isinstance(logger, WandbLogger):
        from PIL import Image

        for name, table in (result.tables() | {"notes": pd.DataFrame({"note": result.notes})}).items():
            log_table(logger, f"{prefix}tables/{name}", table)
        for name, image in (result.images() if images is None else images).items():
            logger.log_image(f"{prefix}plots/{name}", [Image.open(BytesIO(image))])
    logger.save()


def log_table(logger: WandbLogger, key: str, table: pd.DataFrame) -> None:
    if len(table) > TABLE_ROWS:
        run = logger.experiment
        path = Path(run.dir, key.replace("/", "-") + ".csv")
        path.write_bytes(as_csv(table))
        run.save(path, base_path=run.dir, policy="end")
        key, table = f"{key}_first_{TABLE_ROWS}", table.head(TABLE_ROWS)
    text = dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), str)
    cells = table.astype(text).astype(object).where(table.notna(), None)
    logger.log_table(key, list(table.columns), cells.to_numpy().tolist())
