"""Train the bootstrap, which answers an instruction with no supports.

accelerate launch train/bootstrap.py [--preset NAME] [--data DIR] [--out DIR]
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.train.batches import BatchOrder, BlockBatches, Blocks, Shuffled
from demogen.train.distances import prepare_for_distance, short_sighted
from demogen.train.loop import DEV_EXAMPLES, BatchMaker, Curve, Stage, followed_by, output_limit, train
from demogen.train.meanings import find_known_manners, find_referring_words
from demogen.train.motions import infer_geometry
from demogen.train.nesting import refine_reader
from demogen.train.packed import Inputs
from demogen.train.script import launch
from demogen.train.settings import BootstrapTraining
from demogen.train.small_states import start_on_small_states
from demogen.train.trial import train_with_trial
from modeling_demogen import BootstrapConfig, BootstrapModel, DemoGenProcessor, InputError
from modeling_demogen.episodes import Episode

MIRROR_SHARE = 0.1  # of episodes, whose first view is mirrored left for right
REVIEW_AVERAGED_SHARE = 0.6
READER_DEV_EXAMPLES = 2048  # a flawed reader may be wrong on only one in a hundred


def train_bootstrap(
    data: StoredDataset,
    processor: DemoGenProcessor,
    settings: BootstrapTraining,
    stage: Stage,
    support_set: StoredDataset | None = None,
) -> tuple[BootstrapModel, Curve]:
    """With a `support_set`, its training queries' supports count as ordinary examples: the paper's FT."""

    def read(block: slice) -> list[Episode]:
        seed, encode = stage.seed, processor.encode
        examples = sample_episodes(data, "train", settings.examples, seed, encode, block=block)
        if support_set is not None:
            for query in sample_episodes(support_set, "train", None, seed, encode, ["supports"], block):
                examples += query.supports
        return examples

    def prepare(block: list[Episode]) -> BlockBatches:
        # Training may lack targets in some direction. Later views turn and cover it; the first cannot.
        # An agent that starts facing any way has seen them all, and a mirror would mislead its compass.
        mirror_share = 0 if config.motions is None or config.headings else MIRROR_SHARE
        if settings.packed:
            shuffled = Shuffled(block, settings, stage.seed)
            return lambda update: shuffled(update).changed(
                _mirrored, update.random.random(settings.batch_size) < mirror_share
            )
        order = BatchOrder([example.target_length for example in block], settings, stage.seed)

        def varied(example: Episode, draw: float) -> Episode:
            if draw < mirror_share:
                return replace(example, mirror_first_view=True)
            is_far = config.sees_far and draw >= 1 - settings.far_share
            return short_sighted(example, config) if is_far else example

        return lambda update: [varied(block[i], update.random.random()) for i in order[update.step]]

    blocks = Blocks(read, len(data.sample("train", settings.examples)), settings, prepare)
    examples = blocks.first
    dev = sample_episodes(data, "dev", DEV_EXAMPLES, stage.seed, processor.encode)
    config = BootstrapConfig(
        **asdict(settings.model),
        **processor.model_sizes(),
        max_output_tokens=output_limit(examples, settings),
        had_weight_penalty=settings.weight_penalty > 0,
        has_averaged_weights=settings.averaged_share > 0 or settings.review_steps > 0,
    )
    if config.architecture in ("fast", "reader") and config.moving_frame:
        _add_geometry(config, examples, processor, stage.seed)
    if config.architecture == "reader" and config.motions is None:
        raise InputError(
            "the reader learns from the entity that each episode reaches, which takes a moving frame; "
            "use --system no-reader"
        )
    if config.architecture == "reader" and settings.far_share and not settings.packed:
        prepare_for_distance(config, examples)
    config.stamp_format()
    torch.manual_seed(stage.seed)
    model = BootstrapModel(config)
    curve, taken = start_on_small_states(model, blocks.batch, examples, dev, settings, stage)
    model.config.started_on_small_states = taken > 0
    model, rest = train_with_trial(
        model,
        lambda step, random: blocks.batch(taken + step, random),
        dev,
        replace(settings, steps=settings.steps - taken),
        replace(stage, checkpoint=f"rest-{stage.checkpoint}") if taken else stage,
    )
    curve = followed_by(curve, rest)
    if settings.review_steps:
        curve = followed_by(curve, _simplify(model, blocks.batch, dev, settings, stage))
        model.config.had_weight_penalty |= settings.review_penalty > 0
    if config.architecture == "reader":
        if settings.nesting_steps or settings.reader_restarts:
            more_dev = sample_episodes(data, "dev", READER_DEV_EXAMPLES, stage.seed, processor.encode)
            refine_reader(model, examples, more_dev, processor, settings, stage)
        model.config.known_manners = find_known_manners(model, examples)
        model.config.referring_words = find_referring_words(model, examples)
        say(f"bootstrap: training has {len(model.config.known_manners)} distinct manners")
    return model, curve


def _simplify(
    model: BootstrapModel,
    make_batch: BatchMaker,
    dev: Sequence[Episode],
    settings: BootstrapTraining,
    stage: Stage,
) -> Curve:
    """What training leaves open, such as an unseen description, swings from update to update. A mean is calm.

    The penalty comes last, since it slows the learning of rare cases.
    """
    penalised = replace(
        settings,
        steps=settings.review_steps,
        decay="none",
        averaged_share=REVIEW_AVERAGED_SHARE,
        weight_decay=0,
        weight_penalty=settings.review_penalty,
    )
    own = replace(stage, initialize=None, checkpoint=f"penalised-{stage.checkpoint}")
    return train(model, lambda step, random: make_batch(settings.steps + step, random), dev, penalised, own)


def _mirrored(inputs: Inputs, is_mirrored: torch.Tensor) -> Inputs:
    return inputs | {"mirror_first_view": is_mirrored}


def _add_geometry(
    config: BootstrapConfig, examples: Sequence[Episode], processor: DemoGenProcessor, seed: int
) -> None:
    if not config.columns("row"):
        say("bootstrap: the states have no positions, so actions move no agent; using no moving frame")
        return
    geometry = infer_geometry(examples, config, seed)
    if not geometry.is_sound:
        say("bootstrap: the actions lead no agent to an entity in most episodes; using no moving frame")
        return
    config.motions, config.start_heading = geometry.motions, geometry.start_heading
    config.faces_referent = geometry.faces_referent
    moves = [
        f"{s!r}: {motion}"
        for s, motion in zip(processor.symbols, geometry.motions, strict=True)
        if motion != "none"
    ]
    say(f"bootstrap: these motions explain {geometry.explained:.0%} of episodes: {', '.join(moves)}")
    if geometry.faces_referent:
        say("bootstrap: the agent stops facing the entity that is meant")
    if geometry.heading_column is not None:
        config.heading_column, config.headings = geometry.heading_column, geometry.headings
        name = processor.state_schema["attributes"][geometry.heading_column]["name"]
        say(f"bootstrap: the agent's {name} says which way it faces at the start")


if __name__ == "__main__":
    launch("bootstrap")
