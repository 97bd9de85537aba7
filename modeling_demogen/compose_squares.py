"""The grid recipe's composer: the in-context model completes each square, beside the exact rewrites."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from .analogy import COMPOSER, DRAFT, Ballot, is_open, rewritten_squares, tally
from .decoding import solutions
from .edits import Square
from .episodes import END, NO_TOKENS, Episode
from .modeling_parts import InContextModel
from .parts import Composer, Draft, Query, Vote
from .processing_demogen import DemoGenProcessor
from .records import InputError, Record
from .solver_bootstrap import OnModels
from .squares import find_squares
from .vote import UNLIKE_TRAINING, odds

SQUARES_AT_ONCE = 256

Corners = tuple[tuple[str, ...], ...]  # the three answers of a square


class SquaresComposer(OnModels, Composer):
    """Without `supports.draft`, every query is composed, and no square means no action."""

    models = ("bootstrap", "icl")

    @property
    def always(self) -> bool:  # type: ignore[override]
        return not self.owner.support_settings.draft

    @property
    def draft_weight(self) -> float:  # type: ignore[override]
        return 0.0 if self.always else (self.owner.icl.config.vote_weights or {}).get(DRAFT, 0.0)

    def compose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], supports: Sequence[Sequence[Record]]
    ) -> list[list[Vote]]:
        model = self.owner.icl
        weights = (model.config.vote_weights or {COMPOSER: 1.0}) | {DRAFT: self.draft_weight}
        squares = list(map(self._squares, queries, supports))
        ballots = cast_ballots(model, self.owner.processor, supports, squares, weights)
        votes = [tally(*each, weights) for each in zip(ballots, supports, drafts, strict=True)]
        for draft, found in zip(drafts, votes, strict=True):
            if self.always and not found:
                draft.warnings.append(UNLIKE_TRAINING)
                found.append(Vote([], odds(0.0)))
        return votes

    def _squares(self, query: Query, supports: Sequence[Record]) -> list[Square]:
        with suppress(InputError):  # another solver may take or write what these models lack
            shown = tuple(self.support_episode(query, support) for support in supports)
            return find_squares(self.owner.bootstrap, replace(self.episode(query), supports=shown))
        return []


def cast_ballots(
    model: InContextModel,
    processor: DemoGenProcessor,
    supports: Sequence[Sequence[Record]],
    squares: Sequence[Sequence[Square]],
    weights: Mapping[str, float],
) -> list[list[Ballot]]:
    """Each query's ballots from its `squares`, which are places among its supports.

    The model is asked only about squares in which its ballot could make a difference.
    """
    ballots = [
        [*rewritten_squares(found, own, weights)] for own, found in zip(supports, squares, strict=True)
    ]
    asked = [
        {
            square: tuple(tuple(own[place]["actions"]) for place in square)
            for square in found
            if COMPOSER in weights and is_open([one for one in cast if one.square == square], weights)
        }
        for own, found, cast in zip(supports, squares, ballots, strict=True)
    ]
    # Squares often have the same three answers.
    composed = _completed(model, processor, dict.fromkeys(three for each in asked for three in each.values()))
    return [
        [Ballot(COMPOSER, *composed[three], square) for square, three in each.items() if three in composed]
        + cast
        for each, cast in zip(asked, ballots, strict=True)
    ]


def _completed(
    model: InContextModel, processor: DemoGenProcessor, squares: Iterable[Corners]
) -> dict[Corners, tuple[list[str], float]]:
    """The model's answer and its probability, for each square that fits its context and gets an end."""
    config, composed = model.config, {}
    # It reads no word and no state.
    blank = Episode(NO_TOKENS, NO_TOKENS.reshape(0, len(config.attribute_kinds) + config.patch_values))
    shown = {
        corners: replace(
            blank, supports=tuple(replace(blank, target=processor.encode_actions(a)) for a in corners)
        )
        for corners in squares
    }
    fitting = [corners for corners, episode in shown.items() if episode.support_length <= config.max_context]
    fitting.sort(key=lambda corners: shown[corners].support_length)
    for start in range(0, len(fitting), SQUARES_AT_ONCE):
        part = fitting[start : start + SQUARES_AT_ONCE]
        # One change can multiply the other's length, but an answer that loops keeps its whole batch waiting.
        patience = min(config.max_output_tokens, 16 + 3 * shown[part[-1]].support_length // 2)
        found = solutions(model, [shown[corners] for corners in part], patience)
        for corners, (tokens, chance) in zip(part, found, strict=True):
            if tokens[-1] == END:
                composed[corners] = processor.decode_actions(tokens), chance
    return composed
