"""A short round of training first, which is all that an easy task needs."""

from collections.abc import Sequence
from dataclasses import replace

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.loop import CHECKPOINT, BatchMaker, Curve, Stage, train
from demogen.train.settings import BootstrapTraining
from modeling_demogen.episodes import Episode
from modeling_demogen.seq2seq import Seq2SeqModel

TRIAL_CHECKPOINT = f"trial-{CHECKPOINT}"
MOST_WRONG = 0.006  # of dev, counting one more than were seen, so that a small dev set proves nothing
MOST_WRONG_BEFORE_VOTE = 0.012  # where unsure drafts are put to the vote, which mends most of these


def train_with_trial(
    model: Seq2SeqModel,
    make_batch: BatchMaker,
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> Curve:
    """Each round has its own learning-rate schedule and its own checkpoint."""
    steps = round(settings.trial_share * settings.steps)
    if not steps or not is_solved(1.0, len(dev)):
        return train(model, make_batch, dev, settings, stage)
    trial = train(
        model, make_batch, dev, replace(settings, steps=steps), replace(stage, checkpoint=TRIAL_CHECKPOINT)
    )
    score = trial[-1]["dev_exact_match"]
    is_mended = getattr(model.config, "unsure_draft", 0) > 0
    if is_solved(score, len(dev), MOST_WRONG_BEFORE_VOTE if is_mended else MOST_WRONG):
        say(f"{stage.name}: dev is at {score:.3f} after {steps} updates, which is enough")
        return trial
    say(f"{stage.name}: dev is at {score:.3f} after {steps} updates; going on for {settings.steps} more")
    rest = train(
        model,
        lambda step, random: make_batch(steps + step, random),
        dev,
        settings,
        replace(stage, initialize=None),
    )
    return trial + [point | {"step": steps + point["step"]} for point in rest]


def is_solved(exact_match: float, examples: int, most_wrong: float = MOST_WRONG) -> bool:
    return 1 - exact_match + 1 / examples <= most_wrong
