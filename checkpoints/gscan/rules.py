"""A taught rule, which is a phrase that wraps some of an answer's actions in others, and its induction.

Induction finds the rules that turn an answer without the phrase into the answer with it.
"""

import reprlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, NamedTuple

from .records import InputError, clean_instruction

Actions = tuple[str, ...]

PRIOR = "a word may wrap actions; the rule family was chosen with Split G in view"


@dataclass(frozen=True)
class Rule:
    """With `phrase` in an instruction, each action in `wraps` gets a prefix and a suffix.

    Attributes:
        early: The prefix also precedes the unwrapped actions that lead up to the wrapped one.
    """

    phrase: str
    wraps: Actions
    prefix: Actions
    suffix: Actions
    early: bool = False

    @classmethod
    def from_dict(cls, stored: Any) -> "Rule":
        lists = (
            [stored.get(name) for name in ("wraps", "prefix", "suffix")] if isinstance(stored, dict) else []
        )
        if not (lists and all(map(is_symbols, lists)) and isinstance(stored.get("early"), bool)):
            raise InputError(f"damaged: {reprlib.repr(stored)} is not a rule")
        wraps, prefix, suffix = (tuple(symbols or ()) for symbols in lists)
        return cls(clean_instruction(stored.get("phrase")), wraps, prefix, suffix, stored["early"])

    def to_dict(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()
        }

    def apply(self, actions: Iterable[str]) -> list[str]:
        rewritten: list[str] = []
        lead: list[str] = []
        for action in actions:
            if action in self.wraps:
                rewritten += [*self.prefix, *lead] if self.early else [*lead, *self.prefix]
                rewritten += [action, *self.suffix]
                lead = []
            else:
                lead.append(action)
        return rewritten + lead

    def in_words(self) -> str:
        *others, last = map(repr, self.wraps)
        each = f"each {', '.join(others)} or {last}" if others else f"each {last}"
        parts = []
        if self.prefix:
            lead = " and the other actions that lead up to it" * self.early
            parts.append(f"before {each}{lead}, add {listed(self.prefix)}")
        if self.suffix:
            parts.append(f"after {'it' if self.prefix else each}, add {listed(self.suffix)}")
        return "; ".join(parts)

    def describe(self) -> dict[str, str]:
        """How predictions and results name this rule."""
        return {"phrase": self.phrase, "rule": self.in_words()}


def is_symbols(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(symbol, str) and symbol for symbol in value)


def listed(actions: Iterable[str]) -> str:
    return f"[{', '.join(map(repr, actions))}]"


def has_phrase(instruction: str, phrase: str) -> bool:
    return f" {phrase} " in f" {instruction} "


def without_phrase(instruction: str, phrase: str) -> str:
    """A clean instruction, less every occurrence of a phrase's whole words."""
    padded = f" {instruction} "
    while f" {phrase} " in padded:
        padded = padded.replace(f" {phrase} ", " ")
    return padded.strip()


def take_phrases(instruction: str, rules: Sequence[Rule]) -> tuple[str, list[Rule]]:
    """What is left of a clean instruction without the rules' phrases, and those rules in the order taught."""
    used = set()
    for rule in sorted(rules, key=lambda rule: -len(rule.phrase)):  # a phrase may contain a shorter one
        if has_phrase(instruction, rule.phrase):
            instruction = without_phrase(instruction, rule.phrase)
            used.add(rule)
    return instruction, [rule for rule in rules if rule in used]


# Actions in a prefix and a suffix together. Longer ones would explain almost any single example.
MOST_ADDED = 16


class Pair(NamedTuple):
    plain: Actions  # the answer without the phrase
    shown: Actions  # the example's actions

    @property
    def is_changed(self) -> bool:
        return self.plain != self.shown


class Fit(NamedTuple):
    """A rule as far as examples fix it. An action that is in neither set has not occurred."""

    prefix: Actions
    suffix: Actions
    early: bool
    wrapped: frozenset[str] = frozenset()
    spared: frozenset[str] = frozenset()


def explain(pairs: Sequence[Pair]) -> list[Fit]:
    """Every fit of all the pairs. There is none unless some pair is changed."""
    first = next((pair for pair in pairs if pair.is_changed), None)
    fits = [] if first is None else _openings(first)
    for pair in pairs:
        fits = _narrowed(fits, pair)
    return fits


