"""Generating gSCAN: every command with every placement, divided among the splits as in the published data.

One *round* has the published size. More data is more rounds, each with placements of its own.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.worlds.grid import GRID_SIZE
from demogen.datasets_scripts.worlds.gscan.language import COMMANDS, RULES, SPLIT_SUMMARIES, rules_met
from demogen.datasets_scripts.worlds.gscan.scenes import denotations, draw_placements, draw_scenes
from demogen.datasets_scripts.worlds.scenes import CELLS, KINDS, MAX_MOVES, SCENE, to_table
from modeling_demogen.records import InputError

_SPLITS = tuple(SPLIT_SUMMARIES)
_TRAIN, _DEV, _TEST_A = map(_SPLITS.index, ("train", "dev", "test_a"))
_DISCARDED = -1
_TEST_A_SHARE, _DEV_SHARE = 0.1, 0.01
_PUBLISHED_TEST_A = 19_282
_BLOCK = 32_768


def generate(seed: int, fraction: float, only: str | None, k_shot: int = 1) -> Iterator[tuple[str, pa.Table]]:
    """Tables of examples with their split's name. Within a round, each split is in random order."""
    instructions = [command.text for command in COMMANDS]
    episodes = _Episodes()
    written: Counter[str] = Counter()
    for number in range(math.ceil(fraction)):
        random = np.random.default_rng([seed, number])
        share = min(1.0, fraction - number)
        scenes, splits = _draw_round(random, share)
        episodes.separate(scenes, splits)
        if share < 1:
            # A small train set rules out fewer of test_a's examples, which would leave it out of proportion.
            surplus = np.flatnonzero(splits == _TEST_A)[math.ceil(share * _PUBLISHED_TEST_A) :]
            splits[surplus] = _DISCARDED
        if number == 0:
            _move_shots(splits, k_shot)
        for code, split in enumerate(_SPLITS):
            if only not in (None, split):
                continue
            members = np.flatnonzero(splits == code)
            for start in range(0, len(members), _BLOCK):
                block = scenes[members[start : start + _BLOCK]]
                ids = [f"{split}-{written[split] + row}" for row in range(len(block))]
                written[split] += len(block)
                yield split, to_table(block, instructions, ids)
        del scenes  # or two rounds would be in memory at once


def _move_shots(splits: np.ndarray, k_shot: int) -> None:
    for split in (split for split, rule in RULES.items() if rule.shots):
        members = np.flatnonzero(splits == _SPLITS.index(split))
        if k_shot >= len(members):
            raise InputError(
                f"k-shot is {k_shot}, but at this fraction {split} can spare only {len(members) - 1} examples"
            )
        splits[members[:k_shot]] = _TRAIN


def _draw_round(random: np.random.Generator, share: float) -> tuple[np.ndarray, np.ndarray]:
    """`share` of a round's scenes in random order, and the index of each one's split."""
    command, kind = denotations().T
    agents, targets = draw_placements(random)
    down = np.sign(targets // GRID_SIZE - agents // GRID_SIZE)
    right = np.sign(targets % GRID_SIZE - agents % GRID_SIZE)
    splits = _split_by_bearing()[np.arange(len(kind))[:, None], down[kind] + 1, right[kind] + 1].ravel()

    candidates = random.permutation(len(splits))
    splits = splits[candidates]
    pool = np.flatnonzero(splits == _TRAIN)
    tests = int(len(pool) * _TEST_A_SHARE)
    splits[pool[:tests]] = _TEST_A
    splits[pool[tests : tests + int((len(pool) - tests) * _DEV_SHARE)]] = _DEV
    for code in range(len(_SPLITS)):
        members = np.flatnonzero(splits == code)
        # At least two, so that a split which gives an example to train still has one.
        splits[members[max(2, round(share * len(members))) :]] = _DISCARDED
    candidates, splits = candidates[splits != _DISCARDED], splits[splits != _DISCARDED]

    scenes = np.empty(len(candidates), SCENE)
    for start in range(0, len(scenes), _BLOCK):
        pair, placement = np.divmod(candidates[start : start + _BLOCK], agents.shape[1])
        cells = agents[kind[pair], placement], targets[kind[pair], placement]
        scenes[start : start + _BLOCK] = draw_scenes(random, command[pair], kind[pair], *cells)
    return scenes, splits


@cache
def _split_by_bearing() -> np.ndarray:
    """[denotations, 3, 3]: the split that the rules give, by the signs of the target's offset."""
    agent = {"row": 1, "column": 1}
    splits = np.empty((len(denotations()), 3, 3), np.int8)
    for pair, (command, kind) in enumerate(denotations().tolist()):
        shape, color, size = KINDS[kind]
        for row, column in itertools.product(range(3), repeat=2):
            target = {"shape": shape, "color": color, "size": size, "row": row, "column": column}
            met = rules_met(COMMANDS[command], agent, target) or ["train"]
            splits[pair, row, column] = _SPLITS.index(met[0]) if len(met) == 1 else _DISCARDED
    return splits


class _Episodes:
    """Keeps test_a free of training episodes: the same command, actions and target cell.

    Given the command, those follow from the two cells and the number of moves, so a fixed table holds them.
    """

    _SHAPE = (len(COMMANDS), CELLS, CELLS, MAX_MOVES + 1)

    def __init__(self) -> None:
        self._trained = np.zeros(math.prod(self._SHAPE), bool)
        self._tested = np.zeros_like(self._trained)

    def separate(self, scenes: np.ndarray, splits: np.ndarray) -> None:
        """Correct `splits` in place."""
        episode = np.ravel_multi_index(
            tuple(scenes[field] for field in ("instruction", "agent", "target", "moves")), self._SHAPE
        )
        # What an earlier round tests must stay out of training.
        splits[np.isin(splits, (_TRAIN, _DEV)) & self._tested[episode]] = _TEST_A
        self._trained[episode[np.isin(splits, (_TRAIN, _DEV))]] = True
        splits[(splits == _TEST_A) & self._trained[episode]] = _DISCARDED
        self._tested[episode[splits == _TEST_A]] = True
