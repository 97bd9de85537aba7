"""ReaSCAN's language and rules: relative clauses, what they refer to, and which splits hold them out."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import BOX, Description, Rule, State, Thing
from modeling_demogen.records import InputError, clean_instruction

ANY_SHAPE = "object"
INSIDE = "inside"
# Each relation but INSIDE is named after the attribute that the two objects share.
RELATIONS = {
    **{name: f"in the same {name} as" for name in ("row", "column", "color", "shape", "size")},
    INSIDE: "inside of",
}
MAX_CLAUSES = 3


class Command(NamedTuple):
    """Clause i relates description i + 1 to the first or, if `nested`, to the one before it."""

    verb: str
    descriptions: tuple[Description, ...]
    relations: tuple[str, ...]
    adverb: str | None
    nested: bool = False
    determiners: tuple[str, ...] = ("a",) * MAX_CLAUSES  # one for each clause; they never change the referent

    @property
    def text(self) -> str:
        words = [grid.verb_phrase(self.verb), "the", _phrase(self.descriptions[0])]
        for clause, relation in enumerate(self.relations):
            words.append("that is" if clause == 0 or self.nested else "and")
            words += [RELATIONS[relation], self.determiners[clause], _phrase(self.descriptions[clause + 1])]
        return " ".join(filter(None, [*words, self.adverb]))


@lru_cache(maxsize=128)
def _phrase(description: Description) -> str:
    return " ".join(filter(None, [description.size_word, description.color, description.shape]))


DESCRIPTIONS = {
    _phrase(description): description for description in grid.descriptions((*grid.SHAPES, BOX, ANY_SHAPE))
}
WORDS = frozenset(
    " ".join([*grid.VERBS, "to the a that is and", *DESCRIPTIONS, *RELATIONS.values(), *grid.ADVERBS]).split()
)
_BY_WORDS = {words: relation for relation, words in RELATIONS.items()}
_DESCRIPTION = "|".join(DESCRIPTIONS)
_CLAUSE = re.compile(f" (that is|and) ({'|'.join(_BY_WORDS)}) (a|the) ({_DESCRIPTION})")
_INSTRUCTION = re.compile(
    f"(?P<verb>walk to|push|pull) the (?P<head>{_DESCRIPTION})(?P<clauses>(?:{_CLAUSE.pattern})*)"
    f"(?: (?P<adverb>{'|'.join(grid.ADVERBS)}))?"
)
_NESTED = ("that is", "that is")
_PATTERNS = {_NESTED, *(("that is", "and", "and")[:clauses] for clauses in range(MAX_CLAUSES + 1))}


@lru_cache(maxsize=1 << 15)
def parse(instruction: str) -> Command:
    match = _INSTRUCTION.fullmatch(clean_instruction(instruction))
    clauses = _CLAUSE.findall(match["clauses"]) if match else []
    links, relations, determiners, phrases = zip(*clauses, strict=True) if clauses else ((),) * 4
    if not match or links not in _PATTERNS:
        raise InputError(
            f"{instruction!r} is not in ReaSCAN's grammar: (walk to | push | pull) the D "
            "[that is RELATION a D [and RELATION a D]...] [adverb], where D is [small | big] [colour] noun"
        )
    return Command(
        match["verb"].split()[0],
        tuple(DESCRIPTIONS[phrase] for phrase in (match["head"], *phrases)),
        tuple(_BY_WORDS[words] for words in relations),
        match["adverb"],
        links == _NESTED,
        determiners,
    )


def fitting(description: Description, objects: State) -> list[Thing]:
    """Size words are comparative: whatever is not the largest of its kind is small."""
    color, size_word, shape = description
    if shape != ANY_SHAPE:
        objects = [thing for thing in objects if thing["shape"] == shape]
    if color:
        objects = [thing for thing in objects if thing["color"] == color]
    if size_word and objects:
        unfit = (max if size_word == "small" else min)([thing["size"] for thing in objects])
        objects = [thing for thing in objects if thing["size"] != unfit]
    return list(objects)


def _related(relation: str, thing: Thing, others: list[Thing]) -> list[Thing]:
    if relation != INSIDE:
        return [other for other in others if other[relation] == thing[relation]]
    return [
        box
        for box in others
        if box["shape"] == BOX
        and 0 <= thing["row"] - box["row"] < box["size"]
        and 0 <= thing["column"] - box["column"] < box["size"]
    ]


def assignments(command: Command, state: State) -> list[tuple[Thing, ...]]:
    """Every way to give each description an object of its own so that all the relations hold."""
    objects = state[1:]
    found: list[tuple[Thing, ...]] = [(thing,) for thing in fitting(command.descriptions[0], objects)]
    for relation, description in zip(command.relations, command.descriptions[1:], strict=True):
        others = fitting(description, objects)
        found = [
            (*assignment, other)
            for assignment in found
            for other in _related(relation, assignment[-1 if command.nested else 0], others)
            if other not in assignment
        ]
    return found


def referent(command: Command, state: State) -> Thing | None:
    """The one object that the command describes. A box can fit `object`, but nothing can be done to it."""
    target = grid.sole_target(assignments(command, state))
    return target if target and target["shape"] != BOX else None


def combination(command: Command) -> frozenset[Description] | None:
    """The three descriptions of a command with two clauses. Those of test_b1 never meet in train."""
    return frozenset(command.descriptions) if len(command.relations) == 2 and not command.nested else None


# The word that each A split tests, and the descriptions in which it is new.
NEW_WORDS: dict[str, tuple[str, Callable[[Description], bool]]] = {
    "test_a1": ("color", lambda said: said.color == "yellow" and said.shape == "square"),
    "test_a2": ("color", lambda said: said.color == "red" and said.shape == "square"),
    "test_a3": ("size_word", lambda said: said.size_word == "small" and said.shape == "cylinder"),
}


def _says(split: str, command: Command) -> bool:
    return any(map(NEW_WORDS[split][1], command.descriptions))


RULES = {
    "test_a1": Rule("the instruction says yellow square", lambda command, *_: _says("test_a1", command)),
    "test_a2": Rule(
        "the instruction says red square, or any object that it describes is one",
        lambda command, agent, *described: (
            _says("test_a2", command)
            or any(thing["shape"] == "square" and thing["color"] == "red" for thing in described)
        ),
    ),
    "test_a3": Rule("a cylinder is called small", lambda command, *_: _says("test_a3", command)),
    "test_b2": Rule(
        "the instruction has both same size and inside of",
        lambda command, *_: "size" in command.relations and INSIDE in command.relations,
    ),
    "test_c1": Rule("three clauses", lambda command, *_: len(command.relations) == 3),
    "test_c2": Rule(
        "one clause is nested in another: same row and same column",
        lambda command, *_: command.nested and set(command.relations) == {"row", "column"},
    ),
}
SPLIT_SUMMARIES = {
    "train": "up to two clauses, and none of the conditions below",
    "dev": "examples like those of train",
    "test": "examples like those of train",
    "test_b1": "two clauses, with three descriptions that train has but never together",
    **{split: rule.summary for split, rule in RULES.items()},
}
