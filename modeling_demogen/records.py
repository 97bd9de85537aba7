"""What a user gives us, and how we refuse it.

Here are the errors, whose message is all that the user needs, the import of optional libraries, the one
spelling of an instruction and a state, the limits on a record's size, and words that training never had.
"""

import difflib
import errno
import importlib
import json
import math
import os
import re
import reprlib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any


class DemoGenError(Exception):
    """Work cannot go on, for the reason in the message."""


class InputError(DemoGenError, ValueError):
    """A file, a record or a setting is not usable."""


class NoRoomError(DemoGenError, OSError):
    """The disk or a quota is full."""

    def __str__(self) -> str:
        return f"{self.filename}: not saved: {self.strerror}. It is as it was; make room, and try again"


@contextmanager
def writing(path: os.PathLike[str]) -> Iterator[None]:
    """Name `path` if there is no room for what is written inside, which must then leave it as it was."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # safetensors and tokenizers raise no OSError, but quote its number
        quoted = re.search(r"\(os error (\d+)\)", str(error))
        number = int(quoted[1]) if quoted else getattr(error, "errno", 0)
        if number not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise NoRoomError(number, os.strerror(number), str(path)) from None


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place`, such as a file and a row, in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the extra that has it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DemoGenError(
            f"this needs {error.name}, which is not installed; "
            f'in the DemoGen checkout, run `pip install ".[{extra}]"`'
        ) from None


Record = dict[str, Any]
Value = str | int | float
Entity = dict[str, Value]

POSITION = ("row", "column")

MAX_WORDS = 256
MAX_ENTITIES = 256
MAX_ACTIONS = 2048
MAX_ATTRIBUTES = 64
MAX_POSITION = 255
MAX_DEPTH = 32  # of JSON
MAX_DIGITS = 1000
MAX_CHARACTERS = 64 * MAX_WORDS

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_VISIBLE = re.compile(r"\S")
_FULL_STOPS = ".\N{IDEOGRAPHIC FULL STOP}"


def parse_json(text: str, several: bool = False) -> Any:
    """The value that `text` spells, or with `several` the list of those that follow each other in it."""
    values, end = list[Any](), 0
    try:
        while start := _VISIBLE.search(text, end):
            if values and not several:
                raise json.JSONDecodeError("More follows the first value", text, start.start())
            value, end = JSON.raw_decode(text, start.start())
            values.append(value)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(values):
            raise RecursionError
        if "\\ud" in text or "\\uD" in text:
            json.dumps(values, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " * ("\n" in text)
        raise InputError(
            f"{reprlib.repr(text)} is not valid JSON: {error.msg} ({line}character {error.colno})"
        ) from None
    except RecursionError:
        raise InputError(f"the JSON is nested more than {MAX_DEPTH} deep") from None
    except UnicodeEncodeError:
        raise InputError("the text has a \\u escape that is only half of a character") from None
    return values if several else next(iter(values), None)


def _is_too_deep(level: list[Any]) -> bool:
    for _ in range(MAX_DEPTH + 1):
        holders = [
            value.values() if isinstance(value, dict) else value
            for value in level
            if isinstance(value, dict | list)
        ]
        level = [value for holder in holders for value in holder]
    return bool(holders)


def _whole_number(digits: str) -> int:
    if len(digits) > MAX_DIGITS:
        raise InputError(f"a number has {len(digits)} digits; the limit is {MAX_DIGITS}")
    return int(digits)


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> Record:
    record: Record = {}
    for name, value in pairs:
        if name in record:
            raise InputError(f"{name!r} is given twice")
        record[name] = value
    return record


JSON = json.JSONDecoder(object_pairs_hook=without_repeats, parse_int=_whole_number)


def fold(text: str) -> str:
    """Text without its letter case and its uneven spacing."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


_fold_repeated = lru_cache(maxsize=1 << 14)(fold)


