"""What a selection did, in paragraphs for the methods section of a paper."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

from nfs_lightning.data.phrases import counted, quoted

if TYPE_CHECKING:
    from nfs_lightning.selection.select_result import SelectResult

SEARCHES = {
    "sequential": "A sequential search, in which variables enter, compete and leave,",
    "vanilla": "One walk down the ranking",
}


def methods_text(result: "SelectResult") -> str:
    """The notes say how the data were read, transformed, lagged and weighted, and what raised the threshold."""
    facts = result.diagnostics
    opening = (
        f"We selected among {counted(int(facts['candidates']), 'variable')} on {counted(int(facts['rows']), 'row')} by "
        "screening and then selecting (Jiang, Liang and Wang, Statistics and Computing 34:112), as extended in "
        f"nfs-lightning {version('nfs-lightning')}."
    )
    return "\n\n".join(filter(None, map(" ".join, ([opening, *_search(result)], _checks(result), result.notes))))


def _search(result: "SelectResult") -> Iterator[str]:
    settings, facts = result.settings, result.diagnostics
    yield (
        f"Variables were ranked by ridge regression for {result.aim}, with the check loss smoothed by a "
        f"{settings.kernel} kernel (penalty {facts['penalty']:.3g}, bandwidth {facts['bandwidth']:.3g})."
    )
    if result.covariates:
        yield f"Every model held {', '.join(quoted(covariate.name) for covariate in result.covariates)}."
    source = (
        f"set for a chance of {settings.alpha:g} of selecting any variable that does not matter"
        if settings.threshold_constant is None
        else f"of the paper’s form, with the constant {settings.threshold_constant:g}"
    )
    yield (
        f"{SEARCHES[settings.procedure]} kept those whose likelihood statistic passed a threshold {source} "
        f"({facts['threshold']:.3g} for a typical further variable)."
    )
    if len(settings.quantiles) > 1:
        yield "Each quantile had its own search, and the model holds every variable that any of them chose."
    yield "The coefficients were then refitted without the penalty."


def _checks(result: "SelectResult") -> Iterator[str]:
    settings = result.settings
    if settings.subsamples:
        yield (
            f"Stability was measured by repeating the selection on {counted(settings.subsamples, 'subsample')} of "
            f"{settings.subsample_share:.0%} of the rows."
        )
    if settings.splits:
        yield (
            f"The {100 * settings.confidence:g}% intervals span a sandwich interval and one from the held-out halves "
            f"of {counted(settings.splits, 'split')} of the rows, which also gave the held-out loss."
        )
