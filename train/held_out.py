"""Rows of `train` on which a good method and a bad one differ. An ordinary `dev` is easy for both."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain

from modeling_demogen.pieces import words_of
from modeling_demogen.records import Record

SHARE, MOST_ROWS = 0.05, 128  # of each kind
TRIES = 200
LONGEST_COMBINATION = 6

Example = tuple[str, tuple[str, ...]]  # an instruction and its actions


def hard_rows(rows: Sequence[Record], seed: int) -> set[int]:
    """The numbers of the longest rows, and of all the rows that have some runs of words.

    Rows with the same instruction and actions go together. Every word and action keeps half of its examples.
    """
    room = min(MOST_ROWS, int(SHARE * len(rows)))
    numbers: dict[Example, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        numbers[row["instruction"], tuple(row["actions"])].append(number)
    words = {
        instruction: words_of(instruction.lower()) for instruction in dict.fromkeys(i for i, _ in numbers)
    }
    held: set[Example] = set()

    @cache
    def pieces_of(action: str) -> list[tuple[str]]:
        return [(word,) for word in words_of(action)]

    def tokens(example: Example) -> set[object]:
        return {*words[example[0]], *chain.from_iterable(map(pieces_of, example[1]))}

    spare = Counter(token for example in numbers for token in tokens(example))
    spare = Counter({token: count // 2 for token, count in spare.items()})

    def hold(examples: Sequence[Example], most: int) -> int:
        """Hold out all or none of them. Returns how many rows that was."""
        size = sum(len(numbers[example]) for example in examples)
        if size > most:
            return 0
        taken = Counter(token for example in examples for token in tokens(example))
        if any(count > spare[token] for token, count in taken.items()):
            return 0
        spare.subtract(taken)
        held.update(examples)
        return size

    examples, dice = list(numbers), random.Random(seed)
    dice.shuffle(examples)
    left = room
    for example in sorted(examples, key=lambda e: -len(words[e[0]]) - len(e[1]))[: 4 * room]:
        left -= hold([example], left)

    with_word: dict[str, set[str]] = defaultdict(set)
    with_instruction: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        with_instruction[example[0]].append(example)
        for word in words[example[0]]:
            with_word[word].add(example[0])
    spaced = {instruction: f" {' '.join(words[instruction])} " for instruction in words}
    left = room
    for instruction, _ in examples[:TRIES]:
        start = dice.randrange(max(len(words[instruction]) - 1, 1))
        run = words[instruction][start : start + LONGEST_COMBINATION]
        found = set.intersection(*(with_word[word] for word in run[:2])) if left and len(run) > 1 else set()
        for size in range(2, len(run) + 1):  # the shortest run that is rare enough
            text = f" {' '.join(run[:size])} "
            found = {other for other in found if text in spaced[other]}
            if 0 < len(found) <= room / 3:
                left -= hold([e for other in found for e in with_instruction[other] if e not in held], left)
                break
    return {number for example in held for number in numbers[example]}
