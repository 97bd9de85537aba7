"""How a user's own files spell an example. These are the flags of `data import`, `predict` and `teach`."""

import re
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from modeling_demogen.records import InputError, Record, parse_json

# What other people call a role's column. One is taken where a row has no other.
_USUAL = {
    "instruction": re.compile(
        "instructions|paraphrases|(input|question|utterance|prompt|command)s?|query|source|src|text|sentence|nl|in"
    ),
    "actions": re.compile(
        "(output|answer|target)s?|completion|response|tgt|trg|program|logical_form|sql|plan|references|out"
    ),
    "state": re.compile("state"),
}
_PYTHON_LIST = re.compile(r"\s*\[(\{?'.*|[-\d\s]+\.\.\.[-\d\s]+)\]\s*$", re.DOTALL)
_NUMPY_LIST = re.compile(r"\s*\[([-\d\s]+)\]\s*")
_ARRAY = re.compile(r"\s*\[\s*[\[0-9]")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)|Err:5\d\d")


class Cell(str):
    """Text from a table, which has no other way to hold a list than to print it."""


@dataclass(frozen=True, kw_only=True)
class QueryLayout:
    """How your own files spell a query."""

    instruction_column: str | None = None
    """The instruction's column, such as translation.en, or several to join, such as context,question."""
    actions_column: str | None = None
    """The answer's column. A query needs none."""
    state_column: str | None = None
    """The column that holds the state. Left out, it is `state` where there is one."""
    columns: str | None = None
    """Names for the columns of a table that has no header, in order, such as instruction,actions,case."""
    quotes: Literal["csv", "text"] | None = None
    """Whether a table's double quotes enclose cells or are text. Left out, they enclose cells."""
    field: str | None = None
    """The key under which a JSON file has its rows, where it has several lists."""
    instructions: Literal["words", "paraphrases"] | None = None
    """Whether an instruction that is a list is one text in parts, or several texts with the same answer."""

    def column(self, role: str) -> str:
        """The lower-case name that a flag, or else the role, gives `instruction`, `state` or `actions`."""
        return (getattr(self, f"{role}_column") or role).strip().lower()

    def candidates(self, record: Record, role: str) -> list[str]:
        """The columns that may hold a role: by its name, by that name after a dot, or by a usual name."""
        if (name := self.column(role)) in record:
            return [name]
        if getattr(self, f"{role}_column"):
            return _named(name, record) or _named(name.split(",")[0], record)
        free = [each for each in record if each not in map(self.column, _USUAL)]
        own = [] if role == "state" else _named(role, record)
        return own or [each for each in free if _USUAL[role].fullmatch(each.rpartition(".")[2])]

    def find(self, record: Record, role: str) -> str | None:
        """The column that holds a role, if there is just one."""
        return found[0] if len(found := self.candidates(record, role)) == 1 else None

    def cell(self, record: Record, role: str) -> object:
        """What a row holds for a role. Only a state that no flag asked for may lack its column."""
        if (name := self.find(record, role)) is None:
            if role == "state" and self.state_column is None:
                return None
            raise self._no_column(self.column(role), record, role)
        cell = record[name] if name in record else _nested(record)[name]
        for text in cell if isinstance(cell, list) else [cell]:
            if isinstance(text, str) and _SPREADSHEET_ERROR.fullmatch(text):
                raise InputError(
                    f"{text} under {name} is a spreadsheet's error; mend its formula, or drop the row"
                )
        return cell

    def joined_columns(self, record: Record) -> list[str]:
        """Those whose text follows the instruction's, each on a new line: a flag's, or Alpaca's `input`."""
        if self.instruction_column is None:
            is_free = "input" not in map(self.column, _USUAL)
            return ["input"] * (is_free and "instruction" in record and "input" in record)
        names = [] if self.column("instruction") in record else self.column("instruction").split(",")[1:]
        if missing := [name for name in names if not _named(name, record)]:
            raise self._no_column(missing[0], record, "instruction")
        return [_named(name, record)[0] for name in names]

    def query(self, record: Record) -> Record:
        """A row's `instruction` as text, and its `state`."""
        instruction, state = self.words_or_text(record), self.cell(record, "state")
        if isinstance(instruction, list):
            instruction = " ".join(instruction)
        if isinstance(instruction, str) and (joined := self.joined_columns(record)):
            cells = map(_nested(record).__getitem__, joined)
            instruction = "\n".join([instruction, *(str(cell) for cell in cells if cell not in (None, ""))])
        _refuse_python_list("state", state)
        is_array = isinstance(state, list) and state and isinstance(state[0], list | int | float)
        if is_array or (isinstance(state, str) and _ARRAY.match(state)):
            raise InputError(
                "the state is an array, such as a one-hot grid, which does not name what it holds; write it "
                'as a list of entities, such as [{"shape": "circle", "row": 0, "column": 2}], or import the '
                "dataset.txt that it was made from"
            )
        return {"instruction": instruction, "state": state}

    def words_or_text(self, record: Record) -> Any:
        cell = self.cell(record, "instruction")
        if isinstance(cell, Cell) and cell.startswith(('["', "['")):
            cell = listed("instruction", cell)
        if isinstance(cell, list) and not all(isinstance(each, str) for each in cell):
            raise InputError(f"the instruction must be text, not {reprlib.repr(cell)}")
        return cell

    def _no_column(self, name: str, record: Record, role: str) -> InputError:
        if len(found := self.candidates(record, role)) > 1:
            return InputError(f"{' or '.join(found)} may hold the {role}; --{role}-column says which")
        names = [each[:40] for each, cell in _nested(record).items() if not isinstance(cell, dict)]
        return InputError(f"there is no column {name!r}, only {names[:20]}; --{role}-column names another")


@dataclass(frozen=True, kw_only=True)
class Layout(QueryLayout):
    """How your own files spell an example."""

    answers: Literal["text", "actions", "accepted"] | None = None
    """Whether an answer is one text, a list of actions, or a list of texts of which any is right."""
    action_separator: str | None = None
    """Divide each answer at this, and store the list of actions. Left out, a text is stored as written."""


def listed(role: str, cell: object, is_certain: bool = False) -> object:
    """The flat list that a table's cell prints, or with `is_certain` that any text does. Else the cell."""
    if not isinstance(cell, str if is_certain else Cell) or not (text := str(cell).lstrip()).startswith("["):
        return cell
    _refuse_python_list(role, text)
    if numbers := _NUMPY_LIST.fullmatch(text):
        return numbers[1].split()
    with suppress(InputError):
        if all(type(item) in (str, int) for item in parse_json(text)) or is_certain:
            return parse_json(text)
    return cell


def _refuse_python_list(role: str, cell: object) -> None:
    if isinstance(cell, str) and _PYTHON_LIST.match(cell):
        raise InputError(
            f"{reprlib.repr(cell)} under {role} is a list as Python prints it, which is not JSON and may be "
            "cut short; save the data with `to_json` or `to_parquet` in place of `to_csv`"
            + ", or give --answers text if it is the answer's own text"
            * (role == "actions")
        )


def _nested(record: Record) -> Record:
    """The columns, and those inside them under names such as translation.en."""
    inner = ((name, _nested(cell)) for name, cell in record.items() if isinstance(cell, dict))
    return {f"{name}.{key}".lower(): cell for name, cells in inner for key, cell in cells.items()} | record


def _named(name: str, record: Record) -> list[str]:
    """`text` finds `train.text`, and so does `dev.text`, as some files put their split before each name."""
    columns, last = _nested(record), name.strip().rpartition(".")[2]
    return [name] if name in columns else [each for each in columns if each.rpartition(".")[2] == last]
