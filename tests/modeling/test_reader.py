"""The reading bootstrap, and the supports that are chosen by its manners."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from demogen.datasets_scripts.strategies import Resources, find_strategy
from demogen.train.meanings import find_known_manners, find_referring_words
from modeling_demogen import DemoGenProcessor, InputError, SupportSettings
from modeling_demogen.episodes import FIRST_ID, Episode, collate, pad
from modeling_demogen.frame import without_agent
from modeling_demogen.modeling_patches import colour_and_outline
from modeling_demogen.modeling_reader import REACH, REFERENT
from tests.helpers import MOTIONS, random_model


@pytest.fixture
def model(gscan_processor):
    return random_model("bootstrap", gscan_processor, architecture="reader", motions=MOTIONS)


@pytest.fixture
def rows(small_gscan):
    return list(small_gscan.rows("train", limit=24, seed=2))


def told_referents(model, memory):
    """Each episode's offset from the agent to the entity that the decoder is sent to."""
    encoder = model.encoder
    roles = (memory.last_hidden_state[:, :, None] - encoder.role.weight).norm(dim=-1).argmin(-1)
    assert (roles == REFERENT).sum(1).tolist() == [1] * len(roles)
    return memory.facts[:, :2].mT[roles == REFERENT].tolist()


def test_training_sends_the_decoder_to_where_the_actions_end_and_answering_cannot(
    model, rows, gscan_processor
):
    torch.nn.init.zeros_(model.encoder.looks.table.weight)
    batch = collate([gscan_processor.encode(row) for row in rows])
    taught = model.encoder(batch["input_ids"], batch["entities"], training_labels=batch["labels"])
    offsets = [[row["target"][axis] - row["state"][0][axis] for axis in ("row", "column")] for row in rows]
    assert told_referents(model, taught) == offsets

    # An untrained reader picks other entities, so labels that leaked would show in the logits.
    assert told_referents(model, model.encoder(**batch)) != offsets
    labels = batch.pop("labels")
    prefix = torch.nn.functional.pad(labels[:, :-1].clamp(min=0), (1, 0), value=1)
    torch.testing.assert_close(
        model(**batch, labels=labels).logits, model(**batch, decoder_input_ids=prefix).logits
    )


def test_the_training_loss_reaches_the_reader_and_the_manner(model, rows, gscan_processor):
    model.train()(**collate([gscan_processor.encode(row) for row in rows])).loss.backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.abs().sum() > 0] == []


@torch.no_grad()
def test_the_reader_minds_neither_the_order_of_entities_nor_the_scenes_place(model, rows, gscan_processor):
    random = np.random.default_rng(0)
    for row in rows:
        batch = collate([gscan_processor.encode_query(row)])
        entities = without_agent(batch["entities"])
        order = random.permutation(entities.shape[1])
        moved = entities[:, order].clone()
        moved[..., model.encoder.cell] += 3
        expected = model.encoder.reader(batch["input_ids"], entities)[:, order]
        torch.testing.assert_close(
            model.encoder.reader(batch["input_ids"], moved), expected, atol=1e-3, rtol=1e-3
        )


@torch.no_grad()
def test_a_phrase_changes_the_manner_alike_whatever_stands_far_from_it(model, gscan_processor):
    random = np.random.default_rng(0)
    for _ in range(20):
        words = random.integers(FIRST_ID, model.config.word_vocab_size, size=4 + 2 * REACH)
        verbs, adverbs, between = words[:2], words[2:4], words[4:]
        four = pad([np.array([verb, *between, adverb]) for verb in verbs for adverb in adverbs])
        manners = model.encoder.manner(four).sum(1)
        torch.testing.assert_close(manners[0] - manners[1], manners[2] - manners[3], atol=1e-4, rtol=1e-4)


def give_manners(model, processor, words):
    """Make each of `words` one direction of the manner, and every other word nothing."""
    manner = model.encoder.manner
    with torch.no_grad():
        manner.output.weight.zero_()
        manner.alone.weight.zero_()
        for axis, word in enumerate(words):
            manner.alone.weight[processor.encode_words(word)[0], axis] = 2.5


def test_known_manners_are_the_common_ones_once_each(model, gscan_processor):
    give_manners(model, gscan_processor, ["push", "pull", "hesitantly"])
    counts = {"walk to a circle": 300, "push a circle": 200, "push a red square": 200, "pull hesitantly": 1}
    nothing = np.zeros((0, 0))
    examples = [
        Episode(gscan_processor.encode_words(text), nothing) for text in counts for _ in range(counts[text])
    ]
    assert find_known_manners(model, examples) == [[5.0] + [0.0] * 7, [0.0] * 8]


