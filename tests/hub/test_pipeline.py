import json
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import pipeline

from modeling_demogen import DemoGenModel, DemoGenPipeline, InputError
from tests.comparing import assert_same_records


def test_a_stranger_without_the_package_gets_the_records_of_predict(hub, demogen, saved, queries, tmp_path):
    """Failure case 20: also after saving or pushing again from the folder's own code."""
    Path("queries.jsonl").write_text("".join(json.dumps(query) + "\n" for query in queries))
    expected = [
        json.loads(line) for line in demogen("predict", saved, "--input", "queries.jsonl").splitlines()
    ]
    assert any(record["supports"] for record in expected)
    demogen("push", saved, "me/bundle")

    stranger = subprocess.run(
        [sys.executable, Path(__file__).with_name("stranger.py"), saved, "me/bundle", "queries.jsonl"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert stranger.returncode == 0, stranger.stderr
    got = json.loads(stranger.stdout)
    assert got["answers"].keys() == {"folder", "hub", "from-pipeline", "stranger/copy"}
    for answers in got["answers"].values():
        assert_same_records(answers, expected)
    assert got["drafts"] == [record["draft"] for record in expected]
    assert_same_records([got["one"]], [DemoGenModel.from_pretrained(saved).predict(queries[0])])
    assert not [name for name, text in hub.files("stranger/copy").items() if bytes(tmp_path) in text]


def test_with_the_package_the_folders_code_is_not_needed(bundle, saved, queries):
    for code in saved.glob("*.py"):
        code.write_text("raise SystemExit('the code of the folder ran')")
    for trust in (None, True):
        answer = pipeline("demogen", model=str(saved), trust_remote_code=trust, device="cpu")
        assert type(answer) is DemoGenPipeline
        assert_same_records(answer(queries), bundle.predict(queries))


def test_the_shape_of_the_answer_follows_the_input(bundle, queries):
    answer = pipeline("demogen", model=bundle, device="cpu")
    one = bundle.predict(queries[0])
    assert answer(queries[0]) == one
    assert answer(queries[:1]) == [one]
    assert answer([]) == []
    assert answer(iter(queries), seed=7) == bundle.predict(queries, 7) != answer(queries)
    with pytest.raises(InputError, match="a query is a dict"):
        answer("walk to a circle")
    with pytest.raises(InputError, match="no option 'sed'"):
        answer(queries, sed=7)


def test_a_list_reaches_the_bundle_whole(bundle, queries, monkeypatch):
    batches = []
    monkeypatch.setattr(bundle, "predict", lambda batch, seed: batches.append(batch))
    pipeline("demogen", model=bundle, device="cpu")(queries, batch_size=2)
    assert batches == [queries]
