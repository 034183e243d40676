"""A screen's result in sentences: what explains the response, whether to trust the p-values, and what was assumed."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.screening.explanation import closest_inputs
from nfs_lightning.screening.model import ScreenModel

NAMED_FACTORS, NAMED_VARIABLES = 2, 4
MUCH = 0.25
"""A share of the response's variance that is worth advice, if no variable adds to it."""
FEWEST_JUDGED = 50
TOLERATED_INFLATION = 1.25
"""Chance moves the inflation of d independent tests by 1.9/√d besides, and that of correlated ones by more."""


def explanation(model: ScreenModel, factors: pd.DataFrame, facts: Mapping[str, Any]) -> str:
    if held_fixed(model) == "nothing" or not model.settings.trunk:
        return ""
    what = "the misfit of its quantile" if model.settings.quantile else "its variance"
    sentences = [f"Taken together, {held_fixed(model, 'the variables')} explain {facts['fit_r2']:.0%} of {what}."]
    clear = factors[factors["p_value"] < 0.05 / max(len(factors), 1)].nlargest(NAMED_FACTORS, "share")
    for name, factor in clear.iterrows():
        leading = listed(factor["leading"][:NAMED_VARIABLES])
        sentences.append(
            f"{name} carries {factor['share']:.0%} (p = {factor['p_value']:.1g}), and is led by {leading}."
        )
    if model.given.phrases and facts["fit_r2"] > MUCH:
        sentences.append(f"Most correlated with it are {listed(closest_inputs(model.design)[:NAMED_VARIABLES])}.")
    if not facts["selected"] and facts["fit_r2"] > MUCH and (len(clear) or model.given.phrases):
        sentences.append(model.given.advice)
    return " ".join(sentences)


def calibration(model: ScreenModel, facts: Mapping[str, Any]) -> str:
    if model.settings.calibration == "asymptotic":
        return "The p-values come from the normal limit and are likely to be far too small."
    if facts["tested"] < FEWEST_JUDGED:
        return "The variables are too few to show whether the p-values are calibrated."
    inflation, allowed = facts["inflation"], TOLERATED_INFLATION + 2 * 1.9 / facts["tested"] ** 0.5
    remedies = [
        *[f"a background that holds {facts['background_share']:.0%} of what is left"] * bool(facts["background_share"]),
        *["serial correlation"] * bool(facts["autoregression_order"]),
        *["clusters"] * bool(facts["clusters"]),
    ]
    measured = f"inflation {inflation:.2f}, " + (f"allowing for {remedies[0]}" if remedies else "with no correction")
    if inflation > allowed and facts["background_share"]:
        return (
            f"The p-values are smaller than chance across the board ({measured}). That is expected where very many "
            "variables have small effects; if none should, some structure was missed."
        )
    if inflation > allowed:
        return (
            f"The p-values look too small ({measured}). Either very many variables matter, or some structure was "
            "missed and the error rate does not hold: try more n_factors, covariates or a cluster."
        )
    if inflation < 1 / allowed:
        return f"The p-values look too large ({measured}). Findings stand, but weak effects may be missed."
    return f"The p-values look calibrated ({measured})."


def assumptions(model: ScreenModel, facts: Mapping[str, Any]) -> Iterator[str]:
    yield f"Each variable was tested on {facts['rows']} rows, given {held_fixed(model)}."
    if facts["clusters"]:
        yield f"Rows may depend on each other within each of {facts['clusters']} clusters."
    elif order := facts["autoregression_order"]:
        yield f"Rows are serially correlated: corrected with an autoregression of order {order}."
    elif facts["background_share"]:
        yield "Rows that are alike in many columns are alike in the response: corrected with a background."
    elif model.references or not model.design.serial:
        yield "Rows were taken as independent: no serial correction."


def held_fixed(model: ScreenModel, others: str | None = None) -> str:
    """The conditioning set in words. `others` replaces the phrase for any candidates in it."""
    design = model.design
    covariates = design.names[design.n_factors : design.owners.count(None)]
    parts = [counted(design.n_factors, "factor")] * bool(design.n_factors) + [listed(covariates)] * bool(covariates)
    parts += ["the fixed effects"] * (design.absorbed is not None)
    return " and ".join([*parts, *(others or phrase for phrase in model.given.phrases)]) or "nothing"
