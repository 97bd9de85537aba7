"""Whether training has prepared the bootstrap for an instruction, judged from counts of its words.

An instruction has a *gap* where it holds a phrase, or a pair of words, that training lacks although the
parts are so common that it should have had many. A word that training has in hardly any instructions is a
gap too. An instruction with no gap is *familiar*. `demogen.train.familiarity` does the counting.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from .episodes import PAD
from .hub import SavedFiles
from .records import InputError

Words = tuple[int, ...]

FAMILIARITY_FILE = "familiarity.json"
FORMAT_VERSION = 1
EDGE = PAD  # stands before the first word and after the last
LONGEST_PHRASE = 4
SIGHTING_WORTH = 50  # each example with a phrase divides its novelty by about this


class Gap(NamedTuple):
    words: Words
    places: tuple[int, ...]


def phrases_of(words: Words, shortest: int = 1) -> Iterator[tuple[int, Words]]:
    """Each short phrase with the place of its first word, which is -1 for the edge."""
    padded = (EDGE, *words, EDGE)
    for length in range(shortest, LONGEST_PHRASE + 1):
        for start in range(length == 1, len(padded) - length + 1):
            yield start - 1, padded[start : start + length]


@dataclass(eq=False)
class Familiarity:
    """What a bootstrap keeps of its training instructions. Words are the processor's ids.

    Attributes:
        phrases: How many times training has each short phrase.
        limit: The novelty above which a phrase is a gap.
        strangers: For a common word, the later ones that it should have met in an instruction, and did not.
        rare_words: The words that only a few distinct instructions have.
        kinds: For a word that names something in the state, the attribute that it speaks of. It is empty for
            a word that only the reader takes to refer.
        exemplars: The training instructions that have a gap. They are familiar, since they were trained on.
            Where there are no states, each has its action tokens.
    """

    phrases: Mapping[Words, int]
    limit: float = math.inf
    strangers: Mapping[int, frozenset[int]] = field(default_factory=dict)
    rare_words: frozenset[int] = frozenset()
    kinds: Mapping[int, str] = field(default_factory=dict)
    exemplars: Mapping[Words, list[int] | None] = field(default_factory=dict)

    @classmethod
    def load(cls, files: SavedFiles) -> "Familiarity | None":
        return cls.from_dict(files.read(FAMILIARITY_FILE)) if files.find(FAMILIARITY_FILE) else None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Familiarity":
        if stored.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{FAMILIARITY_FILE} is not in a format that this release reads; upgrade demogen"
            )
        try:
            return cls(
                {tuple(words): int(count) for *words, count in stored["phrases"]},
                float(stored["limit"]),
                {word: frozenset(others) for word, others in stored["strangers"]},
                frozenset(stored["rare_words"]),
                dict(stored["kinds"]),
                {tuple(words): tokens for words, tokens in stored["exemplars"]},
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"damaged: {FAMILIARITY_FILE} has a missing or unfit entry: {error}") from None

    def save(self, folder: Path) -> None:
        text = json.dumps(self.to_dict(), separators=(",", ":"))
        (folder / FAMILIARITY_FILE).write_text(text + "\n", encoding="utf-8")

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "limit": self.limit,
            "strangers": sorted((word, sorted(others)) for word, others in self.strangers.items()),
            "rare_words": sorted(self.rare_words),
            "kinds": sorted(self.kinds.items()),
            "exemplars": sorted(self.exemplars.items()),
            "phrases": sorted((*words, count) for words, count in self.phrases.items()),
        }

    def expected(self, phrase: Words) -> float:
        """How often training would have the phrase if its first and its last word were independent."""
        middle = self.phrases.get(phrase[1:-1], 1) if len(phrase) > 2 else self._word_count
        return self.phrases.get(phrase[:-1], 0) * self.phrases.get(phrase[1:], 0) / middle

    def novelty(self, phrase: Words) -> float:
        return self.expected(phrase) / (1 + SIGHTING_WORTH * self.phrases.get(phrase, 0))

    def gaps(self, words: Words) -> list[Gap]:
        if words in self.exemplars:
            return []
        found = [Gap((word,), (place,)) for place, word in enumerate(words) if word in self.rare_words]
        for start, phrase in phrases_of(words, 2):
            if self.novelty(phrase) > self.limit and not self.is_description(phrase):
                found.append(Gap(phrase, tuple(start + i for i, word in enumerate(phrase) if word != EDGE)))
        present = set(words)
        for first in sorted(present & self.strangers.keys()):
            for second in sorted(self.strangers[first] & present):
                places = tuple(place for place, word in enumerate(words) if word in (first, second))
                found.append(Gap((first, second), places))
        return found

    def is_description(self, phrase: Words) -> bool:
        """Whether training has the phrase with other values of the same attributes, such as other colours.

        That is no gap, since the bootstrap's lexicon matches each value by itself.
        """
        return self._by_kind(phrase) in self._descriptions

    def is_fluent(self, words: Words, like: Words = ()) -> bool:
        """Whether every two neighbours, other than those of `like`, have been neighbours in training."""
        known = set(pairwise((EDGE, *like, EDGE)))
        return all(pair in self.phrases or pair in known for pair in pairwise((EDGE, *words, EDGE)))

    def fit(self, before: int, filler: Words, after: int) -> float:
        """How readily training puts `filler` between two words, as a log-count. Minus infinity is never."""
        chain = (before, *filler, after)
        pairs = min(self.phrases.get(pair, 0) for pair in pairwise(chain))
        triples = [self.phrases.get(chain[i : i + 3], 0) for i in range(len(chain) - 2)]
        return math.log(pairs) / 4 + math.log(0.1 + min(triples, default=pairs)) if pairs else -math.inf

    def fillers(self, before: int, after: int) -> list[Words]:
        """The words, and then the pairs of words, that fit between two words; the best of each first."""
        followers, leaders = self._beside
        found = sorted(followers.get(before, set()) & leaders.get(after, set()))
        return sorted(found, key=lambda filler: (len(filler), -self.fit(before, filler, after)))

    @cached_property
    def exemplars_of(self) -> dict[int, list[Words]]:
        """For each rare word, the instructions that training has it in."""
        found = defaultdict(list)
        for words in sorted(self.exemplars):
            for word in self.rare_words.intersection(words):
                found[word].append(words)
        return dict(found)

    @cached_property
    def _word_count(self) -> int:
        return sum(count for phrase, count in self.phrases.items() if len(phrase) == 1)

    @cached_property
    def _beside(self) -> tuple[dict[int, set[Words]], dict[int, set[Words]]]:
        """The one or two words that come after each word, and those that come before it."""
        followers, leaders = defaultdict(set), defaultdict(set)
        for phrase in self.phrases:
            if len(phrase) in (2, 3) and phrase[-1] != EDGE:
                followers[phrase[0]].add(phrase[1:])
            if len(phrase) in (2, 3) and phrase[0] != EDGE:
                leaders[phrase[-1]].add(phrase[:-1])
        return followers, leaders

    @cached_property
    def _descriptions(self) -> set[tuple[int | str, ...]]:
        """The shapes of training's phrases that name several values."""
        several = (phrase for phrase in self.phrases if sum(word in self.kinds for word in phrase) > 1)
        return set(map(self._by_kind, several))

    def _by_kind(self, phrase: Words) -> tuple[int | str, ...]:
        return tuple(self.kinds.get(word, word) for word in phrase)
