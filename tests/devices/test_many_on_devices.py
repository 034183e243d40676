import subprocess
import sys

import numpy as np
import pandas as pd
from pretend_cuda import pretend_cuda

import nfs_lightning as nfs

DATA = """
import numpy as np, nfs_lightning as nfs
x = nfs.simulate_factor_data(200, 300, scenario="relatives").X.to_numpy()
y = x[:, :4] + np.random.default_rng(0).normal(size=(200, 4))
y[:20, 0] = np.nan
"""


def test_a_gpu_and_two_processes_give_the_pairs_of_one_cpu(tmp_path):
    exec(DATA, names := {})
    x, y = names["x"], names["y"]
    alone = nfs.screen_many(x, y, threshold=1e-3, background="always")
    with pretend_cuda() as gpu:
        on_gpu = nfs.screen_many(x, y, threshold=1e-3, background="always")
        assert np.array_equal(nfs.retest(on_gpu, x).hits["variable"], alone.hits["variable"])
    assert gpu.peak
    job = f"{DATA}nfs.screen_many(x, y, threshold=1e-3, background='always', devices=2).save('many.ckpt')"
    (tmp_path / "job.py").write_text(job)
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True, timeout=200)
    for other in on_gpu, nfs.load(tmp_path / "many.ckpt"):
        pd.testing.assert_frame_equal(other.hits, alone.hits, rtol=0.01, check_dtype=False)
