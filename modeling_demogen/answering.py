"""The pipeline: solve, propose, compose, vote and edit, and then the record of each answer."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from .deferred import Deferred
from .parts import Composer, Draft, Part, Proposer, Query, Solver, Vote
from .records import InputError, Record, located
from .rules import BaseRule, rewritten
from .vote import ILL_FORMED, UNLIKE_TRAINING, Verdict, confidence, decide

SETTLING = 4.6  # the weight of a vote that is wrong once in a hundred
TRIED_DRAFTS = 8  # where the first is not valid
GAVE_UP = "decoding gave up before the answer ended"
NOT_VALID = "no answer that was found is well formed and valid"
NO_EFFECT = "the given supports had no effect on the answer"
LISTING_FIELDS = ("supports", "dropped_supports")
FIELDS = (
    *(
        "id",
        "instruction",
        "text",
        "actions",
        "refusal",
        "confidence",
        "warnings",
        "alternatives",
        "finished",
    ),
    *(
        "draft",
        "familiar",
        "answered_by",
        "supports",
        "dropped_supports",
        "analogy",
        "derivation",
        "composed",
    ),
    *("rules", "referent"),
)


class ParsedQuery(NamedTuple):
    query: Query  # as the parts get it
    warnings: list[str]
    rules: list[BaseRule]


@dataclass
class Working:
    """A query on the way to its answer. `votes` are by composer. The `spared` proposers were not asked."""

    parsed: ParsedQuery
    draft: Draft
    supports: list[Record] = field(default_factory=list)
    votes: dict[str, list[Vote]] = field(default_factory=dict)
    alternatives: list[Draft] = field(default_factory=list)
    spared: Sequence[str] = ()


@dataclass
class Answering:
    """A bundle's parts at work.

    Attributes:
        config: The bundle's, for what was learned of the vote.
        accepts: Whether a text is well formed. No support or vote that fails it is kept.
        validator: The user's own test, which only answers must pass.
    """

    solver: Solver
    proposers: Mapping[str, Proposer]
    composers: Mapping[str, Composer]
    config: Any
    separator: str
    accepts: Callable[[str], bool]
    validator: Callable[[str], bool] | None = None

    def drafted(self, parsed: Sequence[ParsedQuery], count: int = 1) -> list[Working]:
        """With the solver's `count` best drafts."""
        queries = [each.query for each in parsed]
        drafts = _one_each(self.solver, self.solver.solve(queries) if queries else [], queries, Draft)
        work = list(map(Working, parsed, drafts))
        if lacking := [each for each in work if count > 1 or not self._is_valid(each.draft.actions)]:
            found = self.solver.alternatives(
                [each.parsed.query for each in lacking], max(count, TRIED_DRAFTS)
            )
            for each, others in zip(lacking, found, strict=True):
                each.alternatives = [one for one in others if one.finished and self._is_valid(one.actions)]
                if each.alternatives and not self._is_valid(each.draft.actions):
                    each.draft = each.alternatives[0]
        for part in {id(part): part for part in self._parts if work}.values():
            part.review(queries, [each.draft for each in work])
        return work

    def worked_out(self, work: list[Working], list_supports: bool = False) -> list[Working]:
        """Propose and compose. A part that does both goes first, and if it is sure the others rest.

        Without `list_supports`, supports that no composer will read are not made.
        """
        if not self.proposers and any(composer.models for composer in self.composers.values()):
            return work  # such a model is lost without supports
        for name in self.composers:
            if name in self.proposers:
                self._compose(name, work, self._proposed(name, work))
        unsettled = [each for each in work if not self._is_settled(each)]
        speaking = {
            name: [each for each in unsettled if composer.always or not each.draft.is_trusted]
            for name, composer in self.composers.items()
            if name not in self.proposers
        }
        needy = {id(each): each for found in speaking.values() for each in found}
        others = [name for name in self.proposers if name not in self.composers]
        for name in others:
            self._proposed(name, work if list_supports else [*needy.values()])
        for each in work:
            each.spared = () if list_supports or id(each) in needy else others
        for name, found in speaking.items():
            self._compose(name, found, [each.supports for each in found])
        return work

    def composed_from(self, work: list[Working], supports: Sequence[Sequence[Record]], insists: bool) -> None:
        """With `insists`, even a trusted draft faces the vote."""
        for each, found in zip(work, supports, strict=True):
            each.supports = list(found) if self.composers else []
        for name, composer in self.composers.items():
            speaking = [each for each in work if insists or composer.always or not each.draft.is_trusted]
            self._compose(name, speaking, [each.supports for each in speaking])
        readers = [name for name in self.composers if name not in self.proposers]
        for each, found in zip(work, supports, strict=True):
            is_read = any(each.votes.get(name) or not self.composers[name].draft_weight for name in readers)
            each.draft.warnings += [NO_EFFECT] * (insists and bool(found) and not is_read)

    def verdict(self, work: Working, scales: Mapping[str, float] | None = None) -> Verdict:
        weights = [self.composers[name].draft_weight for name, votes in work.votes.items() if votes]
        weight = min(weights, default=0.0) * self._is_valid(work.draft.actions)
        return decide(work.draft, work.votes, self.config.scales if scales is None else scales, weight)

    def edited(self, work: Working, actions: list[str]) -> list[str]:
        return rewritten(actions, work.parsed.rules, partial(self.solver.continued, work.parsed.query))

    def record(self, work: Working, count: int = 1, refuses: bool = True) -> Record:
        """docs/api.md describes the fields. With a `count` above 1 it has `alternatives`."""
        (query, notes, rules), draft, verdict = work.parsed, work.draft, self.verdict(work)
        used = min((one.room(query, draft, work.supports) for one in self.composers.values()), default=None)
        actions = self.edited(work, verdict.ranking[0])
        refusal = draft.refusal or (None if verdict.finished else GAVE_UP)
        refusal = refusal or (None if self._is_valid(verdict.ranking[0]) else NOT_VALID)
        is_refused = refuses and refusal is not None
        record = {
            **({"id": query["id"]} if "id" in query else {}),
            "instruction": query.written,
            "text": None if is_refused else self.text(actions),
            "actions": None if is_refused else actions,
            "refusal": refusal,
            # A record must stay fit for JSON, which a picture is not.
            "supports": [{k: v for k, v in one.items() if k != "image"} for one in work.supports[:used]],
            "draft": draft.actions,
            "answered_by": "draft" if verdict.composer is None else self.composers[verdict.composer].label,
            "dropped_supports": len(work.supports) - len(work.supports[:used]),
            "finished": verdict.finished,
            "warnings": list(dict.fromkeys([*notes, *self._warnings(draft, verdict)])),
            **({"rules": [rule.describe() for rule in rules]} if rules else {}),
            **({"familiar": draft.familiar, "analogy": None} if draft.familiar is not None else {}),
            **(verdict.evidence or {}),
        }
        if len(self.composers) > 1:
            heaviest = {
                n: max(votes, key=lambda vote: vote.weight) for n, votes in work.votes.items() if votes
            }
            record["composed"] = {name: vote.actions for name, vote in heaviest.items()}
        if self.config.calibration is not None:
            sureness = confidence(verdict, draft, self.config.calibration, len(record["warnings"]))
            record |= {"referent": draft.referent, "confidence": 0.0 if is_refused else sureness}
        if count > 1:
            answers = [] if is_refused else [*verdict.ranking, *(one.actions for one in work.alternatives)]
            edited = (self.edited(work, list(one)) for one in dict.fromkeys(map(tuple, answers)))
            record["alternatives"] = [{"text": self.text(one), "actions": one} for one in edited][:count]
        return record

    def deferred_record(self, work: Working, count: int = 1) -> Record:
        """The same, with the supports that its answer did without. They are made when they are first read."""

        def listed() -> Record:
            whole = replace(work, supports=list(work.supports))
            for name in work.spared:
                self._proposed(name, [whole])
            return self.record(whole)

        record = self.record(work, count)
        return Deferred(record, LISTING_FIELDS, listed) if work.spared else record

    def text(self, actions: Sequence[str]) -> str:
        return self.separator.join(actions)

    @property
    def _parts(self) -> list[Part]:
        return [self.solver, *self.proposers.values(), *self.composers.values()]

    def _is_valid(self, actions: Sequence[str]) -> bool:
        text = self.text(actions)
        return self.accepts(text) and (self.validator is None or bool(self.validator(text)))

    def _is_settled(self, work: Working) -> bool:
        """Whatever the `scales`, which are chosen on the votes that this leaves."""
        return any(one.weight >= SETTLING for votes in work.votes.values() for one in votes)

    def _proposed(self, name: str, work: Sequence[Working]) -> list[list[Record]]:
        if not work:
            return []
        proposer, queries = self.proposers[name], [each.parsed.query for each in work]
        found = _one_each(
            proposer, proposer.propose(queries, [e.draft for e in work], self.solver), queries, list
        )
        with located(f"the proposer {name}"):
            found = [[one for one in own if self.accepts(self.text(actions_of(one)))] for own in found]
        for each, supports in zip(work, found, strict=True):
            each.supports += supports
        return found

    def _compose(self, name: str, work: Sequence[Working], supports: Sequence[Sequence[Record]]) -> None:
        if work:
            composer, queries = self.composers[name], [each.parsed.query for each in work]
            found = composer.compose(queries, [each.draft for each in work], supports)
            for each, votes in zip(work, _one_each(composer, found, queries, list), strict=True):
                each.votes[name] = [one for one in votes if not one.finished or self._is_valid(one.actions)]

    def _warnings(self, draft: Draft, verdict: Verdict) -> list[str]:
        """An odd wording matters less if an analogy reaches it, and not at all if it can be taken apart."""
        others = [warning for warning in draft.warnings if warning != UNLIKE_TRAINING]
        is_odd = self.config.checks_wording and UNLIKE_TRAINING in draft.warnings
        if verdict.composer in self.proposers:
            return others
        if "analogy" in (verdict.evidence or {}):
            return others + [ILL_FORMED] * is_odd
        needed_analogy = draft.familiar is False and not all(one.always for one in self.composers.values())
        return others + [UNLIKE_TRAINING] * (is_odd or (needed_analogy and not verdict.was_held))


