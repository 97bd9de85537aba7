"""Made-up squares: random passages under kinds of change that a task's own squares may lack.

They are written in the symbols 0, 1, 2 and so on, and know nothing of any task.
"""

from collections.abc import Callable

import numpy as np

Passage = list[int]
Corners = tuple[Passage, Passage, Passage, Passage]  # the answer, the two near corners and the far one

MOST_SYMBOLS = 8
SHARED_SHARE = 0.5  # of squares whose corners share a start; and, separately, an end


class Dice:
    def __init__(self, symbols: int, random: np.random.Generator) -> None:
        self.symbols, self.random = symbols, random

    def number(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def symbol(self) -> int:
        return self.number(0, self.symbols - 1)

    def passage(self, fewest: int, most: int, usual_run: float = 1.4) -> Passage:
        """So many runs."""
        runs = self.number(fewest, most)
        lengths = self.random.geometric(1 / usual_run, runs)
        return np.repeat(self.random.integers(self.symbols, size=runs), lengths).tolist()

    def around(self, symbol: int) -> Passage:
        """A passage that has `symbol`, perhaps in a part that repeats."""
        part = [*self.passage(0, 1), symbol, *self.passage(0, 1)]
        return part * self.number(1, 4) if self.random.random() < 0.6 else [*part, *self.passage(0, 2)]

    def shared(self) -> Passage:
        return self.passage(1, 2) * self.number(1, 4) if self.random.random() < SHARED_SHARE else []


def _substituted(dice: Dice) -> Corners:
    """One change turns a symbol into a short passage. The other is any change at all."""
    old = dice.symbol()
    new = dice.passage(0, 1) + [old] * dice.number(0, 1) + dice.passage(0, 1)
    far, other = dice.around(old), dice.around(old)

    def changed(passage: Passage) -> Passage:
        return [each for symbol in passage for each in (new if symbol == old else [symbol])]

    return changed(other), changed(far), other, far


def _wrapped(dice: Dice) -> Corners:
    """One change puts the same passages around most symbols. The other swaps the ending."""
    around = [dice.passage(1, 2, usual_run=2), dice.passage(0, 1) * dice.number(0, 1)]
    before, after = around[:: dice.random.choice([1, -1])]
    start, spared = dice.passage(1, 3, usual_run=2), dice.symbol()
    spared = -1 if spared == start[-1] else spared
    far, other = (start + [dice.symbol()] * max(0, dice.number(-1, 6)) for _ in range(2))

    def changed(passage: Passage) -> Passage:
        wraps = [[symbol] if symbol == spared in start else [*before, symbol, *after] for symbol in passage]
        return [symbol for wrap in wraps for symbol in wrap]

    return changed(other), changed(far), other, far


def _apart(dice: Dice) -> Corners:
    """The two changes are to different parts."""
    start, new_start, end, new_end = (dice.passage(0, 3) * dice.number(1, 2) for _ in range(4))
    middle = dice.passage(0, 3)
    return (
        new_start + middle + new_end,
        new_start + middle + end,
        start + middle + new_end,
        start + middle + end,
    )


def _repeated(dice: Dice) -> Corners:
    """One change is to a part, and the other to how often it comes."""
    part, new_part = dice.passage(1, 3), dice.passage(1, 3)
    times, new_times = dice.random.choice([1, 2, 3, 4], 2, replace=False).tolist()
    return new_part * new_times, new_part * times, part * new_times, part * times


KINDS: list[Callable[[Dice], Corners]] = [*[_substituted, _wrapped] * 2, _apart, _repeated]


def made_up_squares(count: int, symbols: int, random: np.random.Generator) -> list[list[Passage]]:
    """`count` squares of one kind, so that their lengths are alike, in at most `symbols` symbols."""
    kind, squares = KINDS[random.integers(len(KINDS))], []
    for _ in range(count):
        dice = Dice(min(symbols, int(random.integers(MOST_SYMBOLS // 2, MOST_SYMBOLS + 1))), random)
        start, end = ([], []) if kind is _wrapped else (dice.shared(), dice.shared())
        squares.append([start + corner + end for corner in kind(dice)])
    return squares
