"""Nested operations: how an instruction comes apart, and the small programs that compute its pieces.

    reverse append a b , c   ->   reverse a b c   ->   c b a

Nothing here knows an operation or a bracket. `demogen.train.steps` finds them in the training pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from .answers import divide
from .pieces import spans_of
from .records import MAX_ACTIONS, Record

SLOT = ""  # stands for a value: a run of words that answers also have, or an operation's result
MOST_DEPTH = 200
LONGEST_RESULT = 8 * MAX_ACTIONS  # of an inner piece, which an outer one may shorten


class Slice(NamedTuple):
    argument: int
    start: int | None
    stop: int | None
    backwards: bool

    def of(self, arguments: Sequence[list[str]]) -> list[str]:
        return arguments[self.argument][self.start : self.stop][:: -1 if self.backwards else 1]

    def __str__(self) -> str:
        bounds = f"[{self.start or ''}:{self.stop or ''}]" if self.start or self.stop else ""
        return f"X{self.argument + 1}{bounds}{'[::-1]' * self.backwards}"


def run(program: Sequence[Slice], arguments: Sequence[list[str]]) -> list[str]:
    return [action for part in program for action in part.of(arguments)]


@dataclass
class Operation:
    """Words and slots, such as `append X1 , X2`.

    Attributes:
        program: The result is these slices, one after another. With None, the solver is asked.
        level, leans_right: Of two operations with a value between them, the one of the higher level takes it.
            At one level the left one does, unless it leans right.
    """

    pattern: tuple[str, ...]
    program: list[Slice] | None = None
    level: int = 0
    leans_right: bool = False

    def __str__(self) -> str:
        slots = (f"X{number}" for number in range(1, len(self.pattern) + 1))
        phrase = " ".join(word or next(slots) for word in self.pattern)
        return f"{phrase} → {'solver' if self.program is None else ' '.join(map(str, self.program))}"


class Piece(NamedTuple):
    """A stretch of an instruction: a word, a value as written, values side by side, or an operation."""

    symbol: str
    start: int
    stop: int
    operation: Operation | None = None
    parts: tuple["Piece", ...] = ()
    depth: int = 0


Ask = Callable[[str], list[str] | None]


@dataclass
class Language:
    """`words` are those that answers lack. Any other word, known or not, is part of a value."""

    operations: list[Operation] = field(default_factory=list)
    words: frozenset[str] = frozenset()
    separator: str = " "

    def scan(self, instruction: str) -> list[Piece]:
        found = []
        for is_word, group in groupby(
            spans_of(instruction), lambda at: instruction[slice(*at)] in self.words
        ):
            spans = list(group)
            if is_word:
                found += [Piece(instruction[start:stop], start, stop) for start, stop in spans]
            else:
                found.append(Piece(SLOT, spans[0][0], spans[-1][1]))
        return found

    def reduce(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Shift and reduce, the longest pattern first. What is left of a whole instruction is one value."""
        stack: list[Piece] = []
        for piece, following in zip(pieces, [*(one.symbol for one in pieces[1:]), None], strict=False):
            stack.append(piece)
            while True:
                if len(stack) > 1 and stack[-2].symbol == stack[-1].symbol == SLOT:
                    operation, size = None, 2
                elif operation := self._match(stack, following):
                    size = len(operation.pattern)
                else:
                    break
                parts = tuple(one for one in stack[-size:] if one.symbol == SLOT)
                depth = 1 + max(part.depth for part in parts)
                stack[-size:] = [Piece(SLOT, stack[-size].start, stack[-1].stop, operation, parts, depth)]
        return stack

    def parse(self, instruction: str) -> Piece | None:
        left = self.reduce(self.scan(instruction)) if self.operations else []
        return left[0] if len(left) == 1 and 0 < left[0].depth <= MOST_DEPTH else None

    def derive(self, instruction: str, piece: Piece, ask: Ask = lambda question: None) -> Record | None:
        """The piece's derivation, or None if `ask` lacks an answer that no program gives.

        A node's `step` is its instruction with its parts' answers in their places.
        """
        text = instruction[piece.start : piece.stop]
        if not piece.parts:
            return {
                "instruction": text,
                "actions": divide(text, self.separator),
                "rule": "value",
                "parts": [],
            }
        derived = [self.derive(instruction, part, ask) for part in piece.parts]
        if len(parts := [part for part in derived if part]) < len(derived):
            return None
        arguments, operation = [part["actions"] for part in parts], piece.operation
        step = self.with_answers(instruction, piece, arguments)
        actions: list[str] | None
        if operation is None:
            actions = list(chain(*arguments))
        else:
            actions = ask(step) if operation.program is None else run(operation.program, arguments)
        if actions is None or len(actions) > LONGEST_RESULT:
            return None
        rule = str(operation or "X1 X2 → X1 X2")
        return {"instruction": text, "actions": actions, "rule": rule, "step": step, "parts": parts}

    def answer(self, instruction: str) -> list[str] | None:
        """By the programs alone."""
        piece = self.parse(instruction)
        tree = self.derive(instruction, piece) if piece else None
        return tree["actions"] if tree else None

    def with_answers(self, instruction: str, piece: Piece, arguments: Sequence[list[str]]) -> str:
        text, start = "", piece.start
        for part, actions in zip(piece.parts, arguments, strict=True):
            text, start = text + instruction[start : part.start] + self.separator.join(actions), part.stop
        return text + instruction[start : piece.stop]

    def _match(self, stack: Sequence[Piece], following: str | None) -> Operation | None:
        for operation in self._ending_with.get(stack[-1].symbol, ()):
            pattern = operation.pattern
            if tuple(one.symbol for one in stack[-len(pattern) :]) == pattern:
                rival = self._after_a_value.get(following) if pattern[-1] == SLOT else None
                return None if rival and self.gives_way(operation, rival) else operation
        return None

    def gives_way(self, left: Operation, right: Operation) -> bool:
        """Whether the value between two operations goes to the one on the right."""
        return right.level + left.leans_right > left.level

    @cached_property
    def _ending_with(self) -> dict[str, list[Operation]]:
        found: dict[str, list[Operation]] = {}
        for operation in sorted(self.operations, key=lambda one: -len(one.pattern)):
            found.setdefault(operation.pattern[-1], []).append(operation)
        return found

    @cached_property
    def _after_a_value(self) -> dict[str | None, Operation]:
        return {one.pattern[1]: one for one in self.operations if one.pattern[0] == SLOT}
