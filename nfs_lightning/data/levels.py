"""Tell the covariates that are sets of levels from those that are measurements."""

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Variable
from nfs_lightning.data.dataset import MOST_LEVELS, Roles
from nfs_lightning.data.ids import CODE_NAME, ID_NAME, RowLabels, is_named
from nfs_lightning.data.phrases import listed


def with_levels_absorbed(roles: Roles, rows: RowLabels) -> tuple[Roles, tuple[str, ...]]:
    """`roles` with the covariates that label rows among the fixed effects, and notes on those and on doubtful ones."""
    covariates, absorbed, moved, doubtful = [], list(roles.absorbed), [], []
    for covariate in roles.covariates:
        if any(_same_values(covariate, effect) for effect in absorbed):
            continue
        if _needs_absorbing(covariate) and _is_label(covariate, roles, rows):
            absorbed.append(covariate)
            moved.append(covariate.name)
            continue
        covariates.append(covariate)
        if _needs_absorbing(covariate) and _looks_like_a_code(covariate):
            doubtful.append(covariate.name)

    notes = []
    if moved:
        notes.append(f"Taken as sets of levels, not as numbers, because they label the rows: {listed(moved)}.")
    if doubtful:
        notes.append(
            f"Taken as numbers, with a straight line each: {listed(doubtful)}. If they are labels, use absorb."
        )
    return roles._replace(covariates=covariates, absorbed=absorbed), tuple(notes)


def _needs_absorbing(covariate: Variable) -> bool:
    """Whether its values repeat, and are more than one line or a few indicators can fit."""
    count = pd.Series(covariate.values).nunique()
    return (MOST_LEVELS if covariate.kind == "words" else 2) < count <= len(covariate.values) / 2


def _is_label(covariate: Variable, roles: Roles, rows: RowLabels) -> bool:
    in_panel = rows.unit is not None and (_same_values(covariate, rows.unit) or covariate.name in rows.time_names)
    is_cluster = any(_same_values(covariate, cluster) for cluster in roles.clusters)
    return in_panel or is_cluster or (is_named(covariate.name, ID_NAME) and _is_whole(covariate))


def _looks_like_a_code(covariate: Variable) -> bool:
    return covariate.kind == "numbers" and _is_whole(covariate) and is_named(covariate.name, CODE_NAME)


def _is_whole(variable: Variable) -> bool:
    return not (variable.values % 1 > 0).any()


def _same_values(first: Variable, second: Variable) -> bool:
    return np.array_equal(first.values, second.values, equal_nan=True)
