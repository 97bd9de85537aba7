"""From examples to rules: find the new phrase, answer without it, and induce the rewrite between the two.

A bundle keeps a note of how training used its words, so that it can be taught without its data.
"""

import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from .hub import SavedFiles
from .records import MAX_ACTIONS, InputError, Record, clean_instruction, fold, located
from .rules import (
    MOST_ADDED,
    Actions,
    Fit,
    Pair,
    Rule,
    disagreements,
    explain,
    has_phrase,
    is_symbols,
    listed,
    ranked_rules,
    take_phrases,
    without_phrase,
)

FILE = "usage.json"
EDGE = ""  # stands for the start and the end of an instruction
MOST_BORROWED = 2  # known words on each side that a new phrase may include

_WORD_BREAK = re.compile(r"[\s_-]+")


@dataclass
class Usage:
    """Empty for a bundle that was put together without its data.

    Attributes:
        followers: For each word, those that came right after it.
        wrapping: For each trained phrase that wraps actions, those that it `wraps` and those it `spares`.
    """

    followers: dict[str, set[str]] = field(default_factory=dict)
    wrapping: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def load(cls, files: SavedFiles) -> "Usage":
        if files.find(FILE) is None:
            return cls()
        stored = files.read(FILE)
        wrapping = stored["wrapping"]
        if not all(is_symbols(sets[name]) for sets in wrapping.values() for name in ("wraps", "spares")):
            raise InputError(f"damaged: {FILE} does not list actions")
        return cls({word: set(after) for word, after in stored["followers"].items()}, wrapping)

    def save(self, folder: Path) -> None:
        followers = {word: sorted(after) for word, after in sorted(self.followers.items())}
        content = json.dumps({"wrapping": self.wrapping, "followers": followers}, ensure_ascii=False)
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
                closing = sum(self._closes_up(instruction, phrase) for instruction in instructions)
                if 2 * closing >= len(instructions):  # training cannot have had every pair that makes sense
                    return phrase
        return None

    def says_nothing(self, word: str) -> bool:
        """Whether training never had another word in its place, as with an only article."""
        places = [after for after in self.followers.values() if word in after]
        return bool(places) and all(len(after) == 1 for after in places)

    def _stands_alone(self, word: str) -> bool:
        """Whether training had its neighbours without it too, as with an adjective."""
        own = self.followers.get(word, set()) - {word}
        return any(word in after and own & after for after in self.followers.values())

    def _closes_up(self, instruction: str, phrase: str) -> bool:
        before, _, after = (part.split() for part in f" {instruction} ".partition(f" {phrase} "))
        return [*after, EDGE][0] in self.followers.get([EDGE, *before][-1], ())


def span_of(instruction: str, words: Collection[str]) -> str:
    """An instruction from the first of these words to the last. Empty if it has none."""
    split = instruction.split(" ")
    places = [place for place, word in enumerate(split) if word in words]
    return " ".join(split[places[0] : places[-1] + 1]) if places else ""


MOST_RIVALS_SHOWN = 3
MOST_ACTIONS_SHOWN = 40


class Example(NamedTuple):
    place: str  # for errors
    instruction: str  # clean
    actions: Actions
    record: Record
    as_written: bool = False  # no action is another spelling of a known one


class Rival(NamedTuple):
    rule: Rule
    decided_by: Actions  # an answer without the phrase, which this rule and the taken one rewrite differently


@dataclass(frozen=True)
class Lesson:
    """What was learned of one phrase. Printing it gives the rule in plain words, and what is still open.

    Attributes:
        rivals: Other rules that explain every example and disagree with `rule` elsewhere, likeliest first.
        like: A trained phrase whose set of actions `rule` took over.
    """

    rule: Rule
    examples: int
    rivals: tuple[Rival, ...] = ()
    like: str | None = None

    def __str__(self) -> str:
        phrase, plural = self.rule.phrase, "s" * (self.examples > 1)
        lines = [f"{phrase!r}, from {self.examples} example{plural}: {self.rule.in_words()}."]
        if self.rivals:
            why = (
                f"training's {self.like!r} treats these actions alike" if self.like else "it is the simplest"
            )
            lines.append(f"  This rule was taken because {why}. Others fit too:")
        for rival, answer in self.rivals[:MOST_RIVALS_SHOWN]:
            lines.append(f"  - {rival.in_words()}.")
            lines.append(
                f"    To decide, add an example whose answer without {phrase!r} has {listed(answer)}."
            )
        if len(self.rivals) > MOST_RIVALS_SHOWN:
            lines.append(f"  - and {len(self.rivals) - MOST_RIVALS_SHOWN} more.")
        return "\n".join(lines)


