"""Read the groups and pairs of variables that are to be tested as wholes."""

from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from nfs_lightning.data.files.formats import naming, reporting_damage
from nfs_lightning.data.phrases import quoted
from nfs_lightning.settings.declaration import require


def read_groups(file: str) -> dict[Hashable, list[Hashable]]:
    """Each group's members, from a GMT file or a table with the columns variable and group. Every name stays text."""
    path = Path(file).expanduser()
    require(path.is_file(), f"There is no file of groups at {path}.")
    with naming(path.name), reporting_damage():
        if path.suffix.lower() == ".gmt":
            return _gene_sets(path.read_text("utf-8-sig").splitlines())
        table = pd.read_csv(
            path, sep=None, engine="python", index_col=False, dtype=str, keep_default_na=False, encoding="utf-8-sig"
        )
    table = table.rename(columns=lambda name: name.strip().lower()).fillna("").map(str.strip)
    require({"variable", "group"} <= set(table), f"{path} needs a header with the columns variable and group.")
    return table[table["group"] != ""].groupby("group", sort=False)["variable"].agg(list).to_dict()


def split_pair(text: str, names: pd.Index) -> tuple[str, str]:
    """`a:b` as two names. Where they hold colons themselves, the split is the one that gives known names."""
    splits = [(text[:place], text[place + 1 :]) for place, character in enumerate(text) if character == ":"]
    require(splits, f"{text!r} is not a pair: write --pairs a:b,c:d.")
    return max(splits, key=lambda pair: sum(name in names for name in pair))


def _gene_sets(lines: list[str]) -> dict[Hashable, list[Hashable]]:
    """A line holds a set's name, a description and the members, with tabs between them."""
    sets: dict[Hashable, list[Hashable]] = {}
    for number, line in enumerate(lines, start=1):
        name, *cells = map(str.strip, line.split("\t"))
        if name or any(cells):
            require(cells, f"Line {number} has no tabs between the set's name, its description and its members.")
            members: list[Hashable] = [*filter(None, cells[1:])]
            same = set(sets.setdefault(name, members)) == set(members)
            require(same, f"Line {number}: the set {quoted(name)} occurs above with other members. Rename one of them.")
    return sets
