import errno
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.recipe.presets import paper
from demogen.train.batches import BatchOrder
from demogen.train.loop import CHECKPOINT, Stage, train
from demogen.train.optimizer import add_weight_penalty, learning_rate, orthogonalize
from demogen.train.settings import Runtime, Training
from modeling_demogen import DemoGenError, InputError, episodes
from tests.helpers import random_model
from tests.hub.damage import zero_a_stretch

SETTINGS = Training(steps=12, batch_size=7, warmup_steps=3, checkpoint_every=3)


@pytest.fixture
def fit(small_gscan, gscan_processor):
    examples = sample_episodes(small_gscan, "train", 30, 0, gscan_processor.encode)

    def fit(folder, settings=SETTINGS, before_step=None, runtime=None, **model_settings):
        model = random_model("bootstrap", gscan_processor, **model_settings)
        order = BatchOrder([example.target_length for example in examples], settings, seed=0)

        def make_batch(step, random):
            if before_step:
                before_step(step, model)
            return [examples[i] for i in order[step]]

        stage = Stage("bootstrap", folder, 0, runtime or Runtime())
        return model, train(model, make_batch, examples[:4], settings, stage)

    return fit


def interrupt_at(when):
    def before_step(step, model):
        if step == when:
            raise KeyboardInterrupt

    return before_step


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_interrupted_twice_within_an_epoch_it_ends_as_an_uninterrupted_run(tmp_path, fit, optimizer):
    settings = replace(SETTINGS, optimizer=optimizer, weight_decay=0.01)
    expected, expected_curve = fit(tmp_path / "whole", settings, dropout=0.2)
    for step in (4, 8):
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path / "broken", settings, interrupt_at(step), dropout=0.2)
    steps = []
    resumed, curve = fit(tmp_path / "broken", settings, lambda step, _: steps.append(step), dropout=0.2)

    assert steps == list(range(6, 12))
    assert curve == expected_curve
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_accumulation_changes_neither_the_rate_nor_the_loss(tmp_path, fit):
    _, whole = fit(tmp_path / "whole")
    _, split = fit(tmp_path / "split", runtime=Runtime(gradient_accumulation=3))
    assert [point["learning_rate"] for point in split] == [point["learning_rate"] for point in whole]
    assert [point["loss"] for point in split] == pytest.approx([point["loss"] for point in whole], rel=1e-3)
    assert whole[-1]["dev_loss"] < whole[0]["dev_loss"]


def test_the_penalty_is_that_of_an_l2_term_in_the_loss_and_spares_embeddings():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.LayerNorm(4), torch.nn.Linear(4, 3))
    model.unused = torch.nn.Parameter(torch.ones(2))
    loss = model(torch.arange(5)).square().mean()
    squares = sum(weight.square().sum() for layer in list(model)[1:] for weight in layer.parameters())
    used = [weight for layer in model for weight in layer.parameters()]
    expected = torch.autograd.grad(loss + 0.3 / 2 * squares, used, retain_graph=True)
    loss.backward()
    add_weight_penalty(model, 0.3)
    torch.testing.assert_close([weight.grad for weight in used], list(expected))
    assert model.unused.grad is None


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_penalty_ends_in_smaller_weights(tmp_path, fit, optimizer):
    def size(penalty):
        settings = replace(SETTINGS, optimizer=optimizer, weight_penalty=penalty)
        model, _ = fit(tmp_path / str(penalty), settings)
        return sum(one.weight.square().sum() for one in model.modules() if isinstance(one, torch.nn.Linear))

    assert size(10) < 0.96 * size(0)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_averaged_weights_are_the_mean_over_the_last_updates_also_when_resumed(tmp_path, fit, optimizer):
    settings, seen = replace(SETTINGS, optimizer=optimizer, decay="none"), []
    last, _ = fit(tmp_path / "plain", settings, lambda _, model: seen.append(deepcopy(model.state_dict())))
    window = [*seen[-5:], last.state_dict()]
    settings = replace(settings, averaged_share=0.5)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "averaged", settings, interrupt_at(10))
    for _ in ("resumed", "already finished"):
        model, _ = fit(tmp_path / "averaged", settings)
        for name, weight in model.named_parameters():
            torch.testing.assert_close(weight.detach(), torch.stack([one[name] for one in window]).mean(0))


def test_a_long_row_pads_no_other_and_the_update_is_that_of_the_whole_batch(
    tmp_path, small_gscan, gscan_processor, monkeypatch
):
    examples = sample_episodes(small_gscan, "train", 4, 0, gscan_processor.encode)
    examples[1] = replace(examples[1], target=gscan_processor.encode_actions(["walk", "stay"] * 150))

    def step(name):
        model, shapes = random_model("bootstrap", gscan_processor), []
        model.register_forward_pre_hook(
            lambda _, __, given: shapes.append(given["labels"].shape), with_kwargs=True
        )
        gradients = {}
        for key, weight in model.named_parameters():
            weight.register_post_accumulate_grad_hook(
                lambda w, key=key: gradients.update({key: w.grad.clone()})
            )
        stage = Stage("bootstrap", tmp_path / name, 0, Runtime())
        curve = train(model, lambda *_: examples, examples, replace(SETTINGS, steps=1), stage)
        return gradients, curve[0]["loss"], [rows for rows, tokens in shapes if tokens > 300]

    gradients, loss, padded = step("split")
    monkeypatch.setattr(episodes, "LONG_SEQUENCE", 1000)
    expected, expected_loss, padded_before = step("whole")
    assert (padded, padded_before) == ([1, 1], [4, 4])  # in training, and on dev
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-4)


