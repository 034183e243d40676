"""Tell the covariates that are sets of levels from those that are measurements."""

from nfs_lightning.data.cells import Variable
from nfs_lightning.data.dataset import MOST_LEVELS, Roles
from nfs_lightning.data.ids import CODE_NAME, ID_NAME, RowLabels, is_named
from nfs_lightning.data.phrases import listed


def with_levels_absorbed(roles: Roles, rows: RowLabels) -> Roles:
    """`roles` with the covariates that label rows among the fixed effects, and notes on those and on doubtful ones."""
    covariates, absorbed, moved, doubtful = [], list(roles.absorbed), [], []
    for covariate in roles.covariates:
        if any(map(covariate.has_values_of, absorbed)):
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
    return roles.noting(*notes, covariates=covariates, absorbed=absorbed)


def _needs_absorbing(covariate: Variable) -> bool:
    """Whether its values repeat, and are more than one line or a few indicators can fit."""
    return (MOST_LEVELS if covariate.kind == "words" else 2) < covariate.n_distinct <= len(covariate.values) / 2


def _is_label(covariate: Variable, roles: Roles, rows: RowLabels) -> bool:
    in_panel = rows.unit is not None and (covariate.has_values_of(rows.unit) or covariate.name in rows.time_names)
    is_cluster = any(map(covariate.has_values_of, roles.clusters))
    return in_panel or is_cluster or (is_named(covariate.name, ID_NAME) and covariate.is_whole)


def _looks_like_a_code(covariate: Variable) -> bool:
    return covariate.kind == "numbers" and covariate.is_whole and is_named(covariate.name, CODE_NAME)
