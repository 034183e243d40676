"""The cores of one process share a job. The other tests run on one."""

import threading

import numpy as np
import pytest
import torch

import nfs_lightning as nfs
from nfs_lightning.runtime.blocks import core_pool, cores_for
from nfs_lightning.runtime.journal import Journal
from nfs_lightning.runtime.shared_work import SharedWork

CASES = {
    "gaps": lambda x: (x.mask(np.random.default_rng(0).random(x.shape) < 0.03), {}),
    "background": lambda x: (x, {"background": "always"}),
    "clusters": lambda x: (x, {"cluster": np.arange(len(x)) // 3}),
    "confounders": lambda x: (x, {"given": "confounders"}),
    "few variables": lambda x: (x.iloc[:, :5], {"trunk_steps": 20}),
}


@pytest.mark.parametrize("case", CASES)
def test_three_cores_give_the_results_of_one(screen, threads, case):
    data = nfs.simulate_factor_data(150, 400, effects=["linear", "quadratic"], strength=0.8, n_factors=2)
    x, settings = CASES[case](data.X)
    threads(1)
    alone = screen(x, data.y, **settings)
    threads(3)
    together = screen(x, data.y, **settings)
    assert torch.get_num_threads() == 3
    assert np.log10(together.table.filter(regex="^p_") / alone.table.filter(regex="^p_")).abs().max().max() < 0.01
    assert together.curves["variable"].tolist() == alone.curves["variable"].tolist()
    np.testing.assert_allclose(together.curves["effect"], alone.curves["effect"], atol=0.01)


def test_a_stopped_job_drops_its_queue_and_resumes_where_it_stopped(threads, tmp_path):
    threads(3)
    work, seen, stopped = SharedWork(journal=Journal(tmp_path)), [], threading.Event()

    def step(places):
        seen.extend(places)
        stopped.wait(0.05)
        return {"twice": torch.tensor(2 * places)}

    def stop(done, block):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work.over("job", 600, 6, step, on_cores=True, watch=stop)
    assert 0 < len(seen) < 300
    stopped.set()
    assert work.over("job", 600, 6, step, on_cores=True)["twice"].tolist() == [*range(0, 1200, 2)]
    assert sorted(seen) == [*range(600)]


def test_many_cores_run_a_few_jobs_with_several_threads_each(threads):
    threads(16)
    with core_pool(cores_for(torch.device("cpu"))) as each_core:
        assert set(each_core(lambda _: torch.get_num_threads(), range(20))) == {2}
    assert torch.get_num_threads() == 16


def test_a_faulty_cell_is_named_whichever_core_reads_it(screen, threads):
    threads(3)
    x = np.random.default_rng(0).normal(size=(50, 400))
    x[7, -1] = np.inf
    with pytest.raises(nfs.InputError, match=r"Row 7 .* column '399'"):
        screen(x, x[:, :3].sum(1))
