"""Relations learned by counting, in a market whose words and attributes are no benchmark's."""

import random

import pytest

from demogen.train.grounding import ground_scenes
from modeling_demogen.grounding import MISREAD, NO_MATCH, SEVERAL_MATCH, Pick
from modeling_demogen.relations import is_satisfied
from modeling_demogen.relations import tests_of as meaning_of
from modeling_demogen.scenes import Scene

GOODS = ["fig", "nut", "pear", "plum", "yam"]
RELATIONS = {
    "neighbouring": lambda one, other: abs(one["stall"] - other["stall"]) <= 1,
    "outpricing": lambda one, other: one["price"] > other["price"],
    "matching": lambda one, other: one["farm"] == other["farm"],
}


def market(rng):
    return [
        {"good": rng.choice(GOODS), "stall": stall, "price": rng.randrange(4), "farm": rng.choice("abcd")}
        for stall in rng.sample(range(9), 6)
    ]


def asked(rng, links):
    """A scene, and the rows described. "plus" goes on about the first good, and "itself" about the last."""
    state, good = market(rng), rng.choice(GOODS)
    words, found = ["buy", "a", good], [(row,) for row, one in enumerate(state) if one["good"] == good]
    for link in links:
        relation, good = rng.choice(list(RELATIONS)), rng.choice(GOODS)
        words += [link, relation, "a", good]
        found = [
            (*rows, row)
            for rows in found
            for row, one in enumerate(state)
            if row not in rows and one["good"] == good
            if RELATIONS[relation](state[rows[0 if link == "plus" else -1]], one)
        ]
    return Scene(words, state), sorted({rows[0] for rows in found})


def picking(row):
    return Pick(row, 1.0, 10.0, 5.0)


@pytest.fixture(scope="module")
def grounding():
    rng = random.Random(0)
    tries = (asked(rng, rng.choice([[], ["itself"], *[["itself", "plus"]] * 4])) for _ in range(12_000))
    sound = [(scene, picking(*rows)) for scene, rows in tries if len(rows) == 1]
    scenes, picks = zip(*sound, strict=True)
    return ground_scenes(scenes, [], False, picks)


def test_each_relation_word_gets_its_test(grounding):
    assert grounding.relations == {
        "matching": [("same", "farm")],
        "neighbouring": [("near", "stall")],
        "outpricing": [("more", "price")],
    }
    assert grounding.joiners == ["plus"]


@pytest.mark.parametrize("links", ["itself", "itself plus", "itself plus plus", "itself itself"])
def test_exactly_the_queries_with_no_single_answer_are_refused_at_any_depth(grounding, links):
    rng, seen = random.Random(1), set()
    for scene, rows in (asked(rng, links.split()) for _ in range(1500)):
        refusal = grounding.judge(scene, picking(rows[0] if rows else 0)).refusal
        assert (refusal is None) == (len(rows) == 1)
        seen.add(refusal)
    assert {None, NO_MATCH} <= seen


def test_several_matches_and_a_wrong_pick_are_told_apart(grounding):
    def fig(stall):
        return {"good": "fig", "stall": stall, "price": 1, "farm": "a"}

    words, nut = ["buy", "a", "fig", "itself", "neighbouring", "a", "nut"], fig(3) | {"good": "nut"}
    assert grounding.judge(Scene(words, [fig(2), fig(4), nut]), picking(0)).refusal == SEVERAL_MATCH
    assert grounding.judge(Scene(words, [fig(2), fig(7), nut]), picking(1)).refusal == MISREAD


def test_two_goals_are_not_read_as_one_description(grounding):
    state = [{"good": good, "stall": 1, "price": 1, "farm": "a"} for good in ("fig", "nut")]
    assert grounding.judge(Scene(["buy", "a", "fig", "then", "a", "nut"], state), picking(0)).refusal is None


