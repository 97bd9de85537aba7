"""The release's bundles give the release's answers. Only answers that are far from a tie were kept."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import pipeline

from modeling_demogen import DemoGenModel
from tests.comparing import assert_holds
from tests.helpers import python
from tests.release.stored import BUNDLES, RELEASE, copy_with_code, read


def cases(name, step=1):
    found = read(RELEASE / "answers" / f"{name}.json")[::step]
    return [case["query"] for case in found], [case["answer"] for case in found]


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_its_released_answers(name):
    queries, answers = cases(name)
    assert len(answers) >= 10
    assert_holds(DemoGenModel.from_pretrained(BUNDLES[name]).predict(queries), answers)


def test_the_pinned_answers_cover_every_split_and_every_way_to_answer():
    queries, answers = cases("gscan")
    assert {query["id"].split("-")[0] for query in queries} == {f"test_{split}" for split in "abcdefgh"}
    ways = {(answer["answered_by"], "rules" in answer) for answer in answers}
    assert ways >= {("draft", False), ("icl", False), ("draft", True)}


@pytest.mark.parametrize("name", BUNDLES)
@torch.no_grad()
def test_its_models_give_their_released_losses(name):
    bundle = DemoGenModel.from_pretrained(BUNDLES[name])
    pinned = [one for case in read(RELEASE / "answers" / f"{name}.json") for one in case.get("losses", ())]
    found = [getattr(bundle, one["part"])(**bundle.processor(one["record"])).loss.item() for one in pinned]
    assert {one["part"] for one in pinned} == {"bootstrap", "icl"}
    assert found == pytest.approx([one["loss"] for one in pinned], rel=1e-3, abs=1e-5)


@pytest.mark.filterwarnings("error:the bundle has changed")
@pytest.mark.parametrize("name", BUNDLES)
def test_saved_again_it_keeps_its_weights_results_and_answers(name, tmp_path):
    old = copy_with_code(BUNDLES[name], tmp_path / "old")
    DemoGenModel.from_pretrained(old).save_pretrained(tmp_path / "new")
    before, after = (load_file(folder / "model.safetensors") for folder in (old, tmp_path / "new"))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    results = read(old / "config.json")["results"]
    del results["measured_on"]  # a fingerprint, which now covers more
    assert_holds(read(tmp_path / "new" / "config.json")["results"], results)
    queries, answers = cases(name, step=4)
    assert_holds(pipeline("demogen", model=str(tmp_path / "new"), device="cpu")(queries), answers)


def test_with_the_package_its_own_code_is_not_run(tmp_path):
    old = copy_with_code(BUNDLES["gscan"], tmp_path / "old")
    for code in old.glob("*.py"):
        code.write_text("raise SystemExit('the code of the folder ran')")
    queries, answers = cases("gscan", step=8)
    assert_holds(pipeline("demogen", model=str(old), trust_remote_code=True, device="cpu")(queries), answers)


def test_without_the_package_it_answers_as_it_is_and_after_we_have_saved_over_it(tmp_path):
    old, over = (copy_with_code(BUNDLES["gscan"], tmp_path / name) for name in ("old", "over"))
    DemoGenModel.from_pretrained(old).save_pretrained(over)
    queries, answers = cases("gscan", step=2)
    (tmp_path / "queries.json").write_text(json.dumps(queries))
    printed = python(
        *(Path(__file__).with_name("stranger.py"), tmp_path / "queries.json", old, over),
        HF_HOME=str(tmp_path / "home"),
        HF_HUB_OFFLINE="1",
    )
    assert_holds(json.loads(printed), [answers, answers])
