"""Learn which of two operations takes the value between them, as in `a + b * c`."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product

from modeling_demogen.operations import Language, Operation
from modeling_demogen.records import Record

Pair = tuple[tuple[str, ...], tuple[str, ...]]  # the patterns on the left and on the right

ROWS = 400
MOST_READINGS = 16  # of a row that is used
LEVELS = 5
RESTARTS = 30


@dataclass
class _Trying(Language):
    """Decides each pair as it is told, and notes those of which it was told nothing."""

    told: dict[Pair, bool] = field(default_factory=dict)
    untold: list[Pair] = field(default_factory=list)

    def gives_way(self, left: Operation, right: Operation) -> bool:
        if (pair := (left.pattern, right.pattern)) not in self.told:
            self.untold.append(pair)
        return self.told.get(pair, False)

    def readings(self, instruction: str, told: dict[Pair, bool]) -> Iterator[tuple[dict[Pair, bool], object]]:
        self.told, self.untold = told, []
        answer = self.answer(instruction)
        if not self.untold:
            yield told, answer
            return
        pair = self.untold[0]
        for way in (False, True):
            yield from self.readings(instruction, told | {pair: way})


def find_levels(language: Language, rows: Sequence[Record]) -> bool:
    """Set the levels that agree with most of `rows`, shallowest first, and say whether they changed.

    Levels also settle the pairs that no row has.
    """
    shown, rng = _shown(language, rows[:ROWS]), random.Random(0)
    named = {one.pattern: one for one in language.operations}
    involved = [one for one in language.operations if any(one.pattern in pair for pair, _ in shown)]
    options = list(product(range(LEVELS), (False, True)))

    def disagreement() -> int:
        return sum(n for ((a, b), way), n in shown.items() if language.gives_way(named[a], named[b]) != way)

    def current() -> list[tuple[int, bool]]:
        return [(one.level, one.leans_right) for one in involved]

    first = best = current()
    least = disagreement()
    for _ in range(RESTARTS):
        if not least:
            break
        for one in involved:
            one.level, one.leans_right = rng.randrange(LEVELS), False
        for one in involved * 3:
            counts = {(one.level, one.leans_right): disagreement()}  # a tie stays as it is
            for option in options:
                one.level, one.leans_right = option
                counts[option] = disagreement()
            one.level, one.leans_right = min(counts, key=counts.__getitem__)
        if (found := disagreement()) < least:
            best, least = current(), found
    for one, (level, leans_right) in zip(involved, best, strict=True):
        one.level, one.leans_right = level, leans_right
    return best != first


def _shown(language: Language, rows: Sequence[Record]) -> Counter[tuple[Pair, bool]]:
    """The decisions on which all of a row's right readings agree."""
    trying = _Trying(language.operations, language.words, language.separator)
    shown: Counter[tuple[Pair, bool]] = Counter()
    for row in rows:
        readings = list(islice(trying.readings(row["instruction"], {}), MOST_READINGS + 1))
        right = [told.items() for told, answer in readings if answer == row["actions"]]
        if right and len(readings) <= MOST_READINGS:
            shown.update(one for one in right[0] if all(one in other for other in right))
    return shown
