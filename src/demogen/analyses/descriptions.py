"""Reading gSCAN instructions as loosely as the paper's analyses do, which check no grammar."""

from functools import lru_cache

from demogen.datasets_scripts.worlds import WORLDS, World, grid
from demogen.datasets_scripts.worlds.grid import State, Thing
from demogen.datasets_scripts.worlds.gscan.language import Command
from modeling_demogen.records import Record

_ADVERBS = {adverb.split()[-1]: adverb for adverb in grid.ADVERBS}


@lru_cache(maxsize=1 << 14)
def read_loosely(instruction: str) -> Command:
    """The first word of each kind, wherever it stands. A missing verb or noun is empty."""
    words = instruction.lower().rstrip(". ").split()

    def first(kind: tuple[str, ...]) -> str | None:
        return next((word for word in words if word in kind), None)

    return Command(
        verb=first(grid.VERBS) or "",
        color=first(grid.COLORS),
        size_word=first(("small", "big")),
        shape=first(grid.SHAPES) or "",
        adverb=_ADVERBS.get(first(tuple(_ADVERBS)) or ""),
    )


def resolve_loosely(command: Command, state: State) -> Thing | None:
    """By noun, then colour; then the largest for "big", and otherwise the smallest."""
    fitting = [
        thing
        for thing in state[1:]
        if thing["shape"] == command.shape and command.color in (None, thing["color"])
    ]
    sign = -1 if command.size_word == "big" else 1
    # Ties go by cell, since a file may list the target first.
    return min(fitting, key=lambda thing: (sign * thing["size"], cell(thing)), default=None)


def state_of(support: Record, query: Record) -> State:
    return query["state"] if support.get("state") is None else support["state"]


def description(command: Command) -> tuple[str | None, ...]:
    return command.size_word, command.color, command.shape


def cell(thing: Thing) -> grid.Cell:
    return thing["row"], thing["column"]


def looks(thing: Thing) -> tuple[object, ...]:
    return thing["size"], thing["color"], thing["shape"]


def verdict(support: Record, query: Record, world: World = WORLDS["gscan"]) -> str:
    """A support's colour in the paper's Figure 11, by the world's strict rules."""
    state = state_of(support, query)
    actions = world.solve(support["instruction"], state)
    if actions is None:
        return "unanswerable"
    if actions != support["actions"]:
        return "wrong"
    command = world.parse(support["instruction"])
    if world.name == "gscan":
        asked = read_loosely(query["instruction"])
        target = resolve_loosely(asked, query["state"])
    elif world.accepts(query["instruction"]):  # the loose reading knows no relations
        asked = world.parse(query["instruction"])
        target = world.referent(asked, query["state"])
    else:
        return "irrelevant"
    shown = world.referent(command, state)
    is_alike = shown is not None and target is not None and looks(shown) == looks(target)
    return (
        "valid"
        if is_alike or command._replace(verb=asked.verb, adverb=asked.adverb) == asked
        else "irrelevant"
    )
