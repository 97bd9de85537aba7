"""Supports retrieved from the training examples: CovR (Appendix E) and GandR (Appendix D).

Examples are held as small integers, so all of gSCAN's take some 30 MB. Each example or query is one unit
vector, of its state, its instruction and, for GandR, its actions. The sentence model that embeds an
instruction runs no code and unpickles nothing.
"""

import hashlib
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
import torch
from huggingface_hub import snapshot_download

from .configuration_demogen import RetrievalSettings, check_settings
from .hub import check_sentence_model, hub_reason
from .processing_demogen import DemoGenProcessor
from .records import (
    POSITION,
    InputError,
    Record,
    Value,
    clean_entity,
    clean_instruction,
    clean_state,
    import_extra,
    list_entities,
    located,
)


@dataclass(frozen=True, eq=False)
class Examples:
    """Each distinct instruction, entity and action symbol is listed once, and the arrays index the lists."""

    instructions: list[str]
    entities: list[Record]
    symbols: list[str]
    instruction_ids: np.ndarray  # (examples,)
    entity_ids: np.ndarray  # every state, end to end
    entity_offsets: np.ndarray  # (examples + 1,)
    symbol_ids: np.ndarray  # every answer, end to end
    symbol_offsets: np.ndarray  # (examples + 1,)

    def __len__(self) -> int:
        return len(self.instruction_ids)

    def record(self, row: int) -> Record:
        entities = self.entity_ids[self.entity_offsets[row] : self.entity_offsets[row + 1]]
        symbols = self.symbol_ids[self.symbol_offsets[row] : self.symbol_offsets[row + 1]]
        return {
            "instruction": self.instructions[self.instruction_ids[row]],
            "actions": [self.symbols[i] for i in symbols.tolist()],
            "state": [dict(self.entities[i]) for i in entities.tolist()],
        }

    def entities_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entity ids of these examples, end to end, and for each id its example's place in `rows`."""
        return _gather(self.entity_ids, self.entity_offsets, rows)

    def symbol_counts(self, rows: np.ndarray) -> np.ndarray:
        """(rows, symbols): how often each answer has each symbol."""
        ids, owners = _gather(self.symbol_ids, self.symbol_offsets, rows)
        width = len(self.symbols)
        return np.bincount(owners * width + ids, minlength=len(rows) * width).reshape(len(rows), width)


def _gather(values: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = offsets[rows + 1] - offsets[rows]
    owners = np.repeat(np.arange(len(rows)), lengths)
    shifts = offsets[rows] - (lengths.cumsum() - lengths)
    return values[np.arange(len(owners)) + shifts[owners]], owners


_PLAIN_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]


def embed(model_name: str, instructions: Sequence[str]) -> np.ndarray:
    """(instructions, the model's width)."""
    model = load_sentence_model(model_name)
    vectors = model.encode(list(instructions), normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, dtype=np.float32)