def explain_most(pairs: Sequence[Pair], starts: int = 3) -> tuple[list[Fit], list[Pair]]:
    """The fits of as many pairs as a greedy search finds, and those pairs. Some `plain` may be wrong."""
    best: tuple[list[Fit], list[Pair]] = [], []
    for start in [number for number, pair in enumerate(pairs) if pair.is_changed][:starts]:
        fits, kept = _openings(pairs[start]), []
        for pair in (*pairs[start:], *pairs[:start]):
            if narrower := _narrowed(fits, pair):
                fits = narrower
                kept.append(pair)
        if len(kept) > len(best[1]):
            best = fits, kept
    return best


def _openings(pair: Pair) -> list[Fit]:
    """Each prefix and suffix that the first wrapped action could have."""
    plain, shown = pair
    added = len(shown) - len(plain)
    sizes = [size for size in range(1, min(added, MOST_ADDED) + 1) if added % size == 0]
    fits = set()
    for place, size, early in product(map(plain.index, set(plain)), sizes, (False, True)):
        start = 0 if early else place
        for before in range(early, size + 1):  # only a prefix can be early
            end = place + before + 1
            fits.add(Fit(shown[start : start + before], shown[end : end + size - before], early))
    return list(fits)


def _narrowed(fits: Sequence[Fit], pair: Pair) -> list[Fit]:
    """Each way to extend a fit to one more pair, by choosing again and again the next action to wrap."""
    plain, shown = pair
    found = []
    pending = [(fit, 0, 0) for fit in fits]  # with how much of `plain` and of `shown` is accounted for
    while pending:
        fit, start, written = pending.pop()
        spared = fit.spared
        for place in range(start, len(plain)):
            if (action := plain[place]) in spared:
                continue
            lead = plain[start:place]
            piece = (*(fit.prefix + lead if fit.early else lead + fit.prefix), action, *fit.suffix)
            if shown[written : written + len(piece)] == piece:
                longer = fit._replace(wrapped=fit.wrapped | {action}, spared=spared)
                pending.append((longer, place + 1, written + len(piece)))
            if action in fit.wrapped:
                break
            spared |= {action}
        else:
            if plain[start:] == shown[written:]:
                found.append(fit._replace(spared=spared))
    return found


def ranked_rules(
    phrase: str, fits: Sequence[Fit], classes: Sequence[frozenset[str]], actions: Collection[str]
) -> list[Rule]:
    """The fits as whole rules, the preferred one first.

    One example rarely shows every action that a word wraps. So the first choice is a set among `classes`,
    the earlier the better; then all `actions`, where several were wrapped and none was spared; and then
    only those seen wrapped. After that the shorter rule wins, and then the one that is not early.
    """
    ranked = []
    for fit in fits:
        widest = (fit.wrapped | set(actions)) - fit.spared
        choices = [
            (preference, found)
            for preference, found in enumerate(classes)
            if fit.wrapped <= found and not fit.spared & found
        ]
        is_all = len(fit.wrapped) > 1 and not fit.spared
        choices += [(len(classes) + 1, fit.wrapped), (len(classes) + (0 if is_all else 2), widest)]
        for preference, wraps in choices:
            rule = Rule(phrase, tuple(sorted(wraps)), fit.prefix, fit.suffix, fit.early)
            order = preference, len(fit.prefix + fit.suffix), fit.early, len(fit.prefix)
            ranked.append(((*order, rule.wraps, rule.prefix, rule.suffix), rule))
    return list(dict.fromkeys(rule for _, rule in sorted(ranked, key=lambda entry: entry[0])))


def disagreements(taken: Rule, rival: Rule, actions: Collection[str]) -> Iterator[Actions]:
    """The answers of one or two actions that two rules rewrite differently. None if they always agree."""
    symbols = list(dict.fromkeys([*taken.wraps, *rival.wraps, *sorted(actions)]))
    # Rules that agree on single actions wrap the same set, and can then differ only in where a lead-up goes.
    answers = chain(product(symbols), product(symbols, taken.wraps[::-1]))
    return (answer for answer in answers if taken.apply(answer) != rival.apply(answer))
