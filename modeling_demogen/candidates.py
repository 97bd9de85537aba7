"""Sample instructions near a query, in its own state, and rank them (section 3.2) by words or by manner.

Among paraphrases, the nearest candidates by words are rewordings of the query, which teach nothing. Chosen
by manner, a support keeps the query's referent and has a manner that training had, one for each manner.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .configuration_demogen import SupportSettings
from .episodes import (
    END,
    IGNORED_LABEL,
    NO_TOKENS,
    PAD,
    PAIRS_AT_ONCE,
    SHORT_EPISODE,
    Episode,
    collate,
    pad,
    rows_at_once,
)
from .grounding import reader_picks
from .modeling_parts import BootstrapModel, GeneratorModel
from .modeling_reader import CLOSE, SAME
from .records import InputError
from .seq2seq import Seq2SeqModel

Words = tuple[int, ...]

ROWS_AT_ONCE = 4096
GPU_FACTOR = 4
# Scores are rounded before they are compared, because their last digits vary with the shape of the batch.
DECIMALS = 2


class Candidate(NamedTuple):
    words: Words
    score: float


def query_random(query: Episode, seed: int) -> np.random.Generator:
    """Random numbers that depend on the query and the seed, and on nothing else."""
    content = repr((seed, query.words.tolist(), query.entities.tolist())).encode()
    return np.random.default_rng(int.from_bytes(hashlib.sha256(content).digest()[:16]))


def batch_limit(model: Seq2SeqModel, on_cpu: int) -> int:
    """Rows in one batch. A CPU is fastest on what fits in its cache, and a GPU on far more."""
    return on_cpu if model.device.type == "cpu" else on_cpu * GPU_FACTOR


def closed(words: Sequence[int] | np.ndarray) -> np.ndarray:
    """Words and the end token: the generator's input, which is thus never empty, and its target."""
    return np.array([*words, END], dtype=np.int32)


