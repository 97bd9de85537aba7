"""Generating GSRR: two scenes for every command and every kind of target, divided as gSCAN's are.

One *round* has the published size. More data is more rounds, each with placements of its own.
"""

import itertools
from array import array
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.dice import Dice
from demogen.datasets_scripts.worlds.grid import State
from demogen.datasets_scripts.worlds.gscan.scenes import draw_placements
from demogen.datasets_scripts.worlds.gsrr.language import RELATIONS, RULES, SPLIT_SUMMARIES, Command
from demogen.datasets_scripts.worlds.gsrr.scenes import denoted, draw_scene, reference_cells
from demogen.datasets_scripts.worlds.scenes import CELLS, EMPTY, KINDS, Sketch, to_tables

DEPARTURES = (
    "Scenes in which a copy of the target fits the instruction too are dropped. The original keeps them.",
    "A tenth of the episodes, chosen by instruction and by the agent's and the target's cells, make test_i. "
    "The original takes a tenth of the examples, and deletes those that repeat a training episode.",
)

_TEST_SHARE, _DEV_SHARE = 0.1, 0.01
_SCENES_EACH = 2
_LEAST_EXAMPLES = 2

_TARGETS = [(description, look) for description in grid.descriptions() for look in denoted(description)]
_RESTS = list(
    itertools.product(grid.VERBS, RELATIONS, grid.descriptions())
)  # of a command, beside its target
_ROUND = len(_TARGETS) * len(_RESTS) * _SCENES_EACH


def generate(seed: int, fraction: float, only: str | None) -> Iterator[tuple[str, pa.Table]]:
    """Tables of examples with their split's name."""
    return to_tables(_sketches(seed, fraction), only)


def _sketches(seed: int, fraction: float) -> Iterator[tuple[str, Sketch]]:
    dice, sizes = Dice(seed), Counter[str]()
    # An episode's lot is its command's plus its two cells', so that test_i shares no episode with train.
    command_lots: dict[Command, float] = {}
    cell_lots = [[dice.random() for _ in range(CELLS)] for _ in range(CELLS)]
    for number, candidate in enumerate(_candidates(seed, dice)):
        # Beyond the fraction, only splits that are still all but empty take examples.
        is_beyond = number >= fraction * _ROUND
        if is_beyond and all(sizes[split] >= _LEAST_EXAMPLES for split in SPLIT_SUMMARIES):
            return
        if candidate is None:
            continue
        command, state = candidate
        agent, target, reference = state[:3]
        met = [split for split, rule in RULES.items() if rule.holds(command, agent, target, reference)]
        if not met:
            lot = command_lots.setdefault(command, dice.random()) + cell_lots[agent["cell"]][target["cell"]]
            met = ["test_i" if lot % 1 < _TEST_SHARE else "dev" if dice.random() < _DEV_SHARE else "train"]
        if len(met) == 1 and not (is_beyond and sizes[met[0]] >= _LEAST_EXAMPLES):
            sizes[met[0]] += 1
            yield met[0], _sketch(command, state)


def _sketch(command: Command, state: State) -> Sketch:
    layers = array("b", [EMPTY]) * (2 * CELLS)
    for thing in state[1:]:
        layers[thing["cell"]] = thing["kind"]
    return Sketch(command.text, (command.verb, None), state[0]["cell"], state[1]["cell"], layers.tobytes())


def _candidates(seed: int, dice: Dice) -> Iterator[tuple[Command, State] | None]:
    """Round after round in random order, with None for each candidate that yields no scene."""
    for number in itertools.count():
        random = np.random.default_rng([seed, number])
        agents, targets = (cells.tolist() for cells in draw_placements(random, resampling=1))
        placements = {
            (look, relation): [
                pair for pair in zip(*cells, strict=True) if reference_cells(pair[1], relation)
            ]
            for look, *cells in zip(KINDS, agents, targets, strict=True)
            for relation in RELATIONS
        }
        for index in map(int, random.permutation(_ROUND // _SCENES_EACH)):
            (description, look), (verb, relation, reference) = (
                _TARGETS[index % len(_TARGETS)],
                _RESTS[index // len(_TARGETS)],
            )
            command, unused = (
                Command(verb, description, relation, reference),
                list(placements[look, relation]),
            )
            for _ in range(_SCENES_EACH):
                placement = unused.pop(dice.pick(range(len(unused))))
                state = None if description == reference else draw_scene(dice, command, look, *placement)
                yield None if state is None else (command, state)