def read_example(place: str, record: object) -> Example:
    """Its actions may include symbols that training never had: only a rule will ever write them."""
    with located(place):
        if not isinstance(record, Mapping):
            raise InputError(f"an example needs an instruction and actions, not {reprlib.repr(record)}")
        instruction, actions = clean_instruction(record.get("instruction")), record.get("actions")
        if actions is None:
            raise InputError("the actions are missing")
        if not is_symbols(actions):
            raise InputError(f"the actions must be a list of text, not {reprlib.repr(actions)}")
        if len(actions) > MAX_ACTIONS:
            raise InputError(f"there are {len(actions)} actions; the limit is {MAX_ACTIONS}")
        return Example(place, instruction, tuple(actions), dict(record))


def learn_rules(
    bundle: Any, examples: Sequence[Example], phrase: str | None
) -> tuple[list[Rule], list[Lesson]]:
    """The rules that a `DemoGenModel` should have after these examples, and what each phrase taught it."""
    if not examples:
        raise InputError("there are no examples")
    with located("the phrase to teach"):
        phrase = None if phrase is None else clean_instruction(phrase)
    rules, lessons, processor = bundle.rules, [], bundle.processor
    known = {*processor.symbols, *(action for rule in rules for action in (*rule.prefix, *rule.suffix))}
    examples = [example if example.as_written else _respelt(example, known) for example in examples]
    for new, group in by_phrase(examples, set(processor.words), rules, bundle.usage, phrase).items():
        rules = [rule for rule in rules if rule.phrase != new]
        answer = partial(_plain_answers, bundle.with_rules(rules))
        lessons.append(learn(new, group, answer, bundle.usage, processor.symbols))
        rules.append(lessons[-1].rule)
    return rules, lessons


def _respelt(example: Example, known: Collection[str]) -> Example:
    """With each known action in the bundle's own spelling. Any other would be taught as a new action."""
    actions = _in_known_spelling(example.actions, known)
    for new in (action for action in actions if action not in known):
        parts = _in_known_spelling(_WORD_BREAK.split(new), known)
        alike = [action for action in sorted(known) if _letters(action) == _letters(new) != ""]
        if meant := alike or (parts if all(part in known for part in parts) else []):
            raise InputError(
                f"{example.place}: the model has no action {new!r}, but it has {listed(meant)}; "
                "write that, or give --keep-action-case if the action is new"
            )
    return example._replace(actions=tuple(actions))


def _in_known_spelling(written: Sequence[str], known: Collection[str]) -> list[str]:
    """Mend the letter case, and rejoin an action of several words that was divided at its spaces."""
    spellings = defaultdict(list)
    for action in known:
        spellings[fold(action)].append(action)
    most_words = max((action.count(" ") + 1 for action in spellings), default=1)
    actions, start = [], 0
    while start < len(written):
        action, length = written[start], 1
        for count in range(1, min(most_words, len(written) - start) + 1):
            run = written[start : start + count]
            found = spellings.get(fold(" ".join(run)), [])
            if len(found) == 1 and (count == 1 or not all(fold(part) in spellings for part in run)):
                action, length = found[0], count
        actions.append(action)
        start += length
    return actions


def _letters(action: str) -> str:
    return _WORD_BREAK.sub("", fold(action))


def _plain_answers(bundle: Any, queries: Sequence[tuple[str, Record]]) -> list[list[str]]:
    parsed = []
    for place, query in queries:
        with located(place):
            parsed.append(bundle.parse(query))
    if bundle.needs_given_supports:
        found = bundle.draft_parsed(parsed)
    else:
        found = bundle.predict_parsed(parsed, list_supports=False)
    for (place, query), record in zip(queries, found, strict=True):
        if not record["finished"]:
            raise InputError(f"{place}: the model's answer to {query['instruction']!r} does not end")
    return [record["actions"] for record in found]


def by_phrase(
    examples: Iterable[Example],
    known: Collection[str],
    rules: Sequence[Rule],
    usage: Usage,
    given: str | None,
) -> dict[str, list[Example]]:
    """The examples of each phrase to teach: the `given` one, their unknown words, or one taught before."""
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        with located(example.place):
            groups[_core(example.instruction, known, rules, usage, given)].append(example)
    phrases: dict[str, list[Example]] = defaultdict(list)
    for core, group in groups.items():
        if given is None and core not in [rule.phrase for rule in rules]:
            # Training knows nothing of the neighbours of a taught phrase.
            others = [rule for rule in rules if not has_phrase(core, rule.phrase)]
            instructions = [take_phrases(example.instruction, others)[0] for example in group]
            core = usage.optional_phrase(instructions, core) or core
        phrases[core] += group
    return phrases


