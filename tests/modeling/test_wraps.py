"""Answers longer than training's, by the rule of a phrase that wraps actions."""

import pytest

from demogen.datasets_scripts.worlds.gscan import language as gscan
from modeling_demogen import DemoGenModel
from modeling_demogen.compose_wraps import Wraps
from modeling_demogen.rules import Rule
from tests.helpers import TRAINED_BUNDLE

SPINNING = Rule("while spinning", ("pull", "push", "walk"), ("turn left",) * 4, (), early=True)
STATE = [
    {"shape": "agent", "direction": "east", "row": 0, "column": 0},
    {"shape": "circle", "color": "red", "size": 2, "row": 2, "column": 2},
]
QUERY = {"instruction": "walk to a circle while spinning", "state": STATE}
ANSWER = gscan.solve(**QUERY)


@pytest.fixture
def bundle():
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    bundle.config.update({"solver": "bootstrap", "proposers": ["wraps"], "composers": ["wraps"]})
    bundle.parts["wraps"], bundle.usage.rules = Wraps(), [SPINNING]
    bundle.parts["wraps"].attach(bundle)
    return bundle


def test_beyond_trainings_length_the_rule_answers_from_the_query_without_its_phrase(bundle, tmp_path):
    bundle.bootstrap.config.longest_answer = len(ANSWER) - 1
    del bundle.config.results
    bundle.save_pretrained(tmp_path)
    found = DemoGenModel.from_pretrained(tmp_path).predict(QUERY)
    assert (found["actions"], found["answered_by"]) == (ANSWER, "wraps")
    assert [one["instruction"] for one in found["supports"]] == ["walk to a circle"]
    assert found["derivation"]["parts"][0]["actions"] == gscan.solve("walk to a circle", STATE)


def test_within_trainings_length_or_without_such_a_phrase_it_is_silent(bundle):
    bundle.bootstrap.config.longest_answer = len(ANSWER)
    assert bundle.predict(QUERY)["answered_by"] == "draft"
    bundle.bootstrap.config.longest_answer = 2
    assert bundle.predict(QUERY | {"instruction": "walk to a circle hesitantly"})["answered_by"] == "draft"
