"""Words that stand for known ones: synonyms and verbs, taught to the bundle in the repository."""

import copy
import json

import pytest

from demogen.datasets_scripts.worlds.gscan import language as gscan
from modeling_demogen import DemoGenModel, InputError
from tests.helpers import TRAINED_BUNDLE

# The two circles are at different distances, so an answer shows which was meant.
STATE = [
    {"shape": "agent", "direction": "east", "row": 1, "column": 0},
    {"shape": "circle", "color": "green", "size": 2, "row": 1, "column": 3},
    {"shape": "circle", "color": "red", "size": 2, "row": 4, "column": 1},
    {"shape": "square", "color": "green", "size": 1, "row": 2, "column": 5},
]


def example(text):
    meaning = text.replace("jade", "green").replace("tug", "pull")
    own = {"pull": "heave"} if "tug" in text else {}
    actions = [own.get(action, action) for action in gscan.solve(meaning, STATE)]
    return {"instruction": text, "state": STATE, "actions": actions}


@pytest.fixture(scope="module")
def taught():
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    return bundle, bundle.teach([example("walk to a jade circle"), example("tug a green circle")])


def test_the_lessons_say_what_each_word_stands_for(taught):
    assert [str(lesson).splitlines()[0] for lesson in taught[1]] == [
        "'jade', from 1 example: read it as 'green'.",
        "'tug', from 1 example: read it as 'pull', and replace each 'pull' by ['heave'].",
    ]


def test_the_words_combine_with_each_other_and_with_held_out_adverbs_after_saving(taught, tmp_path):
    taught[0].save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 5
    texts = [f"tug a jade circle {adverb}" for adverb in ("hesitantly", "while spinning", "cautiously")]
    queries = [example(text) for text in [*texts, "push a jade square"]]
    found = DemoGenModel.from_pretrained(tmp_path).predict(queries)
    assert [record["actions"] for record in found] == [query["actions"] for query in queries]


def test_examples_that_give_a_word_two_meanings_are_refused_and_change_nothing(taught):
    bundle = copy.deepcopy(taught[0])
    examples = [
        example(f"walk to a {colour} circle") | {"instruction": "walk to a teal circle"}
        for colour in ("green", "red")
    ]
    with pytest.raises(InputError, match="teal"):
        bundle.teach(examples)
    assert bundle.rules == taught[0].rules


def test_another_word_for_a_taught_one_gets_a_rule_of_its_own(taught):
    def warily(text):
        return example(f"{text} cautiously") | {"instruction": f"{text} warily"}

    bundle, query = copy.deepcopy(taught[0]), warily("push a red circle")
    bundle.teach(warily("walk to a red circle"))
    assert bundle.predict(query)["actions"] == query["actions"]


def test_four_examples_that_agree_teach_their_rule_and_the_fifth_is_named():
    texts = [
        "walk to a red circle",
        "push a square",
        "pull a green circle",
        "walk to a square",
        "pull a square",
    ]
    examples = [
        row
        | {
            "instruction": f"{row['instruction']} daxly",
            "actions": [b for a in row["actions"] for b in (a, "hop")],
        }
        for row in map(example, texts)
    ]
    examples[1]["actions"] = ["walk", "hop", *examples[1]["actions"]]
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    with pytest.raises(InputError, match="example 2: no rule"):
        bundle.teach(examples[:4])
    [lesson] = bundle.teach(examples)
    assert (lesson.rule.suffix, lesson.examples) == (("hop",), 4)
    assert "does not explain example 2" in str(lesson)