def test_referring_words_are_those_whose_loss_changes_the_referent(model, rows, gscan_processor, monkeypatch):
    red = gscan_processor.encode_words("red")[0]

    def first_entity_unless_red(input_ids, entities):
        return torch.nn.functional.one_hot((input_ids == red).any(1).long(), 2).float()

    monkeypatch.setattr(model.encoder.reader, "forward", first_entity_unless_red)
    assert find_referring_words(model, [gscan_processor.encode_query(row) for row in rows]) == [red]


def test_supports_keep_the_referent_and_have_one_other_known_manner_each(model, rows, gscan_processor):
    processor: DemoGenProcessor = gscan_processor
    give_manners(model, processor, ["push", "pull", "hesitantly"])
    known = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1)]
    model.config.known_manners = [[5.0 * count for count in manner] + [0.0] * 5 for manner in known]
    with torch.no_grad():
        model.decoder.head.bias[0] += 100  # so that every answer ends
    model.double()  # in float32, the batch's rounding could settle a near tie
    generator = random_model("generator", processor, max_output_tokens=20).double()
    settings = SupportSettings(ranking="manner", corruption="random", samples=24)
    queries = [processor.encode_query(row) for row in rows[:8]]

    def meaning(query, text):
        batch = collate([replace(query, words=processor.encode_words(text))])
        referent = model.encoder.reader(batch["input_ids"], without_agent(batch["entities"])).argmax()
        return int(referent), tuple(text.split().count(word) for word in ("push", "pull", "hesitantly"))

    found = supports_of(rows[:8], generator, model, processor, settings)
    assert sum(map(len, found)) > len(queries)
    for row, query, supports in zip(rows, queries, found, strict=False):
        referent, own = meaning(query, row["instruction"])
        meanings = [meaning(query, support["instruction"]) for support in supports]
        assert len(set(meanings)) == len(meanings)
        assert set(meanings) <= {(referent, manner) for manner in known if manner != own}
        assert [support["score"] for support in supports] == sorted(
            (s["score"] for s in supports), reverse=True
        )
    assert supports_of(rows[5:6], generator, model, processor, settings) == found[5:6]


def supports_of(rows, generator, bootstrap, processor, settings):
    resources = Resources(None, processor, generator, bootstrap, settings, seed=0)
    return find_strategy("demogen")(resources)(rows, settings.count)


def test_ranking_by_manner_refuses_a_bootstrap_without_one(rows, gscan_processor):
    generator, bootstrap = (random_model(kind, gscan_processor) for kind in ("generator", "bootstrap"))
    with pytest.raises(InputError, match="reader"):
        supports_of(rows[:1], generator, bootstrap, gscan_processor, SupportSettings(ranking="manner"))


@pytest.mark.parametrize("seed", range(5))
def test_painting_a_patch_changes_its_colour_and_not_its_outline(seed):
    random = torch.Generator().manual_seed(seed)
    outlines, colours = torch.rand(2, 1, 144, 1, generator=random), torch.rand(2, 1, 3, generator=random)
    outlines[:, :, 0] = 1
    colour, outline = colour_and_outline((255 * outlines * colours).flatten(-2))
    torch.testing.assert_close(colour, colours[:, 0].expand(2, -1, -1))
    torch.testing.assert_close(outline, outlines[..., 0].expand(-1, 2, -1))


def test_training_asks_of_each_entity_whether_it_fits_and_not_only_which_fits_best(model, monkeypatch):
    reader, entities = model.encoder.reader, torch.ones(1, 3, len(model.config.attribute_sizes)).long()
    monkeypatch.setattr("modeling_demogen.modeling_reader.EMPTIED_SHARE", 0)

    def loss(*scores, allowed=(True, False, False)):
        monkeypatch.setattr(reader, "_read", lambda *_: torch.tensor([scores]))
        return reader(torch.tensor([[FIRST_ID]]), entities, torch.tensor([allowed]))[1].item()

    assert loss(8.0, -8.0, -8.0) < 0.01
    assert loss(24.0, 8.0, -8.0) > 7  # a second one fits
    assert loss(-8.0, -24.0, -24.0) > 7  # none does
    assert loss(24.0, 8.0, -8.0, allowed=(False, False, False)) == 0
