"""One attempt at each of many ReaSCAN scenes: the objects that a command describes, and near misses of them.

A *cast* is one object for each of some descriptions, standing in their relations. In arrays, the last axis
is the scene, and a description is a colour, a size word and a noun.
"""

from functools import cache

import numpy as np

from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.grid import GRID_SIZE
from demogen.datasets_scripts.worlds.reascan.language import INSIDE
from demogen.datasets_scripts.worlds.reascan.referents import (
    ABSENT,
    ANY_COLOR,
    ANY_NOUN,
    ANY_SIZE,
    BOX,
    COLORS,
    NOUNS,
    RELATION,
    SMALL,
    Objects,
    fitting,
)
from demogen.datasets_scripts.worlds.scenes import CELLS

COLOR, SIZE_WORD, NOUN = range(3)

_OBJECTS = 13  # random objects make a scene up to this many
_SLOTS = 17  # three clauses: four described objects, three casts of three, and four of contrasting size
_VALUES = np.array([len(grid.COLORS), len(grid.SIZE_WORDS), len(grid.SHAPES)])
_FREE = len(RELATION)  # the code of no relation, beside those of RELATION


class Attempt:
    """`said` is [clauses + 1, 3, scenes] and `relations` [clauses, scenes]. Described objects come first."""

    def __init__(
        self, random: np.random.Generator, said: np.ndarray, relations: np.ndarray, nested: bool
    ) -> None:
        self.random, self.said, self.relations, self.nested = random, said, relations, nested
        scenes = said.shape[-1]
        self.objects = Objects(*np.full((len(Objects._fields), _SLOTS, scenes), ABSENT, np.int8))
        self.failed = np.zeros(scenes, bool)  # a line was full, or every corner that a box could have
        self._each = np.arange(scenes)
        self._count = np.zeros(scenes, int)
        self._taken = np.zeros(
            (2, scenes), np.uint64
        )  # a bit for each cell: of objects, and of boxes' corners
        # The low and the high size, by noun and colour, wherever a size word compares; otherwise 0.
        self._scales = np.zeros((2, len(NOUNS), len(COLORS), scenes), np.int8)

    def populate(self, change: np.ndarray) -> None:
        """`change` is [2, scenes]: the description and the word that the attribute distractor alters."""
        said, relations, everywhere = self.said, self.relations, np.ones(len(self._each), bool)
        shapes, colors = self._draw_looks(said, relations)
        self._draw_scales(shapes)
        self._place_cast(said, relations, shapes, colors, everywhere)
        # Relation distractors: the command without one clause. A nested one can lose only its last.
        for clause in range(self.nested, len(relations)):
            self._add_cast(np.delete(said, clause + 1, 0), np.delete(relations, clause, 0), everywhere)
        self._add_cast(self._changed(change), relations, change[0] != ABSENT)
        for place in range(len(said)):
            self._add_contrast(place, (change[0] != place) | (change[1] != SIZE_WORD))
        if len(relations) == 2:
            self._add_cast(self._swapped(), relations, (relations != RELATION[INSIDE]).all(axis=0))
        self._add_random(shapes, colors)

    def draw_agents(self) -> np.ndarray:
        """A cell for each agent. It may be a box's corner."""
        return self._choose(_places()[_FREE, 0, 0] & ~self._taken[0])

    def _below(self, limit: int | np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
        return (self.random.random(shape or len(self._each)) * limit).astype(np.int8)

    def _choose(self, options: np.ndarray, first: np.ndarray | bool = False) -> np.ndarray:
        """The place of a random one of each number's set bits, or of its lowest."""
        skip = np.where(first, 0, self._below(np.bitwise_count(options)))
        place = np.zeros_like(options)
        for width in (32, 16, 8, 4, 2, 1):
            lower = np.bitwise_count((options >> place) & np.uint64((1 << width) - 1)).view(np.int8)
            beyond = skip >= lower
            skip -= lower * beyond
            place += beyond * np.uint64(width)
        return np.minimum(place, CELLS - 1).astype(np.int8)

    def _add_cast(self, said: np.ndarray, relations: np.ndarray, where: np.ndarray) -> None:
        if where.any():
            self._place_cast(said, relations, *self._draw_looks(said, relations), where)

    def _draw_looks(self, said: np.ndarray, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A shape and a colour for each description. Nested commands relate only rows and columns."""
        nouns, named = said[:, NOUN], said[:, COLOR]
        shapes = np.where(nouns == ANY_NOUN, self._below(len(grid.SHAPES), nouns.shape), nouns)
        colors = np.where(named == ANY_COLOR, self._below(len(grid.COLORS), named.shape), named)
        for place, relation in enumerate(relations, 1):
            # The partner leads, since a swap can give it a word where the relation allows none.
            np.copyto(shapes[0], shapes[place], where=relation == RELATION["shape"])
            np.copyto(colors[0], colors[place], where=relation == RELATION["color"])
        return shapes, colors

    def _draw_scale(self) -> np.ndarray:
        low = 1 + self._below(len(grid.SIZES) - 1)
        return np.array([low, low + 1 + self._below(len(grid.SIZES) - low)])

    def _draw_scales(self, shapes: np.ndarray) -> None:
        for (color, size_word, noun), shape in zip(self.said, shapes, strict=True):
            rows = np.flatnonzero(size_word != ANY_SIZE)
            compared = (color[rows, None] == ANY_COLOR) | (color[rows, None] == np.arange(len(COLORS)))
            # [rows, 2, colours]. Descriptions that compare the same objects share a scale.
            old = self._scales[:, shape[rows], :, rows]
            shared = (old * compared[:, None]).max(axis=2)
            scale = np.where(shared > 0, shared, self._draw_scale().T[rows])
            self._scales[:, shape[rows], :, rows] = np.where(compared[:, None], scale[:, :, None], old)
            self._scales[:, noun[rows], color[rows], rows] = scale.T

    def _draw_size(self, said: np.ndarray, shape: np.ndarray, color: np.ndarray) -> np.ndarray:
        end, is_sized = (said[SIZE_WORD] != SMALL).astype(int), said[SIZE_WORD] != ANY_SIZE
        of_words = self._scales[end, said[NOUN], said[COLOR], self._each] * is_sized
        of_look = self._scales[end, shape, color, self._each]
        free = np.where(is_sized, self._draw_scale()[end, self._each], 1 + self._below(len(grid.SIZES)))
        return np.where(of_words > 0, of_words, np.where(of_look > 0, of_look, free))

    def _place_cast(
        self,
        said: np.ndarray,
        relations: np.ndarray,
        shapes: np.ndarray,
        colors: np.ndarray,
        where: np.ndarray,
    ) -> None:
        sizes = list(map(self._draw_size, said, shapes, colors))
        for place, relation in enumerate(relations, 1):
            # The partner leads only if a size word elsewhere has left it no choice.
            is_bound = self._scales[0, shapes[place], colors[place], self._each] > 0
            common = np.where(is_bound, sizes[place], sizes[0])
            for size in (sizes[0], sizes[place]):
                np.copyto(size, common, where=relation == RELATION["size"])
        anchor = self._put(shapes[0], colors[0], sizes[0], where)
        for place, relation in enumerate(relations, 1):
            cell = self._put(shapes[place], colors[place], sizes[place], where, relation, anchor)
            anchor = cell if self.nested else anchor

    def _put(
        self,
        shape: np.ndarray,
        color: np.ndarray,
        size: np.ndarray,
        where: np.ndarray,
        relation: np.ndarray | int = _FREE,
        anchor: np.ndarray | int = 0,
    ) -> np.ndarray:
        is_box = shape == BOX
        options = _places()[relation, anchor, size * is_box] & ~np.where(
            is_box, self._taken[1], self._taken[0]
        )
        self.failed |= where & (options == 0)
        # In a line, the first free cell, and so mostly one on the edge. The published data has this bias too.
        cell = self._choose(options, (relation == RELATION["row"]) | (relation == RELATION["column"]))
        self._taken |= np.array([where & ~is_box, where & is_box], np.uint64) << cell.astype(np.uint64)
        rows = np.flatnonzero(where)
        slots = self._count[rows] * len(where) + rows
        for field, values in zip(
            self.objects, (*np.divmod(cell, GRID_SIZE), color, shape, size), strict=True
        ):
            field.put(slots, values[rows])
        self._count += where
        return cell

    def _changed(self, change: np.ndarray) -> np.ndarray:
        said, values = self.said.copy(), _VALUES[change[1]]
        word = (*change, self._each)
        said[word] = (said[word] + 1 + self._below(values - 1)) % values
        return said

    def _swapped(self) -> np.ndarray:
        """The last two descriptions exchange their colours, or else their size words and nouns."""
        head, one, other = self.said
        differs = one != other
        by_color = differs[COLOR] & (~differs[SIZE_WORD:].any(axis=0) | (self._below(2) == 0))
        swaps = np.array([by_color, ~by_color, ~by_color])
        return np.array([head, np.where(swaps, other, one), np.where(swaps, one, other)])

    def _add_contrast(self, place: int, where: np.ndarray) -> None:
        """An object of the opposite size, unless the command describes one itself."""
        color, size_word, noun = self.said[place]
        described = Objects(*(field[: len(self.said)] for field in self.objects))
        has_contrast = fitting(np.array([color, size_word, described.shape[place]]), described)[place]
        opposite = np.array([[color, size_word == SMALL, noun]], np.int8)
        self._add_cast(opposite, self.relations[:0], where & ~has_contrast)

    def _add_random(self, shapes: np.ndarray, colors: np.ndarray) -> None:
        """Objects of no described shape and colour or, without a clause, not of the target's shape."""
        count = len(grid.COLORS)
        if len(self.relations):
            barred = np.bitwise_or.reduce(1 << (shapes.astype(int) * count + colors))
        else:
            barred = ((1 << count) - 1) << (shapes[0].astype(int) * count)
        looks = (((1 << len(grid.SHAPES) * count) - 1) & ~barred).astype(np.uint64)
        while (where := self._count < _OBJECTS).any():
            shape, color = np.divmod(self._choose(looks), count)
            size = self._scales[self._below(2), shape, color, self._each]
            self._put(shape, color, np.where(size > 0, size, 1 + self._below(len(grid.SIZES))), where)


@cache
def _places() -> np.ndarray:
    """[relation, the other object's cell, a box's size or 0]: a bit for each cell where an object may go."""
    relation, other, size, cell = np.indices((_FREE + 1, CELLS, len(grid.SIZES) + 1, CELLS))
    allowed = np.ones(cell.shape, bool)
    for line, at, other_at in zip(
        ("row", "column"), divmod(cell, GRID_SIZE), divmod(other, GRID_SIZE), strict=True
    ):
        allowed &= at + size <= GRID_SIZE
        allowed &= (relation != RELATION[line]) | (at == other_at)
        allowed &= (relation != RELATION[INSIDE]) | ((at <= other_at) & (other_at < at + size))
    return (allowed.astype(np.uint64) << cell.astype(np.uint64)).sum(axis=-1)
