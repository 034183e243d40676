"""Genotype files: simulated cases beside PLINK 2's regression, and the user's own file beside GEMMA's mixed model."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import util
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.command_line import run_command
from benchmarks.costs import measure_process
from benchmarks.options import Options
from benchmarks.tables import Table, duration

CASE_SHARES, DRIFT, ODDS_RATIO = (0.3, 0.02), 0.02, 1.6
LARGE_CAUSES, LARGE_SHARE, SMALL_CAUSES = 10, 0.02, 300
MIXED_MODEL = ("--n-factors", "0", "--background", "always")
NOTES = [
    "Size is the rate at which nulls are rejected, over the level: at 0.05, then at 0.001. Evidence is the mean "
    "−log₁₀ p of the causes, or for a real trait that of the first variant.",
    "Time is the CPU time of whole processes for one trait, with our imports and report, and with GEMMA's kinship.",
]


class Trait(NamedTuple):
    bed: Path
    values: np.ndarray
    """(n,), in the order of the .fam file, with NaN for a gap."""
    covariates: pd.DataFrame
    causes: Sequence[str] = ()
    nulls: Sequence[str] = ()
    """The names of variants, where the truth is known."""


Method = Callable[[Trait, Path], pd.Series]
"""From a trait and a folder to work in, to p-values by the variants' names."""


def run(options: Options) -> Table:
    if not util.find_spec("bed_reader"):
        return Table([{"Data": "bed-reader is not installed"}], [])
    ours: dict[str, Method] = {"nfs screen": partial(_screen, options, ())}
    seeds, rows = [options.data_seed(k) for k in range(options.pick(2, 1))], list[dict[str, str]]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for share in options.pick(CASE_SHARES, CASE_SHARES[:1]):
            traits = [_cases(folder, share, options.pick((4000, 5000), (300, 100)), seed) for seed in seeds]
            rows += _compare(f"Simulated, {share:.0%} cases", traits, ours | {"plink2 --glm": _plink}, folder)
        if options.genotypes:
            methods = ours | {" ".join(["nfs screen", *MIXED_MODEL]): partial(_screen, options, MIXED_MODEL)}
            methods["gemma -lmm"], real = _gemma, _read_trait(*options.genotypes)
            rows += _compare(f"{real.bed.name}, {options.genotypes[2]}", [real], methods, folder)
            rows += _compare(f"{real.bed.name}, planted", [_planted(real.bed, seed) for seed in seeds], methods, folder)
    return Table(rows, NOTES)


def _compare(data: str, traits: list[Trait], methods: dict[str, Method], folder: Path) -> Iterator[dict[str, str]]:
    for name, method in methods.items():
        row, program, start = {"Data": data, "Method": f"`{name}`"}, name.split()[0], _children_seconds()
        if program != "nfs" and not shutil.which(program):
            yield row | {"Size": f"{program} is not installed"}
            continue
        found = [(trait, method(trait, folder)) for trait in traits]
        yield row | _judged(found) | {"CPU time": duration((_children_seconds() - start) / len(traits))}


