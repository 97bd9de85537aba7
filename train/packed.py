"""Examples as a few flat tensors on the device, from which a batch is a gather.

The host keeps each example's sizes. So it knows a batch's shape and tokens without asking the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from modeling_demogen.episodes import IGNORED_LABEL, LONG_SEQUENCE, NO_TOKENS, PAD, Episode

# Examples fall into buckets by length, up to these quantiles. A bucket's batches have one shape.
BUCKETS = (0.2, 0.4, 0.6, 0.8, 0.95, 1.0)

Inputs = dict[str, Any]


class Ragged:
    """Arrays that differ in their first dimension, numbered from 1. Number 0 is empty."""

    def __init__(self, arrays: Sequence[np.ndarray], device: torch.device) -> None:
        lengths = torch.tensor([0, *map(len, arrays)])
        padding = np.zeros((1, *arrays[0].shape[1:]), arrays[0].dtype)
        self._values = torch.from_numpy(np.concatenate([padding, *arrays])).to(device)
        self._starts, self._lengths = (1 + lengths.cumsum(0) - lengths).to(device), lengths.to(device)

    def take(self, numbers: Tensor, width: int) -> Tensor:
        """(...) to (..., width, the arrays' other dimensions), padded with zeros."""
        places = torch.arange(max(1, width), device=numbers.device)
        indices = (self._starts[numbers][..., None] + places) * (places < self._lengths[numbers][..., None])
        return self._values.index_select(0, indices.flatten()).unflatten(0, indices.shape).long()


class Shape(NamedTuple):
    """The sizes of an example, or the padded sizes of a batch."""

    supports: int
    context: int
    words: int
    entities: int
    target: int
    support_words: int
    support_entities: int
    support_target: int

    @classmethod
    def of(cls, episode: Episode, context: int) -> "Shape":
        own, *others = [
            (len(one.words), len(one.entities), one.target_length) for one in (episode, *episode.supports)
        ]
        return cls(len(others), context, *own, *map(max, zip((0, 0, 0), *others, strict=True)))


class PackedEpisodes:
    """Episodes that have targets.

    Args:
        context_length: Counts an episode's tokens, for a model that reads them as one sequence.

    Attributes:
        lengths: What decides each episode's bucket: its context if that is counted, and else its target.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        device: torch.device,
        context_length: Callable[[Episode], int] | None = None,
    ) -> None:
        self.device = device
        self.sizes = np.array(
            [Shape.of(one, context_length(one) if context_length else 0) for one in episodes]
        )
        sizes = Shape(*self.sizes.T)
        self.lengths = np.array(sizes.context if context_length else sizes.target)
        self.targets = np.array(sizes.target)
        sequences = sizes.words + sizes.entities, sizes.support_words + sizes.support_entities
        self.is_long = np.max([*sequences, sizes.target, sizes.support_target], 0) > LONG_SEQUENCE
        limits = np.quantile(self.lengths, BUCKETS)
        self._buckets = np.searchsorted(limits, self.lengths)
        self._shapes = [self.sizes[~self.is_long & (self.lengths <= n)].max(0, initial=0) for n in limits]

        supports = [support for episode in episodes for support in episode.supports]
        self._has_states = any(
            one.entities is not each.entities for each in episodes for one in each.supports
        )
        rows = [*episodes, *supports]
        self._words = Ragged([row.words for row in rows], device)
        self._targets = Ragged([NO_TOKENS if row.target is None else row.target for row in rows], device)
        self._entities = Ragged([row.entities for row in (rows if self._has_states else episodes)], device)
        numbers = np.arange(len(episodes), len(rows)) + 1
        self._supports = Ragged(np.split(numbers, np.cumsum(sizes.supports)[:-1]), device)

    def shape(self, rows: np.ndarray) -> Shape:
        """One of a few, unless a row has a long sequence."""
        sizes = (
            self.sizes[rows].max(0) if self.is_long[rows].any() else self._shapes[self._buckets[rows].max()]
        )
        return Shape(*sizes.tolist())

    def gather(self, rows: np.ndarray) -> Inputs:
        """What `collate` gives for these episodes, with more padding."""
        shape, numbers = self.shape(rows), to_device(rows + 1, self.device)
        targets = self._targets.take(numbers, shape.target)
        inputs: Inputs = {
            "input_ids": self._words.take(numbers, shape.words),
            "entities": self._entities.take(numbers, shape.entities),
            "labels": targets.masked_fill(targets == PAD, IGNORED_LABEL),
        }
        if shape.context:
            inputs["context_length"] = shape.context
        if shape.supports:
            supports = self._supports.take(numbers, shape.supports)
            inputs["support_input_ids"] = self._words.take(supports, shape.support_words)
            inputs["support_action_ids"] = self._targets.take(supports, shape.support_target)
            if self._has_states:
                inputs["support_entities"] = self._entities.take(supports, shape.support_entities)
        return inputs


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """CUDA has read the array by the time this returns. MPS might read it after it is freed."""
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=device.type == "cuda")


def looked_up(names: Sequence[str], inputs: Inputs, tables: Tensor) -> Inputs:
    """Give the named inputs the ids in each row's table (B, vocabulary). Ignored labels stay as they are."""

    def renamed(ids: Tensor) -> Tensor:
        return tables.gather(1, ids.clamp(min=PAD).flatten(1)).view_as(ids).where(ids >= PAD, ids)

    return inputs | {name: renamed(inputs[name]) for name in names if name in inputs}


@dataclass(frozen=True)
class PackedBatch:
    """Rows of packed episodes, and random changes to them.

    A change has its draws, one for each row, from the host. So a row is the same in any share of the batch.
    """

    episodes: PackedEpisodes
    rows: np.ndarray
    changes: tuple[tuple[Callable[[Inputs, Tensor], Inputs], np.ndarray], ...] = ()

    def changed(self, change: Callable[[Inputs, Tensor], Inputs], draws: np.ndarray) -> "PackedBatch":
        return replace(self, changes=(*self.changes, (change, draws)))

    def __getitem__(self, share: slice | np.ndarray) -> "PackedBatch":
        changes = tuple((change, draws[share]) for change, draws in self.changes)
        return PackedBatch(self.episodes, self.rows[share], changes)

    @property
    def shape(self) -> Shape:
        return self.episodes.shape(self.rows)

    @property
    def target_tokens(self) -> int:
        return int(self.episodes.targets[self.rows].sum())

    def within_memory(self) -> list["PackedBatch"]:
        """A row with a long sequence goes alone, so that it pads no other."""
        is_long = self.episodes.is_long[self.rows]
        shares = [np.flatnonzero(~is_long), *np.flatnonzero(is_long)[:, None]]
        return [self[share] for share in shares if len(share)]

    def inputs(self) -> Inputs:
        inputs = self.episodes.gather(self.rows)
        for change, draws in self.changes:
            inputs = change(inputs, to_device(draws, self.episodes.device))
        return inputs


Batch = Sequence[Any] | PackedBatch
