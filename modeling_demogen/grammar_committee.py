"""Several grammars that read one instruction, rank each other's answers, and say how far to trust the first.

Induction is greedy, so grammars from the same rows differ. Where they agree they are mostly right.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .grammar import COPY, END, Grammar, Node
from .grammar_parser import Parser

# In nats, for one word.
SKIP_FILLER = 3.0
_COPY_UNKNOWN, _COPY_NAME, _COPY_OTHER = 1.0, 5.0, 16.0

_OTHER, _EDGE = "<other>", "<edge>"  # no word or piece is spelled like these
LEAST_ALIGNED = 0.002

PLAIN_MERITS = (0.3, 1.0, 0.0, 0.0, 0.0, 0.0)  # the weights of `Reading.merits` where there is no `Critic`
_PLAIN_FIELDS = ("skip_costs", "capitals", "merit_weights", "doubt_weights")

Pieces = tuple[str, ...]
Alignment = dict[str, dict[str, float]]  # IBM Model 1: p(target | source) as [target][source]. `END` is null.


def is_mark(piece: str) -> bool:
    return len(piece) == 1 and not piece.isalnum()


@dataclass
class Critic:
    """Judges what a slot cannot see: the whole answer, and its fit with the words. It may be empty.

    Attributes:
        runs: Those of one to three pieces that training's answers have, with their marks and without.
    """

    runs: set[Pieces] = field(default_factory=set)
    to_pieces: Alignment = field(default_factory=dict)
    to_words: Alignment = field(default_factory=dict)

    def runs_of(self, answer: Iterable[str]) -> list[Pieces]:
        marked = [_EDGE, *(piece if (piece,) in self.runs else _OTHER for piece in answer), _EDGE]
        plain = [piece for piece in marked if not is_mark(piece)]
        return [
            tuple(pieces[start : start + size])
            for pieces, size in ((marked, 2), (marked, 3), (plain, 2))
            for start in range(len(pieces) - size + 1)
        ]

    def novelty(self, answer: Iterable[str]) -> int:
        return sum(run not in self.runs for run in self.runs_of(answer)) if self.runs else 0

    def admits(self, part: Iterable[str]) -> bool:
        """Whether a part of an answer has only neighbours that training's answers have."""
        pairs = pairwise(piece if (piece,) in self.runs else _OTHER for piece in part)
        return not self.runs or all(pair in self.runs for pair in pairs)

    def faults(self, words: Sequence[str], answer: Pieces) -> tuple[float, float, float]:
        """New runs, pieces that no word accounts for, and words that no piece accounts for."""
        return (
            self.novelty(answer),
            _surprise(self.to_pieces, answer, words),
            _surprise(self.to_words, words, answer),
        )


def _surprise(table: Alignment, targets: Iterable[str], sources: Iterable[str]) -> float:
    """How much less likely the targets are from these sources than from those that suit them best."""
    present = {*sources, END}
    rows = (table[target] for target in targets if target in table)
    return sum(
        math.log(max(row.values()) / max(row.get(source, LEAST_ALIGNED) for source in present))
        for row in rows
    )


class Reading(NamedTuple):
    """One answer, with its likeliest derivation.

    Attributes:
        merits: What ranks it: its log probability less the best's, the log of its share of the grammars'
            votes, its length, and `Critic.faults`.
        share: Its probability among the answers, by those merits.
    """

    grammar: Grammar
    tree: Node
    merits: tuple[float, ...]
    share: float = 1.0


