"""One grammar from some rows: compress them, count their derivations, and let them refute what they can."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from demogen.train.grammar.compression import Compressor
from demogen.train.grammar.corpus import LONGEST_SEED, SLOTS, STOP, TOKEN_COST, Corpus, Pair, Tokens
from demogen.train.grammar.counting import Step, best_derivations, forest_of, needed
from demogen.train.grammar.derivations import Budget, OutOfStepsError, RuleSet
from modeling_demogen.form import Form
from modeling_demogen.grammar import COPY, ROOT, Fill, Grammar, Rule
from modeling_demogen.grammar_committee import Committee
from modeling_demogen.grammar_parser import Parse, Parser
from modeling_demogen.held_text import RARE

STEPS_A_ROW, LEAST_STEPS, MOST_STEPS = 3000, 300_000, 6_000_000  # a million take about three seconds
MOST_SLOTS = 2500  # the random walk is cubic in them
REFUTING_ROWS, RIVALS = 300, 8
FORGETTING_ROWS = 1000
RETRIED_ROWS = 2000
IDLE_COST = 2 * TOKEN_COST
_NEVER = 1e4


class Variant(NamedTuple):
    """One way to induce. No way is best on all data, so several are tried.

    Attributes:
        bare: Allow rules of slots alone, such as `X1 X2 -> X2 X1`.
        translations: Start from the words that always bring a piece of the answer, besides those it copies.
        primitive: Leave out a translation that holds another: its word may only ever come with the other's.
        filler_share: Leave out the words that meant nothing to earlier grammars in this share of their uses.
    """

    bare: bool
    translations: bool = True
    primitive: bool = False
    filler_share: float | None = None


@dataclass
class Induced:
    corpus: Corpus
    derived: list[tuple[Pair, list[Step]]]
    budget: Budget

    def __post_init__(self) -> None:
        self.rows_using = Counter(
            rule for _, steps in self.derived for rule in dict.fromkeys(r for *_, r in steps)
        )

    @property
    def length(self) -> float:
        """A rule that drops words is cheap to write, and often hides what they do beyond training."""
        idle = sum(answer == SLOTS[0] and STOP not in phrase for phrase, answer in self.rows_using)
        return sum(map(self.corpus.cost, self.rows_using)) + IDLE_COST * idle

    @property
    def reuse(self) -> float:
        """The share of rows that need no rule of their own but for single words: a leave-one-out estimate."""
        own = {
            rule
            for rule, rows in self.rows_using.items()
            if rows == 1 and rule[0] != rule[1] and not self._is_word(rule)
        }
        return sum(own.isdisjoint(r for *_, r in steps) for _, steps in self.derived) / len(self.corpus.pairs)

    def _is_word(self, rule: Pair) -> bool:
        return len(rule[0]) == 1 and len(rule[1]) <= LONGEST_SEED

    def copies(self) -> list[Pair]:
        return [rule for rule in self.rows_using if rule[0] == rule[1] and not self.corpus.rule(rule).slots]

    def grammar(self, rare: Collection[Pair]) -> Grammar:
        """The `rare` rules are not kept. They count as copies, and teach where an unknown word can stand."""
        kept = [rule for rule, _ in self.rows_using.most_common() if rule not in rare]
        numbers = dict.fromkeys(rare, COPY) | {rule: number for number, rule in enumerate(kept, COPY + 1)}
        sizes = [len(rule[0]) for rule in self.copies()]
        run_cost = math.log((sum(sizes) + 1) / (sum(sizes) - len(sizes) + 0.05))
        grammar = Grammar([Rule((), ()), *map(self.corpus.rule, kept)], {}, run_cost=round(run_cost, 2))
        grammar.counts = Counter(
            (ROOT if parent is None else grammar.first_slots[numbers[parent]] + slot, numbers[rule])
            for _, steps in self.derived
            for parent, slot, rule in steps
        )
        return grammar


def induce(
    rows: Sequence[Tokens], form: Form, variant: Variant, dice: random.Random, start: Iterable[Rule] = ()
) -> Induced:
    """Raises `OutOfStepsError` where the rows do not compress in the work that their number allows."""
    corpus = Corpus(rows, form)
    budget = Budget(min(max(STEPS_A_ROW * len(corpus.pairs), LEAST_STEPS), MOST_STEPS))
    copies = corpus.copies()
    pairs = sorted(corpus.pairs, key=lambda pair: len(pair[0]) * dice.uniform(1, 1.5))

    def compressed(seeds: Iterable[Pair]) -> Induced:
        rules = RuleSet([*copies, *seeds], corpus.marks, budget)
        Compressor(corpus, rules, dice).take_in(pairs, variant.bare)
        if sum(corpus.rule(rule).slots for rule in rules) > MOST_SLOTS:
            raise OutOfStepsError
        derivable = {pair: forest for pair in corpus.pairs if (forest := forest_of(pair, rules))}
        forests = list(derivable.values())
        users = Counter(
            r for forest in forests for r in dict.fromkeys(r for edges in forest for r, _ in edges)
        )
        forests = needed(forests, sorted(users, key=lambda rule: (users[rule], -corpus.cost(rule))))
        return Induced(corpus, list(zip(derivable, best_derivations(forests), strict=True)), budget)

    seeds = corpus.pairs_of(start) or (corpus.translations() if variant.translations else [])
    if variant.primitive:
        seeds = [seed for seed in seeds if not any(run != seed[1] and run in seed[1] for _, run in seeds)]
    first = compressed(seeds)
    # An early mistake leaves rules that few rows use. With the others in place, those rows may do better.
    doubtful = {rule for rule, rows in first.rows_using.items() if rows <= 2 and len(rule[0]) > 1}
    if not doubtful or len(pairs) > RETRIED_ROWS:
        return first
    with suppress(OutOfStepsError):
        second = compressed(rule for rule in first.rows_using if rule not in doubtful)
        return min(first, second, key=lambda induced: induced.length)
    return first


def settled(induced: Induced, rows: Sequence[Tokens], ignored: frozenset[str]) -> Grammar:
    """The grammar to keep. It forgets a rare word that is only copied, unless a row then goes wrong."""
    corpus = induced.corpus
    rare = {rule for rule in induced.copies() if induced.rows_using[rule] < RARE}
    parse = _parser(induced.grammar(rare))
    users = [
        (pair, own) for pair, steps in induced.derived if (own := rare.intersection(r for *_, r in steps))
    ]
    for pair, own in users[:FORGETTING_ROWS]:
        words, answer = (tuple(map(corpus.tokens.__getitem__, side)) for side in pair)
        if [tree.answer for _, tree in parse(words[:-1], 1)] != [answer]:
            rare -= own
    grammar = induced.grammar(rare)
    return replace(grammar, refuted=_refuted(grammar, rows), ignored=ignored)


def _refuted(grammar: Grammar, rows: Sequence[Tokens]) -> dict[Fill, int]:
    """The unseen fills that alone would make a training row wrong.

    Counts cannot tell these from fills that training had no occasion for: "walk (left twice)" is refuted by
    "walk left twice", while "(walk around left) twice" is merely new.
    """
    parse, found = _parser(grammar), Counter[Fill]()
    for words, answer in rows[:REFUTING_ROWS]:
        wrong = (tree for _, tree in parse(words, RIVALS) if tree.answer != answer)
        unseen = ({fill for fill in grammar.fills(tree) if fill not in grammar.counts} for tree in wrong)
        found.update({fill for fills in unseen if len(fills) == 1 for fill in fills})
    return dict(found)


def _parser(grammar: Grammar) -> Callable[[Sequence[str], int], list[Parse]]:
    """One that skips no word."""
    known = {word: _NEVER for rule in grammar.rules for word in rule.phrase if isinstance(word, str)}
    parser, committee = Parser(grammar), Committee([grammar], known)
    return lambda words, most: parser.parse(words, [_NEVER] * len(words), committee.copy_costs(words), most)
