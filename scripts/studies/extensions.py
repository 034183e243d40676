"""Each extension's size under its own null, and its power beside the plain test's on a case made for it."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import nfs_lightning as nfs
from studies.scoring import Plan, Row, power_at, size_ratio

LEVEL = 0.005


def size_and_power(plan: Plan) -> Iterator[Row]:
    for study in quantiles, groups, higher_order, pairs, few_variables, clusters, factor_model:
        yield from study(plan)


def _row(test: str, nulls: list[Any], case: str, found: list[Any], plain: list[Any] | str) -> Row:
    return {
        "test": test,
        "nulls": sum(np.size(each) for each in nulls),
        "size at 0.05": size_ratio(nulls, 0.05),
        "size at 0.001": size_ratio(nulls, 0.001),
        "case": case,
        "power": power_at(found, LEVEL),
        "plain test": plain if isinstance(plain, str) else power_at(plain, LEVEL),
    }


def quantiles(plan: Plan) -> Iterator[Row]:
    for quantile, case in (0.5, "linear effects, Cauchy noise"), (0.9, "effects on the spread alone"):
        ours, plain = [], []
        for seed in plan.seeds(10):
            data, random = nfs.simulate_factor_data(500, 1000, seed=seed), np.random.default_rng([seed, 1])
            signal = data.own_parts[:, :2].sum(1)
            if quantile == 0.5:
                y = data.y + 0.6 * signal + random.standard_cauchy(500)
            else:
                y = data.y + 2 * np.exp(0.4 * signal) * random.standard_normal(500)
            ours.append(nfs.screen(data.X, y, quantile=quantile).table["p_value"].to_numpy())
            plain.append(nfs.screen(data.X, y).table["p_value"].iloc[:2])
        yield _row(f"quantile {quantile}", [p[2:] for p in ours], case, [p[:2] for p in ours], plain)


def groups(plan: Plan) -> Iterator[Row]:
    nulls, found, plain = [], [], []
    for seed in plan.seeds(16):
        data, random = nfs.simulate_factor_data(500, 1000, seed=seed), np.random.default_rng([seed, 1])
        y = data.y + 0.07 * data.own_parts[:, :20].sum(1)
        sets = {k: random.choice(data.X.columns[20:], random.integers(2, 30), replace=False) for k in range(1, 400)}
        result = nfs.screen(data.X, y, groups={0: data.X.columns[:20], **sets})
        nulls.append(result.groups["p_value"].iloc[1:])
        found.append(result.groups["p_value"].iloc[0])
        plain.append(20 * result.table["p_value"].iloc[:20].min())
    yield _row("groups", nulls, "20 small effects; plain is Bonferroni", found, plain)


def higher_order(plan: Plan) -> Iterator[Row]:
    """The nulls are variables with real main effects: the active ones, and their neighbours."""
    effects, tables = ["linear", "linear", "quadratic", "saturating", "bump", "interaction"], []
    for seed in plan.seeds(50):
        data = nfs.simulate_factor_data(500, 400, effects=effects, strength=0.3, neighbours=8, seed=seed)
        tables.append(nfs.screen(data.X, data.y, curvature=True, interact_with="factors").table)
    table = pd.concat(tables)
    for test, null, active in (
        ("curvature", "linear", "quadratic_2"),
        ("interaction", "linear|quad|sat|bump", "interaction_5"),
    ):
        p_values = table[f"p_{test}"]
        nulls = [p_values[table.index.str.contains(null)]]
        yield _row(test, nulls, active[:-2], [p_values[active]], [table["p_value"][active]])


def pairs(plan: Plan) -> Iterator[Row]:
    """The nulls are pairs with real main effects. Two neighbours of one curved signal do interact, and are left out."""
    additive = np.array([(a, b) for a, b in combinations(range(24), 2) if a < 4 or a % 4 != b % 4])
    nulls, found, plain = [], [], []
    for seed in plan.seeds(16):
        effects = ["linear", "quadratic", "saturating", "bump"]
        data = nfs.simulate_factor_data(500, 500, effects=effects, strength=0.5, neighbours=5, seed=seed)
        y = data.y + 0.35 * data.own_parts[:, -1] * data.own_parts[:, -2]
        result = nfs.screen(
            data.X, y, pairs=[data.X.columns[-2:].tolist(), *data.X.columns.to_numpy()[additive].tolist()]
        )
        nulls.append(result.pairs["p_value"].iloc[1:])
        found.append(result.pairs["p_value"].iloc[0])
        plain.append(result.table["p_value"].iloc[-2:])
    yield _row("pairs", nulls, "a product of two variables", found, plain)


def few_variables(plan: Plan) -> Iterator[Row]:
    ours, plain = [], []
    for seed in plan.seeds(40):
        random = np.random.default_rng(seed)
        x = random.standard_normal((500, 12)) + random.standard_normal((500, 1))
        y = np.sin(x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.2 * x[:, 3] + random.standard_normal(500)
        ours.append(nfs.screen(x, y).table["p_value"].to_numpy())
        plain.append(nfs.screen(x, y, given="factors", null_draws=2048).table["p_value"].to_numpy())
    size = size_ratio([p[4:] for p in plain], 0.05)
    factors = f"{power_at([p[:4] for p in plain], LEVEL)}, at size {size}"
    yield _row("few variables", [p[4:] for p in ours], "4 of 12 columns matter", [p[:4] for p in ours], factors)


def clusters(plan: Plan) -> Iterator[Row]:
    ours, plain = [], []
    for seed in plan.seeds(10):
        data = nfs.simulate_factor_data(500, 1000, effects=["linear"] * 3, scenario="clustered", seed=seed)
        ours.append(nfs.screen(data.X, data.y, cluster=data.clusters).table["p_value"].to_numpy())
        plain.append(nfs.screen(data.X, data.y, serial="never", background="never").table["p_value"].to_numpy())
    ignored = f"{power_at([p[:3] for p in plain], LEVEL)}, at size {size_ratio([p[3:] for p in plain], 0.05)}"
    yield _row("clusters", [p[3:] for p in ours], "100 clusters of 5", [p[:3] for p in ours], ignored)


def factor_model(plan: Plan) -> Iterator[Row]:
    def screen(seed: int, effects: list[str]) -> nfs.ScreenResult:
        data = nfs.simulate_factor_data(300, 100, effects=effects, strength=0.3, seed=seed)
        return nfs.screen(data.X, data.y)

    results = [screen(seed, ["linear"] * 6) for seed in plan.seeds(30)]
    bonferroni = [100 * result.table["p_value"].min() for result in results]
    nulls = [screen(seed, []).p_global for seed in plan.seeds(200)]
    yield _row(
        "global", nulls, "6 of 100 matter; plain is Bonferroni", [result.p_global for result in results], bonferroni
    )


def stepwise(plan: Plan) -> Iterator[Row]:
    """Three signals, each with ten neighbours that are correlated with it at 0.7."""
    right, hits = [], []
    for seed in plan.seeds(40):
        effects = ["linear", "quadratic", "saturating"]
        data = nfs.simulate_factor_data(500, 500, effects=effects, strength=0.5, neighbours=10, seed=seed)
        table = nfs.screen(data.X, data.y, stepwise=True).table
        right.append(table["independent"].iloc[:3].all() and table["independent"].sum() <= 4)
        hits.append(table["selected"].sum())
    yield {
        "data sets": len(right),
        "mean hits": np.mean(hits).round(1),
        "the three, and at most one more": np.mean(right).round(2),
    }
