"""From a DataModule to what every variable is tested against: for `screen`, and for networks under a user's Trainer."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

from nfs_lightning.runtime.blocks import Share
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.factors.components import Panel
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.factors.diversified import estimate_factors, sharpened
from nfs_lightning.screening.factors.given import Given
from nfs_lightning.screening.families.family import Family
from nfs_lightning.screening.families.family_choice import families_of
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.screening.null.background import Kinship
from nfs_lightning.screening.null.conditioning import Conditioning, Kin, condition, unconditioned
from nfs_lightning.screening.null.trunk import Trunk
from nfs_lightning.screening.scores.higher_order import check_partners
from nfs_lightning.screening.scores.sampling import with_averaged_sandwich
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

SAMPLED_CELLS, FEWEST_SAMPLED = 2**22, 2048
MOST_CHROMOSOMES = 32


def null_models(
    data: DiversifiedFactorDataModule, given: Given, settings: ScreenSettings, learners: Learners
) -> list[Conditioning]:
    """For the mean of the module's target, or for each quantile."""
    require(
        not (learners.fitted_trunk and given.separates_signals),
        "Each variable is tested given all the others, so each needs a trunk of its own: give a network as the trunk, "
        "or set given='factors'.",
    )
    require(not (learners.fitted_trunk and data.design.classes), "Each class needs a trunk: give a network.")
    design = given.design(data.design, data.candidates)
    check_partners(design, settings)
    if settings.stepwise:
        design = with_sharpened_factors(design, data)
    trunk = learners.fitted_trunk.on(data) if learners.fitted_trunk else learners.neural_trunk(settings)
    background = background_of(data, settings)
    return [
        null_model(design, family, settings, trunk, data.sample, background) for family in families_of(design, settings)
    ]


def null_model(
    design: Design,
    family: Family,
    settings: ScreenSettings,
    trunk: Trunk,
    sample: Tensor | None = None,
    background: Kin | None = None,
) -> Conditioning:
    """The trunk and the model of the noise, checked on a `sample` (·, n) of the columns or else on stand-ins."""
    if not settings.trunk:
        return unconditioned(design, family, settings.seed)
    conditioning = condition(design, family, trunk, settings.serial, background, settings.seed)
    return with_averaged_sandwich(conditioning, design.inputs[:0] if sample is None else sample, settings.block_size)


def with_sharpened_factors(design: Design, data: DiversifiedFactorDataModule) -> Design:
    """Even among many columns the factors' error shows, once a signal has taken nearly all of the noise away."""
    if data.sharpens:
        return design
    factors = replace(data.factors, values=design.inputs[: design.evident].T)
    return replace(design, sharpened=sharpened(factors, _panel(data)).values.T)


def _panel(data: DiversifiedFactorDataModule) -> Panel:
    """The tested rows, for this process alone."""
    return Panel(data.candidates, Share(data.share.device))


def _folds(data: DiversifiedFactorDataModule) -> np.ndarray:
    """Each column's fold: its chromosome, where several are known. Very many, as scaffolds are, share folds."""
    annotations = data.candidates.annotations
    if annotations is None or "chromosome" not in annotations or annotations["chromosome"].nunique() < 2:
        folds = estimate_factors(_panel(data)).folds if data.factors.folds is None else data.factors.folds
        assert folds is not None
        return folds
    return pd.factorize(annotations["chromosome"], use_na_sentinel=False)[0] % MOST_CHROMOSOMES


def background_of(data: DiversifiedFactorDataModule, settings: ScreenSettings) -> Kin | None:
    """With no factors the user asks for plain associations, so a background is looked for only if it is forced."""
    always = settings.background == "always"
    is_plain = data.has_plain_rows and settings.serial != "always"
    require(not (always and data.unwanted_only), "A background would take the response's own effect on the columns.")
    require(is_plain or not always, "A background cannot go with clusters, fixed effects, weights or serial='always'.")
    if settings.background == "never" or not (always or (data.allows_background and data.design.n_factors)):
        return None
    places = data.factors.representative(max(SAMPLED_CELLS // len(data.rows), FEWEST_SAMPLED))
    kinship = partial(data.shared, "kinship", lambda: Kinship.of(_panel(data), _folds(data)))
    return Kin(None if always else data.candidates.take_columns(np.sort(places)), kinship)
