"""The training examples in a compact form, and the vectors by which retrieval compares them with a query.

Examples are held as small integers, so all of gSCAN's take some 30 MB. Each example or query is one unit
vector, of its state, its instruction and, for GandR, its actions. The sentence model that embeds an
instruction runs no code and unpickles nothing.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download

from .configuration_demogen import RetrievalSettings
from .hub import check_sentence_model, hub_reason
from .records import (
    POSITION,
    InputError,
    Record,
    Value,
    clean_entity,
    clean_instruction,
    clean_value,
    import_extra,
    list_entities,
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
    codes: list[str] = field(default_factory=list)  # the attributes in which "007" is not "7"

    @classmethod
    def fit(cls, examples: Examples, settings: RetrievalSettings, with_actions: bool) -> "VectorSpace":
        written = {pair for entity in examples.entities for pair in entity.items()}
        codes = sorted({name for name, value in written if _is_code(name, value)})
        features, projection, mean = _fit_states(examples, codes, settings.state_dimensions)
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
            codes,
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
        names = [
            name for entity in list_entities(query.get("state")) for name in _features(entity, self.codes)
        ]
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
        return _feature_table(self.examples.entities, self.features, self.codes)


def blocks(size: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + ROWS_AT_ONCE, size)) for start in range(0, size, ROWS_AT_ONCE))


def spread_rows(size: int, limit: int) -> np.ndarray:
    """A random sample of rows that is the same in every run."""
    return np.sort(np.random.default_rng(0).choice(size, min(size, limit), replace=False))


def _is_code(name: str, value: object) -> bool:
    return isinstance(value, str) and isinstance(clean_value(name, value), int | float)


def _features(entity: object, codes: Collection[str]) -> list[str]:
    """The ones of an entity's one-hot code: each attribute's value, in the entity's cell if it has one."""
    return _features_of(tuple(sorted(clean_entity(entity, codes).items())))


@lru_cache(maxsize=1 << 14)
def _features_of(values: tuple[tuple[str, Value], ...]) -> list[str]:
    cell = [pair for pair in values if pair[0] in POSITION]
    others = [pair for pair in values if pair[0] not in POSITION]
    if cell:
        return [repr([*cell, pair]) for pair in others] or [repr(cell)]
    # With no cell to tie an entity's values together, the whole entity is one more feature.
    return [*map(repr, others), repr(others)]


def _feature_table(entities: Sequence[Record], features: Sequence[str], codes: Collection[str]) -> np.ndarray:
    """(entities, most features of one): places in `features` from 1, and 0 for padding or any other."""
    ids = {name: i for i, name in enumerate(features, 1)}
    named = [_features(entity, codes) for entity in entities]
    table = np.zeros((len(named), max(map(len, named), default=0)), np.int64)
    for row, names in zip(table, named, strict=True):
        row[: len(names)] = [ids.get(name, 0) for name in names]
    return table


def _fit_states(
    examples: Examples, codes: Collection[str], dimensions: int
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Standardising and PCA as one linear map: the features, their projections, and the projected mean."""
    rows = spread_rows(len(examples), _FITTING_SAMPLE)
    ids, owners = examples.entities_of(rows)
    distinct, which, counts = np.unique(ids, return_inverse=True, return_counts=True)
    entities = [examples.entities[i] for i in distinct]
    frequencies: Counter[str] = Counter()
    for entity, count in zip(entities, counts.tolist(), strict=True):
        frequencies.update(dict.fromkeys(_features(entity, codes), count))
    features = sorted(frequencies, key=lambda name: (-frequencies[name], name))[:MAX_FEATURES]

    hot = np.zeros((len(rows), len(features) + 1), np.float32)
    np.add.at(hot, (owners[:, None], _feature_table(entities, features, codes)[which]), 1)
    hot[:, 0] = 0
    mean, spread = hot.mean(0), hot.std(0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    projection = scale[:, None] * _principal_axes((hot - mean) * scale, dimensions)
    return features, projection, mean @ projection


def _principal_axes(points: np.ndarray, limit: int) -> np.ndarray:
    """(width, at most `limit`): the axes along which (points, width) extend most from the origin."""
    extents, axes = np.linalg.eigh((points.T @ points).astype(np.float64))
    kept = np.flatnonzero(extents > 1e-6 * extents[-1])[::-1][:limit]
    return np.ascontiguousarray(axes[:, kept], dtype=np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
