import gc
import os
from copy import deepcopy
from unittest.mock import patch

# Before torch loads. Test processes share the cores, and extra threads would only wait on each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("DEMOGEN_CORES", "1")

import pytest
import torch

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.recipe.presets import tiny
from demogen.train import motions
from modeling_demogen import DemoGenError
from modeling_demogen.retrieval_vectors import embed


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk the libraries' million objects again


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def geometry_found_once():
    """The search for a grid's geometry is a third of a brief run, and many tests share their data."""
    known, search = {}, motions._with_heading

    def remembered(episodes, config, seed, faces):
        arrays = [array.tobytes() for one in episodes for array in (one.entities, one.target)]
        layout = config.attribute_kinds, config.attribute_sizes, config.action_symbols, config.max_run
        if (key := (hash(tuple(arrays)), repr(layout), seed, faces)) not in known:
            known[key] = search(episodes, config, seed, faces)
        return deepcopy(known[key])

    with patch.object(motions, "_with_heading", remembered):
        yield


@pytest.fixture(scope="session")
def small_gscan(tmp_path_factory):
    return build_dataset("gscan", tmp_path_factory.mktemp("data") / "gscan", seed=7, fraction=0.004)


@pytest.fixture(scope="session")
def gscan_processor(small_gscan):
    return learn_processor(small_gscan, max_run=4)


@pytest.fixture(scope="session")
def sentence_model():
    """The tiny preset's sentence model, where it can be had."""
    name = tiny().retrieval.sentence_model
    try:
        embed(name, ["walk"])
    except DemoGenError as error:
        pytest.skip(f"{name} is not available: {error}")
    return name
