"""Note what a later push must know of a model's training data."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.worlds import origin
from modeling_demogen.held_text import RARE, Provenance, held_by, vocabularies
from modeling_demogen.records import InputError, clean_entity, clean_instruction
from modeling_demogen.usage import EDGE

ROWS_COUNTED = 20_000  # a sample can only make an entry seem rarer than it is


def note_provenance(model: Any, data: StoredDataset, processor: Any, start: Any = None) -> None:
    """`model` is a bundle or one stage's model, and `start` the bundle that its training began from."""
    is_generated = origin(data.about).get("source") == "generated"
    # Rules and words that a user gave the starting bundle are carried into this one.
    is_public = is_generated and (start is None or (start.provenance.benchmark and not held_by(start)))
    vocabulary = processor and processor.fingerprint()
    if is_public:
        provenance = Provenance(data.name, list(getattr(model.config, "rules", ())), vocabulary)
    else:
        provenance = Provenance(
            None, [], vocabulary, _rare_entries(data, processor, getattr(model, "usage", None))
        )
    provenance.give_to(model)


def _rare_entries(data: StoredDataset, processor: Any, usage: Any) -> dict[str, int]:
    words, actions, values, pairs = (Counter[Any]() for _ in range(4))
    columns = [name for name in ("instruction", "actions", "state") if name in data.schema.names]
    for row in data.rows("train", ROWS_COUNTED, columns=columns):
        with suppress(InputError):  # training left such a row out
            instruction = clean_instruction(row["instruction"]).split(" ")
            words.update(set(instruction))
            pairs.update(set(pairwise([EDGE, *instruction, EDGE])))
            actions.update(set(row["actions"]))
            values.update({item for one in row.get("state") or () for item in clean_entity(one).items()})

    def count(entries: Iterable[Any], found: Counter[Any]) -> int:
        return sum(found[entry] < RARE for entry in entries)

    rare = {}
    if processor:
        files = zip(vocabularies(processor).items(), (words, actions, values), strict=True)
        rare = {name: count(entries, found) for (name, entries), found in files}
    if usage:
        kept = ((word, then) for word, after in usage.followers.items() for then in after)
        rare["usage.json"] = count(kept, pairs) + count(usage.actions, actions)
    return rare
