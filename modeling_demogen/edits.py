"""Squares of words: the edits that turn a query into three familiar instructions, found from counts alone.

Two *near* corners each make one change to the query, and the *far* corner makes both:

    pull a circle while spinning (query)      push a circle while spinning (near)
    pull a circle (near)                      push a circle (far)
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from .familiarity import EDGE, Familiarity, Gap, Words, phrases_of

Square = tuple[int, int, int]  # the places of the two near corners and the far one among a query's supports

MOST_SQUARES = 6
MOST_WORDS = 64  # in a query, and
MOST_PLACES = 12  # in its gaps; with more, it is beyond repair
LONGEST_REPLACED = 2
MOST_STEPS = 3  # edits in one change
FILLERS = 32  # tried in place of a span
CHOICES = 4  # kept of those
MOST_CHANGES = 48
MOST_EXEMPLARS = 2
PRETENCES = 4  # pairs of a familiar query's words that are tried as a gap
# Costs, in changed words.
REPEAT_COST = 3.0  # a new word that the query has elsewhere: its actions could not be told from the other's
UNSEEN_COST = 2.6  # three words in a row that training lacks, around the stand-in for a rare word
NAMING_COST = 10.0  # a word that names a value: changing it changes what the instruction is about
COST_MARGIN = 2.5  # squares that cost this much more than the best are left out


class Change(NamedTuple):
    """`slots` says what takes the place of some of the query's words."""

    slots: dict[int, Words]
    cost: float

    def joined(self, other: "Change") -> "Change":
        return Change(self.slots | other.slots, self.cost + other.cost)

    def applied(self, words: Words) -> Words:
        return tuple(new for place, word in enumerate(words) for new in self.slots.get(place, (word,)))


class Proposal(NamedTuple):
    corners: tuple[Words, Words, Words]
    cost: float


@lru_cache(maxsize=4096)
def is_within_reach(words: Words, familiarity: Familiarity) -> bool:
    """Whether an instruction is familiar, or has a square that shows it to be well formed.

    Leaving words out shows nothing: any two instructions in a row can be cut down to familiar ones. So one
    near corner must differ only by words in the place of words, and name the same kinds of value there.
    """

    def kinds(instruction: Words) -> list[str | None]:
        return [familiarity.kinds.get(word) for word in instruction]

    gaps = tuple(familiarity.gaps(words))
    near = (corner for one in _propose(words, familiarity, gaps) for corner in one.corners[:2])
    return not gaps or any(kinds(corner) == kinds(words) for corner in near)


def best_squares(squares: Iterable[Square]) -> list[Square]:
    """Those of the best supports first."""
    return sorted(squares, key=lambda one: sorted(one, reverse=True))[:MOST_SQUARES]


def scored_corners(proposals: Sequence[Proposal]) -> dict[Words, float]:
    """The distinct corners of the best squares, each with its score as a support."""
    scores: dict[Words, float] = {}
    for one in proposals[:MOST_SQUARES]:
        scores |= {words: -round(one.cost, 2) for words in one.corners if words not in scores}
    return scores


def squares_by_words(own: Words, supports: Sequence[Words]) -> Iterator[Square]:
    """The far corner differs from one near corner as the other differs from the query."""
    bag, bags, places = Counter(own), [Counter(words) for words in supports], defaultdict(list)
    for place, words in enumerate(supports):
        places[tuple(sorted(words))].append(place)
    swaps = [_swap(own, words) for words in supports]
    for first, second in combinations([i for i, words in enumerate(supports) if words != own], 2):
        both = bags[first] + bags[second]
        wanted = {tuple(sorted((both - bag).elements()))} if bag <= both else set()
        for near, other in ((first, second), (second, first)):
            if swaps[near]:
                wanted.add(tuple(sorted(swaps[near].get(word, word) for word in supports[other])))
        for far in sorted({place for words in wanted for place in places.get(words, ())} - {first, second}):
            if supports[far] != own:
                yield first, second, far


def _swap(words: Words, changed: Words) -> dict[int, int]:
    """The one word that has given way to another throughout, if that is the whole change."""
    pairs = {pair for pair in zip(words, changed, strict=False) if pair[0] != pair[1]}
    is_swap = len(words) == len(changed) and len(pairs) == 1 and min(pairs)[0] not in changed
    return dict(pairs) if is_swap else {}


