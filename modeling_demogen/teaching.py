"""From examples to rules: find the new phrase, try known words in its place, and explain what still differs.

An example is one corner of an analogy: the new phrase is to its actions as known words are to their answer.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from .candidates import surprises
from .lessons import Lesson, Rival
from .records import InputError, Record, as_known, clean_instruction, fold, located
from .rules import (
    MOST_ADDED,
    Actions,
    BaseRule,
    Fit,
    Pair,
    Rule,
    Swap,
    Synonym,
    added_actions,
    disagreements,
    explain,
    find_swaps,
    find_weaves,
    has_phrase,
    listed,
    ranked_rules,
    spelt_as,
    take_phrases,
    without_phrase,
)
from .taught_examples import Example, respelt
from .usage import Usage
from .vote import ILL_FORMED, UNLIKE_TRAINING


def span_of(instruction: str, words: Collection[str]) -> str:
    """An instruction from the first of these words to the last. Empty if it has none."""
    split = instruction.split(" ")
    places = [place for place, word in enumerate(split) if word in words]
    return " ".join(split[places[0] : places[-1] + 1]) if places else ""


MOST_ACTIONS_SHOWN = 40
ENOUGH_OTHERS, ENOUGH_CHANGED = 4, 2  # examples, and those that the phrase changes, to outweigh one


def learn_rules(
    bundle: Any, examples: Sequence[Example], phrase: str | None
) -> tuple[list[BaseRule], list[Lesson]]:
    """The rules that a `DemoGenModel` should have after these examples, and what each phrase taught it."""
    if not examples:
        raise InputError("there are no examples")
    with located("the phrase to teach"):
        phrase = None if phrase is None else clean_instruction(phrase)
    rules, lessons = bundle.rules, []
    known = {*bundle.symbols, *(action for rule in rules for action in added_actions(rule))}
    examples = [example if example.as_written else respelt(example, known) for example in examples]
    if bundle.solver.words is not None:  # as its queries are read: "circle!" is no new word
        words = {*bundle.words, *(word for rule in rules for word in rule.phrase.split(" "))}
        examples = [one._replace(instruction=as_known(one.record["instruction"], words)) for one in examples]
        phrase = phrase and as_known(phrase, words)
    words = set(bundle.words)
    if bundle.solver.words is None:  # a word that is copied into its answer needs no teaching
        for one in examples:
            answer = set(re.findall(r"\w+", fold(" ".join(one.actions))))
            words |= {word for word in one.instruction.split() if answer.issuperset(re.findall(r"\w+", word))}
    for core, optional, group in by_phrase(examples, words, rules, bundle.usage, phrase):
        rules = [rule for rule in rules if rule.phrase not in (core, optional)]
        lessons.append(learn(bundle.with_rules(rules), core, optional, group))
        rules += [lessons[-1].rule, *lessons[-1].spares]
    return rules, lessons


def by_phrase(
    examples: Iterable[Example],
    known: Collection[str],
    rules: Sequence[BaseRule],
    usage: Usage,
    given: str | None,
) -> list[tuple[str, str, list[Example]]]:
    """Each phrase to teach: the `given` one, some unknown words, or one taught before.

    With it come the phrase around it that its instructions could do without, and its examples.
    """
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        with located(example.place):
            groups[_core(example.instruction, known, rules, usage, given)].append(example)
    phrases: dict[str, tuple[str, str, list[Example]]] = {}
    for core, group in groups.items():
        optional = core
        if given is None and core not in [rule.phrase for rule in rules]:
            optional = usage.optional_phrase(_in_trained_words(group, core, rules), core) or core
        phrases.setdefault(optional, (core, optional, []))[2].extend(group)
    return list(phrases.values())


def _in_trained_words(examples: Sequence[Example], phrase: str, rules: Sequence[BaseRule]) -> list[str]:
    """All but `phrase`. Training knows nothing of the neighbours of a taught phrase."""
    others = [rule for rule in rules if not has_phrase(phrase, rule.phrase)]
    return [take_phrases(example.instruction, others)[0] for example in examples]


def _core(
    instruction: str, known: Collection[str], rules: Sequence[BaseRule], usage: Usage, given: str | None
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


def learn(bundle: Any, core: str, optional: str, examples: Sequence[Example]) -> Lesson:
    """The simplest explanation: a synonym, or else a swap, or else a rewrite of the answer without a word.

    A trained phrase that only wraps actions is no simpler than its rule, so it comes after a clear one.
    """
    usage: Usage = bundle.usage
    instructions = _in_trained_words(examples, core, bundle.rules)
    everyone = _without(bundle, optional, examples)
    fits, pairs, doubted = _explained(optional, everyone, examples)
    wrapping = [lesson_from(optional, fits, pairs, usage, bundle.symbols)] if fits else []
    rewriting = wrapping or [Lesson(weave, len(pairs)) for weave in find_weaves(optional, pairs)]

    # Only the models read a stand-in, and they know nothing of what was taught.
    taught = bundle.rules
    wordings = [words for words in usage.fillers(instructions, core) if not take_phrases(words, taught)[1]]
    standing = _standing_in(bundle, core, examples, wordings, everyone)
    if any(usage.closes_up(instruction, optional) for instruction in instructions) and rewriting:
        is_open = len({(fit.prefix, fit.suffix, fit.early) for fit in fits}) > 1
        standing = [
            rule
            for rule in standing
            if (isinstance(rule, Synonym) and is_open)
            or not any(has_phrase(wrapper, rule.stand_in) for wrapper in usage.wrapping)
            if isinstance(rule, Synonym) or rule.stand_in.count(" ") <= core.count(" ")
        ]
    if not (standing or rewriting):
        raise InputError(_refusal(optional, examples, pairs))
    if not standing:
        return replace(rewriting[0], set_aside=doubted)

    taken = standing[0]
    # A longer wording of the same words adds nothing, as "small green" does not to "green".
    alike = [rule for rule in standing[1:] if type(rule) is type(taken)]
    alike = [rule for rule in alike if not any(_extends(rule, other) for other in (taken, *alike))]
    spares = [
        rule for rule in alike if isinstance(rule, Swap) and added_actions(rule) == added_actions(taken)
    ]
    # With no state, nothing tells apart two words that each give one action.
    has_state = any(one.record.get(name) for one in examples for name in ("state", "image"))
    rivals = [rule for rule in alike if has_state or rule not in spares]
    rivals += [lesson.rule for lesson in rewriting if isinstance(taken, Synonym)]
    return Lesson(taken, len(examples), tuple(map(Rival, rivals)), spares=tuple(spares))


def _explained(
    phrase: str, pairs: Sequence[Pair], examples: Sequence[Example]
) -> tuple[list[Fit], Sequence[Pair], str | None]:
    """The wrapping fits, the pairs that they or a weave explain, and the place of the one that is left out.

    The model's plain answer is sometimes wrong, so one example in several must not stop the others.
    """
    for aside in (None, *range(len(pairs) if len(pairs) > ENOUGH_OTHERS else 0)):
        kept = [pair for number, pair in enumerate(pairs) if number != aside]
        if aside is not None and sum(pair.is_changed for pair in kept) < ENOUGH_CHANGED:
            continue
        if (fits := explain(kept)) or find_weaves(phrase, kept):
            return fits, kept, None if aside is None else examples[aside].place
    return [], pairs, None


def _extends(rule: BaseRule, other: BaseRule) -> bool:
    return rule.stand_in != other.stand_in and has_phrase(rule.stand_in, other.stand_in)


def _answers(bundle: Any, queries: Sequence[tuple[Example, str]]) -> list[Record]:
    """For each example, with another instruction."""
    parsed = []
    for example, instruction in queries:
        with located(example.place):
            parsed.append(
                bundle.parse(
                    example.record | {"instruction": spelt_as(instruction, example.record["instruction"])}
                )
            )
    answering = bundle.answering()
    return [answering.record(each, refuses=False) for each in answering.worked_out(answering.drafted(parsed))]


def _without(bundle: Any, phrase: str, examples: Sequence[Example]) -> list[Pair]:
    """Each example beside its answer without the phrase. None if the phrase is a whole instruction."""
    queries = [(example, without_phrase(example.instruction, phrase)) for example in examples]
    if not all(rest for _, rest in queries):
        return []
    found = _answers(bundle, queries)
    if not all(record["finished"] for record in found):
        return []
    return [Pair(tuple(own["actions"]), shown.actions) for own, shown in zip(found, examples, strict=True)]


def _standing_in(
    bundle: Any, phrase: str, examples: Sequence[Example], wordings: Sequence[str], without: Sequence[Pair]
) -> list[BaseRule]:
    """The synonyms and swaps that explain all the examples, simplest and then likeliest first."""
    groundings = (getattr(owner, "grounding", None) for owner in (bundle, *bundle.parts.values()))
    naming = {word for grounding in groundings if grounding for word in grounding.naming_words}
    tried: dict[str, list[Pair]] = {words: [] for words in wordings}
    own: dict[str, set[str]] = defaultdict(set)  # actions of a wording's answer that another's lacks
    rules: dict[str, list[BaseRule]] = {}
    for example in examples:
        queries = [(example, without_phrase(example.instruction, phrase, words)) for words in tried]
        answers = _sound(dict(zip(tried, _answers(bundle, queries), strict=True)))
        tried = {words: [*tried[words], Pair(answer, example.actions)] for words, answer in answers.items()}
        for words, answer in answers.items():
            # A word that picks an entity has no action of its own, whatever the way there takes.
            if naming.isdisjoint(words.split(" ")):
                own[words].update(action for other in answers.values() for action in {*answer} - {*other})
        rules = {
            words: [*find_swaps(phrase, words, pairs, own[words])]
            if any(pair.is_changed for pair in pairs)
            else [Synonym(phrase, stand_in=words)]
            for words, pairs in tried.items()
        }
        tried = {words: pairs for words, pairs in tried.items() if rules[words]}
    # Words that changed nothing are no evidence of a meaning, unless the state bears them out.
    shown = [words for words in tried if tried[words] != without or naming.issuperset(words.split(" "))]
    surprise = dict(zip(shown, _surprises(bundle, phrase, examples, shown), strict=True))
    return sorted(
        (rule for words in shown for rule in rules[words]),
        key=lambda rule: (len(added_actions(rule)), rule.stand_in.count(" "), surprise[rule.stand_in]),
    )


def _sound(answers: Mapping[str, Record]) -> dict[str, Actions]:
    """Those that end, and have no warning but those about the state that all have."""
    warnings = {words: set(record.get("warnings", ())) for words, record in answers.items()}
    shared = set.intersection(*warnings.values()) if len(warnings) > 1 else set()
    shared -= {UNLIKE_TRAINING, ILL_FORMED}
    return {
        words: tuple(record["actions"])
        for words, record in answers.items()
        if record["finished"] and warnings[words] <= shared
    }


def _surprises(bundle: Any, phrase: str, examples: Sequence[Example], wordings: Sequence[str]) -> list[float]:
    """How unlikely the generator finds each wording in the examples' states."""
    if bundle.generator is None or len(wordings) < 2:
        return [0.0] * len(wordings)
    episodes = [
        [
            bundle.processor.encode_query(
                bundle.parse(
                    one.record | {"instruction": without_phrase(one.instruction, phrase, words)}
                ).query,
                any_grid=True,
            )
            for words in wordings
        ]
        for one in examples
    ]
    instructions = [[tuple(episode.words.tolist()) for episode in each] for each in episodes]
    return np.sum(surprises(bundle.generator, [each[0] for each in episodes], instructions), 0).tolist()


