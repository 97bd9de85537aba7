"""Find the program of one operation: the fewest slices of its arguments that make up its results."""

import random
from collections.abc import Sequence
from itertools import product

from modeling_demogen.operations import Slice, run

Example = tuple[list[list[str]], list[str]]  # the arguments, and the result

BOUNDS = (None, 1, -1, 2, -2, 3, -3)
MOST_SLICES = 6
MOST_STATES = 300  # kept at each length of the search
SEARCHED = 6  # examples at once
ATTEMPTS = 8
FEWEST_EXAMPLES = 4  # that a program must explain
ENOUGH = 0.9  # of all


def find_program(examples: Sequence[Example]) -> list[Slice] | None:
    """Search on a few examples at a time, so that a faulty one spoils only some attempts."""
    if len(examples) < FEWEST_EXAMPLES:
        return None
    rng, best, most, hard = random.Random(0), None, 0, list[Example]()
    for _ in range(ATTEMPTS):
        program = _search([*rng.sample(examples, min(SEARCHED, len(examples))), *hard])
        missed = [one for one in examples if program is None or run(program, one[0]) != one[1]]
        if len(examples) - len(missed) > most:
            best, most = program, len(examples) - len(missed)
        if not missed:
            break
        hard = [*hard, rng.choice(missed)] if program else []
    return best if most >= max(FEWEST_EXAMPLES, ENOUGH * len(examples)) else None


def _search(examples: Sequence[Example]) -> list[Slice] | None:
    """Breadth first. A state is how much of each result has been made."""
    bounds = sorted(product(BOUNDS, BOUNDS), key=lambda pair: sum(abs(bound or 0) for bound in pair))
    slices: dict[tuple[tuple[str, ...], ...], Slice] = {}  # the plainest of those that do the same
    for (start, stop), backwards, place in product(bounds, (False, True), range(len(examples[0][0]))):
        one = Slice(place, start, stop, backwards)
        slices.setdefault(tuple(tuple(one.of(arguments)) for arguments, _ in examples), one)
    results = [tuple(result) for _, result in examples]
    goal, reached = tuple(map(len, results)), {(0,) * len(results): list[Slice]()}
    for _ in range(MOST_SLICES):
        further: dict[tuple[int, ...], list[Slice]] = {}
        for (made, program), (outputs, one) in product(reached.items(), slices.items()):
            places = zip(results, made, outputs, strict=True)
            if any(outputs) and all(result[at : at + len(more)] == more for result, at, more in places):
                state = tuple(at + len(more) for at, more in zip(made, outputs, strict=True))
                further.setdefault(state, [*program, one])
        if goal in further:
            return further[goal]
        reached = dict(list(further.items())[:MOST_STATES])
    return None
