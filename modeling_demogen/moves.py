"""The state that some actions leave. Nothing here knows an action: training infers what each one does."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from .frame import MOTIONS
from .records import POSITION, Record, clean_value, fold, list_entities

AXES = ((0, 1), (1, 0), (0, -1), (-1, 0))  # one step ahead, for each heading
VANISHES: tuple[Any, ...] = ()


class Pose(NamedTuple):
    row: int
    column: int
    heading: int


def plain_state(state: object) -> list[Record]:
    """A copy with the names and positions as training has them, and every other value as it was written."""
    things = [
        {fold(str(name)): value for name, value in one.items() if value is not None}
        for one in list_entities(state)
    ]
    return [one | {axis: clean_value(axis, one[axis]) for axis in POSITION if axis in one} for one in things]


def cell_of(thing: Record) -> tuple[Any, Any]:
    return thing.get("row"), thing.get("column")


def has_agent(state: Sequence[Record] | None) -> bool:
    return state is not None and len(state) > 0 and None not in cell_of(state[0])


@dataclass
class Moves:
    """What the actions of one world do. A state's first entity is the agent.

    Attributes:
        motions: For each action that moves the agent, its name in `frame.MOTIONS`.
        faces: The agent acts on the cell in front of it, and not on its own.
        start_heading: The agent's heading, where no attribute tells it.
        heading_name, headings: That attribute, and each of its values with the heading that it means.
        side: Of the smallest square that holds training's grid.
        turns: With no such attribute, and routes that follow the compass: the actions that make 0 to 3 right
            turns. Without them, routes follow the agent.
        effects: What an action does to the entity that the agent has reached. Each effect is `VANISHES`, or
            an attribute, its old value and its new one.
    """

    motions: dict[str, str] = field(default_factory=dict)
    faces: bool = False
    start_heading: int = 0
    heading_name: str | None = None
    headings: Sequence[Sequence[Any]] = ()
    side: int = 0
    turns: Sequence[Sequence[str]] = ()
    effects: dict[str, list[Sequence[Any]]] = field(default_factory=dict)

    def poses(self, agent: Record, actions: Sequence[str]) -> Iterator[Pose]:
        """Before the actions, and after each."""
        row, column, heading = agent["row"], agent["column"], self._heading(agent)
        yield Pose(row, column, heading)
        for action in actions:
            ahead, right, turns = self._motion(action)
            down, across = AXES[heading := (heading + turns) % 4]
            row, column = row + ahead * down + right * across, column + ahead * across - right * down
            yield Pose(row, column, heading)

    def reached(self, pose: Pose) -> tuple[int, int]:
        down, across = AXES[pose.heading]
        return pose.row + self.faces * down, pose.column + self.faces * across

    def after(self, state: Sequence[Record], actions: Sequence[str]) -> list[Record]:
        """If no state can say which way the agent then faces, the scene is turned, or `aimed` mends it."""
        agent, *things = state
        poses = list(self.poses(agent, actions))
        for action, pose in zip(actions, poses[1:], strict=True):
            if effects := self.effects.get(action):
                cell = self.reached(pose)
                changed = (_changed(one, effects) if cell_of(one) == cell else one for one in things)
                things = [one for one in changed if one is not None]
        row, column, heading = poses[-1]
        things = [agent | {"row": row, "column": column}, *things]
        if self.turns:
            return things
        sayable: dict[int, Any] = {way: {self.heading_name: value} for value, way in self.headings}
        sayable = sayable or {self.start_heading: {}}
        side = max(self.side, *(1 + (index or 0) for one in state for index in cell_of(one)))
        while heading not in sayable:
            things, heading = [_turned_right(one, side) for one in things], (heading + 1) % 4
        return [things[0] | sayable[heading], *things[1:]]

    def aimed(self, answers: Iterable[list[str]]) -> Iterator[list[str]]:
        """Each answer begins at the first heading. Mend its first turns, to follow the answers before it."""
        turned = 0
        for answer in answers:
            if self.turns and turned % 4 and any(action in self.motions for action in answer):
                opening = self.opening(answer)
                others = [action for action in opening if action not in self.motions]
                answer = [*self.turns[(self.turned(opening) - turned) % 4], *others, *answer[len(opening) :]]
            turned += self.turned(answer)
            yield answer

    def opening(self, actions: Sequence[str]) -> list[str]:
        """Those before the first step."""
        return list(takewhile(lambda action: not any(self._motion(action)[:2]), actions))

    def turned(self, actions: Sequence[str]) -> int:
        return sum(self._motion(action)[2] for action in actions) % 4

    def _motion(self, action: str) -> tuple[int, int, int]:
        return MOTIONS[self.motions.get(action, "none")]

    def _heading(self, agent: Record) -> int:
        own = agent.get(self.heading_name or "")
        return next((way for value, way in self.headings if _is_same(value, own)), self.start_heading)


def _is_same(value: object, other: object) -> bool:
    return value == other or clean_value("a value", value) == clean_value("a value", other)


def _changed(thing: Record, effects: Sequence[Sequence[Any]]) -> Record | None:
    if not all(effects):
        return None
    return thing | {name: new for name, old, new in effects if _is_same(old, thing.get(name))}


def _turned_right(thing: Record, side: int) -> Record:
    row, column = cell_of(thing)
    return thing if row is None or column is None else thing | {"row": column, "column": side - 1 - row}
