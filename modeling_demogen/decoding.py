"""Greedy answers of any of the three models, in batches, with their probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .candidates import batch_limit
from .episodes import END, START, Episode, collate, rows_at_once, split_off_long
from .frame import with_further_edges
from .seq2seq import Seq2SeqModel

EPISODES_AT_ONCE = 1024
CONTEXTS_AT_ONCE = 32


class Solution(NamedTuple):
    tokens: list[int]  # without the end token only if decoding gave up
    chance: float  # the model's probability for them, or 0 if it gave up


@torch.inference_mode()
def solutions(
    model: Seq2SeqModel, episodes: Sequence[Episode], max_tokens: int | None = None, larger_grid: bool = False
) -> list[Solution]:
    """Each episode's greedy answer. `larger_grid` is for a model with a moving frame."""
    found, size = {}, rows_at_once(episodes, batch_limit(model, EPISODES_AT_ONCE))
    order = sorted(range(len(episodes)), key=lambda i: len(episodes[i].entities))  # which spares padding
    for start in range(0, len(episodes), size):
        part = order[start : start + size]
        memory = model.encoder(**collate([episodes[i] for i in part], model.device))
        if larger_grid:
            memory.facts = with_further_edges(memory.facts)
        tokens, log_probs = model.decode_greedily(memory, max_tokens)
        for i, row, chance in zip(part, tokens.tolist(), log_probs.exp().tolist(), strict=True):
            found[i] = (
                Solution(row[: row.index(END) + 1], min(1.0, chance)) if END in row else Solution(row, 0.0)
            )
    return [found[i] for i in range(len(episodes))]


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
    for part in by_length(episodes, range(len(episodes))):
        batch = collate([episodes[i] for i in part], model.device)
        log_probs = model.log_probs(model.encoder(**batch), batch["labels"]).float().sum(1)
        for i, chance in zip(part, log_probs.exp().tolist(), strict=True):
            found[i] = min(1.0, chance)
    return found


def by_length(episodes: Sequence[Episode], chosen: Sequence[int]) -> list[list[int]]:
    """Batches of `chosen` with contexts of like length, so that little of each is padding."""
    order = sorted(chosen, key=lambda i: episodes[i].support_length or episodes[i].target_length)
    parts = (order[start : start + CONTEXTS_AT_ONCE] for start in range(0, len(order), CONTEXTS_AT_ONCE))
    return [
        [part[i] for i in group] for part in parts for group in split_off_long([episodes[i] for i in part])
    ]
