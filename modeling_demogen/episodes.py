"""Token ids, records as arrays of them, and batches as the models' keyword arguments.

An action token stands for a run: one symbol, repeated up to `max_run` times. With loops, it can also stand
for the runs before it, repeated.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

PAD, START, END = 0, 1, 2
FIRST_ID = 3
SPECIAL_TOKENS = ("[PAD]", "[START]", "[END]")
IGNORED_LABEL = -100


def to_run_tokens(symbols: Iterable[int], max_run: int) -> list[int]:
    """Tokens for symbol ids, with the end token. A run past `max_run` takes several tokens."""
    tokens = []
    for symbol, run in groupby(symbols):
        first = FIRST_ID + (symbol - FIRST_ID) * max_run
        whole, rest = divmod(sum(1 for _ in run), max_run)
        tokens += [first + max_run - 1] * whole + [first + rest - 1] * (rest > 0)
    return [*tokens, END]


def from_run_tokens(tokens: Iterable[int], max_run: int) -> list[int]:
    """Symbol ids for the tokens before the end token."""
    symbols = []
    for token in tokens:
        if token == END:
            break
        if token >= FIRST_ID:
            symbol, repeats = divmod(token - FIRST_ID, max_run)
            symbols += [FIRST_ID + symbol] * (repeats + 1)
    return symbols


def fold_loops(symbols: Sequence[int], first_loop: int, max_loop: int) -> list[int]:
    """Write a repeated stretch of 2 to `max_loop` runs once, followed by a run of a loop symbol.

    Symbol `first_loop` repeats two runs, the next one three, and so on. The length of its run is how often
    the stretch occurs. A stretch begins with its longest run, so that what follows a loop cannot rotate it.
    """
    runs = [(symbol, sum(1 for _ in run)) for symbol, run in groupby(symbols)]
    backwards, end = [], len(runs)
    while end:
        period, times = 1, 1
        for size in range(2, min(max_loop, end // 2) + 1):
            stretch, count = runs[end - size : end], 1
            while runs[max(0, end - (count + 1) * size) : end - count * size] == stretch:
                count += 1
            saves_more = (count - 1) * size > (times - 1) * period
            if saves_more and stretch[0][1] == max(length for _, length in stretch):
                period, times = size, count
        backwards += [(first_loop + period - 2, times)] * (times > 1) + runs[end - period : end][::-1]
        end -= period * times
    return [symbol for symbol, length in reversed(backwards) for _ in range(length)]


def unfold_loops(symbols: Iterable[int], first_loop: int) -> list[int]:
    """Undo `fold_loops`. A model may write any symbols, and a loop with too few runs repeats those it has."""
    runs: list[list[int]] = []
    for symbol, group in groupby(symbols):
        run = list(group)
        runs += [run] if symbol < first_loop else runs[first_loop - symbol - 2 :] * (len(run) - 1)
    return [symbol for run in runs for symbol in run]


class Runs(NamedTuple):
    """Action tokens taken apart. Every field has the tokens' shape."""

    symbol: Tensor  # a special token is its own symbol, and has length 0
    length: Tensor
    total: Tensor  # of this symbol so far, this run included
    is_last: Tensor  # no later run has this symbol


