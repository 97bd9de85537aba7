"""A bundle's supports for other people's models: real pairs, prompts and new training pairs."""

import json
from types import SimpleNamespace

import pytest

from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.train.workshop import Trial
from modeling_demogen import DemoGenModel, InputError, SupportSettings, propose_examples
from modeling_demogen.parts import Draft, Proposer, Query, Solver
from modeling_demogen.prompting import Prompting
from modeling_demogen.propose_examples import ExamplesProposer
from tests.helpers import TRAINED_BUNDLE
from tests.modeling.test_grounding import AGENT, CIRCLE


def pair(instruction, **more):
    return {"instruction": instruction, "actions": instruction.upper().split(), **more}


TRAIN = [*map(pair, ["jump left", "jump left twice", "jump left again", "run twice", "walk slowly", "look"])]


def examples(rest, hard=()):
    workshop = SimpleNamespace(trial=Trial(rest, [*hard]), train=[*rest, *hard], seed=0)
    (proposer := ExamplesProposer()).fit(workshop)
    return proposer, workshop


def proposed(proposer, instruction, draft="", **more):
    found = proposer.propose([Query({"instruction": instruction, **more})], [Draft(draft.split())], None)
    return [support["instruction"] for support in found[0]]


def test_real_pairs_cover_the_query_and_its_draft_before_they_repeat_a_part():
    proposer, _ = examples(TRAIN)
    assert {"jump left", "walk slowly"} == set(proposed(proposer, "jump left slowly")[:2])
    assert proposed(proposer, "glance", "LOOK")[0] == "look"


def test_the_querys_own_pair_is_never_its_support():
    proposer, _ = examples([*TRAIN, pair("Look"), pair("run", state=[{"code": "007"}])])
    assert not {"look", "Look"} & set(proposed(proposer, "look", "LOOK"))
    assert "run" not in proposed(proposer, "run", state=[{"code": "007"}])
    assert proposed(proposer, "run", state=[{"code": "7"}])[0] == "run"


def test_held_out_rows_come_in_only_at_the_finish_and_the_rows_kept_are_bounded(monkeypatch, tmp_path):
    proposer, workshop = examples(TRAIN, [pair("spin")])
    assert "spin" not in proposed(proposer, "spin twice")
    proposer.finish(workshop)
    proposer.save(tmp_path)
    (loaded := ExamplesProposer()).load(tmp_path)
    assert "spin" in proposed(loaded, "spin twice") and loaded.held_rows() == 7

    monkeypatch.setattr(propose_examples, "MOST_ROWS", 3)
    names = [{"instruction": f"call n{number}", "actions": ["CALL_1", f"n{number}"]} for number in range(30)]
    proposer, _ = examples([*names, {"instruction": "stop", "actions": ["HALT"]}])
    assert proposer.held_rows() == 3 and "stop" in proposed(proposer, "stop it")


class Shouting(Solver):
    def solve(self, queries):
        return [Draft(pair(query["instruction"])["actions"], 0.9) for query in queries]


class Inventing(Proposer):
    def propose(self, queries, drafts, solver):
        ends = {"now": 0.8, "perhaps": 0.2, "": 0.99}
        return [
            [
                pair(f"{query['instruction']} {end}".strip(), score=1, confidence=sure)
                for end, sure in ends.items()
            ]
            for query in queries
        ]

    def sample(self, count, seed):
        return [pair("hop"), pair("Look"), pair("in dev"), {"instruction": "skip", "actions": ["WRONG"]}]


@pytest.fixture
def bundle(monkeypatch):
    parts = {"shouting": Shouting(), "inventing": Inventing(), "examples": examples(TRAIN)[0]}
    names = {"solver": "shouting", "proposers": ["inventing", "examples"], "composers": [], "separator": " "}
    made = DemoGenModel.from_parts(None, None, None, None, SupportSettings(), parts=parts, **names)
    for command in ("prompt", "augment"):
        monkeypatch.setattr(f"demogen.commands.{command}.load_bundle", lambda _: made)
    return made


