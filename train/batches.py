"""Which examples make each update. That depends on the seed and the update's number, and on nothing else."""

from collections.abc import Callable, Sequence

import numpy as np

from demogen.datasets_scripts.runtime.processes import processes
from demogen.train.packed import PackedBatch, PackedEpisodes
from demogen.train.settings import Training
from modeling_demogen.episodes import Episode

BATCHES_SORTED_TOGETHER = 16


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


class Blocks:
    """A training set that is held one block at a time, for about an epoch of that block.

    Every n-th example is in one block, so each is like the whole. Examples that are not packed are one block.

    Args:
        read: Gives the episodes in a slice of the training set, which has `size` rows.
        context_length: As for `PackedEpisodes`.
    """

    def __init__(
        self,
        read: Callable[[slice], list[Episode]],
        size: int,
        settings: Training,
        seed: int,
        context_length: Callable[[Episode], int] | None = None,
    ) -> None:
        self._read, self._settings, self._seed, self._context_length = read, settings, seed, context_length
        self._count = -(-size // settings.examples_in_memory) if settings.packed else 1
        self.first = read(slice(0, None, self._count))
        self._steps_in_turn = -(-len(self.first) // settings.batch_size)
        self._held: tuple[int, PackedEpisodes, BatchOrder] | None = None

    def batch(self, step: int) -> PackedBatch:
        turn, place = divmod(step, self._steps_in_turn)
        epoch, number = divmod(turn, self._count)
        if self._held is None or self._held[0] != number:
            self._held = None  # or two blocks would be on the device at once
            episodes = self._read(slice(number, None, self._count)) if number else self.first
            packed = PackedEpisodes(episodes, processes().device, self._context_length)
            self._held = number, packed, BatchOrder(packed.lengths, self._settings, self._seed + number)
        _, packed, order = self._held
        return PackedBatch(packed, order[epoch * order.batches_in_epoch + place % order.batches_in_epoch])
