"""Learn a language of nested operations from its pairs: its words, its patterns, and what each computes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.precedence import find_levels
from demogen.train.slices import ENOUGH, FEWEST_EXAMPLES, Example, find_program
from demogen.train.workshop import Workshop
from modeling_demogen.compose_steps import Steps
from modeling_demogen.operations import SLOT, Language, Operation, Piece, Slice, run
from modeling_demogen.pieces import words_of
from modeling_demogen.records import MAX_WORDS, Record

Symbols = tuple[str, ...]

SAMPLE = 2000  # rows for the words; as many of the shortest are added for the rest
HELD_OUT = 1000  # rows of dev, and of the hard ones
SHARED = 0.98  # of the answers' words, which instructions must also have
STRAY = 0.01  # of an operation's word's rows, whose answers may have it
BY_CHANCE = 1e-4  # that a value's word is in no answer
FEWEST = 3  # rows that show a pattern
LONGEST_PATTERN = 12
MOST_OPERATIONS = 64
ENOUGH_PARSED = 0.9
EXAMPLES = 100  # for each operation's program
MOST_ROUNDS = 5
VALUES = 256


def fit_steps(part: Steps, workshop: Workshop) -> None:
    """It learns from no hard row, so that those can weigh its vote."""
    data = workshop.data
    sample = list(data.rows("train", SAMPLE, 0, ["instruction", "actions"]))
    if not find_words(sample, data.separator):
        return
    rest, hard = workshop.trial
    language = learn_language(rest, data.separator)
    if not language.operations:
        return
    held_out = [*_spread(workshop.dev, HELD_OUT), *_spread(hard, HELD_OUT)]
    answers = [(language.answer(row["instruction"]), row["actions"]) for row in held_out]
    right = [found == wanted for found, wanted in answers if found is not None]
    part.language, part.held_out_accuracy = language, round(sum(right) / len(held_out), 4)
    part.weight = round(-math.log((len(right) - sum(right) + 1) / (len(right) + 2)), 2)
    part.values = [
        action for action, _ in Counter(a for row in sample for a in row["actions"]).most_common(VALUES)
    ]
    part.lessons = list(_lessons(language, rest))
    programs = sum(one.program is not None for one in language.operations)
    say(
        f"steps: {len(language.operations)} operations nest; programs explain {programs} of them, "
        f"and answer {part.held_out_accuracy:.3f} of the held-out rows"
    )


def finish_steps(part: Steps, workshop: Workshop) -> None:
    """Learn again with the hard rows, which may hold an operation that the others lack."""

    def right(language: Language) -> int:
        return sum(language.answer(row["instruction"]) == row["actions"] for row in rows)

    if part.language.operations:
        rows = _spread(workshop.trial.hard, HELD_OUT)
        if right(part.language) < len(rows):
            part.language = max(
                part.language, learn_language(workshop.train, workshop.data.separator), key=right
            )


def learn_language(rows: Sequence[Record], separator: str) -> Language:
    """It has no operations unless they nest, and practically all instructions are made of them."""
    if not (words := find_words(_spread(rows, SAMPLE), separator)):
        return Language()
    by_length = sorted(rows, key=lambda row: len(row["instruction"]))
    rows = by_length[:SAMPLE] + _spread(by_length[SAMPLE:], SAMPLE)
    language = Language([], words, separator)
    scanned = [language.scan(row["instruction"]) for row in rows]
    language = _with_patterns(language, Counter(map(_symbols, scanned)))
    parsed = _parsed(language, rows)
    if len(parsed) < ENOUGH_PARSED * len(rows) or sum(piece.depth > 1 for piece, _ in parsed) < FEWEST:
        return Language()
    for _ in range(MOST_ROUNDS):
        before = [one.program for one in language.operations]
        for operation in language.operations:
            examples = _examples(language, [pair for pair in parsed if pair[0].operation is operation])
            if not operation.program or any(
                run(operation.program, one) != result for one, result in examples
            ):
                operation.program = find_program(examples)
        for operation in language.operations:
            if operation.program is None and operation.pattern.count(SLOT) == 1:
                _try_as_brackets(language, parsed, operation)
        if find_levels(language, [row for piece, row in parsed if _is_contested(piece)]):
            parsed = _parsed(language, rows)
        elif before == [one.program for one in language.operations]:
            break
    return language


def find_words(rows: Sequence[Record], separator: str) -> frozenset[str]:
    """The instructions' words that answers lack. None, unless an answer could stand in an instruction."""
    asked, kept, written = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        own, answer = set(words_of(row["instruction"])), set(words_of(separator.join(row["actions"])))
        asked.update(own)
        kept.update(own & answer)
        written.update(answer)
    if (
        not written
        or sum(count for word, count in written.items() if word in asked) < SHARED * written.total()
    ):
        return frozenset()
    dropped = 1 - kept.total() / sum(asked[word] for word in kept) if kept else 1
    return frozenset(
        word
        for word, count in asked.items()
        if written[word] <= STRAY * count and count >= FEWEST and dropped**count < BY_CHANCE
    )


