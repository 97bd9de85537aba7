"""Learn a processor from a training split: its words, its action symbols and its state schema."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.datasets_scripts.storage.dataset import FOUND, StoredDataset
from modeling_demogen import DemoGenProcessor, InputError
from modeling_demogen.pictures import PictureSchema
from modeling_demogen.records import (
    POSITION,
    Value,
    characters_apart,
    clean_instruction,
    clean_value,
    fold,
    located,
)
from modeling_demogen.schema import Attribute, StateSchema

MAX_VOCABULARY = 50_000
MAX_SYMBOLS = 2048
MAX_VALUES = 8192
FEW_VALUES, LEVELS = (
    16,
    64,
)  # a number with more than a few values may be continuous, and is read at 64 levels
PICTURES_COMPARED = 500


def learn_processor(data: StoredDataset, max_run: int, max_loop: int = 1) -> DemoGenProcessor:
    """Read all of `train`, and no other split. A run token covers at most `max_run` actions."""
    words: set[str] = set()
    symbols: set[str] = set()
    longest_run = 1
    values = _ValueCounts(data.about.get(FOUND, {}).get("codes", ()))
    with located(f"{data.folder}, split train"):
        some = next(data.tables("train", ["instruction"]))["instruction"].to_pylist()
        is_unspaced = 2 * sum(len(characters_apart(text)) > 2 * len(text.split()) for text in some) > len(
            some
        )
        has_pictures = "image" in data.schema.names
        columns = ["instruction", "actions", *["state"] * ("state" in data.schema.names and not has_pictures)]
        for table in data.tables("train", columns):
            for instruction in table["instruction"].unique().to_pylist():
                cleaned = clean_instruction(instruction)
                words.update(characters_apart(cleaned) if is_unspaced else cleaned.split(" "))
            actions = table["actions"].combine_chunks()
            symbols.update(actions.flatten().unique().to_pylist())
            longest_run = max(longest_run, _longest_run(actions))
            if "state" in columns:
                values.add(table["state"].combine_chunks())
            _limit("distinct words", len(words), MAX_VOCABULARY)
            _limit("distinct action symbols", len(symbols), MAX_SYMBOLS)
        if not symbols:
            raise InputError("no example has any action")
        schema = _picture_schema(data) if has_pictures else values.schema()
        return DemoGenProcessor.from_vocabularies(words, symbols, schema, min(max_run, longest_run), max_loop)


def _picture_schema(data: StoredDataset) -> PictureSchema:
    return PictureSchema.learn(row["image"] for row in data.rows("train", PICTURES_COMPARED, 0, ["image"]))


def _limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"there are over {limit} {what}, which is the limit")


def _longest_run(actions: pa.ListArray) -> int:
    symbols = actions.flatten().dictionary_encode().indices.to_numpy()
    episodes = pc.list_parent_indices(actions).to_numpy()
    changes = np.flatnonzero((np.diff(symbols) != 0) | (np.diff(episodes) != 0))
    return int(np.diff([-1, *changes, len(symbols) - 1]).max())


class _ValueCounts:
    """How often each attribute takes each value: in all entities, and in the first of each state."""

    def __init__(self, codes: Collection[str]) -> None:
        self.codes = codes  # attributes whose values are text, even where they read as numbers
        self.states = self.entities = 0
        self.everywhere: defaultdict[str, Counter[Value]] = defaultdict(Counter)
        self.first: defaultdict[str, Counter[Value]] = defaultdict(Counter)

    def add(self, states: pa.Array) -> None:
        self.states += len(states)
        if not (pa.types.is_list(states.type) and pa.types.is_struct(states.type.value_type)):
            return
        self.entities += len(states.flatten())
        for counts, part in ((self.everywhere, states), (self.first, pc.list_slice(states, 0, 1))):
            for name, value, count in _count_values(part.flatten(), self.codes):
                counts[name][value] += count

    def schema(self) -> StateSchema:
        has_positions = all(axis in self.everywhere for axis in POSITION)
        attributes, agent = [], {}
        # Positions lead, so that sorting entities by their columns sorts them by cell.
        for name in sorted(self.everywhere, key=lambda name: (name != "row", name != "column", name)):
            counts = self.everywhere[name]
            required = counts.total() == self.entities
            if has_positions and name in POSITION:
                cells: list[Value] = list(range(int(max(counts)) + 1))
                attributes.append(Attribute(name, "row" if name == "row" else "column", cells, required))
                continue
            if levels := _levels(counts):
                attributes.append(Attribute(name, "number", levels, required, continuous=True))
                continue
            _limit(f"distinct values of {name}", len(counts), MAX_VALUES)
            if any(isinstance(value, str) for value in counts):
                attributes.append(Attribute(name, "named", sorted(counts, key=str), required))
            else:
                attributes.append(Attribute(name, "number", sorted(counts), required))
            for value, count in self.first[name].items():
                if has_positions and count == counts[value] == self.states:
                    agent[name] = value
        # A mark that every entity carries a value of is the surest sign of the agent, so it goes first.
        marks = sorted(agent, key=lambda name: self.everywhere[name].total() != self.entities)
        return StateSchema(attributes, {name: agent[name] for name in marks[:1]})


def _levels(counts: Counter[Value]) -> list[Value]:
    """Evenly spaced quantiles of an attribute that is a measurement, or nothing for any other."""
    if any(isinstance(value, str) for value in counts):
        return []
    # Values that occur once foretell values that training lacks.
    rare = sum(count == 1 for count in counts.values()) / len(counts)
    has_fractions = any(isinstance(value, float) for value in counts)
    if not (has_fractions or rare >= 0.05 if len(counts) > FEW_VALUES else has_fractions and rare >= 0.5):
        return []
    ordered = sorted(counts)
    return [
        ordered[index] for index in np.unique(np.linspace(0, len(ordered) - 1, LEVELS).round().astype(int))
    ]


def _count_values(entities: pa.StructArray, codes: Collection[str]) -> Iterator[tuple[str, Value, int]]:
    for declared, column in zip(entities.type, entities.flatten(), strict=True):
        if column.null_count < len(column):
            for found in column.value_counts().to_pylist():
                if (value := clean_value(declared.name, found["values"])) is not None:
                    yield (
                        declared.name,
                        fold(found["values"]) if declared.name in codes else value,
                        found["counts"],
                    )
