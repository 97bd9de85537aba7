"""What every training answer has in common: that it is valid JSON, or that its brackets and quotes close."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from .records import InputError

FORMAT = 1
CLOSERS = {"(": ")", "[": "]", "{": "}"}

_BRACKET = re.compile(r"[][(){}]")
# A string that is never closed runs to the end of the text, and has no group "closed".
_BRACKET_OR_STRING = re.compile(r'[][(){}]|"(?:[^"\\]|\\.)*+(?:(?P<closed>")|(?P<escape>\\)?\Z)', re.DOTALL)
# What JSON may lack before its brackets can close: nothing, a value, a key's value, or a key and its value.
_JSON_FILLERS = ("", "0", ":0", '"":0')


@dataclass(frozen=True)
class Form:
    """The default accepts any text.

    Attributes:
        brackets: The opening brackets that are always closed, in order.
        quotes: Whether double quotes always close. A bracket between them is then only text.
    """

    is_json: bool = False
    brackets: str = ""
    quotes: bool = False

    @classmethod
    def learn(cls, texts: Iterable[str]) -> "Form":
        """The strictest form that accepts all of `texts`, and speaks only of marks that they have."""
        distinct = set(texts)
        if distinct and all(map(_is_json, distinct)):
            return cls(is_json=True, brackets="[{", quotes=True)
        uses = {mark: sum(mark in text for text in distinct) for mark in (*CLOSERS, '"')}
        marks = sorted((mark for mark in uses if uses[mark]), key=lambda mark: -uses[mark])
        forms = (
            cls(brackets="".join(sorted(set(kept) - {'"'})), quotes='"' in kept)
            for count in range(len(marks), -1, -1)
            for kept in combinations(marks, count)
        )
        return next(form for form in forms if all(map(form.accepts, distinct)))

    def accepts(self, text: str) -> bool:
        return _is_json(text) if self.is_json else self._closers(text) == ("", "")

    def ending(self, start: str) -> str | None:
        """A short text that makes `start` well formed. None if `start` has already gone wrong."""
        if (closers := self._closers(start)) is None:
            return None
        quote, brackets = closers
        endings = (quote + filler + brackets for filler in (_JSON_FILLERS if self.is_json else ("",)))
        return next((ending for ending in endings if self.accepts(start + ending)), None)

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "is_json": self.is_json, "brackets": self.brackets, "quotes": self.quotes}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Form":
        if stored.get("format") != FORMAT:
            raise InputError(f"the form is in format {stored.get('format')!r}; upgrade DemoGen to read it")
        return cls(stored["is_json"], stored["brackets"], stored["quotes"])

    def _closers(self, text: str) -> tuple[str, str] | None:
        """What closes the open string, and then the open brackets. None after a bracket that fits none."""
        quote, awaited = "", []
        closing = [CLOSERS[bracket] for bracket in self.brackets]
        for found in (_BRACKET_OR_STRING if self.quotes else _BRACKET).finditer(text):
            mark = found[0][0]
            if mark == '"' and not found["closed"]:
                quote = '""' if found["escape"] else '"'
            elif mark in self.brackets:
                awaited.append(CLOSERS[mark])
            elif mark in closing and (not awaited or awaited.pop() != mark):
                return None
        return quote, "".join(reversed(awaited))


def _is_json(text: str) -> bool:
    try:
        # Python reads NaN and Infinity, which JSON lacks and `int` refuses, and balks at very long integers.
        json.loads(text, parse_constant=int, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True
