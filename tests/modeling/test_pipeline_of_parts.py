"""The pipeline by itself, with parts whose answers are known."""

import json

import pytest
from transformers import pipeline

from modeling_demogen import (
    Composer,
    DemoGenModel,
    Draft,
    InputError,
    Proposer,
    Solver,
    SupportSettings,
    Vote,
)
from modeling_demogen.compose_rewrites import RewritesComposer
from modeling_demogen.form import Form
from tests.commands.test_predict import GOOD, STATE, lines
from tests.helpers import TRAINED_BUNDLE, demogen


class Echo(Solver):
    """Its best drafts are the instruction's parts between bars."""

    def solve(self, queries):
        return [found[0] for found in self.alternatives(queries, 1)]

    def alternatives(self, queries, count):
        texts = [query["instruction"].split("|") for query in queries]
        return [[Draft(one.split(), 0.5, one != "endless", familiar=True) for one in own] for own in texts]


class Brackets(Proposer):
    def propose(self, queries, drafts, solver):
        return [
            [{"instruction": "x", "actions": [one], "score": 0.0} for one in ("(a", "(a)")] for _ in queries
        ]


class Sure(Composer):
    label = "sure"

    def compose(self, queries, drafts, supports):
        return [[Vote(found[0]["actions"], 1.0, {"derivation": "why"})] for found in supports]


def bundle_of(proposer=None, composer=None, **config):
    parts = {"echo": Echo(), "proposer": proposer, "composer": composer}
    names = {"proposers": ["proposer"] * bool(proposer), "composers": ["composer"] * bool(composer)}
    config = {"separator": " ", "form": Form(brackets="(").to_dict(), "calibration": {}, **names, **config}
    return DemoGenModel.from_parts(
        None, None, None, None, SupportSettings(), None, parts, solver="echo", **config
    )


def ask(bundle, instruction, **options):
    return bundle.predict({"instruction": instruction}, **options)


def test_the_heaviest_answer_wins_and_a_scale_changes_a_composers_say():
    won = ask(bundle_of(Brackets(), Sure()), "b")
    assert (won["text"], won["answered_by"], won["derivation"], won["draft"]) == ("(a)", "sure", "why", ["b"])
    assert won["confidence"] == pytest.approx(1 / (1 + 1 + 0.75), abs=1e-3)
    lost = ask(bundle_of(Brackets(), Sure(), scales={"composer": 0.5}), "b")
    assert (lost["text"], lost["answered_by"], "derivation" in lost) == ("b", "draft", False)


def test_no_support_or_answer_is_ill_formed():
    assert [one["actions"] for one in ask(bundle_of(Brackets()), "b")["supports"]] == [["(a)"]]
    assert ask(bundle_of(), "(b|(c)|d")["text"] == "(c)"
    refused = ask(bundle_of(), "(b")
    assert (refused["text"], refused["actions"], refused["draft"]) == (None, None, ["(b"])
    assert "well formed" in refused["refusal"]


def test_a_validator_and_the_n_best():
    assert ask(bundle_of(), "a|bb|cc", validator=lambda text: len(text) == 2)["text"] == "bb"
    found = ask(bundle_of(Brackets(), Sure()), "a|(b|c|d", n_best=3)
    assert [one["text"] for one in found["alternatives"]] == ["(a)", "a", "c"]


def test_an_answer_that_never_ends_is_refused():
    assert ask(bundle_of(), "endless")["refusal"] == "decoding gave up before the answer ended"
    with pytest.raises(InputError, match="gave up"):
        ask(bundle_of(), "endless", strict=True)


def test_given_supports_count_even_for_a_familiar_query_or_are_said_not_to():
    composer = RewritesComposer()
    composer.weights = {"renamed": 3.0}
    bundle, query = bundle_of(composer=composer), {"instruction": "tap twice"}
    square = [
        {"instruction": text, "actions": [*own]}
        for text, own in (("hop", "H"), ("hop twice", "HH"), ("tap", "T"))
    ]
    used, unused = bundle.answer([query, query], [square, square[:2]])
    assert (used["actions"], used["warnings"]) == (["T", "T"], [])
    assert (unused["actions"], unused["warnings"]) == (
        unused["draft"],
        ["the given supports had no effect on the answer"],
    )


def test_a_parts_slip_is_named():
    class Short(Brackets):
        def propose(self, *given):
            return []

    with pytest.raises(InputError, match="Short must return a list with one list for each of its 1 queries"):
        ask(bundle_of(Short()), "a")["supports"]


AGENT, CIRCLE, SQUARE = STATE
NO_SINGLE_ANSWER = {
    "nothing in the state matches": [AGENT, SQUARE],
    "2 things in the state match": [AGENT, CIRCLE, CIRCLE | {"row": 0}],
    "no entity but the agent": [AGENT],
    "has no size": [AGENT, {name: CIRCLE[name] for name in CIRCLE.keys() - {"size"}}],
}


def test_a_query_with_no_single_answer_is_refused_and_the_others_are_answered(capsys, tmp_path):
    queries = [
        *(GOOD | {"state": state} for state in NO_SINGLE_ANSWER.values()),
        GOOD | {"instruction": "kick"},
    ]
    queries.append(GOOD | {"id": "last"})
    (tmp_path / "q.jsonl").write_text(lines(queries))
    status, printed, message = demogen(capsys, "predict", TRAINED_BUNDLE, "--input", tmp_path / "q.jsonl")
    assert (status, "5 of 6 queries were refused" in message) == (1, True)
    piped = pipeline("demogen", model=str(TRAINED_BUNDLE), device="cpu")(queries)
    for *refused, answered in ([*map(json.loads, printed.splitlines())], piped):
        for record, cause in zip(refused, [*NO_SINGLE_ANSWER, "unknown word 'kick'"], strict=True):
            assert (record["actions"], record["text"], cause in record["refusal"]) == (None, None, True)
        assert refused[0]["draft"] is not None
        assert (answered["id"], answered["refusal"]) == ("last", None)
        assert answered["text"] == ", ".join(answered["actions"])


def test_predict_prints_the_chosen_fields_and_refuses_an_empty_file(capsys, tmp_path):
    options = [
        "--instruction",
        "walk to a circle",
        "--state",
        json.dumps(STATE),
        "--fields",
        "text",
        "familiar",
    ]
    assert json.loads(demogen(capsys, "predict", TRAINED_BUNDLE, *options)[1]) == {
        "text": "walk",
        "familiar": True,
    }
    (tmp_path / "q.jsonl").touch()
    assert demogen(capsys, "predict", TRAINED_BUNDLE, "--input", tmp_path / "q.jsonl")[0] == 1
