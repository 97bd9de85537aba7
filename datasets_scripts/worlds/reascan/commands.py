"""Sampling ReaSCAN's commands, uniformly among those that its grammar's limits allow."""

import itertools
import math
from collections.abc import Iterator
from functools import cache

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.dice import Dice
from demogen.datasets_scripts.worlds.grid import BOX, Description
from demogen.datasets_scripts.worlds.reascan.language import (
    ANY_SHAPE,
    DESCRIPTIONS,
    INSIDE,
    RELATIONS,
    Command,
)
from demogen.datasets_scripts.worlds.scenes import VERB_ADVERBS

_HEADS = grid.descriptions((*grid.SHAPES, ANY_SHAPE))


def simple_commands() -> list[Command]:
    """All 675 without a clause."""
    return [
        Command(verb, (head,), (), adverb) for head in grid.descriptions() for verb, adverb in VERB_ADVERBS
    ]


def sample_commands(
    dice: Dice, clauses: int, relations: tuple[str, ...] = tuple(RELATIONS)
) -> Iterator[Command]:
    """An endless series of commands, each with a random verb and adverb."""
    frames, weights = _frames(clauses, relations)
    while True:
        [(head, chosen)] = dice.choices(frames, cum_weights=weights)
        descriptions = (head, *(dice.pick(_partners(head, relation)) for relation in chosen))
        if len(set(descriptions)) == len(descriptions):
            verb, adverb = dice.pick(VERB_ADVERBS)
            yield Command(verb, descriptions, chosen, adverb)


@cache
def _frames(
    clauses: int, relations: tuple[str, ...]
) -> tuple[list[tuple[Description, tuple[str, ...]]], list[int]]:
    """Each first description with each series of relations, and the running total of their completions."""
    every = itertools.product(_HEADS, itertools.permutations(relations, clauses))
    frames = [frame for frame in every if _is_published(*frame)]
    counts = (math.prod(len(_partners(head, each)) for each in chosen) for head, chosen in frames)
    return frames, list(itertools.accumulate(counts))


def _is_published(head: Description, relations: tuple[str, ...]) -> bool:
    """The published two-clause examples have "same size" only after the likes of "the red object".

    Without this limit it would be seven times as common as there. They show nothing of test_b2's commands.
    """
    is_limited = len(relations) == 2 and "size" in relations and INSIDE not in relations
    return not is_limited or (head.shape == ANY_SHAPE and head.color is not None)


@cache
def _partners(head: Description, relation: str) -> list[Description]:
    return [other for other in DESCRIPTIONS.values() if _may_relate(head, relation, other)]


def _may_relate(head: Description, relation: str, other: Description) -> bool:
    """A relation never repeats what the two descriptions say already."""
    if not (other.color or other.size_word) or (other.shape == BOX) != (relation == INSIDE):
        return False
    if relation == "shape":
        return head.shape == other.shape == ANY_SHAPE
    if relation == "color" and (head.color or other.color):
        return False
    if relation == "size" and (head.size_word or other.size_word):
        return False
    return other.shape not in (ANY_SHAPE, head.shape)
