"""A user's own examples: finding the splits' files, and giving all their rows one schema."""

import itertools
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from demogen.datasets_scripts.importing.action_lists import SEPARATORS, clean_actions, decode_list
from demogen.datasets_scripts.importing.rows import is_unicode, name_and_format, read_records
from demogen.datasets_scripts.storage import MANIFEST
from modeling_demogen.records import (
    MAX_ATTRIBUTES,
    POSITION,
    Entity,
    InputError,
    Record,
    Value,
    clean_instruction,
    clean_state,
    located,
)

_ALIASES = {"validation": "dev", "valid": "dev", "val": "dev", "training": "train"}
_SHARD_NUMBER = re.compile(r"-[0-9]{5}(-of-[0-9]{5}(-[0-9a-f]+)?)?$")
_BATCH_ROWS = 2048


@dataclass(frozen=True)
class Layout:
    """How your own files spell an example."""

    instruction_column: str = "instruction"
    """The column that holds the instruction."""
    actions_column: str = "actions"
    """The column that holds the actions."""
    state_column: str | None = None
    """The column that holds the state. Left out, it is `state` where there is one."""
    action_separator: str | None = None
    """What divides actions given as one string. Left out, it is whichever of , ; | they use, else spaces."""
    keep_action_case: bool = False
    """Keep actions that differ only in letter case apart. Otherwise they take their commonest spelling."""


