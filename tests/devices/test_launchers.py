"""SLURM is played by its environment variables."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning_fabric.utilities import rank_zero_only
from pytorch_lightning.loggers import CSVLogger

import nfs_lightning as nfs
from nfs_lightning.cli import main
from nfs_lightning.cli.arguments import parse
from nfs_lightning.cli.folder import claimed_folder
from nfs_lightning.runtime import sharding
from nfs_lightning.settings.run import DeviceSettings

QUICK = {"null_draws": 512, "trunk_steps": 10}
BATCH = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NODEID": "0", "SLURM_NODELIST": "localhost"}
REPORT = """
import sys
from pathlib import Path
from nfs_lightning.runtime.sharding import launch
from nfs_lightning.settings.run import DeviceSettings
ranks = launch(lambda team: team.gather([team.rank]), DeviceSettings("cpu", 2))
Path(f"ranks-{ranks}").touch()
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def data():
    return nfs.simulate_factor_data(150, 60, effects=["linear"], strength=1.2)


def task(rank, tasks):
    """What srun --ntasks sets."""
    numbers = {"PROCID": rank, "LOCALID": rank, "NTASKS": tasks, "STEP_NUM_TASKS": tasks}
    return BATCH | {f"SLURM_{name}": str(value) for name, value in numbers.items()}


@pytest.fixture
def inside(monkeypatch):
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


def run_all(script, *environments):
    Path("job.py").write_text(script)
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    jobs = [subprocess.Popen([sys.executable, "job.py"], env=os.environ | meeting | each) for each in environments]
    assert [job.wait(200) for job in jobs] == [0] * len(jobs)


@pytest.mark.parametrize(
    "environment",
    [task(0, 1), BATCH | {"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}],
    ids=["one task", "sbatch without srun"],
)
def test_a_lone_process_starts_the_others(environment):
    run_all(REPORT, environment)
    assert Path("ranks-[0, 1]").exists()


def test_sruns_tasks_share_every_step_and_keep_it_in_the_journal(data):
    options = QUICK | {"groups": {k: [f"x{k + 1}", "x5"] for k in range(8)}, "top_pairs": 3, "fdr": 0.9}
    options |= {"stepwise": True, "pairs": [("x1", "x2"), ("x3", "x4")]}
    script = f"""
import nfs_lightning as nfs
data = nfs.simulate_factor_data(150, 60, effects=["linear"], strength=1.2)
nfs.screen(data.X, data.y, accelerator="cpu", devices=2, resume_dir="kept", **{options}).save("model.ckpt")
"""
    run_all(script, task(0, 2), task(1, 2))
    shared, alone = nfs.load("model.ckpt"), nfs.screen(data.X, data.y, **options)
    for name in "table", "groups", "pairs":
        first, second = (getattr(each, name).filter(regex="^p_") for each in (shared, alone))
        np.testing.assert_allclose(first, second, rtol=0.01)
    for step, least in {"draws": 2, "block": 2, "joint": 2, "pairs": 2, "signals": 1}.items():
        assert len(list(Path("kept").glob(f"*-{step}*.ckpt"))) >= least


def test_a_users_trainer_shards_the_variables():
    script = """
import numpy as np, pytorch_lightning as pl, nfs_lightning as nfs
data = nfs.simulate_factor_data(200, 50, effects=["linear"], strength=1.2)
quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
for devices in 2, 1:
    net, module = nfs.RegressionNet(head="deep"), nfs.DiversifiedFactorDataModule(data.X, data.y, block_size=20)
    seen = []
    note = pl.callbacks.LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: seen.append(batch[0][0]))
    trainer = pl.Trainer(accelerator="cpu", devices=devices, max_epochs=3, callbacks=[note], **quiet)
    trainer.fit(net, datamodule=module)
    values = np.concatenate([net(batch).values for batch in module.blocks()])
    np.savez(f"{devices}-{trainer.global_rank}", values=values, seen=np.unique(seen))
    if trainer.global_rank:
        break
"""
    run_all(script, {})
    first, second, alone = (np.load(f"{name}.npz") for name in ("2-0", "2-1", "1-0"))
    assert (first["seen"].tolist(), 20 in second["seen"]) == ([0, 40], True)
    assert alone["values"][0].std() > 0.1
    for shared in first, second:
        np.testing.assert_allclose(shared["values"], alone["values"], atol=1e-4)


@pytest.mark.parametrize(
    ("environment", "where", "message"),
    [
        (task(0, 4), {"devices": 2}, "srun started 4 processes"),
        (BATCH | {"SLURM_NTASKS": "4"}, {"devices": 2, "num_nodes": 2}, "srun or torchrun"),
    ],
)
def test_a_job_of_the_wrong_shape_is_refused(data, inside, environment, where, message):
    inside(environment)
    with pytest.raises(nfs.InputError, match=message):
        nfs.screen(data.X, data.y, **where)


def test_several_devices_are_refused_at_once_in_a_notebook(data, monkeypatch):
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    monkeypatch.setattr("nfs_lightning.api.run_screen", None)
    with pytest.raises(nfs.InputError, match="notebook"):
        nfs.screen(data.X, data.y, devices=2)


@pytest.mark.parametrize(("visible", "chosen"), [(1, 0), (4, 2)])
def test_a_task_takes_its_own_gpu_or_the_one_that_it_sees(inside, monkeypatch, visible, chosen):
    inside(task(2, 4))
    for name, answer in {"is_available": True, "device_count": visible, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *device, answer=answer: answer)
    monkeypatch.setattr(sharding.Fabric, "launch", lambda fabric, job: job(fabric))
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    assert sharding.launch(lambda team: team.device, DeviceSettings("cuda", 4)) == torch.device("cuda", chosen)


def test_tasks_that_would_all_do_one_job_are_refused(data, inside, capsys):
    data.X.assign(y=data.y).to_csv("data.csv", index=False)
    inside(task(1, 4))
    words = ["screen", "data.csv", "--target", "y"]
    with claimed_folder(parse(words), ["y"]):
        assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "srun's 4 processes are one job, give --devices" in line


def test_an_independent_job_logs_whatever_its_rank(data, inside, monkeypatch):
    inside(task(3, 4))
    monkeypatch.setattr(rank_zero_only, "rank", 3)
    nfs.screen(data.X, data.y, logger=CSVLogger("logs"), **QUICK)
    assert "diagnostics/selected" in next(Path("logs").rglob("metrics.csv")).read_text()
    assert rank_zero_only.rank == 3


def test_the_others_wait_for_a_leader_that_works_alone_for_days(inside, monkeypatch):
    inside(task(1, 2))
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    monkeypatch.setattr(sharding.Fabric, "launch", lambda fabric, job: fabric.strategy._timeout)
    assert sharding.launch(None, DeviceSettings("cpu", 2)).days >= 7


def test_a_stray_hpc_checkpoint_is_ignored(data, inside):
    inside(task(0, 1))
    Path("hpc_ckpt_1.ckpt").write_text("of another job")
    assert nfs.screen(data.X, data.y, **QUICK).selected[0] == "linear_0"
    assert [path.name for path in Path().iterdir()] == ["hpc_ckpt_1.ckpt"]
