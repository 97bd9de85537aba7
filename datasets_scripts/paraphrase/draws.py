"""Choosing each row's wording, so that no later split has a word that paraphrasing kept out of `train`."""

import bisect
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.paraphrase.templates import Wording, fill, to_template
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION

UNSEEN = "unseen_template"

_AS_WRITTEN = "the benchmark's own wording"


class Draws:
    """Rewords one split after another. `train` must come first, as it decides what the others may use.

    `wordings` has the paraphrases of each template, or without `by_template` of each instruction.
    """

    def __init__(self, wordings: Mapping[str, Sequence[Wording]], *, by_template: bool, seed: int) -> None:
        self._wordings, self._by_template, self._seed = wordings, by_template, seed
        self._trained: set[Wording] = set()
        self._words: set[str] = set()
        self._patterns = {_AS_WRITTEN}
        self._texts: set[str] = set()
        self.withheld: set[Wording] = set()  # from a later split, for a word that train lacks

    def reword(self, split: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        # Not the stream of `StoredDataset.sample`, or a sample with this seed would have only first wordings.
        random = np.random.default_rng([self._seed, zlib.crc32(f"wordings of {split}".encode())])
        sources: dict[str, tuple[str, list[str]]] = {}
        pools: dict[str, tuple[list[Wording], list[float]]] = {}
        for table in tables:
            texts, unseen = [], []
            originals = table["instruction"]
            for original, draw in zip(originals.to_pylist(), random.random(len(table)).tolist(), strict=True):
                if is_first := original not in sources:
                    sources[original] = to_template(original) if self._by_template else (original, [])
                source, descriptions = sources[original]
                if source not in pools:
                    pools[source] = self._pool(split, source)
                pool, bounds = pools[source]
                wording = pool[bisect.bisect(bounds, draw * bounds[-1])]
                if split == "train":
                    # Every test row can then fall back on its original, however small `train` is.
                    if is_first and not self._words.issuperset(original.split()):
                        wording = pool[0]
                        self._words.update(original.split())
                    self._learn(wording)
                texts.append(fill(wording.text, descriptions) if descriptions else wording.text)
                unseen.append(self._is_unseen(wording))
            place = table.column_names.index("instruction")
            table = table.set_column(place, table.field(place), pa.array(texts, originals.type))
            yield table.append_column(ORIGINAL_INSTRUCTION, originals).append_column(
                UNSEEN, pa.array(unseen, pa.bool_())
            )

    def _pool(self, split: str, source: str) -> tuple[list[Wording], list[float]]:
        """The original and the wordings that `split` may use, with their cumulative weights."""
        allowed = list(self._wordings[source])
        if split in ("train", "dev"):
            allowed = [each for each in allowed if not each.test_only]
        if split != "train" and self._trained:
            known = self._words.union(source.split())
            self.withheld.update(each for each in allowed if not known.issuperset(each.text.split()))
            allowed = [each for each in allowed if each not in self.withheld]
        if split == "dev":
            allowed = [each for each in allowed if not self._is_unseen(each)]
        pool = [Wording(source, _AS_WRITTEN), *allowed]
        return pool, list(itertools.accumulate(each.weight for each in pool))

    def _learn(self, wording: Wording) -> None:
        if wording not in self._trained:
            self._trained.add(wording)
            self._words.update(wording.text.split())
            self._patterns.add(wording.pattern)
            self._texts.add(wording.text)

    def _is_unseen(self, wording: Wording) -> bool:
        if not self._trained:  # a data set for evaluation alone
            return wording.test_only
        # Two patterns can give one sentence.
        return wording.pattern not in self._patterns and wording.text not in self._texts