def describe_runs(tokens: Tensor, max_run: int) -> Runs:
    """Take apart tokens of shape (..., time)."""
    is_action = tokens >= FIRST_ID
    symbol = torch.where(is_action, FIRST_ID + (tokens - FIRST_ID) // max_run, tokens)
    length = ((tokens - FIRST_ID) % max_run + 1) * is_action

    # Sorting puts each symbol's runs side by side, so one cumulative sum serves all symbols.
    grouped, order = symbol.sort(dim=-1, stable=True)
    lengths = length.gather(-1, order)
    sums = lengths.cumsum(-1)
    changes = grouped[..., 1:] != grouped[..., :-1]
    edge = torch.ones_like(is_action[..., :1])
    opens, closes = torch.cat([edge, changes], -1), torch.cat([changes, edge], -1)
    totals = sums - ((sums - lengths) * opens).cummax(-1).values
    return Runs(symbol, length, totals.scatter(-1, order, totals), closes.scatter(-1, order, closes))


SHORT_EPISODE = 48  # words and entities
NO_TOKENS = np.zeros(0, dtype=np.int32)


@dataclass(frozen=True, slots=True, eq=False)
class Episode:
    """A query, an example or a support."""

    words: np.ndarray  # (words,)
    entities: np.ndarray  # (entities, attributes)
    target: np.ndarray | None = None  # (tokens,), closed by the end token
    supports: tuple["Episode", ...] = ()  # best first; a draft leads
    mirror_first_view: bool = False
    short_sighted: bool = False

    @property
    def target_length(self) -> int:
        return 0 if self.target is None else len(self.target)

    @property
    def support_length(self) -> int:
        return sum(support.target_length for support in self.supports)


MAX_DELETION_RATE = 0.6
STATE_ONLY_SHARE = 0.5


def with_words_deleted(
    example: Episode,
    random: np.random.Generator,
    hides_entities: bool,
    max_rate: float = MAX_DELETION_RATE,
    state_only_share: float = STATE_ONLY_SHARE,
) -> Episode:
    """The generator's task. No trace shows where the words stood, so that it also learns to insert."""
    rate = random.uniform(0, max_rate)
    entities = example.entities
    if hides_entities:
        entities = entities[random.random(len(entities)) >= rate]
    if random.random() < state_only_share:
        rate = 1
    survivors = example.words[random.random(len(example.words)) >= rate]
    return Episode(np.append(survivors, np.int32(END)), entities, np.append(example.words, np.int32(END)))


def rows_at_once(episodes: Sequence[Episode], most: int) -> int:
    """`most` for short episodes, and fewer for long ones, whose attention takes the square of their size."""
    longest = max((len(episode.words) + len(episode.entities) for episode in episodes), default=1)
    return max(1, min(most, most * SHORT_EPISODE**2 // max(1, longest) ** 2))


LONG_SEQUENCE = 256  # tokens; no benchmark's training has a longer one
PAIRS_AT_ONCE = 1 << 22  # of tokens in attention: one sequence of 2,048, or 64 of 256


def split_off_long(episodes: Sequence[Episode]) -> list[list[int]]:
    """The episodes' indices in groups that fit in memory, since a batch is padded to its longest row.

    All episodes without a long sequence stay one group, in their order.
    """
    lengths = [
        max(max(one.target_length, len(one.words) + len(one.entities)) for one in (each, *each.supports))
        for each in episodes
    ]
    short = [i for i, length in enumerate(lengths) if length <= LONG_SEQUENCE]
    long = sorted(set(range(len(episodes))).difference(short), key=lambda i: (-lengths[i], i))
    context = max((episodes[i].support_length for i in long), default=0)
    groups = [short] if short else []
    while long:
        rows = max(1, PAIRS_AT_ONCE // (lengths[long[0]] * max(lengths[long[0]], context)))
        groups.append(long[:rows])
        long = long[rows:]
    return groups


def pad(arrays: Sequence[np.ndarray], value: int = PAD) -> Tensor:
    """Stack arrays that differ in their first dimension, which becomes at least 1."""
    longest = max(1, *(len(array) for array in arrays))
    stacked = np.full((len(arrays), longest, *arrays[0].shape[1:]), value, dtype=np.int64)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(stacked)


def collate(episodes: Sequence[Episode], device: torch.device | str = "cpu") -> dict[str, Any]:
    """Pad episodes with zeros into the inputs that `Seq2SeqModel.forward` describes."""
    batch = {
        "input_ids": pad([episode.words for episode in episodes]),
        "entities": pad([episode.entities for episode in episodes]),
    }
    targets = [episode.target for episode in episodes if episode.target is not None]
    if len(targets) == len(episodes):
        batch["labels"] = pad(targets, IGNORED_LABEL)
    for name in ("mirror_first_view", "short_sighted"):
        if any(flags := [getattr(episode, name) for episode in episodes]):
            batch[name] = torch.tensor(flags)
    if any(episode.supports for episode in episodes):
        batch |= _collate_supports(episodes)
    return {name: tensor.to(device) for name, tensor in batch.items()}


def batches(episodes: Sequence[Episode], most: int, device: torch.device) -> Iterator[dict[str, Any]]:
    """The episodes in their order, collated `rows_at_once`."""
    size = rows_at_once(episodes, most)
    return (collate(episodes[start : start + size], device) for start in range(0, len(episodes), size))


def _collate_supports(episodes: Sequence[Episode]) -> dict[str, Tensor]:
    most = max(len(episode.supports) for episode in episodes)
    blank = Episode(NO_TOKENS, episodes[0].entities[:0], NO_TOKENS)
    slots = [slot for episode in episodes for slot in (*episode.supports, *[blank] * most)[:most]]
    columns = {
        "support_input_ids": [slot.words for slot in slots],
        "support_action_ids": [NO_TOKENS if slot.target is None else slot.target for slot in slots],
    }
    if any(support.entities is not episode.entities for episode in episodes for support in episode.supports):
        columns["support_entities"] = [slot.entities for slot in slots]
    return {name: pad(arrays).unflatten(0, (len(episodes), most)) for name, arrays in columns.items()}
