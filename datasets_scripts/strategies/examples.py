"""Read `train` into the compact form from which strategies take examples of other states."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen.records import Record, clean_instruction
from modeling_demogen.retrieval_vectors import Examples


def read_examples(data: StoredDataset) -> Examples:
    """Only distinct values ever become Python objects, which is what makes this take seconds."""
    instructions: dict[str, int] = {}
    symbols: dict[str, int] = {}
    entities: dict[tuple, int] = {}
    instruction_ids, symbol_ids, entity_ids, answer_lengths, state_lengths = [], [], [], [], []
    columns = [name for name in ("instruction", "actions", "state") if name in data.schema.names]
    for table in data.tables("train", columns):
        texts = table["instruction"].combine_chunks().dictionary_encode()
        ids = _number(map(clean_instruction, texts.dictionary.to_pylist()), instructions)
        instruction_ids.append(ids[texts.indices.to_numpy()])

        answers = table["actions"].combine_chunks()
        actions = answers.flatten().cast(pa.string()).dictionary_encode()
        ids = _number(actions.dictionary.to_pylist(), symbols).astype(np.int16)
        symbol_ids.append(ids[actions.indices.to_numpy()])
        answer_lengths.append(_lengths(answers))

        has_states = "state" in columns and pa.types.is_list(table["state"].type)
        states = table["state"].combine_chunks() if has_states else pa.nulls(len(table), pa.list_(pa.null()))
        distinct, which = _distinct(states.flatten())
        entity_ids.append(_number((tuple(entity.items()) for entity in distinct), entities)[which])
        state_lengths.append(_lengths(states))
    return Examples(
        instructions=list(instructions),
        entities=[dict(entity) for entity in entities],
        symbols=list(symbols),
        instruction_ids=np.concatenate(instruction_ids),
        entity_ids=np.concatenate(entity_ids),
        entity_offsets=np.concatenate([[0], *state_lengths]).cumsum(),
        symbol_ids=np.concatenate(symbol_ids),
        symbol_offsets=np.concatenate([[0], *answer_lengths]).cumsum(),
    )


def _number(values: Iterable, numbers: dict) -> np.ndarray:
    """Each value's number. A value that `numbers` lacks is given the next."""
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int32)


def _lengths(lists: pa.ListArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _distinct(entities: pa.Array) -> tuple[list[Record], np.ndarray]:
    """The distinct entities, and each entity's place among them. Arrow cannot hash structs itself."""
    which = np.zeros(len(entities), np.int64)
    if not len(entities):
        return [], which
    for column in entities.flatten():
        if column.null_count < len(column):
            codes = column.dictionary_encode(null_encoding="encode")
            pairs = which * len(codes.dictionary) + codes.indices.to_numpy()
            which = pa.array(pairs).dictionary_encode().indices.to_numpy().astype(np.int64)
    return entities.take(np.unique(which, return_index=True)[1]).to_pylist(), which
