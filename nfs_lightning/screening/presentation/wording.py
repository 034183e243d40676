"""All the wording that depends on the family of the response."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nfs_lightning.screening.model import ScreenModel


class Wording(NamedTuple):
    aim: str
    """What a variable is tested for changing."""
    outcome: str
    """What an effect is a change in."""
    variation: str
    """What the conditioning set explains a share of."""
    fit: str
    """How the null model is fitted."""
    noise: str
    """Where the variance and the tail of a score come from, for independent rows."""
    ratio: str = ""
    """What a slope is, unless it is a change in the outcome too."""

    def outcome_in(self, row: Mapping[Any, Any]) -> str:
        """What the effect in this row of the table is a change in."""
        return f"P({row['class']})" if self.outcome == OF_CLASSES["outcome"] else self.outcome


WORDINGS = {
    "mean": Wording(
        "the mean of {target}",
        "{target}",
        "the variance of {target}",
        "least squares",
        "a model of each row’s variance, and a saddlepoint tail from the residuals",
    ),
    "binary": Wording(
        "the chance that {target} is {higher}",
        "P({target} = {higher})",
        "the variance of {target}",
        "logistic regression",
        "the variance and the saddlepoint tail of each row’s Bernoulli law",
        "a log odds ratio",
    ),
    "survival": Wording(
        "the hazard of the event",
        "the log hazard",
        "the variance of the martingale residuals of {target}",
        "Cox regression, with Efron’s rule for ties",
        "a model of each row’s variance, and a saddlepoint tail from the martingale residuals",
        "a log hazard ratio",
    ),
    "quantile": Wording(
        "quantile {levels} of {target}",
        "{target}",
        "the misfit at quantile {levels} of {target}",
        "smoothed quantile regression",
        "a saddlepoint tail from the scores of the check loss",
    ),
}
"""By the family's `kind`."""
OF_CLASSES = {
    "aim": "the chance of any class of {target}",
    "outcome": "P(class)",
    "variation": "the variance of {target}, on average over its classes,",
}


def wording_of(model: ScreenModel) -> Wording:
    """A model from release 0.1 has no family of its own: it tested the mean or quantiles."""
    quantiles = model.settings.quantile
    kind = model.references[0].conditioning.family.kind if model.references else "quantile" if quantiles else "mean"
    wording, levels = WORDINGS[kind], ", ".join(f"{level:g}" for level in quantiles)
    if model.design.classes:
        wording = wording._replace(**OF_CLASSES, fit=f"{wording.fit} of each class against the rest")
    higher = f"{float(model.design.response.max()):g}"
    return Wording(*(phrase.format(target=model.target, levels=levels, higher=higher) for phrase in wording))
