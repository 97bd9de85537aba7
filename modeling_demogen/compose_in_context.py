"""The paper's composer: one model reads all the supports at once. The veto recipe also shows it the draft."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from .configuration_demogen import InContextConfig
from .decoding import by_length, probabilities, solve
from .episodes import END, Episode, collate
from .modeling_parts import InContextModel
from .parts import Composer, Draft, Query, Vote
from .records import MAX_ACTIONS, InputError, Record
from .solver_bootstrap import OnModels
from .vote import odds

MARKER_TOKENS = 3


class InContextComposer(OnModels, Composer):
    models = ("bootstrap", "icl")
    draft_weight = 0.0

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        model, settings = self.owner.icl, self.owner.support_settings
        contexts = map(self._context, queries, drafts, supports)
        episodes = {place: episode for place, episode in enumerate(contexts) if episode is not None}
        limit = model.config.veto_limit if settings.draft and settings.veto else None
        answers = zip(episodes, compose(model, [*episodes.values()], limit), strict=True)
        written = {place: answer.tokens for place, answer in answers if not answer.is_draft}
        ended = {
            i: replace(episodes[i], target=np.array(found)) for i, found in written.items() if END in found
        }
        chances = dict(zip(ended, probabilities(model, [*ended.values()]), strict=True))
        written = {i: found for i, found in written.items() if chances.get(i, 0.0) >= settings.fallback_below}
        decode = self.owner.processor.decode_actions
        return [
            [Vote(decode(written[i]), odds(chances.get(i, 0.0)), finished=i in ended)] if i in written else []
            for i in range(len(queries))
        ]

    def room(self, query: Query, draft: Draft, supports: Sequence[Record]) -> int:
        episode = self._context(query, draft, supports)
        return max(0, len(episode.supports) - self.owner.support_settings.draft) if episode else 0

    def _context(self, query: Query, draft: Draft, supports: Sequence[Record]) -> Episode | None:
        """None where another solver takes words that this model lacks."""
        with suppress(InputError):
            episode = self.episode(query)
            shown = [self.support_episode(query, support) for support in supports]
            if self.owner.support_settings.draft:
                target = self.owner.processor.encode_actions(draft.actions[:MAX_ACTIONS])
                shown.insert(0, replace(episode, target=target))
            return fit_context(replace(episode, supports=tuple(shown)), self.owner.icl.config)
        return None


class Answer(NamedTuple):
    tokens: list[int]
    is_draft: bool


def _markers(config: InContextConfig) -> int:
    return 0 if config.architecture == "paper" and config.counts_in_parts else MARKER_TOKENS


def _query_tokens(episode: Episode, config: InContextConfig) -> int:
    return _markers(config) + len(episode.words) + len(episode.entities) * (not config.hides_state)


def context_tokens(support: Episode, config: InContextConfig) -> int:
    entities = len(support.entities) * config.support_states
    return _markers(config) + entities + len(support.words) + support.target_length


def context_length(episode: Episode, config: InContextConfig) -> int:
    """The tokens of the query and its supports."""
    supports = sum(context_tokens(support, config) for support in episode.supports)
    return _query_tokens(episode, config) + supports


def fit_context(episode: Episode, config: InContextConfig) -> Episode:
    """Drop whole supports from the end until the rest fit. The query and the target are never cut."""
    room = config.max_context - _query_tokens(episode, config)
    for kept, support in enumerate(episode.supports):
        room -= context_tokens(support, config)
        if room < 0:
            return replace(episode, supports=episode.supports[:kept])
    return episode


@torch.no_grad()
def draft_doubts(model: InContextModel, episodes: Sequence[Episode]) -> list[float]:
    """Minus the log-probability of the least likely token of each draft, which is the first support."""
    doubts = [float("inf")] * len(episodes)
    for part in by_length(episodes, [i for i, episode in enumerate(episodes) if episode.supports]):
        batch = collate(
            [replace(episodes[i], target=episodes[i].supports[0].target) for i in part], model.device
        )
        worst = model.log_probs(model.encoder(**batch), batch["labels"]).amin(1)
        for i, log_prob in zip(part, worst.tolist(), strict=True):
            doubts[i] = -log_prob
    return doubts


def without_vetoed_draft(episode: Episode, config: InContextConfig) -> Episode:
    """A wrong draft draws the answer after it, so it goes, unless there is nothing else to go by."""
    if config.forgets_vetoed and len(episode.supports) > 1:
        return replace(episode, supports=episode.supports[1:])
    return episode


def compose(model: InContextModel, episodes: Sequence[Episode], veto_limit: float | None) -> list[Answer]:
    """Answer each episode. With a `veto_limit`, the first support is a draft that stands unless doubted."""
    answers: dict[int, Answer] = {}
    if veto_limit is not None:
        for i, doubt in enumerate(draft_doubts(model, episodes)):
            if doubt <= veto_limit and (draft := episodes[i].supports[0].target) is not None:
                answers[i] = Answer(draft.tolist(), is_draft=True)
        episodes = [without_vetoed_draft(episode, model.config) for episode in episodes]
    for part in by_length(episodes, [i for i in range(len(episodes)) if i not in answers]):
        for i, tokens in zip(part, solve(model, [episodes[i] for i in part]), strict=True):
            answers[i] = Answer(tokens, is_draft=False)
    return [answers[i] for i in range(len(episodes))]
