import numpy as np
import pandas as pd
import pytest
import torch

from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.selection.procedure import run_select
from nfs_lightning.settings.select import SelectSettings


@pytest.fixture(scope="session")
def select():
    def run(x, y, condition_on=None, progress=None, **options):
        dataset = as_dataset(x, y, condition_on=condition_on)
        target = dataset.responses.columns[0]
        return run_select(dataset, target, SelectSettings(**options), torch.device("cpu"), progress)

    return run


@pytest.fixture
def frame():
    """Forty correlated columns, of which y depends on v0 and v1."""
    generator = np.random.default_rng(0)
    x = pd.DataFrame(generator.standard_normal((150, 40)) + generator.standard_normal((150, 1))).add_prefix("v")
    return x, 1 + 2 * x["v0"] - 3 * x["v1"] + generator.standard_t(3, 150)
