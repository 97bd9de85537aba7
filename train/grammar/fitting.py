"""`GrammarPart`'s training: induce several grammars, and keep those that held-out rows favour."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from demogen.datasets_scripts.runtime.processes import progress, say
from demogen.train.grammar.corpus import Tokens
from demogen.train.grammar.derivations import OutOfStepsError
from demogen.train.grammar.induction import Variant, induce, settled
from demogen.train.grammar.trust import critic_of, trusted
from modeling_demogen.form import Form
from modeling_demogen.grammar import END, Grammar, Symbol
from modeling_demogen.grammar_committee import SKIP_FILLER, Committee
from modeling_demogen.held_text import RARE
from modeling_demogen.pieces import Pieces, words_of
from modeling_demogen.propose_grammar import GrammarPart
from modeling_demogen.records import Record

if TYPE_CHECKING:
    from demogen.train.workshop import Workshop

LONGEST_PHRASE, LONGEST_ANSWER = 48, 256  # of a row that is induced from, in words and in pieces
SHORT_ROWS, RANDOM_ROWS, MOST_ROWS = 300, 700, 6000
SHORT_EXAMPLES = 3  # of each word. With random ones it has `RARE` in all.
DEV_ROWS = 128
MOST_GRAMMARS = 8
ENOUGH_STEPS = 5_000_000  # no further grammar is begun after so many
# Held-out rows pass many grammars that fail beyond them, so a shorter one is sought for at least so long.
FEWEST_STEPS = 700_000

SOLVED_ERRORS, FEW_ERRORS = 0.01, 0.03
LENGTH_SLACK = 8
MOST_CONFLICTS = 0.25
PROBE_ROWS, LEAST_REUSE = 250, 0.55
LEAST_ACCURACY, ENOUGH_HELD = 0.15, 30
FILLER_SHARES = (0.7, 0.45)

_WITHOUT_FILLERS = [Variant(bare, filler_share=share) for share in FILLER_SHARES for bare in (False, True)]
VARIANTS = (
    Variant(bare=True),
    Variant(bare=True, translations=False),
    Variant(bare=False),
    Variant(bare=True, primitive=True),
    *_WITHOUT_FILLERS,
    Variant(bare=False, primitive=True),
    Variant(bare=True, primitive=True),
    Variant(bare=False, translations=False),
    *_WITHOUT_FILLERS,
)


class _Candidate(NamedTuple):
    errors: int
    length: float
    reuse: float
    grammar: Grammar


class _StepAsideError(Exception):
    pass


def fit(part: GrammarPart, workshop: "Workshop") -> None:
    dice, separator = random.Random(workshop.seed), workshop.data.separator
    rest, hard = workshop.trial
    held = [*hard, *dice.sample(workshop.dev, min(len(workshop.dev), DEV_ROWS))]
    try:
        _check_conflicts(rest)
        probe = dice.sample(rest, min(len(rest), PROBE_ROWS))
        _check_reuse(_tokens(probe, Pieces.learn(probe, separator), 0), _form(probe, separator), dice)
        chosen = _chosen(rest, workshop.seed)
        pieces, form = Pieces.learn(chosen, separator), _form(chosen, separator)
        capitals = _capitals(chosen, pieces)
        rows, checks = _inducible(_tokens(chosen, pieces, capitals)), _tokens(held, pieces, capitals)
        committee, reuse = _committee(_candidates(rows, checks, form, dice), len(checks))
        committee, accuracy = trusted(replace(committee, capitals=capitals), rows, checks, reuse)
    except _StepAsideError as error:
        part.aside = str(error)
        say(f"The grammar steps aside: {error}.")
        return
    part.committee, part.pieces, part.held_out_accuracy = committee, pieces, accuracy
    _note_rows(part, rows)
    say(f"The grammar answers {accuracy:.1%} of {len(checks)} held-out rows.")


def finish(part: GrammarPart, workshop: "Workshop") -> None:
    """Each grammar keeps its rules and learns what the held-out rows add, unless it then does worse."""
    (rest, hard), old, dice = workshop.trial, part.committee, random.Random(workshop.seed)
    new = [*hard, *workshop.spare]
    if not old.grammars or not new:
        return
    chosen = [*new, *_chosen(rest, workshop.seed)]
    rows, form = (
        _inducible(_tokens(chosen, part.pieces, old.capitals)),
        _form(chosen, workshop.data.separator),
    )
    checks = _tokens([*hard, *workshop.dev[:DEV_ROWS]], part.pieces, old.capitals)
    grammars = []
    for grammar in progress("grammar", iterable=old.grammars, unit="grammar"):
        grown = grammar
        with suppress(OutOfStepsError):
            read = _without(rows, grammar.ignored)
            induced = induce(read, form, Variant(grammar.has_bare_rules), dice, grammar.rules)
            grown = settled(induced, read, grammar.ignored)
        grammars.append(
            min(grown, grammar, key=lambda one: _errors(one, _skip_costs([*old.grammars, one]), checks))
        )
    part.committee = replace(old, grammars=grammars, skip_costs=_skip_costs(grammars))
    if old.critic.runs:
        part.committee.critic = critic_of(part.committee, rows)
    _note_rows(part, rows)


def _candidates(
    rows: list[Tokens], checks: list[Tokens], form: Form, dice: random.Random
) -> list[_Candidate]:
    """One for each variant, until the steps run out. There are fewer once the held-out rows are solved."""
    found: list[_Candidate] = []
    steps, best, can_tell = 0, len(checks), len(checks) >= ENOUGH_HELD
    for variant in progress("grammar", iterable=VARIANTS, unit="grammar"):
        ignored: frozenset[str] = frozenset()
        if variant.filler_share:
            idle = _idle_shares([one.grammar for one in found])
            ignored = frozenset(word for word in idle if word != END and idle[word] > variant.filler_share)
            if not ignored or best <= FEW_ERRORS * len(checks):
                continue
        read = _without(rows, ignored)
        try:
            induced = induce(read, form, variant, dice)
        except OutOfStepsError:
            if not found:
                raise _StepAsideError("the rows do not compress") from None
            steps += ENOUGH_STEPS // 2
        else:
            grammar = settled(induced, read, ignored)
            errors = _errors(grammar, _skip_costs([*(one.grammar for one in found), grammar]), checks)
            found.append(_Candidate(errors, induced.length, induced.reuse, grammar))
            steps, best = steps + induced.budget.spent, min(best, errors)
        if len(found) >= 2 or steps > ENOUGH_STEPS:
            if can_tell and best > (1 - LEAST_ACCURACY) * len(checks):
                raise _StepAsideError(f"it answers under {LEAST_ACCURACY:.0%} of the held-out rows")
            is_solved = can_tell and best <= SOLVED_ERRORS * len(checks)
            if steps > (FEWEST_STEPS if is_solved else ENOUGH_STEPS):
                break
    return found


def _committee(found: list[_Candidate], checks: int) -> tuple[Committee, float]:
    """The grammars that do about as well as the best, and the best one's `reuse`."""
    found = sorted(found, key=lambda one: (one.errors, bool(one.grammar.ignored), one.length))
    good = [one for one in found if one.errors <= 2 * found[0].errors + SOLVED_ERRORS * checks / 2]
    if found[0].errors <= FEW_ERRORS * checks:
        # Where all are right on the held-out rows, the shortest are the likeliest to be right beyond them.
        good = [one for one in good if one.length <= found[0].length + LENGTH_SLACK]
    kept = [one.grammar for one in good[:MOST_GRAMMARS]]
    if all(grammar.ignored for grammar in kept):  # one must know every word
        kept.append(next(one.grammar for one in found if not one.grammar.ignored))
    return Committee(kept, _skip_costs(kept)), found[0].reuse


