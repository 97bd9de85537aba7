"""Scoring a bundle: what is counted, and when saved predictions are trusted."""

import json
import shutil

import pytest

from demogen.datasets_scripts.runtime.stamps import STAMP
from demogen.datasets_scripts.storage import MANIFEST
from demogen.evaluation.results import auroc, results_table, seeds_table
from demogen.evaluation.scoring import evaluate
from modeling_demogen import DemoGenModel, InputError
from tests.analyses.handmade import GOLD, STATE, example, write_data
from tests.helpers import demogen as run
from tests.release.stored import BUNDLES

RIGHT = example(["walk"])
SPINNING = example(GOLD, instruction="pull a red circle while spinning")
WRONG = example(["push"])
UNKNOWN_WORD = example(["walk"], instruction="walk to a cirlce")


@pytest.fixture
def bundle():
    return DemoGenModel.from_pretrained(BUNDLES["gscan"])


@pytest.fixture
def scored(bundle, tmp_path):
    """A data set, and the folder of its saved predictions."""
    data = write_data(tmp_path / "data", {"dev": [WRONG, RIGHT, RIGHT], "test": [RIGHT, SPINNING, WRONG]})
    evaluate(bundle, data, out=tmp_path / "out")
    return data, tmp_path / "out"


def test_each_query_is_parsed_once_and_a_rerun_answers_none(bundle, tmp_path, monkeypatch):
    data, parsed, parse = write_data(tmp_path / "data", {"test": [SPINNING, RIGHT]}), [], bundle.parse
    monkeypatch.setattr(bundle, "parse", lambda query, *more: parsed.append(query) or parse(query, *more))
    results = evaluate(bundle, data, out=tmp_path / "out")
    assert evaluate(bundle, data, out=tmp_path / "out") == results
    assert parsed == [{name: row[name] for name in ("instruction", "state")} for row in (SPINNING, RIGHT)]
    assert results["splits"]["test"]["correct"] == 2


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [("icl", "veto_limit", 1e9), ("bootstrap", "max_output_tokens", 1), ("generator", "surprise_limit", 0.0)],
)
def test_predictions_are_refused_once_a_config_changes(bundle, scored, part, name, value):
    setattr(getattr(bundle, part).config, name, value)
    with pytest.raises(InputError, match="was started with bundle"):
        evaluate(bundle, scored[0], out=scored[1])


def test_predictions_of_unknown_origin_and_other_work_are_left_alone(bundle, scored):
    data, out = scored
    with pytest.raises(InputError, match="allow_unknown_words = False"):
        evaluate(bundle, data, out=out, allow_unknown_words=True)
    (out / STAMP).unlink()
    with pytest.raises(InputError, match=r"dev-00000\.jsonl is in the way"):
        evaluate(bundle, data, out=out)
    (data.folder / STAMP).write_text('{"format_version": 1, "settings": {"data_seed": 0}}')
    with pytest.raises(InputError, match=f"{STAMP} is in the way"):
        evaluate(bundle, data, out=data.folder)
    with pytest.raises(InputError, match="this is a file"):
        evaluate(bundle, data, out=data.folder / STAMP)


def test_a_damaged_part_is_named_and_deleting_it_is_enough(bundle, scored):
    data, out = scored
    path = out / "test-00000.jsonl"
    whole = path.read_bytes()
    lines = whole.splitlines(keepends=True)
    for damaged in (
        b"".join(lines[:2]),
        whole[:-40],
        b"",
        whole[:100] + bytes(50) + whole[150:],
        whole + lines[0],
        whole.replace(b'"draft":', b'"draught":'),
        b"[]\n" * 3,
        b"\xff" + whole,
        (out / "dev-00000.jsonl").read_bytes(),
    ):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"test-00000\.jsonl: damaged.*delete it"):
            evaluate(bundle, data, out=out)
    path.unlink()
    evaluate(bundle, data, out=out)
    assert path.read_bytes() == whole


def test_a_refused_example_is_wrong_and_reported_whatever_the_limit(bundle, tmp_path, capsys):
    new_colour = example([], state=[STATE[0], STATE[1] | {"color": "mauve"}])
    rows = [RIGHT, UNKNOWN_WORD, new_colour, example(["fly"]), example(["walk"] * 5000)]
    data = write_data(tmp_path / "data", {"test": rows})
    results = evaluate(bundle, data)
    scores = results["splits"]["test"]
    counts = (
        "examples",
        "correct",
        "bootstrap_correct",
        "refused",
        "with_unknown_words",
        "with_unknown_actions",
    )
    assert [scores[name] for name in counts] == [5, 1, 1, 2, 1, 1]
    assert ["'cirlce'" in cause or "'mauve'" in cause for cause in scores["refusals"]] == [True, True]
    assert "split test, row 2: unknown word 'cirlce'" in capsys.readouterr().err
    assert "test: 2 refused and counted as wrong" in results_table(results)

    seed = next(seed for seed in range(99) if data.sample("test", 1, seed) == [1])
    assert evaluate(bundle, data, 1, seed)["splits"]["test"]["refused"] == 1
    allowed = evaluate(bundle, data, 1, seed, allow_unknown_words=True)["splits"]["test"]
    assert (allowed["correct"], allowed["with_unknown_words"], allowed["warned"]) == (1, 1, 1)


