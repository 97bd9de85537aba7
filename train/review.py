"""Updates in which half of each batch is training examples that the model is still unsure of.

A plain Transformer learns rare cases last, and an ordinary batch has too few of them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.batches import Blocks, Shuffled
from demogen.train.loop import Curve, Stage, train
from demogen.train.packed import PackedBatch, PackedEpisodes
from demogen.train.settings import BootstrapTraining
from modeling_demogen.episodes import Episode
from modeling_demogen.seq2seq import Seq2SeqModel

SURE = 0.7  # the probability of a whole answer
SCORED_AT_ONCE = 256


def go_over(
    model: Seq2SeqModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> Curve:
    """`stage` needs a checkpoint of its own: a resumed run finds the same examples from the one before."""
    rows = rows_to_review(model, examples, settings.steps * settings.batch_size, stage)
    packed = replace(settings, packed=True)
    blocks = Blocks(
        lambda block: [examples[row] for row in rows[block]],
        len(rows),
        packed,
        lambda block: Shuffled(block, packed, stage.seed),
    )
    return train(model, blocks.batch, dev, packed, stage)


def rows_to_review(model: Seq2SeqModel, examples: Sequence[Episode], count: int, stage: Stage) -> np.ndarray:
    """Half are examples that the model is unsure of, and half are any."""
    unsure = np.flatnonzero(answer_chances(model, examples) < SURE)
    say(f"{stage.name}: reviewing {len(unsure)} of {len(examples)} examples")
    half = -(-count // 2)
    usual = np.resize(np.random.default_rng(stage.seed).permutation(len(examples)), half)
    return np.concatenate([usual, np.resize(unsure if len(unsure) else usual, half)])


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
