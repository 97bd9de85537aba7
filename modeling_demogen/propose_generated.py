"""DemoGen's supports: the generator's best candidates, each answered by the solver (section 3.2)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import ClassVar

from .analogy import removals
from .candidates import Candidate, rank_by_manner, rank_candidates
from .edits import MOST_SQUARES
from .parts import Draft, Proposer, Query, Solver, solved_support
from .records import Record
from .solver_bootstrap import OnModels
from .squares import find_squares, rank_by_analogy


class GeneratedProposer(OnModels, Proposer):
    models = ("bootstrap", "generator")
    ranks: ClassVar[bool] = True

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        """A candidate whose answer never ends, or is too unlikely, is no support."""
        bootstrap, processor = self.owner.bootstrap, self.owner.processor
        settings = self.owner.support_settings
        by_analogy = self.ranks and settings.ranking == "analogy"
        # Squares of manners are not in the ranking's order, and only their actions show the plainest.
        cuts_by_squares = by_analogy and settings.count < 3 * MOST_SQUARES
        cuts_by_squares &= bootstrap.config.known_manners is not None
        count = 3 * MOST_SQUARES if cuts_by_squares else settings.count
        chosen = [found[:count] for found in self._candidates(queries)]
        asked = [
            query.asking(processor.decode_words(candidate.words))
            for query, candidates in zip(queries, chosen, strict=True)
            for candidate in candidates
        ]
        # The solver need not have learned an example that it saw once. Training has its answer.
        known = bootstrap.familiarity.exemplars if by_analogy and bootstrap.familiarity else {}
        answers = [
            Draft(processor.decode_actions(tokens))
            if (tokens := known.get(tuple(candidate.words)))
            else draft
            for candidate, draft in zip(chain(*chosen), solver.solve(asked), strict=True)
        ]
        solved = zip(asked, answers, chain(*chosen), strict=True)
        supports = [
            [
                solved_support(query, answer, candidate.score)
                for query, answer, candidate in islice(solved, len(candidates))
                if answer.finished and answer.probability >= settings.min_probability
            ]
            for candidates in chosen
        ]
        if not cuts_by_squares:
            return supports
        return [
            self._plainest_squares(*pair)[: settings.count] for pair in zip(queries, supports, strict=True)
        ]

    def _candidates(self, queries: Sequence[Query]) -> list[list[Candidate]]:
        generator, bootstrap = self.owner.generator, self.owner.bootstrap
        episodes = [self.episode(query) for query in queries]
        settings, seed = self.owner.support_settings, queries[0].seed
        if self.ranks and settings.ranking == "analogy":
            return rank_by_analogy(generator, bootstrap, episodes, settings, seed)
        if self.ranks and settings.ranking == "manner":
            return rank_by_manner(generator, bootstrap, episodes, settings, seed)
        spared = bootstrap.config.referring_words or ()
        return rank_candidates(generator, episodes, settings, seed, self.ranks, spared)

    def _plainest_squares(self, query: Query, supports: Sequence[Record]) -> list[Record]:
        """The same supports, a square at a time."""
        shown = tuple(self.support_episode(query, support) for support in supports)
        squares = find_squares(self.owner.bootstrap, replace(self.episode(query), supports=shown))
        answers = {square: [supports[i]["actions"] for i in square] for square in squares}
        squares.sort(key=lambda square: (removals(*answers[square]), sum(map(len, answers[square]))))
        return [supports[i] for i in dict.fromkeys(chain(*squares, range(len(supports))))]


class UnfilteredProposer(GeneratedProposer):
    """DG-NF: the distinct candidates in the order drawn."""

    ranks = False
