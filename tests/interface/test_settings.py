from dataclasses import astuple, fields

import numpy as np
import pandas as pd
import pytest
import torch

import nfs_lightning as nfs
from nfs_lightning.settings.read import ReadingSettings
from nfs_lightning.settings.run import DeviceSettings, RunSettings

KINDS = nfs.ScreenSettings, nfs.SelectSettings, ReadingSettings, DeviceSettings, RunSettings


@pytest.mark.parametrize(("kind", "name"), [(kind, field.name) for kind in KINDS for field in fields(kind)])
def test_every_setting_refuses_a_foreign_object_in_one_line(kind, name):
    for stranger in object(), np.zeros((3, 2)):
        with pytest.raises(nfs.InputError, match=rf"\A{name} must be .*\Z"):
            kind(**{name: stranger})


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("stepwise", "false", "True or False"),
        ("trunk", torch.nn.Linear(3, 1), "True or False"),
        ("seed", True, "a whole number"),
        ("seed", None, "a whole number"),
        ("n_factors", 2.5, "a whole number, or 'auto'"),
        ("fdr", "0.1", "a number"),
        ("quantile", [0.5, "high"], "a list of numbers"),
        ("correction", "BH", "one of 'bh', 'by', 'holm'"),
    ],
)
def test_a_wrong_type_is_told_what_would_do(name, value, wanted):
    with pytest.raises(nfs.InputError, match=f"{name} must be {wanted}"):
        nfs.ScreenSettings(**{name: value})


def test_numpy_values_and_lists_become_plain_ones():
    plain = {"seed": 3, "fdr": 0.25, "stepwise": True, "correction": "by", "quantile": (0.25, 0.5)}
    expected = repr(astuple(nfs.ScreenSettings(**plain)))
    for convert in lambda value: np.array(value)[()], np.array, lambda value: np.array(value).tolist():
        assert repr(astuple(nfs.ScreenSettings(**{name: convert(value) for name, value in plain.items()}))) == expected
    assert nfs.ScreenSettings(quantile=0.5) == nfs.ScreenSettings(quantile=torch.tensor([0.5]))
    assert nfs.ScreenSettings(interact_with=pd.Index(["age"]), quantile=None).interact_with == ("age",)
    assert [nfs.SelectSettings(quantile=given).quantile for given in (np.float32(0.5), [0.5])] == [0.5, (0.5,)]


def test_an_unknown_setting_is_offered_the_near_one(frame):
    with pytest.raises(nfs.InputError, match="Did you mean 'n_factors'"):
        nfs.screen(frame, "y", nfactors=3)