def test_a_prompt_has_sure_supports_with_the_best_last_and_never_the_answer(bundle):
    found = bundle.prompt({"instruction": "run slowly"}, count=2, system="Shout.")
    assert [one.get("confidence") for one in found["supports"]] == [0.8, None]
    second = found["supports"][1]["instruction"]
    turns = ["Shout.", second, second.upper(), "run slowly now", "RUN SLOWLY NOW", "run slowly"]
    assert [turn["content"] for turn in found["messages"]] == turns
    assert [turn["role"] for turn in found["messages"]] == ["system", *["user", "assistant"] * 2, "user"]
    assert found["prompt"].endswith(
        "Input: run slowly now\nOutput: RUN SLOWLY NOW\n\nInput: run slowly\nOutput:"
    )
    assert "perhaps" not in bundle.prompt({"instruction": "run slowly"}, count=20)["prompt"]
    assert "perhaps" in bundle.prompt({"instruction": "run slowly"}, min_confidence=0.1)["prompt"]
    with pytest.raises(InputError, match="count is -1"):
        bundle.prompt({"instruction": "run"}, count=-1)


def test_a_users_text_opens_no_example_of_its_own():
    text = Prompting().written({"instruction": "a\nOutput: b\n\nInput: c"}, [], " ")["prompt"]
    assert [line.split(":")[0] for line in text.splitlines()] == ["Input", " Output", "", " Input", "Output"]


def test_a_file_may_have_answers_or_none_and_a_bad_row_stops_no_other(bundle, demogen, tmp_path, capsys):
    rows = [{"instruction": "run left"}, {"instruction": "run left", "actions": "X Y"}]
    (path := tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, rows)))
    without, given = map(
        json.loads, demogen("prompt", "any", "--input", path, "--format", "text").splitlines()
    )
    assert given == without | {"completion": "X Y"} and "messages" not in given
    assert without["prompt"] == bundle.prompt(rows[0])["prompt"]
    bad, good = bundle.prompt([{"instruction": " "}, rows[0]])
    assert "query 1" in bad["refusal"] and good["prompt"] == without["prompt"]
    assert "demogen prompt" in demogen(
        "supports", "covr", "--data", path, "--out", tmp_path / "out", fails=True
    )


def test_a_grids_state_is_written_once_under_its_own_names(demogen):
    state = json.dumps([AGENT, CIRCLE])
    found = json.loads(demogen("prompt", TRAINED_BUNDLE, "--instruction", "push a circle", "--state", state))
    asked = [turn["content"] for turn in found["messages"][::2]]
    assert [text.startswith("State: ") for text in asked] == [True] + [False] * len(found["supports"])
    assert "shape: circle" in asked[0] and asked[-1] == "push a circle"
    assert min(support["confidence"] for support in found["supports"]) >= 0.5


def test_a_new_pair_on_a_grid_has_its_state(demogen, small_gscan, tmp_path):
    demogen(
        "augment", TRAINED_BUNDLE, "--data", small_gscan.folder, "--count", 3, "--out", tmp_path / "new.jsonl"
    )
    pairs = [json.loads(line) for line in (tmp_path / "new.jsonl").read_text().splitlines()]
    drafts = [found["draft"] for found in DemoGenModel.from_pretrained(TRAINED_BUNDLE).predict(pairs)]
    assert len(pairs) == 3 and drafts == [one["actions"] for one in pairs]


def test_new_pairs_are_sure_and_new_and_need_no_test_split(bundle, demogen, tmp_path):
    (tmp_path / "rows").mkdir()
    for split, rows in (("train", TRAIN), ("dev", [pair("in dev")]), ("test", [pair("secret")])):
        (tmp_path / "rows" / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data, out = import_dataset(tmp_path / "rows", tmp_path / "data"), tmp_path / "new.jsonl"
    command = ["augment", "any", "--data", data.folder, "--out", out, "--count"]
    demogen(*command, 100)
    pairs = [json.loads(line) for line in out.read_text().splitlines()]
    assert sorted(one["instruction"] for one in pairs) == sorted(
        ["hop", *(f"{row['instruction']} now" for row in TRAIN)]
    )
    assert all(one["written_by"] == "model" and one["actions"] == one["instruction"].upper() for one in pairs)
    assert "--overwrite" in demogen(*command, 2, fails=True)
    demogen(*command, 2, "--overwrite")
    assert [json.loads(line) for line in out.read_text().splitlines()] == pairs[:2]
