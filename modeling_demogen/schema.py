"""What a state is made of: the attributes of its entities, and their known values."""

import bisect
import reprlib
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from .records import POSITION, Entity, InputError, Value, clean_entity, clean_value, list_entities, located

MAX_POSITION = 127  # of a row or a column beyond training's grid
_REMEMBERED_ENTITIES = 1 << 16
_brief = reprlib.Repr()
_brief.maxlist = 12


@dataclass
class Attribute:
    name: str
    kind: Literal["named", "number", "row", "column"]
    values: list[Value]  # numbers ascend, so their indices compare as they do
    required: bool = False  # every training entity has it
    continuous: bool = False  # `values` are levels, and any number takes the nearest

    def level(self, number: float) -> int:
        """The index of the nearest value, from 1."""
        levels: list[Any] = self.values
        above = min(bisect.bisect_left(levels, number), len(levels) - 1)
        return above if above and 2 * number < levels[above - 1] + levels[above] else above + 1


@dataclass
class StateSchema:
    attributes: list[Attribute] = field(default_factory=list)
    agent: Entity = field(default_factory=dict)  # values that mark the agent: it alone has them, always
    keeps_order: bool = False  # only for measuring what a file's order leaks

    def __post_init__(self) -> None:
        self._columns = {attribute.name: column for column, attribute in enumerate(self.attributes)}
        self._indices = [
            {value: index for index, value in enumerate(attribute.values, 1)} for attribute in self.attributes
        ]
        self._position_columns = [i for i, found in enumerate(self.attributes) if found.kind in POSITION]
        self._agent_marks = [
            (self._columns[name], self._indices[self._columns[name]][value])
            for name, value in self.agent.items()
        ]
        self._codes = {
            attribute.name
            for attribute in self.attributes
            if any(clean_value(attribute.name, value) != value for value in attribute.values)
        }
        self._continuous = [(i, found) for i, found in enumerate(self.attributes) if found.continuous]
        self._remembered: dict[tuple[str, bool], tuple[int, ...]] = {}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "StateSchema":
        attributes = [Attribute(**attribute) for attribute in stored["attributes"]]
        return cls(attributes, stored["agent"], stored["keeps_order"])

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(self)
        for attribute in stored["attributes"]:
            if not attribute["continuous"]:
                del attribute["continuous"]  # as in stored fingerprints
        return stored

    def encode(self, state: object, any_grid: bool = False) -> np.ndarray:
        """Value indices of shape (entities, attributes), 0 where absent.

        The agent stays first and the others are sorted, so their order in a file can leak nothing. With
        `any_grid`, the indices of rows and columns count on past those of training.
        """
        rows = self.encode_in_order(state, any_grid)
        if self._agent_marks:
            self._check_agent(rows)
        agents = int(bool(rows) and any(rows[0][column] for column in self._position_columns))
        if not self.keeps_order:
            rows[agents:] = sorted(rows[agents:])
        return np.array(rows, dtype=np.int16).reshape(len(rows), len(self.attributes))

    def encode_in_order(self, state: object, any_grid: bool = False) -> list[tuple[int, ...]]:
        """Each entity's value indices, in the order of the state."""
        entities = list_entities(state)
        rows = [self._encode_entity(entity, number, any_grid) for number, entity in enumerate(entities, 1)]
        cleaned = [clean_entity(entity) for entity in entities] if self._continuous else []
        for column, attribute in self._continuous:
            numbers: list[Any] = [entity.get(attribute.name) for entity in cleaned]
            levels = {
                number: row[column] for number, row in zip(numbers, rows, strict=True) if number is not None
            }
            levels = _apart(levels, len(attribute.values))
            rows = [
                (*row[:column], levels.get(n, 0), *row[column + 1 :])
                for n, row in zip(numbers, rows, strict=True)
            ]
        return rows

    def beyond_training(self, rows: np.ndarray) -> list[str]:
        """A warning if encoded entities stand outside training's grid."""
        for column in self._position_columns:
            name, size = self.attributes[column].name, len(self.attributes[column].values)
            if (furthest := rows[:, column].max(initial=0)) > size:
                return [f"the state reaches {name} {furthest - 1}, and training only {name} {size - 1}"]
        return []

    def _encode_entity(self, entity: object, number: int, any_grid: bool) -> tuple[int, ...]:
        # A data set repeats a few thousand entities millions of times.
        key = repr(entity), any_grid
        if (row := self._remembered.get(key)) is None:
            with located(f"entity {number} of the state"):
                row = self._look_up(clean_entity(entity, self._codes), any_grid)
            if len(self._remembered) < _REMEMBERED_ENTITIES:
                self._remembered[key] = row
        return row

    def _look_up(self, entity: Entity, any_grid: bool) -> tuple[int, ...]:
        row = [0] * len(self.attributes)
        for name, value in entity.items():
            if name not in self._columns:
                known = ", ".join(self._columns) or "no attributes"
                raise InputError(f"unknown attribute {name!r} (value {value!r}); training had {known}")
            column = self._columns[name]
            is_open = any_grid and column in self._position_columns
            if value in self._indices[column]:
                row[column] = self._indices[column][value]
            elif self.attributes[column].continuous and not isinstance(value, str):
                row[column] = self.attributes[column].level(value)
            elif is_open and isinstance(value, int) and 0 <= value <= MAX_POSITION:
                row[column] = value + 1
            else:
                known = _brief.repr(self.attributes[column].values)
                known += f", and the limit is {MAX_POSITION}" * is_open
                raise InputError(f"{name} {value!r} is outside the model's schema; training had {known}")
        for attribute, index in zip(self.attributes, row, strict=True):
            if attribute.required and not index:
                raise InputError(f"{attribute.name} is missing; every entity in training had one")
        return tuple(row)

    def _check_agent(self, rows: list[tuple[int, ...]]) -> None:
        column, index = self._agent_marks[0]
        agents = [number for number, row in enumerate(rows, 1) if row[column] == index]
        if agents != [1]:
            name = self.attributes[column].name
            found = f"entity {agents[-1]} has it" if agents else "no entity has it"
            raise InputError(
                f"the state's first entity, and no other, must be the agent, with {name} "
                f"{self.agent[name]!r}; {found}"
            )


def _apart(levels: dict[Any, int], most: int) -> dict[Any, int]:
    """Move a state's different numbers off a shared level, so that their indices compare as they do."""
    numbers, apart, last = sorted(levels), {}, 0
    for place, number in enumerate(numbers, 1):
        apart[number] = last = max(1, min(max(levels[number], last + 1), most - (len(numbers) - place)))
    return apart
