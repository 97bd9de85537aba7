"""A user's own examples: giving the rows of all their files one schema."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from demogen.datasets_scripts.importing.answer_forms import AnswerForm
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.importing.numerals import Numerals
from demogen.datasets_scripts.importing.rows import is_unicode, read_records
from demogen.datasets_scripts.importing.split_files import Splits
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION
from modeling_demogen.records import (
    MAX_ATTRIBUTES,
    POSITION,
    InputError,
    Record,
    Value,
    check_instruction,
    clean_entity,
    list_entities,
    located,
)

MAX_EXTRA_COLUMNS = 64

_BATCH_ROWS = 2048
_ROLES = ("instruction", "state", "actions")
# Columns that mean something to DemoGen. A user's column of such a name is kept under another.
_RESERVED = {
    *_ROLES,
    "accepted",
    "target",
    "image",
    "supports",
    "draft",
    "template",
    "unseen_template",
    ORIGINAL_INSTRUCTION,
}


class OwnFiles:
    """Reads the files to validate them and learn their schema and spelling, and again to convert them."""

    def __init__(self, files: Splits, layout: Layout, merge_numerals: bool = False) -> None:
        self._files, self._layout = files, layout
        self._numerals = None if merge_numerals else Numerals()
        self._kinds: dict[str, set[str]] = defaultdict(set)  # of each attribute's values
        self.answers = AnswerForm(layout)
        self._used_columns = {"id", *map(layout.column, _ROLES)}
        self._extra_columns: set[str] = set()
        self._unused_columns: set[str] = set()
        self._reading_notes: dict[str, None] = {}

    @property
    def codes(self) -> dict[str, tuple[str, str]]:
        """The attributes whose values stay as written, each with two that would merge as numbers."""
        return self._numerals.codes if self._numerals else {}

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        self._survey()
        # Positions come last, and the order in which a file happens to list attributes changes nothing.
        names = sorted(self._kinds, key=lambda name: (name in POSITION, name == "column", name))
        types = {name: _arrow_type({"text"} if name in self.codes else self._kinds[name]) for name in names}
        extras = self._extras()
        schema = pa.schema(
            [
                ("id", pa.string()),
                ("instruction", pa.string()),
                # Parquet cannot store a struct without fields.
                ("state", pa.list_(pa.struct(types) if types else pa.null())),
                ("actions", pa.list_(pa.string()) if self.answers.kind == "actions" else pa.string()),
                *[("accepted", pa.list_(pa.string()))] * (self.answers.kind == "accepted"),
                *((name, pa.string()) for name in extras.values()),
            ]
        )
        textual = {name for name in names if types[name] == pa.string()}
        for split in self._files:
            rows = self._rows(split, textual, extras)
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                yield split, pa.Table.from_pylist(batch, schema)

    def notes(self) -> Iterator[str]:
        """What was decided or left out on the user's behalf, once `tables` has been read."""
        yield from self._reading_notes
        if extras := self._extras():
            kept = (name if name == stored else f"{name} as {stored}" for name, stored in extras.items())
            yield f"columns kept, which no model reads: {', '.join(kept)}"
        if self._unused_columns:
            yield f"columns left out: {', '.join(sorted(self._unused_columns))}"
        if not self._kinds:
            yield "no example has a state; if yours is in another column, give --state-column"
        for name, (one, other) in self.codes.items():
            yield f"{name} has both {one} and {other}, so it is text; --merge-numerals makes them one number"
        mixed = [name for name, kinds in self._kinds.items() if "text" in kinds and len(kinds) > 1]
        if mixed := [name for name in mixed if name not in self.codes]:
            yield f"these attributes mix numbers and text: {', '.join(mixed)}; write a missing value as null"
        yield from self.answers.notes

    def _extras(self) -> dict[str, str]:
        """Each kept column's name in the files, and in the data set."""
        extras = {}
        for name in sorted(self._extra_columns - self._unused_columns):
            stored = name
            while stored in _RESERVED or (stored != name and stored in self._extra_columns):
                stored = f"own_{stored}"
            extras[name] = stored
        return extras

    def _records(self, *splits: str) -> Iterator[tuple[str, Record]]:
        for file, key in itertools.chain.from_iterable(self._files[split] for split in splits):
            place = None
            for place, record in read_records(file, self._layout, self._reading_notes.setdefault, key):
                yield place, record
            if place is None:
                raise InputError(f"{file}: the file has no examples")

    def _survey(self) -> None:
        for split in self._files:
            for place, record in self._records(split):
                with located(place):
                    self._note_state(record)
                    is_evidence = split == "train" or "train" not in self._files
                    self.answers.see(place, self._layout.cell(record, "actions"), is_evidence)
                self._note_columns(record)
        self.answers.settle()

    def _query(self, record: Record) -> tuple[str, list[object]]:
        query = self._layout.query(record)
        return check_instruction(query["instruction"]), list_entities(query["state"])

    def _note_state(self, record: Record) -> None:
        for written in self._query(record)[1]:
            entity = clean_entity(written)
            if self._numerals:
                self._numerals.see(entity, clean_entity(written, entity.keys() - POSITION))
            for name, value in entity.items():
                self._kinds[name].add(_kind(value))
        if len(self._kinds) > MAX_ATTRIBUTES:
            raise InputError(f"the states use {len(self._kinds)} attributes; the limit is {MAX_ATTRIBUTES}")

    def _note_columns(self, record: Record) -> None:
        for name in sorted(record.keys() - self._used_columns):
            has_room = name in self._extra_columns or len(self._extra_columns) < MAX_EXTRA_COLUMNS
            is_kept = has_room and name and is_unicode(name) and not _holds_bytes(record[name])
            (self._extra_columns if is_kept else self._unused_columns).add(name)

    def _rows(self, split: str, textual: set[str], extras: dict[str, str]) -> Iterator[Record]:
        for number, (place, record) in enumerate(self._records(split)):
            with located(place):
                instruction, written = self._query(record)
                state = [clean_entity(entity, self.codes) for entity in written]
                answer = self.answers.stored(self._layout.cell(record, "actions"))
            labels = {stored: _as_text(record.get(name)) for name, stored in extras.items()}
            labels["id"] = _as_text(record.get("id")) or f"{split}-{number}"
            texts = [
                *labels.values(),
                instruction,
                json.dumps(answer, ensure_ascii=False),
                *(f"{n}{v}" for each in state for n, v in each.items()),
            ]
            if not is_unicode("".join(map(str, texts))):
                raise InputError(f"{place}: the text has a \\u escape that is only half of a character")
            yield labels | {
                "instruction": instruction,
                "state": [
                    {name: str(value) if name in textual else value for name, value in entity.items()}
                    for entity in state
                ],
                **answer,
            }


def _holds_bytes(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


def _as_text(value: object) -> str | None:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value).strip() or None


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
