import subprocess
import sys

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy

import nfs_lightning as nfs

EVERYTHING = """
import numpy as np, pandas as pd, pytorch_lightning as pl, torch, nfs_lightning as nfs
data = nfs.simulate_factor_data(200, 60, effects=["linear", "interaction"], strength=1.2)
quick = {"null_draws": 512, "trunk_steps": 10, "steps": 10, "score_steps": 10}
further = {"stepwise": True, "curvature": True, "interact_with": "factors", "top_pairs": 2, "groups": np.arange(60) % 3}
own = lambda inputs: torch.nn.Linear(inputs, 1, dtype=torch.float32)
options = [further, {"quantile": 0.5, "serial": "always"}, {"head": "deep", "trunk": own, "background": "always"}]
tables = [nfs.screen(data.X, data.y, **quick | each).table["p_value"] for each in options]
tables.append(nfs.screen(data.X, data.y > 0, bandwidth="cv", **quick).table["p_value"])
module, nets = nfs.DiversifiedFactorDataModule(data.X, data.y), (nfs.RegressionNet(head="deep"), nfs.ScoreNet())
for net in nets:
    pl.Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(net, datamodule=module)
tables.append(nfs.ScreeningTester().screen(*nets, module, null_draws=512).table["p_value"])
table = pd.concat([*tables, nfs.select(data.X, data.y).table["selected"] * 1.0], axis=1)
"""


class Picked(CPUAccelerator):
    def setup_device(self, device):
        pass


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_a_default_dtype_of_float64_changes_nothing(tmp_path):
    script = f"import torch; torch.set_default_dtype(torch.float64)\n{EVERYTHING}table.to_pickle('table')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    exec(EVERYTHING, names := {})
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "table"), names["table"], rtol=0.01)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_every_module_stays_on_the_cpu_where_a_trainer_picks_mps(monkeypatch):
    """Lightning itself puts only the loaders' lengths on that device, which is absent here."""
    for loop in "fit_loop", "evaluation_loop", "prediction_loop":
        monkeypatch.setattr(f"pytorch_lightning.loops.{loop}.has_len_all_ranks", lambda *arguments: True)
    data = nfs.simulate_factor_data(200, 40, effects=["linear"], strength=1.2)
    module = nfs.DiversifiedFactorDataModule(data.X, data.y)
    for net in nfs.TrunkNet(module), nfs.RegressionNet(head="deep"), nfs.ScoreNet(), nfs.QuantileRidge(40):
        strategy = SingleDeviceStrategy("mps", accelerator=Picked())
        trainer = pl.Trainer(strategy=strategy, max_epochs=2, logger=False, enable_checkpointing=False)
        source = {} if isinstance(net, nfs.TrunkNet) else {"datamodule": module}
        trainer.fit(net, **source)
        assert trainer.predict(net, **source)
        assert (trainer.strategy.root_device.type, net.device) == ("mps", torch.device("cpu"))