def propose_squares(words: Words, familiarity: Familiarity, random: np.random.Generator) -> list[Proposal]:
    """The nearest first. A familiar query gets squares too."""
    if gaps := familiarity.gaps(words):
        return _propose(words, familiarity, tuple(gaps))
    # Pretend that two of its words are new together: near ones more often, and naming ones last.
    pairs = list(combinations(range(min(len(words), MOST_WORDS)), 2))
    naming = np.array([sum(words[place] in familiarity.kinds for place in pair) for pair in pairs])
    distance = np.array([second - first for first, second in pairs])
    draws = random.random(len(pairs)) ** (1 / distance)
    for first, second in (pairs[i] for i in np.argsort(2 * naming + draws, kind="stable")[:PRETENCES]):
        if found := _propose(words, familiarity, (Gap((words[first], words[second]), (first, second)),)):
            return found
    return []


@lru_cache(maxsize=4096)
def _propose(words: Words, familiarity: Familiarity, gaps: tuple[Gap, ...]) -> list[Proposal]:
    """The squares whose corners avoid the query's `gaps` and are familiar, the nearest first."""
    places = {place for gap in gaps for place in gap.places}
    if not places or len(places) > MOST_PLACES or len(words) > MOST_WORDS:
        return []
    found = list(_through_exemplars(words, familiarity))
    if not found:
        changes = _repairs(words, familiarity, gaps, _edits(words, familiarity, places))
        pairs = [pair for pair in combinations(changes, 2) if not pair[0].slots.keys() & pair[1].slots]
        for first, second in sorted(pairs, key=lambda pair: pair[0].cost + pair[1].cost):
            both = first.joined(second)
            if len(found) == 2 * MOST_SQUARES or (found and both.cost > found[0].cost + COST_MARGIN):
                break
            corners = first.applied(words), second.applied(words), both.applied(words)
            if len({words, *corners}) == 4 and _is_sound(corners[2], words, familiarity):
                found.append(Proposal(corners, both.cost))
    distinct = {frozenset(one.corners): one for one in reversed(found)}
    best = sorted(distinct.values(), key=lambda one: one.cost)[: 2 * MOST_SQUARES]
    return [one for one in best if one.cost <= best[0].cost + COST_MARGIN]


def _is_sound(corner: Words, query: Words, familiarity: Familiarity) -> bool:
    return bool(corner) and familiarity.is_fluent(corner, query) and not familiarity.gaps(corner)


def _neighbours(words: Words, start: int, end: int) -> tuple[int, int]:
    return words[start - 1] if start else EDGE, words[end] if end < len(words) else EDGE


@lru_cache(maxsize=1 << 14)
def _fillers(familiarity: Familiarity, before: int, after: int) -> list[Words]:
    return familiarity.fillers(before, after)


def _cost(old: Words, new: Words, words: Words, familiarity: Familiarity, rank: int) -> float:
    """The filler's `rank` only breaks ties, in favour of the better fit."""
    repeats = any(word in words for word in new)
    names = any(word in familiarity.kinds for word in (*old, *new))
    return max(len(old), len(new)) + REPEAT_COST * repeats + NAMING_COST * names + rank / 100


def _edits(words: Words, familiarity: Familiarity, places: set[int]) -> Iterator[Iterator[Change]]:
    """For each span at a gap, the ways to delete or replace it there and wherever else it is at a gap."""
    starts_of: dict[Words, list[int]] = defaultdict(list)
    for start, end in combinations(range(len(words) + 1), 2):
        if start in places or end - 1 in places:
            starts = starts_of[words[start:end]]
            if not starts or starts[-1] + end - start <= start:
                starts.append(start)

    def of_span(old: Words, starts: Sequence[int]) -> Iterator[Change]:
        options: list[Words] = [()]
        if len(old) <= LONGEST_REPLACED:
            fillers = _fillers(familiarity, *_neighbours(words, starts[0], starts[0] + len(old)))
            options += islice((new for new in fillers if new[0] != old[0] and new[-1] != old[-1]), FILLERS)
        costs = [_cost(old, new, words, familiarity, rank) for rank, new in enumerate(options)]
        for cost, new in sorted(zip(costs, options, strict=True)):
            yield Change({start + i: () if i else new for start in starts for i in range(len(old))}, cost)

    return (of_span(old, starts) for old, starts in starts_of.items())


