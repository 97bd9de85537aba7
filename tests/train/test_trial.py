from dataclasses import replace

import pytest
import torch

from demogen.train import loop
from demogen.train.loop import Stage
from demogen.train.settings import BootstrapTraining, Runtime
from demogen.train.trial import train_with_trial
from modeling_demogen import DemoGenModel
from tests.helpers import TRAINED_BUNDLE, random_model

SETTINGS = BootstrapTraining(steps=6, trial_share=0.5, batch_size=2, checkpoint_every=2)


@pytest.fixture
def trained(small_gscan, gscan_processor, tmp_path, monkeypatch):
    episodes = [gscan_processor.encode(row) for row in small_gscan.rows("train", 20)]

    def run(dev_score, dev_size=512, folder="run", stop_at=None):
        monkeypatch.setattr(loop, "score_teacher_forced", lambda *_: {"dev_exact_match": dev_score})
        model, steps = random_model("bootstrap", gscan_processor), []

        def make_batch(step, random):
            if step == stop_at:
                raise KeyboardInterrupt
            steps.append(step)
            return episodes[2 * step : 2 * step + 2]

        stage = Stage("bootstrap", tmp_path / folder, 0, Runtime())
        _, curve = train_with_trial(model, make_batch, episodes[:1] * dev_size, SETTINGS, stage)
        return steps, curve, model.state_dict()

    return run


@pytest.mark.parametrize(("score", "dev_size", "updates"), [(1.0, 512, 3), (0.99, 512, 9), (1.0, 100, 6)])
def test_training_stops_early_only_when_enough_of_dev_is_solved(trained, score, dev_size, updates):
    steps, curve, _ = trained(score, dev_size)
    assert steps == list(range(updates))
    assert curve[-1]["step"] == updates


@pytest.mark.parametrize("stop_at", [2, 3, 6])
def test_either_round_resumes_to_the_same_weights(trained, stop_at):
    _, curve, weights = trained(0.5, folder="whole")
    with pytest.raises(KeyboardInterrupt):
        trained(0.5, stop_at=stop_at)
    _, resumed_curve, resumed = trained(0.5)
    assert resumed_curve == curve
    torch.testing.assert_close(resumed, weights, rtol=0, atol=0)


@pytest.mark.parametrize(("score", "is_widened"), [(1.0, False), (0.5, True)])
def test_a_failed_first_round_keeps_its_reader_and_gets_a_wider_decoder(
    small_gscan, tmp_path, monkeypatch, score, is_widened
):
    monkeypatch.setattr(loop, "score_teacher_forced", lambda *_: {"dev_exact_match": score})
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    first, episodes = bundle.bootstrap, [*map(bundle.processor.encode, small_gscan.rows("train", 2))]
    settings = replace(SETTINGS, learning_rate=0, retry_size=2 * first.config.hidden_size)
    stage = Stage("bootstrap", tmp_path, 0, Runtime())
    model, _ = train_with_trial(first, lambda *_: episodes, episodes * 256, settings, stage)
    assert model.config.hidden_size == first.config.hidden_size * (1 + is_widened)
    torch.testing.assert_close(*(one.reader_encoder.reader.state_dict() for one in (model, first)))
