"""A screen's result in sentences: whether to trust it, what explains y, what to do next, and what was assumed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.presentation.explanation import closest_inputs, explained
from nfs_lightning.screening.presentation.wording import wording_of

NAMED_FACTORS, NAMED_VARIABLES = 2, 4
MUCH = 0.25
"""A share of the response's variance that is worth advice, if no variable adds to it."""
FEWEST_JUDGED = 50
TOLERATED_INFLATION = 1.25
"""Chance moves the inflation of d independent tests by 1.9/√d besides, and that of correlated ones by more."""


class Verdict(NamedTuple):
    text: str
    remedy: str = ""
    """What to try, if the error rate is in doubt."""


def explanation(model: ScreenModel, factors: pd.DataFrame) -> str:
    if held_fixed(model) == "nothing" or not model.settings.trunk:
        return ""
    held, variation = held_fixed(model, "the variables"), wording_of(model).variation
    whole = explained(model, factors)
    sentences = [f"{whole:.0%} of {variation} is explained by {held}."]
    clear = _clear(factors).nlargest(NAMED_FACTORS, "share")
    for name, factor in clear.iterrows():
        leading = listed(factor["leading"][:NAMED_VARIABLES])
        sentences.append(
            f"{name} carries {factor['share']:.0%} (p = {factor['p_value']:.1g}), and is led by {leading}."
        )
    if model.given.phrases and whole > MUCH:
        closest = listed(closest_inputs(model.design)[:NAMED_VARIABLES])
        sentences.append(f"Most correlated with {model.target} are {closest}.")
    return " ".join(sentences)


def next_step(model: ScreenModel, factors: pd.DataFrame, facts: Mapping[str, Any]) -> str:
    if not facts["tested"]:
        return "No variable could be tested: the status column says why."
    if not facts["selected"] and explained(model, factors) > MUCH and (len(_clear(factors)) or model.given.phrases):
        return model.given.advice
    if remedy := calibration(model, facts).remedy:
        return remedy
    if not facts["selected"] and facts["p_global"] < 0.05:
        return "Some variables seem to matter, though none stands out alone. Test groups of related ones, or add rows."
    if not facts["selected"]:
        return "Small effects may still exist. More rows, or covariates that explain the noise, could show them."
    if facts["selected"] > 1 and not (model.settings.stepwise or model.given.separates_signals):
        return "Correlated variables are found together: run with stepwise to see how many separate signals there are."
    return "Read the effect curves, and confirm the findings on new rows before taking them for causes."


def _clear(factors: pd.DataFrame) -> pd.DataFrame:
    return factors[factors["p_value"] < 0.05 / max(len(factors), 1)]


def calibration(model: ScreenModel, facts: Mapping[str, Any]) -> Verdict:
    if model.settings.calibration == "asymptotic":
        return Verdict(
            "The p-values come from the normal limit and are likely to be far too small.",
            "Run with the default calibration before relying on any finding.",
        )
    if facts["tested"] < FEWEST_JUDGED:
        return Verdict("The variables are too few to show whether the p-values are calibrated.")
    inflation, allowed = facts["inflation"], TOLERATED_INFLATION + 2 * 1.9 / facts["tested"] ** 0.5
    remedies = [
        *[f"a background that holds {facts['background_share']:.0%} of what is left"] * bool(facts["background_share"]),
        *["serial correlation"] * bool(facts["autoregression_order"]),
        *["clusters"] * bool(facts["clusters"]),
    ]
    measured = f"inflation {inflation:.2f}, " + (f"allowing for {remedies[0]}" if remedies else "with no correction")
    if inflation > allowed and model.given.unwanted_only:
        return Verdict(
            f"The p-values are smaller than chance across the board ({measured}). That is expected where the response "
            "moves very many variables; a shuffled response should show none of it."
        )
    if inflation > allowed and facts["background_share"]:
        return Verdict(
            f"The p-values are smaller than chance across the board ({measured}). That is expected where very many "
            "variables have small effects; if none should, some structure was missed.",
            "Unless very many small effects are expected, add covariates or a cluster for what the rows share, and "
            "rely only on findings that remain.",
        )
    if inflation > allowed:
        return Verdict(
            f"The p-values look too small ({measured}). Either very many variables matter, or some structure was "
            "missed and the error rate does not hold.",
            "Try more n_factors, covariates or a cluster, and rely only on findings that remain.",
        )
    if inflation < 1 / allowed:
        return Verdict(f"The p-values look too large ({measured}). That is safe, but effects may be missed.")
    return Verdict(f"The p-values look calibrated ({measured}).")


def assumptions(model: ScreenModel, facts: Mapping[str, Any]) -> Iterator[str]:
    yield f"Each variable was tested on {facts['rows']:,} rows, given {held_fixed(model)}."
    wording = wording_of(model)
    if model.design.classes:
        yield "Effects and slopes are for the class that stands out, against all the others."
    if wording.ratio:
        yield f"An effect is a change in {wording.outcome}, and a slope is {wording.ratio} per unit."
    if facts["clusters"]:
        yield f"Rows may depend on each other within each of {facts['clusters']} clusters."
    elif order := facts["autoregression_order"]:
        yield f"Rows are serially correlated: corrected with an autoregression of order {order}."
    elif facts["background_share"]:
        yield "Rows that are alike in many columns are alike in the response: corrected with a background."
    elif model.references or not model.design.serial:
        yield "Rows were taken as independent: no serial correction."


def held_fixed(model: ScreenModel, others: str | None = None, in_full: bool = False) -> str:
    """The conditioning set in words. `others` replaces the phrase for any candidates in it; `in_full` names all."""
    further = [others or phrase for phrase in model.given.phrases]
    return held_in(model.design, " of unwanted variation" * model.given.unwanted_only, further, in_full)


def held_in(design: Design, of_factors: str = "", further: Sequence[str] = (), in_full: bool = False) -> str:
    """The factors, with words `of_factors`, then the covariates, any fixed effects, and the `further` phrases."""
    covariates = design.names[design.n_factors : design.owners.count(None)]
    named = ", ".join(map(quoted, covariates)) if in_full else listed(covariates)
    parts = [counted(design.n_factors, "factor") + of_factors] * bool(design.n_factors) + [named] * bool(covariates)
    parts += ["the fixed effects"] * (design.absorbed is not None)
    return " and ".join([*parts, *further]) or "nothing"
