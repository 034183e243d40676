"""Pair each row with a later one."""

import numpy as np
import pandas as pd

from nfs_lightning.data.phrases import counted, quoted
from nfs_lightning.data.tables.variable import Variable
from nfs_lightning.errors import InputError


def later_rows(lead: int, n_rows: int, times: pd.Index | None, cluster: Variable | None) -> tuple[np.ndarray, str]:
    """The position of the row `lead` steps after each row, or −1, and a note that says so.

    Steps follow `times`, or else the order of the rows. In a panel they stay within a cluster.
    """
    if times is not None and (times.hasnans or times.dtype.kind == "O"):
        raise InputError(
            "--lead needs the order of the rows, but their dates have gaps or can be read in two ways. "
            "Give every row a date like 2024-01-31."
        )
    panel = cluster if times is None or times.has_duplicates else None
    rows = pd.DataFrame({"time": np.arange(n_rows) if times is None else times, "unit": panel.values if panel else 0})
    if (repeated := rows.dropna().duplicated()).any():
        raise InputError(
            f"--lead needs one row per date, but {quoted(rows['time'][repeated.idxmax()])} has several. "
            "For a panel, name the column of units with --cluster."
        )
    ordered = rows.assign(position=rows.index).sort_values("time", kind="stable")
    later = ordered.groupby("unit")["position"].shift(-lead).sort_index().fillna(-1).to_numpy(dtype=np.intp)
    order = "in the order of the file" if times is None else "by date"
    within = f", within each {quoted(panel.name)}" if panel else ""
    return later, f"Each row is paired with the response {counted(lead, 'row')} later, {order}{within}."
