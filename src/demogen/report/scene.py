"""A state and a path as shapes, in units of one cell."""

from collections.abc import Sequence
from typing import Any

from demogen.datasets_scripts.worlds import grid
from demogen.report.boards import Board, cell_of, is_box, is_placed, start_heading, trace
from modeling_demogen.records import POSITION, Entity

_FILLS = {
    "red": "#e0524d",
    "green": "#45a862",
    "yellow": "#f0c531",
    "blue": "#4a8be0",
    "orange": "#f08c2e",
    "purple": "#9a6bd0",
    "pink": "#ee93bd",
    "brown": "#9a6b45",
    "black": "#33373d",
    "white": "#ffffff",
}
_PLAIN_FILL = "#c5cbd3"


def scene(state: Sequence[Entity], actions: Sequence[str], board: Board) -> dict[str, Any] | None:
    """What the template needs to draw a grid, or None if the state has no grid."""
    if not state or not is_placed(state[0]):
        return None
    things = [(number, thing) for number, thing in enumerate(state[1:], 1) if is_placed(thing)]
    cells = [cell_of(state[0]), *(cell_of(thing) for _, thing in things)]
    rows, columns = (max(board.extent[axis], *(cell[axis] + 1 for cell in cells)) for axis in (0, 1))

    def centres(path: Sequence[grid.Cell], shift: float) -> list[tuple[float, float]]:
        """A wrong answer may leave the grid. Its path then runs along the edge."""
        return [
            (min(max(column + shift, 0), columns), min(max(row + shift, 0), rows)) for row, column in path
        ]

    boxes = [thing for _, thing in things if is_box(thing, board)]
    walked, moved = trace(actions, state, board)
    return {
        "rows": rows,
        "columns": columns,
        "agent": centres(cells[:1], 0.5)[0],
        "heading": start_heading(state[0], board),
        "things": [_shape(number, thing, board) for number, thing in things if not is_box(thing, board)],
        "boxes": [_box(number, thing) for number, thing in enumerate(boxes)],
        "walked": centres(walked, 0.5) if len(walked) > 1 else [],
        "moved": centres(moved, 0.72),  # beside the walk, which a pull retraces
    }


def _shape(number: int, thing: Entity, board: Board) -> dict[str, Any]:
    row, column = cell_of(thing)
    return {
        "x": column + 0.5,
        "y": row + 0.5,
        "radius": 0.08 + 0.085 * int(thing.get("size", 1)) if board.world else 0.36,
        "shape": thing.get("shape"),
        "fill": _FILLS.get(str(thing.get("color", thing.get("colour"))), _PLAIN_FILL),
        # Only a benchmark's objects are told in full by their look. Others get a number, and a line of text.
        "number": None if board.world else number,
        "title": describe(thing),
    }


def _box(number: int, box: Entity) -> dict[str, Any]:
    row, column = cell_of(box)
    inset = 0.04 + 0.05 * (number % 4)  # so that boxes with an edge in common both show it
    return {
        "x": column + inset,
        "y": row + inset,
        "side": int(box.get("size", 1)) - 2 * inset,
        "stroke": _FILLS.get(str(box.get("color")), _PLAIN_FILL),
        "title": describe(box),
    }


def describe(entity: Entity) -> str:
    return ", ".join(f"{name} {value}" for name, value in entity.items() if name not in POSITION)
