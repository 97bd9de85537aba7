"""A query as the copying network reads it: the instruction's words, then the words of the state's values.

A common word has an id. Every word also has its hashed beginnings and endings, and features of its shape, so
one that training never had is ordinary input.
"""

import json
import math
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from .held_text import RARE
from .pieces import spans_of, words_of
from .records import InputError, Record, clean_entity, clean_value, list_entities
from .symbols import END_ID, Symbols, Token

UNKNOWN_ID, FIRST_WORD_ID = 0, 3  # between them are the instruction's start and its end
MOST_WORDS, MOST_INPUT_WORDS = 16_384, 4096
GRAMS, GRAM_IDS = 6, 2048
SHAPES, PLACES, NUMBERS = 9, 5, 6
FEATURES = SHAPES + PLACES + NUMBERS
MATCHES = 3  # the instruction lacks a word of a value, has it, or has all of the value
FALSE_FRIENDS = 1024  # one new word in so many has the fingerprint of a rare one
MOST_WARNINGS = 3
FEWEST_PLACES, PLACES_SHARE = 100, 0.05  # uses of a word, to know what may follow it; and their share of rows
NOTHING = -1


class Value(NamedTuple):
    entity: int
    attribute: str
    text: str
    number: float | None


@dataclass
class Source:
    """One query. Each array has a row for each of its S words, and `CopyingModel.encode` describes them.

    Attributes:
        copies: The tokens that only copying can write. Their ids follow those of the listed symbols.
    """

    instruction: str
    words: list[str]
    arrays: dict[str, np.ndarray]
    copies: list[Token]

    def labels(self, pieces: Sequence[str], symbols: Symbols) -> list[int]:
        """The ids that write `pieces`. A character that cannot be written gets an id that nothing has."""
        own = {copy: number for number, copy in enumerate(self.copies, len(symbols.listed))}
        tokens = symbols.tokens(pieces, own)
        absent = len(symbols.listed) + len(own)
        return [*(symbols.ids.get(token, own.get(token, absent)) for token in tokens), END_ID]


