"""Going on from trained models with more words, actions and attribute values."""

import copy
from dataclasses import replace

import pytest
import torch

from demogen.train.warm_start import carry_over, extended_processor
from modeling_demogen import BootstrapModel, DemoGenModel, DemoGenProcessor, InputError
from modeling_demogen.decoding import solve
from modeling_demogen.episodes import END, FIRST_ID
from modeling_demogen.frame import SIGNS
from modeling_demogen.modeling_reader import Lexicon
from modeling_demogen.pictures import PATCH_VALUES, PictureSchema
from modeling_demogen.schema import Attribute, StateSchema
from tests.helpers import MOTIONS, TRAINED_BUNDLE, random_model
from tests.modeling.suite import MODELS


def with_schema(processor, schema, words=(), symbols=(), max_run=None):
    return DemoGenProcessor.from_vocabularies(
        words or processor.words, symbols or processor.symbols, schema, max_run or processor.max_run
    )


def changed(processor, name, **changes):
    """The processor's schema, with one attribute changed."""
    schema = StateSchema.from_dict(processor.state_schema)
    attributes = [replace(each, **changes) if each.name == name else each for each in schema.attributes]
    return StateSchema(attributes, schema.agent, schema.keeps_order)


@pytest.fixture(scope="module")
def extended(gscan_processor):
    """What is new sorts before and among what is old, so that ids move."""
    schema = changed(gscan_processor, "color", values=["amber", "red"])
    new = with_schema(gscan_processor, schema, ["amber", "kick", "walk"], ["hop", "walk"], max_run=9)
    return extended_processor(gscan_processor, new)


@pytest.fixture(scope="module")
def records(small_gscan):
    rows = list(small_gscan.rows("train", limit=4, seed=1, columns=["instruction", "state", "actions"]))
    return [row | {"supports": [rows[2] | {"state": None}, rows[3]]} for row in rows[:2]]


def with_news(record):
    agent, first, *others = record["state"]
    state = [agent, first | {"color": "amber"}, *others]
    return record | {"instruction": "kick a amber circle", "state": state, "actions": ["walk", "hop"]}


def test_the_extended_processor_reads_the_old_data_and_the_new(gscan_processor, extended, records):
    assert extended.words == sorted([*gscan_processor.words, "amber", "kick"])
    assert extended.symbols == sorted([*gscan_processor.symbols, "hop"])
    assert extended.max_run == gscan_processor.max_run
    for record in (records[0], with_news(records[0])):
        episode = extended.encode(record)
        assert extended.decode_words(episode.words) == record["instruction"]
        assert extended.decode_actions(episode.target) == record["actions"]
    assert extended_processor(extended, gscan_processor).fingerprint() == extended.fingerprint()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_scores_for_what_it_knew_and_trains_on_what_is_new(
    name, gscan_processor, extended, records
):
    kind, settings = MODELS[name]
    old = random_model(kind, gscan_processor, **settings).double()
    if "motions" in settings:
        known = dict(zip(gscan_processor.symbols, MOTIONS, strict=True))
        settings = settings | {"motions": [known.get(symbol, "none") for symbol in extended.symbols]}
    news = with_news(records[0])
    if kind == "icl" and settings.get("architecture") != "paper":
        # It has no weights for an action, and shares its guesses among however many there are.
        schema = StateSchema.from_dict(extended.state_schema)
        extended, news["actions"] = with_schema(extended, schema, symbols=gscan_processor.symbols), ["walk"]
    new = random_model(kind, extended, seed=1, **settings).double()
    for table in new.modules():
        if isinstance(table, Lexicon):
            torch.nn.init.constant_(table.weight, -20)  # or a new value takes a share of each word's belief
    carry_over(old, gscan_processor, new, extended)

    def batch(processor, records):
        batch = processor(records)
        return {**batch, "labels": batch["input_ids"][:, :3].clone()} if kind == "generator" else batch

    def scores(model, processor):
        """Those of the tokens that the old model had, among themselves."""
        if kind == "generator":
            tokens = processor.encode_words(" ".join(gscan_processor.words)).tolist()
        else:
            runs = [
                [symbol] * (1 + n) for symbol in gscan_processor.symbols for n in range(processor.max_run)
            ]
            tokens = [int(processor.encode_actions(run)[0]) for run in runs]
        return model(**batch(processor, records)).logits[..., [END, *tokens]].log_softmax(-1)

    torch.testing.assert_close(scores(new, extended), scores(old, gscan_processor), atol=1e-3, rtol=1e-4)
    new.train()(**batch(extended, [news])).loss.backward()
    assert all(weight.grad.isfinite().all() for weight in new.parameters() if weight.grad is not None)


