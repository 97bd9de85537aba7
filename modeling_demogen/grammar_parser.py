"""The likeliest derivations of an instruction, by a Viterbi chart over all spans of one length at a time.

A state is a rule with a dot after one of its symbols. A word that no rule can read may be skipped at a cost,
and is charged to the next word that is read.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from .grammar import COPY, END, ROOT, Grammar, Node, filled

MOST_WORDS = 128
MOST_WORK = 3e8  # additions for one chart, about half a second
MOST_PIECES = 8192  # of an answer. Rules that repeat a slot double it at each level.
BEAM = 14.0  # derivations that are this many nats worse than the best are not listed

_SLOT, _PREFIX = range(2)
Goal = tuple[int, int, int, int]  # _SLOT or _PREFIX, a state, and a span's start and end
Choice = tuple[float, int | None, tuple[Goal, ...]]  # what it loses, the rule that it picks, and what is left


class Parse(NamedTuple):
    score: float
    tree: Node


class Parser:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._words = [{word for word in rule.phrase if isinstance(word, str)} for rule in grammar.rules]
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for number, words in enumerate(self._words):
            if number != COPY:
                self._by_word[max(words, key=lambda word: (len(word), word), default=END)].append(number)

    def parse(
        self, words: Sequence[str], skip_costs: Sequence[float], copy_costs: Sequence[float], most: int
    ) -> list[Parse]:
        """Up to `most` derivations, best first. None where the limits would be passed."""
        present = {*words, END}
        rules = [
            COPY,
            *sorted(r for w in present for r in self._by_word.get(w, ()) if self._words[r] <= present),
        ]
        states = sum(len(self.grammar.rules[rule].phrase) for rule in rules)
        work = len(words) ** 2 * states * (len(words) / 6 + len(rules) / 4)
        if len(words) > MOST_WORDS or work > MOST_WORK:
            return []
        chart = _Chart(self.grammar, rules, [*words, END], [*skip_costs, 0.0], [*copy_costs, 1e4])
        found = (parse for parse, _ in zip(chart.derivations(), range(most), strict=False))
        return [parse for parse in found if parse is not None]


class _Chart:
    """State 0 stands for the root's slot."""

    def __init__(
        self, grammar: Grammar, rules: list[int], words: list[str], skips: list[float], copies: list[float]
    ) -> None:
        self.grammar, self.rules, self.words = grammar, rules, words
        self.slot_rows: dict[int, int] = {0: 0}  # each slot's state, and its row of `self.fits`
        slots, firsts, self.lasts = [ROOT], [0], [0]
        reads: list[tuple[int, int]] = []
        places = defaultdict(list)
        for place, word in enumerate(words):
            places[word].append(place)
        state = 1
        for rule in rules[1:]:
            firsts.append(state)
            for symbol in grammar.rules[rule].phrase:
                if isinstance(symbol, int):
                    self.slot_rows[state] = len(slots)
                    slots.append(grammar.first_slots[rule] + symbol)
                else:
                    reads += [(place, state) for place in places[symbol]]
                state += 1
            self.lasts.append(state - 1)
        self.firsts = set(firsts)
        self.fits = grammar.log_probabilities[np.ix_(slots, rules)]
        matches = np.full((len(words), state), -np.inf, np.float32)
        matches[[place for place, _ in reads], [state for _, state in reads]] = 0
        self._fill(matches, np.cumsum([0, *skips], dtype=np.float32), np.cumsum([0, *copies]), firsts)
        self._choices: dict[Goal, list[Choice]] = {}

    def _fill(self, matches: np.ndarray, skips: np.ndarray, copies: np.ndarray, firsts: list[int]) -> None:
        """`matches` [words, states] is 0 where a state's last symbol is that word. Costs are cumulative."""
        size, states = matches.shape
        self.prefixes = np.full((size, size + 1, states), -np.inf, np.float32)  # [start, length, states]
        self.symbols = np.full((size + 1, size + 1, states), -np.inf, np.float32)  # [end, length, states]
        self.wholes = np.full(
            (size, size + 1, len(self.rules)), -np.inf, np.float32
        )  # [start, length, rules]
        slots, lasts = np.array(list(self.slot_rows)), np.array(self.lasts)
        is_first = np.zeros(states, bool)
        is_first[firsts] = True
        for length in range(1, size + 1):
            starts = size - length + 1
            prefix, symbol = self.prefixes[:starts, length], self.symbols[length:, length]
            symbol[:] = matches[length - 1 :] - (skips[length - 1 : -1] - skips[:starts])[:, None]
            if length > 1:
                before, last = (
                    self.prefixes[:starts, 1:length, :-1],
                    self.symbols[length:, length - 1 : 0 : -1, 1:],
                )
                prefix[:, 1:] = (before + last).max(1)
            np.copyto(prefix, symbol, where=is_first)  # for rules of one word. No rule is one slot.
            whole = self.wholes[:starts, length]
            whole[:] = prefix[:, lasts]
            whole[:, 0] = copies[:starts] - copies[length:] - (length - 1) * self.grammar.run_cost
            symbol[:, slots] = (whole[:, None] + self.fits).max(2)
            np.copyto(prefix, symbol, where=is_first)

    def derivations(self) -> Iterator[Parse | None]:
        """Best first: follow the best choices to the end, and queue every other choice by what it loses."""
        best = float(self.symbols[len(self.words), len(self.words), 0])
        order = count()
        queue: list[tuple[float, int, tuple[Goal, ...], tuple[tuple[int, int, int], ...]]] = []
        if best > -np.inf:
            queue.append((0.0, next(order), ((_SLOT, 0, 0, len(self.words)),), ()))
        while queue:
            loss, _, goals, picked = heapq.heappop(queue)
            while goals:
                goal, rest, so_far = goals[0], goals[1:], picked
                for rank, (more, rule, left) in enumerate(self._choose(goal)):
                    chosen = so_far if rule is None else (*so_far, (rule, goal[2], goal[3]))
                    if not rank:
                        goals, picked = left + rest, chosen
                    elif loss + more <= BEAM:
                        heapq.heappush(queue, (loss + more, next(order), left + rest, chosen))
            tree = self._tree(iter(picked))
            yield tree and Parse(best - loss, tree)

    def _choose(self, goal: Goal) -> list[Choice]:
        if goal in self._choices:
            return self._choices[goal]
        kind, state, start, end = goal
        length = end - start
        if kind == _SLOT:
            scores = self.wholes[start, length] + self.fits[self.slot_rows[state]]
        else:
            scores = self.prefixes[start, 1:length, state - 1] + self.symbols[end, length - 1 : 0 : -1, state]
        values = scores.tolist()
        best = max(values)
        choices: list[Choice] = []
        for loss, index in sorted(
            (best - value, at) for at, value in enumerate(values) if value >= best - BEAM
        ):
            if kind == _SLOT:
                choices.append(
                    (loss, self.rules[index], self._prefix(self.lasts[index], start, end) if index else ())
                )
            else:
                middle = start + index + 1
                choices.append(
                    (loss, None, self._prefix(state - 1, start, middle) + self._slot(state, middle, end))
                )
        self._choices[goal] = choices
        return choices

    def _prefix(self, state: int, start: int, end: int) -> tuple[Goal, ...]:
        return self._slot(state, start, end) if state in self.firsts else ((_PREFIX, state, start, end),)

    def _slot(self, state: int, start: int, end: int) -> tuple[Goal, ...]:
        return ((_SLOT, state, start, end),) if state in self.slot_rows else ()

    def _tree(self, picked: Iterator[tuple[int, int, int]]) -> Node | None:
        """From rules and their spans in pre-order. None if the answer is too long."""
        number, start, end = next(picked)
        if number == COPY:
            return Node(COPY, start, end, tuple(self.words[start:end]))
        rule, parts = self.grammar.rules[number], []
        for _ in range(rule.slots):
            if (part := self._tree(picked)) is None:
                return None
            parts.append(part)
        answer = filled(rule.answer, [part.answer for part in parts])
        return Node(number, start, end, answer, tuple(parts)) if len(answer) <= MOST_PIECES else None
