"""What can be read of the training data in a saved model's files. A public push of that needs consent."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .hub import SavedFiles
from .parts import Part
from .records import InputError

RARE = 5  # what fewer training rows than this have may be private
PROVENANCE_FILE = "provenance.json"
FORMAT_VERSION = 1

Held = dict[str, str]  # for each file, what it holds


@dataclass(frozen=True)
class Provenance:
    """What training noted of its data. With none, any word may be private.

    Attributes:
        benchmark: The generated benchmark that it trained on, if it trained on nothing else.
        rules: Those that it learned from that benchmark.
        vocabulary: The fingerprint of the processor that `rare` was counted for.
        rare: For each file of the processor, and for usage.json, how many of its entries are rare.
    """

    benchmark: str | None = None
    rules: list[dict[str, Any]] = field(default_factory=list)
    vocabulary: str | None = None
    rare: dict[str, int] = field(default_factory=dict)

    @classmethod
    def load(cls, files: SavedFiles) -> "Provenance | None":
        if files.find(PROVENANCE_FILE) is None:
            return None
        stored = files.read(PROVENANCE_FILE)
        if stored.pop("format_version", None) != FORMAT_VERSION:
            raise InputError(f"{PROVENANCE_FILE} is not in a format that this release reads; upgrade demogen")
        return cls(**stored)

    @classmethod
    def from_results(cls, bundle: Any) -> "Provenance":
        """For a bundle with no such file. Only the run that trained it wrote results with `settings`."""
        results = getattr(bundle.config, "results", None) or {}
        name, world = (results.get("data", {}).get(key) for key in ("name", "world"))
        if not world or "settings" not in results or "init_from" in results:
            return cls()
        if not re.fullmatch(f"(nl-)?{re.escape(world)}(-images)?", name):
            return cls()
        return cls(name, bundle.config.rules, bundle.processor and bundle.processor.fingerprint())

    def save(self, folder: Path) -> None:
        if self != Provenance():
            text = json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, ensure_ascii=False)
            (folder / PROVENANCE_FILE).write_text(text + "\n", encoding="utf-8")

    def give_to(self, model: Any) -> None:
        """A bundle's models and its processor can each be pushed alone."""
        holder: Any
        for holder in (model, *model.children(), getattr(model, "processor", None)):
            if hasattr(holder, "provenance"):
                holder.provenance = self


def vocabularies(processor: Any) -> dict[str, set[Any]]:
    """For each file of a processor, its entries: words, actions, and pairs of an attribute and a value."""
    attributes = [one for one in processor.state_schema["attributes"] if one["kind"] not in ("row", "column")]
    return {
        "tokenizer.json": set(processor.words),
        "action_tokenizer/tokenizer.json": set(processor.symbols),
        "processor_config.json": {(one["name"], value) for one in attributes for value in one["values"]},
    }


def held_by_processor(processor: Any, provenance: Provenance) -> Held:
    is_counted = provenance.vocabulary == processor.fingerprint()
    held: Held = {}
    for noun, (name, entries) in zip(
        ("word", "action", "value"), vocabularies(processor).items(), strict=True
    ):
        held |= _entries(name, provenance.rare.get(name, 0) if is_counted else None, len(entries), noun)
    return held


def _entries(name: str, rare: int | None, total: int, noun: str) -> Held:
    """`rare` is None if training did not count them."""
    if rare is None:
        return {name: f"{_counted(total, noun)}, which may be rare"} if total else {}
    return {name: f"{_counted(rare, noun)}, found in fewer than {RARE} rows"} if rare else {}


def held_by(model: Any) -> Held:
    """A user's text in the files that `model` saves: whole rows, and whatever may give a rare row away."""
    provenance = model.provenance
    held: Held = {}
    if (processor := getattr(model, "processor", None)) is not None:
        held |= held_by_processor(processor, provenance)
    if taught := [rule for rule in getattr(model.config, "rules", ()) if rule not in provenance.rules]:
        held["config.json"] = f"{_counted(len(taught), 'taught rule')}, with the examples' phrase and actions"
    if provenance.benchmark:
        return held

    if (retriever := getattr(model, "retriever", None)) is not None:
        held["retrieval/"] = _counted(len(retriever.space.examples), "whole row")
    familiarity = getattr(getattr(model, "bootstrap", model), "familiarity", None)
    rare = sum(count < RARE for count in familiarity.phrases.values()) if familiarity else 0
    if familiarity and (rare or familiarity.exemplars):
        held["familiarity.json"] = (
            f"{_counted(len(familiarity.exemplars), 'whole instruction')}, "
            f"and {_counted(rare, 'phrase')} found in fewer than {RARE} rows"
        )
    if usage := getattr(model, "usage", None):
        pairs = sum(map(len, usage.followers.values()))
        held |= _entries("usage.json", provenance.rare.get("usage.json"), pairs, "short phrase")
    for name, part in getattr(model, "parts", {}).items():
        if not _vouches(type(part)):
            held[f"parts/{name}/"] = "perhaps whole rows, since this plug-in has no `held_rows`"
        elif rows := part.held_rows():
            held[f"parts/{name}/"] = f"whole rows or rare entries, {rows:,} in all"
    return held


def is_ours(part: type) -> bool:
    """Of the installed package, or of the copy of it in a saved model."""
    return part.__module__.rpartition(".")[0] in ("modeling_demogen", __package__)


def _vouches(kind: type) -> bool:
    """A plug-in that inherits `held_rows` from one of our classes has said nothing of its own files."""
    declaring = next((each for each in kind.__mro__ if "held_rows" in vars(each)), Part)
    return is_ours(kind) or not is_ours(declaring)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
