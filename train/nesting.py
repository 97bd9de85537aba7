"""Demonstrations for the reader in which one clause sits inside another, made from its own readings.

A training instruction with two phrases gives a long description of its referent:

    push the [circle beside a red box]

If the reader finds that same entity from a short description, such as "green circle", then either may end
another instruction, and the reader's pick for the short ending is the right one for the long:

    pull the square above a [green circle]    teaches    pull the square above a [circle beside a red box]
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.grounding import learn_words
from demogen.train.loop import CHECKPOINT, Stage
from demogen.train.reader_alone import Reading, read, restart_reader, score, train_reader, with_referents
from demogen.train.settings import BootstrapTraining
from modeling_demogen import BootstrapModel, DemoGenProcessor
from modeling_demogen.episodes import FIRST_ID, Episode
from modeling_demogen.familiarity import Words
from modeling_demogen.grounding import Grounding, read_scenes

NESTING_CHECKPOINT = f"nesting-{CHECKPOINT}"
COUNTED = 8192  # examples, from which the naming words are learned
LEAST_SHARE = 0.05  # of them, which must describe two entities
SOURCES = 20_000  # examples that give a long description
OPENINGS = 16  # tried before each
RATE_SHARE = 0.5  # of the peak learning rate
MOST_HARM = 0.01  # to the share of dev referents that the reader finds


class Cut(NamedTuple):
    """An example with two phrases, and where each starts."""

    example: Episode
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
    sample = shuffled[:COUNTED]
    grounding = learn_words(read_scenes(sample, processor), has_agent=True)
    relations = _count_relations(model, _cuts(sample, grounding, processor), grounding, processor)
    relates = relations > LEAST_SHARE * len(sample)
    if settings.reader_restarts and (relates or processor.reads_pictures):
        restart_reader(model, shuffled, dev, settings, stage)
    if not (relates and settings.nesting_steps):
        return
    if not (nested := nested_demonstrations(model, shuffled, grounding, processor, random)):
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
    model: BootstrapModel,
    examples: Sequence[Episode],
    grounding: Grounding,
    processor: DemoGenProcessor,
    random: np.random.Generator,
) -> list[Episode]:
    """Each has its referent's row as its target. `examples` are in random order."""
    cuts = _cuts(examples, grounding, processor)[:SOURCES]
    readings = read(model, [cut.example for cut in cuts])
    shorts = _short_descriptions(model, cuts, readings, grounding, processor)
    asked, nested = [], []
    for cut, short in shorts:
        words, entities = cut.example.words, cut.example.entities
        for other in (cuts[i] for i in random.integers(len(cuts), size=OPENINGS)):
            opening = other.example.words[: other.second]
            asked.append(Episode(np.concatenate([opening, short]), entities))
            nested.append(Episode(np.concatenate([opening, words[cut.first :]]), entities))
    return [
        replace(episode, target=np.array([reading.row]))
        for episode, reading in zip(nested, read(model, asked), strict=True)
        if reading.is_sure
    ]


def _cuts(examples: Sequence[Episode], grounding: Grounding, processor: DemoGenProcessor) -> list[Cut]:
    """A phrase is a stretch of naming words, and of words that may be left out before one, as "big" may."""
    words = {*grounding.names, *grounding.comparisons}
    naming = {FIRST_ID + place for place, word in enumerate(processor.words) if word in words}
    pairs = {pair for example in examples[:COUNTED] for pair in pairwise(example.words.tolist())}
    names_after: dict[int, set[int]] = defaultdict(set)
    for word, name in pairs:
        names_after[word] |= {name} & naming
    naming |= {word for before, word in pairs if names_after[before] & names_after[word]}
    found = []
    for example in examples:
        stretches = groupby(enumerate(example.words.tolist()), lambda pair: pair[1] in naming)
        starts = [next(stretch)[0] for names, stretch in stretches if names]
        if len(starts) == 2:
            found.append(Cut(example, *starts))
    return found


def _count_relations(
    model: BootstrapModel, cuts: Sequence[Cut], grounding: Grounding, processor: DemoGenProcessor
) -> int:
    """Those whose second phrase is not true of the referent, as it is in "the circle that is red"."""
    examples = [cut.example for cut in cuts]
    return sum(
        not last.values.items() <= scene.entities[1 + reading.row].items()
        for scene, reading in zip(read_scenes(examples, processor), read(model, examples), strict=True)
        for last in grounding.phrases(scene.words)[-1:]
    )


def _short_descriptions(
    model: BootstrapModel,
    cuts: Sequence[Cut],
    readings: Sequence[Reading],
    grounding: Grounding,
    processor: DemoGenProcessor,
) -> list[tuple[Cut, np.ndarray]]:
    """Each example whose referent some instruction's ending picks out alone, with that ending."""
    endings: dict[tuple[Any, ...], Words] = {}
    for cut in cuts:
        ending = tuple(cut.example.words[cut.second :].tolist())
        words = processor.decode_words(ending).split()
        if words[0] in grounding.names:
            endings.setdefault(tuple(grounding.phrases(words)[0].words), ending)
    values = {ending: grounding.phrases(words)[0].values.items() for words, ending in endings.items()}
    tried = [
        (number, np.array(ending))
        for number, scene in enumerate(read_scenes([cut.example for cut in cuts], processor))
        for ending, named in values.items()
        if readings[number].is_sure and named <= scene.entities[1 + readings[number].row].items()
    ]
    alone = [
        Episode(np.concatenate([cuts[i].example.words[: cuts[i].first], ending]), cuts[i].example.entities)
        for i, ending in tried
    ]
    found = {
        number: ending
        for (number, ending), reading in zip(tried, read(model, alone), strict=True)
        if reading.is_sure and reading.row == readings[number].row
    }
    return [(cuts[number], ending) for number, ending in found.items()]
