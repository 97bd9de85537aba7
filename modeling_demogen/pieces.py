"""Divide an answer into small pieces, and put it together again exactly.

A piece is a bare word, number or mark, so a word of the instruction and its copy are the same string:

    ['{"to":', '"Ann', 'Lee"}']   <->   {  "  to  "  :  "  Ann  Lee  "  }

The gap between two pieces follows from the instruction and from training. Only a gap that does not follow
is written, as a piece such as `<>` (no gap), `< >` (a space) or `<|>` (the end of an action).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

from tokenizers import Regex, pre_tokenizers

from .held_text import RARE
from .records import InputError

FORMAT = 1
END = "|"  # of an action. A gap is otherwise all white space.

# JSON's \u00e9 counts as the letter that it stands for.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]\p{M}*|\\u[3-9]\h{3}"
_WORD = rf"(?:(?!{_UNSPACED})(?:[\p{{L}}\p{{M}}\p{{N}}_]|\\u[01]\h{{3}}))+"
_SPLIT = pre_tokenizers.Split(Regex(rf"{_UNSPACED}|\p{{N}}+|{_WORD}|\\u\h{{4}}|\S"), "removed", invert=True)
_SYMBOL = re.compile(r"(?<!\w)[^\W\d]\w*(?:[:./ -][^\W\d]\w*)+")

Spaced = tuple[str, str]  # a gap, and the word after it


@lru_cache(maxsize=1 << 16)
def spans_of(text: str) -> tuple[tuple[int, int], ...]:
    """Where each of `words_of(text)` starts and ends."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{text[:80]!r} has half of a character (a lone surrogate)") from None
    return tuple(span for _, span in _SPLIT.pre_tokenize_str(text))


def words_of(instruction: str) -> list[str]:
    """Words as written, runs of digits, single marks, and single characters of scripts without spaces."""
    return [instruction[start:end] for start, end in spans_of(instruction)]


def is_gap(piece: str) -> bool:
    return len(piece) > 1 and piece[0] == "<"


@dataclass
class Pieces:
    """How one data set's answers are divided.

    Attributes:
        separator: What stands between two actions in an answer's text.
        symbols: Runs of words that training never copies, such as `IN:GET_EVENT`. Each is one piece.
        gaps: The commonest gap in each context that `_contexts` names.
    """

    separator: str = " "
    symbols: frozenset[str] = frozenset()
    gaps: dict[str, str] = field(default_factory=dict)

    @classmethod
    def learn(cls, rows: Iterable[Mapping[str, Any]], separator: str) -> "Pieces":
        """From rows that each have an `instruction` and `actions`."""
        pairs = list(dict.fromkeys((row["instruction"], tuple(row["actions"])) for row in rows))
        pieces = cls(separator, _closed_symbols(pairs))
        places: Counter[tuple[Any, ...]] = Counter()
        for instruction, actions in pairs:
            reader = _Reader(instruction)
            for gap, word in pieces._spaced(actions):
                places[reader.place(word), gap] += 1
                reader.advance(gap, word)
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for (place, gap), count in places.items():
            for context in _contexts(*place):
                counts[context][gap] += count
        pieces.gaps = {context: found.most_common(1)[0][0] for context, found in counts.items()}
        return pieces

    def divide(self, actions: Sequence[str], instruction: str) -> list[str]:
        """`join` gives back any `actions`, whether or not training had their like."""
        pieces, reader = [], _Reader(instruction)
        for gap, word in self._spaced(actions):
            if gap != self._usual_gap(*reader.place(word)):
                pieces.append(f"<{gap}>")
            if word:
                pieces.append(word)
            reader.advance(gap, word)
        return pieces

    def join(self, pieces: Iterable[str], instruction: str) -> list[str]:
        """The actions that any sequence of pieces spells."""
        actions, reader, written = [""], _Reader(instruction), None
        for piece in (*pieces, ""):
            if is_gap(piece):
                written = piece[1:-1]
                continue
            gap = self._usual_gap(*reader.place(piece)) if written is None else written
            rest, *others = gap.split(END)
            actions[-1] += rest
            actions += others
            actions[-1] += piece
            reader.advance(gap, piece)
            written = None
        return actions if actions[-1] else actions[:-1]

    def to_dict(self) -> dict[str, Any]:
        symbols = sorted(self.symbols)
        return {"format": FORMAT, "separator": self.separator, "symbols": symbols, "gaps": self.gaps}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Pieces":
        if stored.get("format") != FORMAT:
            raise InputError(f"the pieces are in format {stored.get('format')!r}; upgrade DemoGen to read it")
        return cls(stored["separator"], frozenset(stored["symbols"]), dict(stored["gaps"]))

    def _spaced(self, actions: Sequence[str]) -> Iterator[Spaced]:
        """Each word with the gap before it, and then the last gap with an empty word."""
        gap = ""
        for action in actions:
            done = 0
            for start, end in _spans_with_symbols(action, self.symbols):
                yield gap + action[done:start], action[start:end]
                gap, done = "", end
            gap += action[done:] + END
        yield gap, ""

    def _usual_gap(self, quote: str, asked: str | None, left: str, right: str) -> str:
        if not left or not right:
            return END if left else ""
        for context in _contexts(quote, asked, left, right):
            if context in self.gaps:
                return self.gaps[context]
        if asked is None:
            return END
        return END if asked == self.separator == " " else asked


