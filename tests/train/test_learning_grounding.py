import random
from itertools import combinations

import pytest
import torch

from demogen.datasets_scripts.rendering import render
from demogen.train.grounding import learn_grounding
from modeling_demogen import BootstrapConfig, BootstrapModel, DemoGenProcessor
from modeling_demogen.looks import add_looks
from modeling_demogen.pictures import PictureSchema
from modeling_demogen.records import clean_state
from modeling_demogen.scenes import read_scenes
from modeling_demogen.schema import Attribute, StateSchema
from tests.helpers import MOTIONS, random_model

FOODS = ["onion", "carrot", "leek", "pepper", "sweet potato", "kale"]
SCHEMA = StateSchema([Attribute("food", "named", FOODS), Attribute("pieces", "number", [1, 2, 3, 4])])


def counter(*foods):
    return [{"food": food, "pieces": 1} for food in foods]


def kitchen(count, seed=0, spelling=None):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        state = [{"food": food, "pieces": rng.randint(1, 4)} for food in rng.sample(FOODS, 3)]
        food = (spelling or {}).get(state[0]["food"], state[0]["food"])
        rows.append({"instruction": f"{rng.choice(['fry', 'boil'])} the {food}", "state": state})
    return rows


def learned(rows, dev=(), schema=SCHEMA, **settings):
    """The grounding, and a function that checks one query with it."""
    words = {word for row in rows for word in row["instruction"].split()}
    processor = DemoGenProcessor.from_vocabularies(words, "abcdef", schema)
    bootstrap = random_model("bootstrap", processor, **{"architecture": "fast"} | settings)
    episodes = ([*map(processor.encode_query, part)] for part in (rows, dev))
    grounding = learn_grounding(*episodes, processor, bootstrap)

    def check(instruction, state=None, **more):
        episode = processor.encode_query({"instruction": instruction, "state": state, **more})
        return grounding.check([episode], processor, bootstrap)[0]

    return grounding, check


def test_gscans_naming_words_are_found(small_gscan, gscan_processor):
    examples = [gscan_processor.encode_query(row) for row in small_gscan.rows("train")]
    expected = "red green yellow blue circle square cylinder small big"
    bootstrap = BootstrapModel(BootstrapConfig(**gscan_processor.model_sizes()))
    grounding = learn_grounding(examples, examples[:100], gscan_processor, bootstrap)
    assert grounding.naming_words == set(expected.split())


def test_a_task_without_positions_gets_referents_and_warnings():
    grounding, check = learned(kitchen(400))
    assert grounding.naming_words == set(" ".join(FOODS).split())
    assert check("fry the sweet potato", counter("onion", "sweet potato")) == (1, 1.0, [], None)
    absent, twice = "nothing in the state matches 'leek'", "2 things in the state match 'leek' equally well"
    assert check("fry the leek", counter("onion")) == (None, 1.0, [absent], absent)
    assert check("fry the leek", counter("leek", "leek")) == (None, 1.0, [twice], twice)
    assert check("fry the leek").warnings == ["the query has no state, unlike every example in training"]
    assert "has no pieces" in check("fry the leek", [{"food": "leek"}]).warnings[0]


def test_a_word_need_not_be_spelt_like_its_value():
    grounding, _ = learned(kitchen(400, spelling={"leek": "poireau"}))
    assert grounding.names["poireau"] == ("food", "leek")


def test_a_word_after_which_training_breaks_a_rule_suspends_that_rule():
    rows = kitchen(900)
    for row in rows[:100]:
        row["instruction"] = row["instruction"].replace("the", "every")
        row["state"].append(row["state"][0])
    _, check = learned(rows)
    assert check("fry every leek", counter("leek", "leek")).warnings == []
    assert check("fry the leek", counter("leek", "leek")).warnings
    assert check("fry every leek", counter("kale")).warnings


@pytest.mark.parametrize(("in_train", "in_dev", "is_kept"), [(1, 1, True), (300, 0, False), (0, 20, False)])
def test_a_rule_outlives_a_slip_but_not_a_habit(in_train, in_dev, is_kept):
    rows, dev = kitchen(1000), kitchen(100, seed=1)
    for row in rows[:in_train] + dev[:in_dev]:
        row["state"].append(row["state"][0])
    _, check = learned(rows, dev)
    assert bool(check("fry the leek", counter("leek", "leek")).warnings) == is_kept
    assert check("fry the leek", counter("kale")).warnings


