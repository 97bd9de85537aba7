"""gSCAN's language and rules: what an instruction says, what it refers to, and which split holds it out."""

import itertools
from typing import NamedTuple

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import Rule, State, Thing, act
from modeling_demogen.records import InputError, clean_instruction


class Command(NamedTuple):
    verb: str
    color: str | None
    size_word: str | None
    shape: str
    adverb: str | None

    @property
    def text(self) -> str:
        verb = grid.verb_phrase(self.verb)
        return " ".join(filter(None, [verb, "a", self.color, self.size_word, self.shape, self.adverb]))


COMMANDS = tuple(
    itertools.starmap(
        Command,
        itertools.product(
            grid.VERBS, (None, *grid.COLORS), (None, "small", "big"), grid.SHAPES, (None, *grid.ADVERBS)
        ),
    )
)
_BY_TEXT = {command.text: command for command in COMMANDS}


def parse(instruction: str) -> Command:
    command = _BY_TEXT.get(instruction) or _BY_TEXT.get(clean_instruction(instruction))
    if command is None:
        raise InputError(
            f"{instruction!r} is not in gSCAN's grammar: "
            "(walk to | push | pull) a [colour] [small | big] shape [adverb]"
        )
    return command


def referent(command: Command, state: State) -> Thing | None:
    """The one object that the command describes, or None where gSCAN defines no answer."""
    fitting = [
        thing
        for thing in state[1:]
        if thing.get("shape") == command.shape and command.color in (None, thing.get("color"))
    ]
    if command.size_word:
        # Size words are relative, and mean nothing without another size to contrast with.
        sizes = {thing["size"] for thing in fitting}
        if len(sizes) < 2:
            return None
        size = min(sizes) if command.size_word == "small" else max(sizes)
        fitting = [thing for thing in fitting if thing["size"] == size]
    return fitting[0] if len(fitting) == 1 else None


def assignments(command: Command, state: State) -> list[tuple[Thing, ...]]:
    target = referent(command, state)
    return [] if target is None else [(target,)]


def solve(instruction: str, state: State) -> list[str] | None:
    """The right actions, or None if the instruction is outside the grammar or has no single referent."""
    try:
        command = parse(instruction)
    except InputError:
        return None
    target = referent(command, state)
    return None if target is None else act(command, state, target)


RULES = {
    "test_b": Rule(
        "the instruction names a yellow square",
        lambda command, agent, target: (command.color, command.shape) == ("yellow", "square"),
    ),
    "test_c": Rule(
        "the target is a red square",
        lambda command, agent, target: (target["color"], target["shape"]) == ("red", "square"),
    ),
    "test_d": Rule(
        "the target is south-west of the agent",
        lambda command, agent, target: target["row"] > agent["row"] and target["column"] < agent["column"],
    ),
    "test_e": Rule(
        "a circle of size 2 is called small",
        lambda command, agent, target: (
            (command.size_word, target["size"], target["shape"]) == ("small", 2, "circle")
        ),
    ),
    "test_f": Rule(
        "a square of size 3 is pushed",
        lambda command, agent, target: (
            (command.verb, target["size"], target["shape"]) == ("push", 3, "square")
        ),
    ),
    "test_g": Rule(
        "the adverb is cautiously",
        lambda command, agent, target: command.adverb == "cautiously",
        shots=1,
    ),
    "test_h": Rule(
        "something is pulled while spinning",
        lambda command, agent, target: (command.verb, command.adverb) == ("pull", "while spinning"),
    ),
}
SPLIT_SUMMARIES = {
    "train": "examples that meet no rule below, and `k_shot` of test_g's (one by default)",
    "dev": "examples like those of train",
    "test_a": "like train, but no training example has the same instruction, actions and target cell",
    **{split: rule.summary for split, rule in RULES.items()},
}


def rules_met(command: Command, agent: Thing, target: Thing) -> list[str]:
    """The splits whose rule an example meets. gSCAN discards an example that meets several."""
    return [split for split, rule in RULES.items() if rule.holds(command, agent, target)]
