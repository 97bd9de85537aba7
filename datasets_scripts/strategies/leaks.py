"""The two leaks of the authors' implementation, for measuring what they are worth. Both are off by default.

The gold filter is `SupportSettings.gold_filter`, which `find_supports` applies. The other is here.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen import DemoGenProcessor, InputError
from modeling_demogen.records import POSITION


def with_target_first(data: StoredDataset) -> StoredDataset:
    """A view whose states list the target right after the agent, as the original files do.

    A model sees that order only through a processor from `keeping_order`.
    """
    if data.about.get("target_first"):
        return data
    types = dict(zip(data.schema.names, data.schema.types, strict=True))
    if not (_has_cell(types.get("target")) and _has_cell(getattr(types.get("state"), "value_type", None))):
        raise InputError(
            f"{data.folder}: the target cannot be listed first, because the examples do not say which it is; "
            "that takes a `target` column, and entities, with a row and a column"
        )
    same = {field.name: getattr(data, field.name) for field in fields(data)}
    content_hash = hashlib.sha256(f"{data.content_hash} target first".encode()).hexdigest()
    same.update(content_hash=content_hash, about=data.about | {"target_first": True})
    return _TargetFirst(**same)


def keeping_order(processor: DemoGenProcessor) -> DemoGenProcessor:
    """A processor that shows a state's entities as they are listed, where the usual one sorts them."""
    schema = processor.state_schema | {"keeps_order": True}
    tokenizers = processor.tokenizer, processor.action_tokenizer
    return DemoGenProcessor(*tokenizers, schema, processor.max_run, max_loop=processor.max_loop)


def _has_cell(kind: pa.DataType | None) -> bool:
    return isinstance(kind, pa.StructType) and all(kind.get_field_index(axis) >= 0 for axis in POSITION)


class _TargetFirst(StoredDataset):
    def _read(
        self, split: str, wanted: np.ndarray | None, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        names = list(self.schema.names if columns is None else columns)
        if "state" not in names:
            yield from super()._read(split, wanted, columns)
            return
        for table in super()._read(split, wanted, list(dict.fromkeys([*names, "target"]))):
            states = self._reorder(split, table["state"].combine_chunks(), table["target"].combine_chunks())
            place = table.column_names.index("state")
            yield table.set_column(place, table.field(place), states).select(names)

    def _reorder(self, split: str, states: pa.ListArray, targets: pa.StructArray) -> pa.ListArray:
        entities, owners = states.flatten(), pc.list_parent_indices(states).to_numpy()
        is_agent = np.diff(owners, prepend=-1) > 0
        is_target = ~is_agent
        for axis in POSITION:
            same = pc.equal(pc.struct_field(entities, axis), pc.struct_field(targets, axis).take(owners))
            is_target &= same.fill_null(False).to_numpy(zero_copy_only=False)
        if len(np.unique(owners[is_target])) < len(states):
            raise InputError(
                f"{self.folder}, split {split}: the target cannot be listed first, "
                "because an example names no target, or has no object in that cell"
            )
        order = np.lexsort((~is_target, ~is_agent, owners))
        offsets = np.append(np.flatnonzero(is_agent), len(owners)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, entities.take(order), type=states.type)