def _core(
    instruction: str, known: Collection[str], rules: Sequence[Rule], usage: Usage, given: str | None
) -> str:
    if given is not None:
        if not has_phrase(instruction, given):
            raise InputError(f"{instruction!r} does not have the phrase {given!r}")
        return given
    rest, taught = take_phrases(instruction, rules)
    unknown = dict.fromkeys(word for word in rest.split() if word not in known)
    if core := span_of(instruction, unknown):
        # A query is answered without the phrase, so whatever a known word in it meant would be lost.
        if between := [word for word in core.split() if word not in unknown and not usage.says_nothing(word)]:
            raise InputError(
                f"{instruction!r} has the new words {listed(unknown)}, with the known {listed(between)} "
                "between them; keep one new phrase and use known words for the rest, or give "
                f"--phrase {core!r} if all of that is one phrase"
            )
        return core
    if len(taught) > 1:
        raise InputError(f"{instruction!r} has several taught phrases; name the one to teach with --phrase")
    if not taught:
        raise InputError(f"{instruction!r} has no new word; to teach a known one, name it with --phrase")
    return taught[0].phrase


def learn(
    phrase: str,
    examples: Sequence[Example],
    answer: Callable[[list[tuple[str, Record]]], list[list[str]]],
    usage: Usage,
    symbols: Collection[str],
) -> Lesson:
    """`answer` solves queries, each given with its place. `symbols` are the actions that training had."""
    queries = []
    for example in examples:
        if not (rest := without_phrase(example.instruction, phrase)):
            raise InputError(f"{example.place}: without {phrase!r}, nothing is left of the instruction")
        queries.append((example.place, example.record | {"instruction": rest}))
    pairs = [
        Pair(tuple(plain), shown.actions) for plain, shown in zip(answer(queries), examples, strict=True)
    ]
    if not (fits := explain(pairs)):
        raise InputError(_refusal(phrase, examples, pairs))
    return lesson_from(phrase, fits, pairs, usage, symbols)


def lesson_from(
    phrase: str, fits: Sequence[Fit], pairs: Sequence[Pair], usage: Usage, symbols: Collection[str]
) -> Lesson:
    # The classes leave out the actions that only a wrapping word adds, which no plain answer has.
    actions = {*symbols} if not usage.classes else set().union(*usage.classes)
    actions = actions.union(*(fit.wrapped | fit.spared for fit in fits))
    taken, *others = ranked_rules(phrase, fits, usage.classes, actions)
    rivals: list[Rival] = []
    seen = {part for pair in pairs for part in (*zip(pair.plain), *pairwise(pair.plain))}
    for rule in others:
        is_new = all(any(disagreements(rival.rule, rule, actions)) for rival in rivals)
        if is_new and (first := next(disagreements(taken, rule, actions), None)):
            # Advice to add what an example already has would not be understood.
            unseen = (answer for answer in disagreements(taken, rule, actions) if answer not in seen)
            rivals.append(Rival(rule, next(unseen, first)))
    like = [known for known, sets in usage.wrapping.items() if sorted(taken.wraps) in sets.values()]
    return Lesson(taken, len(pairs), tuple(rivals), next(iter(like), None))


def _refusal(phrase: str, examples: Sequence[Example], pairs: Sequence[Pair]) -> str:
    if not any(pair.is_changed for pair in pairs):
        return (
            f"{examples[0].place}: {phrase!r} changes nothing in any of its examples; "
            "give one whose actions differ from those without it"
        )
    # The first example that no rule explains alone, or else the first that contradicts those before it.
    alone = next((n for n, pair in enumerate(pairs) if pair.is_changed and not explain([pair])), None)
    first = next(n for n, pair in enumerate(pairs) if pair.is_changed)
    clashes = (n for n in range(first, len(pairs)) if not explain(pairs[: n + 1]))
    number = next(clashes) if alone is None else alone
    plain, shown = (
        listed(actions[:MOST_ACTIONS_SHOWN]) + "..." * (len(actions) > MOST_ACTIONS_SHOWN)
        for actions in pairs[number]
    )
    return (
        f"{examples[number].place}: no rule for {phrase!r} explains this example"
        f"{' together with the earlier ones' * (alone is None)}. Without {phrase!r} the model answers "
        f"{plain}, and the example has {shown}. A rule can only add the same few actions, at most "
        f"{MOST_ADDED}, around every action of some kinds"
    )
