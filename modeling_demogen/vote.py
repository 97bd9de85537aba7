"""The vote, which is the only place where answers meet, and the confidence that follows from it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .parts import Draft, Vote
from .records import Record

UNLIKE_TRAINING = "the instruction is unlike any in training, and no analogy reaches it"
ILL_FORMED = "the instruction is worded unlike any in training, so its analogy is a guess"
ABSTAINING = 1.0  # weight that goes to no answer, so that a few weak votes show little
KEPT_BY_WARNING = 0.5  # of the confidence. Dev has too few faulty queries to measure it on.
SUREST = 1e-6
DECIMALS = 4


class Verdict(NamedTuple):
    """A query's answers, the winner first.

    Attributes:
        chance: The winner's, before calibration.
        composer: The one that gave the winner most weight. None is the draft alone.
        was_held: Whether any composer voted.
    """

    ranking: list[list[str]]
    chance: float
    finished: bool
    composer: str | None = None
    evidence: Record | None = None
    was_held: bool = False


def odds(probability: float) -> float:
    """The weight of a lone vote whose chance in the verdict is `probability`."""
    probability = min(max(probability, SUREST), 1 - SUREST)
    return probability / (1 - probability)


def decide(
    draft: Draft, votes: Mapping[str, Sequence[Vote]], scales: Mapping[str, float], draft_weight: float
) -> Verdict:
    """`votes` and `scales` are by composer. Of equal answers, the first composer's wins."""
    cast = [(name, vote, scales.get(name, 1.0) * vote.weight) for name in votes for vote in votes[name]]
    if not any(weight for *_, weight in cast):
        return Verdict([draft.actions], draft.probability, draft.finished)
    totals = defaultdict[tuple[str, ...], float](float)
    for _, vote, weight in cast:
        totals[tuple(vote.actions)] += weight
    totals[tuple(draft.actions)] += draft_weight * draft.probability
    ranking = [list(actions) for actions in sorted(totals, key=lambda one: -totals[one]) if totals[actions]]
    backing = sorted((each for each in cast if each[1].actions == ranking[0]), key=lambda each: -each[2])
    return Verdict(
        ranking,
        max(totals.values()) / (ABSTAINING + sum(totals.values())),
        backing[0][1].finished if backing else draft.finished,
        backing[0][0] if backing else None,
        {name: value for _, vote, _ in reversed(backing) for name, value in (vote.evidence or {}).items()},
        was_held=True,
    )


def log_odds(verdict: Verdict, draft: Draft) -> float:
    """Before calibration. Every answer rests on the solver's choice of referent, so that counts too."""
    return math.log(odds(verdict.chance * draft.certainty))


def source_of(verdict: Verdict) -> str:
    """The key of its calibration: a vote's shares and a draft's probabilities have different scales."""
    return "icl" if verdict.was_held else "draft"


def confidence(
    verdict: Verdict, draft: Draft, calibration: Mapping[str, Sequence[float]], warnings: int
) -> float:
    slope, offset = calibration.get(source_of(verdict), (1.0, 0.0))
    calibrated = (1 + math.tanh((slope * log_odds(verdict, draft) + offset) / 2)) / 2
    return round(calibrated * KEPT_BY_WARNING**warnings, DECIMALS)