def _repairs(
    words: Words, familiarity: Familiarity, gaps: Sequence[Gap], edits: Iterator[Iterator[Change]]
) -> list[Change]:
    """The cheapest changes that close every gap and open none."""
    own = {gap.words for gap in gaps}

    def left_open(change: Change) -> set[Words] | None:
        changed = change.applied(words)
        if not changed or not familiarity.is_fluent(changed, words):
            return None
        left = {gap.words for gap in familiarity.gaps(changed)}
        left |= {gap.words for gap in gaps if change.slots.keys().isdisjoint(gap.places)}
        return left if left < own else None

    helpful: list[tuple[Change, set[Words]]] = []
    for options in edits:
        tried = ((change, left_open(change)) for change in options)
        helpful += islice(((change, left) for change, left in tried if left is not None), CHOICES)
    helpful.sort(key=lambda found: found[0].cost)

    def completed(change: Change, left: set[Words], steps: int) -> Iterator[Change]:
        if not left:
            yield change
        elif steps < MOST_STEPS:
            # Some gap must be closed next, so trying one loses nothing.
            closing = (edit for edit, rest in helpful if min(left) not in rest)
            apart = (edit for edit in closing if not edit.slots.keys() & change.slots)
            for longer in map(change.joined, islice(apart, 2 * CHOICES)):
                if (rest := left_open(longer)) is not None and rest < left:
                    yield from completed(longer, rest, steps + 1)

    found = [whole for change, left in helpful[:MOST_CHANGES] for whole in completed(change, left, 1)]
    found += [change for change, left in helpful[MOST_CHANGES:] if not left]
    # A few for each set of places, since a square needs two changes that keep out of each other's way.
    by_places: dict[frozenset[int], dict[Words, Change]] = defaultdict(dict)
    for change in sorted(found, key=lambda change: change.cost):
        by_places[frozenset(change.slots)].setdefault(change.applied(words), change)
    kept = [change for rivals in by_places.values() for change in islice(rivals.values(), CHOICES)]
    return sorted(kept, key=lambda change: change.cost)[: 2 * MOST_CHANGES]


def _through_exemplars(words: Words, familiarity: Familiarity) -> Iterator[Proposal]:
    """For a rare word, one near corner is a training instruction that has it."""
    for rare in sorted(familiarity.exemplars_of.keys() & words):
        nearest = sorted(familiarity.exemplars_of[rare], key=lambda one: len(set(one) - set(words)))
        for exemplar in nearest[:MOST_EXEMPLARS]:
            yield from islice(_stand_ins(rare, words, exemplar, familiarity), 2 * MOST_SQUARES)


def _stand_ins(rare: int, words: Words, exemplar: Words, familiarity: Familiarity) -> Iterator[Proposal]:
    """The other two corners have, in the rare word's place, a common word that fits both instructions."""
    slots = [_neighbours(one, one.index(rare), one.index(rare) + 1) for one in (words, exemplar)]
    phrases = [
        one for each in (words, exemplar) for _, one in phrases_of(each, 3) if rare in one and len(one) == 3
    ]

    def swapped(instruction: Words, new: Words) -> Words:
        return tuple(new[0] if word == rare else word for word in instruction)

    unseen = {
        new: sum(swapped(phrase, new) not in familiarity.phrases for phrase in phrases)
        for new in _fillers(familiarity, *slots[0])
        if len(new) == 1
    }
    fitting = sorted(
        unseen, key=lambda new: (unseen[new], -sum(familiarity.fit(a, new, b) for a, b in slots))
    )
    for rank, new in enumerate(fitting[:FILLERS]):
        near, far = swapped(words, new), swapped(exemplar, new)
        if near != words and _is_sound(near, words, familiarity) and _is_sound(far, (), familiarity):
            cost = _cost((rare,), new, words + exemplar, familiarity, rank) + UNSEEN_COST * unseen[new]
            yield Proposal((near, exemplar, far), cost)
