"""Taught rules, and their induction.

A query with a taught phrase is answered with known words in its place, or with none, and the rule then
rewrites that answer. Induction finds the rules that turn such an answer into an example's actions.
"""

import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise, product
from typing import Any, ClassVar, NamedTuple

from .records import InputError, clean_instruction

Actions = tuple[str, ...]
Finish = Callable[[list[str]], list[str]]  # from the start of an answer to all of it

PRIOR = "a word may wrap actions; the rule family was chosen with Split G in view"


@dataclass(frozen=True)
class BaseRule:
    """With `phrase` in an instruction, `stand_in` takes its place, and `apply` rewrites the answer."""

    phrase: str
    stand_in: str = field(default="", kw_only=True)

    kind: ClassVar[str]
    prior: ClassVar[str]

    def apply(self, actions: Iterable[str]) -> list[str]:
        raise NotImplementedError

    def in_words(self) -> str:
        raise NotImplementedError

    @staticmethod
    def from_dict(stored: Any) -> "BaseRule":
        match stored:
            case {"kind": "synonym", "phrase": phrase, "stand_in": str(words)}:
                return Synonym(clean_instruction(phrase), stand_in=clean_instruction(words))
            case {"kind": "swap", "phrase": phrase, "stand_in": str(words), "old": str(old), "new": new}:
                if is_symbols(new):
                    return Swap(clean_instruction(phrase), old, tuple(new), stand_in=clean_instruction(words))
            case {"kind": "weave", "phrase": phrase, "step": str(step), "links": [str(there), str(back)]}:
                return Weave(clean_instruction(phrase), step, (there, back))
            case {"wraps": wraps, "prefix": prefix, "suffix": suffix, "early": bool(early)}:
                if all(map(is_symbols, (wraps, prefix, suffix))):
                    phrase = clean_instruction(stored.get("phrase"))
                    return Rule(phrase, tuple(wraps), tuple(prefix), tuple(suffix), early)
        raise InputError(f"damaged: {reprlib.repr(stored)} is not a rule")

    def to_dict(self) -> dict[str, Any]:
        stored = {name: list(value) if type(value) is tuple else value for name, value in vars(self).items()}
        return {"kind": self.kind, **stored}

    def describe(self) -> dict[str, str]:
        """How predictions and results name this rule."""
        return {"phrase": self.phrase, "rule": self.in_words(), "prior": self.prior}


@dataclass(frozen=True)
class Rule(BaseRule):
    """Each action in `wraps` gets a prefix and a suffix.

    Attributes:
        early: The prefix also precedes the unwrapped actions that lead up to the wrapped one.
    """

    wraps: Actions
    prefix: Actions
    suffix: Actions
    early: bool = False

    kind, prior = "wrap", PRIOR

    def to_dict(self) -> dict[str, Any]:
        """As release 0.1 stored it, so that this kind alone needs no newer format."""
        return {name: value for name, value in super().to_dict().items() if name not in ("kind", "stand_in")}

    def describe(self) -> dict[str, str]:
        return {"phrase": self.phrase, "rule": self.in_words()}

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


@dataclass(frozen=True)
class Synonym(BaseRule):
    kind, prior = "synonym", "a word may mean the same as known words"

    def apply(self, actions: Iterable[str]) -> list[str]:
        return list(actions)

    def in_words(self) -> str:
        return f"read it as {self.stand_in!r}"


@dataclass(frozen=True)
class Swap(BaseRule):
    """The phrase does what its stand-in does, with `new` in place of each `old`."""

    old: str
    new: Actions

    kind, prior = "swap", "a word may act as known words do, with actions of its own for one of theirs"

    def apply(self, actions: Iterable[str]) -> list[str]:
        return [each for action in actions for each in (self.new if action == self.old else (action,))]

    def in_words(self) -> str:
        return f"read it as {self.stand_in!r}, and replace each {self.old!r} by {listed(self.new)}"


@dataclass(frozen=True)
class Weave(BaseRule):
    """Two runs of `step` with one action between them take turns, a step at a time.

    Attributes:
        links: The action between the runs, and the one that leads back. Either may come first.
    """

    step: str
    links: Actions

    kind, prior = "weave", "a word may interleave two runs; the rule was chosen with gSCAN's adverbs in view"

    def apply(self, actions: Iterable[str], finish: Finish | None = None) -> list[str]:
        """If the first run now ends last, what follows may differ, so `finish` writes it again."""
        actions = list(actions)
        legs = _legs(actions, self.step)
        if legs is None or legs.link not in self.links:
            return actions
        links = legs.link, self.links[1 - self.links.index(legs.link)]
        pairs = min(legs.first, legs.second)
        order = [0, 1] * pairs + [0] * (legs.first - pairs) + [1] * (legs.second - pairs)
        woven = [*legs.before, self.step]
        for last, leg in pairwise(order):
            woven += [*[links[last]] * (leg != last), self.step]
        return finish(woven) if finish and order[-1] == 0 else [*woven, *legs.after]

    def in_words(self) -> str:
        there, back = self.links
        return f"two runs of {self.step!r} take turns, with {there!r} and {back!r} between their steps"


class Legs(NamedTuple):
    before: Actions
    first: int
    link: str
    second: int
    after: Actions


