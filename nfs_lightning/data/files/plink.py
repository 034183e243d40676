"""PLINK's files: genotypes in .bed, .pgen and .raw, and tables of phenotypes or covariates."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Reader, as_slice
from nfs_lightning.data.files.conventions import with_declared_gaps
from nfs_lightning.data.objects import as_table
from nfs_lightning.data.phrases import counted, listed, quoted
from nfs_lightning.data.table import Table, find_variable
from nfs_lightning.errors import InputError
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

PEDIGREE = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
"""The columns of a .fam file, and the first of a .raw file."""
GAPS = ("-9", "NONE")
CONVERSIONS = {".vcf": "--vcf {}", ".bcf": "--bcf {}", ".bgen": "--bgen {} ref-first --sample FILE.sample"}
"""How plink2 imports each format that is not read here."""


def load_bed(path: Path, settings: ReadingSettings) -> Table:
    """Counts of the first allele in the .bim file."""
    from bed_reader import open_bed

    samples = _read_samples(_beside(path, ".fam"))
    fields = ["chromosome", "name", "centimorgans", "position", "allele", "other"]
    variants = pd.read_csv(_beside(path, ".bim"), sep=r"\s+", names=fields, dtype=str, na_filter=False)
    bed = open_bed(path, len(samples), len(variants), num_threads=1)
    return _mapped_genotypes(lambda rows, columns: bed.read((rows, columns)), samples, variants)


def load_pgen(path: Path, settings: ReadingSettings) -> Table:
    """Dosages of the first alternative allele."""
    from pgenlib import PgenReader, PvarReader

    samples = _read_samples(_beside(path, ".psam"))
    pvar = PvarReader(bytes(_beside(path, ".pvar", ".pvar.zst")))
    pgen = PgenReader(bytes(path), pvar=pvar)
    count = pgen.get_raw_sample_ct()
    require(count == len(samples), f"It holds {counted(count, 'sample')}, and its .psam file lists {len(samples):,}.")

    places = range(pvar.get_variant_ct())
    variants = {
        "name": [pvar.get_variant_id(at).decode() for at in places],
        "chromosome": [pvar.get_variant_chrom(at).decode() for at in places],
        "position": [str(pvar.get_variant_pos(at)) for at in places],
        "allele": [pvar.get_allele_code(at, 1).decode() for at in places],
        "other": [pvar.get_allele_code(at, 0).decode() for at in places],
    }

    def reader(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        dosages = np.empty((len(columns), len(samples)), dtype=np.float32)
        pgen.read_dosages_list(columns.astype(np.uint32), dosages)
        dosages[dosages < 0] = np.nan
        return dosages.T[as_slice(rows)]

    return _mapped_genotypes(reader, samples, pd.DataFrame(variants))


def refuse_unconverted(path: Path) -> None:
    """Raise an InputError with the command that converts a VCF or BGEN file, compressed or not."""
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".bgz")).suffix
    if suffix in CONVERSIONS:
        command = f"plink2 {CONVERSIONS[suffix].format(path.name)} --make-pgen --out genotypes"
        raise InputError(f"This format is not read. Convert it with `{command}`, and give genotypes.pgen.")


def with_plink_conventions(table: Table) -> Table:
    """A text table whose header starts as PLINK's do, read as PLINK reads it. Others are returned as they are."""
    heads = [str(name).removeprefix("#").upper() for name in table.names[: len(PEDIGREE)]]
    if heads[:2] != ["FID", "IID"] and str(table.names[0]).upper() != "#IID":
        return table
    if heads == PEDIGREE and len(table.names) > len(PEDIGREE):
        return _raw_genotypes(table)
    return _sample_table(table).noting("Read as PLINK does: IID labels the rows, and -9 is a gap.")


def with_cases_coded(table: Table, targets: Sequence[Hashable]) -> Table:
    """Make 1 and 0 of each target that has PLINK's 2 for a case and 1 for a control, where 0 is a gap."""
    for name in targets if table.phenotypes else ():
        target = find_variable(table, name, "target")[0]
        present = set(target.values[~np.isnan(target.values)])
        if target.name in table.phenotypes and target.kind == "numbers" and {1, 2} <= present <= {0, 1, 2}:
            note = f"Read {quoted(target.name)} as PLINK codes it: 2 is a case, 1 a control, and 0 a gap."
            cases = replace(target, values=np.where(target.values > 0, target.values - 1, np.nan))
            table = replace(table, annotations={**table.annotations, target.name: cases}).noting(note)
    return table


