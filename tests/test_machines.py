"""Machines that the tests do not have, through stand-ins: a GPU, a cluster, macOS and an old Python."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState
from packaging.requirements import Requirement

from demogen.datasets_scripts.runtime.files import exclusive
from demogen.datasets_scripts.runtime.processes import in_turn, processes
from demogen.train import loop
from demogen.train.settings import Runtime
from modeling_demogen import DemoGenError, retrieval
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


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """What a killed job leaves on a file system without `flock`."""

    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / ".lock").write_text("4242\nanother-node\n")
    return tmp_path / ".lock"


@pytest.mark.filterwarnings("ignore:.*flock")
def test_without_flock_a_wait_names_the_lock_and_ends_once_it_is_deleted(lock, monkeypatch):
    def obey(message):
        assert message.endswith(f"delete {lock}")
        lock.unlink()

    monkeypatch.setattr("demogen.datasets_scripts.runtime.processes.say", obey)
    with in_turn(lock):
        assert "another-node" not in lock.read_text()
    assert not lock.exists()


@pytest.mark.filterwarnings("ignore:.*flock")
def test_without_flock_the_lock_of_a_killed_job_is_named(tmp_path, lock):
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


@pytest.fixture
def make(tmp_path):
    """Run a copy of the Makefile with a stand-in for Python, and give its output."""
    for name in ("Makefile", "setup.cfg", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    body = """case "$1 $2" in
        -c*) exec {real} -S -c "import sys; sys.version_info = {version}; sys.modules['pip'] = sys; $2";;
        "-m venv") rm -rf .venv; mkdir -p .venv/bin
            for name in python demogen pytest; do cp "$0" .venv/bin/$name; done;;
        *) echo "ran $*";;
    esac"""

    def run(target, version, *settings):
        python = script(tmp_path / "python", body.format(real=sys.executable, version=version))
        return subprocess.run(
            ["make", "-s", target, f"PYTHON={python}", *settings],
            cwd=tmp_path,
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )

    return run


def test_an_old_python_is_refused_before_anything_is_made(make, tmp_path):
    done = make("run", (3, 10))
    assert done.returncode and "needs Python 3.11" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_make_run_replaces_an_unfit_venv_and_installs_no_extra(make, tmp_path):
    script(tmp_path / ".venv/bin/python", "exit 1")
    assert make("run", (3, 11)).stdout.endswith("-e .\nran run\n")
    assert make("run", (3, 11)).stdout == "ran run\n"
    assert "-e .[dev]\n" in make("test", (3, 11)).stdout
    assert make("run", (3, 11)).stdout == "ran run\n"


def test_a_venv_that_only_lacks_pip_is_kept(make, tmp_path):
    script(tmp_path / ".venv/bin/python", '[ "$2" != "import pip" ] && echo "kept $2"')
    script(tmp_path / ".venv/bin/demogen", "")
    assert make("run", (3, 11), "TORCH_CPU=").stdout.endswith("kept ensurepip\nkept pip\n")


@pytest.mark.parametrize(("system", "has_gpu"), [("Linux", False), ("Linux", True), ("Darwin", False)])
def test_only_linux_without_a_gpu_takes_pytorchs_cpu_build(make, tmp_path, system, has_gpu):
    if shutil.which("nvidia-smi") or shutil.which("rocminfo"):
        pytest.skip("this machine has a GPU")
    script(tmp_path / "uname", f"echo {system}")
    if has_gpu:
        script(tmp_path / "nvidia-smi", "")
    printed = make("run", (3, 11), "TORCH_CPU=cpu-builds").stdout
    assert ("--index-url cpu-builds" in printed) == (system == "Linux" and not has_gpu)


def test_set_up_goes_on_where_the_cpu_build_is_out_of_reach(make, tmp_path):
    script(tmp_path / ".venv/bin/python", 'case "$*" in *--index-url*) exit 1;; *) echo "ran $*";; esac')
    script(tmp_path / ".venv/bin/demogen", "echo trained")
    assert make("run", (3, 11)).stdout.endswith("-e .\ntrained\n")


def test_on_macos_faiss_is_not_pinned_and_keeps_to_one_thread(monkeypatch):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pin = Requirement(next(line for line in lines if line.startswith("faiss")).partition("#")[0])
    assert [pin.marker.evaluate({"sys_platform": name}) for name in ("linux", "darwin")] == [True, False]

    threads, environment = [], {}
    monkeypatch.setitem(sys.modules, "faiss", SimpleNamespace(omp_set_num_threads=threads.append))
    monkeypatch.setattr(retrieval, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(retrieval, "sys", SimpleNamespace(platform="darwin"))
    retrieval._faiss()
    assert (threads, environment) == ([1], {"KMP_DUPLICATE_LIB_OK": "TRUE"})
