"""How a user's own files spell an example. These are the flags of `data import`, `predict` and `teach`."""

import reprlib
from dataclasses import dataclass
from typing import Literal

from modeling_demogen.records import InputError, Record


@dataclass(frozen=True, kw_only=True)
class QueryLayout:
    """How your own files spell a query."""

    instruction_column: str = "instruction"
    """The column that holds the instruction."""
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


@dataclass(frozen=True, kw_only=True)
class Layout(QueryLayout):
    """How your own files spell an example."""

    actions_column: str = "actions"
    """The column that holds the actions."""
    action_separator: str | None = None
    """What divides actions given as one string. Left out, it is whichever of , ; | they use, else spaces."""
    keep_action_case: bool = False
    """Keep actions that differ only in letter case apart. Otherwise they take their commonest spelling."""
