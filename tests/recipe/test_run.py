import json
import re
import shutil

import pytest

from demogen.datasets_scripts.runtime.files import exclusive
from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from demogen.datasets_scripts.storage import open_dataset
from demogen.datasets_scripts.strategies import find_strategy
from modeling_demogen import BootstrapModel, DemoGenModel
from tests.comparing import assert_same_records
from tests.helpers import BRIEF, demogen

FT_STAGES = ("bootstrap", "augmented")


@pytest.fixture
def run(capsys, small_gscan):
    def run(out, *options, command=("run",)):
        return demogen(capsys, *command, *BRIEF, "--data", small_gscan.folder, "--out", out, *options)

    return run


@pytest.fixture(scope="module")
def finished_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("finished") / "run"


@pytest.fixture
def finished(finished_folder, run):
    """A finished run, made once. Tests only read it."""
    if not finished_folder.exists():
        assert run(finished_folder)[0] == 0
    return finished_folder


def results(folder):
    return json.loads((folder / "results.json").read_text())


def weights(folder, stage="model"):
    return (folder / stage / "model.safetensors").read_bytes()


def test_a_run_ends_with_a_bundle_results_and_a_table_and_repeats_nothing(finished, run, small_gscan):
    written = {path: path.stat().st_mtime_ns for path in finished.rglob("*.safetensors")}
    status, table, messages = run(finished)

    assert status == 0
    assert {"bootstrap", "generator", "icl"} <= {*re.findall(r"(\w+): already trained", messages)}
    assert {path: path.stat().st_mtime_ns for path in finished.rglob("*.safetensors")} == written
    assert list(results(finished)["splits"]) == [split for split in small_gscan.sizes if split != "train"]
    assert {scores["examples"] for scores in results(finished)["splits"].values()} == {4}
    assert "bootstrap alone" in table
    assert next(line for line in table.splitlines() if line.startswith("test_h")).split()[-2:] == [
        "0.80",
        "0.22",
    ]
    assert "test_h" in (finished / "model" / "README.md").read_text()
    assert not list(finished.rglob("checkpoint*"))


def test_evaluate_gives_the_runs_own_scores_and_predictions(finished, capsys, small_gscan, tmp_path):
    options = ["--data", small_gscan.folder, "--limit", 4, "--json", "--out", tmp_path]
    status, printed, _ = demogen(capsys, "evaluate", finished / "model", *options)
    assert status == 0
    assert json.loads(printed)["splits"] == results(finished)["splits"]
    name = "test_h-00000.jsonl"
    assert (tmp_path / name).read_text() == (finished / "predictions" / name).read_text()


