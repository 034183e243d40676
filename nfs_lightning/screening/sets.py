"""Testing sets of variables: named groups, the levels of a text variable, and pairs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.errors import InputError
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime.blocks import split
from nfs_lightning.screening.design import level_indicators
from nfs_lightning.screening.groups import group_directions, group_probe
from nfs_lightning.screening.higher_order import pair_probe
from nfs_lightning.screening.probes import Probe
from nfs_lightning.screening.reference import Prepare, Reference, Subjects, calibrate, sorted_pools
from nfs_lightning.screening.single import null_draws
from nfs_lightning.settings.declaration import did_you_mean, require

SAMPLED_SETS = 64
"""How many sets take turns in a null pool."""


def locate_groups(groups: Mapping[Hashable, Iterable[Hashable]], names: pd.Index) -> dict[Hashable, np.ndarray]:
    """Each group's members among `names`. Members that the data lack are left out, as a pathway's often are."""
    as_text = _as_text(names)
    places = {group: as_text.get_indexer(_as_text(members)) for group, members in groups.items()}
    located = {group: np.unique(found[found >= 0]) for group, found in places.items()}
    require(any(map(len, located.values())), "No member of any group is among the candidates: check their names.")
    return located


def locate_pairs(pairs: Iterable[Sequence[Hashable]], columns: Columns) -> np.ndarray:
    """The places (pairs, 2) of each pair's variables."""
    as_text, places = _as_text(columns.names), []
    for pair in pairs:
        require(not isinstance(pair, str) and len(set(pair)) == len(pair) == 2, f"{pair!r} is not a pair of variables.")
        for name in map(str, pair):
            if name not in as_text:
                raise InputError(f"{name!r} in pairs is not a candidate.{did_you_mean(name, as_text)}")
            places.append(as_text.get_loc(name))
    require(not is_categorical(columns)[places].any(), "A text variable of several levels cannot be in a pair.")
    return np.array(places, dtype=int).reshape(-1, 2)


def _as_text(names: Iterable[Hashable]) -> pd.Index:
    return pd.Index([str(name) for name in names], dtype=object)


def is_categorical(columns: Columns) -> np.ndarray:
    """Whether each column is text of more than two levels, so that its codes are no scale."""
    return columns.names.isin([name for name, levels in columns.levels.items() if len(levels) > 2])


def categorical_p_values(references: Sequence[Reference], columns: Columns, positions: np.ndarray) -> np.ndarray:
    """The joint test of each text variable's levels. Its pool joins the references, for later variables."""
    for reference in references:
        if "p_joint" not in reference.pools:
            reference.pools = reference.pools | _pools(reference, _group_probes, columns, positions[:, None])
    tables = [calibrate(each.measure(_group_probes, columns, positions[:, None]), each.pools) for each in references]
    return cauchy_combination(np.column_stack([table["p_joint"] for table in tables]))


def group_table(
    references: Sequence[Reference], columns: Columns, groups: Mapping[Hashable, np.ndarray], p_values: np.ndarray
) -> pd.DataFrame:
    """One p-value per group: its joint test, for many small effects, combined with its members' `p_values`."""
    tested = {group: members[np.isfinite(p_values[members])] for group, members in groups.items()}
    tested = {group: members for group, members in tested.items() if len(members)}
    table = pd.DataFrame(
        index=pd.Index(list(tested), tupleize_cols=False), columns=["p_joint", "p_members"], dtype=float
    )
    if tested:
        joint = [_run(reference, _group_probes, columns, list(tested.values()))["p_joint"] for reference in references]
        table["p_joint"] = cauchy_combination(np.column_stack(joint))
        table["p_members"] = [float(cauchy_combination(p_values[members])) for members in tested.values()]
    table.insert(0, "p_value", cauchy_combination(table.to_numpy()))
    table["size"] = [len(members) for members in tested.values()]
    table["best_member"] = [columns.names[members[p_values[members].argmin()]] for members in tested.values()]
    table = table.reindex(pd.Index(list(groups), name="group", tupleize_cols=False))
    return table.assign(size=table["size"].fillna(0).astype(int))


def pair_table(reference: Reference, columns: Columns, pairs: np.ndarray) -> pd.DataFrame:
    """One p-value per pair, for an interaction between its two variables."""
    first, second = columns.names[pairs[:, 0]], columns.names[pairs[:, 1]]
    labels = pd.Index([f"{a} × {b}" for a, b in zip(first, second, strict=True)], name="pair")
    return _run(reference, _pair_probes, columns, pairs).assign(first=first, second=second).set_axis(labels)


def _run(reference: Reference, prepare: Prepare, columns: Columns, sets: Subjects) -> pd.DataFrame:
    return calibrate(reference.measure(prepare, columns, sets), _pools(reference, prepare, columns, sets))


def _pools(reference: Reference, prepare: Prepare, columns: Columns, sets: Subjects) -> dict[str, Tensor]:
    sample = sets[:: -(-len(sets) // SAMPLED_SETS)]
    draws = null_draws(reference.settings, reference.design, head="solved")
    return sorted_pools(reference.simulate(prepare, columns, sample, draws))


def _group_probes(reference: Reference, columns: Columns, groups: Subjects) -> list[Probe]:
    directions = {
        members: group_directions(_trends(reference, columns, np.array(members)), reference.design.n_units)
        for members in set(map(tuple, groups))
    }
    features = torch.stack([directions[tuple(members)] for members in groups])
    return [group_probe(features, reference.conditioning.residual, reference.noise)]


def _trends(reference: Reference, columns: Columns, members: np.ndarray) -> Tensor:
    """The trend feature (·, n) of each numeric member and of each level of a text member."""
    text = is_categorical(columns.take_columns(members))
    blocks = [reference.variables(columns, positions) for positions in split(members[~text], reference.block_size)]
    blocks += [reference.variables_of(level_indicators(columns, position)) for position in members[text]]
    return torch.cat([variables.curves[:, 0] * (variables.status_codes == 0)[:, None] for variables in blocks])


def _pair_probes(reference: Reference, columns: Columns, pairs: Subjects) -> list[Probe]:
    values = torch.stack([torch.tensor(columns.read(side).T) for side in np.asarray(pairs).T])
    first, second = map(reference.variables_of, values.masked_fill(values.isnan().any(0), torch.nan))
    return [pair_probe(first, second, reference.noise, reference.bandwidth)]