def lesson_from(
    phrase: str, fits: Sequence[Fit], pairs: Sequence[Pair], usage: Usage, symbols: Collection[str]
) -> Lesson:
    # The classes leave out the actions that only a wrapping word adds, which no plain answer has.
    actions = {*symbols} if not usage.classes else set().union(*usage.classes)
    actions = actions.union(*(fit.wrapped | fit.spared for fit in fits))
    taken, *others = ranked_rules(phrase, fits, usage.classes, actions)
    rivals: dict[Rule, Actions] = {}
    seen = {part for pair in pairs for part in (*zip(pair.plain), *pairwise(pair.plain))}
    for rule in others:
        is_new = all(any(disagreements(rival, rule, actions)) for rival in rivals)
        if is_new and (first := next(disagreements(taken, rule, actions), None)):
            # Advice to add what an example already has would not be understood.
            unseen = (answer for answer in disagreements(taken, rule, actions) if answer not in seen)
            rivals[rule] = next(unseen, first)
    like = [known for known, sets in usage.wrapping.items() if sorted(taken.wraps) in sets.values()]
    return Lesson(taken, len(pairs), tuple(starmap(Rival, rivals.items())), next(iter(like), None))


def _refusal(phrase: str, examples: Sequence[Example], pairs: Sequence[Pair]) -> str:
    if not pairs:
        return (
            f"{examples[0].place}: no known words in place of {phrase!r} explain its examples, and without "
            "it nothing is left that the model can answer"
        )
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
        f"{plain}, and the example has {shown}. A phrase can stand for known words, replace one "
        f"of their actions, add at most {MOST_ADDED} actions around others, or interleave two runs"
    )
