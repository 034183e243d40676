"""Size and power of the plain screen."""

from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml

import nfs_lightning as nfs
from nfs_lightning.data.simulators import EFFECTS, KINDS, SCENARIOS
from nfs_lightning.inference.multiplicity import harmonic_combination
from studies.scoring import Plan, Row, power_at, size_ratio

P_COLUMNS = ["p_value", "p_fixed", "p_sup", "p_square"]
PAPER = Path(__file__).parents[2] / "configs" / "paper.yaml"


def size(plan: Plan) -> Iterator[Row]:
    """Rejections of true nulls as a multiple of the level: at 0.05, then at 0.001."""
    cases = [(scenario, 500) for scenario in SCENARIOS] + [("gaussian", 60), ("gaussian", 100), ("gaussian", 2000)]
    everything = []
    for number, (scenario, n) in enumerate(cases):
        seeds = [seed + 500 * number for seed in plan.seeds(8)]  # the cases are pooled, so they must share no draws
        tables = _null_tables(seeds, n, 2000, scenario)
        everything += [table["p_value"].to_numpy() for table in tables]
        if scenario != "mixed":
            yield _size_row(f"{scenario}, n = {n}", tables)
        for place, kind in enumerate(KINDS if scenario == "mixed" else ()):
            yield _size_row(f"mixed: {kind}", [table[place :: len(KINDS)] for table in tables])
    yield _size_row("deep heads", _null_tables(plan.seeds(3), 500, 2000, "heteroskedastic", head="deep"))
    yield _size_row(
        "paper.yaml", _null_tables(plan.seeds(2), 500, 500, "gaussian", **yaml.safe_load(PAPER.read_text()))
    )
    far_tail = " / ".join(str(size_ratio(everything, level)) for level in (1e-4, 1e-5))
    yield {"case": "solved rows together, at 0.0001 / 0.00001", "nulls": 2000 * len(everything), "p_value": far_tail}
    for count in (100, 2000):
        combined = list(map(harmonic_combination, np.reshape(everything, (-1, count))))
        yield {"case": f"global p-value of {count} variables", "nulls": len(combined), "p_value": _both([combined])}


def _null_tables(seeds: Iterable[int], n: int, d: int, scenario: Any, **settings: Any) -> list[pd.DataFrame]:
    simulations = (nfs.simulate_factor_data(n, d, scenario=scenario, seed=seed) for seed in seeds)
    return [nfs.screen(data.X, data.y, cluster=data.clusters, **settings).table for data in simulations]


def _size_row(case: str, tables: list[pd.DataFrame]) -> Row:
    rates = {column: _both([table[column] for table in tables]) for column in P_COLUMNS}
    return {"case": case, "nulls": sum(map(len, tables)), **rates}


def _both(nulls: list[Any]) -> str:
    return f"{size_ratio(nulls, 0.05):.2f} / {size_ratio(nulls, 0.001):.1f}"


def far_tails(plan: Plan) -> Iterator[Row]:
    """Rejections among a hundred million null pairs for each kind of variable, against what chance gives.

    The responses are noise, which is normal for half of them and skewed for the others.
    """
    rows, columns, responses, levels = 500, 25_000, 1024, (1e-5, 1e-6, 5e-8)
    for scenario in "gaussian", "genotypes":
        p_values, pairs = [], 0
        for seed in plan.seeds(4):
            x = nfs.simulate_factor_data(rows, columns, scenario=scenario, seed=seed).X
            noise = np.random.default_rng([seed, 1]).standard_normal((rows, responses))
            result = nfs.screen_many(x, np.where(np.arange(responses) % 2, np.exp(noise / 2), noise), threshold=1e-5)
            p_values += result.hits["p_value"].tolist()
            pairs += result.diagnostics["pairs"]
        found = {f"{level:g}": f"{np.sum(np.less(p_values, level))} for {pairs * level:.0f}" for level in levels}
        yield {"variables": scenario, "pairs": pairs, **found}


def power(plan: Plan) -> Iterator[Row]:
    """Power at level 0.005 for each shape of effect, the false discovery rate for 0.1, and the coverage of `effect`."""
    for n, strength, count in (500, 0.25, 60), (2000, 0.14, 30):
        tables, false_rate = [], nfs.FalseDiscoveryRate()
        for seed in plan.seeds(count):
            data = nfs.simulate_factor_data(n, 500, effects=list(EFFECTS), strength=strength, seed=seed)
            tables.append(table := nfs.screen(data.X, data.y).table)
            false_rate.update(torch.tensor(table["selected"].to_numpy()), torch.tensor(table.index.isin(data.active)))
        p_values = np.array([table["p_value"].iloc[: len(EFFECTS)] for table in tables])
        nulls = pd.concat([table.iloc[len(EFFECTS) :] for table in tables])
        yield {
            "n": n,
            "strength": strength,
            "data sets": len(tables),
            **{effect: power_at([column], 0.005) for effect, column in zip(EFFECTS, p_values.T, strict=True)},
            "mean": power_at([p_values], 0.005),
            "FDR": round(float(false_rate.compute()), 3),
            "coverage": round((nulls["effect"].abs() < 1.96 * nulls["effect_se"]).mean(), 3),
        }


def hard_cases(plan: Plan) -> Iterator[Row]:
    """Power where the simplest design fails: curves in the variable as measured, rare causes, and a background."""
    curves = {"effects": ["quadratic", "threshold", "bump", "wave"], "strength": 0.25, "measured": True}
    rare = {"n": 1000, "effects": ["linear"] * 4, "strength": 0.25, "measured": True, "scenario": "mixed"}
    linear = {"effects": ["linear"] * 8, "strength": 0.25}
    cases: list[tuple[str, dict[str, Any], slice, str]] = [
        ("curves in x, half from the factors", curves | {"factor_share": 0.5}, slice(4), "auto"),
        ("curves in x, 80% from the factors", curves | {"factor_share": 0.8}, slice(4), "auto"),
        ("a dozen carriers, called", rare, slice(2, 3), "auto"),
        ("a dozen carriers, imputed", rare, slice(3, 4), "auto"),
    ]
    for scenario, background in product(("relatives", "slow_decay"), ("auto", "never")):
        cases.append((f"{scenario}, background {background}", linear | {"scenario": scenario}, slice(8), background))
    for case, design, counted, background in cases:
        tables, false_rate = [], nfs.FalseDiscoveryRate()
        for seed in plan.seeds(24):
            data = nfs.simulate_factor_data(**{"n": 500, "d": 1000, "seed": seed} | design)
            tables.append(table := nfs.screen(data.X, data.y, background=background, null_draws=2048).table)
            false_rate.update(torch.tensor(table["selected"].to_numpy()), torch.tensor(table.index.isin(data.active)))
        yield {
            "case": case,
            **{
                f"power of {name}": power_at([table[name].iloc[counted] for table in tables], 0.005)
                for name in ("p_value", "p_sup")
            },
            "size": _both([table["p_value"].iloc[len(data.active) :] for table in tables]),
            "FDR": round(float(false_rate.compute()), 2),
        }
