"""The text recipe's composer by analogy: exact rewrites complete the squares among any supports."""

from collections.abc import Collection, Sequence

from .analogy import DRAFT, Ballot, rewritten_squares, tally
from .edits import best_squares, squares_by_words
from .parts import Composer, Draft, Query, Vote
from .propose_edits import split_words
from .records import Record


class RewritesComposer(Composer):
    """`weights` has the say of each rewrite that proved reliable on `dev`."""

    trained_by = "demogen.train.edits:fit_rewrites"
    reads = ("icl.rewrites",)
    priors = ("rewrites",)
    always = False

    def __init__(self) -> None:
        self.weights: dict[str, float] = {}

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        weights = self.weights | {DRAFT: self.draft_weight}
        return [
            tally(rewrite_ballots(query, found, self.weights), found, draft, weights)
            for query, draft, found in zip(queries, drafts, supports, strict=True)
        ]


def rewrite_ballots(query: Query, supports: Sequence[Record], voters: Collection[str]) -> list[Ballot]:
    ids: dict[str, int] = {}
    own, *others = (
        tuple(ids.setdefault(word.casefold(), len(ids)) for word in split_words(one["instruction"]))
        for one in (query, *supports)
    )
    here = {place for place, support in enumerate(supports) if support.get("state") is None}
    squares = best_squares(filter(here.issuperset, squares_by_words(own, others)))
    return list(rewritten_squares(squares, supports, voters))
