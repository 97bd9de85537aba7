"""Answering from squares: a few exact rewrites try each one, beside any model, and all vote.

In a square, the query's answer is to one near corner's as the other near corner's is to the far corner's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from .edits import Square
from .parts import Draft, Vote
from .records import Record

# Actions as text, one character for each symbol, so that a rewrite is a string operation.
Actions = str

COMPOSER, DRAFT = "composer", "draft"
IDLE_SHARE = 0.5  # of its vote, for a square in which one change shows no effect and so may hide one
REMOVING_SHARE = 0.7  # for each change that removes a symbol, since its place must then be guessed
DECIMALS = 3


class Ballot(NamedTuple):
    voter: str  # the composer, or a rewrite
    actions: list[str]
    sureness: float  # from 0 to 1
    square: Square


def _shared_start(*passages: Actions) -> Actions:
    alike = takewhile(lambda column: len(set(column)) == 1, zip(*passages, strict=False))
    return "".join(column[0] for column in alike)


def _same(before: Actions, after: Actions, other: Actions) -> Iterator[Actions]:
    """The change makes no difference."""
    if before == after:
        yield other


def _renamed(before: Actions, after: Actions, other: Actions) -> Iterator[Actions]:
    """Some symbols become others throughout."""
    names = dict(zip(before, after, strict=False))
    table = str.maketrans(names)
    if before.translate(table) == after and other.translate(table) != other:
        yield other.translate(table)


def _replaced(before: Actions, after: Actions, other: Actions) -> Iterator[Actions]:
    """One symbol becomes several, or none, throughout."""
    for old in dict.fromkeys(before):
        growth, rest = divmod(len(after) - len(before), before.count(old))
        new = after[before.index(old) :][: max(0, 1 + growth)]
        if growth and not rest and old in other and before.replace(old, new) == after:
            yield other.replace(old, new)


def _spliced(before: Actions, after: Actions, other: Actions) -> Iterator[Actions]:
    """One change ends before the other begins."""
    kept_start, kept_end = len(_shared_start(before, other)), len(_shared_start(before[::-1], after[::-1]))
    if len(before) - kept_end <= kept_start and before not in (after, other) and (kept_start or kept_end):
        yield after[: len(after) - len(before) + kept_start] + other[kept_start:]


def _spaced(before: Actions, after: Actions, other: Actions) -> Iterator[Actions]:
    """One change puts the same passage between repeated actions, and the other swaps one run for another."""
    start = _shared_start(before, other)
    end = _shared_start(before[len(start) :][::-1], other[len(start) :][::-1])[::-1]
    old, new = (one[len(start) : len(one) - len(end)] for one in (before, other))
    head = start + old
    if len(set(old)) > 1 or len(set(new)) > 1 or old == new or not head or not after.endswith(end):
        return
    # The passage shows between the run's own repeats, or else between those of the action before the run.
    after, last = after.removesuffix(end), head[-1]
    spacer = _spacer(head, after, last if len(old) > 1 else (start or old)[-1])
    if spacer is not None and head.count(last) == after.count(last):
        kept, rest = after[: after.rindex(last) + 1], after[after.rindex(last) + 1 :]
        was, now = ("".join(spacer + symbol for symbol in run) for run in (old, new))
        if kept.endswith(was):
            yield kept.removesuffix(was) + now + rest + end


def _spacer(before: Actions, after: Actions, symbol: str) -> Actions | None:
    """What `after` has gained between each `symbol` and the next, if that is always the same."""
    plain, spaced = before.split(symbol), after.split(symbol)
    if len(plain) != len(spaced):
        return None
    # With only one, the passage is what follows it and what leads up to it.
    gaps = (
        [(plain[0], spaced[1] + spaced[0])]
        if plain[1:] == [""]
        else zip(plain[1:-1], spaced[1:-1], strict=True)
    )
    found = {grown.removesuffix(own) if grown.endswith(own) else None for own, grown in gaps}
    return found.pop() if len(found) == 1 else None


REWRITES: dict[str, Callable[[Actions, Actions, Actions], Iterator[Actions]]] = {
    "same": _same,
    "renamed": _renamed,
    "replaced": _replaced,
    "spliced": _spliced,
    "spaced": _spaced,
}


@lru_cache(maxsize=1 << 14)
def rewrite(name: str, first: Actions, second: Actions, far: Actions) -> list[Actions]:
    """The answers that a rewrite gives for a square, with either near corner showing the change.

    If it explains neither, it tries again without the start and the end that all three corners share.
    """
    corners = [first, second, far]
    shared_start = _shared_start(*corners)
    shared_end = _shared_start(*(one[len(shared_start) :][::-1] for one in corners))[::-1]
    for start, end in (("", ""), (shared_start, shared_end)):
        one, other, before = (each[len(start) : len(each) - len(end)] for each in corners)
        if found := {*REWRITES[name](before, one, other), *REWRITES[name](before, other, one)}:
            return sorted(start + middle + end for middle in found)
    return []


def rewritten_squares(
    squares: Iterable[Square], supports: Sequence[Record], voters: Iterable[str]
) -> Iterator[Ballot]:
    """The ballots of those `voters` that are rewrites."""
    names = [name for name in REWRITES if name in voters]
    for square in squares:
        symbols = sorted({action for place in square for action in supports[place]["actions"]})
        letters = {symbol: chr(number) for number, symbol in enumerate(symbols)}
        corners = ["".join(map(letters.__getitem__, supports[place]["actions"])) for place in square]
        for name in names:
            answers = rewrite(name, *corners)
            for answer in answers:
                yield Ballot(name, [symbols[ord(letter)] for letter in answer], 1 / len(answers), square)


def removals(first: Iterable[str], second: Iterable[str], far: Iterable[str]) -> int:
    """How many of a square's two changes take a symbol out of the far corner's answer."""
    return sum(not {*far} <= {*near} for near in (first, second))


def _strengths(ballots: Iterable[Ballot], weights: Mapping[str, float]) -> dict[tuple[str, ...], list[float]]:
    strengths = defaultdict(list)
    for ballot in ballots:
        strengths[tuple(ballot.actions)].append(weights.get(ballot.voter, 0.0) * ballot.sureness)
    return strengths


def verdict(ballots: Iterable[Ballot], weights: Mapping[str, float]) -> tuple[tuple[str, ...], float]:
    """A square's one answer, with the strength of its best ballot: voters that agree often err together."""
    strengths = _strengths(ballots, weights)
    actions = max(strengths, key=lambda actions: sum(strengths[actions]))
    return actions, max(strengths[actions])