def _legs(actions: Sequence[str], step: str) -> Legs | None:
    """The parts of an answer that has exactly two runs of `step`, with one action between them."""
    parts = [tuple(part) for _, part in groupby(actions, step.__eq__)]
    before = parts.pop(0) if parts and parts[0][0] != step else ()
    if len(parts) not in (3, 4) or len(parts[1]) > 1:
        return None
    return Legs(before, len(parts[0]), parts[1][0], len(parts[2]), parts[3] if parts[3:] else ())


def rewritten(actions: list[str], rules: Sequence[BaseRule], finish: Finish | None = None) -> list[str]:
    """Apply rules in their order, but weaves first, since only a plain answer has two unbroken runs."""
    heirs: list[tuple[str, str]] = []  # an action that replaced another is wrapped as that one would be
    for rule in sorted(rules, key=lambda rule: not isinstance(rule, Weave)):
        if isinstance(rule, Rule):
            rule = replace(rule, wraps=(*rule.wraps, *(new for old, new in heirs if old in rule.wraps)))
        elif isinstance(rule, Swap) and len(rule.new) == 1:
            heirs.append((rule.old, rule.new[0]))
        actions = rule.apply(actions, finish) if isinstance(rule, Weave) else rule.apply(actions)
    return actions


def priors_of(described: Iterable[Mapping[str, str]]) -> str:
    """Of rules as `describe` gives them."""
    return "; ".join(dict.fromkeys(rule.get("prior", PRIOR) for rule in described))


def added_actions(rule: BaseRule) -> Actions:
    match rule:
        case Rule():
            return rule.prefix + rule.suffix
        case Swap():
            return rule.new
        case Weave():
            return rule.links
    return ()


def is_symbols(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(symbol, str) and symbol for symbol in value)


def listed(actions: Iterable[str]) -> str:
    return f"[{', '.join(map(repr, actions))}]"


def has_phrase(instruction: str, phrase: str) -> bool:
    return f" {phrase} " in f" {instruction} "


def without_phrase(instruction: str, phrase: str, stand_in: str = "") -> str:
    """A clean instruction, with `stand_in` for every occurrence of a phrase's whole words."""
    if stand_in:  # spaces are doubled so that neighbouring occurrences share none
        spaced = f" {instruction.replace(' ', '  ')} "
        return " ".join(spaced.replace(f" {phrase.replace(' ', '  ')} ", f" {stand_in} ").split())
    padded = f" {instruction} "
    while f" {phrase} " in padded:
        padded = padded.replace(f" {phrase} ", " ")
    return padded.strip()


def spelt_as(instruction: str, written: str) -> str:
    """A clean instruction with the capitals that its words have in `written`, so that copies keep them."""
    spellings = {word.lower(): word for word in written.rstrip(". ").split()}
    return " ".join(spellings.get(word, word) for word in instruction.split(" "))


def is_crowded(rule: BaseRule, instruction: str) -> bool:
    """Whether the instruction has a swap's stand-in already, whose own actions would be replaced too."""
    return isinstance(rule, Swap) and has_phrase(instruction, rule.stand_in)


def take_phrases(instruction: str, rules: Sequence[BaseRule]) -> tuple[str, list[BaseRule]]:
    """A clean instruction in known words, and the rules that this took, in the order taught.

    Of several rules for one phrase, the first that is not crowded is taken.
    """
    used = set()
    for phrase in sorted(dict.fromkeys(rule.phrase for rule in rules), key=lambda phrase: -len(phrase)):
        if has_phrase(instruction, phrase):  # longest first, as a phrase may contain a shorter one
            own = (rule for rule in rules if rule.phrase == phrase)
            rule = min(own, key=lambda rule: is_crowded(rule, instruction))
            instruction = without_phrase(instruction, phrase, rule.stand_in)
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


def find_swaps(phrase: str, stand_in: str, pairs: Sequence[Pair], olds: Collection[str]) -> list[Swap]:
    """Each way to explain all the pairs by replacing one of the actions `olds`."""
    plain, shown = next(pair for pair in pairs if pair.is_changed)
    swaps = []
    for old in sorted(set(plain).intersection(olds)):
        start, size = plain.index(old), 1 + (len(shown) - len(plain)) // plain.count(old)
        if 1 <= size <= MOST_ADDED:
            swaps.append(Swap(phrase, old, shown[start : start + size], stand_in=stand_in))
    return [swap for swap in swaps if all(swap.apply(pair.plain) == list(pair.shown) for pair in pairs)]


def find_weaves(phrase: str, pairs: Sequence[Pair]) -> list[Weave]:
    """Each weave that explains all the pairs, but for the endings that a model would write again."""
    first = next((pair for pair in pairs if pair.is_changed), Pair((), ()))
    weaves = [
        Weave(phrase, step, (legs.link, back))
        for step in sorted(set(first.plain))
        if (legs := _legs(first.plain, step))
        for back in first.shown[len(legs.before) + 3 :][:1]
        if back != step
    ]

    def fits(weave: Weave, plain: Actions, shown: Actions) -> bool:
        def as_shown(start: list[str]) -> list[str]:
            return [*start, *(action for action in shown[len(start) :] if action != weave.step)]

        return list(shown) in (weave.apply(plain), weave.apply(plain, as_shown))

    return [weave for weave in weaves if all(fits(weave, *pair) for pair in pairs)]


class Fit(NamedTuple):
    """A wrapping rule as far as examples fix it. An action that is in neither set has not occurred."""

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
