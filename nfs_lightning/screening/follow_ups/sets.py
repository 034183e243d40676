"""Testing sets of variables: named groups, the levels of a text variable, and pairs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.errors import InputError
from nfs_lightning.inference.multiplicity import cauchy_combination, harmonic_combination
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.runtime.shared_work import Measures, SharedWork
from nfs_lightning.screening.basis.variables import Variables, is_categorical, level_indicators
from nfs_lightning.screening.reference import Reference
from nfs_lightning.screening.scores import higher_order
from nfs_lightning.screening.scores.score_test import Component, ScoreTest
from nfs_lightning.settings.declaration import did_you_mean, require

MOST_DIRECTIONS, UNITS_PER_DIRECTION = 32, 5
GROUPS_AT_ONCE = 128


def as_groups(groups: Any, X: Any, candidates: pd.Index) -> Mapping[Hashable, Any] | None:
    """`groups`, in any form that `screen` takes for the data `X`, as a mapping from each group to its members."""
    if groups is None:
        return None
    labelled = isinstance(groups, pd.Series) and not groups.index.equals(pd.RangeIndex(len(groups)))
    if labelled or isinstance(groups, Mapping):
        if any(pd.api.types.is_list_like(value) for _, value in groups.items()):
            return {group: each if pd.api.types.is_list_like(each) else [each] for group, each in groups.items()}
        labels = list(groups.items())
    else:
        require(pd.api.types.is_list_like(groups), "groups must be a dict, a Series, or one label for each column.")
        names = candidates if len(groups) == len(candidates) else getattr(X, "columns", candidates)
        require(len(groups) == len(names), f"groups has {len(groups)} labels for {len(candidates)} candidates.")
        labels = list(zip(names, pd.Series(groups), strict=True))
    members = pd.DataFrame(labels, columns=["variable", "group"]).groupby("group", sort=False)["variable"]
    return members.agg(list).to_dict()


def locate_groups(groups: Mapping[Hashable, Iterable[Hashable]], names: pd.Index) -> dict[Hashable, np.ndarray]:
    """Each group's members among `names`. Members that the data lack are left out, as a pathway's often are."""
    as_text = _as_text(names)
    places = {group: as_text.get_indexer(_as_text(members)) for group, members in groups.items()}
    located = {group: np.unique(found[found >= 0]) for group, found in places.items()}
    require(any(map(len, located.values())), "No member of any group is among the candidates: check their names.")
    return located


def locate_pairs(pairs: Sequence[Sequence[Hashable]], columns: Columns) -> np.ndarray:
    """The places (pairs, 2) of each pair's variables."""
    as_text, places = _as_text(columns.names if len(pairs) else ()), []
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


def group_table(
    references: Sequence[Reference],
    columns: Columns,
    groups: Mapping[Hashable, np.ndarray],
    p_values: np.ndarray,
    work: SharedWork,
) -> pd.DataFrame:
    """One p-value per group: its joint test, for many small effects, combined with its members' `p_values`."""
    tested = {group: members[np.isfinite(p_values[members])] for group, members in groups.items()}
    tested = {group: members for group, members in tested.items() if len(members)}
    table = pd.DataFrame(
        index=pd.Index(list(tested), tupleize_cols=False), columns=["p_joint", "p_members"], dtype=float
    )
    if tested:
        table["p_joint"] = joint_p_values(references, columns, list(tested.values()), work.within("groups"))
        table["p_members"] = [harmonic_combination(p_values[members]) for members in tested.values()]
    table.insert(0, "p_value", cauchy_combination(table.to_numpy()))
    table["size"] = [len(members) for members in tested.values()]
    table["best_member"] = [columns.names[members[p_values[members].argmin()]] for members in tested.values()]
    table = table.reindex(pd.Index(list(groups), name="group", tupleize_cols=False))
    return table.assign(size=table["size"].fillna(0).astype(int))


def joint_p_values(
    references: Sequence[Reference], columns: Columns, groups: Sequence[np.ndarray], work: SharedWork
) -> np.ndarray:
    """The joint test of each group's trends. A text variable brings its levels."""

    def test(places: np.ndarray) -> Measures:
        p_values = [[_joint_p_value(each, columns, groups[place]) for each in references] for place in places]
        return {"p_value": torch.from_numpy(cauchy_combination(np.array(p_values)))}

    return work.over("joint", len(groups), GROUPS_AT_ONCE, test)["p_value"].numpy()


def pair_table(references: Sequence[Reference], columns: Columns, pairs: np.ndarray, work: SharedWork) -> pd.DataFrame:
    """One p-value per pair, for an interaction between its two variables."""

    def test(places: np.ndarray) -> Measures:
        values = torch.stack([torch.tensor(columns.read(side).T) for side in pairs[places].T])
        values = values.masked_fill(values.isnan().any(0), torch.nan)
        names, found = columns.names[pairs[places].ravel()], []
        for reference in references:
            first, second = map(reference.testing(names).features_of, values)
            found.append(higher_order.pair(first, second, reference.calibration.bandwidth).cpu())
        return {"p_value": torch.stack(found, 1)}

    p_values = work.over("pairs", len(pairs), max(references[0].block_size // 2, 1), test)["p_value"]
    names = {"first": columns.names[pairs[:, 0]], "second": columns.names[pairs[:, 1]]}
    labels = pd.Index([f"{a} × {b}" for a, b in zip(*names.values(), strict=True)], name="pair")
    return pd.DataFrame({"p_value": cauchy_combination(p_values.numpy()), **names}).set_axis(labels)


def _joint_p_value(reference: Reference, columns: Columns, members: np.ndarray) -> float:
    """Nested tests: of the trends' sum, for many small effects of one sign, and then of their principal components."""
    conditioning, text = (
        reference.testing(columns.names[members]).conditioning,
        is_categorical(columns.take_columns(members)),
    )
    values = [
        torch.tensor(columns.read(members[~text]).T),
        *(level_indicators(columns, each) for each in members[text]),
    ]
    variables = Variables(standardise(torch.cat(values).to(reference.device)), conditioning.projector)
    trends = conditioning.noise.projector.on(variables.observed)(
        variables.trend * (variables.status_codes == 0)[:, None]
    )
    directions = _directions(trends, min(MOST_DIRECTIONS, conditioning.design.n_units // UNITS_PER_DIRECTION))[None]
    if not directions.numel():
        return np.nan
    chain = tuple(range(directions.shape[1]))
    components = [Component(chain[:size], chain, weight) for size, weight in ((1, 0.3), (4, 0.2), (None, 0.5))]
    response = conditioning.noise.background.response(variables, directions)
    return float(ScoreTest(conditioning, directions, response, components).p_values()[0])


def _directions(trends: Tensor, most: int) -> Tensor:
    """Orthogonal features (k, n) that span the sum of `trends` (members, n), unless it cancels, and their leading
    principal components."""
    total = trends.sum(0, keepdim=True)
    total = torch.nn.functional.normalize(total[: int(total.norm() > trends.norm() / (2 * len(trends) ** 0.5))], dim=1)
    _, sizes, rest = torch.linalg.svd(trends - trends @ total.T @ total, full_matrices=False)
    return torch.cat([total, rest[sizes > 1e-3 * trends.shape[1] ** 0.5][:most]]) * trends.shape[1] ** 0.5
