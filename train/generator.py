"""Train the instruction generator to restore instructions from which words have been deleted.

accelerate launch train/generator.py [--preset NAME] [--data DIR] [--out DIR]
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.train.batches import Blocks, Update
from demogen.train.loop import DEV_EXAMPLES, Curve, Stage, train
from demogen.train.packed import Batch, Inputs, PackedBatch, PackedEpisodes
from demogen.train.script import launch
from demogen.train.settings import GeneratorTraining
from modeling_demogen import DemoGenProcessor, GeneratorConfig, GeneratorModel
from modeling_demogen.candidates import closed, surprises, without_deleted
from modeling_demogen.episodes import Episode, with_words_deleted

USUAL_SURPRISE_QUANTILE = 0.99
MIN_WORD_COUNT = 5  # balancing would make a rarer word look common
SPARE_WORDS = 4  # a sample may be this much longer than any training instruction


def train_generator(
    data: StoredDataset, processor: DemoGenProcessor, settings: GeneratorTraining, stage: Stage
) -> tuple[GeneratorModel, Curve]:
    def read(block: slice) -> list[Episode]:
        return sample_episodes(
            data, "train", settings.examples, stage.seed, processor.encode_query, (), block
        )

    size = len(data.sample("train", settings.examples))
    blocks = Blocks(read, size, settings, lambda examples: Balanced(examples, settings))
    dev = sample_episodes(data, "dev", DEV_EXAMPLES, stage.seed, processor.encode_query)
    longest = max(len(example.words) for example in blocks.first)
    config = GeneratorConfig(
        **asdict(settings.model), **processor.model_sizes(), max_output_tokens=longest + 1 + SPARE_WORDS
    )
    torch.manual_seed(stage.seed)
    model = GeneratorModel(config)

    random = np.random.default_rng(stage.seed)
    curve = train(
        model, blocks.batch, [corrupt(example, settings, random) for example in dev], settings, stage
    )
    usual = np.concatenate(surprises(model, dev, [[tuple(example.words.tolist())] for example in dev]))
    model.config.surprise_limit = round(float(np.quantile(usual, USUAL_SURPRISE_QUANTILE)), 3)
    return model, curve


class Balanced:
    """Batches that are balanced as in the paper: first an instruction, then one of its examples."""

    def __init__(self, examples: Sequence[Episode], settings: GeneratorTraining) -> None:
        self._settings, self._groups = settings, group_by_instruction(examples)
        self._sizes = np.array([len(group) for group in self._groups])
        if settings.packed:
            whole = [Episode(words := closed(one.words), one.entities, words) for one in chain(*self._groups)]
            self._packed = PackedEpisodes(whole, processes().device)

    def __call__(self, update: Update) -> Batch:
        settings, random = self._settings, update.random
        drawn = random.integers(len(self._groups), size=settings.batch_size)
        if not settings.packed:
            groups = [self._groups[i] for i in drawn]
            return [corrupt(group[random.integers(len(group))], settings, random) for group in groups]

        starts = self._sizes.cumsum() - self._sizes
        batch = PackedBatch(self._packed, starts[drawn] + random.integers(self._sizes[drawn]))
        rates = random.uniform(0, settings.max_deletion_rate, (len(drawn), 1))
        if settings.model.hides_entities:
            batch = batch.changed(
                _hide_entities, random.random((len(drawn), batch.shape.entities + 1)) >= rates
            )
        rates[random.random(len(drawn)) < settings.state_only_share] = 1
        return batch.changed(_delete_words, random.random((len(drawn), batch.shape.words)) >= rates)


def _hide_entities(inputs: Inputs, kept: Tensor) -> Inputs:
    entities = inputs["entities"]
    return inputs | {"entities": entities * kept[:, : entities.shape[1], None]}


def _delete_words(inputs: Inputs, kept: Tensor) -> Inputs:
    words = inputs["input_ids"]
    return inputs | {"input_ids": without_deleted(words, kept[:, : words.shape[1]])}


def group_by_instruction(examples: Sequence[Episode]) -> list[list[Episode]]:
    """The examples of each distinct instruction, without those that have a rare word."""
    groups = defaultdict(list)
    for example in examples:
        groups[tuple(example.words.tolist())].append(example)
    counts = Counter(word for example in examples for word in example.words.tolist())
    common = [
        group for words, group in groups.items() if min(counts[word] for word in words) >= MIN_WORD_COUNT
    ]
    # In a small data set every word is rare, and none is inflated beside the others.
    if 2 * len(common) < len(groups):
        return list(groups.values())
    if len(common) < len(groups):
        say(f"generator: leaving out {len(groups) - len(common)} instruction(s) with a rare word")
    return common


def corrupt(example: Episode, settings: GeneratorTraining, random: np.random.Generator) -> Episode:
    return with_words_deleted(
        example, random, settings.model.hides_entities, settings.max_deletion_rate, settings.state_only_share
    )


if __name__ == "__main__":
    launch("generator")
