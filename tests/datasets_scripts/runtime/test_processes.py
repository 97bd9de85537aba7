"""Two real processes, and real kills."""

import json
import runpy
import socket

import pytest
import torch
import yaml
from accelerate.commands.config.config_args import load_config_from_file
from safetensors.torch import load_file

from demogen.datasets_scripts.storage import open_dataset
from modeling_demogen import DemoGenModel
from tests.comparing import assert_same_records
from tests.helpers import BRIEF, TRAINED_BUNDLE, demogen, python
from tests.reference import ROOT

ON_TWO_CPUS = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
# One launch does everything, since starting is most of its cost. The scripts run as they do when launched.
DRIVER = """
import json, runpy, sys
from demogen.evaluation import scoring
from demogen.cli import main
from demogen.datasets_scripts.strategies import support_sets
from demogen.datasets_scripts.runtime.processes import agreed, processes

assert processes().num_processes == 2
assert agreed(lambda: 1 / (1 - processes().process_index)) == 1  # the second process must not even ask
support_sets.QUERIES_IN_SHARD = scoring.QUERIES_AT_ONCE = 5
for command in json.loads(sys.argv[1]):
    if command[0].endswith(".py"):
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")
    else:
        main(command)
"""


def launch(*arguments, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        port,
    ]
    return python("-m", "accelerate.commands.launch", *options, *arguments, **environment)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """The trained bundle in float64, where the rounding of another batch cannot reorder near ties."""
    folder, bundle = tmp_path_factory.mktemp("exact"), DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    del bundle.config.results
    bundle.double().save_pretrained(folder)
    return folder


def commands(data, bundle, out):
    run = [*BRIEF, "--data", data, "--out", out / "run", "--bootstrap.optimizer", "adamw"]
    run += ["--system", "no-reader"]  # the reader draws noise for each pass, so its losses follow the split
    packed = [*BRIEF[2:], "--preset", "paper-small", "--data", data, "--out", out / "packed"]
    packed += ["--bootstrap.review-steps", 2, "--bootstrap.optimizer", "adamw"]
    packed += ["--bootstrap.model.attention-noise", 0]  # which each process draws for itself
    scored = ["evaluate", bundle, "--data", data, "--splits", "test_d"]
    return [
        ["train", "bootstrap", *run],
        ["train", "generator", *run],
        ["train", "icl", *run],
        ["run", *run],
        ["train", "bootstrap", *packed],
        ["train", "generator", *packed],
        [
            "supports",
            "demogen",
            "--model",
            bundle,
            "--data",
            data,
            "--splits",
            "test_h",
            "--limit",
            23,
            "--out",
            out / "supports",
        ],
        [*scored, "--limit", 23, "--out", out / "23"],
        [*scored, "--limit", 1, "--out", out / "1"],
    ]


@pytest.fixture(scope="module")
def two(tmp_path_factory, small_gscan, exact):
    out = tmp_path_factory.mktemp("two")
    (out / "driver.py").write_text(DRIVER)
    launched = [
        [ROOT / "train" / f"{command[1]}.py", *command[2:], "--gradient-accumulation", 2]
        if command[0] == "train"
        else command
        for command in commands(small_gscan.folder, exact, out)
    ]
    printed = launch(
        out / "driver.py", json.dumps([list(map(str, command)) for command in launched]), **ON_TWO_CPUS
    )
    return out, printed


@pytest.fixture(scope="module")
def one_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("one")


@pytest.fixture
def one(one_folder, capsys, small_gscan, exact):
    if not (one_folder / "run").exists():
        for command in commands(small_gscan.folder, exact, one_folder):
            assert demogen(capsys, *command)[0] == 0
    return one_folder


def test_two_processes_with_accumulation_follow_the_schedule_and_losses_of_one(one, two):
    alone, shared = (json.loads((out / "run" / "results.json").read_text()) for out in (one, two[0]))
    assert (alone["machine"]["processes"], shared["machine"]["processes"]) == (1, 2)
    for stage, curve in alone["learning_curves"].items():
        other = shared["learning_curves"][stage]
        assert [(p["step"], p["learning_rate"]) for p in other] == [
            (p["step"], p["learning_rate"]) for p in curve
        ]
        if (
            stage != "icl"
        ):  # whose supports, from barely trained models, turn on the last digits of their weights
            assert [point["loss"] for point in other] == pytest.approx(
                [point["loss"] for point in curve], rel=1e-3
            )
    heads = [
        load_file(out / "run" / "bootstrap" / "model.safetensors")["decoder.head.weight"]
        for out in (one, two[0])
    ]
    # On average, since Adam can turn one weight's gradient of mere rounding into a whole step.
    assert (heads[0] - heads[1]).abs().mean() < 1e-5


@pytest.mark.parametrize("stage", ["bootstrap", "generator"])
def test_two_processes_train_on_packed_examples_as_one_does(one, two, stage):
    alone, shared = (load_file(out / "packed" / stage / "model.safetensors") for out in (one, two[0]))
    gaps = torch.cat([(alone[name] - shared[name]).flatten() for name in alone])
    assert gaps.abs().mean() < 1e-5


def test_two_processes_write_the_support_set_of_one(one, two):
    alone, shared = (open_dataset(out / "supports") for out in (one, two[0]))
    assert len(shared.files["test_h"]) == 5
    assert_same_records(list(shared.rows("test_h")), list(alone.rows("test_h")))


@pytest.mark.parametrize("examples", [23, 1])
def test_two_processes_score_each_example_once(one, two, examples):
    alone, shared = ((out / str(examples) / "test_d-00000.jsonl").read_text() for out in (one, two[0]))
    assert len({json.loads(line)["row"] for line in shared.splitlines()}) == shared.count("\n") == examples
    assert_same_records(*(list(map(json.loads, text.splitlines())) for text in (shared, alone)))


def test_only_one_process_prints_results(two):
    assert two[1].count("Exact match.") == 3


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two CUDA devices")
def test_two_gpus_in_bfloat16(tmp_path, small_gscan):
    launch(
        "--mixed_precision",
        "bf16",
        "-m",
        "demogen",
        "run",
        *BRIEF,
        "--data",
        small_gscan.folder,
        "--out",
        tmp_path,
    )
    machine = json.loads((tmp_path / "results.json").read_text())["machine"]
    assert (machine["device"], machine["processes"]) == ("cuda", 2)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_accelerate_reads_the_shipped_configs(path):
    assert load_config_from_file(str(path)).num_processes == yaml.safe_load(path.read_text())["num_processes"]


def test_killed_at_random_moments_a_run_ends_with_the_same_weights_and_rows(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["kill.py", "--kills", "2"])
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "kill.py"))
    benchmark["RUN"] += [*BRIEF, "--icl.examples", "40"]  # later flags win
    with pytest.raises(SystemExit):
        benchmark["main"]()
    report = json.loads(capsys.readouterr().out)
    assert report["kills"] == 2
    assert report["outputs_compared"] > 20
    assert report["differing"] == []
