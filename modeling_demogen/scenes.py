"""A query as plain words, and entities with named attributes, which is how the grounding reads it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .episodes import FIRST_ID, Episode
from .processing_demogen import DemoGenProcessor
from .records import POSITION, Entity, Record, clean_state, fold


class Scene(NamedTuple):
    """An episode by the names of its words and values."""

    words: list[str]
    entities: list[Entity]


def scene_of(query: Record) -> Scene:
    """Straight from the text, for a solver that has no processor."""
    words = re.findall(r"\w+", fold(query["instruction"]))
    return Scene(words, clean_state(query.get("state")))


def read_scenes(episodes: Sequence[Episode], processor: DemoGenProcessor) -> list[Scene]:
    """Of a picture's patches, only the cells are read."""
    words, attributes = processor.words, processor.state_schema["attributes"]
    seen: dict[tuple[int, ...], Entity] = {}

    def entity(row: tuple[int, ...]) -> Entity:
        if processor.reads_pictures:
            return {axis: index - 1 for axis, index in zip(POSITION, row, strict=True)}
        if row not in seen:
            pairs = zip(attributes, row, strict=True)
            seen[row] = {
                each["name"]: index - 1 if each["kind"] in POSITION else each["values"][index - 1]
                for each, index in pairs
                if index
            }
        return seen[row]

    columns = len(POSITION if processor.reads_pictures else attributes)
    return [
        Scene(
            [words[i - FIRST_ID] for i in episode.words.tolist() if i >= FIRST_ID],
            [entity(tuple(row)) for row in episode.entities[:, :columns].tolist()],
        )
        for episode in episodes
    ]


def given_entity(query: Record, episode: Episode, row: int, processor: DemoGenProcessor) -> Record:
    """The entity of the query's state, as it was written, that became `row` of the episode's entities.

    For a picture, it is the row and the column of the patch, counted from 0.
    """
    if processor.reads_pictures:
        return dict(read_scenes([episode], processor)[0].entities[row])
    return dict(processor.entity_of(query.get("state"), episode.entities[row]))
