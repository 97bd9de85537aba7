"""How a user's own files spell an example. These are the flags of `data import`, `predict` and `teach`."""

import json
import re
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from modeling_demogen.records import InputError, Record

_PYTHON_LIST = re.compile(r"\s*\[(\{?'.*|[-\d\s]+\.\.\.[-\d\s]+)\]\s*$", re.DOTALL)
_NUMPY_LIST = re.compile(r"\s*\[([-\d\s]+)\]\s*")
_JSON_ARRAY = re.compile(r"\s*\[\s*[\[0-9]")


@dataclass(frozen=True, kw_only=True)
class QueryLayout:
    """How your own files spell a query."""

    instruction_column: str = "instruction"
    """The column that holds the instruction."""
    actions_column: str = "actions"
    """The column that holds the actions. A query needs none."""
    state_column: str | None = None
    """The column that holds the state. Left out, it is `state` where there is one."""
    columns: str | None = None
    """Names for the columns of a table that has no header, in order, such as instruction,actions,case."""
    quotes: Literal["csv", "text"] | None = None
    """Whether a table's double quotes enclose cells or are text. Left out, they enclose cells."""

    def column(self, role: str) -> str:
        """The lower-case name of the column for `instruction`, `state` or `actions`."""
        return (getattr(self, f"{role}_column", None) or role).strip().lower()

    def cell(self, record: Record, role: str) -> object:
        """What a row holds for a role. Only a state that no flag asked for may lack its column."""
        if self.column(role) not in record and (role != "state" or self.state_column is not None):
            raise InputError(
                f"there is no column {self.column(role)!r}, only {reprlib.repr(list(record))}; "
                f"--{role}-column names another"
            )
        return record.get(self.column(role))

    def query(self, record: Record) -> Record:
        """A row's `instruction` as text, and its `state`."""
        instruction, state = self.cell(record, "instruction"), self.cell(record, "state")
        if isinstance(instruction, str) and instruction.lstrip().startswith('["'):
            with suppress(ValueError, RecursionError):
                instruction = json.loads(instruction)
        if isinstance(instruction, list) and all(isinstance(word, str) for word in instruction):
            instruction = " ".join(instruction)
        refuse_python_list("instruction", instruction)
        refuse_python_list("state", state)
        if _is_array(state):
            raise InputError(
                "the state is an array, such as a one-hot grid, which does not name what it holds; write it "
                'as a list of entities, such as [{"shape": "circle", "row": 0, "column": 2}], or import the '
                "dataset.txt that it was made from"
            )
        return {"instruction": instruction, "state": state}


@dataclass(frozen=True, kw_only=True)
class Layout(QueryLayout):
    """How your own files spell an example."""

    answers: Literal["text", "actions", "accepted"] | None = None
    """Whether an answer is one text, a list of actions, or a list of texts of which any is right."""
    action_separator: str | None = None
    """Divide each answer at this, and store the list of actions. Left out, a text is stored as written."""


class Cell(str):
    """Text from a table, which has no other way to hold a list than to print it."""


def listed(role: str, cell: object, is_certain: bool = False) -> object:
    """The flat list that a table's cell prints, or with `is_certain` that any text does. Else the cell."""
    if not isinstance(cell, str if is_certain else Cell) or not str(cell).lstrip().startswith("["):
        return cell
    refuse_python_list(role, text := str(cell))
    if numbers := _NUMPY_LIST.fullmatch(text):
        return numbers[1].split()
    with suppress(ValueError, RecursionError):
        if all(type(item) in (str, int) for item in json.loads(text)) or is_certain:
            return json.loads(text)
    return cell


def refuse_python_list(role: str, cell: object) -> None:
    if isinstance(cell, str) and _PYTHON_LIST.match(cell):
        raise InputError(
            f"{reprlib.repr(cell)} under {role} is a list as Python prints it, which is not JSON and may be "
            "cut short; save the data with `to_json` or `to_parquet` in place of `to_csv`"
            + ", or give --answers text if it is the answer's own text"
            * (role == "actions")
        )


def _is_array(state: object) -> bool:
    if isinstance(state, str):
        return bool(_JSON_ARRAY.match(state))
    return (
        isinstance(state, list)
        and bool(state)
        and all(isinstance(each, list | int | float) for each in state)
    )