@lru_cache(maxsize=1)
def load_sentence_model(name: str) -> Any:
    library = import_extra("sentence_transformers", "retrieval")
    try:
        folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=_PLAIN_FILES))
        check_sentence_model(folder)
        return library.SentenceTransformer(
            str(folder), device="cpu", trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except Exception as error:  # the client's, its HTTP library's and the loaders' share no narrower base
        raise InputError(f"cannot load the sentence model {name}: {hub_reason(error, 'model')}") from None


MAX_FEATURES = 2048  # the commonest are kept; finding principal components is cubic in their number
ROWS_AT_ONCE = 8192
_FITTING_SAMPLE = 16_384
_REMEMBERED_INSTRUCTIONS = 1 << 16


@dataclass(frozen=True, eq=False)
class VectorSpace:
    examples: Examples
    settings: RetrievalSettings
    features: list[str]
    state_projection: np.ndarray  # (features + 1, state dimensions); row 0 is zero, for any other feature
    state_mean: np.ndarray  # (state dimensions,)
    sentence_basis: np.ndarray  # (the sentence model's width, instruction dimensions)
    instruction_vectors: np.ndarray  # (the examples' distinct instructions, instruction dimensions)
    symbol_weights: np.ndarray  # (symbols,) inverse document frequencies; empty if actions play no part

    @classmethod
    def fit(cls, examples: Examples, settings: RetrievalSettings, with_actions: bool) -> "VectorSpace":
        features, projection, mean = _fit_states(examples, settings.state_dimensions)
        # The paper keeps whole embeddings. A data set's instructions fill only a small subspace of them,
        # and leaving out the rest makes the index a third of the size and the search as much faster.
        embeddings = embed(settings.sentence_model, examples.instructions)
        dimensions = settings.instruction_dimensions + settings.state_dimensions - len(mean)
        basis = _principal_axes(embeddings, dimensions)
        weights = np.zeros(0)
        if with_actions:
            holders = sum((examples.symbol_counts(rows) > 0).sum(0) for rows in blocks(len(examples)))
            weights = np.log((1 + len(examples)) / (1 + holders)) + 1
        return cls(
            examples,
            settings,
            features,
            projection,
            mean,
            basis,
            embeddings @ basis,
            weights.astype(np.float32),
        )

    @property
    def dimensions(self) -> int:
        return len(self.state_mean) + self.sentence_basis.shape[1] + len(self.symbol_weights)

    def of_examples(self, rows: np.ndarray) -> np.ndarray:
        """(rows, dimensions)."""
        entities, owners = self.examples.entities_of(rows)
        states = np.zeros((len(rows), 0), np.float32)
        if len(self.state_mean):
            starts = np.searchsorted(owners, np.arange(len(rows))) * self._entity_features.shape[1]
            states = torch.nn.functional.embedding_bag(
                torch.from_numpy(self._entity_features[entities].ravel()),
                torch.tensor(self.state_projection),
                torch.from_numpy(starts),
                mode="sum",
            ).numpy()
        counts = self.examples.symbol_counts(rows) if len(self.symbol_weights) else None
        return self._join(states, self.instruction_vectors[self.examples.instruction_ids[rows]], counts)

    def of_query(self, query: Record, draft: Sequence[str] | None) -> np.ndarray:
        """(1, dimensions). The draft stands in for the actions that a query lacks."""
        names = [name for entity in list_entities(query.get("state")) for name in _features(entity)]
        # Sorted, so that not even rounding depends on the order of the entities.
        state = self.state_projection[sorted(self._feature_ids.get(name, 0) for name in names)].sum(0)
        counts = None
        if len(self.symbol_weights):
            if draft is None:
                raise InputError("GandR searches by the bootstrap's answer, so each query needs a draft")
            drafted = Counter(draft)
            counts = np.array([[drafted[symbol] for symbol in self.examples.symbols]])
        instruction = self._instruction_vector(clean_instruction(query.get("instruction")))
        return self._join(state[None], instruction[None], counts)

    def _join(self, states: np.ndarray, instructions: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
        settings = self.settings
        joined = np.hstack([_unit(states - self.state_mean), settings.instruction_weight * instructions])
        if counts is not None:
            actions = _unit(counts.astype(np.float32) * self.symbol_weights)
            joined = np.hstack([settings.query_weight * _unit(joined), actions])
        return _unit(joined)

    def _instruction_vector(self, instruction: str) -> np.ndarray:
        if (vector := self._embedded.get(instruction)) is None:
            # Alone, because the padding of a batch would change the embedding's last digits.
            embedding = embed(self.settings.sentence_model, [instruction])[0]
            if len(embedding) != len(self.sentence_basis):
                raise InputError(f"{self.settings.sentence_model} is not the model that built this index")
            vector = embedding @ self.sentence_basis
            if len(self._embedded) < len(self.instruction_vectors) + _REMEMBERED_INSTRUCTIONS:
                self._embedded[instruction] = vector
        return vector

    @cached_property
    def _embedded(self) -> dict[str, np.ndarray]:
        return dict(zip(self.examples.instructions, self.instruction_vectors, strict=True))

    @cached_property
    def _feature_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.features, 1)}

    @cached_property
    def _entity_features(self) -> np.ndarray:
        return _feature_table(self.examples.entities, self.features)


def blocks(size: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + ROWS_AT_ONCE, size)) for start in range(0, size, ROWS_AT_ONCE))


def spread_rows(size: int, limit: int) -> np.ndarray:
    """A random sample of rows that is the same in every run."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, limit), replace=False))


def _features(entity: object) -> list[str]:
    """The ones of an entity's one-hot code: each attribute's value, in the entity's cell if it has one."""
    return _features_of(tuple(sorted(clean_entity(entity).items())))


@lru_cache(maxsize=1 << 14)
def _features_of(values: tuple[tuple[str, Value], ...]) -> list[str]:
    cell = [pair for pair in values if pair[0] in POSITION]
    others = [pair for pair in values if pair[0] not in POSITION]
    if cell:
        return [repr([*cell, pair]) for pair in others] or [repr(cell)]
    # With no cell to tie an entity's values together, the whole entity is one more feature.
    return [*map(repr, others), repr(others)]


