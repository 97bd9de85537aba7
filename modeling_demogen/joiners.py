"""Taking an instruction apart into its goals, at the words that training showed to join them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from .pieces import spans_of
from .records import fold

Words = tuple[str, ...]

_FULL_STOPS = ".\N{IDEOGRAPHIC FULL STOP}"


def divide(instruction: str) -> tuple[Words, Sequence[tuple[int, int]]]:
    """The words and marks, in lower case and without a final full stop, and where each stands."""
    spans = spans_of(instruction.rstrip().rstrip(_FULL_STOPS))
    return tuple(fold(instruction[start:stop]) for start, stop in spans), spans


class Joiner(NamedTuple):
    """The words before, between and after two goals. If it `reverses`, the second is carried out first."""

    before: Words
    between: Words
    after: Words
    reverses: bool = False

    @property
    def words(self) -> Words:
        return (*self.before, *self.between, *self.after)

    def __str__(self) -> str:
        phrase = " ".join([*self.before, "X1", *self.between, "X2", *self.after])
        return f"{phrase} → {'X2 X1' if self.reverses else 'X1 X2'}"


class Plan(NamedTuple):
    """One goal, or two plans as they are written, with their joiner."""

    instruction: str
    joiner: Joiner | None = None
    parts: tuple["Plan", ...] = ()

    def in_order(self) -> tuple["Plan", ...]:
        return self.parts[::-1] if self.joiner and self.joiner.reverses else self.parts

    def goals(self) -> list[str]:
        """In the order in which they are carried out."""
        return [goal for part in self.in_order() for goal in part.goals()] or [self.instruction]

    def joiners(self) -> Iterator[Joiner]:
        if self.joiner:
            yield self.joiner
        for part in self.parts:
            yield from part.joiners()


class Joining(NamedTuple):
    """How a language joins goals.

    Attributes:
        joiners: The one that binds most loosely comes first.
        first_words: Those with which a goal can begin. So an "and" inside a description divides nothing.
        links: The joiners' words with which no goal ends.
    """

    joiners: Sequence[Joiner] = ()
    first_words: Sequence[str] = ()
    links: Sequence[str] = ()

    def plan(self, instruction: str) -> Plan:
        words, spans = divide(instruction)

        def text(start: int, stop: int) -> str:
            return instruction[spans[start][0] : spans[stop - 1][1]]

        @cache
        def read(start: int, stop: int) -> Plan | None:
            for joiner in self.joiners:
                first, last, size = start + len(joiner.before), stop - len(joiner.after), len(joiner.between)
                if words[start:first] != joiner.before or words[last:stop] != joiner.after:
                    continue
                for cut in range(first + 1, last - size):
                    is_here = words[cut : cut + size] == joiner.between
                    if is_here and (left := read(first, cut)) and (right := read(cut + size, last)):
                        return Plan(text(start, stop), joiner, (left, right))
            is_goal = words[start] in self.first_words and words[stop - 1] not in self.links
            return Plan(text(start, stop)) if is_goal else None

        found = read(0, len(words)) if words else None
        return found._replace(instruction=instruction) if found else Plan(instruction)
