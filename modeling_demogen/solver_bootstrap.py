"""Our bootstrap, or the paper's Transformer or a baseline, as the pipeline's solver."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .decoding import continued, solutions
from .episodes import END, Episode
from .parts import Draft, Part, Query, Solver
from .records import InputError, Record
from .scenes import given_entity
from .squares import are_familiar, is_well_formed, words_of
from .vote import UNLIKE_TRAINING

# A support is given up sooner than an answer: an ill-posed one often loops, and its batch waits for it.
SUPPORT_PATIENCE = 1 / 3
LONG_SHARE = 0.5  # of the longest answer in training
UNKNOWN_EDGE = "the answer depends on where the grid ends, which a state beyond training's grid does not say"
SURE_DRAFT = 0.95  # its probability; a right one is usually far surer than one that was cut short


class OnModels(Part):
    """A part that works with the bundle's three models and their processor. The bundle saves those."""

    owner: Any

    def fit(self, workshop: Any) -> None:
        for name in self.models:
            workshop.run.model(name)

    def save(self, folder: Path) -> None:
        """It has nothing of its own."""

    def load(self, folder: Path) -> None:
        """It has nothing of its own."""

    def attach(self, bundle: Any) -> None:
        self.owner = bundle

    def episode(self, query: Query) -> Episode:
        """The state is encoded once for all the instructions that are asked in it."""
        processor = self.owner.processor
        if id(processor) not in query.memo:
            episode = processor.encode_query(query, self.owner.bootstrap.config.sees_far)
            query.memo[id(processor)] = episode.entities
            return episode
        return Episode(processor.encode_words(query["instruction"]), query.memo[id(processor)])

    def support_episode(self, query: Query, support: Record) -> Episode:
        has_state = support.get("state") is not None
        episode = self.episode(Query(support) if has_state else query.asking(support.get("instruction", "")))
        target = self.owner.processor.encode_actions(support.get("actions"))
        return Episode(episode.words, episode.entities, target)


class BootstrapSolver(OnModels, Solver):
    models = ("bootstrap",)

    @property
    def words(self) -> Collection[str]:  # type: ignore[override]
        return self.owner.processor.words

    def check(self, query: Query) -> None:
        self.episode(query)

    def solve(self, queries: Sequence[Query]) -> list[Draft]:
        model, decode = self.owner.bootstrap, self.owner.processor.decode_actions
        share = SUPPORT_PATIENCE if all(query.written is None for query in queries) else 1
        patience = math.ceil(model.config.max_output_tokens * share)
        found = solutions(model, [self.episode(query) for query in queries], patience)
        return [Draft(decode(tokens), chance, tokens[-1] == END) for tokens, chance in found]

    def continued(self, query: Query, start: list[str]) -> list[str]:
        processor = self.owner.processor
        if not set(start) <= set(processor.symbols):
            return start
        prefix = processor.encode_actions(start)[:-1]
        return processor.decode_actions(continued(self.owner.bootstrap, self.episode(query), prefix))

    def review(self, queries: Sequence[Query], drafts: Sequence[Draft]) -> None:
        model, processor, grounding = self.owner.bootstrap, self.owner.processor, self.owner.grounding
        episodes = [self.episode(query) for query in queries]
        self._review_grid(episodes, drafts)
        if model.familiarity is None or not queries:
            return
        longest = model.config.longest_answer or math.inf
        for draft, is_familiar in zip(drafts, are_familiar(model, episodes), strict=True):
            draft.familiar = is_familiar
            # The bootstrap may have cut such a draft to a length that it knows.
            is_long = len(draft.actions) >= LONG_SHARE * longest
            draft.doubted = draft.probability < (SURE_DRAFT if is_long else model.config.unsure_draft)
        if grounding is None:
            return
        checked = grounding.check(episodes, processor, model)
        for query, draft, episode, grounded in zip(queries, drafts, episodes, checked, strict=True):
            if grounded.referent is not None:
                draft.referent = given_entity(query, episode, grounded.referent, processor)
            draft.certainty, draft.refusal = grounded.certainty, grounded.refusal or draft.refusal
            draft.warnings += grounded.warnings
            wordings = {words_of(episode)}
            with suppress(InputError):  # a taught phrase can be judged only if training had its words
                wordings.add(tuple(processor.encode_words(query.written).tolist()))
            if not all(is_well_formed(words, model) for words in wordings):
                draft.warnings.append(UNLIKE_TRAINING)

    def _review_grid(self, episodes: Sequence[Episode], drafts: Sequence[Draft]) -> None:
        """A grid beyond training's is taken to be just large enough, so no answer may rest on that."""
        processor, beyond = self.owner.processor, []
        for place, episode in enumerate(episodes):
            if warnings := processor.beyond_training(episode):
                drafts[place].warnings += warnings
                beyond.append(place)
        again = solutions(self.owner.bootstrap, [episodes[i] for i in beyond], larger_grid=True)
        for place, (tokens, _) in zip(beyond, again, strict=True):
            if processor.decode_actions(tokens) != drafts[place].actions:
                drafts[place].refusal = UNKNOWN_EDGE
