"""Hard examples: the training examples that a model is still unsure of.

A plain Transformer learns rare cases last, and an ordinary batch has too few of them.
"""

from collections.abc import Sequence

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.loop import Stage
from demogen.train.packed import PackedBatch, PackedEpisodes
from modeling_demogen.episodes import Episode
from modeling_demogen.seq2seq import Seq2SeqModel

SURE = 0.7  # the probability of a whole answer
SCORED_AT_ONCE = 256


def half_hard_rows(model: Seq2SeqModel, examples: Sequence[Episode], count: int, stage: Stage) -> np.ndarray:
    """Half are examples that the model is unsure of, and half are any."""
    unsure = np.flatnonzero(answer_chances(model, examples) < SURE)
    say(f"{stage.name}: {len(unsure)} of {len(examples)} examples are hard")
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
