"""A start for a plain Transformer on the states that have the fewest entities.

Among many entities it may never find the one, beside the target, that an answer depends on: whether it
does is up to the seed. Among few it soon does, and what it has learned then carries over.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demogen.train.batches import Blocks, Shuffled
from demogen.train.hard_examples import half_hard_rows
from demogen.train.loop import BatchMaker, Curve, Stage, followed_by, train
from demogen.train.settings import BootstrapTraining
from modeling_demogen.episodes import Episode
from modeling_demogen.seq2seq import Seq2SeqModel

OPENING_ROUNDS = 3  # on all states, or the model would be unsure of every example
SMALL_ROUNDS = 5
SMALL_QUANTILE = 0.1
ROUND_WARMUP = 20  # updates, since each round has a new optimiser


def start_on_small_states(
    model: Seq2SeqModel,
    make_batch: BatchMaker,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> tuple[Curve, int]:
    """Train at the peak rate, and return the curve and how many of `settings.steps` that took.

    It takes none if the states all have one size, or the model starts from trained weights.
    """
    steps = round(settings.small_share * settings.steps) // (OPENING_ROUNDS + SMALL_ROUNDS)
    if not steps or stage.initialize is not None or not (small := smallest_states(examples)):
        return [], 0
    steady = replace(settings, decay="none")
    curve = train(model, make_batch, dev, replace(steady, steps=OPENING_ROUNDS * steps), stage)
    one_round = replace(steady, steps=steps, warmup_steps=ROUND_WARMUP)
    for number in range(SMALL_ROUNDS):  # each finds anew what the model is unsure of
        rows = np.random.default_rng([stage.seed, number]).permutation(len(small))
        drawn = [small[row] for row in rows[: steps * settings.batch_size]]
        own = replace(stage, checkpoint=f"small-{number}-{stage.checkpoint}")
        curve = followed_by(curve, _train_on_hard(model, drawn, dev, one_round, own))
    return curve, (OPENING_ROUNDS + SMALL_ROUNDS) * steps


def _train_on_hard(
    model: Seq2SeqModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> Curve:
    """`stage` needs a checkpoint of its own: a resumed run finds the same examples from the one before."""
    rows = half_hard_rows(model, examples, settings.steps * settings.batch_size, stage)
    packed = replace(settings, packed=True)
    blocks = Blocks(
        lambda block: [examples[row] for row in rows[block]],
        len(rows),
        packed,
        lambda block: Shuffled(block, packed, stage.seed),
    )
    return train(model, blocks.batch, dev, packed, stage)


def smallest_states(examples: Sequence[Episode]) -> list[Episode]:
    """The smallest tenth, and any that are as small. Empty if that would be all of them."""
    sizes = np.array([len(example.entities) for example in examples])
    is_small = sizes <= np.quantile(sizes, SMALL_QUANTILE)
    return [] if is_small.all() else [examples[row] for row in np.flatnonzero(is_small).tolist()]
