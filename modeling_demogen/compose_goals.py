"""Several goals on a grid: the solver answers each from the state that the last one leaves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from .joiners import Joiner, Joining, Plan
from .moves import Moves, cell_of, plain_state
from .parts import DRAFT_WEIGHT, STATE_FILE, Composer, Draft, Proposer, Query, Solver, Vote
from .records import InputError, Record

FORMAT_VERSION = 1
LEAST_WEIGHT = 2 * DRAFT_WEIGHT  # the solver never trained on the whole instruction
PRIORS = ("goals in turn",)


@dataclass
class Journey:
    """A query's goals in their order, and the answers so far. It ends early if a goal cannot be asked."""

    query: Query
    plan: Plan
    steps: list[tuple[Query, Draft]] = field(default_factory=list)
    fault: str | None = None


class Goals(Proposer, Composer):
    """Its supports are the goals, each with its state and its answer. It is silent on a single goal.

    Attributes:
        closing: The actions that close a whole episode, and so are left out between goals.
        weight: Minus the log of its error rate on `dev`.
    """

    trained_by = "demogen.train.goals:fit_goals"
    label = "goals"

    def __init__(self) -> None:
        self.joining, self.moves = Joining(), Moves()
        self.closing: list[str] = []
        self.weight = LEAST_WEIGHT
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
            "weight": self.weight,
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
        self.closing, self.weight = stored["closing"], stored["weight"]

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        """The solver's doubts of the goals replace those of the whole instruction, which mean nothing."""
        if not self.joining.joiners:
            return
        solver = self._bundle.solver
        journeys = self.travel(queries, solver)
        if steps := [step for journey in journeys if journey for step in journey.steps]:
            solver.review([query for query, _ in steps], [draft for _, draft in steps])
        for draft, journey in zip(drafts, journeys, strict=True):
            if journey:
                _judge_by_goals(draft, journey)

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        return [
            [
                {
                    "instruction": query["instruction"],
                    "state": query["state"],
                    "actions": draft.actions,
                    "score": 0.0,
                    "confidence": draft.probability * draft.certainty * draft.finished,
                    "goal": number,
                }
                for number, (query, draft) in enumerate(journey.steps if journey else (), 1)
            ]
            for journey in self.travel(queries, solver)
        ]

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        return [self._votes(query, found) for query, found in zip(queries, supports, strict=True)]

    def travel(self, queries: Sequence[Query], solver: Solver) -> list[Journey | None]:
        """None for a query with one goal. All first goals are solved together, then all second ones."""
        new = [query for query in queries if self._key(query) not in query.memo]
        for query in new:
            plan = self._plan(query)
            query.memo[self._key(query)] = Journey(query, plan) if plan.parts else None
        going = list({id(one): one for query in new if (one := query.memo[self._key(query)])}.values())
        while asked := [(one, goal) for one in going if (goal := self._next_goal(one, solver))]:
            for (one, goal), draft in zip(asked, solver.solve([goal for _, goal in asked]), strict=True):
                one.steps.append((goal, draft))
            going = [one for one, _ in asked]
        return [query.memo[self._key(query)] for query in queries]

    def _key(self, query: Query) -> tuple[object, str]:
        return self, query["instruction"]

    def _plan(self, query: Query) -> Plan:
        whole = Plan(query["instruction"])
        plan = self.joining.plan(whole.instruction) if self.joining.joiners else whole
        state = plain_state(query.get("state")) if plan.parts else []
        return plan if state and None not in cell_of(state[0]) else whole

    def _next_goal(self, journey: Journey, solver: Solver) -> Query | None:
        goals, done = journey.plan.goals(), len(journey.steps)
        if done == len(goals):
            return None
        if done:
            last, draft = journey.steps[-1]
            state = self.moves.after(last["state"], draft.actions)
        else:
            state = plain_state(journey.query["state"])
        query = Query({"instruction": goals[done], "state": state}, journey.query.seed)
        try:
            solver.check(query)
        except InputError as error:  # a wrong answer can lead off the grid
            journey.fault = f"goal {done + 1}, {goals[done]!r}, was not reached: {error}"
            return None
        return query

    def _votes(self, query: Query, supports: Sequence[Record]) -> list[Vote]:
        own = sorted((one for one in supports if "goal" in one), key=lambda one: one["goal"])
        if not own:
            return []
        plan = self.joining.plan(query["instruction"])
        missing = len(plan.goals()) - len(own)
        tree = self._derive(plan, iter([one["actions"] for one in own] + [[]] * missing))
        is_finished = not missing and all(one.get("confidence", 1) for one in own)
        return [Vote(tree["actions"], self.weight, {"derivation": tree}, is_finished)]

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
    def about(number: int, doubt: str) -> str:
        return f"goal {number}: {doubt}"

    parts = [part for _, part in journey.steps]
    draft.warnings = [about(i, each) for i, part in enumerate(parts, 1) for each in part.warnings]
    draft.warnings += [journey.fault] if journey.fault else []
    if len({joiner.reverses for joiner in journey.plan.joiners()}) > 1:
        draft.warnings.append(f"the order of the goals is a guess: {'; '.join(journey.plan.goals())}")
    draft.refusal = next((about(i, part.refusal) for i, part in enumerate(parts, 1) if part.refusal), None)
    familiar = [part.familiar for part in parts]
    draft.familiar, draft.doubted = None if None in familiar else all(familiar), False
    draft.referent, draft.certainty = None, prod(part.certainty for part in parts)
