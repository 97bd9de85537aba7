"""Supports retrieved from the training examples: CovR (Appendix E) and GandR (Appendix D).

The nearest examples in a `VectorSpace` are ranked by how they cover the query's words.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from .configuration_demogen import RetrievalSettings, check_settings
from .processing_demogen import DemoGenProcessor
from .records import (
    InputError,
    Record,
    clean_entity,
    clean_instruction,
    clean_state,
    import_extra,
    located,
)
from .retrieval_vectors import Examples, VectorSpace, blocks, spread_rows

Method = Literal["covr", "gandr"]

FORMAT_VERSION = 1
CODES_FORMAT = 2  # of an index whose states have codes such as "007", which the first would read as numbers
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
        description: dict[str, Any] = {
            "format_version": CODES_FORMAT if self.space.codes else FORMAT_VERSION,
            "method": self.method,
            "settings": asdict(self.space.settings),
            "vocabulary": self.processor.fingerprint(),
            "arrays_sha256": hashlib.sha256(arrays).hexdigest(),
            "lists": {name: part for name, part in parts.items() if isinstance(part, list)},
        }
        if not self.space.codes:
            del description["lists"]["codes"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ARRAYS).write_bytes(arrays)
        (folder / DESCRIPTION).write_text(json.dumps(description) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, fetch: Callable[[str], Path], processor: DemoGenProcessor) -> "Retriever":
        """Read what `save` wrote. `fetch` maps a file's name to a local path."""
        try:
            description = json.loads(Path(fetch(DESCRIPTION)).read_text(encoding="utf-8"))
            if (version := description["format_version"]) > CODES_FORMAT:
                raise InputError(
                    f"{DESCRIPTION} has format version {version}, and this release reads up to "
                    f"{CODES_FORMAT}; upgrade demogen"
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
