"""Templates, which are instructions with placeholders for their objects, and what a paraphrase must keep."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from demogen.datasets_scripts.worlds import grid
from modeling_demogen.records import MAX_CHARACTERS, MAX_WORDS

TEST_ONLY_EVERY = 6  # one wording in so many is kept out of train and dev

_DESCRIBING = "|".join(sorted({"small", "big", *grid.COLORS, *grid.SHAPES, "box", "object"}))
_DESCRIPTION = re.compile(rf"\b(?:{_DESCRIBING})(?: (?:{_DESCRIBING}))*\b")
_PLACEHOLDER = re.compile(r"\{([0-9]+)\}")
_WORD = re.compile(r"\{[0-9]+\}|[^\W_]+(?:'[^\W_]+)*")
# Each verb's and adverb's stem with its plainest synonyms, among them those that the prompts' examples use:
# a weak model copies the examples, whatever it was asked about.
_MEANINGS = [
    re.compile(rf"\b(?:{stems})")
    for stems in (
        "push|shov|nudg|press",
        "pull|drag|haul|tug|yank|tow(?!ard)",
        "spin|twirl|rotat|whirl",
        "zig|weav|swerv|winding|serpentine|crooked",
        "hesita|reluctan|tentativ|halting|uncertain|pausing|with some doubt",
        "cautio|careful",  # in train, these would give away what Split G's one example has to teach
    )
]
_FEW_SHOT_WORD = "cautiously"


class Wording(NamedTuple):
    """One way to say an instruction or a template. Wordings with one `pattern` count as one template."""

    text: str
    pattern: str
    test_only: bool = False
    weight: float = 1.0


def to_template(instruction: str) -> tuple[str, list[str]]:
    """Replace each run of size, colour and noun words by {1}, {2} and so on, and return the runs too."""
    descriptions: list[str] = []

    def placeholder(match: re.Match[str]) -> str:
        descriptions.append(match[0])
        return f"{{{len(descriptions)}}}"

    return _DESCRIPTION.sub(placeholder, instruction), descriptions


def fill(template: str, descriptions: Sequence[str]) -> str:
    return _PLACEHOLDER.sub(lambda match: descriptions[int(match[1]) - 1], template)


def plain_words(text: str) -> str:
    """Lower case without punctuation, which would make "it," a word beside "it" for the models."""
    folded = unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(_WORD.findall(folded))


def rejection(source: str, paraphrase: str) -> str | None:
    """Why `paraphrase` cannot stand for `source`, if it cannot. Both are templates, or both instructions."""
    # A bare number is mostly the next item of a list that was written on one line.
    if not paraphrase or any(word.isdigit() for word in paraphrase.split()):
        return "malformed"
    wanted, found = set(_PLACEHOLDER.findall(source)), set(_PLACEHOLDER.findall(paraphrase))
    if wanted - found:
        return "lost_placeholder"
    if objects(source) - objects(paraphrase):
        return "lost_object"
    # A bare "object" is how people refer back to one.
    if found - wanted or objects(paraphrase) - objects(source) - {("object",)}:
        return "added_object"
    if re.search(r"(?:\}|\bobject) \{|\} object\b", paraphrase):  # two descriptions would read as one
        return "added_object"
    if (_FEW_SHOT_WORD in source.split()) > (_FEW_SHOT_WORD in paraphrase.split()):
        return "changed_meaning"
    if any(meaning.search(paraphrase) and not meaning.search(source) for meaning in _MEANINGS):
        return "changed_meaning"
    # A description has up to three words.
    if (
        len(paraphrase.split()) + 2 * paraphrase.count("{") > MAX_WORDS
        or len(paraphrase) > MAX_CHARACTERS // 2
    ):
        return "too_long"
    return None


def objects(text: str) -> set[tuple[str, ...]]:
    """The descriptions, whatever the order of their words: "red small circle" is "small red circle"."""
    return {tuple(sorted(description.split())) for description in _DESCRIPTION.findall(text)}
