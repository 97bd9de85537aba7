"""Generating ReaSCAN: one sample of commands for each seed, and scenes for them until each split is full."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.worlds.dice import Dice
from demogen.datasets_scripts.worlds.grid import Description, Thing
from demogen.datasets_scripts.worlds.reascan.commands import sample_commands, simple_commands
from demogen.datasets_scripts.worlds.reascan.examples import Change, draw_change, draw_examples
from demogen.datasets_scripts.worlds.reascan.language import ANY_SHAPE, NEW_WORDS, RULES, Command, combination
from demogen.datasets_scripts.worlds.scenes import Sketch, to_tables

DEPARTURES = (
    "Each example draws its command at random until every split has its published size. The original "
    "gives each command up to 180 scenes. The size of test_a3 is our own choice.",
    "A scene gets 64 attempts, not 500, so the commands that are hardest to make unambiguous are rarer. "
    "The word that the attribute distractor changes is drawn once for all of them.",
    'With two clauses and no box, "same size" follows only the likes of "the red object", as in every '
    "published example that we have seen. The original's grammar does not state this limit.",
    "test_b1 and test_c2 have three scenes for each command, as test_c1 has.",
    "Scenes follow an outline of the original's procedure. They were compared only with published examples "
    "that have two clauses, so those with none, one, three or nested clauses may differ more.",
)

# The published sizes. No source gives test_a3's, which is about what this procedure yields beside test_a1.
SIZES = {
    "train": 539_631,
    "dev": 29_916,
    "test": 5_753,
    "test_a1": 22_057,
    "test_a2": 81_349,
    "test_a3": 35_000,
    "test_b1": 10_002,
    "test_b2": 6_660,
    "test_c1": 8_375,
    "test_c2": 8_375,
}
_POOL = ("train", "dev", "test")
_WITHHELD = (*NEW_WORDS, "test_b2")
_SAMPLED = {1: 2025, 2: 3375}  # commands, by their number of clauses
_SCENES_FOR_A_NEW_COMMAND = 3
_BATCH = 8192


def generate(seed: int, fraction: float, only: str | None) -> Iterator[tuple[str, pa.Table]]:
    """Tables of examples with their split's name."""
    return to_tables(_sketches(seed, fraction), only)


def _sketches(seed: int, fraction: float) -> Iterator[tuple[str, Sketch]]:
    wanted = {split: max(2, round(fraction * size)) for split, size in SIZES.items()}
    dice, random = Dice(seed), np.random.default_rng(seed)
    commands = simple_commands()
    for clauses, count in _SAMPLED.items():
        commands += _distinct(sample_commands(dice, clauses), count)
    yield from _divide(dice, random, commands, {split: wanted[split] for split in (*_POOL, *_WITHHELD)})

    nested = (command._replace(nested=True) for command in sample_commands(dice, 2, ("row", "column")))
    for split, series in {
        "test_b1": _new_combinations(dice, commands),
        "test_c1": sample_commands(dice, 3),
        "test_c2": nested,
    }.items():
        for sketch in _few_scenes_each(dice, random, series, wanted[split]):
            yield split, sketch


def _distinct(commands: Iterator[Command], count: int) -> list[Command]:
    """The first `count` that differ in more than their verb and adverb."""
    found: dict[object, Command] = {}
    while len(found) < count:
        command = next(commands)
        found.setdefault((command.descriptions, command.relations), command)
    return list(found.values())


def _rules_met(command: Command) -> list[str]:
    """Those that the words alone meet."""
    return [split for split in _WITHHELD if RULES[split].holds(command, {})]


def _divide(
    dice: Dice, random: np.random.Generator, commands: list[Command], wanted: dict[str, int]
) -> Iterator[tuple[str, Sketch]]:
    """Fill the splits that share the training commands. `wanted` counts down."""
    candidates = _candidates(dice, commands, wanted)
    while missing := sum(wanted.values()):
        batch = list(itertools.islice(candidates, _batch_size(missing)))
        examples = draw_examples(random, [(command, change) for command, change, _ in batch])
        for (command, _, splits), example in zip(batch, examples, strict=True):
            if example is None:
                continue
            if _shows_unsaid_red_square(command, example.described):
                splits = [*(split for split in splits if split != "train"), "test_a2"]
            elif splits == ["train"] and any(room := [wanted[split] for split in _POOL]):
                splits = dice.choices(_POOL, room)
            for split in splits:
                if wanted[split]:
                    wanted[split] -= 1
                    yield split, example.sketch


def _batch_size(missing: int) -> int:
    return min(max(missing, _BATCH // 32), _BATCH)


def _candidates(
    dice: Dice, commands: list[Command], wanted: dict[str, int]
) -> Iterator[tuple[Command, Change | None, list[str]]]:
    """Random commands that some split can still use, with the splits that their words put them in."""
    planned = [(command, _rules_met(command), _may_show_unsaid_red_square(command)) for command in commands]
    while True:
        command, met, may_be_red = dice.pick(planned)
        change = draw_change(dice, command)
        splits = [split for split in met if _is_tested(split, command, change)] if met else ["train"]
        if any(map(wanted.get, splits if met else _POOL)) or (may_be_red and wanted["test_a2"]):
            yield command, change, splits


def _is_tested(split: str, command: Command, change: Change | None) -> bool:
    """An A split keeps an example only if a distractor differs in the very word under test."""
    if split not in NEW_WORDS:
        return True
    word, is_new = NEW_WORDS[split]
    return (
        change is not None
        and Description._fields[change.word] == word
        and is_new(command.descriptions[change.place])
    )


def _shows_unsaid_red_square(command: Command, described: list[Thing]) -> bool:
    holds = RULES["test_a2"].holds
    return holds(command, {}, *described) and not holds(command, {})


def _may_show_unsaid_red_square(command: Command) -> bool:
    may_be = (
        said.color in (None, "red") and said.shape in ("square", ANY_SHAPE) for said in command.descriptions
    )
    return any(may_be) and "test_a2" not in _rules_met(command)


def _new_combinations(dice: Dice, commands: list[Command]) -> Iterator[Command]:
    trained = [command for command in commands if not _rules_met(command)]
    descriptions = {said for command in trained for said in command.descriptions}
    relations = {frozenset(command.relations) for command in trained}
    combinations = set(map(combination, trained))
    return (
        command
        for command in sample_commands(dice, 2)
        if descriptions.issuperset(command.descriptions)
        and frozenset(command.relations) in relations
        and combination(command) not in combinations
    )


def _few_scenes_each(
    dice: Dice, random: np.random.Generator, commands: Iterator[Command], count: int
) -> list[Sketch]:
    sketches: list[Sketch] = []
    while (missing := count - len(sketches)) > 0:
        batch = [
            (command, draw_change(dice, command))
            for command in itertools.islice(commands, _batch_size(missing) // _SCENES_FOR_A_NEW_COMMAND)
            for _ in range(_SCENES_FOR_A_NEW_COMMAND)
        ]
        sketches += [example.sketch for example in draw_examples(random, batch) if example]
    return sketches[:count]
