"""DemoGen's supports, and the answer that is made from them.

Supports are the generator's best candidates, solved by the bootstrap (section 3.2). To answer, fit them in
the context, check the draft, and decode where it falls.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from .candidates import Candidate, batch_limit, rank_by_manner, rank_candidates
from .configuration_demogen import InContextConfig, SupportSettings
from .episodes import (
    END,
    START,
    Episode,
    collate,
    from_run_tokens,
    rows_at_once,
    split_off_long,
    to_run_tokens,
)
from .modeling_parts import BootstrapModel, GeneratorModel, InContextModel
from .processing_demogen import DemoGenProcessor
from .records import Record
from .seq2seq import Seq2SeqModel
from .squares import MOST_SQUARES, find_squares, rank_by_analogy, removals, words_of

EPISODES_AT_ONCE = 1024
# A support is given up sooner than an answer: an ill-posed one often loops, and its batch waits for it.
SUPPORT_PATIENCE = 1 / 3
# The strategies whose supports the generator writes, and whether each ranks its candidates.
GENERATING = {"demogen": True, "demogen-unfiltered": False}


class Support(NamedTuple):
    record: Record  # as an answer lists it
    episode: Episode  # as the in-context model reads it


def as_target(tokens: Sequence[int], max_run: int) -> np.ndarray:
    """A decoder's output as training spells it: closed, and with no run split sooner than it must be."""
    return np.array(to_run_tokens(from_run_tokens(tokens, max_run), max_run), dtype=np.int32)


class Solution(NamedTuple):
    tokens: list[int]  # without the end token only if decoding gave up
    chance: float  # the model's probability for them, or 0 if it gave up


@torch.inference_mode()
def solutions(
    model: Seq2SeqModel, episodes: Sequence[Episode], max_tokens: int | None = None
) -> list[Solution]:
    """Each episode's greedy answer."""
    found, size = [], rows_at_once(episodes, batch_limit(model, EPISODES_AT_ONCE))
    for start in range(0, len(episodes), size):
        memory = model.encoder(**collate(episodes[start : start + size], model.device))
        tokens, log_probs = model.decode_greedily(memory, max_tokens)
        found += [
            Solution(row[: row.index(END) + 1], min(1.0, chance)) if END in row else Solution(row, 0.0)
            for row, chance in zip(tokens.tolist(), log_probs.exp().tolist(), strict=True)
        ]
    return found


def solve(model: Seq2SeqModel, episodes: Sequence[Episode], max_tokens: int | None = None) -> list[list[int]]:
    """The tokens of `solutions`."""
    return [solution.tokens for solution in solutions(model, episodes, max_tokens)]


def continued(model: Seq2SeqModel, episode: Episode, start: np.ndarray) -> list[int]:
    """The greedy answer that begins with the tokens `start`."""
    prefix = torch.tensor([[START, *start]], device=model.device)
    return model.generate(**collate([episode], model.device), decoder_input_ids=prefix)[0, 1:].tolist()


@torch.no_grad()
def probabilities(model: Seq2SeqModel, episodes: Sequence[Episode]) -> list[float]:
    """The probability that the model gives to each episode's whole target."""
    found = [0.0] * len(episodes)
    for part in _by_length(episodes, range(len(episodes))):
        batch = collate([episodes[i] for i in part], model.device)
        log_probs = model.log_probs(model.encoder(**batch), batch["labels"]).float().sum(1)
        for i, chance in zip(part, log_probs.exp().tolist(), strict=True):
            found[i] = min(1.0, chance)
    return found


def sample_supports(
    generator: GeneratorModel,
    bootstrap: BootstrapModel,
    processor: DemoGenProcessor,
    queries: Sequence[Episode],
    settings: SupportSettings,
    seed: int,
    strategy: str = "demogen",
) -> list[list[Support]]:
    """Each query's supports: best first if the `strategy` ranks them, and otherwise in the order drawn.

    A candidate whose answer never ends is no support.
    """
    ranked = GENERATING[strategy]
    if ranked and settings.ranking == "analogy":
        ranking = rank_by_analogy(generator, bootstrap, queries, settings, seed)
    elif ranked and settings.ranking == "manner":
        ranking = rank_by_manner(generator, bootstrap, queries, settings, seed)
    else:
        ranking = rank_candidates(
            generator, queries, settings, seed, ranked, bootstrap.config.referring_words or ()
        )
    # Squares of manners are not in the ranking's order, and which is plainest shows only in their actions.
    cuts_by_squares = ranked and settings.ranking == "analogy" and settings.count < 3 * MOST_SQUARES
    cuts_by_squares &= bootstrap.config.known_manners is not None
    chosen = [found[: 3 * MOST_SQUARES if cuts_by_squares else settings.count] for found in ranking]
    unsolved = [
        Episode(np.array(candidate.words), query.entities)
        for query, candidates in zip(queries, chosen, strict=True)
        for candidate in candidates
    ]
    decoded = solve(bootstrap, unsolved, math.ceil(bootstrap.config.max_output_tokens * SUPPORT_PATIENCE))
    if settings.ranking == "analogy" and bootstrap.familiarity is not None:
        # The bootstrap need not have learned an example that it saw once. Training has its answer.
        known = bootstrap.familiarity.exemplars
        decoded = [known.get(words_of(one)) or own for one, own in zip(unsolved, decoded, strict=True)]
    answers = iter(decoded)

    def solved(query: Episode, candidate: Candidate, answer: list[int]) -> Support:
        actions = processor.decode_actions(answer)
        words = processor.decode_words(candidate.words)
        record = {"instruction": words, "actions": actions, "score": candidate.score}
        # A model may fold loops otherwise than training does.
        has_loops = processor.max_loop > 1
        target = processor.encode_actions(actions) if has_loops else as_target(answer, processor.max_run)
        return Support(record, Episode(np.array(candidate.words, dtype=np.int32), query.entities, target))

    supports = [
        [
            solved(query, candidate, answer)
            for candidate, answer in zip(candidates, answers, strict=False)
            if answer[-1] == END
        ]
        for query, candidates in zip(queries, chosen, strict=True)
    ]
    if not cuts_by_squares:
        return supports
    return [
        _plainest_squares(bootstrap, query, found)[: settings.count]
        for query, found in zip(queries, supports, strict=True)
    ]


