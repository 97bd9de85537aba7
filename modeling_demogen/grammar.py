"""A synchronous grammar: rules that pair a phrase with its answer, and how often each rule fills each slot.

    X1 twice -> X1 X1        X1 after X2 -> X2 X1        the X1 -> * X1

There are no category labels. A slot's type is the rules that filled it in training, smoothed by a random walk
to the slots that share fillers with it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

END = ""  # the word after an instruction's last. A rule that has it reads a whole instruction.
COPY = 0  # the number of the rule that has no symbols, and copies words into the answer
ROOT = 0  # the number of the slot that a whole instruction fills

# How the probability that a slot keeps for fillers it has not seen is shared out.
_ONE_STEP, _TWO_STEPS, _ANY_RULE = 0.95, 0.049, 0.001
_LEAST_UNSEEN = 0.05  # that probability, however many rows have filled the slot
_REFUTED = 4  # a refuted fill's probability falls as this power of the rows that refute it

Symbol = str | int  # a word or a piece of an answer; or a slot, numbered from 0 in the phrase's order
Fill = tuple[int, int]  # a slot, and the rule in it


class Rule(NamedTuple):
    phrase: tuple[Symbol, ...]
    answer: tuple[Symbol, ...]

    @property
    def slots(self) -> int:
        return sum(isinstance(symbol, int) for symbol in self.phrase)

    @property
    def is_whole(self) -> bool:
        return END in self.phrase

    @property
    def does_nothing(self) -> bool:
        """It only lets any phrase be a whole instruction."""
        return self == ((0, END), (0,))

    def __str__(self) -> str:
        if not self.phrase:
            return "(copied)"
        return " -> ".join(
            " ".join(
                f"X{symbol + 1}" if isinstance(symbol, int) else symbol for symbol in side if symbol != END
            )
            for side in self
        )


class Node(NamedTuple):
    """A derivation: rule number `rule` reads the words from `start` to `end`, and gives `answer`."""

    rule: int
    start: int
    end: int
    answer: tuple[str, ...]
    parts: tuple["Node", ...] = ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def filled(side: Sequence[Symbol], parts: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """One side of a rule, with `parts` in its slots."""
    tokens: list[str] = []
    for symbol in side:
        tokens += parts[symbol] if isinstance(symbol, int) else (symbol,)
    return tuple(tokens)


def smoothed(counts: np.ndarray) -> np.ndarray:
    """p(rule | slot) from counts [slots, rules], by Witten-Bell interpolation with the random walk."""
    seen = counts.sum(1, keepdims=True)
    direct = counts / np.maximum(seen, 1e-9)
    neighbours = direct @ (counts / np.maximum(counts.sum(0), 1e-9)).T  # [slots, slots]
    one_step = neighbours @ direct
    overall = counts.sum(0) + 0.5
    unseen = _ONE_STEP * one_step + _TWO_STEPS * neighbours @ one_step + _ANY_RULE * overall / overall.sum()
    kinds = np.maximum((counts > 0).sum(1, keepdims=True), 1)
    kept = np.maximum(kinds / (seen + kinds), _LEAST_UNSEEN)
    return ((1 - kept) * direct + kept * unseen).astype(np.float32)


@dataclass
class Grammar:
    """Slots are numbered through all the rules in order, after `ROOT`.

    Attributes:
        counts: How often each (slot, rule) occurs in the derivations of the training rows.
        refuted: For a (slot, rule) that never does, how many training rows it would have made wrong.
        ignored: Words that mean nothing, and were left out of the rows that it was induced from.
        run_cost: In nats, of each word of a copy after its first.
    """

    rules: list[Rule]
    counts: dict[Fill, int]
    refuted: dict[Fill, int] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()
    run_cost: float = 0.0

    @property
    def has_bare_rules(self) -> bool:
        return any(
            rule.slots and all(isinstance(s, int) for s in rule.phrase + rule.answer) for rule in self.rules
        )

    @cached_property
    def first_slots(self) -> list[int]:
        """Each rule's first slot, and then the number of slots."""
        return list(accumulate((rule.slots for rule in self.rules), initial=ROOT + 1))

    @cached_property
    def table(self) -> np.ndarray:
        """`counts` as [slots, rules]."""
        table = np.zeros((self.first_slots[-1], len(self.rules)), np.float32)
        for place, count in self.counts.items():
            table[place] = count
        return table

    @cached_property
    def uses(self) -> list[int]:
        return [int(count) for count in self.table.sum(0)]

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        """[slots, rules]. The root takes the rules for a whole instruction, and no other slot does."""
        is_whole = np.array([rule.is_whole for rule in self.rules])
        is_root = np.arange(len(self.table))[:, None] == ROOT
        scores = np.log(smoothed(self.table))
        for fill, rows in self.refuted.items():
            scores[fill] -= _REFUTED * math.log1p(rows)
        return np.where(is_whole == is_root, scores, np.float32(-np.inf))

    def fills(self, tree: Node) -> list[Fill]:
        inner = (
            (slot, part.rule)
            for node in tree.walk()
            for slot, part in enumerate(node.parts, self.first_slots[node.rule])
        )
        return [(ROOT, tree.rule), *inner]

    def to_dict(self) -> dict[str, Any]:
        return {
            "rules": [rule._asdict() for rule in self.rules],
            "counts": [[*fill, count] for fill, count in sorted(self.counts.items())],
            "refuted": [[*fill, count] for fill, count in sorted(self.refuted.items())],
            "ignored": sorted(self.ignored),
            "run_cost": self.run_cost,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Grammar":
        return cls(
            [Rule(tuple(rule["phrase"]), tuple(rule["answer"])) for rule in stored["rules"]],
            {(slot, rule): count for slot, rule, count in stored["counts"]},
            {(slot, rule): count for slot, rule, count in stored["refuted"]},
            frozenset(stored["ignored"]),
            stored["run_cost"],
        )
