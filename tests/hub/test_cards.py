import json

import pytest
from huggingface_hub import ModelCard

from demogen.evaluation.scoring import evaluate
from demogen.loading import attach_results
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.parts import Part


@pytest.fixture
def results(bundle, data):
    return evaluate(bundle, data, limit=2, splits=["dev", "test_h"])


def test_results_survive_a_load_a_save_and_a_push(hub, demogen, saved, results, tmp_path):
    results["splits"]["test_h"]["exact_match"] = 0.625
    results |= {"oracle": True, "leaks": ["gold filter"], "priors": ["moving frame"]}
    attach_results(saved, results | {"settings": {"encoder": str(tmp_path / "encoder")}})
    DemoGenModel.from_pretrained(saved).save_pretrained(tmp_path / "again")
    demogen("push", tmp_path / "again", "me/bundle")

    for card in (ModelCard.load(saved / "README.md"), ModelCard.load("me/bundle")):
        figure = {found.dataset_split: found for found in card.data.eval_results}["test_h"]
        assert figure.metric_value == 0.625
        assert figure.metric_name == "Exact match (oracle, leak: gold filter)"
        for part in (
            "no fair test",
            "**yes**",
            "gold filter",
            "moving frame",
            "| 0.625 |",
            "Ruis",
            "Spilsbury",
        ):
            assert part in card.text
    assert 'model="me/bundle"' in card.text
    written = [*hub.files("me/bundle").values(), *(p.read_bytes() for p in saved.rglob("*") if p.is_file())]
    assert not any(bytes(tmp_path) in content for content in written)


def test_a_base_models_conditions_are_on_the_card_whatever_licence_is_named(hub, bundle):
    class Tuned(Part):
        def __init__(self):
            self.base_model = "them/llama"
            self.base_licence = {"license": "llama3", "credit": "Built with Meta Llama 3"}

    bundle.parts["tuned"] = Tuned()
    bundle.push_to_hub("me/bundle", license="mit")
    card = ModelCard.load("me/bundle")
    assert (card.data.license, card.data.base_model) == ("mit", ["them/llama"])
    assert all(
        text in card.text for text in ("licence: llama3", "Built with Meta Llama 3", "installed: tuned")
    )


def test_attaching_results_changes_nothing_else_in_the_config(saved, results):
    before = json.loads((saved / "config.json").read_text())
    attach_results(saved, results)
    after = json.loads((saved / "config.json").read_text())
    assert after.pop("results")["splits"] == results["splits"]
    assert after == before


def test_results_do_not_follow_a_bundle_that_has_changed(saved, results):
    attach_results(saved, results)
    changed = DemoGenModel.from_pretrained(saved)
    next(changed.parameters()).data += 1
    with pytest.warns(UserWarning, match="results are dropped"):
        changed.save_pretrained(saved)
    assert ModelCard.load(saved / "README.md").data.eval_results is None
    with pytest.raises(InputError, match="other weights"):
        attach_results(saved, results)


def test_a_users_text_stays_text(saved, results):
    results["data"]["name"] = "<img src=x>\n---\nlicense: mit\n# [a](b) {{ 7 * 7 }}"
    attach_results(saved, results)
    card = ModelCard.load(saved / "README.md")
    assert card.data.license is None
    prose = "\n".join(line for line in card.text.splitlines() if not line.startswith("    "))
    assert "{{ 7 &#42; 7 }}" in prose
    assert not any(markup in prose for markup in ("<img", "[a](b)", "\n---"))


def test_a_card_of_the_users_own_is_kept_and_pushed(hub, demogen, bundle, saved):
    (saved / "README.md").write_text("My notes")
    bundle.save_pretrained(saved)
    demogen("push", saved, "me/bundle")
    assert hub.files("me/bundle")["README.md"] == b"My notes"


def test_evaluate_records_its_scores_only_when_asked(demogen, saved, data):
    options = ["--data", data.folder, "--splits", "test_h", "--limit", 2]
    demogen("evaluate", saved, *options)
    assert ModelCard.load(saved / "README.md").data.eval_results is None
    demogen("evaluate", saved, *options, "--record")
    assert [one.dataset_split for one in ModelCard.load(saved / "README.md").data.eval_results] == ["test_h"]


def test_scores_are_not_recorded_in_a_downloaded_copy(hub, demogen, data):
    assert "a local folder" in demogen("evaluate", "me/bundle", "--data", data.folder, "--record", fails=True)


def test_a_runs_folder_is_told_from_its_bundle(bundle, tmp_path):
    bundle.save_pretrained(tmp_path / "run" / "model")
    with pytest.raises(InputError, match=r"a run keeps its bundle in .*run.model"):
        DemoGenModel.from_pretrained(tmp_path / "run")