def _check_conflicts(rows: Sequence[Record]) -> None:
    answers: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for row in rows:
        answers[row["instruction"]][tuple(row["actions"])] += 1
    if sum(max(found.values()) for found in answers.values()) < (1 - MOST_CONFLICTS) * len(rows):
        raise _StepAsideError("the instruction alone does not decide the answer")


def _check_reuse(rows: Sequence[Tokens], form: Form, dice: random.Random) -> None:
    """A small induction first, so that data with no grammar costs little."""
    short = _inducible(rows)
    if 2 * len(short) <= len(rows):
        raise _StepAsideError(f"most rows have over {LONGEST_PHRASE} words or {LONGEST_ANSWER} pieces")
    with suppress(OutOfStepsError):
        if induce(short, form, VARIANTS[0], dice).reuse >= LEAST_REUSE:
            return
    raise _StepAsideError("the rows do not compress")


def _chosen(rows: Sequence[Record], seed: int) -> list[Record]:
    """The shortest rows, some at random, and a few examples of every word, the commonest words first."""
    distinct = list({(row["instruction"], *row["actions"]): row for row in rows}.values())
    random.Random(seed).shuffle(distinct)
    words = [dict.fromkeys(words_of(row["instruction"].lower())) for row in distinct]
    by_length = sorted(range(len(distinct)), key=lambda number: len(words[number]))
    chosen = dict.fromkeys([*range(min(RANDOM_ROWS, len(distinct))), *by_length[:SHORT_ROWS]])
    examples: dict[str, list[int]] = defaultdict(list)
    for number in by_length:
        for word in words[number]:
            examples[word].append(number)
    have = Counter(word for number in chosen for word in words[number])
    for word, numbers in sorted(examples.items(), key=lambda item: -len(item[1])):
        for rank, number in enumerate([*numbers[:SHORT_EXAMPLES], *sorted(numbers)[:RARE]]):
            if (
                number not in chosen
                and len(chosen) < MOST_ROWS
                and (rank < SHORT_EXAMPLES or have[word] < RARE)
            ):
                chosen[number] = None
                have.update(list(words[number]))
    return [distinct[number] for number in chosen]


