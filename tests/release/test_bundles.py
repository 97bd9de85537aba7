"""Released bundles give their released answers. Only answers that are far from a tie were kept."""

import json
from pathlib import Path

import pytest
import torch
from transformers import pipeline

from modeling_demogen import BootstrapModel, DemoGenModel, DemoGenProcessor
from tests.comparing import assert_holds
from tests.helpers import python
from tests.release.stored import BUNDLES, RELEASE, SECOND, copy_with_code, read


def cases(name):
    if name in ("gscan", "run", "format-1"):
        return read(RELEASE / "answers" / f"{name}.json")
    name = "gscan" if name == "composer" else name
    return list(read(SECOND / "answers" / f"{name}.json").values())


def column(found, name):
    return [case[name] for case in found]


@pytest.fixture(scope="module", params=BUNDLES)
def released(request, tmp_path_factory):
    """A bundle's folder, the bundle, and its cases."""
    name = request.param
    folder = copy_with_code(BUNDLES[name], tmp_path_factory.mktemp("old") / name)
    return folder, DemoGenModel.from_pretrained(folder), cases(name)


def test_a_bundle_gives_its_released_answers_and_evidence(released):
    _, bundle, found = released
    records = bundle.predict(column(found, "query"))
    assert len(records) >= 4
    assert_holds(records, column(found, "answer"))
    for record, case in zip(records, found, strict=True):
        evidence = dict(case.get("evidence", {}))
        if len(record.get("warnings", ())) > len(evidence.pop("warnings", ())):
            evidence.pop("confidence", None)  # a new warning halves it
        assert_holds(record, evidence, repr(record["instruction"]), tolerance=0.011)


@torch.no_grad()
def test_its_models_give_their_released_losses(released):
    _, bundle, found = released
    pinned = [one for case in found for one in case.get("losses", ())]
    for case in found:
        if "loss" in case:
            record = case["query"] | {"actions": case["answer"]["draft"]}
            pinned.append({"part": "bootstrap", "record": record, "loss": case["loss"]})
    losses = [getattr(bundle, one["part"])(**bundle.processor(one["record"])).loss.item() for one in pinned]
    assert losses == pytest.approx(column(pinned, "loss"), rel=1e-3, abs=1e-5)
    assert pinned or all("rules" in case["answer"] for case in found)


@pytest.mark.filterwarnings("error:the bundle has changed")
def test_saved_again_it_keeps_its_scores_and_answers(released, tmp_path):
    folder, bundle, found = released
    bundle.save_pretrained(tmp_path)
    scores = [read(one / "config.json").get("results", {}).get("splits") for one in (tmp_path, folder)]
    assert_holds(*scores)
    answer = pipeline("demogen", model=str(tmp_path), device="cpu")
    assert_holds(answer(column(found[::5], "query")), column(found[::5], "answer"))


@pytest.mark.parametrize("name", ["gscan", "composer", "words", "kitchen"])
def test_the_pinned_answers_were_both_drafted_and_composed(name):
    assert {case["answer"]["answered_by"] for case in cases(name)} == {"draft", "icl"}


def test_one_model_of_a_run_opens_by_itself():
    folder, case = SECOND / "words" / "run" / "bootstrap", cases("words")[0]
    model, processor = BootstrapModel.from_pretrained(folder), DemoGenProcessor.from_pretrained(folder)
    assert processor.decode_actions(model.generate(**processor(case["query"]))[0]) == case["answer"]["draft"]


def test_with_the_package_its_own_code_is_not_run(tmp_path):
    old, found = copy_with_code(BUNDLES["gscan"], tmp_path / "old"), cases("gscan")[::8]
    answer = pipeline("demogen", model=str(old), trust_remote_code=True, device="cpu")
    assert_holds(answer(column(found, "query")), column(found, "answer"))


def test_once_we_have_saved_over_it_it_answers_without_the_package(tmp_path):
    asked = {tmp_path / name: cases(name)[::6] for name in ("gscan", "words")}
    for folder in asked:
        DemoGenModel.from_pretrained(copy_with_code(BUNDLES[folder.name], folder)).save_pretrained(folder)
    queries = json.dumps({str(folder): column(found, "query") for folder, found in asked.items()})
    stranger = Path(__file__).with_name("stranger.py")
    printed = python(stranger, queries, HF_HOME=str(tmp_path / "home"), HF_HUB_OFFLINE="1")
    assert_holds(json.loads(printed), [column(found, "answer") for found in asked.values()])
