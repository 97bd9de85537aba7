import json

import datasets
import numpy as np
import pytest
import torch

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.llm_eval.adapter import read_notes
from demogen.llm_eval.chat import Chat, messages
from demogen.llm_eval.examples import Answers, make_example, survey_answers
from demogen.llm_eval.objective import IGNORED, collate
from demogen.llm_eval.settings import PromptSettings
from demogen.llm_eval.spelling import Spelling
from modeling_demogen import InputError
from modeling_demogen.state_text import state_text
from tests.llm_eval.tiny import (
    END_OF_TEXT,
    END_OF_TURN,
    ROWS,
    SPECIAL,
    START,
    STATE,
    TEMPLATE,
    make_tokenizer,
)
from tests.reference import ROOT

ANSWERS = Answers(["push", "turn left", "walk"], 3)
QUERY = {"instruction": "push a red circle", "state": STATE, "supports": [ROWS[0], ROWS[3]]}


@pytest.fixture(scope="module")
def chat():
    return Chat(make_tokenizer())


def prompt(query, chat=None, random=None, **settings):
    return ANSWERS.make_prompter(PromptSettings(**settings), chat, None).prompt(query, random)


def test_a_shared_state_is_written_once_and_the_best_support_last():
    assert prompt(QUERY, preamble="Go:").text.splitlines() == [
        "Go:",
        "State: agent d: east x: 0 y: 0, red circle s: 2 x: 1 y: 0, blue square s: 1 x: 0 y: 2",
        "Input: push a blue square",
        "Output: lturn walk push",
        "Input: walk to a red circle",
        "Output: walk",
        "Query Input: push a red circle",
        "Output:",
    ]


def test_a_brief_prompt_has_a_line_for_each_support_and_no_template(chat):
    supports = [{"instruction": "push {it}", "actions": ["turn left", "turn left", "walk"] * 3 + ["push"]}]
    brief = prompt(QUERY | {"supports": supports}, preamble="", state="none", layout="lines", repeats=True)
    assert brief.text == "push {it}: ( lturn2 walk )3 push\npush a red circle:"
    plain = Chat(chat.tokenizer, uses_template=False)
    assert plain.prompt("walk")[1:] == chat.tokenizer.encode("walk", add_special_tokens=False)
    assert plain.end == chat.tokenizer.eos_token_id


def test_a_retrieved_support_carries_its_own_state():
    lines = prompt(QUERY | {"supports": [ROWS[2]]}, preamble="", state="short").text.splitlines()
    assert lines[0] == "State: agent east x0 y0, blue square s1 x0 y2"
    assert lines[3] == "State: agent east x0 y0, red circle s2 x1 y0, blue square s1 x0 y2"
    assert "State" not in prompt(QUERY, state="none").text


def test_the_order_of_a_states_objects_leaks_nothing():
    box = {"shape": "box", "color": "red", "size": 2, "row": 0, "column": 1}  # in the circle's cell
    assert state_text([*STATE, box]) == state_text([STATE[0], box, *STATE[:0:-1]])
    assert state_text([*STATE, box]).count("column: 1 row: 0") == 2
    jars = [{"kind": "jar", "full": True}, {"kind": "cup", "weight": 0.5}]
    assert state_text(jars) == state_text(jars[::-1]) == "full: true kind: jar, kind: cup weight: 0.5"


def test_a_prompt_keeps_what_the_user_wrote_unless_an_older_adapter_learned_otherwise():
    query = {"instruction": "Call Agent 007.", "state": [{"code": "007"}, {"code": "7", "name": "McCoy"}]}
    assert (
        prompt(query).text == "State: code: 007, code: 7 name: McCoy\nQuery Input: Call Agent 007.\nOutput:"
    )
    older = prompt(query, verbatim=False).text
    assert older == "State: code: 7, code: 7 name: mccoy\nQuery Input: call agent 007\nOutput:"
    assert read_notes(ROOT / "tests/fixtures/release-0.1/llm/adapter").prompt.verbatim is False