@dataclass
class Vocabulary:
    """What the network knows of its input. It spells out nothing that only a few training rows have.

    Attributes:
        words: The common words, folded.
        fingerprints: Short hashes of the other training words. They tell a rare word from a new one.
        attributes: The mean and the spread of each attribute's numbers.
        wording_after: The words, or "" for the start, after which training had only its own wording and
            never a name. A new word there, such as a verb, is not copied.
    """

    words: list[str]
    fingerprints: list[int]
    attributes: dict[str, list[float]]
    wording_after: list[str] = field(default_factory=list)

    @classmethod
    def learn(cls, rows: Sequence[Record]) -> "Vocabulary":
        counts = count_words(rows)
        words = [word for word, count in counts.most_common(MOST_WORDS) if count >= RARE]
        rare = counts.keys() - set(words)
        numbers: dict[str, list[float]] = defaultdict(list)
        uses: Counter[str] = Counter()
        for values in (list(values_in(row)) for row in rows):
            uses.update({value.attribute for value in values})
            for value in values:
                numbers[value.attribute] += [] if value.number is None else [value.number]
        attributes = {
            name: [float(np.mean(found)), float(np.std(found)) or 1.0] if len(found) >= RARE else [0.0, 1.0]
            for name, found in sorted(numbers.items())
            if uses[name] >= RARE
        }
        fingerprints = sorted(_hash(word) % (FALSE_FRIENDS * len(rare)) for word in rare)
        return cls(sorted(words), fingerprints, attributes, _before_wording(rows, rare))

    def is_new(self, word: str) -> bool:
        if folded(word) in self._ids:
            return False
        return _hash(folded(word)) % (FALSE_FRIENDS * len(self.fingerprints) or 1) not in self.fingerprints

    def new_word_warnings(self, query: Mapping[str, Any], actions: Sequence[str]) -> list[str]:
        """For each word that training lacks, unless the answer copies it or the state has it."""
        texts = [*actions, *(value.text for value in values_in(query))]
        used = {folded(word) for text in texts for word in words_of(text)}
        lost = [
            word
            for word in dict.fromkeys(words_of(query["instruction"]))
            if word[0].isalnum()
            and self.is_new(word)
            and used.isdisjoint([folded(word), folded(json.dumps(word)[1:-1])])
        ]
        return [
            f"training never had the word {word[:80]!r}, and it was not copied"
            for word in lost[:MOST_WARNINGS]
        ]

    def after(self, earlier: "Vocabulary") -> "Vocabulary":
        """With all that an `earlier` one lists, under the same ids."""
        words = list(dict.fromkeys([*earlier.words, *self.words]))
        attributes = earlier.attributes | self.attributes | earlier.attributes
        wording_after = [word for word in self.wording_after if word in earlier.wording_after]
        return Vocabulary(words, self.fingerprints, attributes, wording_after)

    def read(self, query: Mapping[str, Any], symbols: Symbols) -> Source:
        instruction = query["instruction"]
        values = [value for value in values_in(query) if value.attribute in self.attributes]
        asked = ["", *words_of(instruction), ""]
        words = [*asked, *(word for value in values for word in words_of(value.text))]
        keys = [folded(word) for word in words]
        features = np.zeros((len(words), FEATURES), np.float32)
        features[:, :SHAPES] = [_shape(word) for word in words]
        features[1 : len(asked) - 1, SHAPES : SHAPES + PLACES - 1] = _places(instruction)
        ids = [self._ids.get(key, UNKNOWN_ID) for key in keys]
        ids[0], ids[len(asked) - 1] = FIRST_WORD_ID - 2, FIRST_WORD_ID - 1
        # Equal numbers link a word of the state to the same word in the instruction.
        links = {key: number for number, key in enumerate(keys[: len(asked)], 1) if key[:1].isalnum()}
        arrays = {
            "input_ids": np.array(ids),
            "gram_ids": np.array([_grams(key) for key in keys]),
            "features": features,
            "attention_mask": np.ones(len(words), bool),
            "continues": np.arange(len(words)) > 0,
            "link_ids": np.array([links.get(key, 0) for key in keys]),
            "entity_ids": np.zeros(len(words), np.int64),
            "attribute_ids": np.zeros(len(words), np.int64),
        }
        if values:
            self._describe(values, links, arrays, len(asked))
        own: dict[Token, int] = {}

        def id_of(copy: Token) -> int:
            return symbols.ids.get(copy) or own.setdefault(copy, len(symbols.listed) + len(own))

        nothing = [NOTHING] * len(symbols.spellings)
        copied = list(words)
        for place in range(1, len(asked) - 1):
            if keys[place - 1] in self.wording_after and self.is_new(words[place]):
                copied[place] = ""
        arrays["copy_ids"] = np.array([list(map(id_of, symbols.copies(w))) if w else nothing for w in copied])
        return Source(instruction, words, arrays, list(own))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, FIRST_WORD_ID)}

    def _describe(
        self, values: Sequence[Value], links: Mapping[str, int], arrays: dict[str, np.ndarray], first: int
    ) -> None:
        """Fill in the rows of the state, which begin at `first`."""
        numbered = {name: number for number, name in enumerate(self.attributes)}
        peers: dict[str, list[float]] = defaultdict(list)
        for value in values:
            peers[value.attribute] += [] if value.number is None else [value.number]
        start = first
        for value in values:
            keys = [folded(word) for word in words_of(value.text)]
            rows = slice(start, start + len(keys))
            found = [links.get(key) or _link_of_inflected(key, links) for key in keys]
            is_whole = all(link or not key[0].isalnum() for link, key in zip(found, keys, strict=True))
            matches = [bool(link) * (1 + is_whole) for link in found]
            arrays["link_ids"][rows] = found
            arrays["entity_ids"][rows] = value.entity
            arrays["attribute_ids"][rows] = np.add(matches, 1 + MATCHES * numbered[value.attribute])
            arrays["continues"][start] = False
            arrays["features"][rows, SHAPES : SHAPES + PLACES - 1] = _places(value.text)
            if value.number is not None:
                scale = self.attributes[value.attribute]
                arrays["features"][rows, -NUMBERS:] = _number(value.number, peers[value.attribute], *scale)
                if not value.number.is_integer():  # its digits would only be learned by heart
                    arrays["input_ids"][rows] = arrays["gram_ids"][rows] = UNKNOWN_ID
            start = rows.stop
        asked = arrays["link_ids"][:first]
        is_named = (asked[:, None] == arrays["link_ids"][first:]).any(1) & (asked > 0)
        arrays["features"][:first, SHAPES + PLACES - 1] = is_named


def _before_wording(rows: Sequence[Record], rare: set[str]) -> list[str]:
    """Common words that no rare word ever follows, and seldom one that the answer has."""
    uses, copies, before_rare = Counter[str](), Counter[str](), set()
    for row in rows:
        answer = {folded(word) for action in row["actions"] for word in words_of(action)}
        for word, following in pairwise(["", *map(folded, words_of(row["instruction"]))]):
            uses[word] += 1
            copies[word] += following in answer
            if following in rare:
                before_rare.add(word)
    often = max(FEWEST_PLACES, PLACES_SHARE * len(rows))
    return sorted(
        w for w, count in uses.items() if count >= max(often, 3 * copies[w]) and w not in before_rare
    )


