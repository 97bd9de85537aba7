"""The `text` recipe's solver: a few small networks that copy from their input, and a search for answers."""

import json
import math
import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from .checksum import add_checksum, verify_checksum
from .form import Form
from .modeling_copying import CopyingConfig, CopyingModel, Cursor, hints_from
from .parts import STATE_FILE, Draft, Query, Solver
from .pieces import Pieces
from .processing_copying import Source, Vocabulary, check_readable, collate, values_in
from .records import InputError, list_entities
from .symbols import END_ID, Symbols, Token, pieces_in

FORMAT = 1
WEIGHTS_FILE = "networks.safetensors"
BEAMS = 4
SPARE_TOKENS = 16  # tried at each step, after likelier ones that would spoil the answer's form
HOPELESS = -30.0  # the log probability at which a beam is dropped
BATCH_WORDS = 4096
_FACTS = ("limit", "updates", "needs_state", "beams")


class Beam(NamedTuple):
    query: int
    tokens: tuple[Token, ...] = ()
    score: float = 0.0


class CopyingSolver(Solver):
    """Takes any word as input, and gives only well-formed answers.

    Attributes:
        limit: The step at which a search gives up.
        beams: The width of a search. A solver that only stands in for a grammar is not worth one.
        updates: How long each network was trained.
        needs_state: Whether every training row had a state.
    """

    trained_by = "demogen.train.copying:fit"
    reads = ("bootstrap",)
    priors = ("copying", "closing brackets")

    pieces: Pieces
    form: Form
    vocabulary: Vocabulary
    symbols: Symbols
    networks: Any  # a `ModuleList` of `CopyingModel`s
    limit: int
    updates: int
    needs_state: bool
    beams = BEAMS

    def finish(self, workshop: Any) -> None:
        pkgutil.resolve_name("demogen.train.copying:finish")(self, workshop)

    def check(self, query: Query) -> None:
        check_readable(query)
        if self.needs_state and not list_entities(query.get("state")):
            raise InputError(
                "the query has no state, and every training example had one; "
                "if yours is in another column, give --state-column"
            )

    def solve(self, queries: Sequence[Query]) -> list[Draft]:
        return [drafts[0] for drafts in self.alternatives(queries, 1)]

    def alternatives(self, queries: Sequence[Query], count: int) -> list[list[Draft]]:
        sources = [self.vocabulary.read(query, self.symbols) for query in queries]
        found: list[list[Draft]] = [[] for _ in sources]
        self._search_all(sources, found, count=1, width=1, is_careful=False)
        # No answer can beat one that has half of the probability.
        enough = 0.5 if self.beams > 1 else 0.0
        unsure = [
            n for n, drafts in enumerate(found) if count > 1 or not drafts or drafts[0].probability < enough
        ]
        self._search_all(
            [sources[n] for n in unsure],
            [found[n] for n in unsure],
            count,
            max(self.beams, count),
            is_careful=True,
        )
        return [([draft for draft in drafts if draft.finished] or drafts[:1])[:count] for drafts in found]

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        for query, draft in zip(queries, drafts, strict=True):
            draft.warnings += self.vocabulary.new_word_warnings(query, draft.actions)
            if unread := {value.attribute for value in values_in(query)} - self.vocabulary.attributes.keys():
                draft.warnings.append(f"the attribute {min(unread)[:80]!r} was not read: too few rows had it")

    def held_rows(self) -> int:
        """A rare word is not spelled out, but a guess at one can be checked."""
        return len(self.vocabulary.fingerprints)

    def save(self, folder: Path) -> None:
        state = {
            "format": FORMAT,
            "pieces": self.pieces.to_dict(),
            "form": self.form.to_dict(),
            "vocabulary": asdict(self.vocabulary),
            "symbols": asdict(self.symbols),
            "networks": [network.config.to_diff_dict() for network in self.networks],
        } | {name: getattr(self, name) for name in _FACTS}
        (folder / STATE_FILE).write_text(json.dumps(state, ensure_ascii=False), encoding="utf-8")
        save_model(self.networks, str(folder / WEIGHTS_FILE))
        add_checksum(folder / WEIGHTS_FILE)

    def load(self, folder: Path) -> None:
        state = json.loads((folder / STATE_FILE).read_bytes())
        if state["format"] != FORMAT:
            raise InputError(f"{folder}: written by a later release; upgrade demogen")
        self.pieces, self.form = Pieces.from_dict(state["pieces"]), Form.from_dict(state["form"])
        self.vocabulary, self.symbols = Vocabulary(**state["vocabulary"]), Symbols(**state["symbols"])
        vars(self).update({name: state[name] for name in _FACTS})
        self.networks = nn.ModuleList(CopyingModel(CopyingConfig(**one)) for one in state["networks"]).eval()
        verify_checksum(folder / WEIGHTS_FILE)
        load_model(self.networks, folder / WEIGHTS_FILE)

    def _search_all(
        self,
        sources: Sequence[Source],
        found: Sequence[list[Draft]],
        count: int,
        width: int,
        is_careful: bool,
    ) -> None:
        """Add to each query's drafts, which stay distinct, well formed and in order."""
        for batch in _batches(sources, BATCH_WORDS // width):
            self._search([sources[n] for n in batch], [found[n] for n in batch], count, width, is_careful)

    @torch.inference_mode()
    def _search(
        self,
        sources: Sequence[Source],
        found: Sequence[list[Draft]],
        count: int,
        width: int,
        is_careful: bool,
    ) -> None:
        """Beam search. A careful one keeps every beam well formed, and so always leaves a draft."""
        decoding = _Decoding(self.networks, sources)
        beams = [Beam(number) for number in range(len(sources))]
        last = {beam.query: beam for beam in beams}
        floor = HOPELESS if is_careful else -math.inf
        for _ in range(self.limit):
            options: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
            for row, likeliest in enumerate(decoding.likeliest(width + SPARE_TOKENS * is_careful)):
                options[beams[row].query] += [
                    (beams[row].score + score, row, id_) for score, id_ in likeliest
                ]
            kept = []
            for query, choices in options.items():
                source, drafts, room = sources[query], found[query], width
                for score, row, token_id in sorted(choices, reverse=True):
                    if not room or score <= floor or _is_beaten(score, drafts, count):
                        break
                    tokens = beams[row].tokens
                    if token_id == END_ID:
                        is_added = self._add(drafts, self._actions(tokens, source), math.exp(score))
                        room -= is_added or not is_careful
                        continue
                    beam = Beam(query, (*tokens, self._token(token_id, source)), score)
                    if not is_careful or self._can_end(beam.tokens, source):
                        kept.append((beam, row, token_id))
                        room -= 1
            if not kept:
                break
            beams, rows, token_ids = map(list, zip(*kept, strict=True))
            last |= {beam.query: beam for beam in reversed(beams)}
            decoding.advance(rows, token_ids)
        for query, beam in last.items():
            if is_careful and not found[query]:
                found[query].append(self._cut_short(beam, sources[query]))

    def _token(self, token_id: int, source: Source) -> Token:
        listed = self.symbols.listed
        return listed[token_id] if token_id < len(listed) else source.copies[token_id - len(listed)]

    def _actions(self, tokens: Sequence[Token], source: Source) -> list[str]:
        return self.pieces.join(pieces_in(tokens), source.instruction)

    def _can_end(self, tokens: Sequence[Token], source: Source) -> bool:
        is_harmless = self.form == Form() or (not self.form.is_json and "".join(tokens[-1]).isalnum())
        if is_harmless:
            return True
        return self.form.ending(self.pieces.separator.join(self._actions(tokens, source))) is not None

    def _add(self, drafts: list[Draft], actions: list[str], probability: float) -> bool:
        if not self.form.accepts(self.pieces.separator.join(actions)):
            return False
        if all(draft.actions != actions for draft in drafts):
            drafts.append(Draft(actions, min(probability, 1.0)))
            drafts.sort(key=lambda draft: -draft.probability)
        return True

    def _cut_short(self, beam: Beam, source: Source) -> Draft:
        actions = self._actions(beam.tokens, source)
        if ending := self.form.ending(self.pieces.separator.join(actions)):
            actions[-1:] = ["".join([*actions[-1:], ending])]
        return Draft(actions, 0.0, finished=False)


class _Decoding:
    """The networks' state for some beams, one in each row. The networks vote with their mean probability."""

    def __init__(self, networks: Any, sources: Sequence[Source]) -> None:
        self.networks = networks
        inputs = collate([source.arrays for source in sources], next(networks.parameters()).device)
        self.copy_ids, self.continues = inputs.pop("copy_ids"), inputs.pop("continues")
        self.encoded = [network.encode(**inputs) for network in networks]
        self.pasts: list[Tensor | None] = [None] * len(networks)
        self.cursor = Cursor.at_start(self.continues)
        self.previous = self.copy_ids.new_full((len(sources), 1), END_ID)
        self.counts = torch.zeros_like(self.encoded[0][0])
        self.most_copies = max(len(source.copies) for source in sources)

    def likeliest(self, count: int) -> list[list[tuple[float, int]]]:
        """Each beam's next tokens, as a log probability and an id."""
        hints = hints_from(self.cursor.here[:, None], self.cursor.visited[:, None], self.continues)
        votes = []
        for number, network in enumerate(self.networks):
            symbols, words, spellings, self.pasts[number] = network.decode(
                self.encoded[number],
                self.previous,
                self.counts[:, None],
                hints,
                self.copy_ids,
                self.pasts[number],
            )
            listed = nn.functional.pad(symbols[:, 0], (0, self.most_copies))
            copied = (words.mT * spellings).flatten(1)
            votes.append(listed.scatter_add(1, self.copy_ids.flatten(1).clamp(min=0), copied))
        scores, ids = torch.stack(votes).mean(0).log().topk(min(count, votes[0].shape[1]))
        return [list(zip(*row, strict=True)) for row in zip(scores.tolist(), ids.tolist(), strict=True)]

    def advance(self, rows: list[int], token_ids: list[int]) -> None:
        """The new beams continue those `rows` with those tokens."""
        if rows != list(range(len(self.previous))):
            kept = self.previous.new_tensor(rows)
            self.copy_ids, self.continues = self.copy_ids[kept], self.continues[kept]
            self.encoded = [[tensor.index_select(0, kept) for tensor in one] for one in self.encoded]
            self.pasts = [past if past is None else past[kept] for past in self.pasts]
            self.counts = self.counts[kept]
            self.cursor = Cursor(*(tensor[kept] for tensor in self.cursor))
        self.previous = self.previous.new_tensor(token_ids)[:, None]
        self.counts += self.previous == torch.arange(self.counts.shape[1], device=self.counts.device)
        self.cursor = self.cursor.after((self.copy_ids == self.previous[..., None]).any(-1), self.continues)


def _is_beaten(score: float, drafts: Sequence[Draft], count: int) -> bool:
    return len(drafts) >= count and math.exp(score) <= drafts[count - 1].probability


def _batches(sources: Sequence[Source], most_words: int) -> Iterator[list[int]]:
    """The numbers of sources of like length."""
    batch: list[int] = []
    for number in sorted(range(len(sources)), key=lambda number: len(sources[number].words)):
        if batch and (len(batch) + 1) * len(sources[number].words) > most_words:
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch
