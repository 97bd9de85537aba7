"""The text recipe's analogies: familiar instructions that differ from the query in a word or two."""

import json
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from .edits import is_within_reach, propose_squares, scored_corners
from .familiarity import Familiarity, Words
from .grounding import Grounding
from .held_text import RARE
from .parts import STATE_FILE, Draft, Proposer, Query, Solver, solved_support
from .records import InputError, Record, list_entities
from .scenes import scene_of
from .vote import UNLIKE_TRAINING

FORMAT_VERSION = 1
OTHER = 1  # the id of every word that is too rare to be kept, or new. The others count on from it.


class EditProposer(Proposer):
    """It also says which queries are familiar, and checks a state against its instruction.

    Attributes:
        spellings: Each kept word, as training usually wrote it.
        answers: Training's own, for the instructions that `familiarity` keeps whole.
    """

    trained_by = "demogen.train.edits:fit_edits"
    priors = ("familiarity", "squares")

    def __init__(self) -> None:
        self.familiarity, self.grounding = Familiarity({}), Grounding()
        self.answers: dict[str, list[str]] = {}
        self.set_spellings([])

    def set_spellings(self, spellings: list[str]) -> None:
        self.spellings = spellings
        self._ids = {_plain(word): number for number, word in enumerate(spellings, OTHER + 1)}

    def encode(self, instruction: str) -> Words:
        return tuple(self._ids.get(_plain(word), OTHER) for word in split_words(instruction))

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        for query, draft in zip(queries, drafts, strict=True):
            words = self.encode(query["instruction"])
            draft.familiar = not self.familiarity.gaps(words)
            if not is_within_reach(words, self.familiarity):
                draft.warnings.append(UNLIKE_TRAINING)
            grounded = self.grounding.judge(scene_of(query))
            draft.warnings += grounded.warnings
            draft.refusal = draft.refusal or grounded.refusal
            if grounded.referent is not None:
                draft.referent = dict(list_entities(query["state"])[grounded.referent])

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        corners = [self._corners(query) for query in queries]
        asked = [query.asking(text) for query, found in zip(queries, corners, strict=True) for text in found]
        # The solver need not have learned an example that it saw once. Training has its answer.
        known = (self.answers.get(answer_key(query["instruction"])) for query in asked)
        answers = [
            own if given is None else Draft(given)
            for given, own in zip(known, solver.solve(asked), strict=True)
        ]
        solved = zip(asked, answers, strict=True)
        return [
            [
                solved_support(query, answer, found[query["instruction"]])
                for query, answer in islice(solved, len(found))
                if answer.finished
            ]
            for found in corners
        ]

    def _corners(self, query: Query) -> dict[str, float]:
        """In the query's own spelling. An edit may not add or drop a word that is not kept."""
        written, words = split_words(query["instruction"]), self.encode(query["instruction"])
        own = dict(zip(words, written, strict=True))
        others = [text for word, text in zip(words, written, strict=True) if word == OTHER]
        random = np.random.default_rng([query.seed % 2**64, zlib.crc32(repr(words).encode())])
        proposals = [
            one
            for one in propose_squares(words, self.familiarity, random)
            if all(corner.count(OTHER) == len(others) for corner in one.corners)
        ]

        def spelt(corner: Words) -> str:
            rest = iter(others)
            return " ".join(
                next(rest) if word == OTHER else own.get(word) or self.spellings[word - OTHER - 1]
                for word in corner
            )

        return {spelt(corner): score for corner, score in scored_corners(proposals).items()}

    def held_rows(self) -> int:
        rare = sum(count < RARE for count in self.familiarity.phrases.values())
        return len(self.familiarity.exemplars) + rare

    def save(self, folder: Path) -> None:
        state = {"format_version": FORMAT_VERSION, "spellings": self.spellings, "answers": self.answers}
        state |= {"familiarity": self.familiarity.to_dict(), "grounding": self.grounding.to_dict()}
        text = json.dumps(state, ensure_ascii=False, separators=(",", ":"))
        (folder / STATE_FILE).write_text(text, encoding="utf-8")

    def load(self, folder: Path) -> None:
        state = json.loads((folder / STATE_FILE).read_bytes())
        if state["format_version"] != FORMAT_VERSION:
            raise InputError("its edits are not in a format that this release reads; upgrade demogen")
        self.set_spellings(state["spellings"])
        self.answers, self.grounding = state["answers"], Grounding.from_dict(state["grounding"])
        self.familiarity = Familiarity.from_dict(state["familiarity"])


def split_words(instruction: str) -> list[str]:
    """At spaces, so that a time or an address stays whole. A closing mark is no part of the last word."""
    *words, last = instruction.split()
    return [*words, last.rstrip(".!?") or last]


def answer_key(instruction: str) -> str:
    return " ".join(split_words(instruction))


def _plain(word: str) -> str:
    return word.casefold()