def _plainest_squares(
    bootstrap: BootstrapModel, query: Episode, supports: Sequence[Support]
) -> list[Support]:
    """The same supports, a square at a time."""
    squares = find_squares(bootstrap, replace(query, supports=tuple(one.episode for one in supports)))
    answers = {square: [supports[i].record["actions"] for i in square] for square in squares}
    squares.sort(key=lambda square: (removals(*answers[square]), sum(map(len, answers[square]))))
    return [supports[i] for i in dict.fromkeys(chain(*squares, range(len(supports))))]


def generate_supports(
    generator: GeneratorModel,
    bootstrap: BootstrapModel,
    processor: DemoGenProcessor,
    queries: Sequence[Episode],
    settings: SupportSettings,
    seed: int,
    strategy: str = "demogen",
) -> list[list[Record]]:
    """The records of `sample_supports`."""
    found = sample_supports(generator, bootstrap, processor, queries, settings, seed, strategy)
    return [[support.record for support in supports] for supports in found]


MARKER_TOKENS = 3
CONTEXTS_AT_ONCE = 32


class Answer(NamedTuple):
    tokens: list[int]
    is_draft: bool


def _markers(config: InContextConfig) -> int:
    return 0 if config.architecture == "paper" and config.counts_in_parts else MARKER_TOKENS


def context_tokens(support: Episode, config: InContextConfig) -> int:
    entities = len(support.entities) * config.support_states
    return _markers(config) + entities + len(support.words) + support.target_length


def context_length(episode: Episode, config: InContextConfig) -> int:
    """The tokens of the query and its supports."""
    supports = sum(context_tokens(support, config) for support in episode.supports)
    return _markers(config) + len(episode.words) + len(episode.entities) + supports


def fit_context(episode: Episode, config: InContextConfig) -> Episode:
    """Drop whole supports from the end until the rest fit. The query and the target are never cut."""
    room = config.max_context - _markers(config) - len(episode.words) - len(episode.entities)
    for kept, support in enumerate(episode.supports):
        room -= context_tokens(support, config)
        if room < 0:
            return replace(episode, supports=episode.supports[:kept])
    return episode


def _by_length(episodes: Sequence[Episode], chosen: Sequence[int]) -> list[list[int]]:
    """Batches of `chosen` with contexts of like length, so that little of each is padding."""
    order = sorted(chosen, key=lambda i: episodes[i].support_length or episodes[i].target_length)
    parts = (order[start : start + CONTEXTS_AT_ONCE] for start in range(0, len(order), CONTEXTS_AT_ONCE))
    return [
        [part[i] for i in group] for part in parts for group in split_off_long([episodes[i] for i in part])
    ]


@torch.no_grad()
def draft_doubts(model: InContextModel, episodes: Sequence[Episode]) -> list[float]:
    """Minus the log-probability of the least likely token of each draft, which is the first support."""
    doubts = [float("inf")] * len(episodes)
    for part in _by_length(episodes, [i for i, episode in enumerate(episodes) if episode.supports]):
        batch = collate(
            [replace(episodes[i], target=episodes[i].supports[0].target) for i in part], model.device
        )
        worst = model.log_probs(model.encoder(**batch), batch["labels"]).amin(1)
        for i, log_prob in zip(part, worst.tolist(), strict=True):
            doubts[i] = -log_prob
    return doubts


def without_vetoed_draft(episode: Episode, config: InContextConfig) -> Episode:
    """A wrong draft draws the answer after it, so it goes, unless there is nothing else to go by."""
    if config.forgets_vetoed and len(episode.supports) > 1:
        return replace(episode, supports=episode.supports[1:])
    return episode


def compose(model: InContextModel, episodes: Sequence[Episode], veto_limit: float | None) -> list[Answer]:
    """Answer each episode. With a `veto_limit`, the first support is a draft that stands unless doubted."""
    answers: dict[int, Answer] = {}
    if veto_limit is not None:
        for i, doubt in enumerate(draft_doubts(model, episodes)):
            if doubt <= veto_limit and (draft := episodes[i].supports[0].target) is not None:
                answers[i] = Answer(draft.tolist(), is_draft=True)
        episodes = [without_vetoed_draft(episode, model.config) for episode in episodes]
    for part in _by_length(episodes, [i for i in range(len(episodes)) if i not in answers]):
        for i, tokens in zip(part, solve(model, [episodes[i] for i in part]), strict=True):
            answers[i] = Answer(tokens, is_draft=False)
    return [answers[i] for i in range(len(episodes))]
