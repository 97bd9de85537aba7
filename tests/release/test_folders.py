"""The release's data sets, support sets, run folders and adapters open whole, and go on where they were."""

import json
import shutil

import datasets
import pytest
from accelerate.optimizer import AcceleratedOptimizer
from safetensors.torch import load_file

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.storage import open_dataset
from tests.comparing import assert_holds, assert_trained_alike
from tests.helpers import demogen
from tests.release.stored import RELEASE, copy_with_code, read

COMMANDS = read(RELEASE / "commands.json")
DATA = read(RELEASE / "answers" / "data.json")
STAGES = ["bootstrap", "generator", "icl"]


@pytest.fixture
def run(tmp_path):
    return copy_with_code(RELEASE / "run", tmp_path / "run")


@pytest.fixture
def updates(monkeypatch):
    """The optimiser of each update that is made during the test."""
    made, step = [], AcceleratedOptimizer.step
    monkeypatch.setattr(
        AcceleratedOptimizer, "step", lambda optimizer: made.append(optimizer) or step(optimizer)
    )
    return made


def contents(folder, *patterns):
    return {path.relative_to(folder): path.read_bytes() for one in patterns for path in folder.rglob(one)}


@pytest.mark.parametrize("name", DATA)
def test_a_data_set_or_support_set_opens_whole(name, tmp_path):
    ours, theirs = (
        open_dataset(RELEASE / name),
        datasets.load_dataset(str(RELEASE / name), cache_dir=tmp_path),
    )
    assert ours.sizes == theirs.num_rows == DATA[name]["sizes"]
    assert_holds(list(ours.rows("dev", limit=2, seed=0)), DATA[name]["sample"], tolerance=0)
    for split in ours.sizes:
        assert_holds(list(ours.rows(split)), theirs[split].to_list(), split, tolerance=0)


def test_the_same_seed_still_builds_the_released_rows(tmp_path):
    released, built = (
        open_dataset(RELEASE / "run" / "data"),
        build_dataset("gscan", tmp_path, seed=11, fraction=0.001),
    )
    assert built.sizes == released.sizes
    for split in released.sizes:
        assert_holds(list(built.rows(split)), list(released.rows(split)), split)


def test_the_command_of_a_support_set_finds_it_finished(run, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE / "supports", "supports")
    status, _, messages = demogen(capsys, *COMMANDS["supports"])
    assert status == 0, messages
    assert contents(tmp_path / "supports", "*.parquet") == contents(RELEASE / "supports", "*.parquet")


def test_the_command_of_a_finished_run_retrains_nothing_and_gives_its_scores(run, capsys, updates):
    status, _, messages = demogen(capsys, "run", *COMMANDS["run"], "--out", run)
    assert (status, updates) == (0, []), messages
    assert contents(run, "*.safetensors", "*.parquet") == contents(
        RELEASE / "run", "*.safetensors", "*.parquet"
    )
    before, after = (read(folder / "results.json") for folder in (RELEASE / "run", run))
    kept = ["splits", "sample", "data", "model", "seed", "strategy", "oracle", "leaks", "learning_curves"]
    assert_holds(after, {key: before[key] for key in kept}, tolerance=0)
    assert after.keys() >= before.keys()


@pytest.mark.parametrize("stage", STAGES)
def test_a_run_that_was_interrupted_goes_on_from_its_checkpoint(run, capsys, updates, stage):
    later = STAGES[STAGES.index(stage) :] + ["supports"] * (stage != "icl")
    for name in ("model", "predictions", *later):
        shutil.rmtree(run / name)
    (run / "results.json").unlink()
    shutil.copytree(RELEASE / "interrupted" / stage, run / stage)

    command = ["run"] if stage == "icl" else ["train", stage]
    status, _, messages = demogen(capsys, *command, *COMMANDS["run"], "--out", run)
    assert status == 0, messages
    assert len(updates) == COMMANDS["updates_left"]
    resumed, whole = (folder / stage for folder in (run, RELEASE / "run"))
    losses = [[point["loss"] for point in read(one / "finished.json")["curve"]] for one in (resumed, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)

    stored = load_file(RELEASE / "interrupted" / stage / "checkpoint.safetensors")
    start = {name.removeprefix("model/"): one for name, one in stored.items() if name.startswith("model/")}
    assert_trained_alike(*(load_file(one / "model.safetensors") for one in (resumed, whole)), start)


@pytest.mark.parametrize("resumes", [False, True])
def test_an_adapter_brings_its_prompt_settings_and_gives_its_scores(tmp_path, capsys, monkeypatch, resumes):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE / "llm", "llm", ignore=None if resumes else shutil.ignore_patterns("scores"))
    options = ["--model", "llm/base", "--data", "llm/data", "--adapter", "llm/adapter", "--out", "llm/scores"]
    status, _, messages = demogen(capsys, "llm", "evaluate", *options)
    assert status == 0, messages
    assert "warning" not in messages

    def outcome(scores):
        rows = [
            row
            for path in sorted(scores.glob("predictions/*.jsonl"))
            for row in path.read_text().splitlines()
        ]
        return {"splits": read(scores / "results.json")["splits"], "predictions": list(map(json.loads, rows))}

    released = outcome(RELEASE / "llm" / "scores")
    assert len(released["predictions"]) == 4
    assert_holds(outcome(tmp_path / "llm" / "scores"), released)
