"""Drawing gSCAN's scenes: where the agent and the target stand, and what is there to distract."""

from functools import cache

import numpy as np

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import GRID_SIZE
from demogen.datasets_scripts.worlds.gscan.language import COMMANDS
from demogen.datasets_scripts.worlds.scenes import (
    CELLS,
    EMPTY,
    KINDS,
    SCENE,
    VERB_ADVERBS,
    attributes_of,
    count_moves,
    kind_of,
)

RESAMPLING = 5  # placements for each direction and distance, in the published data

_DISTRACTORS = 11
_FORBIDDEN_SIZE = {"small": grid.SIZES[-1], "big": grid.SIZES[0], None: None}


@cache
def denotations() -> np.ndarray:
    """[3600, 2]: every command, by its index, with every kind of object that it can refer to."""
    return np.array(
        [
            (index, kind)
            for index, command in enumerate(COMMANDS)
            for kind, (shape, color, size) in enumerate(KINDS)
            if shape == command.shape
            and command.color in (None, color)
            and size != _FORBIDDEN_SIZE[command.size_word]
        ]
    )


def draw_placements(
    random: np.random.Generator, resampling: int = RESAMPLING
) -> tuple[np.ndarray, np.ndarray]:
    """The agent's and the target's cells, each [kinds, 12 + 44 * resampling], for all a kind's commands."""
    far = GRID_SIZE - 1
    straight = [1, *list(range(2, far)) * resampling, far]
    diagonal = [*list(range(2, 2 * far)) * resampling, 2 * far]
    bearings = [(*step, distance) for step in grid.STEPS for distance in straight]
    bearings += [(down, right, distance) for down in (-1, 1) for right in (-1, 1) for distance in diagonal]
    down, right, distance = np.transpose(bearings)
    shape = (len(KINDS), len(bearings))

    vertical = random.integers(
        np.maximum(1, distance - far), np.clip(distance - 1, 1, far), shape, endpoint=True
    )
    vertical = np.where(down * right != 0, vertical, distance * abs(down))
    rows, columns = down * vertical, right * (distance - vertical)
    row = random.integers(np.maximum(0, -rows), GRID_SIZE - np.maximum(0, rows))
    column = random.integers(np.maximum(0, -columns), GRID_SIZE - np.maximum(0, columns))
    agent = row * GRID_SIZE + column
    return agent, agent + rows * GRID_SIZE + columns


def draw_scenes(
    random: np.random.Generator, command: np.ndarray, kind: np.ndarray, agent: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """One `SCENE` for each command, with its target of the given kind and fresh distractors."""
    scenes = np.empty(len(command), SCENE)
    scenes["instruction"], scenes["agent"], scenes["target"] = command, agent, target
    scenes["verb_adverb"] = np.array([VERB_ADVERBS.index((each.verb, each.adverb)) for each in COMMANDS])[
        command
    ]

    each = np.arange(len(scenes))
    lots = random.random((len(scenes), CELLS))
    lots[each, agent] = lots[each, target] = np.inf
    board = scenes["board"]
    board[:] = EMPTY
    board[each[:, None], lots.argsort(axis=1)[:, :_DISTRACTORS]] = _draw_distractors(random, command, kind)
    board[each, target] = kind
    scenes["moves"] = count_moves(scenes)
    return scenes


def _draw_distractors(random: np.random.Generator, command: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """[scenes, 11] kinds. The slots: five groups, a second object for each, and the target's look-alike."""
    names_color = np.array([each.color is not None for each in COMMANDS])[command, None]
    small = np.array([each.size_word == "small" for each in COMMANDS])[command, None]
    names_size = np.array([each.size_word is not None for each in COMMANDS])[command, None]
    target_shape, target_color, target_size = attributes_of(kind[:, None])
    count, shapes, colors, sizes = len(kind), len(grid.SHAPES), len(grid.COLORS), len(grid.SIZES)

    # A group is a (shape, colour) other than the target's, and half of the groups appear.
    own, others = target_shape * colors + target_color, shapes * colors - 1
    groups = (own + 1 + random.random((count, others)).argsort(axis=1)[:, : others // 2]) % (others + 1)
    shape, color = np.divmod(np.hstack([groups, groups, own]), colors)
    # A bare shape has just one distractor, of another shape.
    bare = ~names_color & ~names_size
    shape = np.where(bare, (target_shape + random.integers(1, shapes, (count, 1))) % shapes, shape)
    color = np.where(bare, random.integers(colors, size=(count, 1)), color)

    # Whatever else fits the description must be larger than a small target, or smaller than a big one.
    rival = names_size & (shape == target_shape) & (~names_color | (color == target_color))
    size = random.integers(
        np.where(rival & small, target_size + 1, 0), np.where(rival & ~small, target_size, sizes)
    )
    used = np.where(names_size, _DISTRACTORS, np.where(names_color, others // 2, 1))
    return np.where(np.arange(_DISTRACTORS) < used, kind_of(shape, color, size), EMPTY)