def check_instruction(instruction: object) -> str:
    """The instruction as it was written, if it is text within the limits."""
    if instruction is None:
        raise InputError("the instruction is missing")
    if not isinstance(instruction, str):
        raise InputError(f"the instruction must be text, not {reprlib.repr(instruction)}")
    if len(instruction) > MAX_CHARACTERS:
        raise InputError(f"the instruction has {len(instruction)} characters; the limit is {MAX_CHARACTERS}")
    if "\0" in instruction:
        raise InputError(f"the instruction {reprlib.repr(instruction)} has a NUL character")
    if not (words := len(instruction.split())):
        raise InputError(f"the instruction {reprlib.repr(instruction)} is empty")
    if words > MAX_WORDS:
        raise InputError(f"the instruction has {words} words; the limit is {MAX_WORDS}")
    return str(instruction)


def clean_instruction(instruction: object) -> str:
    """For models with a closed vocabulary: lower the case, even out the spacing, drop a final full stop."""
    if not (cleaned := _fold_repeated(check_instruction(instruction)).rstrip(_FULL_STOPS + " ")):
        raise InputError(f"the instruction {reprlib.repr(instruction)} is empty")
    return cleaned


def clean_value(name: str, value: object) -> Value | None:
    """One attribute's value: a number if it reads as one, else lower-case text. None means absent."""
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        value = _fold_repeated(value)
        if not _NUMBER.fullmatch(value):
            return value or None
        # A float would merge long serial numbers that differ in their last digits.
        value = int(value) if value.lstrip("+-").isdigit() and len(value) < 100 else float(value)
    if isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    raise InputError(f"{name} must be text or a finite number, not {reprlib.repr(value)}")


def clean_entity(entity: object, codes: Collection[str] = (), as_written: bool = False) -> Entity:
    """An entity's attributes, without the absent ones. Those named in `codes` are text, even "007".

    With `as_written`, all text stays text, and keeps its letter case.
    """
    if not isinstance(entity, Mapping):
        raise InputError(f"an entity must be an object with named attributes, not {reprlib.repr(entity)}")
    if len(entity) > MAX_ATTRIBUTES:
        raise InputError(f"an entity has {len(entity)} attributes; the limit is {MAX_ATTRIBUTES}")
    cleaned: Entity = {}
    for written_name, written in entity.items():
        name = _fold_repeated(str(written_name))
        if (value := clean_value(name, written)) is None:
            continue
        if name in codes:
            value = _fold_repeated(written) if isinstance(written, str) else str(value)
        if as_written and isinstance(written, str) and name not in POSITION:
            value = written.strip()
        if name in cleaned:
            raise InputError(f"an entity gives {name} twice: {cleaned[name]!r} and {written!r}")
        if name in POSITION and not (isinstance(value, int) and 0 <= value <= MAX_POSITION):
            raise InputError(f"{name} {written!r} is not a whole number from 0 to {MAX_POSITION}")
        cleaned[name] = value
    if not cleaned:
        raise InputError("an entity has no attributes")
    return cleaned


def list_entities(state: object) -> list[Any]:
    """A state's entities as written. A state is a list, the JSON text of one, or absent."""
    if isinstance(state, str):
        with located("the state"):
            state = parse_json(state) if state.strip() else None
    if state is None:
        return []
    if not isinstance(state, list | tuple):
        raise InputError(f"the state must be a list of entities, not {reprlib.repr(state)}")
    if len(state) > MAX_ENTITIES:
        raise InputError(f"the state has {len(state)} entities; the limit is {MAX_ENTITIES}")
    return list(state)


def clean_state(state: object) -> list[Entity]:
    return [clean_entity(entity) for entity in list_entities(state)]


_OPENING, _CLOSING = "\"'¡¿“„«「", "\"'.,;:!?…”“»」。、؟،।"
# Full-width forms and curly apostrophes as ASCII, and no dot left over from lowering a Turkish capital I.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2018: 39, 0x2019: 39, 0x307: None}
_LONGEST_WORD = 32  # characters, in a script without spaces
_DOTLESS = "\N{LATIN SMALL LETTER DOTLESS I}"
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff0c"  # Thai, Chinese and others
)
_CHARACTERS = re.compile(f"[{_UNSPACED}]|[^{_UNSPACED} ]+")


def characters_apart(text: str) -> list[str]:
    """The words, of which each character is one in a script without spaces."""
    return _CHARACTERS.findall(text)


