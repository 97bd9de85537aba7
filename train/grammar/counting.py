"""Pick one derivation of each pair by Viterbi EM, and count which rule fills which slot."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, takewhile

import numpy as np

from demogen.train.grammar.corpus import SLOTS, Pair
from demogen.train.grammar.derivations import Item, RuleSet
from modeling_demogen.grammar import ROOT, smoothed

# The derivations of one pair. Each node lists its rules, with the nodes in their slots. The last is the root.
Forest = list[list[tuple[Pair, tuple[int, ...]]]]
Step = tuple[Pair | None, int, Pair]  # a rule (None for the root), which of its slots, and the rule in it


def forest_of(pair: Pair, rules: RuleSet) -> Forest:
    """Empty if `rules` do not derive `pair`."""
    chart, whole = rules.chart(pair), (0, len(pair[0]), pair[1])
    forest: Forest = []
    numbers: dict[Item, int] = {}

    def number(item: Item) -> int:
        if item not in numbers:
            forest.append([(rule, tuple(map(number, parts))) for rule, parts in chart[item[0]][item]])
            numbers[item] = len(forest) - 1
        return numbers[item]

    if whole in chart[0]:
        number(whole)
    return forest


def without(forest: Forest, dropped: set[Pair]) -> Forest:
    """The derivations that use none of the `dropped` rules. Nodes keep their numbers."""
    kept: Forest = []
    for edges in forest:
        kept.append(
            [edge for edge in edges if edge[0] not in dropped and all(kept[part] for part in edge[1])]
        )
    return kept if kept and kept[-1] else []


def needed(forests: Sequence[Forest], first_to_go: Iterable[Pair]) -> list[Forest]:
    """The forests without each rule, in turn, that every one of them can do without."""
    forests, users = list(forests), defaultdict(list)
    for number, forest in enumerate(forests):
        for rule in {rule for edges in forest for rule, _ in edges}:
            users[rule].append(number)
    for rule in first_to_go:
        smaller = {}
        for number in users[rule]:
            if not (kept := without(forests[number], {rule})):
                break
            smaller[number] = kept
        else:
            for number, kept in smaller.items():
                forests[number] = kept
    return forests


def best_derivations(forests: Sequence[Forest]) -> list[list[Step]]:
    """One for each forest, with as few kinds of nesting as will do.

    EM starts from the steps that every derivation of a pair has, so that ambiguity does not blur the types.
    Left alone it would keep both "(the cake) on X" and "the (cake on X)", which together allow wrong trees.
    """
    model = _Model(forests)
    certain = [_certain(forest) for forest in forests]
    model.estimate(certain)
    derivations = [model.best(forest) for forest in forests]
    ambiguous = [number for number, forest in enumerate(forests) if any(len(edges) > 1 for edges in forest)]

    def choose_again() -> None:
        model.estimate(derivations)
        for number in ambiguous:
            derivations[number] = model.best(forests[number])

    choose_again()
    users: dict[Step, set[int]] = defaultdict(set)
    for number, steps in enumerate(derivations):
        for step in steps:
            users[step].add(number)
    model.estimate(derivations)
    model.allow_only(users)
    settled = {step for steps in certain for step in steps}
    for step in sorted(users, key=lambda step: len(users[step])):
        if step not in settled and model.forbid(step):
            others = list(takewhile(bool, (model.best(forests[number]) for number in sorted(users[step]))))
            if len(others) < len(users[step]):
                model.allow(step)
                continue
            for number, steps in zip(sorted(users[step]), others, strict=True):
                derivations[number] = steps
                for other in steps:
                    users[other].add(number)
    choose_again()
    return derivations


class _Model:
    """log p(rule | slot), less infinity for a nesting that is not allowed. A rule with no slots always is."""

    def __init__(self, forests: Sequence[Forest]) -> None:
        rules = list(dict.fromkeys(rule for forest in forests for edges in forest for rule, _ in edges))
        sizes = [sum(map(rule[0].count, SLOTS)) for rule in rules]
        self._columns = {rule: column for column, rule in enumerate(rules)}
        self._firsts = dict(zip([None, *rules], [ROOT, *accumulate(sizes, initial=ROOT + 1)], strict=False))
        self._has_slots = np.array(sizes) > 0
        self._scores = np.zeros((sum(sizes) + 1, len(rules)), np.float32)
        self._allowed = np.ones(self._scores.shape, bool)

    def _place(self, step: Step) -> tuple[int, int]:
        return self._firsts[step[0]] + step[1], self._columns[step[2]]

    def estimate(self, derivations: Iterable[Iterable[Step]]) -> None:
        counts = np.zeros_like(self._scores)
        for step, count in Counter(chain.from_iterable(derivations)).items():
            counts[self._place(step)] = count
        self._scores = np.log(smoothed(counts))

    def allow_only(self, steps: Iterable[Step]) -> None:
        self._allowed[:, self._has_slots] = False
        for step in steps:
            self.allow(step)

    def allow(self, step: Step) -> None:
        self._allowed[self._place(step)] = True

    def forbid(self, step: Step) -> bool:
        """False for a step that cannot be forbidden."""
        is_nesting = bool(self._has_slots[self._columns[step[2]]])
        self._allowed[self._place(step)] = not is_nesting
        return is_nesting

    def best(self, forest: Forest) -> list[Step]:
        """Empty if no derivation is allowed."""
        inside: list[list[tuple[float, Pair, list[Step]]]] = []

        def fill(parent: Pair | None, slot: int, node: int) -> tuple[float, list[Step]]:
            row, top, steps = self._firsts[parent] + slot, -np.inf, []
            for score, rule, below in inside[node]:
                column = self._columns[rule]
                if (
                    self._allowed.item(row, column)
                    and (total := score + self._scores.item(row, column)) > top
                ):
                    top, steps = total, [(parent, slot, rule), *below]
            return top, steps

        for edges in forest:
            ways = []
            for rule, parts in edges:
                total, below = 0.0, []
                for slot, part in enumerate(parts):
                    score, steps = fill(rule, slot, part)
                    total += score
                    below += steps
                ways.append((total, rule, below))
            inside.append(ways)
        return fill(None, 0, len(forest) - 1)[1]


def _certain(forest: Forest) -> list[Step]:
    below: list[set[Step]] = []

    def own(parent: Pair | None, slot: int, node: int) -> set[Step]:
        rules = {rule for rule, _ in forest[node]}
        return below[node] | {(parent, slot, rules.pop())} if len(rules) == 1 else below[node]

    for edges in forest:
        ways = [set().union(*(own(rule, *place) for place in enumerate(parts))) for rule, parts in edges]
        below.append(set.intersection(*ways) if ways else set())
    return list(own(None, 0, len(forest) - 1))
