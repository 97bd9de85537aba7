"""New pairs from a committee's grammars, deeper than training's, that it would itself answer so."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate

import numpy as np

from .grammar import COPY, ROOT, Grammar, filled
from .grammar_committee import Committee, Critic, Pieces

DRAWS, CHECKS = 20, 2  # at most, for each pair that is wanted
CHECKERS = 2
SHORT_SHARE = 0.6  # of the pairs, at most, are no longer than training's
RETRIES, MOST_STEPS = 4, 200  # of a part that the critic does not admit; and of one draw
FLATTENING = 0.7  # the power of a rule's probability: rare rules are drawn more often than training has them
DEPTHS = (1.0, 4.0, 16.0, 32.0)  # how much likelier than in training a rule that builds on its slots is
LEAST_PROBABILITY = 1e-4
NOVELTY = 0.25  # the new runs that an answer may have, for each word
MOST_SAMPLED_WORDS, MOST_SAMPLED_PIECES = 64, 256

Pair = tuple[Pieces, Pieces]  # words, and the pieces of their answer


def sampled(committee: Committee, count: int, seed: int, longest: int) -> Iterator[Pair]:
    """Up to `count` distinct pairs. Training's `longest` instruction had so many words."""
    dice, most = random.Random(seed), min(2 * longest + 4, MOST_SAMPLED_WORDS)
    # A grammar that was induced without the words that mean nothing would write in telegraphese.
    fluent = [_Sampler(one, committee.critic, dice) for one in committee.grammars if not one.ignored]
    # Only doubtful grammars have a critic, and only they need a second opinion.
    checker = replace(committee, grammars=committee.grammars[: CHECKERS if committee.critic.runs else 1])
    found, short, checks, seen = 0, 0, 0, set()
    for _ in range(DRAWS * count if fluent else 0):
        if found == count or checks == CHECKS * count:
            return
        # Short pairs are the easiest to draw, and teach the least.
        wants_long = short >= SHORT_SHARE * count
        pair = dice.choice(fluent).draw(dice.choice(DEPTHS[wants_long:]), most)
        if pair is None or pair[0] in seen:
            continue
        words, answer = pair
        if len(words) <= longest and (wants_long or dice.random() > len(words) / longest):
            continue
        seen.add(words)
        checks += 1
        readings = checker.read(words, most=len(checker.grammars))
        if readings and readings[0].tree.answer == answer and readings[0].share > 0.75:
            found, short = found + 1, short + (len(words) <= longest)
            yield pair


class _Sampler:
    def __init__(self, grammar: Grammar, critic: Critic, dice: random.Random) -> None:
        self.grammar, self.critic, self.dice = grammar, critic, dice
        self._slots = [rule.slots for rule in grammar.rules]
        self._builds = np.array([rule.slots > 0 and rule.answer != (0,) for rule in grammar.rules])
        self._options = cache(self._weighted)
        self._steps = 0

    def draw(self, depth: float, most: int) -> Pair | None:
        """None if it grows past `most` words."""
        self._steps = 0
        pair = self._fill(ROOT, depth, most + 1)
        if pair is None or self.critic.novelty(pair[1]) > NOVELTY * (len(pair[0]) - 1):
            return None
        return pair[0][:-1], pair[1]

    def _weighted(self, slot: int, depth: float) -> tuple[list[int], list[float]]:
        chances = np.exp(self.grammar.log_probabilities[slot])
        chances[COPY] = 0
        rules = np.flatnonzero(chances > LEAST_PROBABILITY)
        weights = chances[rules] ** np.where(self.grammar.table[slot, rules] > 1, FLATTENING, 1)
        return rules.tolist(), list(accumulate((weights * depth ** self._builds[rules]).tolist()))

    def _fill(self, slot: int, depth: float, room: int) -> Pair | None:
        """A phrase of at most `room` words. With little room left, rules are as likely as in training."""
        rules, weights = self._options(slot, depth if room > 6 else 1.0)
        for _ in range(RETRIES if rules else 0):
            self._steps += 1
            if self._steps > MOST_STEPS:
                break
            [number] = self.dice.choices(rules, cum_weights=weights)
            rule, first = self.grammar.rules[number], self.grammar.first_slots[number]
            spare, parts = room - len(rule.phrase), []
            for inner in range(first, first + self._slots[number]):
                if spare < 0 or (part := self._fill(inner, depth, spare + 1)) is None:
                    break
                parts.append(part)
                spare -= len(part[0]) - 1
            if spare >= 0 and len(parts) == self._slots[number]:
                answer = filled(rule.answer, [answer for _, answer in parts])
                if len(answer) <= MOST_SAMPLED_PIECES and (not parts or self.critic.admits(answer)):
                    return filled(rule.phrase, [words for words, _ in parts]), answer
        return None
