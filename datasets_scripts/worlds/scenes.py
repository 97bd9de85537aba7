"""Many grid examples at once, as small integers, and their spelling out as rows.

A *kind* numbers an object's (shape, colour, size), and a *cell* is `row * GRID_SIZE + column`.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import GRID_SIZE

CELLS = GRID_SIZE**2
KINDS = tuple(itertools.product(grid.SHAPES, grid.COLORS, grid.SIZES))
BOX_KINDS = tuple(itertools.product([grid.BOX], grid.COLORS, grid.SIZES))  # numbered after KINDS
EMPTY = -1
VERB_ADVERBS = tuple(itertools.product(grid.VERBS, (None, *grid.ADVERBS)))
MAX_MOVES = 2 * (GRID_SIZE - 1)

SCENE = np.dtype(
    [
        ("instruction", np.int32),  # an index into the world's instructions
        ("verb_adverb", np.int8),  # an index into VERB_ADVERBS
        ("agent", np.int8),
        ("target", np.int8),
        ("moves", np.int8),  # how many push or pull actions the answer has
        ("board", np.int8, CELLS),  # the kind in each cell, or EMPTY
    ]
)

_BLOCK = 32_768
_SPAN = range(1 - GRID_SIZE, GRID_SIZE)
_OFFSETS = tuple(itertools.product(_SPAN, _SPAN))


class Sketch(NamedTuple):
    """One example, from a generator that accepts or rejects them singly."""

    instruction: str
    verb_adverb: tuple[str, str | None]
    agent: int
    target: int
    layers: bytes  # [2, CELLS] of int8: the board, and the kind of each box at its corner


def kind_of(shape: np.ndarray, color: np.ndarray, size: np.ndarray) -> np.ndarray:
    """From indices into SHAPES, COLORS and SIZES."""
    return (shape * len(grid.COLORS) + color) * len(grid.SIZES) + size


def attributes_of(kind: np.ndarray) -> tuple[np.ndarray, ...]:
    # Not np.unravel_index, which gives wrong values for a long [n, 1] array in numpy 2.4.
    look, size = np.divmod(kind, len(grid.SIZES))
    return *np.divmod(look, len(grid.COLORS)), size


def count_moves(scenes: np.ndarray) -> np.ndarray:
    """The `moves` of `grid.act`, for all scenes together."""
    steps = np.array(
        [[grid.moving_step(*verb_adverb, offset) for offset in _OFFSETS] for verb_adverb in VERB_ADVERBS]
    )
    step = steps[scenes["verb_adverb"], _offset_index(scenes)]
    row, column = np.divmod(scenes["target"].astype(int), GRID_SIZE)
    board, each = scenes["board"], np.arange(len(scenes))
    sliding = np.array([verb != "walk" for verb, _ in VERB_ADVERBS])[scenes["verb_adverb"]]
    cells = np.zeros(len(scenes), int)
    for _ in range(GRID_SIZE - 1):
        row, column = row + step[:, 0], column + step[:, 1]
        sliding &= (row >= 0) & (row < GRID_SIZE) & (column >= 0) & (column < GRID_SIZE)
        sliding &= board[each, (row * GRID_SIZE + column) % CELLS] == EMPTY
        cells += sliding
    heavy = np.array([size >= grid.HEAVY_FROM for _, _, size in KINDS])[board[each, scenes["target"]]]
    return cells * np.where(heavy, 2, 1)


def to_table(
    scenes: np.ndarray, instructions: Sequence[str], ids: Sequence[str], boxes: np.ndarray | None = None
) -> pa.Table:
    """`boxes` is a second board, [scenes, CELLS], with the kind of each box at its corner."""
    row, column = np.divmod(scenes["target"].astype(np.int16), GRID_SIZE)
    columns = [
        pa.array(ids, pa.string()),
        pa.array(instructions, pa.string()).take(np.ascontiguousarray(scenes["instruction"])),
        _states(scenes, boxes),
        _actions(scenes),
        pa.StructArray.from_arrays([row, column], ["row", "column"]),
    ]
    return pa.table(columns, schema=grid.SCHEMA)


def to_tables(sketches: Iterable[tuple[str, Sketch]], only: str | None) -> Iterator[tuple[str, pa.Table]]:
    """Solve and spell out the sketches of each split, or of `only` one, a block at a time."""
    held: dict[str, list[Sketch]] = defaultdict(list)
    written: Counter[str] = Counter()
    for split, sketch in sketches:
        if only in (None, split):
            held[split].append(sketch)
            if len(held[split]) == _BLOCK:
                yield split, _sketched_table(split, written[split], held.pop(split))
                written[split] += _BLOCK
    for split, block in held.items():
        yield split, _sketched_table(split, written[split], block)


def _sketched_table(split: str, first: int, sketches: list[Sketch]) -> pa.Table:
    instructions, verb_adverbs, agents, targets, layers = zip(*sketches, strict=True)
    scenes = np.empty(len(sketches), SCENE)
    scenes["instruction"], scenes["agent"], scenes["target"] = np.arange(len(scenes)), agents, targets
    scenes["verb_adverb"] = list(map(VERB_ADVERBS.index, verb_adverbs))
    scenes["board"], boxes = np.frombuffer(b"".join(layers), np.int8).reshape(-1, 2, CELLS).swapaxes(0, 1)
    scenes["moves"] = count_moves(scenes)
    return to_table(scenes, instructions, [f"{split}-{first + row}" for row in range(len(scenes))], boxes)


def _offset_index(scenes: np.ndarray) -> np.ndarray:
    target, agent = scenes["target"].astype(int), scenes["agent"].astype(int)
    rows, columns = target // GRID_SIZE - agent // GRID_SIZE, target % GRID_SIZE - agent % GRID_SIZE
    return (rows - _SPAN.start) * len(_SPAN) + columns - _SPAN.start


def _states(scenes: np.ndarray, boxes: np.ndarray | None) -> pa.ListArray:
    """The agent, then the objects by cell, so that their order says nothing about the target."""
    kinds = KINDS + BOX_KINDS
    looks: list[dict] = [{"shape": shape, "color": color, "size": size} for shape, color, size in kinds]
    looks.append({"shape": "agent", "direction": grid.HEADINGS[0]})
    entities = pa.array(
        [
            look | {"row": cell // GRID_SIZE, "column": cell % GRID_SIZE}
            for look in looks
            for cell in range(CELLS)
        ],
        grid.ENTITY,
    )
    agent = len(kinds) * CELLS + scenes["agent"].astype(np.int32)
    layers = np.dstack([scenes["board"]] if boxes is None else [scenes["board"], boxes]).astype(np.int32)
    slots = np.column_stack([agent, (layers * CELLS + np.arange(CELLS)[:, None]).reshape(len(scenes), -1)])
    present = slots >= 0
    offsets = np.append(0, present.sum(axis=1).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, entities.take(slots[present]))


def _actions(scenes: np.ndarray) -> pa.ListArray:
    """Few answers differ, so the plain oracle spells each once."""
    shape = (len(VERB_ADVERBS), len(_OFFSETS), MAX_MOVES + 1)
    keys = np.ravel_multi_index((scenes["verb_adverb"], _offset_index(scenes), scenes["moves"]), shape)
    distinct, which = np.unique(keys, return_inverse=True)
    answers = [
        grid.spell_actions(*VERB_ADVERBS[verb_adverb], _OFFSETS[offset], moves)
        for verb_adverb, offset, moves in np.transpose(np.unravel_index(distinct, shape)).tolist()
    ]
    return pa.array(answers, pa.list_(pa.string())).take(which)
