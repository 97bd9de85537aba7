"""The grid and the oracle of gSCAN and its relatives. Nothing here knows a grammar."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

Cell = tuple[int, int]  # (row, column); also an offset. Row 0 is the north edge, column 0 the west.
Thing = Mapping[str, Any]  # an entity: the agent or an object
State = Sequence[Thing]

GRID_SIZE = 6
SHAPES = ("square", "cylinder", "circle")
COLORS = ("red", "green", "yellow", "blue")
SIZES = (1, 2, 3, 4)
SIZE_WORDS = ("small", "big")
HEAVY_FROM = 3
BOX = "box"  # ReaSCAN's. It spans `size` cells from its north-west corner, and never moves or blocks.

HEADINGS = ("east", "south", "west", "north")  # a right turn adds one
STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))

VERBS = ("walk", "push", "pull")
ADVERBS = ("cautiously", "hesitantly", "while spinning", "while zigzagging")

ENTITY = pa.struct(
    [
        ("shape", pa.string()),
        ("color", pa.string()),
        ("size", pa.int16()),
        ("direction", pa.string()),
        ("row", pa.int16()),
        ("column", pa.int16()),
    ]
)
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("instruction", pa.string()),
        ("state", pa.list_(ENTITY)),
        ("actions", pa.list_(pa.string())),
        ("target", pa.struct([("row", pa.int16()), ("column", pa.int16())])),
    ]
)

_LEFT, _RIGHT = "turn left", "turn right"
_TURNS = ((), (_RIGHT,), (_LEFT, _LEFT), (_LEFT,))  # by the number of right turns that they amount to


class Description(NamedTuple):
    color: str | None
    size_word: str | None
    shape: str


class Rule(NamedTuple):
    """What a test split holds out of training. `shots` examples of it are in `train` all the same."""

    summary: str
    holds: Callable[..., bool]  # of the command, the agent, the target and any other objects described
    shots: int = 0


def descriptions(nouns: Sequence[str] = SHAPES) -> list[Description]:
    return list(
        itertools.starmap(Description, itertools.product((None, *COLORS), (None, *SIZE_WORDS), nouns))
    )


def verb_phrase(verb: str) -> str:
    return "walk to" if verb == "walk" else verb


def sole_target(assignments: Sequence[Sequence[Thing]]) -> Thing | None:
    """The target, if all agree. An assignment has an object for each description, the target first."""
    return (
        assignments[0][0]
        if assignments and all(each[0] is assignments[0][0] for each in assignments)
        else None
    )


def object_at(state: State, cell: Mapping[str, Any]) -> Thing | None:
    """The object in a cell, which may hold the agent and a box's corner too."""
    for thing in state[1:]:
        if thing["row"] == cell["row"] and thing["column"] == cell["column"] and thing["shape"] != BOX:
            return thing
    return None


@lru_cache(maxsize=1024)
def route(offset: Cell, adverb: str | None) -> tuple[int, ...]:
    """The heading of each step to a cell at `offset`: across first, or alternating when zigzagging."""
    rows, columns = offset
    across = (0 if columns > 0 else 2,) * abs(columns)
    along = (1 if rows > 0 else 3,) * abs(rows)
    pairs = min(len(across), len(along)) if adverb == "while zigzagging" else 0
    return (across[:1] + along[:1]) * pairs + across[pairs:] + along[pairs:]


def moving_step(verb: str, adverb: str | None, offset: Cell, heading: int = 0) -> Cell:
    """The way that a pushed or pulled object goes, once the agent has walked `offset` to it."""
    last = (heading, *route(offset, adverb))[-1]
    return STEPS[last if verb == "push" else (last + 2) % 4]


def free_cells(start: Cell, step: Cell, occupied: Collection[Cell]) -> int:
    """How far an object slides before the edge or another object stops it."""
    count, row, column = 0, start[0] + step[0], start[1] + step[1]
    while 0 <= row < GRID_SIZE and 0 <= column < GRID_SIZE and (row, column) not in occupied:
        count, row, column = count + 1, row + step[0], column + step[1]
    return count


@lru_cache(maxsize=1 << 14)
def spell_actions(
    verb: str, adverb: str | None, offset: Cell, moves: int, heading: int = 0
) -> tuple[str, ...]:
    """Walk `offset`, then do the verb `moves` times, all as the adverb says."""
    spin = (_LEFT,) * 4 if adverb == "while spinning" else ()
    look = (_LEFT, _RIGHT, _RIGHT, _LEFT) if adverb == "cautiously" else ()
    pause = ("stay",) if adverb == "hesitantly" else ()
    actions: tuple[str, ...] = ()
    for wanted in route(offset, adverb):
        actions += (*spin, *_TURNS[(wanted - heading) % 4], *look, "walk", *pause)
        heading = wanted
    return actions + (*spin, *look, verb, *pause) * moves


def act(command: Any, state: State, target: Thing) -> list[str]:
    """The oracle: the actions that do any world's `command.verb` to the target. Nothing blocks the agent."""
    agent, verb, adverb = state[0], command.verb, command.adverb
    heading, moves = HEADINGS.index(agent["direction"]), 0
    offset = (target["row"] - agent["row"], target["column"] - agent["column"])
    if verb != "walk":
        occupied = {(thing["row"], thing["column"]) for thing in state[1:] if thing.get("shape") != BOX}
        step = moving_step(verb, adverb, offset, heading)
        cells = free_cells((target["row"], target["column"]), step, occupied)
        moves = cells * (2 if target["size"] >= HEAVY_FROM else 1)
    return list(spell_actions(verb, adverb, offset, moves, heading))
