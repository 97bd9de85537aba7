"""A view of a data set in which each training row has one goal, for the solver and the models around it.

A row with several keeps the goal that is carried out first, since only its state is known for certain.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.train.joining import COLUMNS, Joined, learn_joining
from modeling_demogen.joiners import Plan

_LEARNED: dict[str, Joined | None] = {}  # of the latest data set, by its content hash


def joined_goals(data: StoredDataset) -> Joined | None:
    """`learn_joining`, once for the view and the part."""
    if data.content_hash not in _LEARNED:
        _LEARNED.clear()
        _LEARNED[data.content_hash] = learn_joining(data)
    return _LEARNED[data.content_hash]


def single_goals(data: StoredDataset) -> StoredDataset:
    """`data` itself, if no words join goals. Rows that cannot be cut are left out."""
    if (joined := joined_goals(data)) is None:
        return data
    tables = {split: _first_goals(data, split, joined) for split in data.sizes if split in ("train", "dev")}
    held = {str(split): table for split, table in tables.items() if len(table)}
    say(f"goals: {'; '.join(map(str, joined.joining.joiners))}")
    say(f"goals: training on the first goal of {len(held['train']):,} of {data.sizes['train']:,} rows")
    same = {each.name: getattr(data, each.name) for each in fields(StoredDataset)}
    same["content_hash"] = hashlib.sha256(f"{data.content_hash} single goals".encode()).hexdigest()
    same["sizes"] = data.sizes | {split: len(table) for split, table in held.items()}
    return _Held(**same, held=held)


def _first_goals(data: StoredDataset, split: str, joined: Joined) -> pa.Table:
    plans: dict[str, Plan] = {}
    found = []
    for table in data.tables(split):
        kept = []
        for number, row in enumerate(table.select(COLUMNS).to_pylist()):
            text = row["instruction"]
            goals = (plans.get(text) or plans.setdefault(text, joined.joining.plan(text))).goals()
            if len(goals) == 1:
                kept.append({"number": number, "instruction": text, "actions": row["actions"]})
            elif pieces := joined.cut(row, goals):
                kept.append({"number": number, "instruction": goals[0], "actions": pieces[0]})
        table = table.take(pa.array([row["number"] for row in kept], pa.int64()))
        for name in ("instruction", "actions"):
            column = table.field(name)
            values = pa.array([row[name] for row in kept], column.type)
            table = table.set_column(table.column_names.index(name), column, values)
        found.append(table)
    return pa.concat_tables(found)


@dataclass(frozen=True)
class _Held(StoredDataset):
    """Some splits are in memory."""

    held: dict[str, pa.Table] = field(default_factory=dict, repr=False, kw_only=True)

    def _read(
        self, split: str, wanted: np.ndarray | None, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        if split not in self.held:
            yield from super()._read(split, wanted, columns)
            return
        table = self.held[split] if columns is None else self.held[split].select(columns)
        for batch in (table if wanted is None else table.take(wanted)).to_batches():
            yield pa.Table.from_batches([batch])
