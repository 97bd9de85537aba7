"""Which examples make each update. That depends on the seed and the update's number, and on nothing else."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from demogen.datasets_scripts.runtime.processes import processes
from demogen.train.packed import Batch, PackedBatch, PackedEpisodes
from demogen.train.settings import EpisodeTraining, Training
from modeling_demogen.episodes import Episode

BATCHES_SORTED_TOGETHER = 16
EXAMPLES_IN_MEMORY = 500_000


class BatchOrder:
    """Shuffled epochs, cut into batches."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, settings: Training, seed: int) -> None:
        self.lengths, self.settings, self.seed = np.array(lengths), settings, seed
        self.batches_in_epoch = -(-len(lengths) // settings.batch_size)
        self._epoch, self._batches = -1, np.empty((0, 0), dtype=np.int64)

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.batches_in_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._shuffle(epoch)
        return self._batches[place]

    def _shuffle(self, epoch: int) -> np.ndarray:
        random, size = np.random.default_rng([self.seed, epoch, 1]), self.settings.batch_size
        # The last batch is filled from the start of the epoch, so that every update has the same size.
        order = np.resize(random.permutation(len(self.lengths)), self.batches_in_epoch * size)
        if self.settings.group_by_length:
            pool = np.arange(len(order)) // (size * BATCHES_SORTED_TOGETHER)
            order = order[np.lexsort((self.lengths[order], pool))]
        return random.permutation(order.reshape(-1, size))


class Update(NamedTuple):
    step: int
    epoch: int
    place: int  # in the block's turn
    random: np.random.Generator


BlockBatches = Callable[[Update], Batch]  # makes the batches of one block's examples


class Shuffled:
    """Packed examples in `BatchOrder`. `context_length` is as for `PackedEpisodes`."""

    def __init__(
        self,
        examples: Sequence[Episode],
        settings: Training,
        seed: int,
        context_length: Callable[[Episode], int] | None = None,
    ) -> None:
        self._packed = PackedEpisodes(examples, processes().device, context_length)
        self._order = BatchOrder(self._packed.lengths, settings, seed)

    def __call__(self, update: Update) -> PackedBatch:
        batches = self._order.batches_in_epoch
        return PackedBatch(self._packed, self._order[update.epoch * batches + update.place % batches])


class Blocks:
    """A training set that is held a block at a time, for one epoch of that block.

    Every n-th example is in one block, so each is like the whole. Examples that are not packed are one block.

    Args:
        read: Gives the episodes in a slice of the training set, which has `size` rows.
        prepare: Readies a block for making batches.

    Attributes:
        first: The first block, which also stands for the whole where a config needs the longest example.
    """

    def __init__(
        self,
        read: Callable[[slice], list[Episode]],
        size: int,
        settings: EpisodeTraining,
        prepare: Callable[[list[Episode]], BlockBatches],
    ) -> None:
        self._read, self._prepare = read, prepare
        self._count = -(-size // EXAMPLES_IN_MEMORY) if settings.packed else 1
        self.first = read(slice(0, None, self._count))
        self._updates_in_turn = -(-len(self.first) // settings.batch_size)
        self._held: dict[int, BlockBatches] = {}

    def batch(self, step: int, random: np.random.Generator) -> Batch:
        turn, place = divmod(step, self._updates_in_turn)
        epoch, number = divmod(turn, self._count)
        if number not in self._held:
            self._held.clear()  # first, or two blocks would be on the device at once
            block = self._read(slice(number, None, self._count)) if number else self.first
            self._held[number] = self._prepare(block)
        return self._held[number](Update(step, epoch, place, random))
