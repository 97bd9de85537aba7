"""What the copying solver writes at each step: a listed symbol, a word of its input, or one more character.

Only what several training answers needed, and could not copy, is listed. So the list stays short and holds no
rare word. A rare word that cannot be copied is spelled.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

from .held_text import RARE
from .pieces import is_gap

FEWEST_RESPELLED = 3
MOST_SYMBOLS = 4096
MOST_MARKS = 6
END_ID = 0

# One or more pieces. The empty token ends an answer, and ("", "x") adds "x" to the piece before it.
Token = tuple[str, ...]
Answer = tuple[Sequence[str], Collection[str]]  # its pieces, and the words of its input

SPELLINGS: dict[str, Callable[[str], str]] = {
    "same": str,
    "lower": str.lower,
    "capital": str.capitalize,
    "upper": str.upper,
}


@dataclass
class Symbols:
    """The tokens of one data set's answers.

    Attributes:
        listed: The token of each id. Later ids stand for copies, and differ from one query to the next.
        spellings: The `SPELLINGS` in which a word may be copied.
        escapes: Whether a copy writes é as JSON's \\u00e9.
    """

    listed: list[Token]
    spellings: list[str]
    escapes: bool = False

    def __post_init__(self) -> None:
        self.listed = [tuple(token) for token in self.listed]

    @classmethod
    def learn(cls, answers: Sequence[Answer]) -> "Symbols":
        copier = cls([], *_spellings_in(answers))
        offered = [(pieces, copier.copies_of(words)) for pieces, words in answers]
        phrases = _words_with_their_marks(offered)
        used = Counter(token for pieces, _ in offered for token in set(_grouped(pieces, phrases)))
        phrases = {phrase for phrase in phrases if used[phrase] >= RARE}
        needed = Counter(
            token
            for pieces, copies in offered
            for token in dict.fromkeys(_grouped(pieces, phrases))
            if token not in copies
        )
        common = {token for token, count in needed.most_common(MOST_SYMBOLS) if count >= RARE}
        letters = {
            letter for token in needed.keys() - common for piece in token for letter in _spelled(piece)
        }
        return cls([(), *sorted(common | letters)], copier.spellings, copier.escapes)

    def after(self, earlier: "Symbols") -> "Symbols":
        """With all that `earlier` ones list, under the same ids."""
        listed = list(dict.fromkeys([*earlier.listed, *self.listed]))
        return Symbols(listed, list(dict.fromkeys([*earlier.spellings, *self.spellings])), self.escapes)

    @cached_property
    def ids(self) -> dict[Token, int]:
        return {token: number for number, token in enumerate(self.listed)}

    def copies(self, word: str) -> tuple[Token, ...]:
        """What copying `word` writes, in each spelling."""
        return _copies(word, tuple(self.spellings), self.escapes)

    def copies_of(self, words: Iterable[str]) -> set[Token]:
        return {copy for word in words for copy in self.copies(word)}

    def tokens(self, pieces: Sequence[str], copies: Collection[Token]) -> Iterator[Token]:
        """The steps that write `pieces`, without the end. `pieces_in` undoes this."""
        for token in _grouped(pieces, self.ids):
            yield from [token] if token in self.ids or token in copies else _spelled(token[0])


def pieces_in(tokens: Iterable[Token]) -> list[str]:
    pieces: list[str] = []
    for token in tokens:
        if token[0]:
            pieces += token
        else:
            pieces[-1:] = ["".join([*pieces[-1:], token[1]])]
    return pieces


def _spelled(piece: str) -> list[Token]:
    return [(piece[0],), *(("", character) for character in piece[1:])]


@lru_cache(maxsize=1 << 16)
def _copies(word: str, spellings: tuple[str, ...], escapes: bool) -> tuple[Token, ...]:
    spelled = (SPELLINGS[name](word) for name in spellings)
    return tuple((json.dumps(copy)[1:-1] if escapes and not copy.isascii() else copy,) for copy in spelled)


def _spellings_in(answers: Sequence[Answer]) -> tuple[list[str], bool]:
    """A spelling is taken up if it gives several different words that the earlier spellings do not."""
    escapes = any("\\u" in piece for pieces, _ in answers for piece in pieces)
    gained: dict[str, set[str]] = {name: set() for name in SPELLINGS}
    for pieces, words in answers:
        left = set(pieces).difference(words)
        for copies in (_copies(word, tuple(SPELLINGS), escapes) for word in words):
            for name, (copy,) in zip(SPELLINGS, copies, strict=True):
                if copy in left:
                    gained[name].add(copy)
                    break
    return [
        name for name, found in gained.items() if name == "same" or len(found) >= FEWEST_RESPELLED
    ], escapes


def _is_attachable(piece: str) -> bool:
    """A comma or a closing bracket is a choice about structure, and stays a step of its own."""
    return is_gap(piece) or (len(piece) == 1 and not piece.isalnum() and piece not in ",;)]}")


def _words_with_their_marks(answers: Sequence[tuple[Sequence[str], Collection[Token]]]) -> set[Token]:
    """Each uncopied word with the marks that always surround it, as in `"city":"`. They save many steps."""
    before: dict[str, set[str]] = {}
    after: dict[str, Token] = {}
    for pieces, copies in answers:
        for place, word in enumerate(pieces):
            if (word,) not in copies and word[0].isalpha():
                marks = tuple(takewhile(_is_attachable, pieces[place + 1 : place + MOST_MARKS - 1]))
                shared = takewhile(
                    lambda pair: pair[0] == pair[1], zip(after.get(word, marks), marks, strict=False)
                )
                after[word] = tuple(mark for mark, _ in shared)
                before.setdefault(word, set()).add(pieces[place - 1] if place else "")
    phrases = {(word, *marks) for word, marks in after.items() if marks}
    openers = [{"["}, {'"'}, {"'"}]
    return phrases | {
        (*before[word], word, *marks) for word, marks in after.items() if before[word] in openers
    }


def _grouped(pieces: Sequence[str], phrases: Collection[Token]) -> Iterator[Token]:
    """The longest of `phrases` at each place, or else one piece."""
    start = 0
    while start < len(pieces):
        token = tuple(pieces[start : start + MOST_MARKS])
        while len(token) > 1 and token not in phrases:
            token = token[:-1]
        yield token
        start += len(token)
