"""Measure size, power, false discovery rate and exact recovery on simulated data, and log them to W&B."""

import argparse
from pathlib import Path

import pandas as pd
from studies import constants, extensions, screening, selection, single_cells
from studies.scoring import Plan

from nfs_lightning.reporting.tracking import log_table
from nfs_lightning.reporting.wandb_runs import wandb_run
from nfs_lightning.settings.run import RunSettings

STUDIES = {
    "size": screening.size,
    "tails": screening.far_tails,
    "power": screening.power,
    "hard": screening.hard_cases,
    "constants": constants.sensitivity,
    "extensions": extensions.size_and_power,
    "stepwise": extensions.stepwise,
    "selection": selection.recovery,
    "counts": single_cells.values,
    "donors": single_cells.donors,
}


def markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(str).where(table.notna(), "").to_numpy()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"among {', '.join(STUDIES)}; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the number of data sets")
    parser.add_argument("--out", type=Path, default=Path("runs/study"), help="the folder for the W&B run")
    parser.add_argument("--wandb", choices=["offline", "online"], default="offline")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - STUDIES.keys():
        parser.error(f"no such study: {', '.join(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with wandb_run(RunSettings(wandb=arguments.wandb), arguments.out, "study", "study") as logger:
        logger.log_hyperparams({"seed": arguments.seed, "effort": arguments.effort})
        for name in arguments.studies or STUDIES:
            table = pd.DataFrame(STUDIES[name](Plan(arguments.seed, arguments.effort)), dtype=object)
            log_table(logger, f"tables/{name}", table)
            print(f"## {name}\n\n{markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
