"""A picture's patches as entities with a colour, a shape and a size, so that counting can judge a query.

Two patches have one colour if every word of colour that the reader learned says the same of both.
"""

from collections.abc import Sequence

import numpy as np
import torch

from .episodes import Episode
from .modeling_parts import BootstrapModel
from .modeling_patches import SAME_SIZE, TraitMatch
from .scenes import Scene

TOPICS = ("colour", "shape")
SPEAKS = 1 / 3  # a word's share for a topic, which is that before any training


@torch.no_grad()
def add_looks(scenes: Sequence[Scene], episodes: Sequence[Episode], bootstrap: BootstrapModel) -> None:
    """Does nothing unless the bootstrap reads a picture's colours, shapes and sizes apart."""
    match = bootstrap.reader_encoder.reader.match if bootstrap.config.architecture == "reader" else None
    if not isinstance(match, TraitMatch) or not bootstrap.config.referring_words:
        return
    numbers: dict[bytes, int] = {}
    kinds = [
        [numbers.setdefault(patch.tobytes(), len(numbers)) for patch in one.entities[1:, -match.values :]]
        for one in episodes
    ]
    if not numbers:
        return
    patches = np.stack([np.frombuffer(patch, episodes[0].entities.dtype) for patch in numbers])
    words = torch.tensor([bootstrap.config.referring_words], device=bootstrap.device)
    fit, extent = match.fit_and_extent(words, torch.tensor(patches, device=bootstrap.device)[None])
    speaks, sizes = match.topics_of(words)[0] > SPEAKS, extent[0].tolist()
    values = {
        topic: ["".join(map(str, signs)) for signs in (fit[0, speaks[:, i], :, i].T > 0).int().tolist()]
        for i, topic in enumerate(TOPICS)
    }
    for scene, own in zip(scenes, kinds, strict=True):
        for entity, kind in zip(scene.entities[1:], own, strict=True):
            entity |= {topic: values[topic][kind] for topic in TOPICS}
            # An outline's blur must not make one of two equal things the smaller.
            entity["size"] = min(sizes[other] for other in own if SAME_SIZE * sizes[other] >= sizes[kind])
