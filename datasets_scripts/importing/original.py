"""Reading the files that the original gSCAN, GSRR and ReaSCAN generators write, one example at a time."""

import itertools
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.importing.answer_forms import split_at
from demogen.datasets_scripts.importing.original_layout import PARAPHRASED_NAME, Source
from demogen.datasets_scripts.importing.streams import MAX_LINE, JsonStream, first_bytes, open_bytes
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION, WORLDS, World, grid
from demogen.datasets_scripts.worlds.gscan.language import Command
from modeling_demogen import records
from modeling_demogen.records import MAX_ENTITIES, MAX_POSITION, InputError, Record, located

SPLITS = {
    "train": "train",
    "dev": "dev",
    "test": "test_a",
    "visual_easier": "test_b",
    "visual": "test_c",
    "situational_1": "test_d",
    "situational_2": "test_e",
    "contextual": "test_f",
    "adverb_1": "test_g",
    "adverb_2": "test_h",
}

_SPLITS_BY_WORLD = {
    "gscan": SPLITS,
    "gsrr": {
        "train": "train",
        "dev": "dev",
        "test": "test_i",
        "visual": "test_ii",
        "relation": "test_iii",
        "referent": "test_iv",
        "relative_position_1": "test_v",
        "relative_position_2": "test_vi",
    },
    "reascan": {"train": "train", "dev": "dev", "test": "test"},
}
_TYPE_GRAMMARS = {"adverb": "gscan", "relation_normal": "gsrr", "ReaSCAN-Grammer": "reascan"}
_BATCH_ROWS = 2048
_TELLING = re.compile(r'"(type_grammar|command|meaning)"\s*:\s*"([^"]*)"')


class FoundParaphrase(Exception):
    """The files must be read again from their start, this time with a column for the original wording."""


class OriginalFiles:
    """One pass over a benchmark's files. `has_rules` is settled only once `tables` is read to its end."""

    def __init__(self, sources: Sequence[Source], is_paraphrased: bool = False) -> None:
        self.sources = sources
        self.world = _world_of(sources[0])
        self.is_paraphrased = is_paraphrased or sources[0].name == PARAPHRASED_NAME
        self._without_rules: str | None = None  # why the world's rules do not apply
        self._seen: set[str] = set()
        self._accepts = lru_cache(maxsize=1 << 14)(self.world.accepts)
        self._examples = self._outside_grammar = 0

    @property
    def name(self) -> str:
        return "nl-" * self.is_paraphrased + self.world.name

    @property
    def has_rules(self) -> bool:
        return self._without_rules is None

    def notes(self) -> Iterator[str]:
        if not self.has_rules:
            yield f"{self._without_rules}, so {self.world.title}'s rules will not be applied"
        elif self._outside_grammar:
            yield (
                f"{self._outside_grammar:,} of the commands are outside {self.world.title}'s grammar, "
                "so `data check` and the oracles cannot judge them"
            )
        missing = sorted(split for split in self.world.split_summaries if split not in self._seen | {"dev"})
        if self.world.name == "reascan" and "train" in self._seen and missing:
            yield (
                f"there is no {', '.join(missing)}: each test split has a folder of its own, "
                "so import the folder that holds them all"
            )

    def tables(self) -> Iterator[tuple[str, pa.Table]]:
        for source in self.sources:
            with open_bytes(*source) as stream, located(str(source)):
                yield from self._file(source, JsonStream(stream))
        if self._outside_grammar == self._examples:
            self._without_rules = f"no command is in {self.world.title}'s grammar"

    def _file(self, source: Source, text: JsonStream) -> Iterator[tuple[str, pa.Table]]:
        for key in text.members("{}"):
            if key == "examples":
                yield from self._splits(source, text)
                continue
            value = text.value()
            declared = WORLDS.get(_TYPE_GRAMMARS.get(str(value), "")) if key == "type_grammar" else None
            if declared and declared is not self.world:
                raise InputError(
                    f"type_grammar says that this is {declared.title}, "
                    f"but the first command is {self.world.title}'s"
                )
        if text.peek():
            raise InputError("more JSON follows the data set; import one file at a time")

    def _splits(self, source: Source, text: JsonStream) -> Iterator[tuple[str, pa.Table]]:
        names = _SPLITS_BY_WORLD[self.world.name]
        if source.reascan_split:
            names = names | {"test": source.reascan_split}
        schema = grid.SCHEMA
        if self.is_paraphrased:
            schema = schema.append(pa.field(ORIGINAL_INSTRUCTION, pa.string()))
        for name in text.members("{}"):
            split = names.get(name) or "test_" + re.sub(r"\W+", "_", name.lower()).removeprefix("test_")
            rows, is_repeat = self._rows(name, split, text), split in self._seen
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                if is_repeat:
                    raise InputError(f"the split {name!r} is given twice")
                self._seen.add(split)
                yield split, pa.Table.from_pylist(batch, schema)

    def _rows(self, name: str, split: str, text: JsonStream) -> Iterator[Record]:
        for number, _ in enumerate(text.members("[]")):
            with located(f"split {name}, row {number + 1}"):
                row = self._convert(text.value())
            yield {"id": f"{split}-{number}", **row}

    def _convert(self, example: Any) -> Record:
        situation = _member(example, "situation", dict)
        size = _whole(situation, "grid_size", 1, MAX_POSITION + 1)
        if size != grid.GRID_SIZE:
            self._without_rules = "the grid is not 6 x 6"  # the oracle's edges would be in the wrong place
        placed = _member(situation, "placed_objects", dict)
        if len(placed) >= MAX_ENTITIES:
            raise InputError(f"the state has {len(placed) + 1} entities; the limit is {MAX_ENTITIES}")
        agent = {
            "shape": "agent",
            "direction": grid.HEADINGS[_whole(situation, "agent_direction", 0, len(grid.HEADINGS) - 1)],
            **_cell(situation, "agent_position", size),
        }
        # The file lists the target first, which would give the answer away.
        objects = sorted((_object(each, size) for each in placed.values()), key=_place)
        row: dict[str, Any] = {
            "instruction": _instruction(example, "command"),
            "state": [agent, *objects],
            "actions": split_at(_member(example, "target_commands", str), ","),
            "target": _cell(_member(situation, "target_object", dict), "position", size),
        }
        self._examples += 1
        if not self.is_paraphrased and not self._accepts(row["instruction"]):
            if _before_paraphrase(example, self.world):
                raise FoundParaphrase
            self._outside_grammar += 1
        if self.is_paraphrased:
            row[ORIGINAL_INSTRUCTION] = _before_paraphrase(example, self.world)
            if row[ORIGINAL_INSTRUCTION] is None:
                self._without_rules = "some examples do not say what command they paraphrase"
        return row


