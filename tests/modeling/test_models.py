"""The suite that every architecture shares."""

import copy
import json
from dataclasses import asdict, replace
from typing import get_args

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM

from demogen.recipe.presets import PRESETS
from demogen.train.loop import score_teacher_forced
from modeling_demogen import BootstrapModel, DemoGenProcessor, InputError
from modeling_demogen.configuration_demogen import BootstrapSettings, InContextSettings
from modeling_demogen.decoding import solve
from modeling_demogen.episodes import END, FIRST_ID, START, collate
from modeling_demogen.schema import StateSchema
from tests.helpers import CLASSES, python, random_model
from tests.modeling.suite import MODELS, inputs, make_episodes, until_end


def test_the_suite_has_every_architecture():
    for kind, settings in (("bootstrap", BootstrapSettings), ("icl", InContextSettings)):
        tested = {own.get("architecture", settings.architecture) for of, own in MODELS.values() if of == kind}
        assert tested == set(get_args(settings.__annotations__["architecture"]))


@torch.no_grad()
def test_generate_and_decode_equal_a_full_prefix_loop(model, episodes):
    model.double()  # so that rounding settles no near tie
    if (
        model.config.has_factored_runs
    ):  # the end has no length to share its chance with, and would win at once
        model.decoder.head.symbols.bias[END] -= 3
    prefix = torch.full((len(episodes), 1), START)
    for _ in range(model.config.max_output_tokens):
        logits = model(**inputs(episodes), decoder_input_ids=prefix).logits
        prefix = torch.cat([prefix, logits[:, -1:].argmax(-1)], 1)
    expected = [until_end(row[1:]) for row in prefix]

    assert max(map(len, expected)) > 2
    assert [until_end(row[1:]) for row in model.generate(**inputs(episodes))] == expected
    assert solve(model, episodes) == expected


def test_greedy_decoding_gives_the_tokens_of_decode_and_their_probability(model, episodes):
    model = copy.deepcopy(model).double()  # so that rounding cannot tip a near tie
    memory = model.encoder(**inputs(episodes * 3))
    tokens, log_probs = model.decode_greedily(memory)
    assert torch.equal(tokens, model.decode(memory))
    expected = model.log_probs(memory, tokens.masked_fill(tokens == 0, -100)).sum(1)
    torch.testing.assert_close(log_probs, expected.float(), atol=1e-3, rtol=1e-3)


def test_beam_search_is_the_same_with_and_without_a_cache(model, episodes):
    model.double()  # so that rounding settles no near tie
    cached, uncached = (
        model.generate(**inputs(episodes[:2]), num_beams=3, max_new_tokens=5, use_cache=use)
        for use in (True, False)
    )
    assert torch.equal(cached, uncached)


@torch.no_grad()
def test_batched_equals_single(model, episodes):
    batched = model.double()(**collate(episodes)).logits
    for row, episode in zip(batched, episodes, strict=True):
        single = model(**collate([episode])).logits[0]
        torch.testing.assert_close(row[: len(single)], single, atol=1e-4, rtol=1e-4)


def test_teacher_forced_exact_match_equals_greedy_exact_match(model, episodes):
    model.double()  # so that rounding settles no near tie
    answers = solve(model, episodes)
    own = [
        replace(episode, target=np.array(tokens)) for episode, tokens in zip(episodes, answers, strict=True)
    ]
    wrong = replace(own[0], target=np.array([FIRST_ID + (answers[0][0] == FIRST_ID), END]))
    assert score_teacher_forced(model, [*own, wrong])["dev_exact_match"] == pytest.approx(5 / 6)


def test_training_loss_is_the_cross_entropy_of_the_logits_and_reaches_the_encoder(model, episodes):
    if getattr(model.config, "architecture", None) == "reader":
        pytest.skip("the reader has a loss of its own, which test_reader.py checks")
    expected = model.double()(**collate(episodes)).loss
    loss = model.train()(**collate(episodes)).loss
    loss.backward()

    torch.testing.assert_close(loss, expected)
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)
    assert (
        sum(weight.grad.abs().sum() for weight in model.encoder.parameters() if weight.grad is not None) > 0
    )


def test_trains_under_bfloat16_autocast(model, episodes):
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.train()(**collate(episodes[:2])).loss
    loss.backward()
    torch.manual_seed(0)
    assert loss.item() == pytest.approx(model(**collate(episodes[:2])).loss.item(), rel=0.1)


@torch.no_grad()
def test_a_target_longer_than_any_in_training_is_scored_whole(model, episodes):
    long = np.array([FIRST_ID, model.config.vocab_size - 1] * 150 + [END])
    scores = model(**collate([replace(episodes[0], target=long)])).logits
    assert scores.shape[1] == 301
    assert scores.isfinite().all()


