"""Actions as words, one for each, so that an answer can be read back in only one way."""

from collections.abc import Iterable, Mapping

import numpy as np

from modeling_demogen.records import InputError


class Spelling:
    """`symbols` are the actions that an answer may hold."""

    def __init__(self, symbols: Iterable[str], rename: Mapping[str, str]) -> None:
        self.symbols, self._rename = sorted(set(symbols)), dict(rename)
        self._meanings: dict[str, str] = {}
        for symbol in self.symbols:
            if (other := self._meanings.setdefault(self._word(symbol), symbol)) != symbol:
                raise InputError(
                    f"the actions {other!r} and {symbol!r} would both be written {self._word(symbol)!r}; "
                    "give one another name with --prompt.rename"
                )

    def _word(self, symbol: str) -> str:
        return self._rename.get(symbol) or "_".join(symbol.split())

    def write(self, actions: Iterable[str]) -> str:
        return " ".join(map(self._word, actions))

    def read(self, text: str) -> list[str] | None:
        """The actions, or None if `text` holds anything else."""
        words = text.split()
        return [self._meanings[word] for word in words] if set(words) <= self._meanings.keys() else None

    def could_continue(self, text: str) -> bool:
        """Whether more text could still make an answer of this. Its last word may be half written."""
        return set(text.split()[:-1]) <= self._meanings.keys()

    def including(self, symbols: Iterable[str]) -> "Spelling":
        return Spelling([*self.symbols, *symbols], self._rename)

    def permuted(self, random: np.random.Generator) -> "Spelling":
        words = [self._word(self.symbols[i]) for i in random.permutation(len(self.symbols))]
        return Spelling(self.symbols, dict(zip(self.symbols, words, strict=True)))
