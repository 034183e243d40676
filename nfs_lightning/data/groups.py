"""Read the groups and pairs of variables that are to be tested as wholes."""

from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require


def read_groups(file: str) -> dict[Hashable, list[Hashable]]:
    """Each group's members, from a GMT file or a table with the columns variable and group. Every name stays text."""
    path = Path(file).expanduser()
    require(path.is_file(), f"There is no file of groups at {path}.")
    try:
        if path.suffix.lower() == ".gmt":
            lines = [line.strip().split("\t") for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
            return {cells[0]: [*cells[2:]] for cells in lines}
        table = pd.read_csv(path, sep=None, engine="python", dtype=str, keep_default_na=False, encoding="utf-8-sig")
    except Exception as error:  # the separator's sniffer, the parser and the decoder each have their own
        raise InputError(f"{path} could not be read as a text file of groups: {error}") from error
    table = table.rename(columns=lambda name: name.strip().lower()).fillna("").map(str.strip)
    require({"variable", "group"} <= set(table), f"{path} needs a header with the columns variable and group.")
    return table[table["group"] != ""].groupby("group", sort=False)["variable"].agg(list).to_dict()


def split_pair(text: str, names: pd.Index) -> tuple[str, str]:
    """`a:b` as two names. Where they hold colons themselves, the split is the one that gives known names."""
    splits = [(text[:place], text[place + 1 :]) for place, character in enumerate(text) if character == ":"]
    require(splits, f"{text!r} is not a pair: write --pairs a:b,c:d.")
    return max(splits, key=lambda pair: sum(name in names for name in pair))