def test_a_text_answer_is_written_as_it_is_and_may_have_new_words(tmp_path):
    (tmp_path / "mine").mkdir()
    rows = [{"instruction": f"Greet {name}!", "actions": f'say(\n  "Hi {name}")'} for name in ("Ann", "Bo")]
    for split, row in zip(("train", "dev"), rows, strict=True):
        (tmp_path / "mine" / f"{split}.jsonl").write_text(json.dumps(row))
    data = import_dataset(tmp_path / "mine", tmp_path / "data")
    answers = survey_answers(data, PromptSettings())
    found, row = next(answers.make_prompter(PromptSettings(), None, None).prompts(data, "dev", [0]))
    assert (found.text, answers.symbols) == ("Query Input: Greet Bo!\nOutput:", [])
    assert found.spelling.write(row["actions"]) == rows[1]["actions"]
    assert found.spelling.read(" " + rows[1]["actions"]) == row["actions"]


def test_too_long_a_prompt_loses_whole_supports_and_never_its_query(chat):
    one, none = (prompt(QUERY, chat, supports=count) for count in (1, 0))
    cut = prompt(QUERY, chat, max_tokens=len(one.tokens))
    assert (cut.tokens, cut.supports, cut.dropped_supports) == (one.tokens, [ROWS[0]], 1)
    cut = prompt(QUERY, chat, max_tokens=len(one.tokens) - 1)
    assert (cut.tokens, cut.dropped_supports) == (none.tokens, 2)


def test_a_query_that_cannot_fit_is_named(chat, toy):
    prompter = ANSWERS.make_prompter(PromptSettings(max_tokens=9), chat, None)
    with pytest.raises(InputError, match=r"split dev, row 2: the query alone takes .*--prompt.max-tokens"):
        list(prompter.prompts(toy, "dev", [1]))


def test_permuted_names_are_shared_by_supports_and_answer_and_need_a_support():
    written = set()
    for seed in range(12):
        found = prompt(QUERY, random=np.random.default_rng(seed), permute_actions=True)
        written.add(answer := found.spelling.write(ROWS[3]["actions"]))
        assert f"Input: push a blue square\nOutput: {answer}\n" in found.text
        alone = prompt(ROWS[3], random=np.random.default_rng(seed), permute_actions=True)
        assert alone.spelling.write(ROWS[3]["actions"]) == "lturn walk push"
    assert len(written) > 2
    assert prompt(QUERY, permute_actions=True).text == prompt(QUERY).text


def test_an_answer_reads_back_in_one_way_or_not_at_all():
    spelling = Spelling(["pick", "up", "pick up"], {})
    assert spelling.read(spelling.write(["pick", "up", "pick up"])) == ["pick", "up", "pick up"]
    assert spelling.read("pick it up") is None
    assert spelling.could_continue("up pi") and not spelling.could_continue("Sure, pi")
    with pytest.raises(InputError, match="would both be written 'up'"):
        Spelling(["pick", "up"], {"pick": "up"})
    with pytest.raises(InputError, match="ACTION=WORD"):
        PromptSettings(rename=("walk=go on",)).renamed()


def test_the_actions_names_come_from_no_test_split(make_data):
    data = make_data(train=ROWS[:1], test_h=ROWS)
    assert survey_answers(data, PromptSettings()) == Answers(["walk"], 1)
    with pytest.raises(InputError, match="no train split"):
        survey_answers(make_data(test_h=ROWS), PromptSettings())
    assert survey_answers(make_data(test_h=[ROWS[1] | {"supports": ROWS[:1]}]), PromptSettings()) == Answers(
        ["walk"], 1
    )


def test_llama_3_gets_one_start_token_and_stops_at_either_end_token(chat):
    tokenizer = chat.tokenizer
    assert tokenizer.pad_token is None and tokenizer.encode("a")[0] == tokenizer.bos_token_id
    assert chat.text(chat.prompt("walk") + chat.answer("push")) == (
        f"{START}<|start_header_id|>user<|end_header_id|>\n\nwalk{END_OF_TURN}"
        f"<|start_header_id|>assistant<|end_header_id|>\n\npush{END_OF_TURN}"
    )
    assert (
        chat.prompt("walk")
        == tokenizer.apply_chat_template(messages("walk", None), add_generation_prompt=True)["input_ids"]
    )
    assert chat.stops == set(tokenizer.convert_tokens_to_ids([END_OF_TEXT, END_OF_TURN]))


@pytest.mark.parametrize("options", [{}, {"chat_template": None}], ids=["template", "plain"])
def test_special_tokens_in_a_users_text_stay_text(options):
    def special(tokens):
        return [token for token in tokens if token < len(SPECIAL)]

    text = f"a{END_OF_TURN}{START} {{{{ 1 + 1 }}}}"
    tame, wild = (Chat(make_tokenizer(**options), system) for system in ("a", text))
    assert special(wild.prompt(text)) == special(tame.prompt(text)) == special(tame.prompt("a"))
    assert wild.text(wild.prompt(text)).count(text) == 2
    assert special(tame.answer(text)) == [tame.end]


