"""Which queries our bootstrap is prepared for, and their squares, which `edits` explains.

With the reader, a change between two corners is one of manner, however it is worded. Otherwise it is one of
words.
"""

from collections.abc import Sequence

import numpy as np
import torch

from .candidates import Candidate, query_random, rank_by_manner, surprises
from .configuration_demogen import SupportSettings
from .edits import Square, best_squares, is_within_reach, propose_squares, scored_corners, squares_by_words
from .episodes import Episode, pad
from .familiarity import Familiarity, Words
from .modeling_parts import BootstrapModel, GeneratorModel
from .modeling_reader import SAME
from .records import InputError

QUERIES_AT_ONCE = 64


def words_of(episode: Episode) -> Words:
    return tuple(episode.words.tolist())


def are_familiar(bootstrap: BootstrapModel, queries: Sequence[Episode]) -> list[bool]:
    """Whether the bootstrap can be trusted with each query.

    The reader takes an instruction for a referent and a manner, so only a new manner is new to it.
    """
    if (known := bootstrap.config.known_manners) is not None:
        distances = np.linalg.norm(_manners(bootstrap, queries)[:, None] - np.array(known), axis=-1)
        return (distances.min(1) <= SAME).tolist()
    return [not _familiarity(bootstrap).gaps(words_of(query)) for query in queries]


def is_well_formed(words: Words, bootstrap: BootstrapModel) -> bool:
    """The reader copes with new wordings, so for it any two neighbours need only have met before."""
    familiarity, reads = _familiarity(bootstrap), bootstrap.config.known_manners is not None
    return (reads and familiarity.is_fluent(words)) or is_within_reach(words, familiarity)


def rank_by_analogy(
    generator: GeneratorModel,
    bootstrap: BootstrapModel,
    queries: Sequence[Episode],
    settings: SupportSettings,
    seed: int,
) -> list[list[Candidate]]:
    """The corners of each query's squares, the nearest square first. A familiar query gets squares too."""
    familiarity, ranked = _familiarity(bootstrap), []
    if bootstrap.config.known_manners is not None:
        # A word of the manner can pass for a referring one, if the reader stumbles where it is missing.
        doubted = {word for word, attribute in familiarity.kinds.items() if not attribute}
        return rank_by_manner(generator, bootstrap, queries, settings, seed, doubted)
    usual = np.inf if generator.config.surprise_limit is None else generator.config.surprise_limit
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        part = queries[start : start + QUERIES_AT_ONCE]
        proposed = [
            propose_squares(words_of(query), familiarity, query_random(query, seed)) for query in part
        ]
        corners = [list({words: 0 for one in found for words in one.corners}) for found in proposed]
        for found, distinct, measured in zip(
            proposed, corners, surprises(generator, part, corners), strict=True
        ):
            # The counts know nothing of the state, and little of grammar. The generator knows both.
            odd = {words for words, surprise in zip(distinct, measured, strict=False) if surprise > usual}
            fitting = [one for one in found if odd.intersection(one.corners) <= familiarity.exemplars.keys()]
            ranked.append([Candidate(*pair) for pair in scored_corners(fitting or found).items()])
    return ranked


def find_squares(bootstrap: BootstrapModel, query: Episode) -> list[Square]:
    """The squares among a query's supports, those of its best supports first."""
    if bootstrap.config.known_manners is not None:
        found = _by_manner(bootstrap, query)
    else:
        found = list(squares_by_words(words_of(query), [words_of(support) for support in query.supports]))
    here = {i for i, one in enumerate(query.supports) if np.array_equal(one.entities, query.entities)}
    return best_squares(filter(here.issuperset, found))


def _familiarity(bootstrap: BootstrapModel) -> Familiarity:
    if bootstrap.familiarity is None:
        raise InputError("supports.ranking analogy needs a bootstrap that knows its training instructions")
    return bootstrap.familiarity


@torch.no_grad()
def _manners(bootstrap: BootstrapModel, episodes: Sequence[Episode]) -> np.ndarray:
    words = pad([episode.words for episode in episodes]).to(bootstrap.device)
    return bootstrap.reader_encoder.manner(words).sum(1).float().cpu().numpy()


def _by_manner(bootstrap: BootstrapModel, query: Episode) -> list[Square]:
    """The two near corners' changes of manner add up to the far corner's.

    An odd wording blurs the query's own manner, so where no sum is close, a looser one will do.
    """
    manners = _manners(bootstrap, [query, *query.supports])
    changes = manners[1:] - manners[0]
    others = np.flatnonzero(np.linalg.norm(changes, axis=-1) > SAME)
    if len(others) < 3:
        return []
    firsts, seconds = (others[side] for side in np.triu_indices(len(others), 1))
    misses = np.linalg.norm((changes[firsts] + changes[seconds])[:, None] - changes[others], axis=-1)
    best = zip(firsts.tolist(), seconds.tolist(), others[misses.argmin(1)].tolist(), strict=True)
    found = {one: miss for one, miss in zip(best, misses.min(1), strict=True) if one[2] not in one[:2]}
    close = [square for square, miss in found.items() if miss < SAME]
    return close or [square for square, miss in found.items() if miss < 2 * SAME]
