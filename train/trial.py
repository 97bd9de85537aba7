"""A short round of training first, which is all that an easy task needs."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.loop import CHECKPOINT, BatchMaker, Curve, Stage, followed_by, train
from demogen.train.settings import BootstrapTraining
from modeling_demogen import BootstrapModel
from modeling_demogen.episodes import Episode

TRIAL_CHECKPOINT = f"trial-{CHECKPOINT}"
MOST_WRONG = 0.006  # of dev, counting one more than were seen, so that a small dev set proves nothing
MOST_WRONG_BEFORE_VOTE = 0.012  # where unsure drafts are put to the vote, which mends most of these


def train_with_trial(
    model: BootstrapModel,
    make_batch: BatchMaker,
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> tuple[BootstrapModel, Curve]:
    """Each round has its own learning-rate schedule and its own checkpoint."""
    steps = round(settings.trial_share * settings.steps)
    if not steps or not is_solved(1.0, len(dev)):
        return model, train(model, make_batch, dev, settings, stage)
    trial = train(
        model, make_batch, dev, replace(settings, steps=steps), replace(stage, checkpoint=TRIAL_CHECKPOINT)
    )
    score = trial[-1]["dev_exact_match"]
    is_mended = model.config.unsure_draft > 0
    if is_solved(score, len(dev), MOST_WRONG_BEFORE_VOTE if is_mended else MOST_WRONG):
        say(f"{stage.name}: dev is at {score:.3f} after {steps} updates, which is enough")
        return model, trial
    say(f"{stage.name}: dev is at {score:.3f} after {steps} updates; going on for {settings.steps} more")
    if stage.initialize is None:
        model = _widened(model, settings.retry_size, stage.seed)
    rest = train(
        model,
        lambda step, random: make_batch(steps + step, random),
        dev,
        settings,
        replace(stage, initialize=None),
    )
    return model, followed_by(trial, rest)


def _widened(model: BootstrapModel, size: int, seed: int) -> BootstrapModel:
    """Only the reader is kept. A decoder whose attention has settled on the wrong things seldom recovers."""
    config = deepcopy(model.config)
    if (
        config.architecture != "reader"
        or size <= config.hidden_size
        or size % (2 * config.num_attention_heads)
    ):
        return model
    config.hidden_size = size
    torch.manual_seed(seed + 1)
    wider = BootstrapModel(config)
    wider.reader_encoder.reader.load_state_dict(model.reader_encoder.reader.state_dict())
    return wider


def is_solved(exact_match: float, examples: int, most_wrong: float = MOST_WRONG) -> bool:
    return 1 - exact_match + 1 / examples <= most_wrong
