"""Train the composer on squares whose four corners are all familiar, and weigh the voters on `dev`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.train.batches import BatchOrder
from demogen.train.head_start import gentler, give_head_start, made_up_episodes
from demogen.train.icl import TARGET_TOKEN_COST
from demogen.train.loop import DEV_EXAMPLES, Curve, Stage, output_limit, train
from demogen.train.settings import InContextTraining
from modeling_demogen import BootstrapModel, DemoGenProcessor, InContextConfig, InContextModel
from modeling_demogen.analogy import COMPOSER, DRAFT, REWRITES, Ballot
from modeling_demogen.compose_squares import cast_ballots
from modeling_demogen.edits import Square
from modeling_demogen.episodes import NO_TOKENS, Episode
from modeling_demogen.parts import DRAFT_WEIGHT
from modeling_demogen.squares import find_squares

# Any corner can be the question. Each row gives it, its two near corners and its far one.
TURNS = ((0, 1, 2, 3), (1, 0, 3, 2), (2, 3, 0, 1), (3, 2, 1, 0))
WEIGHED_QUERIES = 128
COPIES_KEPT = 0.25  # of the episodes whose answer is a corner's, which are soon learned


def train_composer(
    supports: StoredDataset,
    processor: DemoGenProcessor,
    settings: InContextTraining,
    stage: Stage,
    bootstrap: BootstrapModel,
) -> tuple[InContextModel, Curve]:
    queries = sample_episodes(
        supports, "train", settings.examples, stage.seed, processor.encode, ["supports"]
    )
    dev = sample_episodes(supports, "dev", None, stage.seed, processor.encode, ["supports"])
    squares, dev_squares = ([find_squares(bootstrap, query) for query in split] for split in (queries, dev))
    say(
        f"icl: {len(queries)} queries, with {sum(map(len, squares)) / len(queries):.1f} squares each; "
        f"{sum(not found for found in squares)} have none"
    )
    config = InContextConfig(
        **asdict(settings.model), **processor.model_sizes(), max_output_tokens=output_limit(queries, settings)
    )
    examples = _episodes(queries, squares, TURNS, config)
    draws = np.random.default_rng(stage.seed).random(len(examples))
    examples = [
        one for one, draw in zip(examples, draws, strict=True) if draw < COPIES_KEPT or not _is_copy(one)
    ]
    config.saw_made_up_squares = settings.made_up_share > 0 or not examples
    torch.manual_seed(stage.seed)
    model = InContextModel(config)
    if settings.head_start and settings.made_up_share and stage.initialize is None and give_head_start(model):
        settings = gentler(settings)
    lengths = [example.support_length + TARGET_TOKEN_COST * example.target_length for example in examples]
    order = BatchOrder(lengths, settings, stage.seed)

    def made_up(count: int, random: np.random.Generator) -> list[Episode]:
        return made_up_episodes(count, config, random)

    def make_batch(step: int, random: np.random.Generator) -> list[Episode]:
        if not examples or random.random() < settings.made_up_share:
            return made_up(settings.batch_size, random)
        return [examples[i] for i in order[step]]

    scored = _episodes(dev, dev_squares, TURNS[:1], config)
    scored = scored[:: 1 + len(scored) // DEV_EXAMPLES]
    scored = scored or made_up(settings.batch_size, np.random.default_rng(stage.seed))
    curve = train(model, make_batch, scored, settings, stage)

    voters = [COMPOSER, *(REWRITES if settings.rewrites else ())]
    chosen = [i for i, found in enumerate(dev_squares) if found]
    chosen = chosen[:: 1 + len(chosen) // (WEIGHED_QUERIES + 1)]
    solved = [[{"actions": processor.decode_actions(one.target)} for one in dev[i].supports] for i in chosen]
    all_asked = dict.fromkeys(voters, 0.0)
    ballots = cast_ballots(model, processor, solved, [dev_squares[i] for i in chosen], all_asked)
    answers = [processor.decode_actions(dev[i].target) for i in chosen]
    # Dev cannot show how good an unfamiliar draft is, so its weight is fixed.
    model.config.vote_weights = weigh_voters(voters, ballots, answers) | {DRAFT: DRAFT_WEIGHT}
    return model, curve


def _episodes(
    queries: Sequence[Episode],
    squares: Sequence[Sequence[Square]],
    turns: Sequence[Sequence[int]],
    config: InContextConfig,
) -> list[Episode]:
    found = []
    for query, own in zip(queries, squares, strict=True):
        for square in own:
            # The composer reads no word and no state, so none is carried through the batches.
            corners = [
                Episode(NO_TOKENS, query.entities[:0], one.target)
                for one in (query, *(query.supports[i] for i in square))
            ]
            found += [replace(corners[i], supports=tuple(corners[j] for j in rest)) for i, *rest in turns]
    return [episode for episode in found if episode.support_length <= config.max_context]


def _is_copy(episode: Episode) -> bool:
    return any(np.array_equal(np.asarray(one.target), np.asarray(episode.target)) for one in episode.supports)


def weigh_voters(
    voters: Sequence[str], ballots: Sequence[Sequence[Ballot]], answers: Sequence[list[str]]
) -> dict[str, float]:
    """A voter's weight is the surprise, in nats, of one of its ballots being wrong."""
    cast, wrong = dict.fromkeys(voters, 0.0), dict.fromkeys(voters, 0.0)
    for found, answer in zip(ballots, answers, strict=True):
        for ballot in found:
            cast[ballot.voter] += ballot.sureness
            wrong[ballot.voter] += ballot.sureness * (ballot.actions != answer)
    return {voter: round(-math.log((wrong[voter] + 1) / (cast[voter] + 2)), 2) for voter in voters}