def actions_of(support: object) -> list[str]:
    match support:
        case {"instruction": str(), "actions": list(actions)} if all(isinstance(one, str) for one in actions):
            return actions
    raise InputError(
        f"a support needs an instruction, and actions as a list of text, not {reprlib.repr(support)}"
    )


def _one_each(part: Part, found: Any, queries: Sequence[Query], kind: type) -> Any:
    """A plug-in's slip is named here, and not where it would later fail. Remote code has its own classes."""
    if not isinstance(found, list) or [type(one).__name__ for one in found] != [kind.__name__] * len(queries):
        raise InputError(
            f"{type(part).__name__} must return a list with one {kind.__name__} for each of its "
            f"{len(queries)} queries, not {reprlib.repr(found)}"
        )
    return found


def refused(query: object, error: InputError) -> Record:
    """The record of a query that cannot be read."""
    given = {
        name: query[name] for name in ("id", "instruction") if isinstance(query, Mapping) and name in query
    }
    answer = dict.fromkeys(("text", "actions", "draft")) | {"refusal": str(error), "finished": False}
    return given | answer | {"supports": [], "warnings": []}


def refuse_warned(record: Record) -> None:
    """What `strict` does."""
    if doubts := record["warnings"] or [record["refusal"]] * bool(record["refusal"]):
        raise InputError(f"strict mode refuses an answer with a warning: {'; '.join(doubts)}")
