"""Demonstrations of nested clauses, in a small world that has a reader which is always right."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from demogen.train import nesting
from demogen.train.loop import Stage
from demogen.train.settings import BootstrapTraining, Runtime
from modeling_demogen import DemoGenProcessor
from modeling_demogen.grounding import read_scenes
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
    def read(_, episodes):
        return [
            nesting.Reading(min(rows, default=0), len(rows), len(rows) == 1) for rows in map(meant, episodes)
        ]

    monkeypatch.setattr(nesting, "_read", read)
    return random_model("bootstrap", PROCESSOR, architecture="reader", motions=["forward"])


def test_each_demonstration_nests_a_clause_and_has_the_right_referent(model):
    found = nesting.nested_demonstrations(model, examples("before"), PROCESSOR, np.random.default_rng(0))
    assert len(found) > 50
    for one in found:
        assert PROCESSOR.decode_words(one.words).count("before") == 2
        assert meant(one) == {one.target[0]}


def test_two_phrases_about_one_entity_give_none(model):
    assert nesting.nested_demonstrations(model, examples("aka"), PROCESSOR, np.random.default_rng(0)) == []


@pytest.mark.parametrize(("scores", "is_kept"), [([1.0, 1.0], True), ([1.0, 0.9], False)])
def test_only_the_reader_learns_and_only_if_dev_does_not_suffer(
    model, tmp_path, monkeypatch, scores, is_kept
):
    scored = iter(scores)
    monkeypatch.setattr(nesting, "_score", lambda *_: {"dev_referents": next(scored)})
    before, train = {name: weight.clone() for name, weight in model.state_dict().items()}, examples("before")
    settings = replace(BootstrapTraining(), nesting_steps=2, batch_size=4)
    stage = Stage("bootstrap", tmp_path, 0, Runtime())
    assert nesting.teach_nesting(model, train, train[:8], PROCESSOR, settings, stage) == is_kept
    changed = [name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])]
    assert bool(changed) == is_kept
    assert all(name.startswith("encoder.reader.") for name in changed)