class _Reader:
    """Follows an answer from left to right, and knows all that its next gap may depend on."""

    def __init__(self, instruction: str) -> None:
        self.asked = _gaps_in(instruction)
        self.left = self.quote = ""

    def place(self, right: str) -> tuple[str, str | None, str, str]:
        """The open quote, the instruction's gap between the same two words, and the kinds of the two."""
        asked = self.asked.get((self.left.lower(), right.lower()))
        return self.quote, asked, _kind(self.left), _kind(right)

    def advance(self, gap: str, word: str) -> None:
        is_apostrophe = word == "'" and not gap and self.left.isalnum()
        if word == self.quote and self.left != "\\":
            self.quote = ""
        elif word in ('"', "'") and not self.quote and not is_apostrophe:
            self.quote = word
        self.left = word


@lru_cache(maxsize=1 << 10)
def _gaps_in(instruction: str) -> dict[tuple[str, str], str]:
    return {
        (instruction[start:end].lower(), instruction[after:last].lower()): " " if after > end else ""
        for (start, end), (after, last) in pairwise(spans_of(instruction))
    }


@lru_cache(maxsize=1 << 16)
def _kind(word: str) -> str:
    """A mark stands for itself. No word does, so the learned gaps spell out nothing of training."""
    if not word or (len(word) == 1 and not word.isalnum()):
        return word
    if word.isnumeric():
        return "number"
    return "character" if len(spans_of(word[-1] * 2)) > 1 else "word"


@lru_cache(maxsize=1 << 12)
def _contexts(quote: str, asked: str | None, left: str, right: str) -> tuple[str, ...]:
    """From the narrowest to the widest."""
    if not left or not right:
        return ()
    source = {None: "new", "": "joined", " ": "spaced"}[asked]
    exact = (f"{source} {left} {right} in {quote}", f"{source} {left} {right}")
    return (*exact, f"new {left} any", "new") if asked is None else (*exact, source)


@lru_cache(maxsize=1 << 16)
def _spans_with_symbols(action: str, symbols: frozenset[str]) -> Sequence[tuple[int, int]]:
    spans = list(spans_of(action))
    for found in _SYMBOL.finditer(action):
        inside = [span for span in spans if found.start() <= span[0] < found.end()]
        if found[0] in symbols and inside and (inside[0][0], inside[-1][1]) == found.span():
            spans = sorted(set(spans) - set(inside) | {found.span()})
    return spans


def _closed_symbols(pairs: Sequence[tuple[str, Sequence[str]]]) -> frozenset[str]:
    """Those that some answers share, and no word of which is in most of those answers' instructions."""
    counts: Counter[str] = Counter()
    copies: dict[str, Counter[str]] = defaultdict(Counter)
    for instruction, actions in pairs:
        found = {symbol for action in set(actions) for symbol in _SYMBOL.findall(action)}
        asked = set(words_of(instruction.lower())) if found else set()
        counts.update(found)
        for symbol in found:
            copies[symbol].update(word for word in asked & set(words_of(symbol.lower())) if word.isalnum())
    return frozenset(
        symbol
        for symbol, count in counts.items()
        if count >= RARE and max(copies[symbol].values(), default=0) < count / 2
    )