def _judged(found: Iterable[tuple[Trait, pd.Series]]) -> dict[str, str]:
    """A variant that a program could not test counts as a p-value of one."""
    parts = [(p.reindex(trait.nulls), p.reindex(trait.causes), p.nsmallest(1)) for trait, p in found]
    nulls, causes, first = (pd.concat(each).fillna(1) for each in zip(*parts, strict=True))
    if causes.empty:
        return {"Evidence": f"{-np.log10(first.item()):.1f}, {first.index[0]}"}
    size = f"{(nulls < 0.05).mean() / 0.05:.2f} / {(nulls < 0.001).mean() / 0.001:.1f} of {len(nulls):,}"
    return {"Size": size, "Evidence": f"{-np.log10(causes).mean():.1f}"}


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _cases(folder: Path, share: float, shape: tuple[int, int], seed: int) -> Trait:
    """Unlinked variants in two populations, whose risks differ. The population is every method's covariate."""
    from bed_reader import to_bed

    (n, d), random, bed = shape, np.random.default_rng(seed), folder / f"cases_{share}_{seed}.bed"
    ancestral = np.r_[random.uniform(0.1, 0.5, LARGE_CAUSES), 0.5 * 100 ** -random.random(d - LARGE_CAUSES)]
    frequencies = random.beta(ancestral * (1 / DRIFT - 1), (1 - ancestral) * (1 / DRIFT - 1), (2, d))
    population = random.integers(2, size=n)
    counts = random.binomial(2, frequencies[population]).astype(np.int8)
    risk = population + np.log(ODDS_RATIO) * counts[:, :LARGE_CAUSES].sum(1) + special.logit(random.random(n))
    names = [f"v{place}" for place in range(d)]
    to_bed(bed, counts, {"sid": names, "chromosome": 1 + np.arange(d) * 22 // d})
    cases = 1.0 + (risk > np.quantile(risk, 1 - share))
    return Trait(bed, cases, pd.DataFrame({"population": population}), names[:LARGE_CAUSES], names[LARGE_CAUSES:])


def _read_trait(bed: str, phenotypes: str, target: str, *covariates: str) -> Trait:
    table = pd.read_csv(phenotypes, sep=r"\s+", na_values=[-9], dtype={"IID": str}, index_col="IID")
    table = table.reindex(_samples(Path(bed))["IID"]).reset_index()
    return Trait(Path(bed), table[target].to_numpy(float), table[list(covariates)])


def _planted(bed: Path, seed: int) -> Trait:
    """A trait whose causes, large and small, lie on every other chromosome. The rest hold the nulls."""
    from bed_reader import open_bed

    genotypes, random = open_bed(bed), np.random.default_rng(seed)
    is_null = pd.factorize(genotypes.chromosome)[0] % 2 == 1
    places = random.choice(np.flatnonzero(~is_null), LARGE_CAUSES + SMALL_CAUSES, replace=False)
    counts = np.nan_to_num(stats.zscore(genotypes.read(np.s_[:, places], "float64"), nan_policy="omit"))
    diffuse = stats.zscore(counts[:, LARGE_CAUSES:] @ random.standard_normal(SMALL_CAUSES))
    rest = (diffuse + random.standard_normal(len(counts))) * ((1 - LARGE_CAUSES * LARGE_SHARE) / 2) ** 0.5
    values, names = LARGE_SHARE**0.5 * counts[:, :LARGE_CAUSES].sum(1) + rest, genotypes.sid
    none = pd.DataFrame(index=range(len(values)))
    return Trait(bed, values, none, names[places[:LARGE_CAUSES]].tolist(), names[is_null].tolist())


def _samples(bed: Path) -> pd.DataFrame:
    return pd.read_csv(bed.with_suffix(".fam"), sep=r"\s+", usecols=[0, 1], names=["#FID", "IID"], dtype=str)


def _written(table: pd.DataFrame, path: Path, header: bool = True) -> str:
    table.to_csv(path, sep="\t", index=False, header=header, na_rep="NA")
    return str(path)


def _phenotype_file(trait: Trait, folder: Path) -> str:
    return _written(_samples(trait.bed).assign(trait=trait.values).join(trait.covariates), folder / "trait.pheno")


def _screen(options: Options, flags: Sequence[str], trait: Trait, folder: Path) -> pd.Series:
    arguments = [str(trait.bed), "--response", _phenotype_file(trait, folder), "--target", "trait", *flags]
    arguments += ["--condition-on", ",".join(trait.covariates)] * (not trait.covariates.empty)
    return run_command("screen", arguments, options)[0].set_index("variable")["p_value"]


def _plink(trait: Trait, folder: Path) -> pd.Series:
    phenotypes = _phenotype_file(trait, folder)
    command = ["plink2", "--bfile", str(trait.bed.with_suffix("")), "--pheno", phenotypes, "--pheno-name", "trait"]
    command += ["--covar", phenotypes, "--covar-name", *trait.covariates, "--glm", "hide-covar", "--threads", "1"]
    measure_process([*command, "--out", folder / "plink"])
    return pd.read_csv(folder / "plink.trait.glm.logistic.hybrid", sep="\t", index_col="ID")["P"]


def _gemma(trait: Trait, folder: Path) -> pd.Series:
    values = _written(pd.DataFrame(trait.values), folder / "trait.txt", header=False)
    covariates = _written(trait.covariates.assign(constant=1), folder / "covariates.txt", header=False)
    command = ["gemma", "-bfile", str(trait.bed.with_suffix("")), "-p", values, "-outdir", str(folder), "-o", "gemma"]
    measure_process([*command, "-gk", "2"])
    measure_process([*command, "-c", covariates, "-k", folder / "gemma.sXX.txt", "-lmm", "1"])
    return pd.read_csv(folder / "gemma.assoc.txt", sep="\t", index_col="rs")["p_wald"]