def _spread(rows: Sequence[Record], most: int) -> list[Record]:
    return list(rows[:: 1 + len(rows) // (most + 1)])


def _symbols(pieces: Sequence[Piece]) -> Symbols:
    return tuple(piece.symbol for piece in pieces)


def _with_patterns(language: Language, shapes: Counter[Symbols]) -> Language:
    """Take the shortest shape that is not yet a value, and add the least part of it that makes it one."""

    def adding(pattern: Symbols) -> Language:
        return replace(language, operations=[*language.operations, Operation(pattern)])

    def left_of(shape: Symbols, tried: Language) -> Symbols:
        return _symbols(tried.reduce([Piece(symbol, 0, 0) for symbol in shape]))

    while len(language.operations) < MOST_OPERATIONS:
        usable = [one for one, count in shapes.items() if count >= FEWEST and SLOT in one]
        if not (usable := [one for one in usable if 1 < len(one) <= LONGEST_PATTERN]):
            break
        shape = min(usable, key=lambda one: (len(one), -shapes[one], one))
        pattern = next((one for one in _stretches(shape) if left_of(shape, adding(one)) == (SLOT,)), shape)
        language, before, shapes = adding(pattern), shapes, Counter()
        for one, count in before.items():
            shapes[left_of(one, language) if set(pattern) <= set(one) else one] += count
    return language


def _stretches(shape: Symbols) -> Iterator[Symbols]:
    """Shortest first. One that touches a value is left out: its result would only be joined to that."""
    for size in range(2, len(shape)):
        for at in range(len(shape) - size + 1):
            if SLOT in shape[at : at + size] and SLOT not in (*shape[:at][-1:], *shape[at + size :][:1]):
                yield shape[at : at + size]


def _parsed(language: Language, rows: Sequence[Record]) -> list[tuple[Piece, Record]]:
    """The shallowest first, since they rest on the fewest other programs."""
    found = [(piece, row) for row in rows if (piece := language.parse(row["instruction"]))]
    return sorted(found, key=lambda pair: pair[0].depth)


def _arguments(language: Language, piece: Piece, row: Record) -> list[list[str]] | None:
    parts = [language.derive(row["instruction"], part) for part in piece.parts]
    return [part["actions"] for part in parts if part] if all(parts) else None


def _examples(language: Language, own: Sequence[tuple[Piece, Record]]) -> list[Example]:
    """Rows in which two operations vie for a value are left out, since their parse may be wrong."""
    found: list[Example] = []
    for piece, row in own:
        if len(found) < EXAMPLES and not _is_contested(piece) and (known := _arguments(language, piece, row)):
            found.append((known, row["actions"]))
    return found


def _is_contested(piece: Piece) -> bool:
    """Whether an inner operation's open end faces a word of the outer one, which might take its value."""
    if not piece.parts:
        return False
    if piece.operation:
        pattern, first, last = piece.operation.pattern, piece.parts[0].operation, piece.parts[-1].operation
        if pattern[0] == SLOT and first and first.pattern[-1] == SLOT:
            return True
        if pattern[-1] == SLOT and last and last.pattern[0] == SLOT:
            return True
    return any(map(_is_contested, piece.parts))


def _try_as_brackets(
    language: Language, parsed: Sequence[tuple[Piece, Record]], operation: Operation
) -> None:
    """Marks that only group may never stand outermost, where a search would find that they change nothing."""
    if sum(piece.operation is operation for piece, _ in parsed) >= FEWEST_EXAMPLES:
        return
    operation.program, words = [Slice(0, None, None, False)], set(operation.pattern) - {SLOT}
    own = [row for _, row in parsed if words <= set(words_of(row["instruction"]))][:EXAMPLES]
    right = [found == row["actions"] for row in own if (found := language.answer(row["instruction"]))]
    if sum(right) < max(FEWEST_EXAMPLES, ENOUGH * len(right)):
        operation.program = None


def _lessons(language: Language, rows: Sequence[Record]) -> Iterator[Record]:
    """Where only a row's last step lacks a program, that step by itself, with the row's answer."""
    if all(one.program is not None for one in language.operations):
        return
    for piece, row in _parsed(language, rows):
        is_last = piece.depth > 1 and piece.operation and piece.operation.program is None
        if is_last and (arguments := _arguments(language, piece, row)):
            step = language.with_answers(row["instruction"], piece, arguments)
            if len(step.split()) <= MAX_WORDS:
                yield {"instruction": step, "actions": row["actions"]}
