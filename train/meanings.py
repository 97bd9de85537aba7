"""What a trained reading bootstrap makes of training: its manners, and which words pick out an entity."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from modeling_demogen import BootstrapModel
from modeling_demogen.candidates import referents
from modeling_demogen.episodes import Episode, pad
from modeling_demogen.modeling_reader import CLOSE, SAME

EPISODES = 4096
RAREST_SHARE = 0.005
DELETIONS = 32  # tried for each word
NEEDED_SHARE = 0.1  # of a word's deletions, which must change the referent


@torch.no_grad()
def find_known_manners(model: BootstrapModel, examples: Sequence[Episode]) -> list[list[float]]:
    """Where manners crowd together: take the densest crowd's centre, set that crowd aside, and repeat."""
    words = pad([example.words for example in examples[:: -(-len(examples) // EPISODES)]])
    manners = model.reader_encoder.manner(words.to(model.device)).sum(1).float().cpu()
    fewest, known = RAREST_SHARE * len(manners), list[list[float]]()
    while len(manners):
        near = torch.cdist(manners, manners) < CLOSE
        crowd = near[near.sum(1).argmax()]
        if known and crowd.sum() < fewest:
            break
        centre = manners[crowd].mean(0)
        known.append([round(value, 3) for value in centre.tolist()])
        manners = manners[~crowd & ((manners - centre).norm(dim=1) > SAME)]
    return known


def find_referring_words(model: BootstrapModel, examples: Sequence[Episode]) -> list[int]:
    """The words without which the reader often picks another entity."""
    uses: dict[int, list[tuple[Episode, int]]] = defaultdict(list)
    # In random order, since a data set may be sorted by instruction.
    for index in np.random.default_rng(0).permutation(len(examples)):
        for place, word in enumerate(examples[index].words.tolist()):
            if len(uses[word]) < DELETIONS:
                uses[word].append((examples[index], place))
    tried = [use for found in uses.values() for use in found]
    whole = referents(model, [example for example, _ in tried])
    cut = referents(
        model, [Episode(np.delete(example.words, place), example.entities) for example, place in tried]
    )
    changes = np.split(np.not_equal(whole, cut), np.cumsum([len(found) for found in uses.values()])[:-1])
    return sorted(word for word, changed in zip(uses, changes, strict=True) if changed.mean() > NEEDED_SHARE)
