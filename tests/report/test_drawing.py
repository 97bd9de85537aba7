from xml.etree import ElementTree

import pytest

from demogen.report.boards import BOARDS, GSCAN, Board, trace
from demogen.report.drawing import draw, spell
from modeling_demogen.records import clean_state
from tests.analyses.handmade import (
    ELSEWHERE,
    EXPLAINED,
    GOLD,
    REFUSED,
    STATE,
    agent,
    prediction,
    support,
    thing,
)

TAGS = {"correct", "valid", "irrelevant", "wrong", "unanswerable"}


def parts(svg, name):
    return ElementTree.fromstring(svg).findall(f".//{{*}}{name}")


def texts(svg):
    return [element.text for element in parts(svg, "text")]


def tags(svg):
    return [text for text in texts(svg) if text in TAGS]


def test_the_answer_the_draft_and_each_support_are_judged():
    expected = ["correct", "wrong", "valid", "wrong", "irrelevant", "unanswerable"]
    assert tags(draw([prediction(gold_actions=None)], GSCAN)) == expected


def test_a_support_from_another_state_is_judged_and_drawn_there():
    svg = draw([prediction(supports=[support("walk to a circle", ["walk", "walk"], ELSEWHERE)])], GSCAN)
    assert tags(svg)[-1] == "valid"
    assert parts(svg, "polyline")[-1].get("points").split() == ["0.5,3.5", "1.5,3.5", "2.5,3.5"]


def test_nothing_is_judged_without_rules():
    assert tags(draw([prediction(gold_actions=None)], Board())) == []
    lacking = [STATE[0], STATE[1] | {"size": None}]
    assert tags(draw([prediction(gold_actions=None, state=lacking)], GSCAN)) == []


@pytest.mark.parametrize(
    ("verb", "size", "end"), [("push", 1, (4, 2)), ("push", 3, (3, 2)), ("pull", 2, (0, 2))]
)
def test_the_path_follows_turns_and_a_heavy_object_moves_half_as_far(verb, size, end):
    state = clean_state([agent(0, 1), thing("red", "circle", size, 2, 2)])
    walked, moved = trace(
        ["walk", "turn right", "walk", "stay", "walk", verb, verb, "turn left"], state, GSCAN
    )
    assert (walked, moved) == ([(0, 1), (0, 2), (1, 2), (2, 2)], [(2, 2), end])


def test_other_grids_use_the_inferred_motions():
    board = Board(motions={"up": "forward", "east": "right"}, start_heading=3)
    assert trace(["up", "beep", "east"], [{"row": 2, "column": 0}], board) == ([(2, 0), (1, 0), (1, 1)], [])


def test_repeats_are_counted():
    spelled = spell(["walk", *GOLD[5:] * 3, "stay"]).replace("\N{MULTIPLICATION SIGN}", "*")
    assert spelled == "walk, (turn left*4, pull)*3, stay"


@pytest.mark.parametrize("position", [{}, {"row": 0, "column": 1}])
def test_users_text_stays_text(position):
    text = '<b x="1">&amp;'
    state = [{"color": text, "shape": text} | position] * 2
    query = prediction(
        instruction=f"{text}\x01", state=state, actions=[text], supports=[support(text, [text])]
    )
    svg = draw([query], Board())
    assert not parts(svg, "b")
    assert f"{text}\N{REPLACEMENT CHARACTER}" in texts(svg)
    assert f"1: color {text}, shape {text}" in " ".join(texts(svg))


def test_several_queries_are_stacked_and_need_no_state():
    queries = [prediction(instruction=name, state=None) for name in ("first", "second")]
    one, both = draw(queries[:1], Board()), draw(queries, Board())
    assert {"first", "second"} <= set(texts(both))
    heights = [float(ElementTree.fromstring(svg).get("height")) for svg in (one, both)]
    assert heights[1] > 2 * heights[0]


def test_a_box_spans_its_cells_and_is_not_what_gets_pushed():
    state = [agent(1, 0), thing("blue", "box", 3, 1, 1), thing("red", "circle", 1, 1, 1)]
    asked, actions = "push the circle that is inside of a blue box", ["walk", *["push"] * 4]
    supports = [support(asked.replace("push", "walk to"), ["walk"]), support("walk to the square", ["walk"])]
    query = prediction(
        instruction=asked, state=state, actions=actions, draft=None, gold_actions=None, supports=supports
    )
    svg = draw([query], BOARDS["reascan"])
    assert tags(svg) == ["correct", "valid", "unanswerable"]
    [box] = [rect for rect in parts(svg, "rect") if rect.get("fill") == "none"]
    assert [round(float(box.get(name))) for name in ("x", "y", "width", "height")] == [1, 1, 3, 3]
    assert trace(actions, clean_state(state), BOARDS["reascan"])[1] == [(1, 1), (1, 5)]


def test_a_paraphrase_is_judged_by_its_original_wording():
    original = prediction()["instruction"]
    query = prediction(instruction="give it a tug", original_instruction=original, gold_actions=None)
    assert tags(draw([query], GSCAN)) == ["correct", "wrong"]


@pytest.mark.parametrize(("board", "state"), [(GSCAN, STATE), (Board(), None)])
def test_an_answer_explains_itself_with_and_without_a_state(board, state):
    query = prediction(**EXPLAINED | {"state": state, "referent": state and state[1]})
    written = " | ".join(texts(draw([query], board))).replace("\N{MINUS SIGN}", "-")
    assert "Unfamiliar instruction. Confidence 0.82." in written
    assert ("Referent: shape circle, color red" in written) == bool(state)
    assert "Answer, by analogy" in written
    assert "80% | 20%" in written and f"The vote of 2 analogies | {spell(GOLD)} | stay" in written
    assert (
        "pull a green cylinder | + walk to a circle while spinning | - walk to a square | = stay" in written
    )
    assert all(part in written for part in ("4 + 2 - 3", "4. pull a green cylinder", *EXPLAINED["warnings"]))


def test_the_referent_is_marked_on_the_grid_or_else_in_the_list():
    def frames(svg):
        return [rect for rect in parts(svg, "rect") if rect.get("class") == "referent"]

    [frame] = frames(draw([prediction(referent=STATE[2])], GSCAN))
    assert [int(float(frame.get(axis))) for axis in "yx"] == [2, 0]
    assert not frames(draw([prediction(referent=None, familiar=None, analogy=None, confidence=None)], GSCAN))
    state = [{"food": "egg"}, {"food": "Leek"}]
    listed = texts(draw([prediction(state=state, referent=state[1])], Board()))
    assert {"1: food egg", "2: food leek (the referent)"} <= set(listed)


@pytest.mark.parametrize("state", [STATE, [{"row": -1}]])
def test_a_refused_query_shows_the_cause_and_no_answer(state):
    written = texts(draw([REFUSED | {"state": state}], GSCAN))
    assert REFUSED["error"] in written
    assert not any(text.startswith("Answer") for text in written)
