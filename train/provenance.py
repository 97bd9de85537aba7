"""Note what a later push must know of a model's training data."""

from collections import Counter
from contextlib import suppress
from typing import Any

from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.worlds import origin
from modeling_demogen.held_text import RARE, Provenance, held_by, vocabularies
from modeling_demogen.records import InputError, clean_entity, clean_instruction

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
        provenance = Provenance(None, [], vocabulary, _rare_entries(data, processor) if processor else {})
    provenance.give_to(model)


def _rare_entries(data: StoredDataset, processor: Any) -> dict[str, int]:
    words, actions, values = counts = Counter[Any](), Counter[Any](), Counter[Any]()
    columns = [name for name in ("instruction", "actions", "state") if name in data.schema.names]
    for row in data.rows("train", ROWS_COUNTED, columns=columns):
        with suppress(InputError):  # training left such a row out
            words.update(set(clean_instruction(row["instruction"]).split(" ")))
            actions.update(set(row["actions"]))
            values.update({item for one in row.get("state") or () for item in clean_entity(one).items()})
    return {
        name: sum(found[entry] < RARE for entry in entries)
        for (name, entries), found in zip(vocabularies(processor).items(), counts, strict=True)
    }
