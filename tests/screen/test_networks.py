import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import nfs_lightning as nfs
from nfs_lightning.runtime.quiet_trainer import QuietTrainer
from nfs_lightning.screening.basis.variables import normal_scores
from nfs_lightning.screening.families.family import Mean
from nfs_lightning.screening.learning.ensemble_net import EnsembleNet, Lesson
from nfs_lightning.screening.learning.ensembles import BatchedMLP
from nfs_lightning.screening.learning.trunk_net import NeuralTrunk
from nfs_lightning.screening.null.conditioning import condition
from nfs_lightning.screening.scores.features import Features

NETS = [nfs.RegressionNet, nfs.ScoreNet]


@pytest.mark.parametrize("net", NETS)
def test_a_solved_head_is_where_its_own_loss_has_no_gradient(net, features_at):
    features = features_at(0, 1, 2, 3, 4)
    net = net()
    head = net.fitted(features, features.response)
    net.losses(head, features, features.response).sum().backward()
    assert head.weights.abs().max() > 0.1
    assert head.weights.grad.abs().max() < 1e-4


@pytest.mark.parametrize(("head", "error"), [("solved", 0.02), ("deep", 0.1)])
def test_the_score_net_recovers_the_score_of_a_gaussian_variable(head, error):
    data = nfs.simulate_factor_data(4000, 200, n_factors=2)
    module = nfs.DiversifiedFactorDataModule(data.X, data.y, block_size=3)
    conditioning = condition(module.design, Mean(module.design.response), NeuralTrunk(10))
    features = Features(next(iter(module.train_dataloader()))[1], conditioning)
    score = nfs.ScoreNet(head=head).fitted(features, features.response)(features).values
    assert (score - features.variables.own).square().mean() < error  # -d/du log φ(u) = u
    assert np.corrcoef(score[0], data.own_parts[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("net", NETS)
def test_deep_heads_train_together_as_they_do_alone(net, features_at):
    def fitted(*places):
        features = features_at(*places)
        return net(head="deep", steps=40, score_steps=30).fitted(features, features.response)(features).values

    together = fitted(0, 1, 3)
    assert together[0].std() > 0.1
    assert torch.allclose(together, torch.cat([fitted(0), fitted(1), fitted(3)]), atol=1e-3)


def test_batched_networks_equal_plain_torch_networks():
    generator = torch.Generator().manual_seed(0)
    inputs, targets = torch.randn(3, 4, 50, generator=generator), torch.randn(3, 50, generator=generator)
    batch = BatchedMLP(3, 4, 8, 2, seed=0)
    plain = []
    for k in range(3):
        layers = [torch.nn.Linear(*reversed(weight.shape[1:])) for weight in batch.weights]
        for layer, weight, bias in zip(layers, batch.weights, batch.biases, strict=True):
            layer.load_state_dict({"weight": weight[k], "bias": bias[k, :, 0]})
        network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
        optimizer = torch.optim.Adam(network.parameters())
        for step in range(25):
            optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 25)
            optimizer.zero_grad()
            (network(inputs[k].T)[:, 0] - targets[k]).square().mean().backward()
            optimizer.step()
        plain.append(network(inputs[k].T)[:, 0])

    def losses(rows=slice(None)):
        return (batch(inputs[..., rows]) - targets[:, rows]).square().mean(1)

    class Net(EnsembleNet):
        batch_rows, keeps_best, curves = 50, False, property(lambda net: {})

        def lesson(self, _):
            return Lesson(batch, torch.arange(50), losses, losses)

    net = Net(0.01, None)
    net.networks = batch
    net.train_alone(QuietTrainer(), torch.device("cpu"), 25, seed=0)
    assert torch.allclose(batch(inputs), torch.stack(plain), atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("head", ["solved", "deep"])
def test_both_nets_train_under_a_users_trainer(head, module, tmp_path):
    nets = [net(head=head) for net in NETS]
    for net in nets:
        logger = pl.loggers.CSVLogger(tmp_path)
        trainer = pl.Trainer(max_epochs=20, accelerator="cpu", logger=logger, enable_progress_bar=False)
        trainer.fit(net, datamodule=module)
        assert trainer.callback_metrics["train/loss"] < {"square_loss": 0.93, "null_loss": -0.3}[net.loss_name]
    assert sum(len(fit.values) for fit in trainer.predict(net, datamodule=module)) == 120
    assert nfs.ScreeningTester().test_networks(*nets, module).sup.argmax() == 0


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([np.nan, 0.0, 1.0, 2.0]) | st.floats(-9, 9, width=32), min_size=2, max_size=30))
def test_normal_scores_are_those_of_the_midranks(values):
    values = np.array(values)
    seen = ~np.isnan(values)
    observed = None if seen.all() else torch.tensor(seen)[None]
    scores, tied_share = normal_scores(torch.tensor(values)[None].nan_to_num(), observed)
    expected = np.zeros(len(values))
    expected[seen] = stats.norm.ppf((stats.rankdata(values[seen]) - 0.5) / max(seen.sum(), 1))
    assert scores[0].numpy() == pytest.approx(expected, abs=1e-5)
    ties = (values[:, None] == values).sum() - seen.sum()
    assert tied_share.item() == pytest.approx(ties / max(seen.sum(), 1) ** 2)


def test_features_with_gaps_are_projected_on_the_observed_rows(features_at):
    features = features_at(2, 3)
    variables, basis = features.variables, features.conditioning.projector.basis.numpy()
    seen = variables.observed[1].numpy()
    x = variables.values[1].double().numpy()[seen]
    own = x - basis[seen] @ np.linalg.lstsq(basis[seen], x)[0]
    assert np.corrcoef(own, variables.own[1][seen])[0, 1] == pytest.approx(1)
    assert not features.values[1][:, ~seen].any()
    assert np.abs((features.values / features.projector.spreads).numpy() @ basis).max() < 1e-3
