import json
import random
from dataclasses import replace

import pytest

from demogen.datasets_scripts.worlds import find_world
from demogen.train.grounding import learn_grounding
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.grounding import MISREAD, NO_MATCH, SEVERAL_MATCH, Grounding, Pick
from modeling_demogen.scenes import Scene, given_entity
from tests.helpers import TRAINED_BUNDLE, random_model

GSCAN = find_world("gscan")
AGENT = {"shape": "agent", "direction": "east", "row": 0, "column": 0}
CIRCLE = {"shape": "circle", "color": "red", "size": 2, "row": 0, "column": 2}
SQUARE = {"shape": "square", "color": "blue", "size": 1, "row": 3, "column": 3}


def without(entity, name):
    return {key: value for key, value in entity.items() if key != name}


@pytest.fixture(scope="module")
def bundle():
    return DemoGenModel.from_pretrained(TRAINED_BUNDLE)


@pytest.fixture(scope="module")
def bootstraps(bundle):
    return {
        "reader": bundle.bootstrap,
        "fast": random_model("bootstrap", bundle.processor, architecture="fast"),
    }


@pytest.fixture(scope="module")
def groundings(bundle, bootstraps, small_gscan):
    train, dev = ([*map(bundle.processor.encode_query, small_gscan.rows(name))] for name in ("train", "dev"))
    return {name: learn_grounding(train, dev, bundle.processor, model) for name, model in bootstraps.items()}


@pytest.fixture(params=["reader", "fast"])
def check(request, bundle, bootstraps, groundings):
    def check(queries):
        episodes = [bundle.processor.encode_query(query) for query in queries]
        return groundings[request.param].check(episodes, bundle.processor, bootstraps[request.param])

    return check


def test_sound_queries_of_every_split_get_their_target_and_no_warning(check, bundle, small_gscan):
    rows = [row for split in small_gscan.sizes for row in small_gscan.rows(split, 40)]
    wrong = 0
    for row, found in zip(rows, check(rows), strict=True):
        entity = given_entity(row, bundle.processor.encode_query(row), found.referent, bundle.processor)
        wrong += bool(found.warnings) or not row["target"].items() <= entity.items()
    assert wrong <= 0.01 * len(rows)


def test_any_instruction_in_any_state_is_warned_of_if_the_world_has_no_answer(check, small_gscan):
    rng = random.Random(0)
    queries = [
        row | {"instruction": rng.choice(GSCAN.instructions)} for row in small_gscan.rows("train", 400)
    ]
    unanswerable = [query for query in queries if GSCAN.solve(query["instruction"], query["state"]) is None]
    assert len(unanswerable) > 100
    for found in check(unanswerable):
        assert "in the state match" in found.warnings[0]


@pytest.mark.parametrize(
    ("instruction", "state", "warning"),
    [
        ("walk to a square", [AGENT, CIRCLE], "nothing in the state matches 'square'"),
        ("push a blue circle", [AGENT, CIRCLE, SQUARE], "nothing in the state matches 'blue circle'"),
        ("push a small circle", [AGENT, CIRCLE, SQUARE], "no second such thing to compare with"),
        ("push a circle", [AGENT, CIRCLE, CIRCLE | {"row": 4}], "2 things in the state match 'circle'"),
        ("push a big circle", [AGENT, CIRCLE, CIRCLE], "2 things in the state match 'big circle'"),
        ("push a circle", [AGENT], "no entity but the agent"),
        ("push a circle", [AGENT, without(CIRCLE, "size")], "an entity has no size"),
        ("push a circle", [without(AGENT, "direction"), CIRCLE], "the agent has no direction"),
        ("walk to a circle", [AGENT, CIRCLE | {"column": 0}], "stands where the agent does"),
    ],
)
def test_each_fault_of_a_state_gets_its_one_warning(check, instruction, state, warning):
    (found,) = check([{"instruction": instruction, "state": state}])
    assert len(found.warnings) == 1 and warning in found.warnings[0]
    if warning.startswith(("nothing", "no entity")):
        assert found.referent is None


