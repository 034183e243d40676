"""Testing variables one at a time: which probes run, how the reference is tuned and calibrated, and the table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import read_block
from nfs_lightning.screening.autoregression import are_random_walks, is_serial
from nfs_lightning.screening.bandwidth import cross_validate_bandwidth
from nfs_lightning.screening.calibration import normal_p_values, pooled_p_values
from nfs_lightning.screening.conditioning import MOST_FACTOR_MODIFIERS
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.higher_order import curvature_probe, interaction_probe
from nfs_lightning.screening.probes import SHAPES, DerivativeProbe, Measures, OmnibusProbe, Probe
from nfs_lightning.screening.reference import Pools, Reference, Subjects, calibrate, sorted_pools
from nfs_lightning.screening.variables import STATUSES
from nfs_lightning.settings.declaration import did_you_mean, require
from nfs_lightning.settings.screen import ScreenSettings

SUP_WEIGHT = 0.25
"""The weight of a deep head's sup statistic in the omnibus."""
TUNING_CELLS, TUNING_VARIABLES = 2**20, 8


def omnibus_probes(reference: Reference, columns: Columns, subjects: Subjects) -> list[Probe]:
    return [OmnibusProbe(reference.variables(columns, np.ravel(subjects)), reference.noise)]


def all_probes(reference: Reference, columns: Columns, subjects: Subjects) -> list[Probe]:
    """The omnibus, the paper's statistics, and the higher-order tests that the settings ask for."""
    settings, noise, bandwidth = reference.settings, reference.noise, reference.bandwidth
    variables = reference.variables(columns, np.ravel(subjects))
    probes: list[Probe] = [OmnibusProbe(variables, noise), DerivativeProbe(variables, noise, *reference.nets)]
    if settings.curvature:
        probes.append(curvature_probe(variables, noise, bandwidth))
    if settings.interact_with:
        probes.append(interaction_probe(variables, noise, bandwidth, _partners(reference.design, settings)))
    return probes


def check_partners(design: Design, settings: ScreenSettings) -> None:
    for name in settings.interact_with:
        require(
            _partner_places(design, name),
            f"Cannot test interaction with {name!r}: it is not a factor in use, nor named in condition_on."
            + did_you_mean(name, design.names),
        )


def _partner_places(design: Design, name: str) -> list[int]:
    if name == "factors":
        return list(range(min(max(design.evident, 1), design.n_factors, MOST_FACTOR_MODIFIERS)))
    return [place for place, known in enumerate(design.names) if known == name or known.startswith(f"{name}=")]


def _partners(design: Design, settings: ScreenSettings) -> Tensor:
    """The inputs (q, n) named by `interact_with`. A row of zeros stands for a variable that is its own partner."""
    places = sorted({place for name in settings.interact_with for place in _partner_places(design, name)})
    return (design.inputs[places] if places else torch.zeros_like(design.response)[None]).clamp(-5, 5).float()


def is_time_series(design: Design, settings: ScreenSettings, columns: Columns, sample: np.ndarray) -> bool:
    if design.clusters is not None or settings.serial != "auto":
        return design.clusters is None and settings.serial == "always"
    values = read_block(columns, _thinned(sample, design), design.response.device).values
    require(
        not are_random_walks(values, design),
        "The response and most variables wander like random walks, which gives spurious findings: screen their "
        "differences or growth rates, or set serial to always to go on regardless.",
    )
    return is_serial(values, design)


def _thinned(sample: np.ndarray, design: Design) -> np.ndarray:
    return sample[:: max(1, len(sample) * len(design.response) // TUNING_CELLS)]


def calibrated_reference(
    design: Design, settings: ScreenSettings, quantile: float | None, columns: Columns, sample: np.ndarray
) -> Reference:
    """Fit the trunk, then choose the bandwidth and fill the pools on a `sample` of columns."""
    reference = Reference.fit(design, settings, quantile)
    if settings.bandwidth == "cv":
        spread = _thinned(sample, design)
        evidence = reference.measure(omnibus_probes, columns, spread[:, None])["p_value"].nan_to_num()
        strongest = spread[evidence.argsort(descending=True)[:TUNING_VARIABLES].numpy()]
        variables = reference.without(columns.names[strongest]).variables(columns, strongest)
        reference = replace(reference, bandwidth=cross_validate_bandwidth(variables))
    else:
        reference.bandwidth = settings.bandwidth
    if settings.calibration == "pooled":
        nulls = reference.simulate(all_probes, columns, sample[:, None], null_draws(settings, design))
        reference.pools = sorted_pools(_with_deep_evidence(nulls, sorted_pools(nulls), settings))
    return reference


def null_draws(settings: ScreenSettings, design: Design, head: str | None = None) -> int:
    """Fewer draws where each is dear: deep heads, and many rows."""
    if settings.null_draws != "auto":
        return settings.null_draws
    return 2048 if (head or settings.head) == "deep" else int(np.clip(2**24 // len(design.response), 2048, 8192))


def _with_deep_evidence(measures: Measures, pools: Pools, settings: ScreenSettings) -> Measures:
    """A deep head can see shapes that the score tests cannot, so its sup statistic joins the omnibus."""
    if settings.head != "deep":
        return measures
    p_sup = torch.from_numpy(pooled_p_values(measures["p_sup"].numpy(), pools["p_sup"].numpy()))
    evidence = torch.logaddexp(measures["p_value"] + np.log(1 - SUP_WEIGHT), np.log(SUP_WEIGHT) - p_sup.log())
    return measures | {"p_value": evidence}


def variable_table(reference: Reference, measures: Measures) -> pd.DataFrame:
    """The calibrated results of `all_probes`, one row per variable."""
    if reference.settings.calibration == "asymptotic":
        normal = {name: normal_p_values(measures[name].numpy()) for name in ("p_fixed", "p_sup", "p_square")}
        table = calibrate(measures, {}).assign(**normal, p_value=normal["p_sup"])
    else:
        table = calibrate(_with_deep_evidence(measures, reference.pools, reference.settings), reference.pools)
    table["status"] = np.array(STATUSES, dtype=object)[table["status"]]
    table["shape"] = np.where(table["status"] == "ok", np.array(SHAPES, dtype=object)[table["shape"]], None)
    return table
