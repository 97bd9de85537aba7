"""What checkpoints/gscan says of its answers."""

import copy
import json
from dataclasses import replace

import pytest

from modeling_demogen import DemoGenModel
from tests.helpers import TRAINED_BUNDLE
from tests.reference import failing_input

AGENT = {"shape": "agent", "direction": "east", "row": 0, "column": 0}
CIRCLE = {"shape": "circle", "color": "red", "size": 2, "row": 0, "column": 2}
NEW = {"instruction": "pull a circle while spinning", "state": [AGENT, CIRCLE]}


@pytest.fixture(scope="module")
def bundle():
    return DemoGenModel.from_pretrained(TRAINED_BUNDLE)


@pytest.fixture(scope="module")
def cases():
    rows = map(json.loads, failing_input("unanswerable.jsonl").read_text().splitlines())
    return {row["id"]: row for row in rows}


@pytest.mark.parametrize(
    ("case", "warning"),
    [
        *((case, "nothing in the state matches") for case in ("absent shape", "absent colour")),
        *((case, "equally well") for case in ("ambiguous", "dup")),
        *((case, "unlike any in training") for case in ("salad", "verb only", "two verbs", "two adv")),
        *((case, "unlike any in training") for case in ("adv first", "caut+hes")),
        ("agent only", "no entity but the agent"),
        ("no size", "has no size"),
        ("nodir", "has no direction"),
        ("on target", "stands where the agent does"),
    ],
)
def test_a_query_with_no_right_answer_is_warned_of(bundle, cases, case, warning):
    answer = bundle.predict(cases[case])
    assert [found for found in answer["warnings"] if warning in found]
    assert answer["confidence"] <= 0.5


@pytest.mark.parametrize(
    "instruction", ["walk to a circle", "push a red circle cautiously", NEW["instruction"]]
)
def test_a_sound_query_has_its_referent_and_no_warning(bundle, instruction):
    answer = bundle.predict(NEW | {"instruction": instruction}, strict=True)
    assert (answer["referent"], answer["warnings"]) == (CIRCLE, [])
    assert answer["familiar"] == (instruction != NEW["instruction"]) == (answer["analogy"] is None)


def test_a_word_wrongly_taken_to_refer_does_not_limit_the_supports(bundle):
    mistaken, (word,) = copy.deepcopy(bundle), bundle.processor.encode_words("while").tolist()
    bootstrap = mistaken.bootstrap
    bootstrap.config.referring_words = [*bootstrap.config.referring_words, word]
    bootstrap.familiarity = replace(bootstrap.familiarity, kinds=bootstrap.familiarity.kinds | {word: ""})
    assert "pull a circle" in [support["instruction"] for support in mistaken.predict(NEW)["supports"]]


def test_without_drafts_even_a_familiar_query_is_composed(bundle):
    undrafted, query = copy.deepcopy(bundle), NEW | {"instruction": "push a circle hesitantly"}
    undrafted.config.support_settings["draft"] = False
    assert undrafted.predict(query)["analogy"] is not None
    assert undrafted.answer([query], [[]])[0]["actions"] == []
