"""Train the instruction generator to restore instructions from which words have been deleted.

accelerate launch train/generator.py [--preset NAME] [--data DIR] [--out DIR]
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.train.loop import DEV_EXAMPLES, Curve, Stage, train
from demogen.train.script import launch
from demogen.train.settings import GeneratorTraining
from modeling_demogen import DemoGenProcessor, GeneratorConfig, GeneratorModel
from modeling_demogen.candidates import surprises
from modeling_demogen.episodes import Episode, with_words_deleted

USUAL_SURPRISE_QUANTILE = 0.99
SPARE_WORDS = 4  # a sample may be this much longer than any training instruction


def train_generator(
    data: StoredDataset, processor: DemoGenProcessor, settings: GeneratorTraining, stage: Stage
) -> tuple[GeneratorModel, Curve]:
    examples = sample_episodes(data, "train", settings.examples, stage.seed, processor.encode_query)
    dev = sample_episodes(data, "dev", DEV_EXAMPLES, stage.seed, processor.encode_query)
    groups = group_by_instruction(examples, settings.min_word_count)
    longest = max(len(example.words) for example in examples)
    config = GeneratorConfig(
        **asdict(settings.model), **processor.model_sizes(), max_output_tokens=longest + 1 + SPARE_WORDS
    )
    torch.manual_seed(stage.seed)
    model = GeneratorModel(config)

    def make_batch(step: int, random: np.random.Generator) -> list[Episode]:
        # Balanced as in the paper: first an instruction, then one of its examples.
        drawn = [groups[i] for i in random.integers(len(groups), size=settings.batch_size)]
        return [corrupt(group[random.integers(len(group))], settings, random) for group in drawn]

    random = np.random.default_rng(stage.seed)
    curve = train(model, make_batch, [corrupt(example, settings, random) for example in dev], settings, stage)
    usual = np.concatenate(surprises(model, dev, [[tuple(example.words.tolist())] for example in dev]))
    model.config.surprise_limit = round(float(np.quantile(usual, USUAL_SURPRISE_QUANTILE)), 3)
    return model, curve


def group_by_instruction(examples: Sequence[Episode], min_word_count: int) -> list[list[Episode]]:
    """The examples of each distinct instruction, without those that have a rare word."""
    groups = defaultdict(list)
    for example in examples:
        groups[tuple(example.words.tolist())].append(example)
    counts = Counter(word for example in examples for word in example.words.tolist())
    common = [
        group for words, group in groups.items() if min(counts[word] for word in words) >= min_word_count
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
