"""Paraphrasing with a language model: the official client against a loopback server, and a local model."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from demogen.datasets_scripts.builder import write_tables
from demogen.datasets_scripts.paraphrase.models import Paraphraser, get_replies
from demogen.datasets_scripts.paraphrase.prompts import make_prompt, read_list
from demogen.datasets_scripts.paraphrase.templates import rejection
from demogen.datasets_scripts.storage import finish_dataset, open_dataset
from modeling_demogen import InputError
from tests.helpers import demogen

KEY = "sk-made-up-for-this-test"
INSTRUCTIONS = [
    "pull a blue square",
    "pull a circle",
    "push a circle",
    "push a red circle",
    "walk to a square",
]


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def failure(status, message, code=None, param=None):
    return status, {"error": {"message": message, "code": code, "param": param}}


class Handler(BaseHTTPRequestHandler):
    """Gives the answers scripted for a sentence, and after those a list of two sound paraphrases."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = re.findall(r'ways to say "(.*?)"', request["messages"][0]["content"])[-1]
        self.server.asked.append(asked)
        self.server.last = self.path, self.headers["Authorization"], request
        scripted = self.server.script.get(asked)
        status, body = scripted.pop(0) if scripted else completion(f"1. Please, {asked}.\n2. {asked} now!")
        if request["model"] == "reasoner" and "max_tokens" in request:  # as OpenAI's reasoning models answer
            status, body = failure(400, "Unsupported parameter", "unsupported_parameter", "max_tokens")
        elif request["model"] == "reasoner" and request.get("temperature", 1) != 1:
            status, body = failure(400, "Unsupported value", "unsupported_value", "temperature")
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.script = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def paraphrase(server, tmp_path, capsys):
    tables = [(split, pa.table({"instruction": INSTRUCTIONS * 20})) for split in ("train", "dev", "test")]
    splits = write_tables(tmp_path / "in", tables, "writing")
    finish_dataset(tmp_path / "in", name="gscan", world="gscan", about={}, splits=splits)
    model = ["--model", "writer", "--endpoint", f"http://127.0.0.1:{server.server_port}/v1"]
    return lambda *flags: demogen(
        capsys, "data", "paraphrase", tmp_path / "in", "--out", tmp_path / "out", *model, *flags
    )


def counts(tmp_path):
    return json.loads((tmp_path / "out" / "paraphrase_counts.json").read_text())


def wordings(tmp_path, original):
    rows = open_dataset(tmp_path / "out").rows("train")
    return {row["instruction"] for row in rows if row["original_instruction"] == original}


def test_rate_limits_are_waited_out_and_bad_replies_are_counted(server, paraphrase, tmp_path):
    server.script = {
        "pull a blue square": [failure(429, "slow down"), failure(503, "busy")],
        "pull a circle": [completion(None, refusal="I cannot help with that.")],
        "push a circle": [completion('Sure! ["press a circle", "nudge a circle"')],
        "push a red circle": [
            completion(
                "1. Press the ball\n2) **Press the red circle**\n3. press the red circle\n4. Nudge a",
                "length",
            )
        ],
        "walk to a square": [failure(400, "filtered", "content_filter")],
    }
    status, output, _ = paraphrase()
    assert status == 0 and re.search(r"rejected lost object +1", output)
    assert server.asked.count("pull a blue square") == 3
    found = counts(tmp_path)
    found.pop("unused_for_a_word_not_in_train", None)
    assert found == {
        "instructions": 5,
        "accepted": 3,
        "replies_refused": 2,
        "replies_cut_off": 1,
        "replies_without_a_list": 1,
        "rejected_lost_object": 1,
        "rejected_repeated": 1,
        "left_without_a_paraphrase": 3,
    }
    assert wordings(tmp_path, "pull a circle") == {"pull a circle"}
    assert wordings(tmp_path, "push a red circle") == {"push a red circle", "press the red circle"}
    path, authorization, request = server.last
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (request["model"], request["temperature"]) == ("writer", 0)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_reasoning_model_is_asked_with_the_options_that_it_takes(server, paraphrase, tmp_path):
    assert paraphrase("--model", "reasoner", "--concurrency", 1, "--max-new-tokens", 99)[0] == 0
    request = server.last[2]
    assert request.keys() == {"model", "messages", "max_completion_tokens"}
    assert request["max_completion_tokens"] == 99
    assert len(server.asked) == len(INSTRUCTIONS) + 2
    assert counts(tmp_path)["accepted"] == 2 * len(INSTRUCTIONS)


def test_template_mode_asks_once_for_all_objects(server, paraphrase, tmp_path):
    server.script = {"push a {1}": [completion("1. Press the {1}\n2. Press it\n3. Press the {1} to the {2}")]}
    assert paraphrase("--mode", "template")[0] == 0
    assert sorted(server.asked) == ["pull a {1}", "push a {1}", "walk to a {1}"]
    assert counts(tmp_path)["rejected_lost_placeholder"] == counts(tmp_path)["rejected_added_object"] == 1
    assert wordings(tmp_path, "push a red circle") == {"push a red circle", "press the red circle"}


