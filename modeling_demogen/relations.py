"""Words that relate two entities, as "beside" does, and instructions read as clauses that they join.

    push the red circle | beside | a box and | above | a square

The relation words cut an instruction into parts, each of which describes one entity.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from .records import POSITION, Entity

Test = tuple[str, str]  # a kind of test, and the attribute that it compares

SAME, WITHIN = "same", "within"
NUMBER_TESTS: dict[str, Callable[[Any], bool]] = {  # of the first entity's number less the second's
    "less": lambda excess: excess < 0,
    "more": lambda excess: excess > 0,
    "one less": lambda excess: excess == -1,
    "one more": lambda excess: excess == 1,
    "near": lambda excess: abs(excess) <= 1,
}
KINDS_OF_TEST = (SAME, WITHIN, *NUMBER_TESTS)


class Clause(NamedTuple):
    """Of an instruction. The first has no relation, and describes the referent."""

    relation: str
    words: list[str]  # up to the next relation


def passes(test: Test, entity: Entity, other: Entity) -> bool:
    """`WITHIN`: the other entity's number is the side of a square from its cell, which holds this one."""
    kind, name = test
    own: Any = entity.get(name)
    theirs: Any = other.get(name)
    if kind == WITHIN:
        cells: list[Any] = [(entity.get(axis), other.get(axis)) for axis in POSITION]
        return theirs is not None and all(None not in (a, b) and 0 <= a - b < theirs for a, b in cells)
    if own is None or theirs is None:
        return False
    return own == theirs if kind == SAME else NUMBER_TESTS[kind](own - theirs)


def split_clauses(words: Sequence[str], relation_words: Collection[str]) -> list[Clause]:
    """Adjacent relation words, such as "north east of", are one relation."""
    clauses = [Clause("", [])]
    for relates, run in groupby(words, relation_words.__contains__):
        if relates:
            clauses.append(Clause(" ".join(run), []))
        else:
            clauses[-1].words.extend(run)
    return clauses


def tests_of(relation: str, known: Mapping[str, Sequence[Test]]) -> Sequence[Test]:
    """A new combination of relation words is put together from theirs. It has no tests if that is unsure.

    A word means what all its relations share, so "north" speaks of rows. Of an attribute that no word speaks
    of, the same holds as in the known relations: "south of" keeps the column, and so will "north of".
    """
    if relation in known:
        return known[relation]
    uses = defaultdict(list)
    for name, tests in known.items():
        for word in name.split(" "):
            uses[word].append(set(tests))

    def spoken(name: str) -> set[Test]:
        return {test for word in name.split(" ") for test in set.intersection(*uses[word])}

    if any(len(uses[word]) < 2 for word in relation.split(" ")) or not (own := spoken(relation)):
        return ()
    unspoken = {test for name, tests in known.items() for test in set(tests) - spoken(name)}
    return sorted(own | {test for test in unspoken if all(test[1] != name for _, name in own)})


def owners(clauses: Sequence[Clause], joiners: Collection[str]) -> list[int]:
    """For each clause but the first, the clause whose entity it speaks of.

    That is the one before it. After a joiner such as "and", it is the one that the clause before spoke of.
    """
    found: list[int] = []
    for place, before in enumerate(clauses[:-1]):
        found.append(found[-1] if found and any(word in joiners for word in before.words) else place)
    return found


def is_satisfied(
    entities: Sequence[Entity],
    referent: int,
    candidates: Sequence[Sequence[int]],
    owned_by: Sequence[int],
    relations: Sequence[Sequence[Test]],
) -> bool:
    """Whether each clause after the first has a candidate of its own that is duly related to its owner's."""

    left = [[referent], *candidates]

    def related(owner: int, clause: int) -> Iterator[int]:
        tests = relations[clause - 1]
        for row in left[clause]:
            if row != owner and all(passes(test, entities[owner], entities[row]) for test in tests):
                yield row

    # From the last clause back, or the search would meet a hopeless one again after every earlier choice.
    for clause, owner in reversed(list(enumerate(owned_by, 1))):
        left[owner] = [row for row in left[owner] if next(related(row, clause), None) is not None]
        if not left[owner]:
            return False

    def is_completed(chosen: tuple[int, ...]) -> bool:
        if (clause := len(chosen)) == len(left):
            return True
        rows = related(chosen[owned_by[clause - 1]], clause)
        return any(is_completed((*chosen, row)) for row in rows if row not in chosen)

    return is_completed((referent,))
