"""A user's own examples: giving the rows of all their files one schema."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from demogen.datasets_scripts.importing.answer_forms import AnswerForm
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.importing.split_files import Splits
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION
from modeling_demogen import records
from modeling_demogen.records import POSITION, InputError, Record, Value, located

MAX_EXTRA_COLUMNS = 64

_BATCH_ROWS = 2048
_ROLES = ("instruction", "state", "actions")
# Columns that mean something to DemoGen. A user's column of such a name is kept under another.
_RESERVED = {*_ROLES, "accepted", "target", "image", "supports", "draft"}
_RESERVED |= {"template", "unseen_template", ORIGINAL_INSTRUCTION}
_NEEDLESS = re.compile(r"\.0$")  # data frames write 2 as 2.0


class OwnFiles:
    """Reads the files to validate them and learn their schema, and again to convert them."""

    def __init__(self, files: Splits, layout: Layout, merge_numerals: bool = False) -> None:
        self._files, self._layout, self._merges_numerals = files, layout, merge_numerals
        self.answers = AnswerForm(layout)
        self.codes: set[str] = set()  # attributes that stay text, as a number would not keep their spelling
        self._kinds: dict[str, set[type]] = defaultdict(set)  # of each attribute's values
        self._extra_columns: set[str] = set()
        self._unused_columns: set[str] = set()
        self._notes: dict[str, str] = {}  # the first on each topic

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        for split in self._files:
            for place, record in self._records(split):
                with located(place):
                    self._survey(place, record, split)
        self.answers.settle()
        # Positions come last, and the order in which a file happens to list attributes changes nothing.
        names = sorted(self._kinds, key=lambda name: (name in POSITION, name == "column", name))
        textual = {name for name in names if str in self._kinds[name]}
        types = {
            n: pa.string() if n in textual else pa.float64() if float in self._kinds[n] else pa.int64()
            for n in names
        }
        extras, texts = self._extras(), pa.list_(pa.string())
        # Parquet cannot store a struct without fields.
        fields = {
            "id": pa.string(),
            "instruction": pa.string(),
            "state": pa.list_(pa.struct(types) if types else pa.null()),
        }
        fields["actions"] = texts if self.answers.kind == "actions" else pa.string()
        fields |= {"accepted": texts} if self.answers.kind == "accepted" else {}
        schema = pa.schema(fields | dict.fromkeys(extras.values(), pa.string()))
        for split in self._files:
            rows = self._rows(split, textual, extras)
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                yield split, pa.Table.from_pylist(batch, schema)

    def notes(self) -> Iterator[str]:
        """What was decided or left out on the user's behalf, once `tables` has been read."""
        yield from self._notes.values()
        if extras := self._extras():
            kept = (name if name == stored else f"{name} as {stored}" for name, stored in extras.items())
            hint = "; if one is the state, give --state-column" * (not self._kinds)
            yield f"columns kept, which no model reads: {', '.join(kept)}{hint}"
        if self._unused_columns:
            yield f"columns left out: {', '.join(sorted(self._unused_columns))}"
        mixed = [name for name, kinds in self._kinds.items() if str in kinds and len(kinds) > 1]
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

    def _records(self, split: str) -> Iterator[tuple[str, Record]]:
        for part in self._files[split]:
            first = None
            for place, record in part.records(self._layout, lambda note: self._notes.setdefault(note, note)):
                # A row that lacks its answer must not be given another of its columns.
                columns = [self._layout.find(record, role) for role in ("instruction", "actions")]
                if columns != (first := first or columns) and None not in columns:
                    raise InputError(
                        f"{place}: this row has the columns {columns}, but the first has {first}"
                    )
                yield place, record
            if first is None:
                raise InputError(f"{part.paths[0]}: the file has no examples")

    def _survey(self, place: str, record: Record, split: str) -> None:
        for written in self._query(record)[1]:
            spelled = records.clean_entity(written, as_written=True)
            for name, value in records.clean_entity(written).items():
                self._kinds[name].add(str if isinstance(value, int) and abs(value) > 2**53 else type(value))
                if self._is_code(name, value, spelled[name]):
                    self.codes.add(name)
                    self._kinds[name].add(str)
                    note = f"{name} has {spelled[name]!r}, so it is text; --merge-numerals makes it a number"
                    self._notes.setdefault(f"code {name}", note)
        if len(self._kinds) > records.MAX_ATTRIBUTES:
            raise InputError(
                f"the states use {len(self._kinds)} attributes; the limit is {records.MAX_ATTRIBUTES}"
            )
        is_evidence = split == "train" or "train" not in self._files
        self.answers.see(place, self._layout.cell(record, "actions"), is_evidence)
        used = {role: self._layout.find(record, role) for role in _ROLES}
        joined = self._layout.joined_columns(record)
        for role, column in used.items():
            read = " and ".join([column or role, *joined * (role == "instruction")])
            if read != role and not getattr(self._layout, f"{role}_column"):
                self._notes.setdefault(role, f"read {read} as the {role}; --{role}-column changes that")
        roots = {name.partition(".")[0] for name in used.values() if name}
        for name in sorted(record.keys() - {"id", *used.values(), *joined, *roots}):
            has_room = name in self._extra_columns or len(self._extra_columns) < MAX_EXTRA_COLUMNS
            is_kept = has_room and name and not _holds_bytes(record[name])
            (self._extra_columns if is_kept else self._unused_columns).add(name)

    def _is_code(self, name: str, value: Value, written: Value) -> bool:
        """Whether text such as "02134" or "1.10" reads as a number, which would be written otherwise."""
        is_numeral = isinstance(written, str) and not isinstance(value, str) and name not in POSITION
        return is_numeral and not self._merges_numerals and _NEEDLESS.sub("", str(written)) != str(value)

    def _query(self, record: Record) -> tuple[str, list[object]]:
        query = self._layout.query(record)
        return records.check_instruction(query["instruction"]), records.list_entities(query["state"])

    def _rows(self, split: str, textual: set[str], extras: dict[str, str]) -> Iterator[Record]:
        ids: set[str] = set()
        for number, (place, record) in enumerate(self._records(split)):
            with located(place):
                instruction, entities = self._query(record)
                row = self.answers.stored(self._layout.cell(record, "actions"))
            row |= {stored: _as_text(record.get(name)) for name, stored in extras.items()}
            row |= {
                "id": _as_text(record.get("id")) or f"{split}-{number}",
                "instruction": instruction,
                "state": [],
            }
            for entity in entities:
                spelled, read = records.clean_entity(entity, as_written=True), records.clean_entity(entity)
                row["state"].append(
                    {n: str(spelled[n]) if n in textual else value for n, value in read.items()}
                )
            if row["id"] in ids:
                self._notes.setdefault("id", f"{place}: the id {row['id']!r} is repeated; both rows are kept")
            ids.add(row["id"])
            yield row


def _holds_bytes(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


def _as_text(value: object) -> str | None:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value).strip() or None