def test_a_state_smaller_than_any_in_training_is_sound(check):
    assert check([{"instruction": "walk to a circle", "state": [AGENT, CIRCLE]}]) == [(1, 1.0, [], None)]


def test_a_query_is_judged_alike_alone_and_in_a_batch(check, small_gscan):
    rows = list(small_gscan.rows("test_a", 12))
    rows[3] = rows[3] | {"state": [AGENT]}
    for row, together in zip(rows, check(rows), strict=True):
        (alone,) = check([row])
        assert alone == together._replace(certainty=pytest.approx(together.certainty, abs=1e-4))
    assert check([]) == []


def test_the_reader_alone_notices_a_tie(bundle, groundings):
    wordless = Grounding(has_agent=True, tie=groundings["reader"].tie)
    states = [AGENT, CIRCLE, CIRCLE], [AGENT, CIRCLE, SQUARE]
    episodes = [bundle.processor.encode_query({"instruction": "push a circle", "state": s}) for s in states]
    tied, clear = wordless.check(episodes, bundle.processor, bundle.bootstrap)
    assert tied.warnings == ["several things in the state match the instruction equally well"]
    assert tied.certainty == pytest.approx(0.5) and not clear.warnings


def test_a_reader_that_contradicts_the_words_gives_no_answer(bundle, groundings):
    misled = replace(groundings["reader"], names={"circle": ("shape", "square")})
    episode = bundle.processor.encode_query(
        {"instruction": "push a circle", "state": [AGENT, CIRCLE, SQUARE]}
    )
    (found,) = misled.check([episode], bundle.processor, bundle.bootstrap)
    assert "the model chose an entity that is not 'circle'" in found.warnings
    assert found.refusal == MISREAD


def test_the_referent_is_given_back_as_it_was_written(check, bundle):
    written = {"Shape": "Circle", "color": "red", "size": "2", "row": 5, "column": 2, "direction": None}
    query = {"instruction": "push a circle", "state": json.dumps([AGENT, written, SQUARE])}
    episode = bundle.processor.encode_query(query)
    assert given_entity(query, episode, check([query])[0].referent, bundle.processor) == written


def test_a_grounding_survives_json(groundings):
    grounding = replace(
        groundings["reader"], kind_needs=[("shape", "circle", "size")], relations={"by": [("near", "row")]}
    )
    assert Grounding.from_dict(json.loads(json.dumps(grounding.to_dict()))) == grounding


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "has format 2"),
        ({"names": {"red": ["color"]}}, "names is missing or damaged"),
        ({"rules": None}, "rules is missing or damaged"),
        ({"tie": "wide"}, "tie is missing or damaged"),
        ({"comparisons": {"small": ["size", "middle"]}}, "least or greatest"),
        ({"relations": {"by": [["touching", "row"]]}}, "must be one of same"),
    ],
)
def test_a_damaged_grounding_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        Grounding.from_dict(Grounding().to_dict() | change)


@pytest.mark.parametrize(
    ("best", "second", "refusal"),
    [(6, -6, None), (-0.5, -6, None), (-3, -9, NO_MATCH), (6, 2, SEVERAL_MATCH), (-0.5, -0.6, SEVERAL_MATCH)],
)
def test_where_no_word_names_a_value_the_readers_own_scores_refuse_a_query(best, second, refusal):
    grounding = Grounding.from_dict(json.loads(json.dumps(Grounding(tie=0.3, bar=(-1.0, 0.0)).to_dict())))
    found = grounding.judge(Scene(["push", "it"], [CIRCLE, SQUARE]), Pick(0, 0.9, best - second, best))
    assert (found.refusal, found.referent) == (refusal, None if refusal == NO_MATCH else 0)


def test_a_size_word_with_nothing_to_compare_is_refused(bundle):
    found = bundle.predict({"instruction": "push a small circle", "state": [AGENT, CIRCLE, SQUARE]})
    assert found["actions"] is None
    assert "no second such thing" in found["refusal"]
