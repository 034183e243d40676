"""What is known about each column, such as its place on the genome, and the filters that leave columns out."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from nfs_lightning.data.dates import as_text
from nfs_lightning.data.ids import is_named, labels_in
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.data.table import Table, require_unique
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

SPELLINGS = {"chromosome": r"#?chr(om(osome)?)?", "position": r"pos(ition)?|bp"}


def as_descriptions(about: Table, key: int | None = None) -> pd.DataFrame:
    """The columns of `about` but the one at `key`, as numbers or plain text. Chromosomes are always text."""
    positions = np.delete(np.arange(len(about.names)), [] if key is None else [key])
    require_unique(about.names, positions)
    frame = pd.DataFrame(
        {about.names[at]: _plain_column(about, at) for at in positions.tolist()}, index=range(about.n_rows)
    )
    for name, pattern in SPELLINGS.items():
        if name not in frame and (spelt := [column for column in frame if is_named(column, pattern)]):
            frame = frame.rename(columns={spelt[0]: name})
    if "chromosome" in frame:
        frame["chromosome"] = frame["chromosome"].map(lambda code: str(code).removesuffix(".0"), na_action="ignore")
    return frame


def with_descriptions(table: Table, about: Table) -> Table:
    """`table` with the row of `about` that names each of its columns. These add to or replace those that it has."""
    for variable in about.interpreted.values():
        require(not (variable.fault and is_named(variable.name, SPELLINGS["position"])), str(variable.fault))
    names = as_text(table.names)
    key, labels = _find_names(about, names)
    frame = as_descriptions(about, key).set_axis(labels)[labels.isin(names)]
    frame = frame[~pd.util.hash_pandas_object(frame).duplicated()]  # a row that only repeats another is no conflict
    repeated = frame.index[frame.index.duplicated()].unique()
    require(repeated.empty, f"The annotations have several different rows for {listed(repeated)}. Keep one for each.")

    note = f"The annotations describe {len(frame):,} of the {counted(len(names), 'column')}."
    added = frame.reindex(names).set_axis(table.names)
    own = [] if table.descriptions is None else [table.descriptions.drop(columns=added.columns, errors="ignore")]
    return replace(table, descriptions=pd.concat([*own, added], axis=1)).noting(note)


def descriptions_at(table: Table, positions: np.ndarray) -> pd.DataFrame | None:
    """Those of the columns at `positions`, as integers where they are whole numbers without gaps."""
    if table.descriptions is None:
        return None
    frame = table.descriptions.iloc[positions]
    numbers = frame.select_dtypes(float)
    are_integers = ((numbers == numbers.round()) & (numbers.abs() < 2**53)).all()
    return frame.astype(dict.fromkeys(numbers.columns[are_integers], np.int64))


def filtered_columns(table: Table, settings: ReadingSettings, spared: Collection[int]) -> tuple[set[int], list[str]]:
    """The positions, other than `spared`, that `min_maf` and `max_missing` leave out, and notes that count them."""
    failures = {}
    if settings.min_maf > 0:
        frequency = None if table.descriptions is None else table.descriptions.get("frequency")
        if frequency is None or frequency.dtype.kind not in "iuf":
            raise InputError("min_maf needs a genotype file, or annotations with numbers in a column named frequency.")
        minor = np.minimum(frequency, 1 - frequency).round(12)  # 1 − 0.9 is just below 0.1
        failures[f"a minor allele frequency below {settings.min_maf:g}"] = minor < settings.min_maf
    if settings.max_missing < 1:
        missing = np.concatenate([np.isnan(block).mean(axis=0) for block in table.blocks()])
        failures[f"gaps in more than {100 * settings.max_missing:g}% of the rows"] = missing > settings.max_missing

    filtered: set[int] = set()
    notes = []
    for reason, fails in failures.items():
        positions = set(np.flatnonzero(fails).tolist()).difference(spared, filtered)
        notes.append(f"Left out {counted(len(positions), 'column')} with {reason}.")
        filtered |= positions
    return filtered, notes


def _find_names(about: Table, names: pd.Index) -> tuple[int | None, pd.Index]:
    """The column of `about` that holds most of `names`, or None for its index, and the labels in it."""
    keys: dict[int | None, pd.Index] = {}
    if about.index is not None or about.n_rows == len(names):
        keys[None] = as_text(pd.RangeIndex(about.n_rows) if about.index is None else about.index)
    if not names.equals(as_text(pd.RangeIndex(len(names)))):  # any column of small numbers would seem to name these
        keys |= {position: as_text(labels_in(about, position)) for position in range(len(about.names))}
    found = {key: names.isin(labels).sum() for key, labels in keys.items()}
    require(
        any(found.values()),
        f"The annotations need an index or a column with the variables' names, such as {listed(names)}. "
        f"For variables without names, they need a row for each of the {len(names):,}.",
    )
    best = max(found, key=found.__getitem__)
    return best, keys[best]


def _plain_column(about: Table, position: int) -> np.ndarray:
    variable = about.variable(position)
    return variable.values if variable.kind == "numbers" else about.notation.words(about.cells(position)).to_numpy()
