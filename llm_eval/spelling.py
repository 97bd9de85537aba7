"""Actions as words, one for each, so that an answer can be read back in only one way."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

import numpy as np

from modeling_demogen.answers import divide
from modeling_demogen.episodes import fold_loops
from modeling_demogen.records import MAX_ACTIONS, InputError

_MOST_IN_BRACKETS = 4  # runs
_COUNTED = re.compile(r"(.*?)([1-9][0-9]{0,5})?")


class Spelling:
    """`symbols` are the actions that an answer may hold. With `repeats`, they are counted: `( a2 b )3`."""

    def __init__(self, symbols: Iterable[str], rename: Mapping[str, str], repeats: bool = False) -> None:
        self.symbols, self._rename, self._repeats = sorted(set(symbols)), dict(rename), repeats
        self._meanings: dict[str, str] = {}
        for symbol in self.symbols:
            word = self._word(symbol)
            if (other := self._meanings.setdefault(word, symbol)) != symbol:
                raise InputError(
                    f"the actions {other!r} and {symbol!r} would both be written {word!r}; "
                    "give one another name with --prompt.rename"
                )
            if repeats and (word in ("(", ")") or word[-1:].isdigit()):
                raise InputError(
                    f"with --prompt.repeats, the action {symbol!r} would read as a bracket or a number of "
                    "repeats; give it another name with --prompt.rename"
                )

    def _word(self, symbol: str) -> str:
        return self._rename.get(symbol) or "_".join(symbol.split())

    def write(self, actions: Iterable[str]) -> str:
        words = [*map(self._word, actions)]
        if not self._repeats:
            return " ".join(words)
        distinct, parts = [*dict.fromkeys(words)], list[str]()
        folded = fold_loops([distinct.index(word) for word in words], len(distinct), _MOST_IN_BRACKETS)
        for number, run in groupby(folded):
            count = sum(1 for _ in run)
            if number < len(distinct):
                parts.append(distinct[number] + str(count) * (count > 1))
            else:
                parts.insert(len(distinct) - number - 2, "(")
                parts.append(f"){count}")
        return " ".join(parts)

    def read(self, text: str) -> list[str] | None:
        """The actions, or None if `text` holds anything else."""
        groups = self._groups(text.split())
        return groups[0] if groups and len(groups) == 1 else None

    def could_continue(self, text: str) -> bool:
        """Whether more text could still make an answer of this. Its last word may be half written."""
        return self._groups(text.split()[:-1]) is not None

    def _groups(self, words: Iterable[str]) -> list[list[str]] | None:
        """The actions so far, and then those in each bracket that is still open."""
        groups: list[list[str]] = [[]]
        for word in words:
            counted = _COUNTED.fullmatch(word) if self._repeats else None
            name, count = (counted[1], int(counted[2] or 1)) if counted else (word, 1)
            if self._repeats and word == "(":
                groups.append([])
                continue
            if name in self._meanings:
                repeated = [self._meanings[name]]
            elif name == ")" and len(groups) > 1:
                repeated = groups.pop()
            else:
                return None
            if count > 1 and len(groups[-1]) + len(repeated) * count > MAX_ACTIONS:
                return None
            groups[-1] += repeated * count
        return groups

    def including(self, symbols: Iterable[str]) -> "Spelling":
        return Spelling([*self.symbols, *symbols], self._rename, self._repeats)

    def permuted(self, random: np.random.Generator) -> "Spelling":
        words = [self._word(self.symbols[i]) for i in random.permutation(len(self.symbols))]
        return Spelling(self.symbols, dict(zip(self.symbols, words, strict=True)), self._repeats)


class TextSpelling(Spelling):
    """Answers that are text are written as they are, and may have words that training lacks."""

    def __init__(self) -> None:
        super().__init__((), {})

    def write(self, actions: Iterable[str]) -> str:
        return " ".join(actions)

    def read(self, text: str) -> list[str]:
        return divide(text)

    def could_continue(self, text: str) -> bool:
        return True

    def including(self, symbols: Iterable[str]) -> Spelling:
        return self
