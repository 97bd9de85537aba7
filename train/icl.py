"""Train the in-context model, after making whatever it needs: data, the other two models and supports.

accelerate launch train/icl.py [--preset NAME] [--data DIR] [--out DIR]
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import lru_cache, partial
from statistics import median_low

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.train.augment import (
    permute_actions,
    permute_words,
    prepend_runs,
    renamed_tokens,
    spoil_draft,
    thin_supports,
)
from demogen.train.batches import BatchOrder, BlockBatches, Blocks, Shuffled, Update
from demogen.train.loop import DEV_EXAMPLES, Curve, Stage, output_limit, train
from demogen.train.packed import PackedBatch, looked_up
from demogen.train.script import launch
from demogen.train.settings import InContextTraining
from demogen.train.warm_icl import examples_alone, warm_up
from modeling_demogen import BootstrapModel, DemoGenProcessor, InContextConfig, InContextModel, InputError
from modeling_demogen.compose_in_context import (
    compose,
    context_length,
    draft_doubts,
    fit_context,
    without_vetoed_draft,
)
from modeling_demogen.episodes import FIRST_ID, Episode

TARGET_TOKEN_COST = 8  # in support tokens, roughly, since each target token attends to all of them
SPOIL_SHARE, HIDE_SHARE = 0.7, 0.3  # of episodes, whose draft is made wrong, or left out
VETO_LIMITS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0)
VETO_TOLERANCE = 0.01


def train_icl(
    supports: StoredDataset,
    processor: DemoGenProcessor,
    settings: InContextTraining,
    stage: Stage,
    has_drafts: bool,
    bootstrap: BootstrapModel | None = None,
    data: StoredDataset | None = None,
) -> tuple[InContextModel, Curve]:
    """A model that knows supports by their manner takes its manner encoder from `bootstrap`.

    A warm start needs no supports, so it draws on all of `data`.
    """
    settings = replace(settings, packed=settings.packed and can_be_packed(settings, has_drafts))
    columns = ["supports", "draft"] if has_drafts else ["supports"]

    def read(block: slice) -> list[Episode]:
        return sample_episodes(
            supports, "train", settings.examples, stage.seed, processor.encode, columns, block
        )

    def prepare(block: list[Episode]) -> BlockBatches:
        fitted = [fit_context(episode, config) for episode in block]
        if settings.packed:
            return packed_batches(fitted, config, settings, stage.seed)
        return episode_batches(fitted, config, settings, stage.seed, has_drafts)

    blocks = Blocks(read, len(supports.sample("train", settings.examples)), settings, prepare)
    dev = sample_episodes(supports, "dev", None, stage.seed, processor.encode, columns)
    config = InContextConfig(
        **asdict(settings.model),
        **processor.model_sizes(),
        max_output_tokens=output_limit(blocks.first, settings),
        forgets_vetoed=has_drafts,
        had_weight_penalty=settings.weight_penalty > 0,
        has_averaged_weights=settings.averaged_share > 0,
    )
    say(describe_supports(blocks.first, config, has_drafts))
    dev = [fit_context(episode, config) for episode in dev]
    torch.manual_seed(stage.seed)
    model = InContextModel(config)
    if (change := getattr(model.encoder, "manner_change", None)) is not None:
        if bootstrap is None or bootstrap.config.architecture != "reader":
            raise InputError("icl.model.edits manner needs a bootstrap whose architecture is reader")
        change.manner.load_state_dict(bootstrap.reader_encoder.manner.state_dict())
    if has_drafts:
        # Every other dev draft is spoiled: with true drafts alone, a model that only copies would score well.
        random = np.random.default_rng(stage.seed)
        dev = [spoil_draft(episode, config, random) if i % 2 else episode for i, episode in enumerate(dev)]
    if settings.warm_steps and settings.packed and bootstrap is not None and stage.initialize is None:
        alone = sample_episodes(
            data or supports, "train", examples_alone(settings), stage.seed, processor.encode
        )
        warm_up(model, bootstrap, alone, dev[:DEV_EXAMPLES], settings, stage)
    curve = train(model, blocks.batch, dev[:DEV_EXAMPLES], settings, stage)
    if has_drafts:
        model.config.veto_limit = choose_veto_limit(model, dev)
    return model, curve


def can_be_packed(settings: InContextTraining, has_drafts: bool) -> bool:
    """Packed batches are the paper's. Our own changes to an episode are made one episode at a time."""
    return settings.model.architecture == "paper" and not (
        has_drafts or settings.copy_share or settings.thin_share
    )