def test_a_held_out_paraphrase_is_used_only_if_train_has_its_words(server, paraphrase, tmp_path):
    # "shove the {1}" is among the patterns that are held out.
    server.script = {
        "push a {1}": [completion("1. Shove the {1}"), completion("1. Shove the {1}\n2. Shove the {1} now")]
    }

    def unseen():
        rows = open_dataset(tmp_path / "out").rows("test")
        return {
            row["instruction"] for row in rows if row["unseen_template"] and "shove" in row["instruction"]
        }

    assert paraphrase("--mode", "template")[0] == 0
    assert not unseen() and counts(tmp_path)["unused_for_a_word_not_in_train"] == 1
    assert paraphrase("--mode", "template", "--overwrite", "--cache", tmp_path / "other")[0] == 0
    assert unseen() == {"shove the circle", "shove the red circle"}
    assert wordings(tmp_path, "push a circle") == {"push a circle", "shove the circle now"}


def test_a_stopped_run_pays_for_nothing_twice(server, paraphrase, tmp_path):
    server.script = {"push a circle": [failure(429, "slow down")] * 2}
    status, _, messages = paraphrase("--retries", 1)
    assert status == 1 and "slow down" in messages and "resumes" in messages
    assert not (tmp_path / "out" / "demogen.json").exists()
    assert paraphrase()[0] == paraphrase("--seed", 1, "--overwrite")[0] == 0
    assert sorted(server.asked) == sorted([*INSTRUCTIONS, "push a circle", "push a circle"])

    damaged = next((tmp_path / "out" / "replies").iterdir())
    damaged.write_text("[]")
    assert f"{damaged}: not a saved reply" in paraphrase("--overwrite")[2]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(401, f"wrong key {KEY}"), "set OPENAI_API_KEY"),
        (failure(404, "no such model"), "no such model"),
        ((200, "<html>welcome</html>"), "not a chat completion"),
        (completion("", "length"), "raise --max-new-tokens"),
        (failure(400, "max_tokens is too large", "invalid_value", "max_tokens"), "too large"),
        ((200, {"choices": []}), "not a chat completion"),
        (completion("I would rather not."), "no usable paraphrase (instructions 5, accepted 0"),
    ],
)
def test_a_failing_endpoint_gets_one_line(server, paraphrase, answer, message):
    server.script = {instruction: [answer] for instruction in INSTRUCTIONS}
    status, _, messages = paraphrase()
    assert status == 1 and message in messages and messages.count("\n") == 1 and KEY not in messages


def test_a_missing_client_gives_the_install_command(paraphrase, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert 'pip install ".[paraphrase]"' in paraphrase()[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "instruction"}, "--mode does not apply to the bank"),
        ({"model": "writer", "count": 0}, "--count is 0"),
        ({"model": "writer", "endpoint": "127.0.0.1/v1"}, "http or https URL"),
        ({"model": "writer", "endpoint": f"http://me:{KEY}@127.0.0.1/v1"}, "a key goes in OPENAI_API_KEY"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message) as caught:
        Paraphraser(**settings)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("world", ["gscan", "gsrr", "reascan"])
@pytest.mark.parametrize("source", ["push a {1}", "push a circle hesitantly"])
def test_a_prompts_own_examples_would_be_accepted(world, source):
    prompt = make_prompt(source, world, 25)
    example, asked = re.findall(r'ways to say "(.*?)"', prompt)
    shown = read_list(prompt, cut_off=False)
    assert asked == source and ("{1}" in example) == ("{1}" in source)
    assert [rejection(example, each) for each in shown] == [None] * 10


def test_a_list_is_read_without_its_decoration():
    reply = (
        '<think>\n1. plan\n</think>Here:\r\n- 1. "Push it, now."\r\n\n**2.** Don\u2019t zig-zag, {1}!\nEnjoy'
    )
    assert read_list(reply, cut_off=False) == ["push it now", "don't zig zag {1}"]


@pytest.mark.parametrize("chat_template", [None, "{{ messages[0].content if strftime_now('%Y') == '2024' }}"])
def test_a_local_model_is_greedy_and_is_not_loaded_for_cached_replies(tmp_path, chat_template):
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["?", "push", "it", "now"])}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, chat_template=chat_template)
    torch.manual_seed(0)
    sizes = {"n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=4, bos_token_id=None, eos_token_id=None, **sizes)).eval()
    model.double()  # so that the cache settles no near tie
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "model")
    begun = "" if chat_template else "1."
    tokens = tokenizer(f"push it {begun}")["input_ids"]
    length = len(tokens)
    while len(tokens) < 8:
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))

    paraphraser = Paraphraser(model=str(tmp_path / "model"))
    (reply,) = get_replies(["push it"], paraphraser, tmp_path / "replies")
    assert reply.text == begun + tokenizer.decode(tokens[length:]) and reply.cut_off
    with pytest.raises(InputError, match="reads 8 tokens"):
        get_replies(["push it " * 4], paraphraser, tmp_path / "replies")
    (tmp_path / "model" / "model.safetensors").unlink()
    assert get_replies(["push it"], paraphraser, tmp_path / "replies") == [reply]
    with pytest.raises(InputError, match="not loadable"):
        get_replies(["push it now"], paraphraser, tmp_path / "replies")
