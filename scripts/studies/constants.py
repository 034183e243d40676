"""How little the screen's size and power depend on its constants: each is halved and doubled, on the same data."""

from collections.abc import Iterator
from importlib import import_module
from unittest.mock import patch

import numpy as np

import nfs_lightning as nfs
from nfs_lightning.data.simulators import EFFECTS
from studies.scoring import Plan, Row, power_at, size_ratio

CONSTANTS = {
    "screening.factors.factor_count": ["CLUMP"],
    "screening.factors.diversified": ["SPARE_FACTORS", "FEW_FACTORS", "MOST_PRECISION"],
    "screening.basis.design": ["UNITS_PER_TERM"],
    "screening.learning.trunk_net": ["WIDTH", "LEARNING_RATE", "WEIGHT_DECAY"],
    "screening.null.trunk": ["SPARE_FACTOR_WEIGHT"],
    "screening.null.conditioning": ["CLEAR_TRUNK", "CLEAR_BACKGROUND"],
    "screening.null.variance": ["WIDEST"],
    "screening.null.noise": ["CLEAR", "CAPPED_SQUARE", "HARMLESS"],
    "screening.scores.score_test": ["NOTABLE"],
    "screening.scores.omnibus": ["HALF_UNITS", "RANK_SHARE"],
    "screening.paper.heads": ["SHRINKAGE"],
    "screening.null.background": ["MOST_COMPONENTS", "NEARBY", "PRIOR_TERMS"],
    "screening.families.linked_families": ["LOG_RATIO_PRIOR"],
    "inference.tails": ["BLUR"],
    "inference.dependence": ["SPELL"],
}
SCENARIOS = ("gaussian", "skewed", "heteroskedastic", "mixed", "rare_binary", "slow_decay", "relatives", "serial")


def sensitivity(plan: Plan) -> Iterator[Row]:
    """Each cell is the size at 0.05 as a multiple of the level, and the power at 0.005, over all the scenarios."""
    simulations = [
        nfs.simulate_factor_data(400, 500, effects=list(EFFECTS), strength=0.35, scenario=scenario, seed=seed + place)
        for place, scenario in enumerate(SCENARIOS)
        for seed in plan.seeds(1)
    ]

    def figures() -> str:
        p_values = np.array([nfs.screen(data.X, data.y, null_draws=512).table["p_value"] for data in simulations])
        active, nulls = np.split(p_values, [len(EFFECTS)], axis=1)
        return f"{size_ratio(nulls, 0.05):.2f} / {power_at(active, 0.005):.2f}"

    yield {"constant": "all as they are", "value": "", "halved": figures(), "doubled": ""}
    for home, names in CONSTANTS.items():
        module = import_module(f"nfs_lightning.{home}")
        for name in names:
            row: Row = {"constant": f"`{home.rpartition('.')[2]}.{name}`", "value": (value := getattr(module, name))}
            for column, factor in ("halved", 0.5), ("doubled", 2):
                with patch.object(module, name, type(value)(value * factor)):
                    row[column] = figures()
            yield row
