"""How training used its words. A bundle keeps this note so that it can be taught without its data."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .hub import SavedFiles
from .records import InputError
from .rules import BaseRule, has_phrase, is_symbols

FILE = "usage.json"
EDGE = ""  # stands for the start and the end of an instruction
MOST_BORROWED = 2  # known words on each side that a new phrase may include
MOST_STAND_INS = 96  # tried for one phrase


@dataclass
class Usage:
    """Empty for a bundle that was put together without its data.

    Attributes:
        followers: For each word, those that came right after it.
        wrapping: For each trained phrase that wraps actions, those that it `wraps` and those it `spares`.
        rules: The whole rule of each of those phrases.
        actions: The common ones, in a bundle that has no processor to list them.
    """

    followers: dict[str, set[str]] = field(default_factory=dict)
    wrapping: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    actions: list[str] = field(default_factory=list)
    rules: list[BaseRule] = field(default_factory=list)

    @classmethod
    def load(cls, files: SavedFiles) -> "Usage":
        if files.find(FILE) is None:
            return cls()
        stored = files.read(FILE)
        wrapping = stored["wrapping"]
        if not all(is_symbols(sets[name]) for sets in wrapping.values() for name in ("wraps", "spares")):
            raise InputError(f"damaged: {FILE} does not list actions")
        followers = {word: set(after) for word, after in stored["followers"].items()}
        rules = list(map(BaseRule.from_dict, stored.get("rules", [])))
        return cls(followers, wrapping, stored.get("actions", []), rules)

    def save(self, folder: Path) -> None:
        followers = {word: sorted(after) for word, after in sorted(self.followers.items())}
        stored = {"wrapping": self.wrapping, "followers": followers}
        more = {"actions": self.actions, "rules": [rule.to_dict() for rule in self.rules]}
        content = json.dumps(stored | {name: more[name] for name in more if more[name]}, ensure_ascii=False)
        (folder / FILE).write_text(content + "\n", encoding="utf-8")

    @property
    def classes(self) -> list[frozenset[str]]:
        """Sets of actions that trained words treat alike: first the wrapped ones, then the spared."""
        sets = (frozenset(sets[name]) for name in ("wraps", "spares") for sets in self.wrapping.values())
        return [found for found in dict.fromkeys(sets) if found]

    def optional_phrase(self, instructions: Sequence[str], core: str) -> str | None:
        """The shortest phrase around `core` that all these instructions have and could do without.

        They could if the words on either side of it were neighbours in training. So a known word that never
        stands alone, and only opens a phrase, is taken as part of the new one.
        """
        before, _, after = (part.split() for part in f" {instructions[0]} ".partition(f" {core} "))
        reaches = [
            (left, right)
            for left in range(min(len(before), MOST_BORROWED) + 1)
            for right in range(min(len(after), MOST_BORROWED) + 1)
        ]
        for left, right in sorted(reaches, key=sum):
            opening, ending = before[len(before) - left :], after[:right]
            if any(map(self._stands_alone, [*opening, *ending])):
                continue
            phrase = " ".join([*opening, core, *ending])
            if all(has_phrase(instruction, phrase) for instruction in instructions):
                closing = sum(self.closes_up(instruction, phrase) for instruction in instructions)
                if 2 * closing >= len(instructions):  # training cannot have had every pair that makes sense
                    return phrase
        return None

    def fillers(self, instructions: Sequence[str], phrase: str) -> list[str]:
        """Known wordings of one or two words for the place of `phrase`. The best fitting come first.

        One word may fit only on one side, since training may have held out its pairing with the other.
        """
        fit: Counter[str] = Counter()
        for instruction in instructions:
            before, _, after = (part.split() for part in f" {instruction} ".partition(f" {phrase} "))
            left, right = [EDGE, *before][-1], [*after, EDGE][0]
            opening = self.followers.get(left, set()) - {EDGE}
            closing = {word for word, after in self.followers.items() if right in after} - {EDGE}
            fit.update([*opening, *closing, *opening & closing])
            fit.update(2 * [f"{a} {b}" for a in opening for b in self.followers.get(a, set()) & closing])
        ranked = sorted(fit, key=lambda words: (-fit[words], words))
        return [words for words in ranked if not has_phrase(words, phrase)][:MOST_STAND_INS]

    def says_nothing(self, word: str) -> bool:
        """Whether training never had another word in its place, as with an only article."""
        places = [after for after in self.followers.values() if word in after]
        return bool(places) and all(len(after) == 1 for after in places)

    def _stands_alone(self, word: str) -> bool:
        """Whether training had its neighbours without it too, as with an adjective."""
        own = self.followers.get(word, set()) - {word}
        return any(word in after and own & after for after in self.followers.values())

    def closes_up(self, instruction: str, phrase: str) -> bool:
        before, _, after = (part.split() for part in f" {instruction} ".partition(f" {phrase} "))
        return [*after, EDGE][0] in self.followers.get([EDGE, *before][-1], ())
