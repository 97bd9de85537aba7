"""An induced grammar as a proposer and a composer. A query's pieces, with their answers, are its supports."""

import json
import math
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .grammar import Node
from .grammar_committee import Committee, Reading
from .grammar_sampler import sampled
from .parts import Composer, Draft, Proposer, Query, Solver, Vote
from .pieces import Pieces, spans_of, words_of
from .records import InputError, Record

GRAMMAR_FILE = "grammar.json"
FORMAT = 1
MOST_SUPPORTS, MOST_VOTES = 16, 3
LEAST_SHARE = 0.1  # of a reading that votes though it is not the first

_FACTS = ("held_out_accuracy", "rare_entries", "longest", "aside")


class _Answer(NamedTuple):
    derivation: Record
    error_rate: float


class GrammarPart(Proposer, Composer):
    """With no grammars, it has stepped aside: it gives no support, vote or sample.

    Attributes:
        held_out_accuracy: On `dev` and the hard rows, before it took those in.
        rare_entries: How many of its rules and words may give a training row away.
        longest: Training's longest instruction, in words.
        aside: Why it stepped aside, if it did.
    """

    trained_by = "demogen.train.grammar.fitting:fit"
    label = "grammar"

    def __init__(self) -> None:
        self.committee, self.pieces = Committee(), Pieces()
        self.held_out_accuracy, self.rare_entries, self.longest = 0.0, 0, 0
        self.aside: str | None = None

    @property
    def priors(self) -> list[str]:  # type: ignore[override]
        return (
            ["synchronous grammar", "whole bracketed parts", "few idle rules", "copied words"]
            if self.committee.grammars
            else []
        )

    def finish(self, workshop: Any) -> None:
        pkgutil.resolve_name("demogen.train.grammar.fitting:finish")(self, workshop)

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        return [_supports(answers[0]) if (answers := self._answers(query)) else [] for query in queries]

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        """The derivation composes its own pieces, and reads no other support."""
        return [
            [
                Vote(derivation["actions"], -math.log(error_rate), {"derivation": derivation})
                for derivation, error_rate in self._answers(query)
            ]
            for query in queries
        ]

    def sample(self, count: int, seed: int) -> list[Record]:
        pairs = (
            (" ".join(words), answer) for words, answer in sampled(self.committee, count, seed, self.longest)
        )
        return [{"instruction": text, "actions": self.pieces.join(answer, text)} for text, answer in pairs]

    def held_rows(self) -> int:
        return self.rare_entries

    def save(self, folder: Path) -> None:
        stored = {"format": FORMAT, **{name: getattr(self, name) for name in _FACTS}}
        stored |= {"pieces": self.pieces.to_dict(), **self.committee.to_dict()}
        (folder / GRAMMAR_FILE).write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")

    def load(self, folder: Path) -> None:
        path = folder / GRAMMAR_FILE
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise InputError(f"{path} is in format {stored['format']!r}; upgrade DemoGen to read it")
            self.committee, self.pieces = Committee.from_dict(stored), Pieces.from_dict(stored["pieces"])
            vars(self).update({name: stored[name] for name in _FACTS})
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None

    def _answers(self, query: Query) -> list[_Answer]:
        """Best first. `propose` and `compose` share them."""
        key = (self, query["instruction"])
        if key not in query.memo:
            committee, instruction = self.committee, query["instruction"]
            words = committee.spelled(words_of(instruction)) if committee.grammars else []
            readings = committee.read(words)[:MOST_VOTES] if words else []
            error_rate = committee.error_rate(words, readings[0]) if readings else 1
            query.memo[key] = [
                _Answer(
                    self._derivation(instruction, reading, reading.tree),
                    1 - (1 - error_rate) * reading.share / readings[0].share,
                )
                for rank, reading in enumerate(readings)
                if not rank or reading.share >= LEAST_SHARE
            ]
        return query.memo[key]

    def _derivation(self, instruction: str, reading: Reading, node: Node) -> Record:
        spans, rule = spans_of(instruction), reading.grammar.rules[node.rule]
        parts = [self._derivation(instruction, reading, part) for part in node.parts]
        text = instruction if rule.is_whole else instruction[spans[node.start][0] : spans[node.end - 1][1]]
        if rule.does_nothing:
            return parts[0] | {"instruction": text}
        actions = self.pieces.join(node.answer, instruction)
        return {"instruction": text, "actions": actions, "rule": str(rule), "parts": parts}


def _supports(answer: _Answer) -> list[Record]:
    """The pieces level by level, so the largest come first."""
    nodes, confidence = [answer.derivation], round(1 - answer.error_rate, 4)
    for node in nodes:
        nodes += node["parts"]
    pieces = {node["instruction"]: node["actions"] for node in nodes[1:]}
    pieces.pop(answer.derivation["instruction"].strip(), None)
    return [
        {"instruction": text, "actions": actions, "score": confidence, "confidence": confidence}
        for text, actions in list(pieces.items())[:MOST_SUPPORTS]
    ]
