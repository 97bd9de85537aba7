"""More updates for a trained model, half of them on the training examples that it is still unsure of.

A plain Transformer learns rare cases last, and an ordinary batch has too few of them. With some seeds it
never finds which of many entities an answer depends on, until it is shown states that have only a few.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.batches import Blocks, Shuffled
from demogen.train.loop import CHECKPOINT, Curve, Stage, train
from demogen.train.packed import PackedBatch, PackedEpisodes
from demogen.train.settings import BootstrapTraining
from modeling_demogen.episodes import Episode
from modeling_demogen.seq2seq import Seq2SeqModel

REVIEW_CHECKPOINT = f"review-{CHECKPOINT}"
SMALL_CHECKPOINT = f"small-{CHECKPOINT}"
STALLED = 0.95  # exact match on dev, below which the smallest states are reviewed first
SMALL_SHARE = 0.3  # of the examples
SURE = 0.7  # the probability of a whole answer
RATE_SHARE = 0.5  # of the peak learning rate
SCORED_AT_ONCE = 256


def review(
    model: Seq2SeqModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
    curve: Curve,
) -> Curve:
    """`curve`, which is that of the training so far, and then that of the review."""

    def go_over(chosen: Sequence[Episode], rate: float, checkpoint: str, dropout: float = 0.0) -> Curve:
        """Its checkpoint is its own, so a resumed run finds the same examples from the one before."""
        rows = rows_to_review(model, chosen, settings.review_steps * settings.batch_size, stage)
        again = replace(settings, steps=settings.review_steps, learning_rate=rate, packed=True)
        blocks = Blocks(
            lambda block: [chosen[row] for row in rows[block]],
            len(rows),
            again,
            lambda block: Shuffled(block, again, stage.seed),
        )
        set_dropout(model, max(model.config.dropout, dropout))
        more = train(model, blocks.batch, dev, again, replace(stage, initialize=None, checkpoint=checkpoint))
        set_dropout(model, model.config.dropout)
        return curve + [point | {"step": curve[-1]["step"] + point["step"]} for point in more]

    if (score := curve[-1].get("dev_exact_match", 1.0)) < STALLED and (small := smallest_states(examples)):
        say(f"{stage.name}: dev is at only {score:.3f}, so the smallest states come first")
        curve = go_over(small, settings.learning_rate, SMALL_CHECKPOINT)
    return go_over(examples, RATE_SHARE * settings.learning_rate, REVIEW_CHECKPOINT, settings.review_dropout)


def smallest_states(examples: Sequence[Episode]) -> list[Episode]:
    """Empty if all states have one size."""
    sizes = np.array([len(example.entities) for example in examples])
    rows = np.argsort(sizes, kind="stable")[: int(SMALL_SHARE * len(sizes))]
    return [examples[row] for row in np.sort(rows)] if sizes.min() < sizes.max() else []


def rows_to_review(model: Seq2SeqModel, examples: Sequence[Episode], count: int, stage: Stage) -> np.ndarray:
    """Half are examples that the model is unsure of, and half are any."""
    unsure = np.flatnonzero(answer_chances(model, examples) < SURE)
    say(f"{stage.name}: reviewing {len(unsure)} of {len(examples)} examples")
    half = -(-count // 2)
    usual = np.resize(np.random.default_rng(stage.seed).permutation(len(examples)), half)
    return np.concatenate([usual, np.resize(unsure if len(unsure) else usual, half)])


def set_dropout(model: Seq2SeqModel, rate: float) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = rate


@torch.no_grad()
def answer_chances(model: Seq2SeqModel, examples: Sequence[Episode]) -> np.ndarray:
    """The probability that the model gives to each example's whole target."""
    packed = PackedEpisodes(examples, model.device)
    chances, order = np.empty(len(examples)), np.argsort(packed.lengths, kind="stable")
    for start in range(0, len(order), SCORED_AT_ONCE):
        for part in PackedBatch(packed, order[start : start + SCORED_AT_ONCE]).within_memory():
            inputs = part.inputs()
            log_probs = model.log_probs(model.encoder(**inputs), inputs["labels"])
            chances[part.rows] = log_probs.float().sum(1).exp().cpu().numpy()
    return chances