def test_a_trained_bootstrap_keeps_its_answers(extended, small_gscan):
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    old, processor = bundle.bootstrap, extended_processor(bundle.processor, extended)
    motions = dict(zip(bundle.processor.symbols, old.config.motions, strict=True))
    moved = [motions.get(symbol, "none") for symbol in processor.symbols]
    new = BootstrapModel(replace(old.config, motions=moved, **processor.model_sizes())).eval()
    carry_over(old, bundle.processor, new, processor)
    rows = list(small_gscan.rows("test_a", limit=8))
    answers = solve(new, [processor.encode_query(row) for row in rows])
    assert [processor.decode_actions(tokens) for tokens in answers] == [row["actions"] for row in rows]


def test_a_new_word_stays_as_it_was_initialised(gscan_processor, extended):
    old, new = random_model("generator", gscan_processor), random_model("generator", extended, seed=1)
    fresh = new.get_input_embeddings().weight.clone()
    carry_over(old, gscan_processor, new, extended)
    kept = (new.get_input_embeddings().weight == fresh).all(1)
    assert [extended.words[row - FIRST_ID] for row in kept.nonzero()] == ["amber", "kick"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "paper"}, "architecture is 'paper', but the model to start from has 'fast'"),
        ({"num_attention_heads": 4}, "num_attention_heads is 4"),
        ({"activation": "relu"}, "activation is 'relu'"),
        ({"hidden_size": 32}, "has the shape"),
        ({"encoder_layers": 3}, "only one of them has encoder"),
    ],
    ids=str,
)
def test_a_model_with_other_settings_is_refused_and_left_as_it_was(
    gscan_processor, extended, settings, message
):
    old, new = random_model("bootstrap", gscan_processor), random_model("bootstrap", extended, 1, **settings)
    before = copy.deepcopy(new.state_dict())
    with pytest.raises(InputError, match=message):
        carry_over(old, gscan_processor, new, extended)
    torch.testing.assert_close(new.state_dict(), before, atol=0, rtol=0)


def test_a_processor_of_another_model_is_refused(gscan_processor, extended):
    model = random_model("bootstrap", gscan_processor)
    with pytest.raises(InputError, match="the processor has word_vocab_size"):
        carry_over(model, gscan_processor, copy.deepcopy(model), extended)


def test_states_that_no_new_entry_would_make_readable_are_refused(gscan_processor):
    own = StateSchema.from_dict(gscan_processor.state_schema)
    weight = Attribute("weight", "number", [1, 2], False)
    schemas = {
        "the attribute 'weight', but": StateSchema([*own.attributes, weight], own.agent),
        "'size' is 'number' in the model, but 'named'": changed(gscan_processor, "size", kind="named"),
        "keeps the order": StateSchema(own.attributes, own.agent, keeps_order=True),
        "knows the agent by": StateSchema(own.attributes, {"shape": "circle"}),
    }
    for message, schema in schemas.items():
        with pytest.raises(InputError, match=message):
            extended_processor(gscan_processor, with_schema(gscan_processor, schema))


def test_pictures_must_be_like_the_models_own(gscan_processor):
    white, black = ("ff" * PATCH_VALUES, "00" * PATCH_VALUES)

    def pictures(side=6, blank=white, words=()):
        return with_schema(gscan_processor, PictureSchema(side, side, blank, None), words)

    extended = extended_processor(pictures(), pictures(words=["kick"]))
    assert (extended.picture_schema, "kick" in extended.words) == (pictures().picture_schema, True)
    others = {
        "6 x 6 patches, but the new ones have 8 x 8": pictures(side=8),
        "another background": pictures(blank=black),
        "trained on pictures, but the new data has states": gscan_processor,
    }
    for message, other in others.items():
        with pytest.raises(InputError, match=message):
            extended_processor(pictures(), other)


def test_a_larger_grid_keeps_what_was_learned_about_each_distance(gscan_processor):
    far = with_schema(gscan_processor, changed(gscan_processor, "row", values=list(range(10))))
    larger = extended_processor(gscan_processor, far)
    old = random_model("bootstrap", gscan_processor, motions=MOTIONS)
    new = random_model("bootstrap", larger, seed=1, motions=MOTIONS)
    carry_over(old, gscan_processor, new, larger)
    before, after = (
        model.decoder.stack.layers[0].cross_attention.pair_query.bias.view(4, -1) for model in (old, new)
    )
    assert (before.shape[1], after.shape[1]) == (7 + SIGNS, 11 + SIGNS)
    assert torch.equal(torch.cat([after[:, :7], after[:, -SIGNS:]], 1), before)
