"""What users of `transformers` expect of a model, for every architecture in the shared suite."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from modeling_demogen import DemoGenModel, DemoGenProcessor, InputError
from modeling_demogen.decoding import solve
from modeling_demogen.episodes import END, FIRST_ID, PAD, collate
from modeling_demogen.layers import Attention, Layer
from tests.helpers import TRAINED_BUNDLE, random_model
from tests.modeling.suite import inputs, once_for_each_architecture

# Later releases call it activation checkpointing, but the oldest that we support knows only this name.
pytestmark = pytest.mark.filterwarnings("ignore:.*gradient_checkpointing:FutureWarning")
EVERYTHING = {"output_hidden_states": True, "output_attentions": True}


@pytest.fixture
def batch(episodes):
    return collate(episodes)


@pytest.fixture
def fused_calls(monkeypatch):
    calls, fused = [], functional.scaled_dot_product_attention
    monkeypatch.setattr(
        functional, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or fused(*a, **k)
    )
    return calls


def gradients(model, batch, **options):
    model.zero_grad()
    torch.manual_seed(0)
    model.train()(**batch, **options).loss.backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


@torch.no_grad()
def test_hidden_states_and_attentions_come_on_request_and_change_nothing(model, batch):
    plain, full = model(**batch), model(**batch, **EVERYTHING)
    assert list(plain) == ["loss", "logits"]
    assert torch.equal(full.logits, plain.logits)

    config, (rows, tokens), mask = model.config, batch["labels"].shape, model.encoder(**batch).mask
    depth, heads = config.decoder_layers, config.num_attention_heads
    states = full.decoder_hidden_states
    assert [state.shape for state in states] == [(rows, tokens, config.hidden_size)] * (depth + 1)
    assert not any(map(torch.equal, states, states[1:]))
    assert torch.equal(full.encoder_hidden_states[-1], model.encoder(**batch).last_hidden_state)
    assert full.encoder_hidden_states[-1] is full.encoder_last_hidden_state
    assert len(full.encoder_hidden_states) > len(full.encoder_attentions)

    assert [found.shape for found in full.decoder_attentions] == [(rows, heads, tokens, tokens)] * depth
    assert [found.shape for found in full.cross_attentions] == [(rows, heads, tokens, mask.shape[1])] * depth
    assert not any(weights.triu(1).any() for weights in full.decoder_attentions)
    assert not any((weights * ~mask[:, None, None]).any() for weights in full.cross_attentions)
    for weights in (*full.encoder_attentions, *full.decoder_attentions, *full.cross_attentions):
        torch.testing.assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
    assert bool(full.encoder_attentions) == any(isinstance(m, Attention) for m in model.encoder.modules())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@once_for_each_architecture
def test_generate_returns_each_steps_states_and_attentions(model, episodes):
    options = inputs(episodes[:2]) | {"min_new_tokens": 3, "max_new_tokens": 3, "num_beams": 2}
    found = model.generate(**options, **EVERYTHING, return_dict_in_generate=True)
    assert torch.equal(found.sequences, model.generate(**options))
    assert [step[0].shape[2:] for step in found.decoder_attentions] == [(1, 1), (1, 2), (1, 3)]
    assert len(found.decoder_hidden_states) == len(found.cross_attentions) == 3
    assert found.encoder_hidden_states[-1].shape[-1] == model.config.hidden_size


@torch.no_grad()
def test_return_dict_false_gives_the_same_as_a_tuple(model, batch):
    for options in ({}, EVERYTHING):
        found = model(**batch, **options, return_dict=False)
        assert type(found) is tuple
        torch.testing.assert_close(found, model(**batch, **options).to_tuple())
    assert torch.equal(model.encoder(**batch, return_dict=False)[0], model.encoder(**batch).last_hidden_state)


def test_training_mode_gives_logits_and_the_gradient_of_our_own_loop(model, batch):
    logits = model.double().train()(**batch).logits
    assert logits.shape == (*batch["labels"].shape, model.config.vocab_size)
    assert logits.requires_grad
    torch.testing.assert_close(
        gradients(model, batch), gradients(model, batch, loss_only=True), atol=1e-4, rtol=1e-3
    )


def test_gradient_checkpointing_recomputes_each_layer_and_changes_no_gradient(named, gscan_processor, batch):
    model = random_model(named[0], gscan_processor, **named[1] | {"dropout": 0.2}).double()
    calls = {layer: [] for layer in model.modules() if isinstance(layer, Layer)}
    for layer, seen in calls.items():
        for child in layer.modules():
            if child is not layer:
                child.register_forward_pre_hook(lambda *_, seen=seen: seen.append(1))
    expected = gradients(model, batch)
    once = {layer: len(seen) for layer, seen in calls.items()}

    model.gradient_checkpointing_enable()
    assert model.is_gradient_checkpointing
    torch.testing.assert_close(gradients(model, batch, **EVERYTHING), expected)
    assert all(len(seen) > 2 * once[layer] for layer, seen in calls.items())
    model.gradient_checkpointing_disable()
    assert not model.is_gradient_checkpointing


@torch.no_grad()
def test_the_input_embeddings_are_a_table_of_words_that_the_model_reads(model, batch):
    table, before = model.get_input_embeddings(), model(**batch).logits
    assert isinstance(table, nn.Embedding)
    # A model that knows supports by their edits has a row for each word added and each word removed.
    # The composer reads no word, and gives the table of its tokens' places in a square.
    words, composes = model.config.word_vocab_size, getattr(model.config, "architecture", None) == "composer"
    assert (table.num_embeddings in (words, 2 * words + 1)) != composes
    model.set_input_embeddings(other := nn.Embedding(*table.weight.shape))
    assert model.get_input_embeddings() is other
    assert not torch.allclose(model(**batch).logits, before, atol=1e-3)


def test_added_words_train_and_load_and_leave_the_old_ones_as_they_were(model, batch, gscan_processor):
    processor, old = copy.deepcopy(gscan_processor), model.config.word_vocab_size
    before, weights = model.double()(**batch).logits, copy.deepcopy(model.state_dict())
    processor.tokenizer.add_tokens(["daxly", "wug"])
    table = model.resize_token_embeddings(len(processor.tokenizer))
    assert table is model.get_input_embeddings()
    assert model.config.word_vocab_size == processor.model_sizes()["word_vocab_size"] == old + 2
    torch.testing.assert_close(model(**batch).logits[..., : before.shape[-1]], before)

    batch["input_ids"][:, 0] = int(processor.encode_words("wug")[0])
    loaded = type(model)(type(model.config).from_dict(model.config.to_dict())).double().eval()
    loaded.load_state_dict(model.state_dict())
    torch.testing.assert_close(loaded(**batch).logits, model(**batch).logits)
    gradients(model, batch)
    assert not table.weight.requires_grad or table.weight.grad[old:].any()

    model.resize_token_embeddings(old)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def test_a_processor_saves_its_added_words(gscan_processor, tmp_path):
    processor = copy.deepcopy(gscan_processor)
    processor.tokenizer.add_tokens(["daxly"])
    processor.save_pretrained(tmp_path)
    loaded = DemoGenProcessor.from_pretrained(tmp_path)
    assert loaded.words == [*gscan_processor.words, "daxly"]
    assert loaded.decode_words(processor.encode_words("walk daxly")) == "walk daxly"


def test_resizing_pads_to_a_multiple_and_starts_a_word_at_the_mean(gscan_processor):
    model = random_model("generator", gscan_processor)
    mean = model.get_input_embeddings().weight.mean(0)
    table = model.resize_token_embeddings(pad_to_multiple_of=64)
    assert table.num_embeddings == model.config.vocab_size == 64
    torch.testing.assert_close(table.weight[-1], mean)


@once_for_each_architecture
@torch.no_grad()
def test_loading_takes_a_kernel_a_dtype_and_the_output_options(model, batch, episodes, tmp_path, fused_calls):
    model.save_pretrained(tmp_path)
    outputs = {}
    for kernel in ("eager", "sdpa"):
        loaded = type(model).from_pretrained(tmp_path, attn_implementation=kernel, dtype=torch.float64)
        outputs[kernel] = loaded(**batch, **EVERYTHING).to_tuple()
        assert bool(fused_calls) == (kernel == "sdpa")
    torch.testing.assert_close(outputs["sdpa"], outputs["eager"], atol=1e-5, rtol=1e-5)
    assert solve(loaded, episodes) == solve(model.double(), episodes)

    fused_calls.clear()
    loaded.set_attn_implementation("eager")
    loaded(**batch)
    assert not fused_calls

    loaded = type(model).from_pretrained(tmp_path, return_dict=False, dtype=torch.float64, **EVERYTHING)
    torch.testing.assert_close(loaded(**batch), outputs["eager"])
    assert loaded.generate(**inputs(episodes), max_new_tokens=1).cross_attentions


@once_for_each_architecture
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_scores_decodes_and_trains(model, episodes, dtype):
    batch = collate(episodes[:2])
    expected = model(**batch).loss.item()
    for kernel in ("eager", "sdpa"):
        model.to(dtype).set_attn_implementation(kernel)
        assert model(**batch).loss.item() == pytest.approx(expected, rel=0.1)
        assert (model.generate(**inputs(episodes[:2]), max_new_tokens=2)[:, 1] >= END).all()
    assert all(found.isfinite().all() for found in gradients(model, batch).values() if found is not None)


@torch.no_grad()
def test_an_argument_without_meaning_is_refused_by_name(model, batch):
    words = batch["input_ids"]
    assert torch.equal(model(**batch, attention_mask=words != PAD, head_mask=None).loss, model(**batch).loss)
    memory = model.encoder(**batch)
    for name in ("inputs_embeds", "decoder_attention_mask", "token_type_ids", "output_attention"):
        for call in (model, model.encoder, lambda **given: model(**given, encoder_outputs=memory)):
            with pytest.raises(InputError, match=f"argument {name} has no meaning"):
                call(**batch, **{name: words})
    with pytest.raises(InputError, match="attention_mask must be 0 exactly where"):
        model(**batch, attention_mask=torch.zeros_like(words))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.set_attn_implementation("flash_attention_2"), "attn_implementation is 'flash"),
        (lambda model: model.gradient_checkpointing_enable({"use_reentrant": True}), "use_reentrant"),
        (lambda model: model.resize_token_embeddings(FIRST_ID), "new_num_tokens is 3"),
        (lambda model: model.set_input_embeddings(nn.Embedding(2, 2)), "needs a table of shape"),
        (lambda model: model(encoder_outputs=(torch.zeros(1, 1, 16),)), "encoder_outputs must be"),
    ],
)
def test_an_option_that_cannot_work_is_refused_by_name(gscan_processor, call, message):
    with pytest.raises(InputError, match=message):
        call(random_model("bootstrap", gscan_processor))


@pytest.fixture(scope="module")
def queries(small_gscan):
    return [row for split in ("test_a", "test_h") for row in small_gscan.rows(split, limit=2)]


@pytest.fixture(scope="module")
def answers(queries):
    return [answer["actions"] for answer in DemoGenModel.from_pretrained(TRAINED_BUNDLE).predict(queries)]


@pytest.mark.parametrize(
    "options",
    [{"dtype": torch.bfloat16}, {"dtype": torch.float16}, {"attn_implementation": "sdpa"}],
    ids=["bfloat16", "float16", "sdpa"],
)
def test_a_bundle_predicts_alike_in_half_precision_or_with_the_fused_kernel(
    queries, answers, options, fused_calls
):
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE, **options)
    assert {weight.dtype for weight in bundle.parameters()} == {options.get("dtype", torch.float32)}
    # benchmarks/precision.py measures the share. Here one near tie may fall either way.
    found = [answer["actions"] for answer in bundle.predict(queries)]
    assert sum(one != other for one, other in zip(found, answers, strict=True)) <= 1
    assert bool(fused_calls) == ("attn_implementation" in options)


def test_a_bundle_hands_options_to_its_models_or_refuses_them_by_name(queries):
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    bundle.gradient_checkpointing_enable()
    bundle.set_attn_implementation("sdpa")
    for part in bundle.children():
        assert part.is_gradient_checkpointing
        assert part.config._attn_implementation == "sdpa"
    for name, value in (EVERYTHING | {"return_dict": False}).items():
        with pytest.raises(InputError, match=name):
            DemoGenModel.from_pretrained(TRAINED_BUNDLE, **{name: value})
    with pytest.raises(InputError, match="attn_implementation"):
        DemoGenModel.from_pretrained(TRAINED_BUNDLE, attn_implementation="flex_attention")
    for name in (*EVERYTHING, "return_dict"):
        with pytest.raises(TypeError, match=name):
            bundle(queries[0], **{name: False})
    with pytest.raises(InputError, match="resize_token_embeddings has no meaning"):
        bundle.resize_token_embeddings(64)
    with pytest.raises(NotImplementedError, match="get_input_embeddings"):
        bundle.get_input_embeddings()
