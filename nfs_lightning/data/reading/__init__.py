"""Read data files. Nothing here imports torch, so that a fault in a file is reported at once."""

from nfs_lightning.data.reading.datasets import read_columns, read_dataset
from nfs_lightning.data.reading.frames import read_table

__all__ = ["read_columns", "read_dataset", "read_table"]
