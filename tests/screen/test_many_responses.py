from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

import nfs_lightning as nfs
from nfs_lightning.cli import main
from nfs_lightning.inference.multiplicity import adjust
from nfs_lightning.screening.many import many_method, pair_filter

COUNT = 12


@pytest.fixture(scope="module")
def study():
    """Gene k follows variable k: along a line, or a curve if k is odd. Genes 1 and 2 have gaps, and 4 is binary."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(300, 2))
    x = 0.4 * factors @ random.normal(size=(2, 400)) + random.normal(size=(300, 400))
    x[:, 200:] = x[:, 200:] > 1.5
    causes = np.where(np.arange(COUNT) % 2, 1.2 * np.cos(1.5 * x[:, :COUNT]), 0.8 * x[:, :COUNT])
    noise = random.exponential(size=(300, COUNT)) * np.exp(0.2 * factors[:, :1])
    y = pd.DataFrame(np.sin(factors @ random.normal(size=(2, COUNT))) + causes + noise).add_prefix("gene")
    y.iloc[:40, 1:3], y["gene4"] = np.nan, y["gene4"] > 1
    return pd.DataFrame(x).add_prefix("v").rename("s{}".format), y.rename("s{}".format)


@pytest.fixture(scope="module")
def found(study):
    return nfs.screen_many(*study, threshold=0.01)


def pairs(table):
    return table.set_index(["response", "variable"])["p_value"]


def test_every_cause_is_found_and_the_nulls_keep_their_level(found):
    causes = {(f"gene{k}", f"v{k}") for k in range(COUNT)}
    assert causes <= set(found.selected)
    assert len(found.selected) <= COUNT + 4  # 1.3 false findings are allowed for
    assert 27 <= len(found.hits) - COUNT <= 69  # three standard errors round 48
    assert found.responses["best_variable"].tolist() == [f"v{k}" for k in range(COUNT)]
    assert found.responses["n"].tolist() == [300, 260, 260] + 9 * [300]
    assert found.responses["selected"].all()


def test_the_filter_loses_no_pair_and_q_values_count_them_all(study, found, monkeypatch):
    monkeypatch.setattr(pair_filter, "SLACK", 1e9)
    every = nfs.screen_many(*study, threshold=1).hits
    assert len(every) == found.diagnostics["pairs"] == 400 * COUNT
    pd.testing.assert_series_equal(pairs(found.hits), pairs(every.query("p_value <= 0.01")), rtol=1e-3)
    assert found.hits["q_value"][:COUNT].tolist() == pytest.approx(
        adjust(every["p_value"].to_numpy())[:COUNT], rel=1e-3
    )


@pytest.mark.parametrize("correction", ["bh", "by", "holm"])
def test_the_smallest_p_values_alone_give_their_q_values(correction):
    smallest = np.array([1e-9, 2e-7, 3e-6, 1e-4])
    assert adjust(smallest, correction, 1000) == pytest.approx(adjust(np.r_[smallest, np.ones(996)], correction)[:4])


@pytest.mark.parametrize("gene", ["gene0", "gene1", "gene4"])
def test_a_response_gets_nearly_the_p_values_of_its_own_screen(study, found, screen, gene):
    together, alone = pairs(found.hits)[gene], screen(study[0], study[1][gene]).table["p_value"]
    deviates = np.vectorize(NormalDist().inv_cdf)([together / 2, alone[together.index] / 2])
    assert deviates[0] == pytest.approx(deviates[1], rel=0.15)  # the trunks differ


def test_a_checkpoint_retests_new_variables(study, found, tmp_path):
    found.save(tmp_path / "many.ckpt")
    pd.testing.assert_frame_equal(nfs.load(tmp_path / "many.ckpt").responses, found.responses, check_dtype=False)
    again = nfs.retest(tmp_path / "many.ckpt", study[0].iloc[::-1, :20].assign(gene0=study[1]["gene0"]))
    expected = pairs(found.hits[found.hits["variable"].isin(study[0].columns[:20])])
    pd.testing.assert_series_equal(pairs(again.hits), expected, rtol=1e-3, check_index_type=False)


def test_relatives_get_a_background():
    data = nfs.simulate_factor_data(400, 1000, effects=["linear"], strength=0.6, scenario="relatives")
    noise = np.random.default_rng(0).normal(size=400)
    result = nfs.screen_many(data.X, np.c_[data.y, noise], threshold=0.05)
    assert result.responses["background"].tolist() == [True, False]
    assert (result.hits["response"] == 0).sum() < 75  # three standard errors above 50
    assert nfs.retest(result, data.X.iloc[:, :5]).hits["p_value"][0] == pytest.approx(
        result.hits["p_value"][0], rel=0.01
    )


def test_a_window_pairs_only_neighbours(study):
    variables = pd.DataFrame({"chromosome": np.arange(400) // 6 + 1, "position": 10 * np.arange(400)}, study[0].columns)
    genes = pd.DataFrame({"chr": "chr1", "pos": 10 * np.arange(COUNT)}, study[1].columns)
    near = nfs.screen_many(*study, annotations=variables, response_annotations=genes, window=10)
    assert near.responses["tested"].tolist() == [2, 3, 3, 3, 3, 2, 1] + 5 * [0]
    assert {(f"gene{k}", f"v{k}") for k in range(6)} <= set(near.selected)
    assert near.responses["p_value"].isna().sum() == 5
    assert (near.hits["chromosome"] == "1").all()
    for options, message in (
        ({}, "needs response_annotations"),
        ({"response_annotations": genes.assign(chr="Z")}, "alike"),
    ):
        with pytest.raises(nfs.InputError, match=message):
            nfs.screen_many(*study, annotations=variables, window=10, **options)


def test_an_interrupted_job_continues(study, found, tmp_path, monkeypatch):
    filtered, promising = [], many_method.promising_pairs

    def fail_once(batch, *others):
        filtered.append(batch.targets[0])
        if len(filtered) == 2:
            raise KeyboardInterrupt
        return promising(batch, *others)

    monkeypatch.setattr(many_method, "promising_pairs", fail_once)
    with pytest.raises(KeyboardInterrupt):
        nfs.screen_many(*study, threshold=0.01, resume_dir=tmp_path)
    assert nfs.screen_many(*study, threshold=0.01, resume_dir=tmp_path).selected == found.selected
    assert filtered == ["gene0", "gene1", "gene1"]


def test_the_command_takes_a_pattern_and_makes_one_report_and_one_run(study, found, tmp_path, capsys):
    pd.concat(study, axis=1).rename_axis("id").to_csv(tmp_path / "data.csv")
    words = "screen-many", tmp_path / "data.csv", "--target", "gene*", "--threshold", 0.01, "--out", tmp_path / "run"
    assert main(list(map(str, words))) == 0
    assert found.headline in capsys.readouterr().out
    assert pairs(pd.read_csv(tmp_path / "run/hits.csv")).to_numpy() == pytest.approx(pairs(found.hits), rel=0.01)
    assert len(pd.read_csv(tmp_path / "run/responses.csv")) == COUNT
    assert f"{COUNT} of {COUNT} responses" in (tmp_path / "run/report.html").read_text("utf-8")
    assert len(list(tmp_path.glob("run/wandb/offline-run-*"))) == 1


@pytest.mark.parametrize("options", [{"stepwise": True}, {"head": "deep"}, {"threshold": 0}])
def test_what_cannot_be_shared_is_refused(study, options):
    with pytest.raises(nfs.InputError, match=next(iter(options))):
        nfs.screen_many(*study, **options)


def test_responses_keep_their_names_or_else_their_places(study):
    x, y = study[0].iloc[:, :60], study[1][["gene0", "gene3"]]
    assert list(nfs.screen_many(x, y.set_axis(["y0", "y1"], axis=1)).responses.index) == ["y0", "y1"]
    assert list(nfs.screen_many(x, y.to_numpy()).responses.index) == [0, 1]
