from functools import partial

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_predict
from torch import nn

import nfs_lightning as nfs
from nfs_lightning.screening.learning.ensembles import OwnEnsemble

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
SHORT = {"null_draws": 512, "steps": 30, "score_steps": 10}


def own(inputs, width=8):
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(0.1), nn.Linear(width, 1))


def trainer(epochs, *callbacks):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return pl.Trainer(max_epochs=epochs, callbacks=list(callbacks), enable_checkpointing=saves, **quiet)


@pytest.fixture
def served(data):
    return nfs.DiversifiedFactorDataModule(data.X, data.y, block_size=50)


def test_copies_of_an_own_network_equal_the_network_itself():
    def network(inputs):
        return nn.Sequential(nn.Linear(inputs, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1))

    copies, inputs = OwnEnsemble(3, 4, network, seed=0), torch.randn(3, 4, 20, generator=torch.Generator())
    outputs = copies(inputs)
    for place in range(3):
        plain = network(4)
        plain.load_state_dict({name: values[place] for name, values in copies.network.state_dict().items()})
        assert torch.allclose(outputs[place], plain(inputs[place].T)[:, 0], atol=1e-5)
    assert not torch.allclose(outputs[0], copies(inputs[:1].expand(3, -1, -1))[1])


def test_screen_trains_the_modules_themselves_under_the_users_callbacks(data, tmp_path):
    seen = []
    note = LambdaCallback(on_train_end=lambda trainer, net: seen.append((type(net), trainer.current_epoch)))
    stop, keep = EarlyStopping("val/loss", min_delta=9, patience=1), ModelCheckpoint(tmp_path, monitor="val/loss")
    nfs.screen(data.X, data.y, head="deep", null_draws=512, callbacks=[note, stop, keep])
    assert set(seen) == {(nfs.TrunkNet, 2), (nfs.RegressionNet, 2), (nfs.ScoreNet, 2)}
    assert nfs.RegressionNet.load_from_checkpoint(keep.best_model_path).counts == [120]


@pytest.mark.parametrize("kind", [nfs.TrunkNet, nfs.RegressionNet, nfs.ScoreNet, nfs.QuantileRidge])
def test_each_module_validates_predicts_and_loads(kind, served, tmp_path):
    source = {} if kind is nfs.TrunkNet else {"datamodule": served}
    made = {nfs.TrunkNet: partial(kind, served), nfs.QuantileRidge: partial(kind, 120)}
    net = made.get(kind, partial(kind, head="deep"))()
    first = trainer(4, EarlyStopping("val/loss"), best := ModelCheckpoint(tmp_path, monitor="val/loss"))
    first.fit(net, **source)
    assert {"train/loss", "val/loss"} <= first.callback_metrics.keys()
    first.save_checkpoint(tmp_path / "last.ckpt")
    loaded = kind.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    torch.testing.assert_close(*(trainer(1).predict(each, **source) for each in (net, loaded)))
    (checked,) = trainer(1).validate(kind.load_from_checkpoint(best.best_model_path), **source)
    assert checked["val/loss"] == pytest.approx(best.best_model_score.item())
    (resumed := trainer(6)).fit(
        made.get(kind, partial(kind, head="deep"))(), ckpt_path=tmp_path / "last.ckpt", **source
    )
    assert resumed.current_epoch == 6


def test_the_optimiser_and_its_rate_can_be_set(served):
    (first := trainer(1)).fit(nfs.ScoreNet(optimizer=torch.optim.SGD, learning_rate=0.3), datamodule=served)
    (optimizer,) = first.optimizers
    assert (type(optimizer), optimizer.defaults["lr"]) == (torch.optim.SGD, 0.3)


