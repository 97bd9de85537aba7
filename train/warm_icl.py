"""The paper's in-context model, started from the bootstrap, and kept from forgetting what that knew.

Supports are costly, so few queries have them, and those few lack the rare cases. Examples alone are cheap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from demogen.train.batches import EXAMPLES_IN_MEMORY, Blocks, Shuffled
from demogen.train.hard_examples import half_hard_rows
from demogen.train.loop import CHECKPOINT, BatchMaker, Stage, train
from demogen.train.packed import Batch
from demogen.train.settings import InContextTraining
from modeling_demogen import BootstrapModel, InContextModel
from modeling_demogen.compose_in_context import context_length
from modeling_demogen.episodes import Episode

LARGER = 3  # times, a batch without supports


def examples_alone(settings: InContextTraining) -> int:
    return min(EXAMPLES_IN_MEMORY, settings.warm_steps * LARGER * settings.batch_size)


def warm_up(
    model: InContextModel,
    bootstrap: BootstrapModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    settings: InContextTraining,
    stage: Stage,
) -> None:
    """Copy the bootstrap's weights where they fit, and let them get used to this model's own positions."""
    own = model.state_dict()
    fitting = {
        name: weight
        for name, weight in bootstrap.state_dict().items()
        # This model's decoder shares the encoder's input norm.
        if name in own and own[name].shape == weight.shape and not name.startswith("decoder.input_norm")
    }
    model.load_state_dict(fitting, strict=False)
    model.config.started_as_bootstrap = True
    train(
        model,
        _batches_alone(model, examples, settings, stage),
        [replace(one, supports=()) for one in dev],
        replace(settings, steps=settings.warm_steps),
        replace(stage, name="icl, alone", checkpoint=f"warm-{CHECKPOINT}"),
    )


def with_review(
    make_batch: BatchMaker,
    model: InContextModel,
    examples: Sequence[Episode],
    settings: InContextTraining,
    stage: Stage,
) -> BatchMaker:
    """After every few batches of `make_batch`, one of `examples`, half of which the model is unsure of."""
    if not settings.review_after:
        return make_batch
    every = settings.review_after + 1
    count = max(1, settings.steps // every) * LARGER * settings.batch_size
    rows = half_hard_rows(model, examples, count, stage)
    make_review = _batches_alone(model, [examples[row] for row in rows], settings, stage)

    def mixed(step: int, random: np.random.Generator) -> Batch:
        reviews, place = divmod(step, every)
        is_review = place == every - 1
        return make_review(reviews, random) if is_review else make_batch(step - reviews, random)

    return mixed


def _batches_alone(
    model: InContextModel, examples: Sequence[Episode], settings: InContextTraining, stage: Stage
) -> BatchMaker:
    larger = replace(settings, batch_size=LARGER * settings.batch_size)
    length = partial(context_length, config=model.config)
    return Blocks(
        lambda block: list(examples[block]),
        len(examples),
        larger,
        lambda block: Shuffled(block, larger, stage.seed, length),
    ).batch
