"""Several goals on a grid: each is answered from the state that the last one leaves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from .answering import ParsedQuery
from .joiners import Joiner, Joining, Plan
from .moves import Moves, has_agent, plain_state
from .parts import STATE_FILE, Composer, Draft, Proposer, Query, Solver, Vote
from .records import InputError, Record
from .vote import DECIMALS, odds

FORMAT_VERSION = 1
PRIORS = ("goals in turn",)
# No model trained on a whole instruction, so none may outvote this. Doubts go into the draft's `certainty`.
WEIGHT = odds(1.0)


class Leg(NamedTuple):
    """One goal, with the bundle's record of it and the chance that it is right."""

    query: Query
    record: Record
    chance: float


@dataclass
class Journey:
    """A query's goals in their order, and the answers so far. It ends early if a goal cannot be asked."""

    query: Query
    plan: Plan
    legs: list[Leg] = field(default_factory=list)
    fault: str | None = None


class Goals(Proposer, Composer):
    """Its supports are the goals, each with its state and its answer. It is silent on a single goal.

    Attributes:
        closing: The actions that close a whole episode, and so are left out between goals.
    """

    trained_by = "demogen.train.goals:fit_goals"
    label = "goals"
    draft_weight = 0.0

    def __init__(self) -> None:
        self.joining, self.moves = Joining(), Moves()
        self.closing: list[str] = []
        self._bundle: Any = None

    @property
    def priors(self) -> Sequence[str]:  # type: ignore[override]
        return PRIORS if self.joining.joiners else ()

    def attach(self, bundle: Any) -> None:
        self._bundle = bundle

    def save(self, folder: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "joining": self.joining._asdict(),
            "moves": asdict(self.moves),
            "closing": self.closing,
        }
        (folder / STATE_FILE).write_text(json.dumps(stored, ensure_ascii=False), encoding="utf-8")

    def load(self, folder: Path) -> None:
        stored = json.loads((folder / STATE_FILE).read_bytes())
        if stored.get("format_version") != FORMAT_VERSION:
            raise InputError("the part `goals` is not in a format that this release reads; upgrade demogen")
        joiners = [Joiner(tuple(a), tuple(b), tuple(c), way) for a, b, c, way in stored["joining"]["joiners"]]
        self.joining, self.moves = (
            Joining(**stored["joining"] | {"joiners": joiners}),
            Moves(**stored["moves"]),
        )
        self.closing = stored["closing"]

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        """Doubts of the goals replace the solver's doubts of the whole instruction, which mean nothing."""
        for draft, journey in zip(drafts, self._journeys(queries), strict=True):
            if journey:
                _judge_by_goals(draft, journey)

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        return [
            [
                {
                    **leg.query,
                    "actions": leg.record["actions"],
                    "score": 0.0,
                    "confidence": round(leg.chance, DECIMALS),
                    "goal": number,
                }
                for number, leg in enumerate(journey.legs if journey else (), 1)
            ]
            for journey in self._journeys(queries)
        ]

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        pairs = zip(self._journeys(queries), supports, strict=True)
        return [[self._vote(journey, found)] if journey else [] for journey, found in pairs]

    def _journeys(self, queries: Sequence[Query]) -> list[Journey | None]:
        """None for a query with one goal. All first goals are answered together, then all second ones."""
        keys, going = [(self, query["instruction"]) for query in queries], []
        for query, key in zip(queries, keys, strict=True):
            if key not in query.memo:
                query.memo[key] = journey = self._start(query)
                going += [journey] if journey else []
        while asked := [(one, goal) for one in going if (goal := self._next_goal(one))]:
            # The whole pipeline answers a goal, so that one with a new combination of words gets its analogy.
            answering = self._bundle.answering()
            work = answering.worked_out(answering.drafted([ParsedQuery(goal, [], []) for _, goal in asked]))
            for (one, goal), each in zip(asked, work, strict=True):
                chance = answering.verdict(each).chance * each.draft.certainty
                one.legs.append(Leg(goal, answering.record(each, refuses=False), chance))
            going = [one for one, _ in asked]
        return [query.memo[key] for query, key in zip(queries, keys, strict=True)]

    def _start(self, query: Query) -> Journey | None:
        if not self.joining.joiners or not (plan := self.joining.plan(query["instruction"])).parts:
            return None
        return Journey(query, plan) if has_agent(plain_state(query.get("state"))) else None

    def _next_goal(self, journey: Journey) -> Query | None:
        goals, done = journey.plan.goals(), len(journey.legs)
        if done == len(goals):
            return None
        if done:
            state = self.moves.after(journey.legs[-1].query["state"], journey.legs[-1].record["actions"])
        else:
            state = plain_state(journey.query["state"])
        query = Query({"instruction": goals[done], "state": state}, journey.query.seed, goals[done])
        try:
            self._bundle.solver.check(query)
        except InputError as error:  # a wrong answer can lead off the grid
            journey.fault = f"goal {done + 1} cannot be asked after the goals before it: {error}"
            return None
        return query

    def _vote(self, journey: Journey, supports: Sequence[Record]) -> Vote:
        """A user's support for some `goal` takes the place of our answer to it."""
        answers = {number: leg.record["actions"] for number, leg in enumerate(journey.legs, 1)}
        answers |= {one["goal"]: one["actions"] for one in supports if isinstance(one.get("goal"), int)}
        tree = self._derive(journey.plan, self.moves.aimed(answers.get(n, []) for n in count(1)))
        is_finished = not journey.fault and all(leg.record["finished"] for leg in journey.legs)
        return Vote(tree["actions"], WEIGHT, {"derivation": tree}, is_finished)

    def _derive(self, plan: Plan, answers: Iterator[list[str]]) -> Record:
        """`answers` come in the order in which the goals are carried out."""
        if plan.joiner is None:
            return {"instruction": plan.instruction, "actions": next(answers), "rule": "solver", "parts": []}
        first, second = (self._derive(part, answers) for part in plan.in_order())
        return {
            "instruction": plan.instruction,
            "actions": [action for action in first["actions"] if action not in self.closing]
            + second["actions"],
            "rule": str(plan.joiner),
            "parts": [second, first] if plan.joiner.reverses else [first, second],
        }


def _judge_by_goals(draft: Draft, journey: Journey) -> None:
    records = [leg.record for leg in journey.legs]
    draft.warnings = [f"goal {i}: {each}" for i, one in enumerate(records, 1) for each in one["warnings"]]
    if len({joiner.reverses for joiner in journey.plan.joiners()}) > 1:
        draft.warnings.append(f"the order of the goals is a guess: {'; '.join(journey.plan.goals())}")
    refusals = (f"goal {i}: {one['refusal']}" for i, one in enumerate(records, 1) if one["refusal"])
    draft.refusal = next(refusals, journey.fault)
    familiar = [one.get("familiar") for one in records]
    draft.familiar, draft.doubted = None if None in familiar else all(familiar), False
    draft.referent, draft.certainty = None, prod(leg.chance for leg in journey.legs)
