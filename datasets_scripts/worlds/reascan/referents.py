"""`reascan.referent` for many scenes at once. `data check` holds this against the plain version."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.reascan.language import ANY_SHAPE, INSIDE, RELATIONS

# Words are held as their places in these lists. An unsaid word has the last place.
NOUNS = (*grid.SHAPES, grid.BOX, ANY_SHAPE)
COLORS = (*grid.COLORS, None)
SIZE_WORDS = (*grid.SIZE_WORDS, None)
BOX, ANY_NOUN, ANY_COLOR = NOUNS.index(grid.BOX), NOUNS.index(ANY_SHAPE), COLORS.index(None)
SMALL, BIG, ANY_SIZE = range(len(SIZE_WORDS))
RELATION = {relation: code for code, relation in enumerate(RELATIONS)}
ABSENT = -1


class Objects(NamedTuple):
    """Each is [slots, scenes], and ABSENT in an unused slot. A relation's code is its attribute's place."""

    row: np.ndarray
    column: np.ndarray
    color: np.ndarray
    shape: np.ndarray
    size: np.ndarray


def fitting(said: np.ndarray, objects: Objects) -> np.ndarray:
    """[slots, scenes], for `said` of [3, scenes]: a colour, a size word and a noun."""
    color, size_word, noun = said
    alike = (objects.shape == noun) | ((noun == ANY_NOUN) & (objects.shape != ABSENT))
    alike &= (objects.color == color) | (color == ANY_COLOR)
    # Counted so that the one size which does not fit the word is the greatest.
    rank = np.where(size_word == SMALL, objects.size, len(grid.SIZES) + 1 - objects.size) * alike
    return alike & ((size_word == ANY_SIZE) | (rank < rank.max(axis=0)))


def referents(said: np.ndarray, relations: np.ndarray, nested: bool, objects: Objects) -> np.ndarray:
    """[slots, scenes], for `said` of [clauses + 1, 3, scenes] and `relations` of [clauses, scenes]."""
    found = fitting(said[0], objects)
    partners = [
        _related(relation, objects) & fitting(description, objects)
        for relation, description in zip(relations, said[1:], strict=True)
    ]
    if nested:
        first, second = partners
        # The second object needs a partner other than the referent itself.
        return found & (first & (_count(second) > second.transpose(1, 0, 2))).any(axis=1)
    # Hall's theorem: each clause can have a partner of its own if every n clauses have n between them.
    for count in range(1, len(partners) + 1):
        for some in itertools.combinations(partners, count):
            found &= _count(functools.reduce(np.logical_or, some)) >= count
    return found


def _count(partners: np.ndarray) -> np.ndarray:
    return partners.view(np.int8).sum(axis=1, dtype=np.int8)


def _related(relation: np.ndarray, objects: Objects) -> np.ndarray:
    """[slots, slots, scenes]: whether the first object stands in the relation to another, the second."""
    inside = relation == RELATION[INSIDE]
    values = np.choose(np.where(inside, 0, relation), objects)
    related = (values[:, None] == values) & ~inside
    covered = inside & (objects.shape == BOX)
    for place in (objects.row, objects.column):
        covered = covered & (place[:, None] >= place) & (place[:, None] < place + objects.size)
    return (related | covered) & ~np.eye(len(values), dtype=bool)[:, :, None]
