"""Random draws one at a time, where numpy's would cost ten times as much."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Dice(random.Random):
    def pick(self, options: Sequence[T]) -> T:
        # Faster than `choice`, and `random` is the one method whose series no Python release may change.
        return options[int(self.random() * len(options))]
