"""The solver that is a fine-tuned language model. `demogen.llm_eval.solver` trains it."""

import json
import math
import pkgutil
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from .checksum import add_checksum, verify_checksum
from .hub import SavedFiles
from .language_models import (
    SMALL_FILES,
    WEIGHTS,
    fetch,
    licence_files,
    load_tokenizer,
    load_weights,
    with_lora,
)
from .modeling_tuned import TunedModel, Written
from .parts import STATE_FILE, Draft, Query, Solver
from .processing_copying import Vocabulary
from .records import InputError, Record, list_entities
from .tuned_tokens import Source, Tokens

FORMAT = 1
TUNED_WEIGHTS = "tuned.safetensors"
WHOLE_MODEL = "whole"  # a folder that `transformers` loads
MOST_TOKENS = 4096  # in a query, for a model that states no limit of its own
TOKENS_AT_ONCE = 4096
_STORED = ("base_model", "revision", "lora", "base_licence", "steps", "needs_state")
RETRY_WIDTH = 8  # of the beam, where the greedy answer is ill formed


class PretrainedSolver(Solver):
    """With LoRA, a base on the Hub is stored as its id and revision. Any other is stored whole.

    Attributes:
        base_model: The base's Hub id. None for a folder, whose path is never stored.
        lora: Its `rank` and `alpha`, and the base's `dtype`. None if every layer was tuned.
        base_licence: The licence that the base's card states, and any `credit` that it demands.
        vocabulary: Only to tell which words training never had.
    """

    trained_by = "demogen.llm_eval.solver:fit"
    reads = ("pretrained", "tuning")
    priors = ("pretrained model", "copying", "closing brackets")

    def __init__(self) -> None:
        self.base_model: str | None = None
        self.revision: str | None = None
        self.lora: Record | None = None
        self.base_licence: dict[str, str] = {}
        self.licence_files: dict[str, bytes] = {}
        self.steps, self.needs_state = 0, False
        self.vocabulary: Vocabulary
        self.tokens: Tokens
        self.model: TunedModel

    def finish(self, workshop: Any) -> None:
        pkgutil.resolve_name("demogen.llm_eval.solver:finish")(self, workshop)

    def build(self, base: Any, tokens: Tokens) -> None:
        if self.lora:
            base = with_lora(base, self.lora["rank"], self.lora["alpha"]).get_base_model()
        self.tokens, self.model = tokens, TunedModel(base, tokens.nearest_tokens(), tokens.written).eval()

    def check(self, query: Query) -> None:
        self.read(query)
        if self.needs_state and not list_entities(query.get("state")):
            raise InputError(
                "the query has no state, and every training example had one; "
                "if yours is in another column, give --state-column"
            )

    def read(self, query: Record) -> Source:
        if query.get("image") is not None and query.get("state") is None:
            raise InputError("a language model reads no pictures; give the state as a list of entities")
        source = self.tokens.read(query)
        if len(source.tokens) >= self._context:
            raise InputError(
                f"the query takes {len(source.tokens)} tokens, and the model reads {self._context - 1}"
            )
        return source

    def room_for_answer(self, source: Source) -> int:
        """In tokens, with the end token."""
        return self._context - len(source.tokens) * self.model.is_causal

    def solve(self, queries: Sequence[Query]) -> list[Draft]:
        return [drafts[0] for drafts in self.alternatives(queries, 1)]

    def alternatives(self, queries: Sequence[Query], count: int) -> list[list[Draft]]:
        sources = [self.read(query) for query in queries]
        found = self._search(sources, count)
        if count < RETRY_WIDTH:
            failed = [number for number, drafts in enumerate(found) if not drafts[0].finished]
            again = self._search([sources[number] for number in failed], RETRY_WIDTH)
            for number, drafts in zip(failed, again, strict=True):
                found[number] = drafts[:count]
        return found

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        for query, draft in zip(queries, drafts, strict=True):
            draft.warnings += self.vocabulary.new_word_warnings(query, draft.actions)

    def save(self, folder: Path) -> None:
        for name, content in self.licence_files.items():
            (folder / name).write_bytes(content)
        if self._stores_base:
            weights = self.model.base.state_dict()
            own = {name.replace(".base_layer.", "."): w for name, w in weights.items() if "lora_" not in name}
            self.model.base.save_pretrained(folder / WHOLE_MODEL, state_dict=own)
            self.tokens.tokenizer.save_pretrained(folder / WHOLE_MODEL)
        save_file(
            {name: w.detach().contiguous() for name, w in self._tuned().items()}, folder / TUNED_WEIGHTS
        )
        for path in folder.rglob("*.safetensors"):
            add_checksum(path)
        state = {name: getattr(self, name) for name in _STORED}
        state |= {"format": FORMAT, "tokens": self.tokens.to_dict(), "vocabulary": asdict(self.vocabulary)}
        (folder / STATE_FILE).write_text(json.dumps(state, ensure_ascii=False), encoding="utf-8")

    def load(self, folder: Path) -> None:
        state = json.loads((folder / STATE_FILE).read_bytes())
        if state["format"] > FORMAT:
            raise InputError("its pretrained solver was written by a later release; upgrade demogen")
        for name in _STORED:
            setattr(self, name, state[name])
        self.vocabulary, self.licence_files = Vocabulary(**state["vocabulary"]), licence_files(folder)
        source = folder / WHOLE_MODEL if self._stores_base else self._fetch_base()
        dtype = torch.bfloat16 if self.lora and self.lora["dtype"] == "bfloat16" else torch.float32
        with SavedFiles(WHOLE_MODEL if self._stores_base else self.base_model, {}).loading():
            base, tokenizer = load_weights(source, dtype), load_tokenizer(source)
        first_symbol, is_causal = (
            base.get_input_embeddings().weight.shape[0],
            not base.config.is_encoder_decoder,
        )
        with torch.random.fork_rng(devices=[]):  # a new adapter draws weights, which are replaced just below
            self.build(base, Tokens(tokenizer, first_symbol, is_causal, state["tokens"]))
        verify_checksum(folder / TUNED_WEIGHTS)
        stored = load_file(folder / TUNED_WEIGHTS)
        if unmatched := stored.keys() ^ self._tuned().keys():
            raise InputError(f"damaged: only one of {TUNED_WEIGHTS} and the model has {min(unmatched)}")
        self.model.load_state_dict(stored, strict=False)

    def held_rows(self) -> int:
        return self.tokens.rare_entries + len(self.vocabulary.fingerprints)

    @property
    def _stores_base(self) -> bool:
        return not (self.lora and self.base_model)

    def _fetch_base(self) -> Path:
        """A stranger's bundle must not name a folder of this machine, or a place outside the Hub's cache."""
        name, revision = str(self.base_model), str(self.revision)
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or not re.fullmatch("[0-9a-f]{40}", revision):
            raise InputError(
                f"damaged: its base model, {name!r} at {revision!r}, is not a Hub id and a commit"
            )
        return fetch(name, [*SMALL_FILES, WEIGHTS], revision)

    def _tuned(self) -> dict[str, nn.Parameter]:
        """The weights that the base's files do not hold."""
        return {
            name: weight
            for name, weight in self.model.named_parameters()
            if not name.startswith("base.") or (self.lora and "lora_" in name)
        }

    @property
    def _context(self) -> int:
        stated = getattr(self.model.base.config.get_text_config(), "max_position_embeddings", None)
        return min(stated or MOST_TOKENS, MOST_TOKENS)

    def _search(self, sources: Sequence[Source], width: int) -> list[list[Draft]]:
        """Sources of like length are decoded together."""
        waiting = sorted(range(len(sources)), key=lambda number: -len(sources[number].tokens))
        found: dict[int, list[Draft]] = {}
        while waiting:
            size = max(1, TOKENS_AT_ONCE // (width * (len(sources[waiting[0]].tokens) + self.tokens.longest)))
            numbers, waiting = waiting[:size], waiting[size:]
            batch = [sources[number] for number in numbers]
            limits = [min(2 * self.tokens.longest + len(s.tokens), self.room_for_answer(s)) for s in batch]
            answers = self.model.search(
                [s.tokens for s in batch], [s.copyable for s in batch], limits, self.tokens.end, width
            )
            found |= zip(numbers, map(self._drafts, batch, answers), strict=True)
        return [found[number] for number in range(len(sources))]

    def _drafts(self, source: Source, answers: Sequence[Written]) -> list[Draft]:
        """The distinct answers that are well formed. If none is, the likeliest, as unfinished."""
        form, separator = self.tokens.form, self.tokens.pieces.separator
        drafts: dict[str, Draft] = {}
        for tokens, score, finished in answers:
            actions = self.tokens.answer(tokens, source)
            if finished and form.accepts(text := separator.join(actions)):
                drafts.setdefault(text, Draft(actions, math.exp(score)))
        if drafts:
            return list(drafts.values())
        tokens, score, _ = answers[0]
        return [Draft(self.tokens.answer(tokens, source), math.exp(score), finished=False)]
