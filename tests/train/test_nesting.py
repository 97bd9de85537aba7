"""Demonstrations of nested clauses, in a small world of animals in a row."""

import random

import numpy as np
import pytest
import torch

from demogen.train import nesting, reader_alone
from demogen.train.grounding import learn_words
from demogen.train.loop import Stage
from demogen.train.settings import BootstrapTraining, Runtime
from modeling_demogen import DemoGenProcessor
from modeling_demogen.scenes import read_scenes
from modeling_demogen.schema import Attribute, StateSchema
from tests.helpers import random_model

KINDS = ["cat", "cow", "dog", "hen", "owl", "pig"]
AGENT = {"row": 0, "column": 0, "kind": "me"}
SCHEMA = StateSchema(
    [
        Attribute("row", "row", [0]),
        Attribute("column", "column", list(range(6))),
        Attribute("kind", "named", [*KINDS, "me"]),
    ],
    {"kind": "me"},
)
PROCESSOR = DemoGenProcessor.from_vocabularies(["feed", "before", "aka", *KINDS], ["step"], SCHEMA, 8)


def matches(words, animals):
    """The places of the animals that fit "cat before dog before hen", or "cat aka cat"."""
    own = {place for place, animal in enumerate(animals) if animal["kind"] == words[0]}
    return (
        own & {place - (words[1] == "before") for place in matches(words[2:], animals)} if words[1:] else own
    )


def meant(episode):
    words, entities = read_scenes([episode], PROCESSOR)[0]
    return matches(words[1:], entities[1:])


def examples(link):
    rng, found = random.Random(0), []
    while len(found) < 600:
        kinds, place = rng.choices(KINDS, k=5), rng.randrange(4)
        record = {
            "instruction": f"feed {kinds[place]} {link} {kinds[place + (link == 'before')]}",
            "state": [AGENT, *({"row": 0, "column": i + 1, "kind": kind} for i, kind in enumerate(kinds))],
            "actions": ["step"] * (place + 1),
        }
        if len(meant(episode := PROCESSOR.encode(record))) == 1:
            found.append(episode)
    return found


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(nesting, "MOST_DEMONSTRATIONS", 40)
    return random_model("bootstrap", PROCESSOR, architecture="reader", motions=["forward"])


def test_each_demonstration_nests_a_clause_and_has_the_right_referent(monkeypatch):
    monkeypatch.setattr(nesting, "MOST_DEMONSTRATIONS", 200)
    train = examples("before")
    grounding = learn_words(
        read_scenes(train, PROCESSOR), True, [len(PROCESSOR.decode_actions(one.target)) for one in train]
    )
    found = nesting.nested_demonstrations(train, grounding, PROCESSOR, np.random.default_rng(0))
    assert len(found) > 50
    for one in found:
        assert PROCESSOR.decode_words(one.words).count("before") == 2
        assert meant(one) == {one.target[0]}


def changed_by_refining(model, link, scores, folder, monkeypatch, **settings):
    """The weights that change, when each reader in turn gets the next of the `scores` on dev."""
    for module in (nesting, reader_alone):
        monkeypatch.setattr(module, "score", lambda *_: {"dev_referents": scores.pop(0)})
    before, train = {name: weight.clone() for name, weight in model.state_dict().items()}, examples(link)
    training = BootstrapTraining(steps=3, batch_size=4, **settings)
    nesting.refine_reader(
        model, train, train[:8], PROCESSOR, training, Stage("bootstrap", folder, 0, Runtime())
    )
    assert scores == []
    return [name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])]


def test_two_phrases_about_one_entity_change_nothing(model, tmp_path, monkeypatch):
    assert not changed_by_refining(
        model, "aka", [], tmp_path, monkeypatch, nesting_steps=2, reader_restarts=2
    )


@pytest.mark.parametrize(("scores", "is_kept"), [([1.0, 1.0], True), ([1.0, 0.9], False)])
def test_only_the_reader_learns_and_only_if_dev_does_not_suffer(
    model, tmp_path, monkeypatch, scores, is_kept
):
    changed = changed_by_refining(model, "before", [*scores], tmp_path, monkeypatch, nesting_steps=2)
    assert bool(changed) == model.config.saw_nested_clauses == is_kept
    assert all(name.startswith("encoder.reader.") for name in changed)


@pytest.mark.parametrize(
    ("scores", "is_replaced"),
    [([1.0], False), ([0.9, 1.0], True), ([0.9, 0.8, 0.7], False), ([0.9, 0.95, 0.7], True)],
)
def test_a_reader_is_restarted_until_one_solves_dev(model, tmp_path, monkeypatch, scores, is_replaced):
    changed = changed_by_refining(model, "before", [*scores], tmp_path, monkeypatch, reader_restarts=2)
    assert bool(changed) == is_replaced
