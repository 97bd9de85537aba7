"""Demonstrations for the reader in which one clause sits inside another.

One training instruction's opening, up to its relation, goes before another's whole description:

    pull the square above a | box        push the | circle beside a red box
    pull the square above a circle beside a red box

In the second one's state, the relations that counting has learned say which entity is then meant, if one is.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.grounding import learn_words
from demogen.train.loop import CHECKPOINT, Stage
from demogen.train.reader_alone import referent_rows, restart_reader, score, train_reader, with_referents
from demogen.train.settings import BootstrapTraining
from modeling_demogen import BootstrapModel, DemoGenProcessor
from modeling_demogen.episodes import Episode
from modeling_demogen.grounding import Grounding
from modeling_demogen.scenes import Scene, read_scenes

NESTING_CHECKPOINT = f"nesting-{CHECKPOINT}"
COUNTED = 8192  # examples, from which the naming words and the relations are learned
LEAST_SHARE = 0.05  # of them, which must describe two entities
TRIES = 250_000  # of an opening before a description. Few of them describe exactly one entity.
MOST_DEMONSTRATIONS = 16_000
RATE_SHARE = 0.5  # of the peak learning rate
MOST_HARM = 0.01  # to the share of dev referents that the reader finds


class Cut(NamedTuple):
    """An example with one relation, and where each of its two descriptions starts."""

    example: Episode
    scene: Scene
    first: int
    second: int


def refine_reader(
    model: BootstrapModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    processor: DemoGenProcessor,
    settings: BootstrapTraining,
    stage: Stage,
) -> None:
    """Make sure of a reader of pictures or of relations, and then teach it to nest relations."""
    random = np.random.default_rng(stage.seed)
    shuffled = [examples[i] for i in random.permutation(len(examples)) if len(examples[i].entities) > 1]
    scenes = read_scenes(shuffled[:COUNTED], processor)
    referents = [1 + row for row in referent_rows(model, shuffled[:COUNTED])]
    grounding = learn_words(scenes, True, referents)
    # Also where counting cannot tell how: the last phrase is then not true of the referent.
    relates = LEAST_SHARE * len(scenes) < sum(
        not last.values.items() <= scene.entities[row].items()
        for scene, row in zip(scenes, referents, strict=True)
        for last in grounding.phrases(scene.words)[1:][-1:]
    )
    if settings.reader_restarts and (relates or processor.reads_pictures):
        restart_reader(model, shuffled, dev, settings, stage)
    if not (relates and settings.nesting_steps):
        return
    if not (nested := nested_demonstrations(shuffled, grounding, processor, random)):
        return

    say(f"{stage.name}: {len(nested)} demonstrations have a clause inside a clause")
    reader, scored = model.reader_encoder.reader, with_referents(model, dev)
    weights, before = deepcopy(reader.state_dict()), score(reader, scored)["dev_referents"]
    usual = with_referents(model, shuffled[: settings.nesting_steps * settings.batch_size])
    again = replace(settings, steps=settings.nesting_steps, learning_rate=RATE_SHARE * settings.learning_rate)
    own = replace(stage, checkpoint=NESTING_CHECKPOINT)
    if train_reader(reader, [usual, usual, nested], scored, again, own) < before - MOST_HARM:
        say(f"{stage.name}: they made the reader worse on dev, so it stays as it was")
        reader.load_state_dict(weights)
    else:
        model.config.saw_nested_clauses = True


def nested_demonstrations(
    examples: Sequence[Episode],
    grounding: Grounding,
    processor: DemoGenProcessor,
    random: np.random.Generator,
) -> list[Episode]:
    """Each has its referent's row, without the agent, as its target."""
    cuts = list(islice(_cuts(examples, grounding, processor), MOST_DEMONSTRATIONS))
    nested: list[Episode] = []
    for numbers in random.integers(len(cuts), size=(min(TRIES, len(cuts) ** 2), 2)) if cuts else ():
        outer, inner = (cuts[number] for number in numbers)
        words = outer.scene.words[: outer.second] + inner.scene.words[inner.first :]
        if (row := _referent(Scene(words, inner.scene.entities), grounding)) is not None:
            parts = outer.example.words[: outer.second], inner.example.words[inner.first :]
            nested.append(Episode(np.concatenate(parts), inner.example.entities, np.array([row - 1])))
        if len(nested) == MOST_DEMONSTRATIONS:
            break
    return nested


def _referent(scene: Scene, grounding: Grounding) -> int | None:
    """The one entity that is described, however comparisons are read."""
    first, *others = grounding.described(scene).values() or [[]]
    return first[0] if len(first) == 1 and all(rows == first for rows in others) else None


def _cuts(examples: Sequence[Episode], grounding: Grounding, processor: DemoGenProcessor) -> Iterator[Cut]:
    naming = {*grounding.names, *grounding.comparisons}
    for example in examples:
        (scene,) = read_scenes([example], processor)
        clauses = grounding.clauses(scene.words)
        starts = [next((i for i, word in enumerate(one.words) if word in naming), None) for one in clauses]
        if len(starts) == 2 and None not in starts and _referent(scene, grounding) is not None:
            first, second = (start or 0 for start in starts)
            yield Cut(example, scene, first, len(scene.words) - len(clauses[1].words) + second)
