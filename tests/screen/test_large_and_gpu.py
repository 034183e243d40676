import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import nfs_lightning as nfs


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        output = function(*args, **(kwargs or {}))
        if torch.is_tensor(output):
            self.size = max(self.size, output.untyped_storage().nbytes())
        return output


def largest_tensor(x, y, **settings):
    with LargestTensor() as largest:
        nfs.screen(x, y, null_draws=512, trunk_steps=10, block_size=64, n_factors=2, **settings)
    return largest.size


def test_no_array_grows_as_rows_squared_or_as_the_whole_table(tmp_path):
    tall = nfs.simulate_factor_data(6000, 40)
    assert largest_tensor(tall.X, tall.y) < 6000**2 * 4 / 3
    assert largest_tensor(tall.X, tall.y, background="always") < 6000**2 * 4 / 3
    wide = nfs.simulate_factor_data(200, 6000)
    np.save(tmp_path / "x.npy", wide.X.to_numpy())
    assert largest_tensor(tmp_path / "x.npy", wide.y) < wide.X.size * 8 / 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(
    "options",
    [
        {"curvature": True, "interact_with": "factors", "top_pairs": 2},
        {"quantile": 0.5, "serial": "always"},
        {"head": "deep"},
    ],
)
def test_a_gpu_agrees_with_the_cpu(data, screen, options):
    x = data.X.mask(np.random.default_rng(0).random(data.X.shape) < 0.02)
    on_cpu, on_gpu = (
        screen(x, data.y, accelerator=where, stepwise=True, groups={"a": ["x5", "x6"]}, **options)
        for where in ("cpu", "cuda")
    )
    assert np.log10(on_gpu.table["p_value"] / on_cpu.table["p_value"]).abs().median() < 0.02
    assert np.allclose(nfs.retest(on_gpu, x, accelerator="cpu").table["n"], on_cpu.table["n"])
