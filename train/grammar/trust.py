"""Learn on held-out rows how to rank a committee's answers, and how often its first is wrong."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demogen.train.grammar.corpus import Tokens
from modeling_demogen.grammar import END
from modeling_demogen.grammar_committee import LEAST_ALIGNED, Alignment, Committee, Critic, Reading, is_mark

# A few dozen held-out rows cannot fix these weights alone, so each has a normal prior: a mean and a spread.
MERITS = ((0.2, 0.1), (0.6, 0.3), (0.25, 0.1), (-0.5, 0.25), (-0.2, 0.15), (-0.5, 0.15))
DOUBTS = ((3.0, 1.0), (1.0, 0.7), (2.0, 1.0), (1.5, 1.0), (0.3, 0.5), (0.3, 0.5))
ALIGNMENT_ROUNDS = 6
CRITIC_GAIN = 0.02  # in accuracy. Less is not worth the training text that a critic holds.


def trusted(
    committee: Committee, rows: Sequence[Tokens], held: Sequence[Tokens], reuse: float
) -> tuple[Committee, float]:
    """`committee` with its weights, and its accuracy. If little is held out, `reuse` stands in for that."""
    queries = [committee.spelled(words) for words, _ in held]
    answers = [answer for _, answer in held]
    readings = [committee.read(words) for words in queries]
    right = _right(readings, answers)
    if sum(right) < (1 - CRITIC_GAIN) * len(held):
        critic = critic_of(committee, rows)
        judged = [
            [
                reading._replace(merits=(*reading.merits[:3], *critic.faults(words, reading.tree.answer)))
                for reading in found
            ]
            for words, found in zip(queries, readings, strict=True)
        ]
        cases = [
            (np.array([reading.merits for reading in found]), listed.index(answer))
            for found, answer in zip(judged, answers, strict=True)
            if answer in (listed := [reading.tree.answer for reading in found])
        ]
        other = replace(committee, critic=critic, merit_weights=_fitted(cases, MERITS))
        judged = [other.ranked(found) for found in judged]
        if sum(_right(judged, answers)) >= sum(right):
            committee, readings, right = other, judged, _right(judged, answers)
    cases = [
        (np.array([doubts := committee.doubts(words, found[0]), [0] * len(doubts)]), int(is_right))
        for words, found, is_right in zip(queries, readings, right, strict=True)
        if found
    ]
    expected = min(max(1 - reuse, 0.05), 0.95)
    weights = _fitted(cases, [(math.log(expected / (1 - expected)), 2.5), *DOUBTS])
    return replace(committee, doubt_weights=weights), sum(right) / max(len(held), 1)


def critic_of(committee: Committee, rows: Sequence[Tokens]) -> Critic:
    """It spells out no word or piece that the rules do not."""
    sides = (side for grammar in committee.grammars for rule in grammar.rules for side in rule)
    known = {token for side in sides for token in side if isinstance(token, str)}
    critic = Critic({(piece,) for _, answer in rows for piece in answer if piece in known})
    critic.runs |= {run for _, answer in rows for run in critic.runs_of(answer)}
    known = {token for token in known if not is_mark(token)}
    pairs = [[[token for token in side if token in known] for side in row] for row in rows]
    critic.to_words = _aligned([(words, answer) for words, answer in pairs])
    critic.to_pieces = _aligned([(answer, words) for words, answer in pairs])
    return critic


def _right(readings: Sequence[Sequence[Reading]], answers: Sequence[tuple[str, ...]]) -> list[bool]:
    return [
        bool(found) and found[0].tree.answer == answer
        for found, answer in zip(readings, answers, strict=True)
    ]


def _aligned(pairs: Sequence[tuple[list[str], list[str]]]) -> Alignment:
    table: Alignment = defaultdict(lambda: defaultdict(lambda: 1.0))
    for _ in range(ALIGNMENT_ROUNDS):
        counts: Alignment = defaultdict(lambda: defaultdict(float))
        totals: dict[str, float] = defaultdict(lambda: 2.0)  # or a rare source would take every target
        for targets, sources in pairs:
            for target in targets:
                chances = {source: table[target][source] for source in (*sources, END)}
                total = sum(chances.values())
                for source, chance in chances.items():
                    counts[target][source] += chance / total
                    totals[source] += chance / total
        table = {target: {s: n / totals[s] for s, n in row.items()} for target, row in counts.items()}
    kept = {t: {s: round(p, 3) for s, p in row.items() if p > LEAST_ALIGNED} for t, row in table.items()}
    return {target: row for target, row in kept.items() if row}


def _fitted(cases: Sequence[tuple[np.ndarray, int]], prior: Sequence[tuple[float, float]]) -> list[float]:
    """A conditional logit, by Newton's method. A case is its [options, features], and the right option."""
    means, spreads = np.array(prior).T
    weights, precision = means.copy(), np.diag(spreads**-2)
    for _ in range(30):
        gradient, curvature = precision @ (weights - means), precision.copy()
        for options, right in cases:
            scores = options @ weights
            shares = np.exp(scores - np.logaddexp.reduce(scores))
            mean = shares @ options
            gradient += mean - options[right]
            curvature += (options.T * shares) @ options - np.outer(mean, mean)
        step = np.linalg.solve(curvature, gradient)
        weights -= step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-3:
            break
    return weights.round(3).tolist()
