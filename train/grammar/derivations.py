"""How a set of rules derives a pair whose answer is known, and which one new rule would let it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from demogen.train.grammar.corpus import SLOTS, STOP, Marks, Pair

MOST_STEPS = 5000  # for one pair
MOST_LEFTOVERS = 12
MOST_ABSTRACTIONS = 24  # of each leftover

_HOLE = "\4"
_TEMPLATE = {ord(slot): f"{{{number}}}" for number, slot in enumerate(SLOTS)}

Item = tuple[int, int, str]  # a span of the phrase, and a run of the answer that it derives
Edge = tuple[Pair, tuple[Item, ...]]  # a rule, and what fills its slots
Chart = list[dict[Item, list[Edge]]]  # by the span's start


class OutOfStepsError(Exception):
    pass


@dataclass
class Budget:
    """Work is counted in steps and not in seconds, so that a slow machine induces the same grammar."""

    most: int
    spent: int = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self.most:
            raise OutOfStepsError


class _Trie:
    __slots__ = ("rules", "slot", "words")

    def __init__(self) -> None:
        self.words: dict[str, _Trie] = {}
        self.slot: _Trie | None = None
        self.rules: dict[Pair, str] = {}  # with each one's answer as a format string


class RuleSet:
    """Rules in the order in which they were added, and in a trie of their phrases."""

    def __init__(self, rules: Iterable[Pair], marks: Marks, budget: Budget) -> None:
        self.marks, self.budget = marks, budget
        self._root = _Trie()
        self._nodes: dict[Pair, _Trie] = {}
        for rule in rules:
            self.add(rule)

    def __iter__(self) -> Iterator[Pair]:
        return iter(list(self._nodes))

    def __contains__(self, rule: Pair) -> bool:
        return rule in self._nodes

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, rule: Pair) -> None:
        node = self._root
        for code in rule[0]:
            if code in SLOTS:
                node.slot = node = node.slot or _Trie()
            else:
                node = node.words.setdefault(code, _Trie())
        node.rules[rule] = rule[1].translate(_TEMPLATE)
        self._nodes[rule] = node

    def remove(self, rule: Pair) -> None:
        del self._nodes.pop(rule).rules[rule]

    def chart(self, pair: Pair) -> Chart:
        """Every span that derives a run of the answer. In a rule, each slot derives itself."""
        phrase, answer = pair
        size, root, steps = len(phrase), self._root, 0
        chart: Chart = [{} for _ in range(size + 1)]
        for start in reversed(range(size)):
            items, code = chart[start], phrase[start]
            stack: list[tuple[_Trie, int, tuple[Item, ...], tuple[str, ...]]] = []
            if code in SLOTS:
                items[start, start + 1, code] = []
                if root.slot:
                    stack.append((root.slot, start + 1, ((start, start + 1, code),), (code,)))
            elif code in root.words:
                stack.append((root.words[code], start + 1, (), ()))
            while stack and steps < MOST_STEPS:
                steps += 1
                node, end, parts, runs = stack.pop()
                if node.rules and not (start and phrase[end - 1] == STOP):
                    for rule, template in node.rules.items():
                        if (run := template.format(*runs)) in answer:
                            item = (start, end, run)
                            if item not in items:
                                items[item] = []
                                if root.slot:
                                    stack.append((root.slot, end, (item,), (run,)))
                            items[item].append((rule, parts))
                if end < size:
                    if after := node.words.get(phrase[end]):
                        stack.append((after, end + 1, parts, runs))
                    if after := node.slot:
                        for item in chart[end]:
                            stack.append((after, item[1], (*parts, item), (*runs, item[2])))
        self.budget.spend(steps)
        return chart

    def derives(self, pair: Pair) -> bool:
        return (0, len(pair[0]), pair[1]) in self.chart(pair)[0]

    def replacements(self, rule: Pair) -> list[Pair] | None:
        """The single new rules that would make `rule` derivable. None if the others already derive it."""
        phrase, chart = rule[0], self.chart(rule)
        whole = (0, len(phrase), rule[1])
        if any(used != rule for used, _ in chart[0].get(whole, ())):
            return None
        leftovers, found = [whole], dict[Pair | None, None]()
        for leftover in leftovers:
            for other in self._leftovers(rule, chart, leftover):
                if other not in leftovers and len(leftovers) < MOST_LEFTOVERS:
                    leftovers.append(other)
            found |= dict.fromkeys(islice(_abstractions(phrase, chart, leftover), MOST_ABSTRACTIONS))
        self.budget.spend(4 * len(found))
        return [new for new in found if new is not None and new != rule]

    def _leftovers(self, rule: Pair, chart: Chart, item: Item) -> Iterator[Item]:
        """What is left to derive if a known rule reads `item`, with known parts in all slots but one."""
        (first, last, answer), phrase, steps = item, rule[0], 0
        limit = last - (phrase[last - 1] == STOP)
        stack: list[tuple[_Trie, int, tuple[str, ...], tuple[int, int] | None]] = [
            (self._root, first, (), None)
        ]
        while stack and steps < MOST_STEPS:
            steps += 1
            node, at, runs, hole = stack.pop()
            if at < last:
                if after := node.words.get(phrase[at]):
                    stack.append((after, at + 1, runs, hole))
                if after := node.slot:
                    stack += [(after, end, (*runs, run), hole) for _, end, run in chart[at] if end <= limit]
                    if hole is None:
                        stack += [(after, end, (*runs, _HOLE), (at, end)) for end in range(at + 1, limit + 1)]
            elif hole is not None:
                for frame, template in node.rules.items():
                    if (
                        frame != rule
                        and (run := _solved(template.format(*runs), answer))
                        and self.marks.is_part(run)
                    ):
                        yield (*hole, run)
        self.budget.spend(steps)


def _solved(frame: str, answer: str) -> str:
    """What turns `frame` into `answer` when it is put in every hole, or nothing."""
    holes = frame.count(_HOLE)
    start = frame.index(_HOLE)
    run = answer[start : start + max(len(answer) - len(frame) + holes, 0) // holes]
    return run if frame.replace(_HOLE, run) == answer else ""


def _abstractions(phrase: str, chart: Chart, item: Item) -> Iterator[Pair | None]:
    """`item` as a rule; then with one known part as a slot; then with several, the most first."""
    first, last, answer = item
    parts = [
        (start, end, run)
        for start in range(first, last)
        for (_, end, run), edges in chart[start].items()
        if edges and end <= last and end - start < last - first and run in answer
    ]
    parts.sort(key=lambda part: (part[0] - part[1], -len(part[2])))

    def replaced(answer: str, part: Item, slot: str) -> list[str]:
        start, end, run = part
        if answer.count(run) < 2 or not any(r == run and (e <= start or s >= end) for s, e, r in parts):
            return [answer.replace(run, slot)] if run in answer else []
        # Another span gives the same run, so each accounts for one place of it.
        places = [at for at in range(len(answer)) if answer.startswith(run, at)]
        return [answer[:at] + slot + answer[at + len(run) :] for at in places[:3]]

    def extended(marked: str, answer: str, index: int, most: int) -> Iterator[Pair]:
        for number, part in enumerate(parts[index:], index):
            start, end, slot = part[0] - first, part[1] - first, chr(0x10 + most)
            if marked[start:end] == phrase[part[0] : part[1]]:
                rest = marked[:start] + slot + _HOLE * (end - start - 1) + marked[end:]
                for shorter in replaced(answer, part, slot):
                    if most > 1:
                        yield from extended(rest, shorter, number + 1, most - 1)
                    yield rest, shorter

    whole = phrase[first:last]
    yield _as_rule(whole, answer)
    for most in (1, len(SLOTS)):
        for marked, shorter in extended(whole, answer, 0, most):
            yield _as_rule(marked.replace(_HOLE, ""), shorter)


def _as_rule(phrase: str, answer: str) -> Pair | None:
    """With slots numbered in the phrase's order. None if the sides' slots differ, or it is one slot alone."""
    slots = [code for code in phrase if code < " "]
    if len(slots) > len(SLOTS) or set(slots) != {code for code in answer if code < " "} or slots == [phrase]:
        return None
    table = dict(zip(map(ord, slots), SLOTS, strict=False))
    return phrase.translate(table), answer.translate(table)