def test_data_of_another_task_is_an_error(bundle, tmp_path):
    data = write_data(tmp_path, {"test": [example(instruction="jump twice")]})
    with pytest.raises(InputError, match=r"reads none of this data.*row 1: unknown word 'jump'"):
        evaluate(bundle, data)


@pytest.mark.parametrize("name", ["../../escaped", "a/b", "..\\b", ""])
def test_a_split_whose_name_is_a_path_is_refused(tmp_path, capsys, name):
    manifest = write_data(tmp_path / "data", {"test": [RIGHT]}).folder / MANIFEST
    manifest.write_text(manifest.read_text().replace('"test":', f"{json.dumps(name)}:"))
    options = ["--data", tmp_path / "data", "--out", tmp_path / "a" / "b" / "out"]
    status, _, message = run(capsys, "evaluate", BUNDLES["gscan"], *options)
    assert (status, "cannot name a split" in message) == (1, True)
    assert not list(tmp_path.rglob("*.jsonl"))


def test_a_breakdown_reaches_the_table_and_the_results_from_saved_predictions(bundle, tmp_path, capsys):
    cases = [(RIGHT, "b"), (WRONG, "b"), (RIGHT, "a\x1b[2J"), (UNKNOWN_WORD, None)]
    data = write_data(tmp_path / "data", {"gen": [row | {"case": case} for row, case in cases]})
    command = ["evaluate", BUNDLES["gscan"], "--data", data.folder, "--out", tmp_path / "out"]
    run(capsys, *command)
    table = run(capsys, *command, "--by", "case")[1]
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    parts = results["splits"]["gen"]["by"]["case"]
    assert [(value, part["examples"], part["exact_match"]) for value, part in parts.items()] == [
        ("a\x1b[2J", 1, 1),
        ("b", 2, 0.5),
        ("", 1, 0),
    ]
    assert "gen b 2 0.500 0.500" in " ".join(table.split())
    assert "\x1b" not in table
    assert "gen b 4 0.500 0.500" in " ".join(seeds_table([results] * 2).split())
    for column, cause in (("kase", "no column 'kase'; it has .*case"), ("state", "plain values")):
        with pytest.raises(InputError, match=cause):
            evaluate(bundle, data, by=column)


def test_results_that_this_command_did_not_write_stay(scored, capsys):
    data, out = scored
    shutil.copy(data.folder / MANIFEST, out / "results.json")
    status, _, message = run(capsys, "evaluate", BUNDLES["gscan"], "--data", data.folder, "--out", out)
    assert (status, "left as it is" in message) == (0, True)
    assert (out / "results.json").read_bytes() == (data.folder / MANIFEST).read_bytes()


def test_doubts_are_scored_and_strict_counts_a_warned_answer_as_wrong(bundle, tmp_path, monkeypatch):
    doubts = [
        (RIGHT, {"familiar": True, "confidence": 0.9, "referent": STATE[1], "warnings": [], "supports": []}),
        (RIGHT, {"familiar": False, "confidence": 0.4, "referent": STATE[1], "warnings": ["two match"]}),
        (WRONG, {"familiar": False, "confidence": 0.4, "referent": STATE[2], "warnings": ["two match"]}),
        (RIGHT, {"familiar": None, "confidence": None, "referent": None, "warnings": []}),
    ]
    target = {"row": STATE[1]["row"], "column": STATE[1]["column"]}
    rows = [row | {"id": str(number), "target": target} for number, (row, _) in enumerate(doubts)]
    data, predict = write_data(tmp_path / "data", {"test": rows}), bundle.predict_parsed

    def doubting(parsed, list_supports):
        assert not list_supports
        return [found | doubts[int(found["id"])][1] for found in predict(parsed)]

    monkeypatch.setattr(bundle, "predict_parsed", doubting)
    lenient, strict = (evaluate(bundle, data, out=tmp_path / "out", strict=flag) for flag in (False, True))
    expected = {
        "warned": 2,
        "exact_match_with_warning": 0.5,
        "exact_match_without_warning": 1,
        "confidence_auroc": 0.75,
        "familiar": 1,
        "referent_accuracy": 0.5,
        "without_supports": 0,
        "bootstrap_exact_match": 0.75,
    }
    assert (expected | {"exact_match": 0.75}).items() <= lenient["splits"]["test"].items()
    assert (expected | {"exact_match": 0.5}).items() <= strict["splits"]["test"].items()
    assert "test 1 2 0.500 1.000 0.750 0.500" in " ".join(results_table(lenient).split())
    assert ["STRICT" in results_table(results) for results in (lenient, strict)] == [False, True]


def test_auroc_needs_a_right_and_a_wrong_answer():
    assert auroc([0.1, 0.4, 0.35, 0.8], [False, False, True, True]) == 0.75
    assert auroc([0.1, 0.4], [True, True]) is None