def test_an_own_head_is_calibrated_and_asked_for_again(data, tmp_path):
    state = torch.get_rng_state()
    result = nfs.screen(data.X, data.y, head=own, trunk=own, **SHORT)
    assert torch.equal(state, torch.get_rng_state())
    assert set(result.selected[:3]) == set(data.active)
    assert 0.02 < (result.table["p_sup"].iloc[3:] < 0.1).mean() < 0.2  # three standard errors round 0.1
    result.save(path := tmp_path / "model.ckpt")
    assert __name__.encode() not in path.read_bytes()
    again = nfs.retest(path, data.X.iloc[:, :9], head=own).table["p_sup"]
    assert again.tolist() == pytest.approx(result.table["p_sup"].iloc[:9].tolist(), rel=0.05)
    for head, message in (None, "give your own network again"), (partial(own, width=9), "not the network"):
        with pytest.raises(nfs.InputError, match=message):
            nfs.retest(path, data.X, head=head)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trunk": nn.Linear(3, 1)}, "and not a network"),
        ({"head": lambda inputs: nn.Linear(inputs, 2)}, r"to \(rows, 1\)"),
        ({"trunk": lambda inputs: nn.Linear(inputs + 1, 1)}, r"to \(rows, 1\)"),
        ({"head": lambda: None}, "number of inputs"),
        ({"head": "no_such_module:Net"}, "Cannot import"),
        ({"head": "Deep"}, "head must be"),
        ({"trunk": np.zeros(7)}, "shape"),
        ({"trunk": np.full(300, np.nan)}, "lacking"),
        ({"callbacks": [print]}, "Callbacks"),
    ],
)
def test_faulty_learners_are_named(data, options, message):
    with pytest.raises(nfs.InputError, match=message):
        nfs.screen(data.X, data.y, **options)


def test_predictions_of_any_model_stand_for_the_trunk():
    random = np.random.default_rng(0)
    factors = random.normal(size=(1000, 2))
    x = pd.DataFrame(factors @ random.normal(size=(2, 200)) + random.normal(size=(1000, 200))).rename("s{}".format)
    inputs = nfs.DiversifiedFactorDataModule(x, random.normal(size=1000), n_factors=2).inputs
    y = 4 * np.sign(np.sin(4 * inputs["factor_1"])) + 0.3 * x[0] + random.normal(size=1000)
    trees = pd.Series(cross_val_predict(HistGradientBoostingRegressor(max_iter=40), inputs, y), inputs.index)
    given, untrained = (
        nfs.screen(x, y, n_factors=2, null_draws=512, **options)
        for options in ({"trunk": trees.sample(frac=1, random_state=0)}, {"trunk_steps": 1})
    )
    assert given.diagnostics["fit_r2"] > 0.8 > 0.3 > untrained.diagnostics["fit_r2"]
    assert given.selected[0] == 0
    assert 0.04 < (given.table["p_value"].iloc[1:] < 0.1).mean() < 0.17  # three standard errors round 0.1
    with pytest.raises(nfs.InputError, match="trunk of its own"):
        nfs.screen(x.iloc[:, :5], y, trunk=trees)


def test_a_trunk_under_a_users_trainer_is_the_screens_own(data, served):
    trainer(6).fit(trunk := nfs.TrunkNet(served))
    given, own_route = (
        nfs.screen(data.X, data.y, null_draws=512, **each) for each in ({"trunk": trunk}, {"trunk_steps": 60})
    )
    assert given.table["p_value"].tolist() == pytest.approx(own_route.table["p_value"].tolist(), rel=1e-3)


def test_overfitted_networks_still_give_calibrated_p_values(tmp_path):
    data = nfs.simulate_factor_data(400, 300, effects=["linear", "quadratic"], strength=1.2)
    module = nfs.DiversifiedFactorDataModule(data.X, data.y, held_out=0.4)
    (first := trainer(40)).fit(regression := nfs.RegressionNet(head="deep", early_stopping=False), datamodule=module)
    trainer(3).fit(score := nfs.ScoreNet(regression.conditioning, head="deep"), datamodule=module)
    assert first.callback_metrics["train/loss"] < 0.5
    result = nfs.ScreeningTester().screen(regression, score, module, stepwise=True)
    assert (result.table["p_trained"].iloc[:2] < 0.01).all()
    for column in "p_value", "p_trained", "p_fixed", "p_sup", "p_square":
        assert 0.048 < (result.table[column].iloc[2:] < 0.1).mean() < 0.152  # three standard errors round 0.1
    result.save(tmp_path / "model.ckpt")
    assert nfs.retest(tmp_path / "model.ckpt", data.X.iloc[:, :5]).selected[0] in data.active
    with pytest.raises(nfs.InputError, match="other data"):
        nfs.ScreeningTester().screen(regression, score, nfs.DiversifiedFactorDataModule(data.X, -data.y))


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_another_precision_is_refused_by_name(served, precision):
    for net in nfs.TrunkNet(served), nfs.RegressionNet(), nfs.ScoreNet(head="deep"):
        with pytest.raises(nfs.InputError, match=f"drop precision='{precision}'"):
            pl.Trainer(precision=precision, logger=False, enable_checkpointing=False).fit(net, datamodule=served)
