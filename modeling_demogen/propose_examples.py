"""Real training pairs that between them show each part of a query, and each part of its draft."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .parts import STATE_FILE, Draft, Proposer, Query, Solver
from .pieces import words_of
from .records import InputError, Record, fold, list_entities
from .state_text import state_text

FORMAT = 1
MOST_ROWS = 4096
MOST_BYTES = 4 << 20  # of those rows as JSON, since a state can be long
SUPPORTS = 8
SHOWN_ALREADY = 0.5  # what is left of a part's weight each time that a chosen pair shows it

Phrase = tuple[str, ...]


def parts_of(instruction: str, actions: Sequence[str]) -> set[Phrase]:
    """Runs of up to two words of the instruction, and up to three of the answer. Marks are passed over."""
    parts = set()
    for side, text, longest in (("instruction", instruction, 2), ("answer", " ".join(actions), 3)):
        words = ["^", *(word for word in words_of(text.lower()) if any(map(str.isalnum, word))), "$"]
        for size in range(1, longest + 1):
            parts |= {(side, *words[start : start + size]) for start in range(len(words) - size + 1)}
    return parts


def query_key(row: Record) -> tuple[str, str]:
    """Equal for two rows that ask the same in the same state."""
    return fold(row["instruction"]), state_text(row.get("state"))


class Cover:
    """Chooses among pairs. A part weighs more the fewer of them have it."""

    def __init__(self, pairs: Sequence[Record]) -> None:
        having = defaultdict(list)
        for number, pair in enumerate(pairs):
            for part in sorted(parts_of(pair["instruction"], pair["actions"])):
                having[part].append(number)
        self._having = {part: np.array(numbers) for part, numbers in having.items()}
        self._weights = {part: np.log(1 + len(pairs) / len(numbers)) for part, numbers in having.items()}
        self._sizes = np.zeros(len(pairs))
        for part, numbers in self._having.items():
            self._sizes[numbers] += self._weights[part]

    def choose(
        self, instruction: str, actions: Sequence[str], count: int, barred: Iterable[int] = ()
    ) -> list[tuple[int, float]]:
        """Up to `count` pairs' numbers, greedily, each with a cosine between it and what is still to show."""
        parts = sorted(self._having.keys() & parts_of(instruction, actions))
        shows = np.zeros((len(self._sizes), len(parts)))
        for column, part in enumerate(parts):
            shows[self._having[part], column] = 1
        shows[list(barred)] = 0
        wanted = np.array([self._weights[part] for part in parts])
        norms, chosen = np.sqrt(self._sizes * wanted.sum()), list[tuple[int, float]]()
        while len(chosen) < count and shows.any():
            scores = shows @ wanted / norms
            best = int(scores.argmax())
            chosen.append((best, round(float(scores[best]), 4)))
            wanted = wanted * SHOWN_ALREADY ** shows[best]
            shows[best] = 0
        return chosen


class ExamplesProposer(Proposer):
    """It keeps some of training's `rows` whole, so a public push of it needs consent."""

    always = False

    def __init__(self) -> None:
        self.rows: list[Record] = []

    def fit(self, workshop: Any) -> None:
        self._keep(workshop.trial.rest, workshop.seed)

    def finish(self, workshop: Any) -> None:
        self._keep(workshop.train, workshop.seed)

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        cover, numbers = self._index
        return [
            [
                self.rows[number] | {"actions": list(self.rows[number]["actions"]), "score": score}
                for number, score in cover.choose(
                    query["instruction"], draft.actions, SUPPORTS, numbers.get(query_key(query), ())
                )
            ]
            for query, draft in zip(queries, drafts, strict=True)
        ]

    def held_rows(self) -> int:
        return len(self.rows)

    def save(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, "rows": self.rows}, ensure_ascii=False, separators=(",", ":"))
        (folder / STATE_FILE).write_text(text, encoding="utf-8")

    def load(self, folder: Path) -> None:
        state = json.loads((folder / STATE_FILE).read_bytes())
        if state["format"] > FORMAT:
            raise InputError("its examples were written by a later release; upgrade demogen")
        self._take(state["rows"])

    @cached_property
    def _index(self) -> tuple[Cover, dict[tuple[str, str], list[int]]]:
        return Cover(self.rows), {query_key(row): [number] for number, row in enumerate(self.rows)}

    def _take(self, rows: list[Record]) -> None:
        self.rows = rows
        vars(self).pop("_index", None)

    def _keep(self, rows: Sequence[Record], seed: int) -> None:
        """In random order, but first those that show a way to answer which no earlier one does."""
        usable = [row for row in rows if row.get("image") is None or row.get("state") is not None]
        drawn = random.Random(seed).sample(usable, min(len(usable), 16 * MOST_ROWS))
        shown, first, others = set[Phrase](), list[Record](), list[Record]()
        for row in {query_key(row): row for row in drawn}.values():
            # Copied words are left out, or each new name would make a row look new.
            asked = set(words_of(row["instruction"].lower()))
            parts = parts_of(
                "", [word for word in words_of(" ".join(row["actions"]).lower()) if word not in asked]
            )
            (others if parts <= shown else first).append(row)
            shown |= parts
        kept, size = [], 0
        for row in (first + others)[:MOST_ROWS]:
            pair = {"instruction": row["instruction"], "actions": list(row["actions"])}
            if row.get("state") is not None:
                entities = list_entities(row["state"])
                pair["state"] = [{k: v for k, v in entity.items() if v is not None} for entity in entities]
            if (size := size + len(json.dumps(pair))) <= MOST_BYTES:
                kept.append(pair)
        self._take(kept)
