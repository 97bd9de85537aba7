import numpy as np
import pytest

from demogen.train.head_start import MAX_RUN, give_head_start, made_up_episodes
from demogen.train.loop import score_teacher_forced
from modeling_demogen import InContextConfig, InContextModel
from modeling_demogen.configuration_demogen import InContextSettings


def composer(**changes):
    settings = vars(InContextSettings(architecture="composer")) | {"max_run": MAX_RUN} | changes
    return InContextModel(InContextConfig(**settings))


@pytest.mark.parametrize(("symbols", "max_run"), [(5, 6), (300, MAX_RUN)])
def test_the_shipped_weights_complete_squares_in_any_vocabulary(symbols, max_run):
    model = composer(action_symbols=symbols, max_run=max_run)
    squares = made_up_episodes(64, model.config, np.random.default_rng(1))
    assert score_teacher_forced(model, squares)["dev_exact_match"] < 0.1
    assert give_head_start(model)
    assert score_teacher_forced(model, squares)["dev_exact_match"] > 0.3


def test_a_composer_of_other_sizes_gets_none():
    assert not give_head_start(composer(action_symbols=5, hidden_size=24))
