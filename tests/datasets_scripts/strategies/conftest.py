import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.storage import finish_dataset, write_shard
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import Resources, registry, strategy_names
from modeling_demogen import (
    BootstrapConfig,
    BootstrapModel,
    GeneratorConfig,
    GeneratorModel,
    SupportSettings,
    retrieval_vectors,
)
from modeling_demogen.episodes import END


@pytest.fixture(scope="session")
def gscan(tmp_path_factory):
    return build_dataset("gscan", tmp_path_factory.mktemp("gscan"), fraction=0.01)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Make a data set of the tables given as `split=table`."""

    def write(world="gscan", **tables):
        folder = tmp_path_factory.mktemp("data")
        for split, table in tables.items():
            write_shard(folder, split, 0, table)
        return finish_dataset(folder, name="small", world=world, about={}, splits=list(tables))

    return write


def _randomised(model):
    """Output projections start at zero, which would make a model ignore its input."""
    with torch.no_grad():
        for weights in model.parameters():
            weights.normal_(0, 0.5)
    decode = model.decode

    def decode_and_end(*arguments, **options):
        """Random weights seldom write the end token, and an output without it is no support."""
        tokens = decode(*arguments, **options)
        return torch.nn.functional.pad(tokens, (0, 1), value=END)

    def decode_greedily_and_end(*arguments, **options):
        tokens, log_probs = type(model).decode_greedily(model, *arguments, **options)
        return torch.nn.functional.pad(tokens, (0, 1), value=END), log_probs

    model.decode, model.decode_greedily = decode_and_end, decode_greedily_and_end
    return model.double().eval()  # in float32, a batch's rounding could reorder near ties


@pytest.fixture(scope="session")
def resources(gscan, tmp_path_factory):
    processor = learn_processor(gscan, 4)
    sizes = processor.model_sizes() | {"hidden_size": 16, "encoder_layers": 1, "decoder_layers": 1}
    torch.manual_seed(0)
    generator = _randomised(GeneratorModel(GeneratorConfig(**sizes, max_output_tokens=4)))
    bootstrap = _randomised(BootstrapModel(BootstrapConfig(**sizes, max_output_tokens=4)))
    settings = SupportSettings(count=4, samples=12)
    return Resources(
        gscan, processor, generator, bootstrap, settings, 0, folder=tmp_path_factory.mktemp("work")
    )


@pytest.fixture(scope="session")
def configured(resources):
    """The resources with other support settings."""
    return lambda **settings: replace(resources, settings=replace(resources.settings, **settings))


@pytest.fixture(scope="session")
def rows(gscan):
    return [row for split in ("train", "test_a", "test_h") for row in gscan.rows(split, 4)]


@pytest.fixture(autouse=True)
def embedded(monkeypatch):
    """Stands in for the sentence model with a bag of words, and lists the instructions that it was given."""
    given = []

    def embed(model_name, instructions):
        given.extend(instructions)
        bags = np.zeros((len(instructions), 128), np.float32)
        for bag, instruction in zip(bags, instructions, strict=True):
            bag[[zlib.crc32(word.encode()) % len(bag) for word in instruction.split()]] = 1
        return bags / np.linalg.norm(bags, axis=1, keepdims=True)

    monkeypatch.setattr(retrieval_vectors, "embed", embed)
    return given


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test registers is gone after it."""
    strategy_names()
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