def test_works_without_a_state(named):
    if named[1].get("architecture") == "reader":
        pytest.skip("the reader picks an entity; training refuses it data without one")
    processor = DemoGenProcessor.from_vocabularies(["jump", "twice"], ["J", "W"], StateSchema(), max_run=2)
    model = random_model(named[0], processor, **named[1] | {"motions": None})
    support = {"instruction": "jump", "actions": ["J"]}
    batch = processor([{"instruction": "jump twice", "actions": ["J", "J"], "supports": [support]}])
    assert model(**batch).loss.isfinite()


@pytest.mark.gpu
def test_a_gpu_gives_the_answers_of_a_cpu(model, episodes):
    expected = solve(model.double(), episodes)
    assert solve(model.cuda(), episodes) == expected


def test_a_new_process_loads_the_same_weights_buffers_and_logits(tmp_path, small_gscan, gscan_processor):
    for number, (kind, settings) in enumerate(MODELS.values()):
        model = random_model(kind, gscan_processor, **settings).double()
        batch = collate(make_episodes(kind, small_gscan, gscan_processor))
        model.save_pretrained(tmp_path / str(number))
        expected = {**dict(model.named_buffers()), "logits": model(**batch).logits.detach()}
        save_file(batch, tmp_path / f"{number}.in")
        save_file(expected, tmp_path / f"{number}.out")
    script = """if True:
        import sys, torch, modeling_demogen
        from safetensors.torch import load_file
        from transformers import AutoModelForSeq2SeqLM
        for path in sys.argv[1:]:
            model = AutoModelForSeq2SeqLM.from_pretrained(path)
            found = {**dict(model.named_buffers()), "logits": model(**load_file(path + ".in")).logits}
            torch.testing.assert_close(found, load_file(path + ".out"), atol=1e-4, rtol=1e-4)
            print("same")
    """
    assert python("-c", script, *(tmp_path / str(i) for i in range(len(MODELS)))).split() == ["same"] * len(
        MODELS
    )


def test_loading_refuses_missing_weights_pickles_and_later_formats(tmp_path, gscan_processor):
    model = random_model("bootstrap", gscan_processor)
    model.save_pretrained(tmp_path)
    assert type(AutoModelForSeq2SeqLM.from_pretrained(tmp_path)) is BootstrapModel

    weights = {name: weight.clone() for name, weight in load_file(tmp_path / "model.safetensors").items()}
    del weights["decoder.head.bias"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"decoder\.head\.bias"):
        BootstrapModel.from_pretrained(tmp_path)

    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises((OSError, InputError), match="safetensors"):
        BootstrapModel.from_pretrained(tmp_path)

    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"format_version": model.config.newest_format + 1})
    )
    with pytest.raises(InputError, match="upgrade"):
        BootstrapModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("preset", "kind", "millions"),
    [("paper", "bootstrap", 88.3), ("paper", "icl", 88.3), ("paper-13m", "icl", 13)],
)
def test_the_paper_presets_have_the_papers_sizes(preset, kind, millions, gscan_processor):
    config_class, model_class = CLASSES[kind]
    settings = asdict(getattr(PRESETS[preset](), kind).model)
    with torch.device("meta"):
        model = model_class(config_class(**settings, **gscan_processor.model_sizes()))
    assert model.num_parameters() / 1e6 == pytest.approx(millions, abs=0.2)


@torch.no_grad()
def test_attention_noise_changes_no_answer(named, model, gscan_processor, episodes):
    kind, settings = named
    noisy = random_model(kind, gscan_processor, **settings, attention_noise=3.5)
    batch = collate(episodes)
    assert torch.equal(noisy(**batch).logits, model(**batch).logits)


@torch.no_grad()
@pytest.mark.parametrize("kernel", ["eager", "sdpa"])
def test_attention_noise_keeps_within_its_bound_and_off_padding(gscan_processor, episodes_of, kernel):
    model = random_model("bootstrap", gscan_processor, architecture="paper", attention_noise=2.0)
    model.config._attn_implementation = kernel
    batch = inputs(episodes_of("bootstrap"))
    calm = model.encoder(**batch, output_attentions=True)
    noisy = model.train().encoder(**batch, output_attentions=True).attentions[0]
    is_token = calm.mask[:, None, None].expand_as(noisy)
    assert not is_token.all() and not noisy[~is_token].any()
    # The softmax takes one number from all the scores of a row, so two may move apart by twice the bound.
    moved = (noisy / calm.attentions[0]).log()[is_token]
    assert 1.0 < moved.abs().max() < 4.01


@torch.no_grad()
@pytest.mark.parametrize("hide_state", [False, True])
def test_a_hidden_state_has_no_effect_on_the_answer(gscan_processor, episodes_of, hide_state):
    model = random_model("icl", gscan_processor, architecture="paper", hide_state=hide_state)
    batch = collate(episodes_of("icl"))
    elsewhere = batch | {"entities": batch["entities"].roll(1, 0)}
    assert torch.allclose(model(**batch).logits, model(**elsewhere).logits, atol=1e-4) is hide_state