def test_the_stages_one_by_one_give_the_bundle_of_one_run(finished, run, tmp_path):
    for stage in ("generator", "bootstrap"):
        assert run(tmp_path, command=("train", stage))[1].strip() == str(tmp_path / stage)
        assert not (tmp_path / "supports").exists()
    assert run(tmp_path, command=("train", "icl"))[0] == 0
    assert weights(tmp_path) == weights(finished)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--icl.learning-rate", "0.1"], "icl.learning_rate = 0.008, not 0.1"),
        (["--seed", "3"], "seed = 0, not 3"),
        (["--supports.count", "2"], "supports.count = 18, not 2"),
        (["--icl.no-rewrites"], "icl.rewrites = True, not False"),
        (["--strategy", "heuristic"], "strategy = demogen, not heuristic"),
        (["--limit", "3"], "limit = 4, not 3"),
    ],
)
def test_a_rerun_with_other_settings_is_refused_by_name(finished, run, options, named):
    status, _, message = run(finished, *options)
    assert status == 1
    assert named in message


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--icl.steps", "0"], "icl.steps is 0"),
        (["--bootstrap.model.hidden-size", "30"], "bootstrap.model.hidden_size (30)"),
        (["--recipe", "veto", "--system", "no-reader", "--supports.ranking", "manner"], "needs the reader"),
        (["--strategy", "heuristic", "--icl.model.edits", "manner"], "--icl.model.edits conflicts"),
        (["--strategy", "best"], "no strategy called 'best'"),
        (["--system", "no-veto"], "would change nothing"),
        (["--solver", "squares"], "squares is no solver"),
        (["--composer", "best"], "no composer called 'best'"),
        (["--proposer", "no_such_module:Best"], "cannot load"),
        (["--data", "/no/such/folder"], "/no/such/folder: no such folder"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(run, tmp_path, options, named):
    status, _, message = run(tmp_path / "run", *options)
    assert (status, message.count("\n")) == (1, 1)
    assert named in message
    assert not (tmp_path / "run").exists()


def test_a_second_process_on_the_folder_is_refused(run, tmp_path):
    with exclusive(tmp_path):
        status, _, message = run(tmp_path)
    assert status == 1
    assert "another process" in message


def test_supports_from_another_model_are_detected(finished, run, tmp_path):
    status, _, message = run(tmp_path, "--seed", 1, "--support-set", finished / "supports")
    assert status == 1
    assert "not from this run's bootstrap" in message


def test_a_later_stage_is_not_kept_on_top_of_a_retrained_one(finished, run, tmp_path):
    copy = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(copy / "bootstrap")
    status, _, message = run(copy, "--bootstrap.steps", 3)
    assert status == 1
    assert "supports was started with made_with.bootstrap" in message


def test_seeds_share_the_stages_that_they_have_in_common(finished, run, tmp_path):
    status, table, messages = run(tmp_path, "--seeds", 0, 1, "--support-seed", 0)
    first, second = tmp_path / "seed-0", tmp_path / "seed-1"
    assert status == 0
    assert re.findall(r"(\w+): reusing", messages) == ["bootstrap", "generator", "supports"]
    assert "seed 0" in table and "seed 1" in table
    assert weights(first) == weights(finished)
    assert weights(second, "bootstrap") == weights(first, "bootstrap")
    assert weights(second, "icl") != weights(first, "icl")


def test_without_data_seeds_share_one_gscan(capsys, tmp_path):
    options = ["--system", "tf", "--data-fraction", 0.002, "--seeds", 4, 5, "--out", tmp_path]
    assert demogen(capsys, "run", *BRIEF, *options)[0] == 0
    hashes = {results(tmp_path / f"seed-{seed}")["data"]["content_hash"] for seed in (4, 5)}
    assert hashes == {open_dataset(tmp_path / "data").content_hash}
    assert weights(tmp_path / "seed-4") != weights(tmp_path / "seed-5")


def test_the_bootstrap_alone_is_the_recipes_own(finished, run, tmp_path):
    status, _, messages = run(tmp_path, "--system", "bootstrap", "--reuse", finished, "--limit", 1)
    assert status == 0, messages
    assert weights(tmp_path, "bootstrap") == weights(finished, "bootstrap")
    assert results(tmp_path)["parts"] == {"solver": "bootstrap", "proposers": [], "composers": []}


def test_a_reused_generator_fits_a_run_with_other_action_tokens(finished, run, tmp_path):
    status, _, messages = run(tmp_path, "--max-run", 1, "--reuse", finished, "--limit", 1)
    assert status == 0, messages
    assert "generator: reusing" in messages
    assert DemoGenModel.from_pretrained(tmp_path / "model").processor.max_run == 1


def test_ft_answers_with_a_second_model_that_trained_on_the_supports(run, tmp_path):
    status, _, messages = run(tmp_path, "--system", "ft", "--strategy", "heuristic", "--limit", 1)
    assert status == 0, messages
    bundle = DemoGenModel.from_pretrained(tmp_path / "model")
    own, first, second = (
        weights_fingerprint(one)
        for one in (bundle.bootstrap, *(BootstrapModel.from_pretrained(tmp_path / n) for n in FT_STAGES))
    )
    assert (own == first, own == second, bundle.icl) == (False, True, None)


@pytest.mark.parametrize("strategy", ["heuristic", "gandr"])
def test_a_strategy_gets_a_composer_that_can_use_it_and_its_bundle_answers(
    finished, run, tmp_path, strategy, request
):
    kind = find_strategy(strategy)
    if not kind.oracle:
        request.getfixturevalue("sentence_model")
    status, table, messages = run(tmp_path, "--strategy", strategy, "--reuse", finished, "--limit", 1)
    assert status == 0, messages
    assert "since squares cannot use such supports" in messages
    found = results(tmp_path)
    assert (found["recipe"], found["system"], found["oracle"]) == ("grid", strategy, kind.oracle)
    assert found["parts"]["composers"][0] == "in-context"
    assert ("ORACLE" in table) == kind.oracle
    assert weights(tmp_path, "bootstrap") == weights(finished, "bootstrap")

    bundle = DemoGenModel.from_pretrained(tmp_path / "model")
    assert bundle.icl.config.support_states == kind.other_states
    saved = json.loads((tmp_path / "predictions" / "test_a-00000.jsonl").read_text())
    answer = bundle.predict({"instruction": saved["instruction"], "state": saved["state"]})
    assert answer["supports"]
    assert_same_records([{key: saved[key] for key in answer}], [answer])


@pytest.mark.parametrize(
    ("flag", "leak"), [("--supports.gold-filter", "gold filter"), ("--target-first", "target first")]
)
def test_a_leak_is_stamped_on_every_result(finished, run, tmp_path, capsys, small_gscan, flag, leak):
    status, table, _ = run(tmp_path, flag, "--reuse", finished, "--limit", 2)
    again = demogen(capsys, "evaluate", tmp_path, "--data", small_gscan.folder, "--limit", 2, "--json")[1]
    assert status == 0
    assert f"LEAK: {leak}" in table
    assert results(tmp_path)["leaks"] == json.loads(again)["leaks"] == [leak]
    assert results(tmp_path)["data"] == json.loads(again)["data"]
    assert leak in (tmp_path / "model" / "README.md").read_text()


def test_the_paper_preset_takes_real_steps_at_a_small_width(capsys, small_gscan, tmp_path):
    small = [
        "model.hidden-size=16",
        "model.encoder-layers=1",
        "model.decoder-layers=1",
        "examples=8",
        "steps=2",
        "batch-size=4",
    ]
    options = [f"--{stage}.{flag}" for stage in ("bootstrap", "generator", "icl") for flag in small]
    options += ["--supports.samples", 32, "--limit", 1, "--data", small_gscan.folder, "--out", tmp_path]
    assert demogen(capsys, "run", "--preset", "paper", *options)[0] == 0
    assert results(tmp_path)["priors"] == []
    assert [curve[-1]["step"] for curve in results(tmp_path)["learning_curves"].values()] == [2, 2, 2]


@pytest.mark.parametrize("with_state", [True, False])
def test_own_data_in_another_script_runs_with_no_further_options(capsys, tmp_path, with_state):
    verbs, things = {"режь": "切る", "жарь": "焼く"}, ["лук", "сыр", "хлеб"]
    rows = [
        {"instruction": f"{verb} {thing}", "actions": [thing, *[symbol] * count]}
        | ({"state": [{"еда": thing, "штук": count}, {"еда": "соль"}]} if with_state else {})
        for verb, symbol in verbs.items()
        for thing in things
        for count in (range(1, 4) if with_state else [2] * 3)
    ]
    (tmp_path / "files").mkdir()
    for split, part in (("train", rows * 3), ("test", rows[:3])):
        (tmp_path / "files" / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    assert demogen(capsys, "data", "import", tmp_path / "files", "--out", tmp_path / "data")[0] == 0

    status, table, messages = demogen(
        capsys, "run", *BRIEF, "--data", tmp_path / "data", "--out", tmp_path / "run"
    )
    assert status == 0, messages
    assert "recipe: text, because the data has no grid" in messages
    assert not re.search("moving frame|compass|positions|sound rule", messages + table)
    assert "paper" not in table.splitlines()[0]
    assert results(tmp_path / "run")["splits"]["test"]["examples"] == 3


def test_what_training_lacks_stops_no_run_and_counts_as_wrong(capsys, tmp_path):
    (tmp_path / "files").mkdir()
    known = [{"instruction": "go", "actions": ["a"]}, {"instruction": "go on", "actions": ["a", "a"]}]
    odd = [{"instruction": "fly", "actions": ["a"]}, {"instruction": "on", "actions": ["b"] * 2000}]
    for split, rows in (("train", known * 10), ("dev", known + odd), ("test", known + odd)):
        (tmp_path / "files" / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    demogen(capsys, "data", "import", tmp_path / "files", "--out", tmp_path / "data")
    status, _, message = demogen(
        capsys, "run", *BRIEF, "--recipe", "grid", "--data", tmp_path / "data", "--out", tmp_path / "run"
    )
    assert status == 0, message
    assert "split test, row 3: unknown word 'fly'" in message
    for scores in results(tmp_path / "run")["splits"].values():
        counts = ("examples", "with_unknown_words", "with_unknown_actions")
        assert [scores[name] for name in counts] == [4, 1, 1]


def test_a_users_own_files_in_the_folder_are_never_written_over(run, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    status, _, message = run(tmp_path)
    assert (status, (tmp_path / "results.json").read_text()) == (1, "mine")
    assert "results.json is in the way" in message


def test_a_runs_results_name_its_saved_bundle(finished):
    assert results(finished)["bundle"] == DemoGenModel.from_pretrained(finished / "model").fingerprint()