def as_known(instruction: object, known: Collection[str]) -> str:
    """As `clean_instruction`, with the known word for one that differs only in capitals or punctuation."""
    cleaned = clean_instruction(instruction)
    if all(word in known for word in cleaned.split(" ")):
        return cleaned
    return " ".join(word for _, words in _readings(str(instruction), known) for word in words) or cleaned


def _readings(instruction: str, known: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Each word as it was written, and the words that it stands for."""

    def bare(word: str) -> str:
        return word.lower().translate(_PLAIN).lstrip(_OPENING).rstrip(_CLOSING)

    spellings = {bare(word): word for word in sorted(known, key=lambda word: (-len(word), word))}
    for word in " ".join(unicodedata.normalize("NFC", instruction).split()).rstrip(_FULL_STOPS + " ").split():
        forms = [bare(word), bare(word.replace("I", _DOTLESS)), bare(re.sub(f"^{_DOTLESS}", "I", word))]
        if word.lower() in known:
            yield word, [word.lower()]
        elif not forms[0]:
            yield word, []
        elif found := [spellings[form] for form in forms if form in spellings]:
            yield word, found[:1]
        else:
            parts = _segmented(characters_apart(word.lower()), known, bare)
            # Where training had words of several characters, an unknown one stays whole.
            is_cut = all(part in known for part in parts) or all(len(characters_apart(k)) < 2 for k in known)
            yield word, parts if is_cut else forms[:1]


def _segmented(pieces: list[str], known: Collection[str], bare: Callable[[str], str]) -> list[str]:
    """Join the pieces into the longest known words, and drop unknown punctuation."""
    words = []
    while pieces:
        sizes = range(min(len(pieces), _LONGEST_WORD), 0, -1)
        size = next((size for size in sizes if "".join(pieces[:size]) in known), 1)
        word, pieces = "".join(pieces[:size]), pieces[size:]
        words += [word] if word in known else [bare(word)] * bool(bare(word))
    return words


# Likeness from which an unknown word is taken for a slip. "cirlce" and "circle" have 0.83.
SLIP = 0.8


def in_known_words(instruction: object, known: Collection[str]) -> tuple[str, list[str]]:
    """The instruction with each unknown word corrected or left out, and a warning for each.

    A name or a number is refused, since the answer would be about another. An instruction that would lose
    every word stays as it is, for the processor to refuse.
    """
    cleaned, words, warnings, before = clean_instruction(instruction), [], [], "."
    for written, read in _readings(str(instruction), known):
        is_name = re.match(r"\w\w", first := written.lstrip(_OPENING)) and first.istitle()
        for word in read:
            if word in known:
                words.append(word)
            elif (is_name and before[-1] not in ".!?") or re.search(r"\d|\w[@_/.]\w", word):
                raise InputError(f"unknown word {word[:80]!r}: no other can stand for a name or a number")
            elif near := _slip_of(word, known):
                words.append(near)
                warnings.append(f"unknown word {word[:80]!r} was read as {near!r}")
            else:
                warnings.append(f"unknown word {word[:80]!r} was left out")
        before = written
    return (" ".join(words), list(dict.fromkeys(warnings))) if words else (cleaned, [])


def _slip_of(word: str, known: Collection[str]) -> str | None:
    """A slip keeps the word's ends. Others would give "marie" for "maria" or "seven" for "seventy"."""
    for near in difflib.get_close_matches(word, known, cutoff=SLIP):
        has_same_ends = (word[0], word[-1]) == (near[0], near[-1]) or word.removesuffix("s") == near
        if (has_same_ends or sorted(word) == sorted(near)) and not re.search(r"\d", near):
            return near
    return None


def refuse_near_misses(instruction: str, known: Collection[str], phrases: Iterable[str]) -> None:
    """Name the taught phrase that an unknown word was meant for. The processor can suggest only its words."""
    taught = {word: phrase for phrase in phrases for word in phrase.split(" ")}
    for word in instruction.split(" "):
        if word not in known and (near := difflib.get_close_matches(word, taught, n=1, cutoff=SLIP)):
            raise InputError(f"unknown word {word[:80]!r}; the nearest taught phrase is {taught[near[0]]!r}")
