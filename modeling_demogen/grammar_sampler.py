"""New pairs from a committee's grammars, deeper than training's, that it would itself answer so."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate

import numpy as np

from .grammar import COPY, END, ROOT, Grammar, filled
from .grammar_committee import Committee, Pieces

DRAWS, CHECKS = 60, 4  # at most, for each pair that is wanted
CHECKERS = 3
FLATTENING = 0.7  # the power of a rule's probability: rare rules are drawn more often than training has them
DEPTHS = (1.0, 1.5, 2.25, 3.5)  # how much likelier than in training a rule with slots is
LEAST_PROBABILITY = 1e-4
MOST_SAMPLED_WORDS, MOST_SAMPLED_PIECES = 64, 256


def sampled(committee: Committee, count: int, seed: int, longest: int) -> Iterator[tuple[Pieces, Pieces]]:
    """Up to `count` distinct pairs of words and pieces. Training's `longest` had so many words."""
    dice, most = random.Random(seed), min(2 * longest, MOST_SAMPLED_WORDS)
    # A grammar that was induced without the words that mean nothing would write in telegraphese.
    fluent = [_Sampler(grammar, dice) for grammar in committee.grammars if not grammar.ignored]
    checker, seen = replace(committee, grammars=committee.grammars[:CHECKERS]), set()
    found = checks = 0
    for _ in range(DRAWS * count if fluent else 0):
        if found == count or checks == CHECKS * count:
            return
        pair = dice.choice(fluent).draw(dice.choice(DEPTHS), most)
        # Most draws are short. They are thinned, so that the long ones are a fair share.
        if pair is None or pair[0] in seen or dice.random() > (len(pair[0]) / longest) ** 2:
            continue
        words, answer = pair
        seen.add(words)
        if len(answer) <= MOST_SAMPLED_PIECES and not committee.critic.novelty(answer):
            checks += 1
            readings = checker.read(words, most=2)
            if readings and readings[0].tree.answer == answer and readings[0].share > 0.75:
                found += 1
                yield pair


class _Sampler:
    def __init__(self, grammar: Grammar, dice: random.Random) -> None:
        self.grammar, self.dice = grammar, dice
        self._has_slots = np.array([rule.slots > 0 for rule in grammar.rules])
        self._options = cache(self._weighted)
        self._room = 0

    def draw(self, depth: float, most: int) -> tuple[Pieces, Pieces] | None:
        """None if it grows past `most` words."""
        self._room = most
        pair = self._fill(ROOT, depth)
        return pair and (tuple(word for word in pair[0] if word != END), pair[1])

    def _weighted(self, slot: int, depth: float) -> tuple[list[int], list[float]]:
        chances = np.exp(self.grammar.log_probabilities[slot])
        chances[COPY] = 0
        rules = np.flatnonzero(chances > LEAST_PROBABILITY)
        weights = chances[rules] ** np.where(self.grammar.table[slot, rules] > 0, FLATTENING, 1)
        return rules.tolist(), list(accumulate((weights * depth ** self._has_slots[rules]).tolist()))

    def _fill(self, slot: int, depth: float) -> tuple[Pieces, Pieces] | None:
        rules, weights = self._options(slot, depth)
        if not rules:
            return None
        [number] = self.dice.choices(rules, cum_weights=weights)
        rule, first = self.grammar.rules[number], self.grammar.first_slots[number]
        self._room -= len(rule.phrase) - 1 - rule.is_whole + (slot == ROOT)
        parts = []
        for inner in range(first, first + rule.slots):
            if self._room < 0 or (part := self._fill(inner, depth)) is None:
                return None
            parts.append(part)
        phrase, answer = (filled(side, [part[at] for part in parts]) for at, side in enumerate(rule))
        return (phrase, answer) if self._room >= 0 and len(answer) <= MOST_SAMPLED_PIECES else None
