"""How to give single cells to `screen`: as counts or logarithms, and with their donors."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

import nfs_lightning as nfs
from studies.scoring import Plan, Row, size_ratio

CELLS, GENES, CHANGED, FACTORS, DISPERSION = 600, 1000, 30, 4, 0.25
Cases = dict[str, dict[str, object]]
"""For each way of giving the data, the arguments of `screen`."""


def values(plan: Plan) -> Iterator[Row]:
    """The cells of one of two conditions are sequenced 35% deeper."""

    def cases(random: np.random.Generator) -> Cases:
        y = np.arange(CELLS) % 2
        counts = _counts(random, _changes(random, y, 0.4) + np.log(1.35) * y[:, None])
        forms = {"Counts": counts, "`log1p` of counts": np.log1p(counts), "Scaled by the total": _scaled(counts)}
        forms["`log1p` of those"] = logs = np.log1p(_scaled(counts))
        given_total = {"X": logs, "y": y, "condition_on": np.log(counts.sum(1))}
        return {name: {"X": x, "y": y} for name, x in forms.items()} | {"The same, given the log total": given_total}

    return _scored(cases, plan)


def donors(plan: Plan) -> Iterator[Row]:
    """Each gene also varies between donors, with a deviation of 0.3 in log."""

    def of_donors(random: np.random.Generator, donor: np.ndarray, y: np.ndarray, change: float) -> np.ndarray:
        return _counts(random, _changes(random, y, change) + random.normal(0, 0.3, (donor.max() + 1, GENES))[donor])

    def cases(random: np.random.Generator) -> Cases:
        donor, few, state = random.permutation(CELLS) % 24, random.permutation(CELLS) % 8, np.arange(CELLS) % 2
        counts = of_donors(random, donor, donor % 2, 0.8)
        cells = {"X": np.log1p(_scaled(counts)), "y": donor % 2}
        summed = np.log1p(_scaled(pd.DataFrame(counts).groupby(donor).sum().to_numpy()))
        within = {"X": np.log1p(_scaled(of_donors(random, few, state, 0.4))), "y": state, "absorb": few}
        return {
            'The donor\'s response, of 24: `cluster="donor"`': cells | {"cluster": donor},
            "The same, with the counts summed by donor": {"X": summed, "y": np.arange(24) % 2},
            "The same, ignoring the donors: wrong": cells,
            'The cell\'s response, in 8 donors: `absorb="donor"`': within,
        }

    return _scored(cases, plan)


def _changes(random: np.random.Generator, y: np.ndarray, size: float) -> np.ndarray:
    """In log, (cells, genes). The first few genes go up or down with y."""
    return np.outer(y, np.r_[random.choice([-size, size], CHANGED), np.zeros(GENES - CHANGED)])


def _counts(random: np.random.Generator, shifts: np.ndarray) -> np.ndarray:
    """Negative binomial, with a median of about one."""
    common = random.standard_normal((CELLS, FACTORS)) @ random.normal(0, 0.2, (FACTORS, GENES))
    means = np.exp(random.standard_normal(GENES) + random.normal(0, 0.3, (CELLS, 1)) + common + shifts)
    return random.poisson(means * random.gamma(1 / DISPERSION, DISPERSION, means.shape))


def _scaled(counts: np.ndarray) -> np.ndarray:
    return 1e4 * counts / counts.sum(1, keepdims=True)


def _scored(cases: Callable[[np.random.Generator], Cases], plan: Plan) -> Iterator[Row]:
    tables = defaultdict(list)
    for seed in plan.seeds(5):
        for name, arguments in cases(np.random.default_rng(seed)).items():
            tables[name].append(nfs.screen(**arguments, given="confounders", null_draws=512).table)
    for name, found in tables.items():
        p_values, selected = (np.array([table[column] for table in found]) for column in ("p_value", "selected"))
        yield {
            "case": name,
            "size at 0.05": f"{size_ratio(p_values[:, CHANGED:], 0.05):.2f}",
            "at 0.001": f"{size_ratio(p_values[:, CHANGED:], 0.001):.1f}",
            "changed genes found": f"{selected[:, :CHANGED].mean():.0%}",
            "false findings": f"{selected[:, CHANGED:].sum(1).mean():.1f}",
        }