def rank_candidates(
    generator: GeneratorModel,
    queries: Sequence[Episode],
    settings: SupportSettings,
    seed: int,
    ranked: bool = True,
    spared: Sequence[int] = (),
) -> list[list[Candidate]]:
    """For each query, the distinct new instructions that pass the selection, best first.

    Unless `ranked`, there is no selection: all come in the order drawn, with a score of 0 (DG-NF).
    """
    candidates = []
    size = max(1, rows_at_once(queries, batch_limit(generator, ROWS_AT_ONCE)) // settings.samples)
    for start in range(0, len(queries), size):
        part = queries[start : start + size]
        sampled = sample_instructions(generator, part, settings, seed, spared)
        if not ranked:
            scored = [[Candidate(words, 0.0) for words in found] for found in sampled]
        elif settings.ranking == "likelihood":
            scored = _score_by_likelihood(generator, part, sampled)
        else:
            scored = _score_by_nearness(generator, part, sampled, settings.surprise_margin)
        candidates += [sorted(found, key=lambda candidate: -candidate.score) for found in scored]
    return candidates


def _most_candidates(query: Episode, settings: SupportSettings) -> int | None:
    """A long instruction gets few: scoring each takes the square of its length, and a sample gives many."""
    if len(query.words) <= SHORT_EPISODE:
        return None
    return max(1, 3 * settings.count, ROWS_AT_ONCE * SHORT_EPISODE**3 // len(query.words) ** 3)


@torch.no_grad()
def sample_instructions(
    generator: GeneratorModel,
    queries: Sequence[Episode],
    settings: SupportSettings,
    seed: int,
    spared: Sequence[int] = (),
) -> list[list[Words]]:
    """Each query's samples in the order drawn, without repeats, the query, or empty and endless ones.

    `spared` are the ids of words that are never deleted.
    """
    inputs = collate([Episode(closed(query.words), query.entities) for query in queries], generator.device)
    words, entities = inputs["input_ids"], inputs["entities"]
    kept, owners, rows, draws = [], list[int](), [], []
    for number, query in enumerate(queries):
        random = query_random(query, seed)
        masks, mask_of_sample = _corruptions(query, settings, generator.config.hides_entities, random)
        if spared:
            masks[:, : len(query.words)] |= np.isin(query.words, spared)
            masks, merged = _distinct_masks(masks)
            mask_of_sample = merged[mask_of_sample]
        drawn = random.random((settings.samples, generator.config.max_output_tokens), dtype=np.float32)
        # Samples past the limit repeat earlier ones, which `decode` computes once.
        turns = np.arange(settings.samples) % (_most_candidates(query, settings) or settings.samples)
        rows.append(mask_of_sample[turns] + len(owners))
        draws.append(drawn[turns])
        owners += [number] * len(masks)
        kept.append(np.zeros((len(masks), words.shape[1] + entities.shape[1]), bool))
        places = [*range(len(query.words)), *range(words.shape[1], words.shape[1] + len(query.entities))]
        kept[-1][:, places] = masks

    def on_device(arrays: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(generator.device)

    kept_words, kept_entities = on_device(kept).split([words.shape[1], entities.shape[1]], 1)
    survivors = without_deleted(words[owners], kept_words)
    memory = generator.encoder(
        survivors[:, : int((survivors != PAD).sum(1).max())], entities[owners] * kept_entities[..., None]
    )
    outputs = generator.decode(memory, on_device(rows), on_device(draws), settings.temperature)
    sampled = []
    for query, distinct in zip(queries, _distinct_samples(outputs.cpu().numpy(), len(queries)), strict=True):
        own = tuple(query.words.tolist())
        if settings.single_edits:
            distinct = [*dict.fromkeys(edited for found in distinct for edited in single_edits(own, found))]
        sampled.append(
            [found for found in distinct if found not in ((), own)][: _most_candidates(query, settings)]
        )
    return sampled


def without_deleted(words: Tensor, kept: Tensor) -> Tensor:
    """Closed instructions (B, W), with only the `kept` words. No trace shows where the others stood."""
    kept = (kept & (words != PAD)) | (words == END)
    return (words * kept).gather(1, (~kept).argsort(dim=1, stable=True))


def _as_scalars(rows: np.ndarray) -> np.ndarray:
    """Each row's bytes as one value. `np.unique` is many times faster on these than along an axis."""
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]


def _distinct_masks(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, firsts, numbers = np.unique(_as_scalars(masks), return_index=True, return_inverse=True)
    return masks[firsts], numbers


def _distinct_samples(outputs: np.ndarray, queries: int) -> list[list[Words]]:
    """From (queries x samples, T) tokens, each query's distinct samples that ended, in the order drawn."""
    owned = np.column_stack([np.arange(queries).repeat(len(outputs) // queries), outputs])
    owned = owned[(outputs == END).any(1)]
    found: list[list[Words]] = [[] for _ in range(queries)]
    for query, *tokens in owned[np.sort(np.unique(_as_scalars(owned), return_index=True)[1])].tolist():
        found[query].append(tuple(tokens[: tokens.index(END)]))
    return found


@lru_cache(maxsize=1 << 16)
def single_edits(query: Words, sample: Words) -> tuple[Words, ...]:
    """The query with each of the sample's changes, one at a time.

    The generator "corrects" a combination that it has never seen, also in words that were not deleted.
    """
    changes = SequenceMatcher(None, query, sample, autojunk=False).get_opcodes()
    return tuple(query[:i] + sample[k:n] + query[j:] for kind, i, j, k, n in changes if kind != "equal")


def _corruptions(
    query: Episode, settings: SupportSettings, hides_entities: bool, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Distinct masks (masks, words + entities), true for what survives, and each sample's mask."""
    words, size = len(query.words), len(query.words) + len(query.entities)
    if settings.corruption == "random":
        kept = random.random((settings.samples, size)) >= settings.deletion_rate
        kept[:, words:] |= not hides_entities
        return _distinct_masks(kept)

    # Spans take turns, so that no word goes unvaried by chance.
    spans = [(i, i + n) for n in range(1, settings.max_span + 1) for i in range(words - n + 1)]
    first, last = random.permutation(spans)[: settings.samples].T[..., None]
    places = np.arange(size)
    return (places < first) | (places >= last), np.arange(settings.samples) % len(first)


def _token_log_probs(
    generator: GeneratorModel, contexts: Sequence[Episode], instructions: Sequence[Sequence[Words]]
) -> list[np.ndarray]:
    """For each context, (its instructions, tokens) log-probabilities, with 0 at padding."""
    counts = torch.tensor([len(found) for found in instructions], device=generator.device)
    targets = [closed(words) for found in instructions for words in found]
    if not targets:
        return [np.zeros((0, 1))] * len(contexts)
    with torch.no_grad():
        memory = generator.encoder(**collate(contexts, generator.device))
        labels = pad(targets, IGNORED_LABEL).to(generator.device)
        size = (
            len(labels) if labels.shape[1] <= SHORT_EPISODE else max(1, PAIRS_AT_ONCE // labels.shape[1] ** 2)
        )
        parts = zip(torch.repeat_interleave(counts).split(size), labels.split(size), strict=True)
        log_probs = torch.cat([generator.log_probs(memory.select(rows), part) for rows, part in parts])
    return [part.numpy() for part in log_probs.float().cpu().split(counts.tolist())]


def surprises(
    generator: GeneratorModel, queries: Sequence[Episode], instructions: Sequence[Sequence[Words]]
) -> list[np.ndarray]:
    """Each instruction's surprise: minus the log-probability of its least likely token, given the state."""
    states = [Episode(closed(NO_TOKENS), query.entities) for query in queries]
    return [-found.min(1) for found in _token_log_probs(generator, states, instructions)]


def _score_by_likelihood(
    generator: GeneratorModel, queries: Sequence[Episode], sampled: Sequence[Sequence[Words]]
) -> list[list[Candidate]]:
    """The paper's score: mean log-probability of the words, given the whole query and the state."""
    contexts = [Episode(closed(query.words), query.entities) for query in queries]
    return [
        [
            Candidate(words, round(float(row[: len(words)].mean()), DECIMALS))
            for words, row in zip(found, rows, strict=True)
        ]
        for found, rows in zip(sampled, _token_log_probs(generator, contexts, sampled), strict=True)
    ]


def _score_by_nearness(
    generator: GeneratorModel, queries: Sequence[Episode], sampled: Sequence[Sequence[Words]], margin: float
) -> list[list[Candidate]]:
    """The fast recipe's selection: drop candidates that are surprising in this state, and rank the rest."""
    with_query = [
        [tuple(query.words.tolist()), *found] for query, found in zip(queries, sampled, strict=True)
    ]
    usual = np.inf if generator.config.surprise_limit is None else generator.config.surprise_limit
    scored = []
    for (own_words, *found), measured in zip(
        with_query, surprises(generator, queries, with_query), strict=True
    ):
        own_surprise, *others = measured.tolist()
        # A query with a new combination is itself surprising, and so are the supports that it needs.
        limit = max(usual, own_surprise + margin)
        passing = [pair for pair in zip(found, others, strict=True) if pair[1] <= limit]
        scored.append(_take_turns(own_words, passing))
    return scored


def _take_turns(query: Words, passing: Sequence[tuple[Words, float]]) -> list[Candidate]:
    """Let the places in the query take turns, so that many ways to change one word cannot crowd out the rest.

    The score is minus the number of nearer candidates that start to differ at the same place, less a
    fraction that grows with the words that differ and then with the surprise.
    """
    by_place = defaultdict(list)
    for words, surprise in passing:
        place = next((i for i, pair in enumerate(zip_longest(query, words)) if pair[0] != pair[1]), 0)
        # Words added or words removed, whichever are more: a replaced word counts once.
        differing = max(len(query), len(words)) - (Counter(query) & Counter(words)).total()
        distance = min(differing + surprise / (1 + surprise), 9.9)
        by_place[place].append((round(distance / 10, DECIMALS), words))
    return [
        Candidate(words, round(-turn - distance, DECIMALS))
        for rivals in by_place.values()
        for turn, (distance, words) in enumerate(sorted(rivals, key=lambda rival: rival[0]))
    ]


TRIES = 3  # wordings of one manner whose referent is looked up


@torch.no_grad()
def rank_by_manner(
    generator: GeneratorModel,
    bootstrap: BootstrapModel,
    queries: Sequence[Episode],
    settings: SupportSettings,
    seed: int,
    doubted: Collection[int] = (),
) -> list[list[Candidate]]:
    """Each query's candidates, nearest manner first. The score is minus the distance between the manners.

    Referring words are never deleted, except that a second round of samples may delete the `doubted` ones.
    """
    if bootstrap.config.known_manners is None:
        raise InputError("supports.ranking manner needs a bootstrap whose architecture is reader")
    size = max(1, rows_at_once(queries, ROWS_AT_ONCE) // settings.samples)
    whole = replace(settings, single_edits=False)
    candidates, referring = [], bootstrap.config.referring_words or []
    spared = dict.fromkeys([tuple(referring), tuple(word for word in referring if word not in doubted)])
    for start in range(0, len(queries), size):
        part = queries[start : start + size]
        rounds = [sample_instructions(generator, part, whole, seed, words) for words in spared]
        groups = [
            _group_by_manner(bootstrap, query, _wordings(query, [*chain(*samples)], settings.single_edits))
            for query, *samples in zip(part, *rounds, strict=True)
        ]
        candidates += _with_same_referent(bootstrap, part, groups)
    return candidates


def _wordings(query: Episode, samples: Sequence[Words], cuts: bool) -> list[Words]:
    """Samples with one change come first, as the likeliest to be well formed and to keep the referent."""
    edits = [single_edits(tuple(query.words.tolist()), sample) for sample in samples] if cuts else []
    ordered = [found[0] for found in edits if len(found) == 1] + [one for found in edits for one in found]
    return [words for words in dict.fromkeys([*ordered, *samples]) if words]


def _group_by_manner(
    bootstrap: BootstrapModel, query: Episode, wordings: Sequence[Words]
) -> list[list[Candidate]]:
    """The wordings of each known manner other than the query's, nearest manner first."""
    words = pad([query.words, *map(np.array, wordings)]).to(bootstrap.device)
    manners = bootstrap.reader_encoder.manner(words).sum(1).float().cpu().numpy()
    distances = np.linalg.norm(manners[:, None] - np.array(bootstrap.config.known_manners), axis=-1)
    from_query = distances[0].round(DECIMALS)
    groups = defaultdict(list)
    for wording, known, distance in zip(wordings, distances[1:].argmin(1), distances[1:].min(1), strict=True):
        if distance < CLOSE and from_query[known] > SAME:
            groups[known].append(Candidate(wording, -float(from_query[known])))
    return [groups[known] for known in sorted(groups, key=lambda known: (from_query[known], known))]


def _with_same_referent(
    bootstrap: BootstrapModel,
    queries: Sequence[Episode],
    groups: Sequence[list[list[Candidate]]],
) -> list[list[Candidate]]:
    """From each group, the first candidate that refers to what its query does."""
    wanted = referents(bootstrap, queries)
    chosen: dict[tuple[int, int], Candidate] = {}
    for turn in range(TRIES):
        tried = {
            (query, place): group[turn]
            for query, found in enumerate(groups)
            for place, group in enumerate(found)
            if turn < len(group) and (query, place) not in chosen
        }
        episodes = [
            Episode(np.array(one.words), queries[query].entities) for (query, _), one in tried.items()
        ]
        for (key, candidate), referent in zip(tried.items(), referents(bootstrap, episodes), strict=True):
            if referent == wanted[key[0]]:
                chosen[key] = candidate
    return [
        [chosen[query, place] for place in range(len(found)) if (query, place) in chosen]
        for query, found in enumerate(groups)
    ]


def referents(bootstrap: BootstrapModel, episodes: Sequence[Episode]) -> list[int]:
    """The entity that the reader picks in each episode, counted without the agent."""
    return [pick.row - 1 if pick else 0 for pick in reader_picks(episodes, bootstrap)]
