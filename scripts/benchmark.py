"""Compare nfs-lightning with its peers, and time its features. Prints a Markdown table for each section.

The peers are optional: pip install -e '.[peers]', R's conquer package, and the programs plink2 and gemma.
OMP_NUM_THREADS sets everyone's cores.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from benchmarks import feature_times, files, genetics, screening_comparison, selection_comparison, sizes
from benchmarks.machine import describe_machine
from benchmarks.options import Options

SECTIONS = {
    "screening": screening_comparison,
    "selection": selection_comparison,
    "features": feature_times,
    "sizes": sizes,
    "genetics": genetics,
    "files": files,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"Any of {', '.join(SECTIONS)}. Default: all.")
    parser.add_argument("--quick", action="store_true", help="Tiny sizes, only to check that every row works.")
    parser.add_argument("--seed", type=int, default=0, help="Seed of the simulated data.")
    parser.add_argument("--accelerator", choices=["cpu", "cuda"], default="cpu", help="Where nfs-lightning runs.")
    parser.add_argument(
        "--files",
        nargs="+",
        default=[],
        type=files.parse,
        metavar="PATH:TARGET",
        help="Data for the files section. Further flags go inside quotes: 'mice.parquet:HDL --condition-on sex'.",
    )
    parser.add_argument(
        "--genotypes",
        nargs="+",
        default=[],
        metavar="WORD",
        help="Data for the genetics section: a .bed file, its phenotype file, a continuous trait and any covariates.",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="Write the tables to this file too.")
    given = parser.parse_args(arguments)
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"{', '.join(sorted(unknown))}: the sections are {', '.join(SECTIONS)}.")
    if "files" in given.sections and not given.files:
        parser.error("The files section needs --files.")
    if given.genotypes and not (len(given.genotypes) > 2 and all(map(os.path.isfile, given.genotypes[:2]))):
        parser.error("--genotypes needs a .bed file and a phenotype file that exist, and a trait.")
    names = given.sections or [name for name in SECTIONS if name != "files" or given.files]
    text = ""
    for part in _parts(names, Options(given.seed, given.accelerator, given.quick, given.files, given.genotypes)):
        print(part, end="\n\n", flush=True)
        text += part + "\n\n"
        if given.out:
            given.out.write_text(text, encoding="utf-8")


def _parts(names: Sequence[str], options: Options) -> Iterator[str]:
    yield describe_machine(options)
    for name in names:
        yield f"## {name.capitalize()}\n\n{SECTIONS[name].run(options).markdown()}"


if __name__ == "__main__":
    os.environ["NUMBA_NUM_THREADS"] = str(torch.get_num_threads())  # or importing dcor resets PyTorch's threads
    main()
