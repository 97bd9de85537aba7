"""The paper's in-context model, started from the bootstrap, so that it can solve queries alone.

Supports are costly, so few queries have them, and those few lack the rare cases. Examples alone are cheap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from demogen.train.batches import EXAMPLES_IN_MEMORY, Blocks, Shuffled
from demogen.train.loop import CHECKPOINT, Stage, train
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
    larger = replace(settings, batch_size=LARGER * settings.batch_size)
    length = partial(context_length, config=model.config)
    blocks = Blocks(
        lambda block: list(examples[block]),
        len(examples),
        larger,
        lambda block: Shuffled(block, larger, stage.seed, length),
    )
    train(
        model,
        blocks.batch,
        [replace(one, supports=()) for one in dev],
        replace(settings, steps=settings.warm_steps),
        replace(stage, name="icl, alone", checkpoint=f"warm-{CHECKPOINT}"),
    )
