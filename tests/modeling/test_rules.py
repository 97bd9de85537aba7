"""Rules other than wrapping: what they do, how they are found, and how they are stored."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demogen.datasets_scripts.worlds.gscan import language as gscan
from modeling_demogen import InputError
from modeling_demogen.rules import (
    BaseRule,
    Pair,
    Rule,
    Swap,
    Synonym,
    Weave,
    find_swaps,
    find_weaves,
    rewritten,
    take_phrases,
)

quick = settings(max_examples=60, derandomize=True, deadline=None)
WRAP = Rule("warily", ("pull",), ("look",), ())
SWAP = Swap("tug", "pull", ("heave",), stand_in="pull")
WEAVE = Weave("weaving", "walk", ("turn left", "turn right"))


@pytest.mark.parametrize("rule", [WRAP, SWAP, WEAVE, Synonym("jade", stand_in="green")])
def test_a_rule_survives_json_and_a_damaged_one_is_refused(rule):
    stored = json.loads(json.dumps(rule.to_dict()))
    assert BaseRule.from_dict(stored) == rule
    for name in stored.keys() - {"kind", "stand_in" * (rule is WEAVE)}:
        with pytest.raises(InputError):
            BaseRule.from_dict(stored | {name: None})


@quick
@given(st.lists(st.sampled_from("abc")), st.lists(st.sampled_from("bxy"), min_size=1, max_size=4))
def test_a_swap_is_found_from_one_example(rest, new):
    swap, plain = Swap("dax", "a", tuple(new), stand_in="known"), (*rest, "a")
    assert swap in find_swaps("dax", "known", [Pair(plain, tuple(swap.apply(plain)))], "abc")


def walks(row, column):
    state = [
        {"shape": "agent", "direction": "east", "row": 3, "column": 3},
        {"shape": "circle", "color": "red", "size": 1, "row": row, "column": column},
    ]
    texts = "walk to a circle", "walk to a circle while zigzagging"
    return Pair(*(tuple(gscan.solve(text, state)) for text in texts))


def test_a_weave_from_one_walk_gives_the_zigzag_to_every_cell():
    (weave,) = find_weaves("dax", [walks(5, 5)])
    pairs = [walks(row, column) for row in range(6) for column in range(6) if (row, column) != (3, 3)]
    assert [tuple(weave.apply(pair.plain)) for pair in pairs] == [pair.shown for pair in pairs]


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)).filter((3, 3).__ne__), min_size=1, max_size=5)
)
@settings(derandomize=True, deadline=None)
def test_any_examples_teach_the_weave_if_one_of_them_shows_it(cells):
    pairs = [walks(*cell) for cell in cells]
    assert len(find_weaves("dax", pairs)) == any(pair.is_changed for pair in pairs)


def test_the_ending_is_written_again_only_if_the_agent_now_arrives_another_way():
    def woven(first, second):
        plain = [*["walk"] * first, "turn left", *["walk"] * second, "push"]
        return WEAVE.apply(plain, lambda start: [*start, "new"])[-1]

    assert (woven(3, 1), woven(1, 3), woven(2, 2)) == ("new", "push", "push")


@pytest.mark.parametrize("rules", [[WRAP, SWAP], [SWAP, WRAP]])
def test_a_verbs_own_action_is_wrapped_whichever_was_taught_first(rules):
    assert rewritten(["walk", "pull"], rules) == ["walk", "look", "heave"]


def test_a_spare_stand_in_is_used_where_the_query_has_the_first():
    rules = [Swap("jump", word.upper(), ("JUMP",), stand_in=word) for word in ("look", "run")]
    assert take_phrases("jump twice and jump", rules) == ("look twice and look", rules[:1])
    assert take_phrases("jump and look", rules) == ("run and look", rules[1:])


def test_a_weave_may_gain_an_ending_that_the_plain_answer_lacks():
    plain = ("walk", "walk", "turn left", "walk")
    shown = ("walk", "turn left", "walk", "turn right", "walk", "pull")
    assert find_weaves("weaving", [Pair(plain, shown)]) == [WEAVE]
