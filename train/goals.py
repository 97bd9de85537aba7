"""Fit the part `goals`: its joiners and motions, and then what actions do to entities.

No state is ever shown after an action. So an effect is what lets the solver answer the next goal.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.joining import COLUMNS, SAMPLE, Joined
from demogen.train.single_goals import joined_goals
from demogen.train.workshop import Workshop
from modeling_demogen import InputError
from modeling_demogen.compose_goals import Goals
from modeling_demogen.moves import VANISHES, Moves, cell_of, plain_state
from modeling_demogen.parts import Query, Solver
from modeling_demogen.records import POSITION, Record

TRIALS = 400  # second goals after each action
FAILURES = 40  # of them, on which every effect is tried
MOST_VALUES = 8  # of an attribute that an action might change
SIGNIFICANT = 3.0  # standard deviations in a sign test


class Trial(NamedTuple):
    """A first goal's state, actions and entity, and the second goal with its answer."""

    state: list[Record]
    done: list[str]
    target: Record
    at_target: list[str]  # the actions after the last motion
    goal: str
    answer: list[str]


def fit_goals(part: Goals, workshop: Workshop) -> None:
    if (joined := joined_goals(workshop.data)) is None:
        return
    part.joining, part.moves, part.closing = joined.joining, joined.moves, joined.closing
    solver, rows = workshop.run.solver, list(workshop.data.rows("train", SAMPLE, workshop.seed, COLUMNS))
    values, trials = _values(rows), list(_trials(rows, joined))
    if not part.moves.headings and (turns := _turns(part.moves, rows)):
        some, ways = _spread(trials), [part.moves, replace(part.moves, turns=turns)]
        part.moves = max(ways, key=lambda way: sum(_are_solved([(way, one) for one in some], solver)))
    for action in sorted({action for one in trials for action in one.at_target}):
        own = _spread([one for one in trials if action in one.at_target])
        part.moves = _with_effects(part.moves, action, own, values, solver)
    for action, effects in part.moves.effects.items():
        for effect in effects:
            change = "changes {} from {!r} to {!r}".format(*effect) if effect else "removes the entity"
            say(f"goals: {action!r} {change}")


def _trials(rows: Sequence[Record], joined: Joined) -> Iterator[Trial]:
    moves = joined.moves
    for row in rows:
        goals = joined.joining.plan(row["instruction"]).goals()
        if len(goals) > 1 and (pieces := joined.cut(row, goals)):
            state, (done, answer, *_) = plain_state(row["state"]), pieces
            cell = moves.reached([*moves.poses(state[0], done)][-1])
            target = next(one for one in state[1:] if cell_of(one) == cell)
            arrival = max((i for i, action in enumerate(done) if action in moves.motions), default=-1)
            yield Trial(state, done, target, done[arrival + 1 :], goals[1], answer)


def _spread(trials: Sequence[Trial]) -> Sequence[Trial]:
    return trials[:: 1 + len(trials) // TRIALS]


def _turns(moves: Moves, rows: Sequence[Record]) -> list[list[str]]:
    """The commonest way to open with 0 to 3 right turns, if the rows show each."""
    openings = (moves.opening(row["actions"]) for row in rows)
    counts = Counter(tuple(action for action in one if action in moves.motions) for one in openings)
    commonest = {moves.turned(one): list(one) for one, _ in reversed(counts.most_common())}
    return [commonest[turns] for turns in range(4)] if len(commonest) == 4 else []


def _values(rows: Sequence[Record]) -> dict[str, list[Any]]:
    """Of the attributes that have few."""
    found = defaultdict(set)
    for name, value in (pair for row in rows for thing in (row["state"] or ())[1:] for pair in thing.items()):
        if value is not None and name not in POSITION:
            found[name].add(value)
    return {name: sorted(own) for name, own in found.items() if len(own) <= MOST_VALUES}


def _with_effects(
    moves: Moves, action: str, trials: Sequence[Trial], values: dict[str, list[Any]], solver: Solver
) -> Moves:
    """Add the effect that mends most failures, for as long as it mends clearly more than it breaks."""

    def adding(effect: Sequence[Any]) -> Moves:
        return replace(moves, effects=moves.effects | {action: [*moves.effects.get(action, []), effect]})

    right = _are_solved([(moves, trial) for trial in trials], solver)
    while failures := [trial for trial, is_right in zip(trials, right, strict=True) if not is_right][
        :FAILURES
    ]:
        tried = [(effect, one) for one in failures for effect in _effects(one.target, values)]
        mended = dict.fromkeys((effect for effect, _ in tried), 0)  # a tie goes to vanishing, which is first
        solved = _are_solved([(adding(effect), one) for effect, one in tried], solver)
        for (effect, _), is_right in zip(tried, solved, strict=True):
            mended[effect] += is_right
        # Vanishing mends all that a change does, and may break what the change does not. So both are tested.
        best = [VANISHES, *sorted(filter(None, mended), key=lambda effect: -mended[effect])[:2]]
        outcomes = {one: _are_solved([(adding(one), trial) for trial in trials], solver) for one in best}
        effect = max(outcomes, key=lambda one: sum(outcomes[one]))
        changed = sum(old != new for old, new in zip(right, outcomes[effect], strict=True))
        if sum(outcomes[effect]) - sum(right) <= SIGNIFICANT * math.sqrt(changed):
            break
        moves, right = adding(effect), outcomes[effect]
    return moves


def _effects(thing: Record, values: dict[str, list[Any]]) -> Iterator[tuple[Any, ...]]:
    yield VANISHES
    for name, old in thing.items():
        yield from ((name, old, new) for new in values.get(name, ()) if new != old)


def _are_solved(trials: Sequence[tuple[Moves, Trial]], solver: Solver) -> list[bool]:
    asked = [
        Query({"instruction": one.goal, "state": moves.after(one.state, one.done)}) for moves, one in trials
    ]
    readable = [number for number, query in enumerate(asked) if _is_readable(query, solver)]
    drafts = dict(zip(readable, solver.solve([asked[number] for number in readable]), strict=True))
    return [
        number in drafts and [*moves.aimed([one.done, drafts[number].actions])][1] == one.answer
        for number, (moves, one) in enumerate(trials)
    ]


def _is_readable(query: Query, solver: Solver) -> bool:
    try:
        solver.check(query)
    except InputError:
        return False
    return True