def episode_batches(
    examples: Sequence[Episode],
    config: InContextConfig,
    settings: InContextTraining,
    seed: int,
    has_drafts: bool,
) -> BlockBatches:
    order = BatchOrder(
        [example.support_length + TARGET_TOKEN_COST * example.target_length for example in examples],
        settings,
        seed,
    )

    def make_batch(update: Update) -> list[Episode]:
        random = update.random
        # One choice for the whole batch, so that the longer episodes do not pad the others.
        copies = random.random() < settings.copy_share
        thins = random.random() < settings.thin_share
        batch = []
        for episode in (examples[i] for i in order[update.step]):
            if thins:
                episode = thin_supports(episode, int(has_drafts), random)
            if has_drafts and random.random() < SPOIL_SHARE:
                episode = spoil_draft(episode, config, random)
            if has_drafts and random.random() < HIDE_SHARE:
                episode = replace(episode, supports=episode.supports[1:])
            if copies:
                episode = prepend_runs(episode, config, random)
            if settings.permute_actions and config.architecture != "fast":
                episode = permute_actions(episode, config, random)
            if settings.permute_words:
                episode = permute_words(episode, config, random)
            batch.append(episode)
        return batch

    return make_batch


def packed_batches(
    examples: Sequence[Episode], config: InContextConfig, settings: InContextTraining, seed: int
) -> BlockBatches:
    """The paper's batches: its permuter, which is a look-up in a table for each episode, and nothing else."""
    half = (max(len(example.supports) for example in examples) + 1) // 2

    @lru_cache(maxsize=1)
    def shuffled(is_short: bool) -> Shuffled:
        shown = [replace(one, supports=one.supports[:half]) for one in examples] if is_short else examples
        return Shuffled(shown, settings, seed, partial(context_length, config=config))

    def make_batch(update: Update) -> PackedBatch:
        def permutations(size: int) -> np.ndarray:
            return update.random.random((settings.batch_size, size)).argsort()

        batch = shuffled(update.step < settings.short_share * settings.steps)(update)
        if settings.permute_actions:
            orders = permutations(config.action_symbols)
            if settings.plain_share:
                orders[update.random.random(len(orders)) < settings.plain_share] = range(orders.shape[1])
            tables = renamed_tokens(orders, config)
            batch = batch.changed(partial(looked_up, ("labels", "support_action_ids")), tables)
        if settings.permute_words:
            special = np.tile(np.arange(FIRST_ID), (settings.batch_size, 1))
            tables = np.hstack([special, FIRST_ID + permutations(config.word_vocab_size - FIRST_ID)])
            batch = batch.changed(partial(looked_up, ("input_ids", "support_input_ids")), tables)
        return batch

    return make_batch


def describe_supports(examples: Sequence[Episode], config: InContextConfig, has_drafts: bool) -> str:
    """What would predict failure, before the long stage starts."""
    counts = np.array([len(example.supports) - has_drafts for example in examples])
    overflowing = sum(fit_context(example, config) is not example for example in examples)
    return (
        f"icl: {len(examples)} queries, with {counts.mean():.1f} distinct candidates each as supports; "
        f"{(counts == 0).sum()} have no support; {overflowing} contexts overflow {config.max_context} tokens "
        "and lose their lowest-ranked supports"
    )


def choose_veto_limit(model: InContextModel, dev: Sequence[Episode]) -> float:
    """The middle one of the limits that do about as well on `dev` as the best.

    New combinations bring both subtler wrong drafts and stranger right ones, so neither end is safe.
    """

    def is_right(tokens: object, episode: Episode) -> bool:
        return np.array_equal(np.asarray(tokens), np.asarray(episode.target))

    vetoed = [without_vetoed_draft(replace(episode, target=None), model.config) for episode in dev]
    answers = compose(model, vetoed, None)
    decoded = np.array(
        [is_right(answer.tokens, episode) for answer, episode in zip(answers, dev, strict=True)]
    )
    drafted = np.array([bool(e.supports) and is_right(e.supports[0].target, e) for e in dev])
    doubts = np.array(draft_doubts(model, dev))
    scores = {limit: np.where(doubts <= limit, drafted, decoded).mean() for limit in VETO_LIMITS}
    return median_low(
        limit for limit, score in scores.items() if score >= max(scores.values()) - VETO_TOLERANCE
    )


if __name__ == "__main__":
    launch("icl")
