"""GSRR, gSCAN's spatial relation splits: the target is described by the object that it stands beside."""

import re
from functools import lru_cache
from typing import NamedTuple

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import Cell, Description, Rule, State, Thing
from modeling_demogen.records import InputError, clean_instruction

NEXT_TO = "next to"
_BEARINGS = {
    "north of": (-1, 0),
    "south of": (1, 0),
    "east of": (0, 1),
    "west of": (0, -1),
    "north east of": (-1, 1),
    "north west of": (-1, -1),
    "south east of": (1, 1),
    "south west of": (1, -1),
}
# The target's offsets from the reference. Every relation means adjacent.
RELATIONS: dict[str, tuple[Cell, ...]] = {
    **{relation: (offset,) for relation, offset in _BEARINGS.items()},
    NEXT_TO: tuple(_BEARINGS.values()),
}


class Command(NamedTuple):
    verb: str
    target: Description
    relation: str
    reference: Description
    adverb: str | None = None  # GSRR has none, and the oracle that it shares asks for one

    @property
    def text(self) -> str:
        words = [grid.verb_phrase(self.verb), "a", *self.target, self.relation, "a", *self.reference]
        return " ".join(filter(None, words))


_DESCRIPTIONS = {" ".join(filter(None, description)): description for description in grid.descriptions()}
WORDS = frozenset(" ".join([*grid.VERBS, "to a", *_DESCRIPTIONS, *RELATIONS]).split())
_DESCRIPTION = "|".join(_DESCRIPTIONS)
_INSTRUCTION = re.compile(
    f"(walk to|push|pull) a ({_DESCRIPTION}) ({'|'.join(RELATIONS)}) a ({_DESCRIPTION})"
)


@lru_cache(maxsize=1 << 16)
def parse(instruction: str) -> Command:
    if not (match := _INSTRUCTION.fullmatch(clean_instruction(instruction))):
        raise InputError(
            f"{instruction!r} is not in GSRR's grammar: (walk to | push | pull) a D RELATION a D, "
            "where D is [colour] [small | big] shape"
        )
    verb, target, relation, reference = match.groups()
    return Command(verb.split()[0], _DESCRIPTIONS[target], relation, _DESCRIPTIONS[reference])


def _fitting(description: Description, objects: State) -> list[Thing]:
    """As in gSCAN, but a size word needs nothing to contrast with: the published data often has nothing."""
    color, size_word, shape = description
    found = [thing for thing in objects if thing["shape"] == shape and color in (None, thing["color"])]
    if size_word and found:
        size = (min if size_word == "small" else max)([thing["size"] for thing in found])
        found = [thing for thing in found if thing["size"] == size]
    return found


def are_copies(one: Thing, other: Thing) -> bool:
    return one["shape"] == other["shape"] and one["color"] == other["color"] and one["size"] == other["size"]


def assignments(command: Command, state: State) -> list[tuple[Thing, ...]]:
    """Every (target, reference) that fits. A target and its copies play no part in finding its reference."""
    objects, offsets = state[1:], RELATIONS[command.relation]
    alike = [thing for thing in objects if thing["shape"] == command.reference.shape]
    return [
        (target, reference)
        for target in _fitting(command.target, objects)
        for reference in _fitting(command.reference, [each for each in alike if not are_copies(each, target)])
        if (target["row"] - reference["row"], target["column"] - reference["column"]) in offsets
    ]


def referent(command: Command, state: State) -> Thing | None:
    return grid.sole_target(assignments(command, state))


def _name(thing: Thing) -> tuple[str, str]:
    return thing["color"], thing["shape"]


RULES = {
    "test_ii": Rule(
        "the target or the reference is a red square",
        lambda command, agent, *described: ("red", "square") in map(_name, described),
    ),
    "test_iii": Rule(
        "one of the target and the reference is a green square, and the other a blue circle",
        lambda command, agent, *described: (
            set(map(_name, described)) == {("green", "square"), ("blue", "circle")}
        ),
    ),
    "test_iv": Rule(
        "the target is a yellow square",
        lambda command, agent, target, *_: _name(target) == ("yellow", "square"),
    ),
    "test_v": Rule("the relation is north of", lambda command, *_: command.relation == "north of"),
    "test_vi": Rule("the relation is south west of", lambda command, *_: command.relation == "south west of"),
}
SPLIT_SUMMARIES = {
    "train": "examples that meet no rule below",
    "dev": "examples like those of train",
    "test_i": "like train, but no training example has the same instruction, actions and target cell",
    **{split: rule.summary for split, rule in RULES.items()},
}