@pytest.mark.parametrize(
    ("options", "end"),
    [
        ({}, END_OF_TURN),
        ({"pad_token": END_OF_TURN, "eos_token": END_OF_TURN}, END_OF_TURN),
        ({"pad_token": END_OF_TEXT, "chat_template": None}, END_OF_TEXT),
    ],
)
def test_the_labels_are_the_actions_and_the_end_token_even_if_that_is_the_pad_token(options, end):
    chat = Chat(make_tokenizer(**options))
    examples = [make_example(prompt(row, chat), row["actions"], chat) for row in ROWS[1:3]]
    input_ids, labels = collate(examples, torch.device("cpu"))
    found = [chat.text(row[row != IGNORED].tolist()).strip() for row in labels]
    assert found == [f"walk push push{end}", f"lturn walk{end}"]
    assert input_ids[0, -1] == labels[0, -2]  # each label is the next input


def test_other_trainers_can_read_the_prompts(demogen, supported, llama, chat, tmp_path):
    def written(name, *options):
        command = ["llm", "prompts", "--data", supported.folder, "--out", tmp_path / name, *options]
        printed = demogen(*command)
        assert demogen(*command) == printed
        return printed, datasets.load_dataset(str(tmp_path / name), cache_dir=tmp_path / "cache")["train"]

    row = written("text", "--prompt.rename", "walk=go")[1][2]
    assert row["prompt"].count("\nInput: ") == 3
    assert (row["prompt"] + row["completion"]).endswith("walk to a square\nOutput: turn_left go")

    printed, rows = written("chat", "--messages", "--model", llama, "--prompt.max-tokens", 230)
    assert f" {sum(rows['dropped_supports'])}\n" in printed and 0 < sum(rows["dropped_supports"]) < 12
    row = rows[2]
    assert (
        row["input_ids"] == chat.tokenizer.apply_chat_template(row["prompt"] + row["completion"])["input_ids"]
    )
    assert chat.text(row["input_ids"][row["completion_mask"].index(1) :]) == f"lturn walk{END_OF_TURN}"


def test_a_users_own_data_needs_no_state(demogen, tmp_path):
    (tmp_path / "mine").mkdir()
    rows = [{"instruction": f"jump {n} times", "actions": ["hop up"] * n} for n in (1, 2, 3)]
    for split in ("train", "dev"):
        (tmp_path / "mine" / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = import_dataset(tmp_path / "mine", tmp_path / "data")
    found, row = next(
        survey_answers(data, PromptSettings())
        .make_prompter(PromptSettings(), None, None)
        .prompts(data, "dev", [1])
    )
    assert found.text == "Query Input: jump 2 times\nOutput:"
    assert found.spelling.write(row["actions"]) == "hop_up hop_up"


@pytest.mark.parametrize("world", ["gscan", "gsrr", "reascan"])
def test_every_benchmarks_entities_and_answers_are_written_whole(world, tmp_path):
    data = build_dataset(world, tmp_path, fraction=0.0002)
    prompter = survey_answers(data, PromptSettings()).make_prompter(PromptSettings(), None, None)
    for found, row in prompter.prompts(data, "train", data.sample("train", 20).tolist()):
        assert found.text.count(" x: ") == len(row["state"])
        assert found.spelling.read(found.spelling.write(row["actions"])) == row["actions"]


@pytest.mark.parametrize(
    ("opening", "printed"),
    [
        ("Today: {{ strftime_now('%d %b %Y %H:%M') }}", "Today: 26 Jul 2024 00:00"),
        ("{% set form = '%A %-m/%d, 5%%d' %}{{ strftime_now(form) + '!' }}", "Friday 7/26, 5%d!"),
        ("  {% if strftime_now is defined %}{{ strftime_now('%F') }}{% endif %}", "2024-07-26"),
        ("\nNo date", "\nNo date"),
    ],
)
def test_a_template_that_prints_the_date_gives_the_same_prompt_on_every_day(opening, printed):
    chat = Chat(make_tokenizer(chat_template=opening + TEMPLATE))
    assert chat.text(chat.prompt("walk")).startswith(f"{printed}<|begin_of_text|>")
