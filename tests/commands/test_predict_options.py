"""Unknown words, pictures, and the annotations of paraphrased data."""

import json

import pyarrow as pa
import pytest
from transformers import pipeline

from demogen.commands.predict import read_queries
from demogen.datasets_scripts.storage import finish_dataset, write_shard
from demogen.evaluation.paper_figures import SCORES
from demogen.evaluation.results import published_scores, results_table, seeds_table
from demogen.evaluation.scoring import evaluate
from modeling_demogen import DemoGenModel, InputError
from tests.commands.test_predict import GOOD, STATE, lines
from tests.helpers import TRAINED_BUNDLE, demogen


@pytest.fixture(scope="module")
def bundle():
    return DemoGenModel.from_pretrained(TRAINED_BUNDLE)


def test_unknown_words_are_answered_only_on_request_and_with_a_warning(bundle, capsys):
    typed = GOOD | {"instruction": "Kindly pull a cirlce while spinning"}
    with pytest.raises(InputError, match="unknown word 'kindly'"):
        bundle.predict(typed)
    warnings = ["unknown word 'kindly' was left out", "unknown word 'cirlce' was read as 'circle'"]
    expected = bundle.predict(GOOD) | {"instruction": typed["instruction"], "warnings": warnings}
    expected["confidence"] = pytest.approx(expected["confidence"] / 4, abs=1e-3)
    options = ["--instruction", typed["instruction"], "--state", json.dumps(STATE), "--allow-unknown-words"]
    assert json.loads(demogen(capsys, "predict", TRAINED_BUNDLE, *options)[1]) == expected
    assert pipeline("demogen", model=bundle, device="cpu")(typed, allow_unknown_words=True) == expected
    assert not bundle.predict(GOOD, allow_unknown_words=True)["warnings"]
    with pytest.raises(InputError, match="unknown word 'do'"):
        bundle.predict(GOOD | {"instruction": "do nothing"}, allow_unknown_words=True)


def test_queries_take_the_column_flags_of_import(bundle, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("demogen.commands.predict.load_bundle", lambda _: bundle)
    row = {"Request": GOOD["instruction"].split(), "counter": STATE, "state": "Ohio", "steps": "x"}
    (tmp_path / "q.jsonl").write_text(lines([row]))
    (tmp_path / "q.tsv").write_text(f"{json.dumps(STATE)}\t{GOOD['instruction']}\n")
    flags = ["--instruction-column", "request", "--state-column", "counter", "--actions-column", "steps"]

    def predict(name, *flags):
        return demogen(capsys, "predict", TRAINED_BUNDLE, "--input", tmp_path / name, *flags)

    assert json.loads(predict("q.jsonl", *flags)[1]) == bundle.predict(GOOD)
    assert json.loads(predict("q.tsv", "--columns", "state,instruction")[1]) == bundle.predict(GOOD)
    assert "row 1: there is no column 'instruction'" in predict("q.jsonl")[2]
    assert "row 1: there is no column 'table'" in predict("q.jsonl", *flags[:3], "table")[2]
    (tmp_path / "none.csv").write_text("instruction,state\n")
    assert "none.csv: there are no queries" in predict("none.csv")[2]
    assert "do not apply" in demogen(capsys, "predict", TRAINED_BUNDLE, "--instruction", "go", *flags)[2]


def test_a_pictures_path_counts_from_the_input_file(tmp_path):
    images = ["pictures/a.png", {"path": "b.png", "bytes": None}, "/c.png", "", None]
    (tmp_path / "q.jsonl").write_text(lines({"instruction": "go", "image": image} for image in images))
    found = [row["image"] for _, row in read_queries(tmp_path / "q.jsonl")]
    assert found == [str(tmp_path / "pictures/a.png"), str(tmp_path / "b.png"), "/c.png", None, None]


def test_a_model_of_states_refuses_a_picture(capsys, tmp_path):
    (tmp_path / "a.png").touch()
    options = ["--instruction", "pull a circle", "--image", tmp_path / "a.png"]
    status, _, message = demogen(capsys, "predict", TRAINED_BUNDLE, *options)
    assert status == 1
    assert "not trained on pictures" in message


def test_unseen_templates_are_scored_apart_and_reach_no_model(bundle, tmp_path, monkeypatch):
    right = GOOD | {"actions": bundle.predict(GOOD)["actions"], "original_instruction": "as it was"}
    right["image"] = {"bytes": b"\x89PNG"}
    wrong = right | {"actions": ["walk"]}
    splits = {"dev": [(right, False)], "test_a": [(right, False), (right, True), (wrong, True)]}
    for split, rows in splits.items():
        state = [dict.fromkeys(["direction", "color", "size"]) | entity for entity in STATE]
        rows = [row | {"unseen_template": unseen, "state": state} for row, unseen in rows]
        write_shard(tmp_path / "data", split, 0, pa.Table.from_pylist(rows))
    data = finish_dataset(tmp_path / "data", name="nl-mine", world=None, about={}, splits=list(splits))
    seen, parse = set(), bundle.parse
    monkeypatch.setattr(bundle, "parse", lambda query, *more: seen.update(query) or parse(query, *more))

    results = evaluate(bundle, data, out=tmp_path / "out")
    assert seen == {"instruction", "state", "image"}
    unseen = {split: scores["unseen_template"] for split, scores in results["splits"].items()}
    assert (unseen["test_a"]["exact_match"], unseen["test_a"]["examples"]) == (0.5, 2)
    assert unseen["dev"] == {"exact_match": None, "examples": 0, "bootstrap_exact_match": None}
    assert ["test_a", "2", "0.500"] in [line.split()[:3] for line in results_table(results).splitlines()]
    assert ["test_a", "4", "0.500"] in [line.split()[:3] for line in seeds_table([results] * 2).splitlines()]
    stored = json.loads((tmp_path / "out" / "dev-00000.jsonl").read_text())
    assert stored["original_instruction"] == "as it was"
    assert "image" not in stored


def test_the_papers_figures_for_a_world_never_stand_for_its_paraphrases(monkeypatch):
    monkeypatch.setitem(SCORES, "nl-known", {"demogen": SCORES["gscan"]["tf"]})
    assert published_scores({"name": "nl-known", "world": "gscan"}) == SCORES["nl-known"]
    assert published_scores({"name": "nl-other", "world": "gscan"}) == {}
    assert published_scores({"name": "imported", "world": "gscan"}) == SCORES["gscan"]
