"""Actions as users write them: a list, the JSON text of one, or one delimited string."""

import json
import reprlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from demogen.datasets_scripts.importing.layout import Layout, refuse_python_list
from modeling_demogen.records import MAX_ACTIONS, MAX_CHARACTERS, InputError, Record, located

SEPARATORS = ",;|\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}"

_MOST_REMEMBERED = 20_000


class Divider:
    """Learns from all of a data set's strings of actions what divides them, or why that cannot be told."""

    def __init__(self, given: str | None) -> None:
        if given == "":
            raise InputError('--action-separator must not be empty; " " divides at spaces')
        self._given = given
        self.has_strings = False
        self._marks: dict[str, tuple[str, str]] = {}  # each possible separator, and where it first appears
        self._marks_stand_alone = True  # always with a space on either side
        self._bracketed: tuple[str, str] | None = None  # a place and a string with a mark inside brackets
        self._unbalanced: tuple[str, str] | None = None  # the same with a space
        self._marked_rows = 0
        self._words: set[str] = set()
        self._phrases: set[str] = set()  # parts with a space, between marks
        self._unmarked: dict[str, str] = {}  # strings with a space and no mark, and their places

    def see(self, place: str, actions: object) -> None:
        if not isinstance(actions, str):
            return
        self.has_strings = True
        if self._given is not None:
            return
        words = actions.split()
        if len(self._words) < _MOST_REMEMBERED:
            self._words.update(words)
        if not (marks := [mark for mark in SEPARATORS if mark in actions]):
            if len(words) > 1 and len(self._unmarked) < _MOST_REMEMBERED:
                self._unmarked.setdefault(" ".join(words), place)
            if any(len(word) > 1 and word.count("(") != word.count(")") for word in words):
                self._unbalanced = self._unbalanced or (place, actions)
            return
        self._marked_rows += 1
        for mark in marks:
            self._marks.setdefault(mark, (place, actions))
            self._marks_stand_alone &= actions.count(mark) == words.count(mark)
            parts = actions.split(mark)
            if any(part.count("(") != part.count(")") for part in parts):
                self._bracketed = self._bracketed or (place, actions)
            if len(self._phrases) < _MOST_REMEMBERED:
                self._phrases.update(" ".join(part.split()) for part in parts if len(part.split()) > 1)

    def separator(self) -> str:
        if self._given is not None:
            return self._given
        if not self._marks:
            if self._unbalanced:
                raise _parts_brackets(*self._unbalanced, " ")
            return " "
        if self._bracketed and self._marks_stand_alone:  # a formula, such as "give ( a , b )"
            return " "
        (mark, (place, actions)), *others = self._marks.items()
        if others:
            second, (second_place, second_actions) = others[0]
            raise InputError(
                f"{second_place}: the actions {reprlib.repr(second_actions)} contain {second!r}, but "
                f"{mark!r} appears too ({place}); say which divides them with --action-separator"
            )
        if self._bracketed:
            raise _parts_brackets(*self._bracketed, mark)
        strays = [text for text in self._unmarked if text not in self._phrases]
        # One action does not say a word twice.
        sequences = [text for text in strays if len(set(text.split())) <= text.count(" ")]
        phrases = [*sequences, *strays, *sorted(self._phrases)]
        # Nobody lists things with " , ". But " | " is usual, and suspect only if its parts never recur.
        is_like_a_word = self._marks_stand_alone and len(phrases) > (0 if mark == "," else len(self._words))
        if is_like_a_word or sequences or len(strays) > min(self._marked_rows, len(self._words) // 2 + 1):
            raise InputError(
                f"{place}: the actions {reprlib.repr(actions)} contain {mark!r}, but dividing at it would "
                f'make {reprlib.repr(phrases[0])} one action; give --action-separator "{mark}" if it is, or '
                '--action-separator " " to divide at spaces'
            )
        return mark


def _parts_brackets(place: str, actions: str, separator: str) -> InputError:
    return InputError(
        f"{place}: dividing the actions {reprlib.repr(actions)} at {separator!r} would part a pair of "
        "brackets; write them as a list, or give --action-separator"
    )


class Spellings:
    """Gives actions that differ only in letter case their commonest spelling."""

    def __init__(self) -> None:
        self._found: dict[str, Counter[str]] = defaultdict(Counter)

    def see(self, symbols: Iterable[str]) -> None:
        for symbol in symbols:
            self._found[symbol.lower()][symbol] += 1

    def usual(self, symbol: str) -> str:
        found = self._found.get(symbol.lower())
        return max(found, key=lambda each: (found[each], each)) if found else symbol

    def twins(self) -> list[str]:
        return [" and ".join(sorted(found)) for found in self._found.values() if len(found) > 1]


def read_actions(rows: Sequence[tuple[str, Record]], layout: Layout) -> list[list[str]]:
    """The actions of a few rows, each given with its place, as an import of them would store them."""
    divider, spellings, cells, found = Divider(layout.action_separator), Spellings(), [], []
    for place, row in rows:
        with located(place):
            cells.append(decode_list(layout.cell(row, "actions"), layout.action_separator))
        divider.see(place, cells[-1])
    separator = divider.separator()
    for (place, _), cell in zip(rows, cells, strict=True):
        with located(place):
            found.append(clean_actions(cell, separator))
        spellings.see(found[-1])
    return found if layout.keep_action_case else [list(map(spellings.usual, each)) for each in found]


def decode_list(actions: object, separator: str | None) -> object:
    """Turn the JSON text of a list, as in a CSV cell, into the list. Anything else is returned as it is."""
    if not isinstance(actions, str) or not actions.lstrip().startswith("["):
        return actions
    try:
        return json.loads(actions)
    except (ValueError, RecursionError):
        refuse_python_list("actions", actions)
        if separator is not None:
            return actions
        raise InputError(
            f"the actions {reprlib.repr(actions)} begin like a list but are not JSON; write them as "
            '["a", "b"], or give --action-separator if the bracket is part of a symbol'
        ) from None


def clean_actions(actions: object, separator: str) -> list[str]:
    """The symbols in the user's spelling, with the spacing evened out. A separator of " " is any space."""
    if actions is None or (isinstance(actions, str) and not actions.strip()):
        raise InputError("the actions are missing")
    symbols: Sequence[object]
    if isinstance(actions, str):
        symbols = actions.split(None if separator == " " else separator)
    elif isinstance(actions, list):
        symbols = actions
    else:
        symbols = [actions]
    if len(symbols) > MAX_ACTIONS:
        raise InputError(f"there are {len(symbols)} actions; the limit is {MAX_ACTIONS}")
    cleaned = [_clean_text(symbol) if isinstance(symbol, str) else _number(symbol) for symbol in symbols]
    if "" in cleaned:
        raise InputError(f"action {cleaned.index('') + 1} of {reprlib.repr(actions)} is empty")
    return cleaned


@lru_cache(maxsize=1 << 12)
def _clean_text(symbol: str) -> str:
    if len(symbol) > MAX_CHARACTERS:
        raise InputError(f"an action has {len(symbol)} characters; the limit is {MAX_CHARACTERS}")
    return " ".join(unicodedata.normalize("NFC", symbol).split())


def _number(symbol: object) -> str:
    if isinstance(symbol, bool) or not isinstance(symbol, int | float) or symbol % 1 != 0:
        raise InputError(f"an action must be text or a whole number, not {reprlib.repr(symbol)}")
    return str(int(symbol))