def values_in(query: Mapping[str, Any]) -> Iterator[Value]:
    """Entities are numbered from 1."""
    for number, entity in enumerate(list_entities(query.get("state")), 1):
        for name, value in clean_entity(entity, as_written=True).items():
            amount = clean_value(name, value)
            is_number = isinstance(amount, int | float) and abs(amount) < 1e100
            yield Value(number, name, str(value), float(amount or 0) if is_number else None)


def check_readable(query: Mapping[str, Any]) -> None:
    if query.get("image") is not None and query.get("state") is None:
        raise InputError("the copying solver reads no pictures; give the state as a list of entities")
    texts = [query["instruction"], *(value.text for value in values_in(query))]
    if (count := sum(len(spans_of(text)) for text in texts)) > MOST_INPUT_WORDS:
        raise InputError(f"the query has {count} words and marks; the limit is {MOST_INPUT_WORDS}")


def words_in(query: Mapping[str, Any]) -> set[str]:
    texts = [query["instruction"], *(value.text for value in values_in(query))]
    return {word for text in texts for word in words_of(text)}


def count_words(rows: Sequence[Record]) -> Counter[str]:
    """How many of the rows have each folded word."""
    return Counter(key for row in rows for key in sorted(set(map(folded, words_in(row)))))


@lru_cache(maxsize=1 << 16)
def folded(word: str) -> str:
    """One spelling for all letter cases. Turkish has a capital i with a dot, and a small one without."""
    lower = unicodedata.normalize("NFKC", word).casefold().strip() or word
    return lower.replace("i\N{COMBINING DOT ABOVE}", "i").replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")


def collate(arrays: Sequence[Mapping[str, np.ndarray]], device: torch.device) -> dict[str, torch.Tensor]:
    """Pad each array on the right: ids that can be written with `NOTHING`, and the rest with zeros."""
    batch = {}
    for name, first in arrays[0].items():
        shape = (len(arrays), max(len(one[name]) for one in arrays), *first.shape[1:])
        padded = np.full(shape, NOTHING if name in ("copy_ids", "labels") else 0, first.dtype)
        for row, one in zip(padded, arrays, strict=True):
            row[: len(one[name])] = one[name]
        batch[name] = torch.from_numpy(padded).to(device)
    return batch


def _hash(text: str) -> int:
    return zlib.crc32(text.encode())


@lru_cache(maxsize=1 << 16)
def _grams(key: str) -> tuple[int, ...]:
    grams = (key, f"{key[:3]}-", f"{key[:4]}--", f"{key[:5]}---", f"-{key[-2:]}", f"--{key[-3:]}")
    return tuple(1 + _hash(gram) % (GRAM_IDS - 1) for gram in grams)


@lru_cache(maxsize=1 << 16)
def _shape(word: str) -> tuple[float, ...]:
    is_number = word.isdecimal()
    return (
        word[:1].isupper(),
        len(word) > 1 and word.isupper(),
        is_number,
        any(map(str.isdecimal, word)),
        len(word) == 1 and not word.isalnum(),
        is_number and len(word) == 1,
        is_number and len(word) == 2,
        is_number and len(word) == 4,
        math.log1p(int(word[:6])) / 5 if is_number else 0,
    )


@lru_cache(maxsize=1 << 12)
def _places(text: str) -> np.ndarray:
    """For each word: whether it touches the one before, touches the next, is in quotes, and is the last."""
    spans, rows, is_quoted = spans_of(text), [], False
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}
    for start, end in spans:
        is_quoted ^= text[start] in '"“”«»「」'
        rows.append((start in ends, end in starts, is_quoted, end == spans[-1][1]))
    return np.array(rows, np.float32).reshape(-1, PLACES - 1)


def _number(number: float, peers: Sequence[float], mean: float, spread: float) -> tuple[float, ...]:
    """Its size among training's values, at two scales, and its rank among those of the other entities."""
    standard = (number - mean) / spread
    rank = sum(peer < number for peer in peers) / len(peers)
    return (
        1,
        math.asinh(2 * standard),
        math.sin(3 * standard),
        rank,
        number == min(peers),
        number == max(peers),
    )


def _link_of_inflected(key: str, links: Mapping[str, int]) -> int:
    """So that "onions" names an onion."""
    if len(key) < 3 or not key.isalpha():
        return 0
    return next((link for word, link in links.items() if key in (word[:-1], word[:-2]) and word.isalpha()), 0)