def _world_of(source: Source) -> World:
    """By the first command that is in some grammar, since the header may come last; or else by the header."""
    declared = "gscan"
    for key, value in _TELLING.findall(first_bytes(*source, MAX_LINE).decode(errors="replace")):
        if key == "type_grammar":
            declared = _TYPE_GRAMMARS.get(value, declared)
        elif world := next((each for each in WORLDS.values() if each.accepts(value.replace(",", " "))), None):
            return world
    return WORLDS[declared]


def _instruction(example: Any, key: str) -> str:
    return records.clean_instruction(_member(example, key, str).replace(",", " "))


def _before_paraphrase(example: Record, world: World) -> str | None:
    """The command as `meaning` has it or, failing that, as gSCAN's other fields spell it out."""
    with suppress(InputError):
        if world.accepts(meaning := _instruction(example, "meaning")):
            return meaning
    with suppress(InputError, ValueError):
        verb, described, adverb = (
            _member(example, key, str) for key in ("verb_in_command", "referred_target", "manner")
        )
        size_word, color, shape = described.split(" ")
        if world.accepts(text := Command(verb, color, size_word, shape, adverb).text):
            return text
    return None


def _object(placed: Any, grid_size: int) -> Record:
    looks = _member(placed, "object", dict)
    return {
        "shape": _member(looks, "shape", str).strip().lower(),
        "color": _member(looks, "color", str).strip().lower(),
        "size": _whole(looks, "size", 1, MAX_POSITION),
        **_cell(placed, "position", grid_size),
    }


def _place(entity: Record) -> tuple[int, int, bool]:
    """An object can share its cell with a box's corner."""
    return entity["row"], entity["column"], entity["shape"] == grid.BOX


def _cell(parent: Any, key: str, grid_size: int) -> dict[str, int]:
    position = _member(parent, key, dict)
    return {
        "row": _whole(position, "row", 0, grid_size - 1),
        "column": _whole(position, "column", 0, grid_size - 1),
    }


def _member(parent: Any, key: str, kind: type) -> Any:
    if not isinstance(parent, dict) or key not in parent:
        raise InputError(f"{key!r} is missing from {reprlib.repr(parent)}")
    if not isinstance(parent[key], kind):
        raise InputError(
            f"{key} must be {'text' if kind is str else 'an object'}, not {reprlib.repr(parent[key])}"
        )
    return parent[key]


def _whole(parent: Any, key: str, low: int, high: int) -> int:
    written = _member(parent, key, object)
    is_digit = isinstance(written, str) and len(written) == 1 and "0" <= written <= "9"
    value = int(written) if is_digit else records.clean_value(key, written)
    if not isinstance(value, int) or not low <= value <= high:
        raise InputError(f"{key} {reprlib.repr(written)} is not a whole number from {low} to {high}")
    return value
