from functools import cache

import pytest

from tests.helpers import random_model
from tests.modeling.suite import MODELS, make_episodes


@pytest.fixture(params=MODELS)
def named(request):
    return MODELS[request.param]


@pytest.fixture
def model(named, gscan_processor):
    kind, settings = named
    return random_model(kind, gscan_processor, **settings)


@pytest.fixture(scope="session")
def episodes_of(small_gscan, gscan_processor):
    return cache(lambda kind: make_episodes(kind, small_gscan, gscan_processor))


@pytest.fixture
def episodes(named, episodes_of):
    return list(episodes_of(named[0]))