def _capitals(rows: Iterable[Record], pieces: Pieces) -> int:
    balance = 0
    for row in rows:
        answer = pieces.divide(row["actions"], row["instruction"])
        balance += sum((word in answer) - (word.lower() in answer) for word in words_of(row["instruction"]))
    return (balance > 0) - (balance < 0)


def _tokens(rows: Iterable[Record], pieces: Pieces, capitals: int) -> list[Tokens]:
    """A word is in lower case, unless its capitals may matter to the answer."""
    found = []
    for row in rows:
        answer = tuple(pieces.divide(row["actions"], row["instruction"]))
        words = words_of(row["instruction"])
        spelled = (w if capitals >= 0 and (w in answer or w.lower() in answer) else w.lower() for w in words)
        found.append((tuple(spelled), answer))
    return found


def _form(rows: Iterable[Record], separator: str) -> Form:
    return Form.learn(separator.join(row["actions"]) for row in rows)


def _inducible(rows: Iterable[Tokens]) -> list[Tokens]:
    return [row for row in rows if 0 < len(row[0]) <= LONGEST_PHRASE and len(row[1]) <= LONGEST_ANSWER]


def _without(rows: Iterable[Tokens], ignored: frozenset[str]) -> list[Tokens]:
    return [(tuple(word for word in words if word not in ignored) or words, answer) for words, answer in rows]


def _idle_shares(grammars: Sequence[Grammar]) -> dict[str, float]:
    """For each word, the share of its uses in rules such as `the X1 -> X1`, which add nothing to the answer.

    The entry `END` is for unknown words, which are taken to be like the rare ones.
    """
    uses, idle = Counter[Symbol](), Counter[Symbol]()
    complete = [grammar for grammar in grammars if not grammar.ignored]
    for grammar in complete:
        for rule, count in zip(grammar.rules, grammar.uses, strict=True):
            words = [word for word in rule.phrase if isinstance(word, str) and word != END]
            for word in [*words, *[END] * (not rule.phrase or (count < RARE and bool(words)))]:
                uses[word] += count
                idle[word] += count * (rule.answer == (0,))
    times = len(complete)
    usual = (idle[END] + 0.1 * times) / (uses[END] + 2 * times)
    known = (word for grammar in grammars for rule in grammar.rules for word in rule.phrase)
    shares = {
        word: (idle[word] + usual * times) / (uses[word] + times) for word in known if isinstance(word, str)
    }
    return shares | {END: usual}


def _skip_costs(grammars: Sequence[Grammar]) -> dict[str, float]:
    return {
        word: round(SKIP_FILLER - 2 * math.log(share), 2) for word, share in _idle_shares(grammars).items()
    }


def _errors(grammar: Grammar, skip_costs: dict[str, float], checks: Sequence[Tokens]) -> int:
    alone = Committee([grammar], skip_costs)
    readings = (alone.read(alone.spelled(words), most=1) for words, _ in checks)
    return sum(
        not found or found[0].tree.answer != row[1] for found, row in zip(readings, checks, strict=True)
    )


def _note_rows(part: GrammarPart, rows: Sequence[Tokens]) -> None:
    """Count the rules that are a whole row, or that few rows use, and any other rare words."""
    part.longest = max(len(words) for words, _ in rows)
    whole, counts = set(rows), Counter(word for words, _ in rows for word in set(words))
    telling = {
        rule
        for grammar in part.committee.grammars
        for rule, uses in zip(grammar.rules, grammar.uses, strict=True)
        if (rule.phrase[: len(rule.phrase) - rule.is_whole], rule.answer) in whole
        or (uses < RARE and any(isinstance(token, str) and token for token in (*rule.phrase, *rule.answer)))
    }
    rare = {word for word in part.committee.skip_costs if word and counts[word] < RARE}
    part.rare_entries = len(telling) + len(rare.difference(*(rule.phrase for rule in telling)))