def test_what_some_training_state_lacked_may_be_lacking():
    rows = kitchen(400)
    for entity in (entity for row in rows for entity in row["state"] if entity["food"] == "kale"):
        del entity["pieces"]
    _, check = learned(rows)
    assert check("fry the kale", [{"food": "kale"}]).warnings == []
    assert "with food 'leek' has no pieces" in check("fry the leek", [{"food": "leek"}]).warnings[0]


def test_words_that_say_nothing_of_the_state_name_nothing():
    rng = random.Random(0)
    rows = [row | {"instruction": f"w{rng.randrange(60)} w{rng.randrange(9)}"} for row in kitchen(1000)]
    grounding, check = learned(rows)
    assert grounding.naming_words == set()
    assert check("w1 w2", counter("leek", "leek")) == (None, 1.0, [], None)


def test_a_task_without_a_state_gets_nothing():
    rows = [{"instruction": row["instruction"]} for row in kitchen(50)]
    grounding, check = learned(rows, rows, StateSchema())
    assert grounding.naming_words == set()
    assert check("fry the leek") == (None, 1.0, [], None)


def test_one_example_is_enough_to_run():
    rows = kitchen(1)
    assert learned(rows)[1](**rows[0]).warnings == []


def test_in_a_picture_the_reader_gives_the_referent(small_gscan):
    states = [(row["instruction"], clean_state(row["state"])) for row in small_gscan.rows("train", 30)]
    rows = [{"instruction": instruction, "image": render(state)} for instruction, state in states]
    schema = PictureSchema.learn(row["image"] for row in rows)
    _, check = learned(rows, rows, schema, architecture="reader", motions=MOTIONS)
    instruction, state = states[0]
    assert check(instruction, image=render(state[:2])) == (1, 1.0, [], None)
    assert "no entity but the agent" in check(instruction, image=render(state[:1])).warnings[0]


def test_a_pictures_colours_and_sizes_are_counted_as_a_states_are(small_gscan):
    """The reader is set by hand to tell colours apart, each word by one channel."""
    rows = list(small_gscan.rows("train", 400))
    colours = ["red", "green", "blue", "yellow"]
    rows = [
        {"instruction": f"find {state[1]['color']}", "image": render(state), "state": state}
        for row in rows
        for state in [[*clean_state(row["state"])[:4]]]
        if [thing["color"] for thing in state[1:]].count(state[1]["color"]) == 1
    ]
    schema = PictureSchema.learn(row["image"] for row in rows[:30])
    processor = DemoGenProcessor.from_vocabularies(["find", *colours], "abcdef", schema)
    named = processor.encode_words(" ".join(colours)).tolist()
    traits = {"splits_patches": True, "scales_patches": True, "referring_words": named}
    bootstrap = random_model("bootstrap", processor, architecture="reader", motions=MOTIONS, **traits)
    match = bootstrap.reader_encoder.reader.match
    with torch.no_grad():
        for weight in match.parameters():
            weight.zero_()
        match.topics.weight[:, 1] = 2
        match.lexicon.weight[named[:3], :3] = torch.eye(3)
        for layer in match.blocks[0][::2]:
            layer.weight[:3, :3] = torch.eye(3)
    episodes = [
        processor.encode_query({"instruction": row["instruction"], "image": row["image"]}) for row in rows
    ]
    scenes = read_scenes(episodes, processor)
    add_looks(scenes, episodes, bootstrap)
    for row, scene in zip(rows, scenes, strict=True):
        true = {(thing["row"], thing["column"]): thing for thing in row["state"]}
        for one, other in combinations(scene.entities[1:], 2):
            first, second = (true[seen["row"], seen["column"]] for seen in (one, other))
            assert (one["colour"] == other["colour"]) == (first["color"] == second["color"])
            assert (one["size"] == other["size"]) == (first["size"] == second["size"])

    grounding = learn_grounding(episodes, [], processor, bootstrap)
    agent, thing, *_ = rows[0]["state"]
    twin = thing | {"row": (thing["row"] + 1) % 6, "column": (agent["column"] + 1) % 6}
    absent = next(colour for colour in colours if colour != thing["color"])
    asked = [(thing["color"], [thing]), (thing["color"], [thing, twin]), (absent, [thing])]
    queries = [{"instruction": f"find {colour}", "image": render([agent, *state])} for colour, state in asked]
    found = grounding.check([*map(processor.encode_query, queries)], processor, bootstrap)
    assert [(one.refusal or "")[:8] for one in found] == ["", "2 things", "nothing "]
