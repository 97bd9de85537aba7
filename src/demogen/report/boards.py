"""What is known of the world that a query is drawn in, and where an answer takes the agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from demogen.datasets_scripts.worlds import WORLDS, grid
from demogen.datasets_scripts.worlds.grid import Cell
from modeling_demogen import DemoGenModel
from modeling_demogen.frame import MOTIONS
from modeling_demogen.records import POSITION, Entity, Value


@dataclass(frozen=True)
class Board:
    """`motions` gives an action's name in `frame.MOTIONS`. Without any, no path is drawn."""

    world: str | None = None  # the benchmark whose rules hold on it
    extent: Cell = (0, 0)  # the least rows and columns to draw
    motions: Mapping[str, str] = field(default_factory=dict)
    start_heading: int = 0
    headings: Mapping[tuple[str, Value], int] = field(default_factory=dict)  # by attribute and value
    separator: str | None = None  # if answers are text, and not runs of actions

    @property
    def is_gscan(self) -> bool:
        return self.world == "gscan"


_MOTIONS = {"walk": "forward", "turn left": "turn left", "turn right": "turn right"}
BOARDS = {name: Board(name, (grid.GRID_SIZE, grid.GRID_SIZE), _MOTIONS) for name in WORLDS}
GSCAN = BOARDS["gscan"]


def inferred_board(bundle: DemoGenModel) -> Board:
    """The grid and the motions that the bundle's training inferred from its data."""
    if bundle.bootstrap is None:
        return Board(separator=bundle.separator)
    config = bundle.bootstrap.config
    sizes = dict(zip(config.attribute_kinds, config.attribute_sizes, strict=True))
    motions = dict(zip(bundle.processor.symbols, config.motions or (), strict=False))
    headings = {}
    if config.heading_column is not None and config.headings is not None:
        attribute = bundle.processor.state_schema["attributes"][config.heading_column]
        marks = product([attribute["name"]], attribute["values"])
        headings = dict(zip(marks, config.headings[1:], strict=True))
    return Board(None, (sizes.get("row", 0), sizes.get("column", 0)), motions, config.start_heading, headings)


def board_of(bundle: DemoGenModel) -> Board:
    """A bundle does not name its world, so that is known by its grid, attributes, actions and words."""
    board, processor = inferred_board(bundle), bundle.processor
    is_on_the_grid = (
        processor is not None
        and board.extent == GSCAN.extent
        and set(processor.symbols) - {"stay"} == {*_MOTIONS, "push", "pull"}  # GSRR never stays
        and {attribute["name"] for attribute in processor.state_schema["attributes"]}
        == set(grid.ENTITY.names)
    )
    fitting = (
        name for name, world in WORLDS.items() if is_on_the_grid and set(processor.words) <= world.words
    )
    return BOARDS.get(next(fitting, ""), board)


def is_placed(entity: Entity) -> bool:
    return all(axis in entity for axis in POSITION)


def is_box(entity: Entity, board: Board) -> bool:
    """Only a benchmark's box is known to span several cells."""
    return board.world is not None and entity.get("shape") == grid.BOX


def cell_of(entity: Entity) -> Cell:
    return int(entity["row"]), int(entity["column"])


def start_heading(agent: Entity, board: Board) -> int | None:
    if agent.get("direction") in grid.HEADINGS and not board.headings:
        return grid.HEADINGS.index(str(agent["direction"]))
    return _inferred_heading(agent, board) if board.motions else None


def _inferred_heading(agent: Entity, board: Board) -> int:
    return next(
        (board.headings[mark] for mark in agent.items() if mark in board.headings), board.start_heading
    )


def trace(actions: Sequence[str], state: Sequence[Entity], board: Board) -> tuple[list[Cell], list[Cell]]:
    """The cells that the agent walks through, and in a benchmark the two ends of the move of an object."""
    cells = [cell_of(state[0])]
    # Inferred motions explain the data only together with the inferred heading.
    heading = (start_heading(state[0], board) or 0) if board.world else _inferred_heading(state[0], board)
    shoves, facing = 0, heading
    for action in actions:
        ahead, right, turns = MOTIONS[board.motions.get(action, "none")]
        heading = (heading + turns) % 4
        down, across = grid.STEPS[heading]
        if ahead or right:
            row, column = cells[-1]
            cells.append((row + ahead * down + right * across, column + ahead * across - right * down))
        if board.world and action in ("push", "pull"):
            shoves += 1 if action == "push" else -1
            facing = heading
    movable = (thing for thing in state[1:] if is_placed(thing) and not is_box(thing, board))
    held = next((thing for thing in movable if cell_of(thing) == cells[-1]), None)
    if not shoves or held is None:
        return cells, []
    distance = int(shoves / (2 if int(held.get("size", 1)) >= grid.HEAVY_FROM else 1))
    (row, column), (down, across) = cells[-1], grid.STEPS[facing]
    return cells, [cells[-1], (row + distance * down, column + distance * across)] if distance else []