def test_a_third_price_is_no_reason_to_refuse_where_training_had_two():
    def figs(*prices):
        return [{"good": "fig", "price": price} for price in prices] + [{"good": "nut", "price": 1}]

    rng = random.Random(0)
    asks = [
        (word, sorted(rng.sample(range(5), 2), reverse=word == "dear")) for word in ["cheap", "dear"] * 200
    ]
    scenes = [Scene(["buy", word, "fig"], figs(*prices)) for word, prices in asks]
    scenes += [Scene(["buy", "nut"], figs())] * 100
    grounding = ground_scenes(scenes, [], False, [picking(0)] * len(scenes))
    assert grounding.comparisons == {"cheap": ("price", "least"), "dear": ("price", "greatest")}
    assert grounding.judge(Scene(["buy", "cheap", "fig"], figs(1, 2, 3)), picking(0)).refusal is None


def test_a_second_phrase_about_the_referent_is_no_relation():
    rng, scenes = random.Random(0), []
    for state in (market(rng) for _ in range(600)):
        scenes.append(Scene(["buy", "a", state[0]["good"], "from", "farm", f"{state[0]['farm']}"], state))
    assert ground_scenes(scenes, [], False, [picking(0)] * len(scenes)).relations is None


@pytest.mark.parametrize(
    ("relation", "expected"),
    [
        ("up from", [("one more", "floor"), ("same", "stall")]),
        ("down left from", [("one less", "floor"), ("one less", "stall")]),
        ("from", ()),
        ("up by", ()),
    ],
)
def test_a_new_relation_is_put_together_from_words_that_two_known_ones_have(relation, expected):
    floors = {"up": "one more", "down": "one less", "": "same"}
    stalls = {"left": "one less", "right": "one more", "": "same"}
    known = {
        " ".join(filter(None, [floor, stall, "from"])): [(floors[floor], "floor"), (stalls[stall], "stall")]
        for floor in floors
        for stall in stalls
        if (floor, stall) not in [("", ""), ("up", ""), ("down", "left")]
    }
    assert meaning_of(relation, known | {"by": [("near", "stall")]}) == expected


def test_a_hopeless_last_clause_is_not_searched_for_after_every_earlier_choice():
    entities, rows = [{"kind": "same"}] * 200, list(range(200))
    assert not is_satisfied(entities, 0, [rows] * 4 + [[]], [0] * 5, [[("same", "kind")]] * 5)


def asked_without_a_name(rng):
    """As `asked`, but "one" stands for any good."""
    state, good = market(rng), rng.choice(GOODS)
    others = [other for other in state if other["good"] == good]
    rows = [
        row
        for row, one in enumerate(state)
        if any(other is not one and RELATIONS["matching"](one, other) for other in others)
    ]
    return Scene(["buy", "one", "itself", "matching", "a", good], state), rows


def test_an_unnamed_referents_landmark_need_not_be_single():
    rng = random.Random(0)
    tries = [asked(rng, rng.choice([[], ["itself"]])) for _ in range(4000)]
    tries += [asked_without_a_name(rng) for _ in range(20)]
    scenes, picks = zip(*((scene, picking(*rows)) for scene, rows in tries if len(rows) == 1), strict=True)
    grounding = ground_scenes(scenes, [], False, picks)
    assert grounding.binds("single 1/1", ["buy", "one", "itself", "matching", "a"])
    for scene, rows in (asked_without_a_name(rng) for _ in range(300)):
        assert (grounding.judge(scene, picking(rows[0] if rows else 0)).refusal is None) == (len(rows) == 1)


def test_a_rare_word_that_always_breaks_a_rule_suspends_it():
    fig, nut = {"good": "fig"}, {"good": "nut"}
    scenes = [Scene(["buy", "a", one["good"]], [one]) for one in (fig, nut)] * 3000
    scenes += [Scene(["buy", "any", "fig"], [fig, fig])] * 15
    grounding = ground_scenes(scenes, [])
    assert grounding.judge(Scene(["buy", "any", "fig"], [fig, fig])).refusal is None
    assert grounding.judge(Scene(["buy", "a", "fig"], [fig, fig])).refusal