def _beside(path: Path, *suffixes: str) -> Path:
    """The first of these companions of a genotype file that exists."""
    found = [path.with_suffix(suffix) for suffix in suffixes if path.with_suffix(suffix).is_file()]
    require(found, f"It needs {path.with_suffix(suffixes[0]).name} in the same folder.")
    return found[0]


def _read_samples(path: Path) -> pd.DataFrame:
    """A .psam file, or a .fam file, which has no header."""
    lines = path.read_text("utf-8-sig").splitlines()
    rows = [cells for line in dropwhile(lambda line: line.startswith("##"), lines) if (cells := line.split())]
    require(rows, f"{path.name} is empty.")
    further = [f"PHENO{number}" for number in range(2, len(rows[0]) - len(PEDIGREE) + 2)]
    names = rows.pop(0) if rows[0][0] in ("#FID", "#IID") else [*PEDIGREE, *further]
    for cells in rows:
        if len(cells) != len(names):
            raise InputError(f"{path.name} has {len(names)} columns, but not in the line {quoted(' '.join(cells))}.")
    return pd.DataFrame(rows, columns=names)


def _sample_table(table: Table) -> Table:
    """The rows are labelled by IID, or by FID and IID where families use the same IIDs."""
    names = pd.Index([table.names[0].removeprefix("#").upper(), *table.names[1:]])
    labels = {
        position: table.cells(position).astype(str).str.strip() for position in range(2 if names[0] == "FID" else 1)
    }
    *family, ids = labels.values()
    if family and not ids.is_unique:
        ids = family[0] + " " + ids
    text = {**table.text, **{position: cells.astype("category") for position, cells in labels.items()}}
    table = replace(table, names=names, text=text, index=pd.Index(ids, name="IID"), phenotypes=frozenset(names))
    return with_declared_gaps(table, GAPS)


def _raw_genotypes(table: Table) -> Table:
    """A variant's name ends in the allele that is counted, as in rs123_A or rs123_A(/G)."""
    first = len(PEDIGREE)
    for position in table.text.keys() - range(first):
        table.variable(position).measured()
    samples = pd.DataFrame({name: table.cells(position) for position, name in enumerate(PEDIGREE)})
    variants = table.names[first:].str.extract(r"_(?P<allele>[^_(]+)(?:\(/.*\))?$").set_axis(table.names[first:])
    return _genotypes(lambda rows, columns: table.read(rows, columns + first), samples, variants).noting(*table.notes)


def _mapped_genotypes(reader: Reader, samples: pd.DataFrame, variants: pd.DataFrame) -> Table:
    """`variants` has, as text, each one's name, chromosome, position, counted allele and other allele."""
    places = variants["chromosome"].str.cat(variants[["position", "other", "allele"]], sep=":")
    unnamed = variants["name"].duplicated(keep=False) | (variants["name"] == ".")
    names = variants["name"].mask(unnamed, places).tolist()
    described = variants[["chromosome", "position", "allele"]].astype({"position": np.int64}).set_axis(names)
    table = _genotypes(reader, samples, described)
    note = f"Named {counted(unnamed.sum(), 'variant')} by place and alleles, for lack of an ID of its own"
    return table.noting(f"{note}: {listed(places[unnamed])}.") if unnamed.any() else table


def _genotypes(reader: Reader, samples: pd.DataFrame, variants: pd.DataFrame) -> Table:
    """The variants are the only candidates. Their frequencies take one pass over the file."""
    for name in samples.columns.intersection(["PAT", "MAT", "SEX"]):
        known = samples[name].mask(samples[name].isin([0, "0"]))
        samples[name] = known if name == "SEX" else known.astype("category")
    about = _sample_table(as_table(samples))
    table = Table(reader, variants.index, len(samples), index=about.index, may_hold_labels=False)
    return replace(
        table,
        annotations={name: about.variable(position) for position, name in enumerate(about.names) if name != "IID"},
        phenotypes=about.phenotypes,
        descriptions=variants.assign(frequency=np.concatenate([_frequencies(block) for block in table.blocks()])),
    )


def _frequencies(counts: np.ndarray) -> np.ndarray:
    """Half the mean (k,) of each column of `counts` (n, k), or NaN if it has only gaps."""
    called = len(counts) - np.isnan(counts).sum(axis=0)
    return np.fmax(counts, 0).sum(axis=0, dtype=np.float64) / np.where(called, 2 * called, np.nan)
