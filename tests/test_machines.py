"""Machines that the tests do not have, through stand-ins: a GPU, a cluster, macOS and an old Python."""

import errno
import fcntl
import os
import subprocess
from datetime import timedelta

import pytest
import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState

from demogen.datasets_scripts.runtime.files import exclusive
from demogen.datasets_scripts.runtime.processes import processes
from demogen.train import loop
from demogen.train.settings import Runtime
from modeling_demogen import DemoGenError
from tests.reference import ROOT


@pytest.fixture
def start_stage(tmp_path):
    """In an interpreter where Accelerate has not started yet."""
    AcceleratorState._reset_state(reset_partial_state=True)
    yield lambda: loop._start_accelerator(loop.Stage("bootstrap", tmp_path, 0, Runtime()))
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize(("asks_for_cpu", "device"), [("True", "cpu"), ("False", "mps")])
def test_a_machine_with_a_gpu_uses_the_cpu_when_told_to(start_stage, monkeypatch, asks_for_cpu, device):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(PartialState, "default_device", torch.device("mps"))
    monkeypatch.setenv("ACCELERATE_USE_CPU", asks_for_cpu)  # as `accelerate launch` spells it
    assert [each.device.type for each in (processes(), start_stage(), start_stage())] == [device] * 3


def test_the_process_group_waits_for_whole_stages(start_stage, monkeypatch):
    def init_process_group(timeout=timedelta(minutes=10), **_):
        raise TimeoutError(timeout)

    launched = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": 1}
    for name, value in launched.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(torch.distributed, "init_process_group", init_process_group)
    with pytest.raises(TimeoutError) as started:
        start_stage()
    assert started.value.args[0] > timedelta(days=3)


@pytest.mark.filterwarnings("ignore:.*flock")
def test_without_flock_the_lock_of_a_killed_job_is_named(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    lock = tmp_path / ".lock"
    lock.write_text("4242\nanother-node\n")
    with pytest.raises(DemoGenError, match=f"delete {lock}$"), exclusive(tmp_path):
        pass
    lock.unlink()
    with exclusive(tmp_path):
        assert lock.exists()
    assert not lock.exists()


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_the_slurm_script_gives_srun_its_cores_and_each_node_its_rank(tmp_path):
    script(tmp_path / "scontrol", "echo first; echo second")
    script(tmp_path / "srun", 'while [ "$1" != bash ]; do echo "$1"; shift; done; SLURM_NODEID=1 exec "$@"')
    script(tmp_path / ".venv/bin/accelerate", 'echo "$@"')
    job = {"JOB_NODELIST": "nodes", "NNODES": "2", "GPUS_ON_NODE": "8", "CPUS_PER_TASK": "16"}
    environment = {f"SLURM_{name}": value for name, value in job.items()}
    printed = subprocess.check_output(
        ["bash", ROOT / "configs" / "slurm.sh", "--preset", "paper"],
        cwd=tmp_path,
        env=environment | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert "--cpus-per-task=16" in printed.splitlines()
    assert (
        "--num_processes 16 --machine_rank 1 --main_process_ip first -m demogen run --preset paper" in printed
    )