@dataclass
class Committee:
    """The best grammar comes first.

    Attributes:
        skip_costs: Of each word that the rules have, and under `END` of any other. A word that means
            nothing costs `SKIP_FILLER`.
        capitals: 1 if answers repeat a word with its capitals, -1 if they lower them, 0 if no row tells.
        doubt_weights: Of `doubts`, in a logistic regression.
    """

    grammars: list[Grammar] = field(default_factory=list)
    skip_costs: dict[str, float] = field(default_factory=dict)
    capitals: int = 0
    critic: Critic = field(default_factory=Critic)
    merit_weights: Sequence[float] = PLAIN_MERITS
    doubt_weights: Sequence[float] = ()

    @cached_property
    def _parsers(self) -> list[Parser]:
        return [Parser(grammar) for grammar in self.grammars]

    @cached_property
    def _names(self) -> set[str]:
        """The known words that answers repeat."""
        copies = (rule for grammar in self.grammars for rule in grammar.rules if rule.phrase == rule.answer)
        return {word for rule in copies for word in rule.phrase if isinstance(word, str)}

    def spelled(self, words: Iterable[str]) -> list[str]:
        """As the rules have them. If answers keep capitals, a new "Rose" is not the known "rose"."""
        known, names = self.skip_costs, self._names if self.capitals > 0 else ()
        return [
            word.lower()
            if self.capitals < 0
            or (word not in known and word.lower() in known and word.lower() not in names)
            else word
            for word in words
        ]

    def _skip_cost(self, word: str) -> float:
        return self.skip_costs[word if word in self.skip_costs else END]

    def copy_costs(self, words: Sequence[str]) -> list[float]:
        known = self.skip_costs
        return [
            _COPY_NAME if w in self._names else _COPY_OTHER if w in known else _COPY_UNKNOWN for w in words
        ]

    def read(self, words: Sequence[str], most: int = 12) -> list[Reading]:
        """The answers of each grammar's `most` likeliest derivations, best first. `words` are `spelled`."""
        best: dict[Pieces, tuple[float, Grammar, Node]] = {}
        votes: dict[Pieces, float] = defaultdict(float)
        costs = [self._skip_cost(word) for word in words], self.copy_costs(words)
        for parser in self._parsers:
            scores: dict[Pieces, float] = {}
            for score, tree in parser.parse(words, *costs, most):
                scores.setdefault(tree.answer, score)
                if tree.answer not in best or score > best[tree.answer][0]:
                    best[tree.answer] = score, parser.grammar, tree
            for answer, share in zip(scores, _softmax(list(scores.values())), strict=True):
                votes[answer] += share / len(self.grammars)
        top = max((score for score, *_ in best.values()), default=0)
        readings = []
        for answer, (score, grammar, tree) in best.items():
            merits = (
                score - top,
                math.log(votes[answer] + 0.01),
                len(answer),
                *self.critic.faults(words, answer),
            )
            readings.append(Reading(grammar, tree, merits))
        return self.ranked(readings)

    def ranked(self, readings: Sequence[Reading]) -> list[Reading]:
        shares = _softmax([np.dot(reading.merits, self.merit_weights) for reading in readings])
        shared = (reading._replace(share=share) for reading, share in zip(readings, shares, strict=True))
        return sorted(shared, key=lambda reading: -reading.share)

    def doubts(self, words: Sequence[str], reading: Reading) -> list[float]:
        """What predicts that `reading` is wrong, after a constant. Each is 0 for a faultless reading."""
        grammar, tree = reading.grammar, reading.tree
        phrases = (
            node.answer if node.rule == COPY else grammar.rules[node.rule].phrase for node in tree.walk()
        )
        skipped = Counter[Any](words) - Counter(word for phrase in phrases for word in phrase)
        lost = sum(min(self._skip_cost(w) / SKIP_FILLER - 1, 2) for w in skipped.elements())
        least_likely = min(float(grammar.log_probabilities[fill]) for fill in grammar.fills(tree))
        _, votes, _, novelty, *unexplained = reading.merits
        return [
            1,
            1 - reading.share,
            max(1 - math.exp(votes), 0),
            min(lost, 3),
            min(max(-least_likely - 11, 0) / 3, 3),
            math.log1p(novelty),
            math.log1p(sum(unexplained)),
        ]

    def error_rate(self, words: Sequence[str], reading: Reading) -> float:
        """How often such a reading was wrong on the held-out rows."""
        return 1 / (1 + math.exp(-float(np.dot(self.doubts(words, reading), self.doubt_weights))))

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "critic": vars(self.critic) | {"runs": sorted(self.critic.runs)},
            "grammars": [grammar.to_dict() for grammar in self.grammars],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Committee":
        return cls(
            grammars=[Grammar.from_dict(grammar) for grammar in stored["grammars"]],
            critic=Critic(**stored["critic"] | {"runs": set(map(tuple, stored["critic"]["runs"]))}),
            **{name: stored[name] for name in _PLAIN_FIELDS},
        )


def _softmax(scores: Sequence[float]) -> list[float]:
    top = max(scores, default=0)
    powers = [math.exp(score - top) for score in scores]
    total = sum(powers)
    return [power / total for power in powers]
