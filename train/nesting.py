"""Demonstrations for the reader in which one clause sits inside another, made from its own readings.

A training instruction with two phrases gives a long description of its referent:

    push the [circle beside a red box]

If the reader finds that same entity from a short description, such as "green circle", then either may end
another instruction, and the reader's pick for the short ending is the right one for the long:

    pull the square above a [green circle]    teaches    pull the square above a [circle beside a red box]
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from demogen.datasets_scripts.runtime.processes import say
from demogen.train.grounding import learn_words
from demogen.train.loop import CHECKPOINT, DEV_EXAMPLES, Objective, Stage, train
from demogen.train.settings import BootstrapTraining
from modeling_demogen import BootstrapModel, DemoGenProcessor
from modeling_demogen.episodes import FIRST_ID, Episode, collate, rows_at_once
from modeling_demogen.familiarity import Words
from modeling_demogen.frame import without_agent
from modeling_demogen.grounding import Grounding, read_scenes
from modeling_demogen.layers import MASKED

NESTING_CHECKPOINT = f"nesting-{CHECKPOINT}"
COUNTED = 8192  # examples, from which the naming words are learned
LEAST_SHARE = 0.05  # of them, which must describe two entities
SOURCES = 20_000  # examples that give a long description
OPENINGS = 16  # tried before each
SURE = 0.99
DOUBTFUL_SHARE = 0.2  # of the training examples; a pick that scores as low as theirs may be a near miss
RATE_SHARE = 0.5  # of the peak learning rate
MOST_HARM = 0.01  # to the share of dev referents that the reader finds
READ_AT_ONCE = 256


class Cut(NamedTuple):
    """An example with two phrases, and where each starts."""

    example: Episode
    first: int
    second: int


class Reading(NamedTuple):
    row: int  # among the entities, without the agent
    score: float
    is_sure: bool


def teach_nesting(
    model: BootstrapModel,
    examples: Sequence[Episode],
    dev: Sequence[Episode],
    processor: DemoGenProcessor,
    settings: BootstrapTraining,
    stage: Stage,
) -> bool:
    """Train the reader further, half on demonstrations.

    Returns:
        False, with the reader as it was, if the instructions give none or they made it worse on `dev`.
    """
    random = np.random.default_rng(stage.seed)
    shuffled = [examples[i] for i in random.permutation(len(examples)) if len(examples[i].entities) > 1]
    demonstrations = nested_demonstrations(model, shuffled, processor, random)
    if not demonstrations:
        return False
    say(f"{stage.name}: {len(demonstrations)} demonstrations have a clause inside a clause")
    half = -(-settings.batch_size // 2)
    usual = _with_referents(model, shuffled[: settings.nesting_steps * half])

    def make_batch(step: int, random: np.random.Generator) -> list[Episode]:
        pools = usual, demonstrations
        return [pool[i] for pool in pools for i in random.integers(len(pool), size=half)]

    reader, scored = model.reader_encoder.reader, _with_referents(model, dev[:DEV_EXAMPLES])
    weights, before = deepcopy(reader.state_dict()), _score(reader, scored)
    again = replace(settings, steps=settings.nesting_steps, learning_rate=RATE_SHARE * settings.learning_rate)
    own = replace(stage, initialize=None, checkpoint=NESTING_CHECKPOINT)
    after = train(reader, make_batch, scored, again, own, Objective(_loss, _score))[-1]
    if after["dev_referents"] < before["dev_referents"] - MOST_HARM:
        say(f"{stage.name}: they made the reader worse on dev, so it stays as it was")
        reader.load_state_dict(weights)
        return False
    return True


def nested_demonstrations(
    model: BootstrapModel,
    examples: Sequence[Episode],
    processor: DemoGenProcessor,
    random: np.random.Generator,
) -> list[Episode]:
    """Each has its referent's row as its target. `examples` are in random order."""
    grounding = learn_words(read_scenes(examples[:COUNTED], processor), processor, has_agent=True)
    naming = {*grounding.names, *grounding.comparisons}
    ids = {FIRST_ID + place for place, word in enumerate(processor.words) if word in naming}
    sample = _cuts(examples[:COUNTED], ids)
    if _count_relations(model, sample, grounding, processor) <= LEAST_SHARE * len(examples[:COUNTED]):
        return []
    cuts = _cuts(examples, ids)[:SOURCES]
    readings = _read(model, [cut.example for cut in cuts])
    least = np.quantile([reading.score for reading in readings], DOUBTFUL_SHARE)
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
        for episode, reading in zip(nested, _read(model, asked), strict=True)
        if reading.is_sure and reading.score >= least
    ]


def _cuts(examples: Sequence[Episode], naming: set[int]) -> list[Cut]:
    """A phrase is a stretch of naming words."""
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
        not grounding.phrases(scene.words)[-1].values.items() <= scene.entities[1 + reading.row].items()
        for scene, reading in zip(read_scenes(examples, processor), _read(model, examples), strict=True)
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
        endings.setdefault(tuple(grounding.phrases(processor.decode_words(ending).split())[0].words), ending)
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
        for (number, ending), reading in zip(tried, _read(model, alone), strict=True)
        if reading.is_sure and reading.row == readings[number].row
    }
    return [(cuts[number], ending) for number, ending in found.items()]


def _logits(reader: Any, episodes: Sequence[Episode], device: torch.device) -> tuple[torch.Tensor, Any]:
    batch = collate(episodes, device)
    return reader(batch["input_ids"], without_agent(batch["entities"])), batch


@torch.no_grad()
def _read(model: BootstrapModel, episodes: Sequence[Episode]) -> list[Reading]:
    found, size = list[Reading](), rows_at_once(episodes, READ_AT_ONCE)
    for start in range(0, len(episodes), size):
        logits, _ = _logits(model.reader_encoder.reader, episodes[start : start + size], model.device)
        columns = logits.argmax(1), logits.amax(1), logits.softmax(1).amax(1) > SURE
        found += map(Reading, *(column.tolist() for column in columns))
    return found


@torch.no_grad()
def _with_referents(model: BootstrapModel, examples: Sequence[Episode]) -> list[Episode]:
    """In place of its actions, each gets the reader's best entity of those on which they end."""
    encoder, rows, size = model.reader_encoder, [], rows_at_once(examples, READ_AT_ONCE)
    for start in range(0, len(examples), size):
        logits, batch = _logits(encoder.reader, examples[start : start + size], model.device)
        reached = encoder.reached(batch["labels"], batch["entities"][:, 0], without_agent(batch["entities"]))
        rows += (logits + MASKED / 2 * ~reached).argmax(1).tolist()
    return [replace(example, target=np.array([row])) for example, row in zip(examples, rows, strict=True)]


def _loss(reader: Any, episodes: Sequence[Episode], device: torch.device) -> torch.Tensor:
    logits, batch = _logits(reader, episodes, device)
    return functional.cross_entropy(logits, batch["labels"][:, 0])


@torch.no_grad()
def _score(reader: Any, episodes: Sequence[Episode]) -> dict[str, float]:
    right, size, device = 0, rows_at_once(episodes, READ_AT_ONCE), next(reader.parameters()).device
    for start in range(0, len(episodes), size):
        logits, batch = _logits(reader, episodes[start : start + size], device)
        right += int((logits.argmax(1) == batch["labels"][:, 0]).sum())
    return {"dev_referents": right / len(episodes)}