def test_long_rows_are_grouped_by_the_memory_that_they_take():
    def row(actions, words=3, supports=()):
        return episodes.Episode(np.ones(words), np.ones((2, 1)), np.ones(actions), supports)

    assert episodes.split_off_long([row(200), row(5), row(256)] * 50) == [list(range(150))]
    rows = [row(5), row(2049), row(1000), row(2049), row(5, 256), row(5, supports=(row(900),)), row(9)]
    assert episodes.split_off_long(rows) == [[0, 6], [1], [3], [2, 5, 4]]


def test_a_batch_too_small_to_share_is_refused(tmp_path, fit):
    with pytest.raises(InputError, match=r"bootstrap\.batch_size is 7"):
        fit(tmp_path, runtime=Runtime(gradient_accumulation=8))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, fit):
    good = {}

    def poison(step, model):
        if step == 4:
            good["bytes"] = (tmp_path / CHECKPOINT).read_bytes()
            model.decoder.head.bias.data.fill_(torch.nan)

    with pytest.raises(DemoGenError, match="not finite by step 6; the last good checkpoint"):
        fit(tmp_path, before_step=poison)
    assert (tmp_path / CHECKPOINT).read_bytes() == good["bytes"]


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, fit, monkeypatch):
    expected, _ = fit(tmp_path / "whole")
    write_bytes = Path.write_bytes

    def run_out(path, content):
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fit(
            tmp_path / "full",
            before_step=lambda step, _: step == 4 and patch.setattr(Path, "write_bytes", run_out),
        )
    assert [path.name for path in (tmp_path / "full").iterdir()] == [CHECKPOINT]
    torch.testing.assert_close(fit(tmp_path / "full")[0].state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_with_a_zeroed_stretch_is_not_resumed(tmp_path, fit):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, before_step=interrupt_at(4))
    zero_a_stretch(tmp_path / CHECKPOINT)
    with pytest.raises(InputError, match=r"checkpoint\.safetensors: damaged .*checksum.*delete it"):
        fit(tmp_path)


def test_metrics_reach_tensorboard(tmp_path, fit):
    _, curve = fit(tmp_path / "bootstrap", runtime=Runtime(report_to=("tensorboard",)))
    events = EventAccumulator(str(tmp_path / "logs" / "demogen-bootstrap")).Reload()
    logged = {event.step: event.value for event in events.Scalars("bootstrap/loss")}
    assert logged == pytest.approx({point["step"]: point["loss"] for point in curve})


@pytest.mark.parametrize(
    ("tracker", "message"), [("tensorbored", "no tracker"), ("clearml", "pip install clearml")]
)
def test_a_tracker_that_would_lose_the_metrics_is_refused(tmp_path, fit, tracker, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, runtime=Runtime(report_to=(tracker,)))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains_and_leaves_float32_weights(tmp_path, fit, precision):
    _, full = fit(tmp_path / "full")
    model, mixed = fit(tmp_path / "mixed", runtime=Runtime(mixed_precision=precision))
    assert fit(tmp_path / "full-again")[1] == full
    assert mixed[-1]["loss"] != full[-1]["loss"]
    assert mixed[-1]["loss"] == pytest.approx(full[-1]["loss"], rel=0.1)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


@hypothesis_settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=60), st.integers(1, 16), st.integers(0, 2))
def test_an_epoch_shows_every_example_in_whole_batches_from_any_starting_step(lengths, size, epoch):
    settings = Training(batch_size=size)
    order = BatchOrder(lengths, settings, seed=3)
    steps = range(epoch * order.batches_in_epoch, (epoch + 1) * order.batches_in_epoch)
    batches = [order[step] for step in steps]
    assert {len(batch) for batch in batches} == {size}
    assert set(np.concatenate(batches)) == set(range(len(lengths)))
    assert np.array_equal(BatchOrder(lengths, settings, seed=3)[steps[-1]], batches[-1])


def test_the_papers_schedule():
    rates = [learning_rate(paper().icl, step) for step in (14_999, 30_000, 165_000, 300_000)]
    assert rates == pytest.approx([5e-5, 1e-4, 10**-4.5, 1e-5])


def test_orthogonalizing_evens_out_the_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalize(torch.randn(3, 8, 20) * torch.logspace(0, 1.5, 8)[:, None]))
    assert 0.6 < values.min() <= values.max() < 1.25
