"""Find a short set of rules that derives every pair.

A pair that the rules cannot derive becomes a rule. Every so often, rules are replaced by the new ones that
shorten the description most, as in Shaw et al. 2021 (NQG) and Qiu et al. 2022 (CSL).
"""

import heapq
import random
from collections import defaultdict
from collections.abc import Iterable

from demogen.train.grammar.corpus import SLOTS, TOKEN_COST, Corpus, Pair
from demogen.train.grammar.derivations import RuleSet

FIRST_BATCH, BATCH = 40, 150
LEAST_GAIN = TOKEN_COST / 2
# A round takes only gains near its best. A small one may be overtaken by what the large ones make possible.
ROUND_SHARE = 0.3


class Compressor:
    def __init__(self, corpus: Corpus, rules: RuleSet, dice: random.Random) -> None:
        self.corpus, self.rules, self.dice = corpus, rules, dice
        self._frames = corpus.frames()
        for frame in self._frames:
            rules.add(frame)
        self._replacements: dict[Pair, list[Pair]] = {}
        self._tokens: dict[Pair, tuple[set[str], set[str]]] = {}

    def take_in(self, pairs: Iterable[Pair], bare: bool = False) -> None:
        """Make all of `pairs` derivable. A `bare` rule is slots alone: early on, it explains all, badly."""
        waiting, batch = 0, FIRST_BATCH
        for pair in pairs:
            if not self.rules.derives(pair):
                self.rules.add(pair)
                waiting += 1
            if waiting == batch:
                self.compress()
                waiting, batch = 0, min(2 * batch, BATCH)
        self.compress(bare)

    def compress(self, bare: bool = False) -> None:
        while added := self._round(bare):
            needs = [self._tokens_of(rule) for rule in added]
            for rule in list(self._replacements):
                words, pieces = self._tokens_of(rule)
                if rule not in self.rules or any(a <= words and b <= pieces for a, b in needs):
                    del self._replacements[rule]

    def _round(self, bare: bool) -> list[Pair]:
        cost, added = self.corpus.cost, []
        replaced: dict[Pair, list[Pair]] = defaultdict(list)
        for rule in self.rules:
            if rule not in self._replacements:
                is_word = len(rule[0]) == 1
                found = [] if is_word or rule in self._frames else self.rules.replacements(rule)
                if found is None:
                    self.rules.remove(rule)
                    continue
                self._replacements[rule] = found
            for new in self._replacements[rule]:
                replaced[new].append(rule)
        self.rules.budget.spend(len(replaced))

        def gain(new: Pair) -> float:
            return sum(cost(rule) for rule in replaced[new] if rule in self.rules) - cost(new)

        allowed = (new for new in replaced if bare or "".join(new).strip(SLOTS))
        queue = [(-gain(new), self.dice.random(), new) for new in allowed]
        heapq.heapify(queue)
        least = max(LEAST_GAIN, -ROUND_SHARE * queue[0][0]) if queue else 0
        while queue and -queue[0][0] >= least:
            promised, order, new = heapq.heappop(queue)
            if (now := gain(new)) < -promised:
                heapq.heappush(queue, (-now, order, new))
                continue
            for rule in replaced[new]:
                if rule in self.rules:
                    self.rules.remove(rule)
            self.rules.add(new)
            added.append(new)
        return added

    def _tokens_of(self, rule: Pair) -> tuple[set[str], set[str]]:
        if rule not in self._tokens:
            self._tokens[rule] = set(rule[0]).difference(SLOTS), set(rule[1]).difference(SLOTS)
        return self._tokens[rule]
