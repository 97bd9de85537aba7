import json
import re
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from demogen.llm_eval import answering
from demogen.llm_eval.adapter import NOTES
from demogen.llm_eval.decoding import answer_losses, decode, prefill
from demogen.llm_eval.figure_10 import figure_10
from tests.helpers import demogen as run
from tests.llm_eval.tiny import END_OF_TEXT, ROWS, make_tokenizer, save_llama

PROMPTS = [[0, 40, 41], [0, 50, 51, 52, 53, 54, 55, 56], [0, 60]]


@pytest.fixture
def score(demogen, toy):
    def score(*options, data=toy, fails=False):
        printed = demogen("llm", "evaluate", "--data", data.folder, "--json", *options, fails=fails)
        return printed if fails else json.loads(printed)

    return score


def predictions(folder):
    paths = sorted(folder.glob("predictions/test_h-*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def test_batched_decoding_and_losses_equal_a_full_prefix_loop_on_each_prompt(llama):
    model, lengths = AutoModelForCausalLM.from_pretrained(llama).double(), [2, 7, 5]
    read = prefill(model, PROMPTS)
    written = decode(read, lambda number, tokens: len(tokens) == lengths[number])
    answers = [[9], [7, 8, 9], [8, 9]]
    for prompt, found, length, answer, loss in zip(
        PROMPTS, written, lengths, answers, answer_losses(read, answers), strict=True
    ):
        tokens = list(prompt)
        for _ in range(length):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
        assert found == tokens[len(prompt) :]
        own = model(
            torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])
        ).loss
        assert loss == pytest.approx(own.item() * len(answer), rel=1e-4)


def test_batched_equals_single_though_the_tokenizer_pads_on_the_right(score, adapter, tmp_path):
    right = save_llama(
        tmp_path / "right", tokenizer=make_tokenizer(pad_token=END_OF_TEXT, padding_side="right")
    )
    for size in (1, 4):
        score("--model", right, "--adapter", adapter, "--batch-size", size, "--out", tmp_path / str(size))
    single, batched = predictions(tmp_path / "1"), predictions(tmp_path / "4")
    assert len({row["prompt_tokens"] for row in batched}) > 1
    assert (
        [row["actions"] for row in batched]
        == [row["actions"] for row in single]
        == [row["actions"] for row in ROWS]
    )


def test_the_adapter_alone_makes_the_difference_and_an_unparsed_answer_is_wrong(score, llama, adapter):
    before, after = score("--model", llama, "--prompt.state", "short"), score("--adapter", adapter)
    assert (before["system"], after["system"]) == ("llm-none-untuned", "llm-none")
    trained = after["learning_curves"]["llm"][-1]["dev_loss"]
    assert after["splits"]["dev"]["answer_loss"] == pytest.approx(trained, abs=1e-4)
    before, after = before["splits"]["test_h"], after["splits"]["test_h"]
    assert (before["exact_match"], before["unparsed"], before["examples"]) == (0, 4, 4)
    assert (after["exact_match"], after["unparsed"], after["answer_tokens"]) == (1, 0, 13)
    assert after["answer_loss"] < before["answer_loss"] / 2


def test_an_answer_without_its_end_token_is_wrong(score, adapter):
    scores = score("--adapter", adapter, "--max-output-tokens", 3)["splits"]["test_h"]
    assert (scores["correct"], scores["unfinished"], scores["unparsed"]) == (2, 2, 0)


def test_neither_gold_actions_nor_the_splits_name_change_a_prediction(score, adapter, make_data, tmp_path):
    data = make_data(test_a=ROWS, test_h=[row | {"actions": ["fly"] * 40} for row in ROWS])
    results = score("--adapter", adapter, "--out", tmp_path, data=data)
    assert [row["actions"] for row in predictions(tmp_path)] == [row["actions"] for row in ROWS]
    assert [scores["correct"] for scores in results["splits"].values()] == [4, 0]


