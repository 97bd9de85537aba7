"""Answers that are longer than any in training, because a phrase puts the same actions around others."""

from collections.abc import Sequence

from .parts import Composer, Draft, Query, Vote
from .records import Record, clean_instruction
from .rules import BaseRule, has_phrase, without_phrase
from .solver_bootstrap import OnModels
from .vote import odds

SUREST = 0.99


class WrapsComposer(OnModels, Composer):
    """The solver answers without the phrase, which is shorter, and the rule that training showed adds it.

    Squares cannot reach such an answer, since a near corner is as long, and as wrong, as the draft.
    """

    models = ("bootstrap",)
    label = "wraps"
    always = False

    @property
    def priors(self) -> list[str]:  # type: ignore[override]
        return ["wrapping phrases"] if self.owner.usage.rules else []

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        longest, votes = self.owner.bootstrap.config.longest_answer, [list[Vote]() for _ in queries]
        asked: list[tuple[list[Vote], str, BaseRule, Query]] = []
        for query, draft, own in zip(queries, drafts, votes, strict=True):
            words = clean_instruction(query["instruction"])
            rules = [rule for rule in self.owner.usage.rules if has_phrase(words, rule.phrase)]
            if draft.doubted and len(rules) == 1 and (rest := without_phrase(words, rules[0].phrase)):
                asked.append((own, words, rules[0], query.asking(rest)))
        plain = self.owner.solver.solve([query for *_, query in asked]) if asked else []
        for (own, words, rule, query), answer in zip(asked, plain, strict=True):
            if answer.finished and len(actions := rule.apply(answer.actions)) > longest:
                part = {"instruction": query["instruction"], "actions": answer.actions, "parts": []}
                derivation = {
                    "instruction": words,
                    "actions": actions,
                    "rule": rule.in_words(),
                    "parts": [part],
                }
                own.append(Vote(actions, odds(min(answer.probability, SUREST)), {"derivation": derivation}))
        return votes
