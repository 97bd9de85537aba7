"""From ReaSCAN's commands to examples: each scene is redrawn until its command has one referent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.dice import Dice
from demogen.datasets_scripts.worlds.grid import GRID_SIZE, Description, Thing
from demogen.datasets_scripts.worlds.reascan.language import INSIDE, Command
from demogen.datasets_scripts.worlds.reascan.referents import (
    ABSENT,
    BOX,
    COLORS,
    NOUNS,
    RELATION,
    SIZE_WORDS,
    Objects,
    fitting,
    referents,
)
from demogen.datasets_scripts.worlds.reascan.scenes import Attempt
from demogen.datasets_scripts.worlds.scenes import BOX_KINDS, CELLS, EMPTY, KINDS, Sketch, kind_of

# The few commands that are still without a scene get many attempts side by side.
_ATTEMPTS = (1, 1, 2, 4, 8, 16, 32)
_LOOKS = [{"shape": shape, "color": color, "size": size} for shape, color, size in KINDS + BOX_KINDS]


class Change(NamedTuple):
    """The word in which the attribute distractor differs from the command."""

    place: int  # which description
    word: int  # which of its fields


class Example(NamedTuple):
    sketch: Sketch
    described: list[Thing]  # the look of the object that was made for each description


def draw_change(dice: Dice, command: Command) -> Change | None:
    """None where the original makes no attribute distractor: with three clauses, or two boxes already."""
    clauses = len(command.relations)
    places = [place for place, said in enumerate(command.descriptions) if said.shape in grid.SHAPES]
    if not places or clauses == 3 or (clauses == 2 and INSIDE in command.relations):
        return None
    place = dice.pick(places)
    return Change(place, dice.pick([word for word, said in enumerate(command.descriptions[place]) if said]))


def draw_examples(
    random: np.random.Generator, wanted: Sequence[tuple[Command, Change | None]]
) -> list[Example | None]:
    """In order, with None where every attempt failed."""
    by_pattern = defaultdict(list)
    for number, (command, _) in enumerate(wanted):
        by_pattern[len(command.relations), command.nested].append(number)
    examples: list[Example | None] = [None] * len(wanted)
    for numbers in by_pattern.values():
        for place, example in _draw_alike(random, [wanted[number] for number in numbers]):
            examples[numbers[place]] = example
    return examples


def _draw_alike(
    random: np.random.Generator, wanted: Sequence[tuple[Command, Change | None]]
) -> Iterator[tuple[int, Example]]:
    """Examples with their place in `wanted`, whose commands all have one pattern of clauses."""
    commands, nested = [command for command, _ in wanted], wanted[0][0].nested
    said = np.array([list(map(_codes, each.descriptions)) for each in commands], np.int8).transpose(1, 2, 0)
    relations = np.array([[RELATION[name] for name in each.relations] for each in commands], np.int8).T
    changes = np.array([change or (ABSENT, ABSENT) for _, change in wanted]).T
    pending = np.arange(len(wanted))
    for attempts in _ATTEMPTS:
        tried = pending.repeat(attempts)
        attempt = Attempt(random, said.take(tried, axis=2), relations.take(tried, axis=1), nested)
        attempt.populate(changes[:, tried])
        found = referents(attempt.said, attempt.relations, nested, attempt.objects)
        right = np.flatnonzero(found[0] & ~found[1:].any(axis=0) & ~attempt.failed)
        done, first = np.unique(tried[right], return_index=True)
        examples = _examples([commands[place] for place in done], attempt, right[first])
        yield from zip(done.tolist(), examples, strict=True)
        if not len(pending := np.setdiff1d(pending, done)):
            return


@lru_cache(maxsize=128)
def _codes(said: Description) -> tuple[int, int, int]:
    return COLORS.index(said.color), SIZE_WORDS.index(said.size_word), NOUNS.index(said.shape)


def _examples(commands: list[Command], attempt: Attempt, scenes: np.ndarray) -> Iterator[Example]:
    objects, said = Objects(*(field[:, scenes] for field in attempt.objects)), attempt.said[..., scenes]
    cells, kinds = (
        objects.row * GRID_SIZE + objects.column,
        kind_of(objects.shape, objects.color, objects.size - 1),
    )
    slots = np.nonzero(objects.shape != ABSENT)
    layers = np.full((len(scenes), 2, CELLS), EMPTY, np.int8)
    layers[slots[1], (objects.shape[slots] == BOX).astype(int), cells[slots]] = kinds[slots]
    is_alone = np.array([fitting(description, objects).sum(axis=0) == 1 for description in said])
    rows = attempt.draw_agents()[scenes], cells[0], is_alone[1:].T, kinds[: len(said)].T
    for command, layer, agent, target, alone, described in zip(
        commands, layers, *(row.tolist() for row in rows), strict=True
    ):
        sketch = Sketch(
            _text(command, *alone), (command.verb, command.adverb), agent, target, layer.tobytes()
        )
        yield Example(sketch, [_LOOKS[kind] for kind in described])


@lru_cache(maxsize=1 << 14)
def _text(command: Command, *is_alone: bool) -> str:
    return command._replace(determiners=tuple("the" if alone else "a" for alone in is_alone)).text
