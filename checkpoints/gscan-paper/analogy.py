"""Answering from squares. The composer decodes each one, a few exact rewrites try each one, and all vote.

In a square, the query's answer is to one near corner's as the other near corner's is to the far corner's.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from .episodes import END, Episode, from_run_tokens, to_run_tokens
from .modeling_parts import BootstrapModel, InContextModel
from .processing_demogen import DemoGenProcessor
from .records import Record
from .squares import Square, find_squares, removals
from .supports import solutions

# Actions as text, one character for each symbol, so that a rewrite is a string operation.
Actions = str

COMPOSER, DRAFT = "composer", "draft"
SQUARES_AT_ONCE = 256
IDLE_SHARE = 0.5  # of its vote, for a square in which one change shows no effect and so may hide one
REMOVING_SHARE = 0.7  # for each change that removes a symbol, since its place must then be guessed
ABSTAINING = 1.0
DECIMALS = 3


class Ballot(NamedTuple):
    voter: str  # the composer, the draft, or a rewrite
    actions: Actions
    sureness: float  # from 0 to 1
    square: Square | None = None


def as_text(tokens: Sequence[int] | np.ndarray | None, max_run: int) -> Actions:
    return "".join(map(chr, from_run_tokens([] if tokens is None else map(int, tokens), max_run)))


def as_tokens(actions: Actions, max_run: int) -> list[int]:
    return to_run_tokens(map(ord, actions), max_run)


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


def cast_ballots(
    composer: InContextModel,
    queries: Sequence[Episode],
    squares: Sequence[Sequence[Square]],
    voters: Collection[str],
) -> list[list[Ballot]]:
    """Each query's ballots from its `squares`, which are places among its supports."""
    max_run = composer.config.max_run
    shown: dict[tuple[Actions, ...], Episode] = {}  # squares often have the same three answers
    asked = []
    for query, found in zip(queries, squares, strict=True):
        episodes = [
            replace(query, target=None, supports=tuple(query.supports[i] for i in one)) for one in found
        ]
        asked.append([tuple(as_text(corner.target, max_run) for corner in one.supports) for one in episodes])
        shown |= zip(asked[-1], episodes, strict=True)
    composed = _compose(composer, shown) if COMPOSER in voters else {}

    rewritten = cache(rewrite)

    def of_square(square: Square, corners: tuple[Actions, ...]) -> Iterator[Ballot]:
        if corners in composed:
            yield Ballot(COMPOSER, *composed[corners], square)
        for name in filter(voters.__contains__, REWRITES):
            answers = rewritten(name, *corners)
            yield from (Ballot(name, actions, 1 / len(answers), square) for actions in answers)

    return [
        [ballot for pair in zip(found, corners, strict=True) for ballot in of_square(*pair)]
        for found, corners in zip(squares, asked, strict=True)
    ]


def _compose(
    composer: InContextModel, shown: Mapping[tuple[Actions, ...], Episode]
) -> dict[tuple[Actions, ...], tuple[Actions, float]]:
    """The composer's answer and its probability, for each square that fits its context and gets an end."""
    config, composed = composer.config, {}
    fitting = [corners for corners, episode in shown.items() if episode.support_length <= config.max_context]
    fitting.sort(key=lambda corners: shown[corners].support_length)
    for start in range(0, len(fitting), SQUARES_AT_ONCE):
        part = fitting[start : start + SQUARES_AT_ONCE]
        # One change can multiply the other's length, but an answer that loops keeps its whole batch waiting.
        patience = min(config.max_output_tokens, 16 + 3 * shown[part[-1]].support_length // 2)
        found = solutions(composer, [shown[corners] for corners in part], patience)
        for corners, (tokens, chance) in zip(part, found, strict=True):
            if tokens[-1] == END:
                composed[corners] = as_text(tokens, config.max_run), chance
    return composed


def verdict(ballots: Sequence[Ballot], weights: Mapping[str, float]) -> tuple[Actions, float]:
    """A square's one answer, with the strength of its best ballot: voters that agree often err together."""
    strengths = defaultdict(list)
    for ballot in ballots:
        strengths[ballot.actions].append(weights.get(ballot.voter, 0.0) * ballot.sureness)
    actions = max(strengths, key=lambda actions: sum(strengths[actions]))
    return actions, max(strengths[actions])


class Analogy(NamedTuple):
    """How a query's vote went."""

    squares: list[tuple[Square, Actions]]  # each with the answer that it gave most weight to
    votes: list[tuple[Actions, float]]

    @property
    def chance(self) -> float:
        """The winner's share, had some votes gone to no answer. So a few weak votes show little."""
        return self.votes[0][1] / (ABSTAINING + sum(vote for _, vote in self.votes))

    def describe(self, processor: DemoGenProcessor) -> Record:
        """As an answer lists it."""

        def name(actions: Actions) -> list[str]:
            return processor.decode_actions(as_tokens(actions, processor.max_run))

        total = sum(vote for _, vote in self.votes)
        return {
            "squares": [
                {"supports": list(square), "actions": name(actions)} for square, actions in self.squares
            ],
            "votes": [
                {"actions": name(actions), "share": round(vote / total, DECIMALS)}
                for actions, vote in self.votes
            ],
        }


def hold_votes(
    composer: InContextModel, bootstrap: BootstrapModel, queries: Sequence[Episode], drafts: Sequence[Ballot]
) -> list[Analogy | None]:
    """The vote on each query, whose supports are solved. It is None where no square gives an answer."""
    weights = composer.config.vote_weights or {COMPOSER: 1.0}
    squares = [find_squares(bootstrap, query) for query in queries]
    cast = cast_ballots(composer, queries, squares, weights)
    max_run = composer.config.max_run
    return [tally(*each, weights, max_run) for each in zip(queries, cast, drafts, strict=True)]


def tally(
    query: Episode, ballots: Sequence[Ballot], draft: Ballot, weights: Mapping[str, float], max_run: int
) -> Analogy | None:
    """Each square votes for one answer, and so does the draft."""
    verdicts, votes = [], defaultdict[Actions, float](float)
    squares = dict.fromkeys(ballot.square for ballot in ballots if ballot.square)
    corners = {square: [as_text(query.supports[i].target, max_run) for i in square] for square in squares}
    fewest = min((removals(*each) for each in corners.values()), default=0)
    for square, (first, second, far) in corners.items():
        actions, strength = verdict([ballot for ballot in ballots if ballot.square == square], weights)
        strength *= REMOVING_SHARE ** (removals(first, second, far) - fewest)
        votes[actions] += strength * (IDLE_SHARE if far in (first, second) else 1)
        verdicts.append((square, actions))
    if not any(votes.values()):
        return None
    votes[draft.actions] += verdict([draft], weights)[1]
    return Analogy(verdicts, sorted((pair for pair in votes.items() if pair[1]), key=lambda pair: -pair[1]))