def _feature_table(entities: Sequence[Record], features: Sequence[str]) -> np.ndarray:
    """(entities, most features of one): places in `features` from 1, and 0 for padding or any other."""
    ids = {name: i for i, name in enumerate(features, 1)}
    named = [_features(entity) for entity in entities]
    table = np.zeros((len(named), max(map(len, named), default=0)), np.int64)
    for row, names in zip(table, named, strict=True):
        row[: len(names)] = [ids.get(name, 0) for name in names]
    return table


def _fit_states(examples: Examples, dimensions: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Standardising and PCA as one linear map: the features, their projections, and the projected mean."""
    rows = spread_rows(len(examples), _FITTING_SAMPLE)
    ids, owners = examples.entities_of(rows)
    distinct, which, counts = np.unique(ids, return_inverse=True, return_counts=True)
    entities = [examples.entities[i] for i in distinct]
    frequencies: Counter[str] = Counter()
    for entity, count in zip(entities, counts.tolist(), strict=True):
        frequencies.update(dict.fromkeys(_features(entity), count))
    features = sorted(frequencies, key=lambda name: (-frequencies[name], name))[:MAX_FEATURES]

    codes = np.zeros((len(rows), len(features) + 1), np.float32)
    np.add.at(codes, (owners[:, None], _feature_table(entities, features)[which]), 1)
    codes[:, 0] = 0
    mean, spread = codes.mean(0), codes.std(0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    projection = scale[:, None] * _principal_axes((codes - mean) * scale, dimensions)
    return features, projection, mean @ projection


def _principal_axes(points: np.ndarray, limit: int) -> np.ndarray:
    """(width, at most `limit`): the axes along which (points, width) extend most from the origin."""
    extents, axes = np.linalg.eigh((points.T @ points).astype(np.float64))
    kept = np.flatnonzero(extents > 1e-6 * extents[-1])[::-1][:limit]
    return np.ascontiguousarray(axes[:, kept], dtype=np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))


Method = Literal["covr", "gandr"]

FORMAT_VERSION = 1
DESCRIPTION, ARRAYS = "retriever.json", "retriever.safetensors"

_FEWEST_IN_CELL = 39  # below this, faiss warns that it cannot place the centres
_SAMPLED_IN_CELL = 64


def _faiss() -> Any:
    """On macOS, faiss and torch each bring an OpenMP. The second aborts, or crashes in its threads."""
    if sys.platform != "darwin":
        return import_extra("faiss", "retrieval")
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    faiss = import_extra("faiss", "retrieval")
    faiss.omp_set_num_threads(1)
    return faiss


@dataclass(frozen=True, eq=False)
class Retriever:
    """The training examples and an index of them. Make one with `build` or `load`."""

    method: Method
    processor: DemoGenProcessor
    space: VectorSpace
    centres: np.ndarray  # (cells, dimensions); none where the search is exact

    @classmethod
    def build(
        cls, method: Method, examples: Examples, processor: DemoGenProcessor, settings: RetrievalSettings
    ) -> "Retriever":
        """The result depends on the arguments alone: every random choice has a fixed seed."""
        check_settings(settings, "retrieval.")
        faiss = _faiss()
        space = VectorSpace.fit(examples, settings, with_actions=method == "gandr")
        count = min(settings.cells, len(examples) // _FEWEST_IN_CELL)
        centres = np.zeros((0, space.dimensions), np.float32)
        if count and len(examples) >= settings.exact_below:
            means = faiss.Kmeans(space.dimensions, count, niter=10, spherical=True, seed=0)
            means.train(space.of_examples(spread_rows(len(examples), count * _SAMPLED_IN_CELL)))
            centres = means.centroids
        return cls(method, processor, space, centres)

    def __call__(
        self, queries: Sequence[Record], drafts: Sequence[list[str]] | None, count: int
    ) -> list[list[Record]]:
        """Up to `count` supports for each query, best first. Only GandR reads the bootstrap's `drafts`.

        A support's `score` is its cosine with the query. None has the query's own instruction.
        """
        vectors = []
        given = [None] * len(queries) if drafts is None else drafts
        for number, (query, draft) in enumerate(zip(queries, given, strict=True), 1):
            with located(f"query {number}"):
                self.processor.encode_query(query)  # refuses words and values that training never had
                vectors.append(self.space.of_query(query, draft))
        # One query at a time: faiss sums a batch in another order, which would reorder near ties.
        hits = [self._index.search(vector, max(self.space.settings.neighbours, count)) for vector in vectors]
        return [
            self._supports(query, cosines[0], rows[0], count)
            for query, (cosines, rows) in zip(queries, hits, strict=True)
        ]

    def _supports(self, query: Record, cosines: np.ndarray, rows: np.ndarray, count: int) -> list[Record]:
        examples = self.space.examples
        instruction, own = clean_instruction(query["instruction"]), clean_state(query.get("state"))
        cosines, rows = cosines[rows >= 0], rows[rows >= 0]  # where it finds too few, faiss fills up with -1
        texts = [examples.instructions[i] for i in examples.instruction_ids[rows].tolist()]
        supports = []
        for place in _by_coverage(instruction, texts, greedily=self.method == "gandr")[:count]:
            support: Record = examples.record(rows[place]) | {"score": round(float(cosines[place]), 3)}
            # The first tests are quick, and nearly always settle it.
            if (
                len(support["state"]) == len(own)
                and all(clean_entity(entity) in own for entity in reversed(support["state"]))
                and self._entities(support) == self._entities(query)
            ):
                del support["state"]
            supports.append(support)
        return supports

    def _entities(self, record: Record) -> list[list[int]]:
        return self.processor.encode_query(record).entities.tolist()

    @cached_property
    def _index(self) -> Any:
        """Vectors are worked out again and not stored: that takes seconds, and they dwarf the rest."""
        faiss, space = _faiss(), self.space
        index = faiss.IndexFlatIP(space.dimensions)
        if len(self.centres):
            index.add(self.centres)
            index = faiss.IndexIVFFlat(index, space.dimensions, len(self.centres), faiss.METRIC_INNER_PRODUCT)
            index.nprobe = space.settings.probes
        for rows in blocks(len(space.examples)):
            index.add(space.of_examples(rows))
        return index

    def save(self, folder: Path) -> None:
        """Write two files into `folder`. The description goes last, and holds the hash of the other."""
        parts = {
            field.name: getattr(holder, field.name)
            for holder in (self, self.space, self.space.examples)
            for field in fields(holder)
        }
        arrays = safetensors.numpy.save(
            {name: np.ascontiguousarray(part) for name, part in parts.items() if isinstance(part, np.ndarray)}
        )
        description = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "settings": asdict(self.space.settings),
            "vocabulary": self.processor.fingerprint(),
            "arrays_sha256": hashlib.sha256(arrays).hexdigest(),
            "lists": {name: part for name, part in parts.items() if isinstance(part, list)},
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ARRAYS).write_bytes(arrays)
        (folder / DESCRIPTION).write_text(json.dumps(description) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, fetch: Callable[[str], Path], processor: DemoGenProcessor) -> "Retriever":
        """Read what `save` wrote. `fetch` maps a file's name to a local path."""
        try:
            description = json.loads(Path(fetch(DESCRIPTION)).read_text(encoding="utf-8"))
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{DESCRIPTION} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade demogen"
                )
            if description["vocabulary"] != processor.fingerprint():
                raise InputError(f"{DESCRIPTION} was made with another vocabulary than this model's")
            arrays = Path(fetch(ARRAYS)).read_bytes()
            if hashlib.sha256(arrays).hexdigest() != description["arrays_sha256"]:
                raise ValueError(f"{ARRAYS} is not the file that was saved")
            parts = description["lists"] | safetensors.numpy.load(arrays)
            examples = Examples(**{field.name: parts.pop(field.name) for field in fields(Examples)})
            centres = parts.pop("centres")
            settings = RetrievalSettings(**description["settings"])
            check_settings(settings, "retrieval.")
            space = VectorSpace(examples, settings, **parts)
            return cls(description["method"], processor, space, centres)
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"the retrieval index is missing or damaged: {error}") from None


@lru_cache(maxsize=1 << 14)
def _ngrams(instruction: str) -> tuple[frozenset[object], frozenset[object]]:
    words = instruction.split(" ")
    return frozenset(pairwise(words)), frozenset(words)


def _by_coverage(instruction: str, neighbours: Sequence[str], greedily: bool) -> list[int]:
    """Places in `neighbours`, by the instruction's bigrams that each has, then its words, then nearness.

    `greedily` moves to the front those that cover something which no earlier one does.
    """
    bigrams, words = _ngrams(instruction)
    shared = {
        text: (bigrams & _ngrams(text)[0], words & _ngrams(text)[1]) for text in {*neighbours} - {instruction}
    }
    keys = {text: (-len(pairs), -len(singles)) for text, (pairs, singles) in shared.items()}
    order = sorted(
        (i for i, text in enumerate(neighbours) if text in keys), key=lambda i: keys[neighbours[i]]
    )
    if not greedily:
        return order
    uncovered, adding, others = bigrams | words, [], []
    for place in order:
        left = uncovered.difference(*shared[neighbours[place]])
        if left == uncovered:
            others.append(place)
        else:
            adding.append(place)
        uncovered = left
    return adding + others
