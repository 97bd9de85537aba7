"""Stored states as Python lists, with hashes by which equal ones are found."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from modeling_demogen.records import POSITION, Record


def states_and_hashes(table: pa.Table) -> Iterator[tuple[list[Record], int]]:
    """Each row's state, and a hash of it that ignores the order of the objects.

    Entities recur, so each distinct one is converted and hashed once.
    """
    if "state" not in table.column_names or not pa.types.is_struct(table["state"].type.value_type):
        yield from [([], 0)] * len(table)
        return
    states = table["state"].combine_chunks()
    flat = states.flatten()
    first, codes = np.zeros(0, int), np.zeros(len(flat), int)
    for values in flat.flatten():
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        combined = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
    entities = flat.take(first).to_pylist()
    hashes = [short_hash(entity) for entity in entities]
    listed, start = codes.tolist(), 0
    for length in pc.list_value_length(states).fill_null(0).to_pylist():
        members = listed[start : start + length]
        start += length
        state = [entities[member] for member in members]
        has_agent = state and state[0].get(POSITION[0]) is not None
        agent = hashes[members[0]] << 128 if has_agent else 0
        yield state, agent + sum(hashes[member] for member in members)


def short_hash(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=8).digest())
