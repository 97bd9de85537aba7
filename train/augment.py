"""Changes to an in-context episode that leave only one way to answer it: by reading the supports."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from modeling_demogen import InContextConfig
from modeling_demogen.episodes import FIRST_ID, Episode

MOST_COPIED_RUNS = 6
ECHO_SHARE = 0.5


def spoil_draft(episode: Episode, config: InContextConfig, random: np.random.Generator) -> Episode:
    """Make the draft wrong. Real drafts are nearly all right in training, and would only be copied.

    A bootstrap that errs on a query errs alike on its rewordings, so some of the supports that shared the
    draft's answer share the error too. Otherwise their agreement would pass for proof.
    """
    if len(episode.supports) < 2:
        return episode
    draft, *others = episode.supports
    own, other = draft.target, others[random.integers(len(others))].target
    assert own is not None and other is not None
    wrong = _wrong_answer(own, other, config, random)
    others = [
        replace(support, target=wrong)
        if support.target is not None and np.array_equal(support.target, own) and random.random() < ECHO_SHARE
        else support
        for support in others
    ]
    return replace(episode, supports=(replace(draft, target=wrong), *others))


def _wrong_answer(
    own: np.ndarray, other: np.ndarray, config: InContextConfig, random: np.random.Generator
) -> np.ndarray:
    """Most errors come late. Those that come early are easy, and teach trust in whatever begins well."""
    runs, end = own[:-1], own[-1:]
    late = max(0, len(runs) - random.geometric(0.3))
    kind = random.integers(5) if len(runs) else 0
    if kind == 0:  # another support's answer
        return other
    if kind == 1:  # its ending
        return np.concatenate([runs[:late], other[-random.geometric(0.3) :]])
    if kind == 2:  # too early an end
        return np.concatenate([runs[:late], end])
    if kind == 3:  # too late an end
        return np.concatenate([runs, runs[late:], end])
    symbols, repeats = np.divmod(runs - FIRST_ID, config.max_run)  # one symbol for another, throughout
    symbols[symbols == symbols[late]] = random.integers(config.action_symbols)
    return np.concatenate([FIRST_ID + symbols * config.max_run + repeats, end])


def thin_supports(episode: Episode, first: int, random: np.random.Generator) -> Episode:
    """Drop about half of the supports from `first` on, so that the model learns when they leave it unsure."""
    kept = [support for i, support in enumerate(episode.supports) if i < first or random.random() < 0.5]
    return replace(episode, supports=tuple(kept))


def prepend_runs(episode: Episode, config: InContextConfig, random: np.random.Generator) -> Episode:
    """Start every answer with the same random runs, so that the model learns to copy new patterns."""
    count = random.integers(1, MOST_COPIED_RUNS + 1)
    # Steps short of a full circle keep neighbouring symbols apart, as they are in real runs.
    steps = random.integers(1, max(2, config.action_symbols), size=count)
    symbols = (random.integers(config.action_symbols) + steps.cumsum()) % config.action_symbols
    repeats = np.minimum(random.geometric(0.4, size=count), config.max_run) - 1
    runs = FIRST_ID + symbols * config.max_run + repeats
    return _map_answers(episode, lambda tokens: np.concatenate([runs, tokens]))


def permute_actions(episode: Episode, config: InContextConfig, random: np.random.Generator) -> Episode:
    """The paper's permuter (Appendix H): one fresh renaming of the symbols for supports and target alike."""
    (renamed,) = renamed_tokens(random.permutation(config.action_symbols)[None], config)
    return _map_answers(episode, lambda tokens: renamed[tokens])


def renamed_tokens(symbols: np.ndarray, config: InContextConfig) -> np.ndarray:
    """(B, vocabulary): each token's new id under B renamings of the action symbols. Loops keep theirs."""
    runs = (FIRST_ID + symbols[..., None] * config.max_run + np.arange(config.max_run)).reshape(
        len(symbols), -1
    )
    renamed = np.tile(np.arange(config.vocab_size), (len(symbols), 1))
    renamed[:, FIRST_ID : FIRST_ID + runs.shape[1]] = runs
    return renamed


def permute_words(episode: Episode, config: InContextConfig, random: np.random.Generator) -> Episode:
    """One fresh renaming of the words, for the query and its supports alike."""
    renamed = np.concatenate(
        [np.arange(FIRST_ID), random.permutation(np.arange(FIRST_ID, config.word_vocab_size))]
    )
    supports = tuple(replace(support, words=renamed[support.words]) for support in episode.supports)
    return replace(episode, words=renamed[episode.words], supports=supports)


def _map_answers(episode: Episode, change: Callable[[np.ndarray], np.ndarray]) -> Episode:
    target = None if episode.target is None else change(episode.target)
    supports = tuple(_map_answers(support, change) for support in episode.supports)
    return Episode(episode.words, episode.entities, target, supports)
