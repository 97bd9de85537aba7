"""Splitting `dev` off a `train` that came without one, so that training loses nothing that it needs."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demogen.datasets_scripts.storage import shard_path, write_shard
from demogen.datasets_scripts.storage.states import short_hash, states_and_hashes
from demogen.datasets_scripts.worlds import wording
from modeling_demogen.records import InputError, fold

DEV_SHARE = 0.1
MAX_DEV_EXAMPLES = 2000

_CANDIDATES = 20 * MAX_DEV_EXAMPLES
_FEW, _OPEN_SHARE = 30, 0.1  # of queries with a word, action or value of their own


def split_off_dev(folder: Path, seed: int) -> int:
    """Move a random few of train's queries to dev, each with all its rows, and return the number of rows.

    Queries that occur once go first. One that is repeated far more than is usual stays, since the repeats are
    its weight. So does the last one with some word, action or value, which may leave none to move. But
    where many rows are such, as with names, so will new queries be, and dev is a fair sample of them.
    """
    paths = list(
        itertools.takewhile(Path.exists, (shard_path(folder, "train", index) for index in itertools.count()))
    )
    rows_with: Counter[Hashable] = Counter()
    hashes = []
    for query, parts in _queries(paths):
        hashes.append(query)
        rows_with.update(parts)
    if len(hashes) < 2:
        raise InputError("train has one example, too few to split dev off; add more, or a dev file")
    queries = np.array(hashes, np.uint64)
    distinct, repeats = np.unique(queries, return_counts=True)
    order = np.lexsort((np.random.default_rng(seed % 2**64).random(len(distinct)), repeats))
    order = order[repeats[order] <= 2 * statistics.median_low(repeats.tolist())][:_CANDIDATES]
    candidates = dict(zip(distinct[order].tolist(), repeats[order].tolist(), strict=True))
    parts_of: dict[int, Counter[Hashable]] = defaultdict(Counter)
    for query, parts in _queries(paths):
        if query in candidates:
            parts_of[query].update(parts)

    def is_spare(query: int) -> bool:
        return all(rows_with[part] > own for part, own in parts_of[query].items())

    is_open = sum(not is_spare(query) for query in candidates) > max(_FEW, _OPEN_SHARE * len(candidates))

    wanted = max(1, round(len(distinct) * DEV_SHARE))
    chosen, moved = [], 0
    for query, count in candidates.items():
        if is_open or is_spare(query):
            rows_with.subtract(parts_of[query])
            chosen.append(query)
            moved += count
            if len(chosen) == wanted or moved >= MAX_DEV_EXAMPLES:
                break
    if chosen:
        _move(folder, paths, np.isin(queries, np.array(chosen, np.uint64)))
    return moved


def _queries(paths: list[Path]) -> Iterator[tuple[int, set[Hashable]]]:
    """For each row, a hash of its instruction and state, and its words, actions and attribute values."""
    for path in paths:
        table = pq.read_table(path, use_threads=False)
        rows = table.drop_columns(["state"]).to_pylist()
        for row, (state, state_hash) in zip(rows, states_and_hashes(table), strict=True):
            actions = row["actions"].split() if isinstance(row["actions"], str) else row["actions"]
            parts: set[Hashable] = {*fold(row["instruction"]).split(" "), *zip(actions)}
            parts.update(
                pair for entity in state for pair in entity.items() if not isinstance(pair[1], float)
            )
            yield short_hash((fold(wording(row)), state_hash)), parts


def _move(folder: Path, paths: list[Path], moves: np.ndarray) -> None:
    moved, start = [], 0
    for index, path in enumerate(paths):
        table = pq.read_table(path, use_threads=False)
        here = moves[start : start + len(table)]
        moved.append(table.filter(here))
        write_shard(folder, "train", index, table.filter(~here))
        start += len(table)
    write_shard(folder, "dev", 0, pa.concat_tables(moved))
