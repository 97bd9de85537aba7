"""Released data sets, support sets, finished runs and adapters open whole, and give their scores."""

import json
import shutil
from pathlib import Path

import datasets
import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.storage import open_dataset
from modeling_demogen import DemoGenModel
from tests.comparing import assert_holds
from tests.helpers import demogen
from tests.release.stored import FIXTURES, RELEASE, RUNS, SECOND, read

DATA = {
    f"{release.name}/{name}": pinned
    for release in (RELEASE, SECOND)
    for name, pinned in read(release / "answers" / "data.json").items()
}
WORDS = "release-0.2/words/run"


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """Copies some of a release's folders to the working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda release, *names: [shutil.copytree(release / name, Path(name)) for name in names]


@pytest.fixture
def run(request, copied):
    """A copy of a finished run, with any data beside it; its original; and its options."""
    original = FIXTURES / request.param
    if request.param == WORDS:
        return copied(SECOND, "words")[0] / "run", original, RUNS[WORDS]
    return copied(original.parent, original.name)[0], original, RUNS[request.param]


@pytest.fixture
def updates():
    """The optimiser of each update that is made during the test."""
    made = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: made.append(optimizer)):
        yield made


def contents(folder, *patterns):
    return {path.relative_to(folder): path.read_bytes() for one in patterns for path in folder.rglob(one)}


def succeeds(capsys, *arguments):
    status, printed, messages = demogen(capsys, *arguments)
    assert status == 0, messages
    return printed


def exact_matches(results):
    return {split: [scores["correct"], scores["examples"]] for split, scores in results["splits"].items()}


@pytest.mark.parametrize("name", [*DATA, "format-1/data", "format-1/supports"])
def test_a_data_set_or_support_set_opens_whole(name, tmp_path):
    ours, theirs = (
        open_dataset(FIXTURES / name),
        datasets.load_dataset(str(FIXTURES / name), cache_dir=tmp_path),
    )
    assert ours.sizes == theirs.num_rows
    for split in ours.sizes:
        assert_holds(list(ours.rows(split)), theirs[split].to_list(), split, tolerance=0)
    if name in DATA:
        found = {"sizes": ours.sizes, "sample": list(ours.rows("dev", limit=2, seed=0))}
        assert_holds(found, DATA[name], tolerance=0)


def test_the_same_seed_still_builds_the_released_rows(tmp_path):
    released, built = (
        open_dataset(RELEASE / "run" / "data"),
        build_dataset("gscan", tmp_path, seed=11, fraction=0.001),
    )
    assert built.sizes == released.sizes
    for split in released.sizes:
        assert_holds(list(built.rows(split)), list(released.rows(split)), split)


@pytest.mark.parametrize(
    ("release", "inputs", "out"),
    [(RELEASE, ["run", "supports"], "supports"), (SECOND, ["words"], "words/supports")],
)
def test_the_command_of_a_support_set_finds_it_finished(copied, capsys, release, inputs, out):
    copied(release, *inputs)
    succeeds(capsys, *read(release / "commands.json")["supports"], "--out", out)
    assert contents(Path(out), "*.parquet") == contents(release / out, "*.parquet")


@pytest.mark.parametrize("run", RUNS, indirect=True)
def test_the_command_of_a_finished_run_retrains_nothing_and_gives_its_scores(run, capsys, updates):
    folder, original, options = run
    printed = succeeds(capsys, "run", *options, "--out", folder)
    assert not updates
    stored = ("*.safetensors", "*.parquet", "*.jsonl")
    assert contents(folder, *stored) == contents(original, *stored)
    before, after = (read(one / "results.json") for one in (original, folder))
    kept = ["splits", "sample", "data", "model", "seed", "strategy", "oracle", "leaks", "learning_curves"]
    assert_holds(after, {key: before[key] for key in kept}, tolerance=0)
    assert all(split in printed for split in before["splits"])


@pytest.mark.parametrize("run", ["release-0.1/run", WORDS], indirect=True)
def test_a_finished_run_is_reported(run, capsys):
    succeeds(capsys, "report", run[0], "--out", "report.html", "--limit", 1)
    assert read(run[1] / "results.json")["data"]["name"] in Path("report.html").read_text()


@pytest.mark.parametrize("run", [WORDS], indirect=True)
class TestAFinishedRunOfWords:
    def test_evaluate_gives_its_scores(self, run, capsys):
        released = read(run[1] / "results.json")
        sample = [f"--{name}={value}" for name, value in released["sample"].items()]
        printed = succeeds(capsys, "evaluate", run[0], "--data", "words/data", *sample, "--json")
        assert exact_matches(json.loads(printed)) == exact_matches(released)

    def test_its_config_and_its_stages_repeat_it_with_no_training(self, run, capsys, updates):
        succeeds(capsys, "run", "--config", run[0], "--reuse", run[0], "--out", "again")
        assert not updates
        assert exact_matches(read(Path("again/results.json"))) == exact_matches(read(run[1] / "results.json"))

    def test_training_goes_on_from_its_bundle(self, run, capsys, updates):
        still = [
            f"--{stage}.{flag}"
            for stage in ("bootstrap", "generator", "icl")
            for flag in ("steps=2", "learning-rate=1e-9")
        ]
        options = ["--data", "words/data", "--limit", 2, "--icl.examples", 8, *still]
        succeeds(capsys, "run", "--init-from", run[0], *options, "--out", "more")
        cases = read(SECOND / "answers" / "words.json").values()
        records = DemoGenModel.from_pretrained("more/model").predict([case["query"] for case in cases])
        assert updates
        assert [record["draft"] for record in records] == [case["answer"]["draft"] for case in cases]


@pytest.mark.parametrize("release", [RELEASE, SECOND], ids=lambda release: release.name)
@pytest.mark.parametrize("resumes", [False, True])
def test_an_adapter_brings_its_prompt_settings_and_gives_its_scores(copied, capsys, release, resumes):
    copied(RELEASE, "llm/base", "llm/data")
    copied(release, "llm/adapter", *["llm/scores"] * resumes)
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

    released = outcome(release / "llm" / "scores")
    assert len(released["predictions"]) == 4
    assert_holds(outcome(Path("llm/scores")), released)
