"""Nested operations, step by step: the innermost piece is answered, and its answer is put in its place."""

import json
import pkgutil
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from math import prod
from pathlib import Path
from typing import Any

from .operations import SLOT, Language, Operation, Slice
from .parts import DRAFT_WEIGHT, STATE_FILE, Composer, Draft, Proposer, Query, Solver, Vote
from .records import MAX_ACTIONS, InputError, Record

FORMAT_VERSION = 1
PLAIN_FIELDS = ("values", "weight", "lessons", "held_out_accuracy")
SAMPLED_OPERATIONS = 12  # in a sampled instruction, at most
SAMPLED_VALUE = 5  # actions in one of its values
SAMPLED_ANSWER = 64


class Steps(Proposer, Composer):
    """Its supports are the steps, innermost first. It has no operations, and no vote, on other kinds of data.

    Attributes:
        values: Some of the actions that training's values have, to sample with.
        weight: Minus the log of the programs' error rate on held-out rows.
        lessons: Single steps for the solver to train on, made from training's rows. No bundle keeps them.
        held_out_accuracy: The share of those rows that the programs alone answer rightly.
    """

    trained_by = "demogen.train.steps:fit_steps"
    label = "steps"

    def __init__(self) -> None:
        self.language = Language()
        self.values: list[str] = []
        self.weight = self.held_out_accuracy = 0.0
        self.lessons: list[Record] = []

    @property
    def priors(self) -> Sequence[str]:  # type: ignore[override]
        operations = self.language.operations
        used = {"answers in place": operations, "slice programs": any(one.program for one in operations)}
        return [name for name in used if used[name]]

    def finish(self, workshop: Any) -> None:
        self.lessons = []
        pkgutil.resolve_name("demogen.train.steps:finish_steps")(self, workshop)

    def held_rows(self) -> int:
        return len(self.lessons)

    def save(self, folder: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "operations": [asdict(one) for one in self.language.operations],
            "words": sorted(self.language.words),
            "separator": self.language.separator,
            **{name: getattr(self, name) for name in PLAIN_FIELDS},
        }
        (folder / STATE_FILE).write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")

    def load(self, folder: Path) -> None:
        stored = json.loads((folder / STATE_FILE).read_bytes())
        if stored.get("format_version") != FORMAT_VERSION:
            raise InputError("the part `steps` is not in a format that this release reads; upgrade demogen")
        operations = [_operation(**one) for one in stored["operations"]]
        self.language = Language(operations, frozenset(stored["words"]), stored["separator"])
        vars(self).update({name: stored[name] for name in PLAIN_FIELDS})

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        """Each round puts to the solver, in one batch, the steps whose arguments are known by then."""
        solved: list[dict[str, Draft | None]] = [{} for _ in queries]
        trees: dict[int, Record | None] = {}
        going = list(range(len(queries)))
        while going:
            asked: list[tuple[int, Query]] = []
            for number in going:
                known, query = solved[number], queries[number]
                answers = {step: None if draft is None else draft.actions for step, draft in known.items()}
                trees[number] = self._derive(query["instruction"], answers)
                for step in [step for step in answers if step not in known]:
                    known[step] = None
                    with suppress(InputError):  # a step may have grown past the solver's limits
                        solver.check(question := query.asking(step))
                        asked.append((number, question))
            answered = solver.solve([question for _, question in asked]) if asked else []
            for (number, question), draft in zip(asked, answered, strict=True):
                solved[number][question["instruction"]] = draft if draft.finished else None
            going = sorted({number for number, _ in asked})
        return [_supports(trees[number], known) for number, known in enumerate(solved)]

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        return [self._votes(query, found) for query, found in zip(queries, supports, strict=True)]

    def sample(self, count: int, seed: int) -> list[Record]:
        """Up to half are single steps that only the solver can take. The rest nest those with a program."""
        rng, usable = random.Random(seed), [one for one in self.language.operations if one.program]
        pairs = rng.sample(self.lessons, min(len(self.lessons), count // 2))

        def write(operations: int) -> str:
            if not operations:
                return self.language.separator.join(rng.choices(self.values, k=rng.randint(2, SAMPLED_VALUE)))
            pattern = rng.choice(usable).pattern
            owners = rng.choices([i for i, word in enumerate(pattern) if word == SLOT], k=operations - 1)
            return " ".join(word or write(owners.count(i)) for i, word in enumerate(pattern))

        for _ in range(2 * count if usable else 0):
            tree = self._derive(write(rng.randint(1, SAMPLED_OPERATIONS)), {})
            if tree and 0 < len(tree["actions"]) <= SAMPLED_ANSWER:
                pairs.append({"instruction": tree["instruction"], "actions": tree["actions"]})
            if len(pairs) >= count:
                break
        return pairs

    def _derive(self, instruction: str, answers: dict[str, list[str] | None]) -> Record | None:
        """Each step that needs the solver, and that `answers` lacks, is added to it with None."""
        piece = self.language.parse(instruction)
        return self.language.derive(instruction, piece, answers.setdefault) if piece else None

    def _votes(self, query: Query, supports: Sequence[Record]) -> list[Vote]:
        asked = {one["instruction"]: one for one in supports if "step" in one and "confidence" in one}
        tree = self._derive(query["instruction"], {step: one["actions"] for step, one in asked.items()})
        # The solver's one step on the whole instruction is the draft, which already has its vote.
        if tree is None or len(tree["actions"]) > MAX_ACTIONS or query["instruction"].strip() in asked:
            return []
        sureness = prod(one["confidence"] for one in asked.values())
        weight = 2 * DRAFT_WEIGHT * sureness if asked else self.weight
        return [Vote(tree["actions"], weight, {"derivation": tree})]


def _operation(pattern: list[str], program: list[list[Any]] | None, **binding: Any) -> Operation:
    return Operation(tuple(pattern), None if program is None else [Slice(*one) for one in program], **binding)


def _steps(tree: Record) -> Iterator[Record]:
    for part in tree["parts"]:
        yield from _steps(part)
    if "step" in tree:
        yield tree


def _supports(tree: Record | None, solved: Mapping[str, Draft | None]) -> list[Record]:
    steps = {node["step"]: node["actions"] for node in _steps(tree)} if tree else {}
    return [
        {"instruction": step, "actions": actions, "score": 0.0, "step": number}
        | ({"confidence": draft.probability} if (draft := solved.get(step)) else {})
        for number, (step, actions) in enumerate(steps.items(), 1)
    ]
