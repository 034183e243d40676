"""What a screen did, in paragraphs for the methods section of a paper."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

from nfs_lightning.data.phrases import counted
from nfs_lightning.screening.presentation.verdict import FEWEST_JUDGED, held_fixed

if TYPE_CHECKING:
    from nfs_lightning.screening.presentation.screen_result import ScreenResult

CORRECTIONS = {"bh": "Benjamini–Hochberg", "by": "Benjamini–Yekutieli", "holm": "Holm"}
HEADS = {"solved": "a network with an exactly solved output layer", "deep": "its own deep network"}


def methods_text(result: "ScreenResult") -> str:
    paragraphs = _data(result), [*_null_model(result), *_rows(result), *_test(result)], _further_tests(result)
    return "\n\n".join(filter(None, map(" ".join, paragraphs)))


def _data(result: "ScreenResult") -> Iterator[str]:
    """The notes say how the data were read, transformed, lagged, weighted and clipped."""
    facts = result.diagnostics
    yield (
        f"We screened {counted(facts['tested'], 'variable')} on {counted(facts['rows'], 'row')} by neural factor "
        f"regression (Fan, Wang and Zhao, arXiv:2408.10825), as extended in nfs-lightning {version('nfs-lightning')}."
    )
    yield from result.model.notes


def _null_model(result: "ScreenResult") -> Iterator[str]:
    settings, wording, held = result.settings, result.wording, held_fixed(result.model, in_full=True)
    given = "" if held == "nothing" else f", given {held}"
    yield f"The null hypothesis for each variable is that it does not change {wording.aim}{given}."
    if result.n_factors:
        counting = "chosen from the variables" if settings.n_factors == "auto" else "set in advance"
        yield f"The factors were estimated by diversified projection, and their number was {counting}."
        if result.model.given.unwanted_only:
            yield "They were told from the response’s own effect on the variables by robust regression (CATE)."
    if settings.trunk and given:
        trunk = "a cross-fitted network" if settings.trunk is True else "a model of our own"
        yield f"The null model was fitted by {wording.fit}, with {trunk} for the nonlinear part."


def _rows(result: "ScreenResult") -> Iterator[str]:
    facts, design = result.diagnostics, result.model.design
    if design.clusters is not None:
        counts = " and, crossing them, ".join(counted(int(way.max()) + 1, "cluster") for way in design.clusters)
        yield f"Variances allowed for dependence within {counts}."
    elif order := facts["autoregression_order"]:
        yield f"Variances were corrected for serial correlation with an autoregression of order {order}."
    elif (share := facts["background_share"]) or result.settings.background == "always":
        is_mapped = "chromosome" in result.table and result.table["chromosome"].nunique() > 1
        fold = "chromosome" if is_mapped else "fold of the columns"
        yield (
            "What lies past the last factor was modelled as a random effect, the background, which held "
            f"{share:.0%} of the remaining variance. It was estimated without each variable’s {fold}."
        )
    elif result.model.references or not design.serial:
        yield "Rows were taken as independent."


def _test(result: "ScreenResult") -> Iterator[str]:
    settings, facts, is_current = result.settings, result.diagnostics, bool(result.model.references)
    yield f"Each variable was fitted by {HEADS.get(settings.head, 'a network of our own')}."
    if settings.calibration == "asymptotic":
        yield "The sup statistic of the smoothed derivative was compared with its normal limit."
    elif not is_current:
        yield "Score tests were combined and compared with those of residuals with flipped signs, as in release 0.1."
    else:
        tests = "Score tests for trends, for curves in the variable and in its own part, and for interactions"
        noise = "" if facts["clusters"] or facts["autoregression_order"] else f", each with {result.wording.noise},"
        across = " So were the quantiles." * (len(settings.quantile) > 1)
        across += " So were the classes." * bool(result.model.design.classes)
        yield f"{tests}{noise} were joined by the Cauchy combination.{across}"
    yield (
        f"Variables were selected at a {settings.error_rate} ({CORRECTIONS[settings.correction]}), and the global "
        f"p-value is the {'calibrated harmonic mean' if is_current else 'Cauchy combination'} of all p-values."
    )
    if facts["tested"] >= FEWEST_JUDGED:
        yield f"Their inflation, measured at the lower quartile, was {facts['inflation']:.2f}."


def _further_tests(result: "ScreenResult") -> Iterator[str]:
    settings, tested, adjusted = result.settings, result.table.count(), "with q-values of their own"
    if settings.stepwise and result.model.given.separates_signals:
        yield "Each finding is an independent signal, as the other variables were held fixed."
    elif settings.stepwise:
        yield (
            "Independent signals were found by holding the strongest finding fixed, retesting and repeating. Given "
            f"the others, each had to pass a Bonferroni bound at the level {settings.fdr:g}."
        )
    if settings.curvature:
        yield f"We also tested {counted(tested['p_curvature'], 'variable')} for curvature, {adjusted}."
    if settings.interact_with:
        some, partners = counted(tested["p_interaction"], "variable"), ", ".join(settings.interact_with)
        yield f"We also tested {some} for interaction with {partners}, {adjusted}."
    if result.groups is not None:
        yield (
            f"We tested {counted(len(result.groups), 'group')} of variables, {adjusted}, by joining a test for many "
            "small effects with the members’ p-values."
        )
    if result.pairs is not None:
        among = f" They include every pair among the top {settings.top_pairs} findings." * bool(settings.top_pairs)
        yield f"We tested {counted(len(result.pairs), 'pair')} of variables for interaction, {adjusted}.{among}"
