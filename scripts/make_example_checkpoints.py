"""Write the example checkpoints for today's format version. Those of earlier versions are never rewritten."""

from pathlib import Path

import nfs_lightning as nfs
from nfs_lightning.runtime.checkpoint import VERSION

FOLDER = Path(__file__).parents[1] / "checkpoints"


def main() -> None:
    screen_file, select_file = (FOLDER / f"{kind}-v{VERSION}.ckpt" for kind in ("screen", "select"))
    if screen_file.exists():
        raise SystemExit(f"{screen_file} exists: the compatibility tests need it as it is.")
    data = nfs.simulate_factor_data(200, 60, effects=["linear", "quadratic", "saturating"], strength=1, n_factors=1)
    x, y = (part.round(3).rename("s{}".format).rename_axis("id") for part in (data.X, data.y))
    x = x.rename(columns={"saturating_2": "new_signal", "x59": "new_noise"})
    x[["linear_0", "quadratic_1", "x3", "new_signal", "new_noise"]].to_csv(FOLDER / "example_variables.csv")
    old = x.drop(columns=["new_signal", "new_noise"])
    groups = {"signals": data.active[:2], "noise": ["x3", "x4"]}
    nfs.screen(old, y, stepwise=True, curvature=True, groups=groups, top_pairs=2, null_draws=2048).save(screen_file)
    nfs.select(x[["linear_0", "quadratic_1", "x3", "new_signal"]], y).save(select_file)


if __name__ == "__main__":
    main()