def test_scoring_resumes_and_refuses_other_settings(score, adapter, tmp_path, monkeypatch):
    monkeypatch.setattr(answering, "ROWS_IN_PART", 3)
    options = ["--adapter", adapter, "--splits", "test_h", "--out", tmp_path]
    whole, last, read = score(*options), tmp_path / "predictions" / "test_h-00001.jsonl", []
    last.unlink()
    monkeypatch.setattr(
        answering, "prefill", lambda model, prompts: read.extend(prompts) or prefill(model, prompts)
    )
    assert (score(*options), len(read)) == (whole, 1)
    assert "prompt.state = short, not none" in score(*options, "--prompt.state", "none", fails=True)
    assert "started with adapter" in score(
        *options[2:],
        "--model",
        json.loads((adapter / NOTES).read_text())["model"]["name"],
        "--prompt.state",
        "short",
        fails=True,
    )
    last.write_text("{}")
    assert "test_h-00001.jsonl: damaged" in score(*options, fails=True)


def test_dropped_supports_are_counted_and_oracles_and_leaks_are_carried(score, llama, make_data, supported):
    rows = list(supported.rows("train"))
    data = make_data(about={"strategy": "heuristic", "oracle": True, "leaks": ["gold filter"]}, test_h=rows)
    results = score("--model", llama, "--prompt.max-tokens", 120, data=data)
    assert (results["oracle"], results["leaks"]) == (True, ["gold filter"])
    assert (results["splits"]["test_h"]["overflowed"], results["splits"]["test_h"]["dropped_supports"]) == (
        4,
        12,
    )


@pytest.mark.parametrize("other", [{"hidden_size": 16}, {"num_hidden_layers": 1}], ids=str)
def test_an_adapter_for_another_model_is_refused(score, adapter, tmp_path, other):
    assert "does not fit" in score("--model", save_llama(tmp_path, **other), "--adapter", adapter, fails=True)


def test_an_adapter_on_other_weights_gets_a_warning(capsys, adapter, toy, tmp_path):
    other = save_llama(tmp_path, seed=1)
    for options, warns in (([], False), (["--model", other], True)):
        messages = run(
            capsys, "llm", "evaluate", "--adapter", adapter, "--data", toy.folder, "--limit", 1, *options
        )[2]
        assert ("has other files of weights" in messages) == warns


def test_an_adapter_from_another_trainer_is_scored_and_later_notes_are_refused(score, adapter, tmp_path):
    shutil.copytree(adapter, tmp_path / "theirs", ignore=shutil.ignore_patterns(NOTES, "started_with.json"))
    results = score("--adapter", tmp_path / "theirs", "--prompt.state", "short")
    assert (results["splits"]["test_h"]["correct"], results["settings"]) == (4, None)
    (tmp_path / "theirs" / NOTES).write_text('{"format_version": 99}')
    assert "upgrade demogen" in score("--adapter", tmp_path / "theirs", fails=True)


def test_the_report_shows_the_strategies_together_beside_figure_10(
    demogen, score, adapter, llama, supported, tmp_path
):
    score("--adapter", adapter, "--out", tmp_path / "runs" / "none")
    score("--model", llama, "--out", tmp_path / "runs" / "untuned", data=supported)
    tuned = score("--adapter", adapter, "--prompt.supports", 1, data=supported)
    (tmp_path / "runs" / "demogen.json").write_text(json.dumps(tuned))
    demogen("report", tmp_path / "runs", "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<section>") == 1 and "Figure 10" in page and "4 unparsed" in page
    papers = re.findall(r"the paper's (LLaMA-3, \w+)</th>.*?<td>([\d.]+)</td>", page, re.DOTALL)
    assert papers == [("LLaMA-3, Baseline", "0.00"), ("LLaMA-3, DemoGen", "0.60")]
    assert "<td>unparsed</td>" in page and "solver alone" not in page


def test_figure_10_tells_paraphrases_from_their_world():
    assert figure_10({"name": "nl-gscan", "world": "gscan"}, "llm-demogen")["test_h"] == 0.30
    assert figure_10({"name": "nl-gsrr", "world": "gsrr"}, "llm-demogen") == {}
    assert figure_10({"name": "gscan", "world": None}, "llm-demogen") == {}


def test_predictions_are_refused_once_the_adapters_config_changes(score, adapter, tmp_path):
    config = shutil.copytree(adapter, tmp_path / "adapter") / "adapter_config.json"
    options = ["--adapter", config.parent, "--splits", "test_h", "--out", tmp_path / "out"]
    parts = score(*options, "--by", "instruction")["splits"]["test_h"]["by"]["instruction"]
    assert sum(part["examples"] for part in parts.values()) == 4
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 1}))
    assert "was started with files" in score(*options, fails=True)