def find_split_files(path: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """Each split's files, and the files that are not read. A lone file is `train` unless named otherwise."""
    if path.is_file():
        split = _split_name(path)
        return {split if split == "dev" or split.startswith("test") else "train": [path]}, []
    splits: dict[str, list[Path]] = defaultdict(list)
    others = []
    for file in sorted(path.iterdir()):
        if file.name.startswith((".", "~$")) or file.name == MANIFEST:
            continue
        if not file.is_file() or not name_and_format(file)[1]:
            others.append(file)
            continue
        files = splits[split := _split_name(file)]
        if files and not all(_SHARD_NUMBER.search(name_and_format(each)[0]) for each in (files[0], file)):
            raise InputError(f"{path}: both {files[0].name} and {file.name} are the split {split}; keep one")
        files.append(file)
    if splits:
        return dict(splits), others
    if (path / "data").is_dir():  # the layout of the Hub
        return find_split_files(path / "data")
    raise InputError(
        f"{path}: no data files here; name them after their splits, such as train.jsonl and test.csv "
        "(JSON Lines, JSON, CSV or parquet)"
    )


def _split_name(file: Path) -> str:
    name = re.sub(r"\W+", "_", _SHARD_NUMBER.sub("", name_and_format(file)[0])).strip("_")
    return _ALIASES.get(name, name)


class OwnFiles:
    """Reads the files twice: once to validate them and learn the schema, and once to convert them."""

    def __init__(self, files: dict[str, list[Path]], layout: Layout) -> None:
        if layout.action_separator == "":
            raise InputError('--action-separator must not be empty; " " divides at spaces')
        self._files, self._given_separator = files, layout.action_separator
        self._state_is_required = layout.state_column is not None
        self._instruction, self._actions, self._state = (
            name.strip().lower()
            for name in (layout.instruction_column, layout.actions_column, layout.state_column or "state")
        )
        self._kinds: dict[str, set[str]] = defaultdict(set)  # of each attribute's values
        self._marks: dict[str, str] = {}  # each possible separator, and where it first appears
        self._unused_columns: set[str] = set()
        self._keeps_case = layout.keep_action_case
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)  # of each action, in lower case
        self._has_strings = False

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        for file in itertools.chain.from_iterable(self._files.values()):
            self._survey(file)
        # Positions come last, and the order in which a file happens to list attributes changes nothing.
        names = sorted(self._kinds, key=lambda name: (name in POSITION, name == "column", name))
        types = {name: _arrow_type(self._kinds[name]) for name in names}
        schema = pa.schema(
            [
                ("id", pa.string()),
                ("instruction", pa.string()),
                # Parquet cannot store a struct without fields.
                ("state", pa.list_(pa.struct(types) if types else pa.null())),
                ("actions", pa.list_(pa.string())),
            ]
        )
        textual = {name for name in names if types[name] == pa.string()}
        for split in self._files:
            rows = self._rows(split, textual)
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                yield split, pa.Table.from_pylist(batch, schema)

    def notes(self) -> Iterator[str]:
        """What was decided or left out on the user's behalf, once `tables` has been read."""
        if self._unused_columns:
            yield f"columns left out: {', '.join(sorted(self._unused_columns))}"
        if not self._kinds:
            yield "no example has a state; if yours is in another column, give --state-column"
        if mixed := [name for name, kinds in self._kinds.items() if "text" in kinds and len(kinds) > 1]:
            yield f"these attributes mix numbers and text: {', '.join(mixed)}; write a missing value as null"
        if self._has_strings and self._given_separator is None:
            mark = "spaces" if self._separator == " " else repr(self._separator)
            yield f"actions were divided at {mark}; --action-separator changes that"
        twins = [" and ".join(sorted(found)) for found in self._spellings.values() if len(found) > 1]
        if twins and not self._keeps_case:
            yield f"taken as one action each: {'; '.join(twins[:5])}; --keep-action-case keeps them apart"

    def _usual_spelling(self, symbol: str) -> str:
        found = self._spellings.get(symbol.lower())
        return symbol if self._keeps_case or not found else max(found, key=lambda each: (found[each], each))

    @property
    def _separator(self) -> str:
        return self._given_separator or next(iter(self._marks), " ")

    def _survey(self, file: Path) -> None:
        place = None
        for place, record in read_records(file):
            with located(place):
                _, state, actions = self._fields(record)
                self._note_state(state)
                if isinstance(actions, str):
                    self._note_separators(actions, place)
                for symbol in clean_actions(actions, self._separator):
                    self._spellings[symbol.lower()][symbol] += 1
            self._unused_columns |= record.keys() - {"id", self._instruction, self._actions, self._state}
        if place is None:
            raise InputError(f"{file}: the file has no examples")

    def _fields(self, record: Record) -> tuple[str, list[Entity], object]:
        required = {"instruction": self._instruction, "actions": self._actions}
        if self._state_is_required:
            required["state"] = self._state
        for role, column in required.items():
            if column not in record:
                raise InputError(
                    f"there is no column {column!r}, only {reprlib.repr(list(record))}; "
                    f"--{role}-column names another"
                )
        return (
            clean_instruction(record[self._instruction]),
            clean_state(record.get(self._state)),
            decode_list(record[self._actions], self._given_separator),
        )

    def _note_state(self, state: list[Entity]) -> None:
        for entity in state:
            for name, value in entity.items():
                self._kinds[name].add(_kind(value))
        if len(self._kinds) > MAX_ATTRIBUTES:
            raise InputError(f"the states use {len(self._kinds)} attributes; the limit is {MAX_ATTRIBUTES}")

    def _note_separators(self, actions: str, place: str) -> None:
        self._has_strings = True
        if self._given_separator is not None:
            return
        for mark in SEPARATORS:
            if mark in actions:
                self._marks.setdefault(mark, place)
        if len(self._marks) > 1:
            (first, where), (second, _), *_ = self._marks.items()
            raise InputError(
                f"the actions {reprlib.repr(actions)} contain {second!r}, but {first!r} appears too "
                f"({where}); say which divides them with --action-separator"
            )
        if any(part.count("(") != part.count(")") for part in actions.split(self._separator)):
            raise InputError(
                f"dividing the actions {reprlib.repr(actions)} at {self._separator!r} would part a pair of "
                "brackets; write them as a list, or give --action-separator"
            )

    def _rows(self, split: str, textual: set[str]) -> Iterator[Record]:
        records = itertools.chain.from_iterable(map(read_records, self._files[split]))
        for number, (place, record) in enumerate(records):
            with located(place):
                instruction, state, actions = self._fields(record)
                symbols = list(map(self._usual_spelling, clean_actions(actions, self._separator)))
            row = {
                "id": f"{split}-{number}" if record.get("id") in (None, "") else str(record["id"]).strip(),
                "instruction": instruction,
                "state": [
                    {name: str(value) if name in textual else value for name, value in entity.items()}
                    for entity in state
                ],
                "actions": symbols,
            }
            texts = [
                row["id"],
                instruction,
                *symbols,
                *(f"{n}{v}" for each in state for n, v in each.items()),
            ]
            if not is_unicode("".join(map(str, texts))):
                raise InputError(f"{place}: the text has a \\u escape that is only half of a character")
            yield row


def _kind(value: Value) -> str:
    if isinstance(value, float):
        return "fraction"
    if isinstance(value, int):
        return "whole" if abs(value) <= 2**53 else "long"
    return "text"


def _arrow_type(kinds: set[str]) -> pa.DataType:
    # A float column would round a long whole number. As text it reads back exactly.
    if kinds & {"text", "long"}:
        return pa.string()
    return pa.float64() if "fraction" in kinds else pa.int64()