def is_open(ballots: Iterable[Ballot], weights: Mapping[str, float]) -> bool:
    """Whether a ballot of the composer could still change a square's `verdict`."""
    best, second, *_ = *sorted(_strengths(ballots, weights).values(), key=sum, reverse=True), [0.0], [0.0]
    return min(max(best), sum(best) - sum(second)) <= weights[COMPOSER]


def tally(
    ballots: Sequence[Ballot], supports: Sequence[Record], draft: Draft, weights: Mapping[str, float]
) -> list[Vote]:
    """Each square votes for one answer. The evidence, a record's `analogy`, also shows the draft's share."""
    verdicts, votes = [], defaultdict[tuple[str, ...], float](float)
    squares = sorted({ballot.square for ballot in ballots}, key=lambda one: (sorted(one, reverse=True), one))
    corners = {square: [supports[place]["actions"] for place in square] for square in squares}
    fewest = min((removals(*each) for each in corners.values()), default=0)
    for square, (first, second, far) in corners.items():
        actions, strength = verdict((ballot for ballot in ballots if ballot.square == square), weights)
        strength *= REMOVING_SHARE ** (removals(first, second, far) - fewest)
        votes[actions] += strength * (IDLE_SHARE if far in (first, second) else 1)
        verdicts.append({"supports": list(square), "actions": list(actions)})
    if not any(votes.values()):
        return []
    own = tuple(draft.actions)
    with_draft = votes | {own: votes[own] + weights.get(DRAFT, 0.0) * draft.probability}
    shares = [
        {"actions": list(actions), "share": round(vote / sum(with_draft.values()), DECIMALS)}
        for actions, vote in sorted(with_draft.items(), key=lambda pair: -pair[1])
        if vote
    ]
    evidence = {"analogy": {"squares": verdicts, "votes": shares}}
    return [Vote(list(actions), vote, evidence) for actions, vote in votes.items()]
