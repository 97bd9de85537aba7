"""The grid recipe's closed models on a task with no state, from a file to an answer that explains itself."""

import json
import shutil

import pytest
from transformers import pipeline

from demogen.cli import main
from modeling_demogen import DemoGenModel, InputError
from tests.comparing import assert_same_records
from tests.helpers import BRIEF, demogen
from tests.modeling.toy import HELD_OUT, TRAIN, meaning

ENDING = [
    "--bootstrap.steps",
    "80",
    "--bootstrap.checkpoint-every",
    "80",
    "--bootstrap.max-output-tokens",
    "48",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "files").mkdir()
    for split, texts in {"train": TRAIN * 5, "dev": TRAIN[::10], "test": HELD_OUT["lone word"]}.items():
        rows = [json.dumps({"instruction": text, "actions": meaning(text)}) + "\n" for text in texts]
        (folder / "files" / f"{split}.jsonl").write_text("".join(rows))
    main(["data", "import", str(folder / "files"), "--out", str(folder / "data")])
    main(
        [
            "run",
            *BRIEF,
            *ENDING,
            "--recipe",
            "grid",
            "--data",
            str(folder / "data"),
            "--out",
            str(folder / "run"),
        ]
    )
    return folder / "run"


@pytest.fixture(scope="module")
def bundle(run):
    return DemoGenModel.from_pretrained(run / "model")


def test_the_results_name_the_recipe_and_its_priors(run, bundle):
    results = json.loads((run / "results.json").read_text())
    assert results["recipe"] == "grid"
    assert {"familiarity", "squares", "made-up squares", "rewrites"} <= set(results["priors"])
    assert [results["splits"][split]["familiar"] for split in ("dev", "test")] == [4, 0]
    assert bundle.config.format_version == 5


def test_a_familiar_query_keeps_its_draft(bundle):
    answer = bundle.predict({"instruction": "hop left twice"})
    assert (answer["familiar"], answer["answered_by"], answer["analogy"]) == (True, "draft", None)
    assert (answer["actions"], answer["warnings"], answer["referent"]) == (answer["draft"], [], None)


def test_an_unfamiliar_query_shows_its_squares_and_its_vote(bundle, monkeypatch):
    supports = [{"instruction": text, "actions": meaning(text)} for text in ("hop", "hop twice", "tap")]
    monkeypatch.setattr(bundle.icl.config, "vote_weights", {"renamed": 1.0})
    (answer,) = bundle.answer([{"instruction": "tap twice"}], [supports])
    assert (answer["familiar"], answer["answered_by"], answer["warnings"]) == (False, "icl", [])
    assert answer["actions"] == ["TAP", "TAP"]
    assert answer["analogy"] == {
        "squares": [{"supports": [1, 2, 0], "actions": ["TAP", "TAP"]}],
        "votes": [{"actions": ["TAP", "TAP"], "share": 1.0}],
    }


def test_an_unfamiliar_query_with_no_square_keeps_its_draft_and_says_so(bundle):
    (answer,) = bundle.answer([{"instruction": "tap twice"}], [[]])
    assert answer["answered_by"] == "draft"
    assert "no analogy reaches it" in answer["warnings"][0]


def test_an_ill_formed_query_with_a_square_is_not_said_to_have_none(bundle, monkeypatch):
    supports = [{"instruction": text, "actions": meaning(text)} for text in ("hop", "hop twice", "tap")]
    monkeypatch.setattr("modeling_demogen.solver_bootstrap.is_well_formed", lambda *_: False)
    monkeypatch.setattr(bundle.icl.config, "vote_weights", {"renamed": 1.0})
    (answer,) = bundle.answer([{"instruction": "tap twice"}], [supports])
    (warning,) = answer["warnings"]
    assert answer["analogy"]
    assert "its analogy is a guess" in warning


def test_a_word_that_training_had_once_is_shown_with_trainings_answer(bundle):
    supports = bundle.predict({"instruction": "tap twice"})["supports"]
    assert [support["actions"] for support in supports if support["instruction"] == "tap"] == [["TAP"]]


def test_skipping_supports_changes_no_answer(bundle):
    parsed = [bundle.parse({"instruction": text}) for text in ("hop left twice", "tap twice", "step")]
    listed, skipped = (bundle.predict_parsed(parsed, list_supports=lists) for lists in (True, False))
    assert [record["actions"] for record in listed] == [record["actions"] for record in skipped]
    assert not skipped[0]["supports"]


def test_strict_refuses_a_doubtful_row_by_its_place(run, bundle, capsys, tmp_path):
    queries = [{"instruction": text} for text in ("hop left", "twice hop", "hop")]
    with pytest.raises(InputError, match=r"query 2: strict mode .* unlike any in training"):
        bundle.predict(queries, strict=True)
    answer = pipeline("demogen", model=str(run / "model"), device="cpu")
    with pytest.raises(InputError, match="query 2"):
        answer(queries, strict=True)
    assert_same_records([answer(queries[0], strict=True)], [bundle.predict(queries[0])])

    (tmp_path / "queries.jsonl").write_text("".join(json.dumps(query) + "\n" for query in queries))
    status, printed, message = demogen(
        capsys, "predict", run, "--input", tmp_path / "queries.jsonl", "--strict"
    )
    assert (status, len(printed.splitlines())) == (1, 1)
    assert "queries.jsonl" in message and " 2: strict mode" in message


@pytest.mark.parametrize("name", ["familiarity.json", "grounding.json"])
@pytest.mark.parametrize("text", [None, "{", '{"format_version": 1}'])
def test_a_bundle_without_what_it_learned_is_refused(run, tmp_path, name, text):
    copy = shutil.copytree(run / "model", tmp_path / "model")
    (copy / name).unlink()
    if text is not None:
        (copy / name).write_text(text)
    with pytest.raises(InputError, match=name.removesuffix(".json")):
        DemoGenModel.from_pretrained(copy)
