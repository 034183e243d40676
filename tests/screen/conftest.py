import numpy as np
import pytest
import torch

import nfs_lightning as nfs
from nfs_lightning.runtime.blocks import read_block
from nfs_lightning.screening.families.family import Mean
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk
from nfs_lightning.screening.null.conditioning import condition
from nfs_lightning.screening.scores.features import Features


@pytest.fixture(scope="session")
def screen():
    """nfs.screen with a small null pool."""
    return lambda *data, **settings: nfs.screen(*data, **{"null_draws": 1024, **settings})


@pytest.fixture
def threads():
    """Sets PyTorch's threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data():
    return nfs.simulate_factor_data(300, 120, effects=["linear", "quadratic", "interaction"], strength=0.8, n_factors=2)


@pytest.fixture(scope="session")
def labelled(data):
    """The same data with row ids."""
    return data.X.rename("s{}".format), data.y.rename("s{}".format)


@pytest.fixture(scope="session")
def result(labelled, screen):
    return screen(*labelled)


@pytest.fixture(scope="session")
def module(data):
    """A DataModule whose fourth column has gaps and whose fifth is a genotype."""
    x = data.X.copy()
    x.iloc[::4, 3] = np.nan
    x.iloc[:, 4] = np.digitize(x.iloc[:, 4], [0, 2]) * 1.0
    return nfs.DiversifiedFactorDataModule(x, data.y, block_size=50)


@pytest.fixture(scope="session")
def features_at(module):
    conditioning = condition(module.design, Mean(module.design.response), NeuralTrunk())
    return lambda *places: Features(read_block(module.candidates, np.array(places), torch.device("cpu")), conditioning)
