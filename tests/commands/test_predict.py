"""`predict` and `evaluate`, with the bundle in the repository."""

import json

import pytest

from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.worlds import find_world
from demogen.evaluation.results import wilson_interval
from demogen.exact_match import ExactMatch
from demogen.loading import load_bundle
from tests.comparing import assert_same_records
from tests.helpers import TRAINED_BUNDLE, demogen, python
from tests.reference import reference_file

STATE = [
    {"shape": "agent", "direction": "east", "row": 2, "column": 2},
    {"shape": "circle", "color": "red", "size": 2, "row": 2, "column": 3},
    {"shape": "square", "color": "blue", "size": 4, "row": 5, "column": 0},
]
GOOD = {"instruction": "pull a circle while spinning", "state": STATE}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_a_single_query_of_the_held_out_combination(capsys):
    options = ["--instruction", "Pull a circle while spinning.", "--state", json.dumps(STATE)]
    status, printed, messages = demogen(capsys, "predict", TRAINED_BUNDLE, *options)
    answer = json.loads(printed)
    assert (status, messages) == (0, "")
    assert answer["actions"] == find_world("gscan").solve(**GOOD)
    assert "push a circle while spinning" in [support["instruction"] for support in answer["supports"]]


def test_one_line_for_each_query_in_order(capsys, tmp_path, small_gscan):
    rows = list(small_gscan.rows("test_a", limit=12))
    (tmp_path / "q.jsonl").write_text("\ufeff" + lines(rows).replace("\n", "\r\n\r\n"), newline="")
    status, printed, _ = demogen(capsys, "predict", TRAINED_BUNDLE, "--input", tmp_path / "q.jsonl")
    answers = [json.loads(line) for line in printed.splitlines()]
    assert status == 0
    assert [answer["id"] for answer in answers] == [row["id"] for row in rows]
    assert_same_records(answers, load_bundle(TRAINED_BUNDLE).predict(rows))


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (json.dumps(GOOD | {"instruction": "kick a circle"}), "unknown word 'kick'"),
        (json.dumps(GOOD | {"instruction": ""}), "is empty"),
        (json.dumps(GOOD | {"state": [STATE[0], STATE[1] | {"row": 200}]}), "row 200"),
        ('{"instruction": "pull', "JSON"),
    ],
)
def test_a_bad_row_is_named_and_loses_no_answer(capsys, tmp_path, bad, named):
    (tmp_path / "q.jsonl").write_text(lines([GOOD, GOOD]) + bad + "\n" + lines([GOOD]))
    status, printed, message = demogen(capsys, "predict", TRAINED_BUNDLE, "--input", tmp_path / "q.jsonl")
    assert (status, len(printed.splitlines()), message.count("\n")) == (1, 4, 1)
    assert [json.loads(line)["actions"] is None for line in printed.splitlines()] == [
        False,
        False,
        True,
        False,
    ]
    assert "1 of 4 queries were refused" in message
    assert "q.jsonl, row 3" in message
    assert named in message


@pytest.mark.parametrize(("command", "flag"), [("predict", "--input"), ("evaluate", "--data")])
def test_missing_data_is_reported_before_any_model_loads(capsys, tmp_path, command, flag):
    status, _, message = demogen(capsys, command, tmp_path / "no-model", flag, tmp_path / "no-data")
    assert (status, message.count("\n")) == (1, 1)
    assert "no-data: no such" in message


def test_the_bundle_scores_well_on_the_original_generators_data(capsys, tmp_path):
    data = import_dataset(reference_file("gscan-reference.json.gz"), tmp_path / "data")
    options = ["--data", data.folder, "--limit", 60, "--json", "--out", tmp_path / "out"]
    splits = json.loads(demogen(capsys, "evaluate", TRAINED_BUNDLE, *options)[1])["splits"]
    assert min(splits[f"test_{letter}"]["exact_match"] for letter in "abcdefh") >= 0.95
    assert splits["test_h"]["bootstrap_exact_match"] < 0.6

    for split in ("test_g", "test_h"):
        saved = [
            json.loads(line) for line in (tmp_path / "out" / f"{split}-00000.jsonl").read_text().splitlines()
        ]
        scored = ExactMatch().compute(
            predictions=[row["actions"] for row in saved], references=[row["gold_actions"] for row in saved]
        )
        assert scored["exact_match"] == splits[split]["exact_match"]
        assert max(row["row"] for row in saved) > 100  # a sample, not a prefix


def test_the_metric_loads_offline_and_needs_whole_sequences():
    import evaluate

    import demogen.exact_match

    metric = evaluate.load(demogen.exact_match.__file__)
    scored = metric.compute(predictions=[["a", "b"], ["a"], ["a b"], []], references=[["a", "b"]] * 3 + [[]])
    assert scored == {"exact_match": 0.5}


def test_intervals():
    assert wilson_interval(0, 10) == pytest.approx([0, 0.2775], abs=1e-4)
    assert wilson_interval(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)


def test_help_imports_no_heavy_library():
    script = """if True:
        import atexit, sys, demogen.cli
        atexit.register(lambda: print(*sys.modules))
        demogen.cli.main(["--help"])
    """
    printed = python("-c", script).split()
    assert "predict" in printed
    assert not {"torch", "transformers", "numpy", "pyarrow"} & set(printed)
