"""Queries that occur more than once: in `train` with different answers, or in `train` and a test split."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

import pyarrow as pa

from demogen.datasets_scripts.storage.dataset import StoredDataset
from demogen.datasets_scripts.storage.states import short_hash, states_and_hashes
from modeling_demogen.records import InputError, Record, fold

MOST_CONTRADICTED = 0.05  # of train. Corpora that people labelled have about 1% at most.

_FEWEST_CONTRADICTED = 3
_ROWS_COMPARED = 100_000


def contradictions(data: StoredDataset) -> str | None:
    """What is wrong, if much of `train` gives equal queries different answers."""
    if not _is_comparable(data):
        return None
    texts = [each.name for each in data.schema if each.type == pa.string()]
    others = [name for name in texts if name not in ("id", "instruction")]
    rows = list(itertools.islice(_queries(data, "train", ["actions", *others]), _ROWS_COMPARED))
    wrong = _unlearnable((query, row) for query, row in rows)
    if wrong < _FEWEST_CONTRADICTED or wrong <= MOST_CONTRADICTED * len(rows):
        return None
    first: dict[int, tuple[int, Record]] = {}
    for number, (query, row) in enumerate(rows, 1):
        if (earlier := first.setdefault(query, (number, row)))[1]["actions"] != row["actions"]:
            break
    telling = [n for n in others if 4 * _unlearnable(((query, row[n]), row) for query, row in rows) <= wrong]
    remedy = "add what tells them apart, or list each query's answers in one row and give --answers accepted"
    if telling:
        name = telling[0].removeprefix("own_")
        remedy = (
            f"the column {' or '.join(telling)} tells them apart, so import again with --instruction-column "
            f"{data.about.get('instruction_column') or 'instruction'},{name}, or --state-column {name} if it "
            "lists entities"
        )
    return (
        f"{wrong:,} of {len(rows):,} training examples contradict another with the same query, "
        f"as rows {earlier[0]} and {number} do for {row['instruction'][:80]!r}, "
        f"so a run will refuse them; {remedy}"
    )


def refuse_contradictions(data: StoredDataset) -> None:
    if fault := contradictions(data):
        raise InputError(f"{data.folder}: {fault}")


def overlap_line(data: StoredDataset) -> str | None:
    """How many test examples are also in `train`, if any are."""
    if not _is_comparable(data):
        return None
    seen = {query for query, _ in _queries(data, "train")}
    tests = [split for split in data.sizes if split not in ("train", "dev")]
    counts = {split: sum(query in seen for query, _ in _queries(data, split)) for split in tests}
    shares = [f"{count:,} of {data.sizes[split]:,} in {split}" for split, count in counts.items() if count]
    if not shares:
        return None
    return f"test examples whose query is also in train, which flatter the score: {', '.join(shares)}"


def _is_comparable(data: StoredDataset) -> bool:
    """A benchmark's own rules see to this, and a picture tells apart queries that look equal here."""
    return data.world is None and "train" in data.sizes and "image" not in data.schema.names


def _queries(data: StoredDataset, split: str, columns: Iterable[str] = ()) -> Iterator[tuple[int, Record]]:
    """Each row, after a hash of its instruction and state."""
    names = ["instruction", *columns]
    for table in data.tables(split, [*names, *["state"] * ("state" in data.schema.names)]):
        for row, (_, state) in zip(table.select(names).to_pylist(), states_and_hashes(table), strict=True):
            yield short_hash((fold(row["instruction"]), state)), row


def _unlearnable(rows: Iterable[tuple[Hashable, Record]]) -> int:
    """How many rows lack the commonest answer for their key."""
    answers: dict[Hashable, Counter[int]] = defaultdict(Counter)
    for key, row in rows:
        answers[key][hash(fold(" ".join(row["actions"])))] += 1
    return sum(counts.total() - max(counts.values()) for counts in answers.values())
