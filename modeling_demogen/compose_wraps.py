"""Answers that are longer than any in training, because a phrase puts the same actions around others."""

from collections.abc import Sequence

from .parts import Composer, Draft, Proposer, Query, Solver, Vote, solved_support
from .records import Record, clean_instruction
from .rules import BaseRule, has_phrase, without_phrase
from .solver_bootstrap import LONG_SHARE, OnModels
from .vote import odds

SUREST = 0.99


class Wraps(OnModels, Proposer, Composer):
    """Its support is the query without the phrase, to whose shorter answer training's rule adds the rest.

    Squares cannot reach such an answer, since a near corner is as long, and as wrong, as the draft.
    """

    models = ("bootstrap",)
    label = "wraps"

    @property
    def priors(self) -> list[str]:  # type: ignore[override]
        has_limit = self.owner.bootstrap.config.longest_answer is not None
        return ["wrapping phrases"] if has_limit and self.owner.usage.rules else []

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        longest, supports = self.owner.bootstrap.config.longest_answer, [list[Record]() for _ in queries]
        asked = [
            (own, *plain)
            for query, draft, own in zip(queries, drafts, supports, strict=True)
            if longest and len(draft.actions) >= LONG_SHARE * longest and (plain := self._plain(query))
        ]
        answers = solver.solve([query for *_, query in asked]) if asked else []
        for (own, rule, query), answer in zip(asked, answers, strict=True):
            if answer.finished and len(rule.apply(answer.actions)) > longest:
                own.append(solved_support(query, answer, 0.0) | {"without": rule.phrase})
        return supports

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        rules = {rule.phrase: rule for rule in self.owner.usage.rules}
        return [
            [_vote(query, one, rules[one["without"]]) for one in own if one.get("without") in rules]
            for query, own in zip(queries, supports, strict=True)
        ]

    def _plain(self, query: Query) -> tuple[BaseRule, Query] | None:
        """The rule of the query's one wrapping phrase, and the query without it."""
        words = clean_instruction(query["instruction"])
        rules = [rule for rule in self.owner.usage.rules if has_phrase(words, rule.phrase)]
        if len(rules) == 1 and (rest := without_phrase(words, rules[0].phrase)):
            return rules[0], query.asking(rest)
        return None


def _vote(query: Query, support: Record, rule: BaseRule) -> Vote:
    actions = rule.apply(support["actions"])
    part = {"instruction": support["instruction"], "actions": support["actions"], "parts": []}
    tree = {"instruction": query["instruction"], "actions": actions, "rule": rule.in_words(), "parts": [part]}
    return Vote(actions, odds(min(support.get("confidence", SUREST), SUREST)), {"derivation": tree})
