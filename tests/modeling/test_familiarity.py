import json
import random
from collections import Counter
from itertools import product

import pytest

from demogen.train.familiarity import count_instructions
from modeling_demogen import InputError
from modeling_demogen.episodes import FIRST_ID
from modeling_demogen.familiarity import FAMILIARITY_FILE, Familiarity
from modeling_demogen.hub import SavedFiles
from modeling_demogen.squares import is_within_reach
from tests.modeling.toy import HELD_OUT, INSTRUCTIONS, PROCESSOR, TRAIN, ids, learn


@pytest.fixture(scope="module")
def familiarity():
    return learn()


def test_an_instruction_like_those_of_training_is_familiar_even_if_it_is_new(familiarity):
    unfamiliar = [text for text in TRAIN if familiarity.gaps(ids(text))]
    assert len(unfamiliar) <= 1  # dev's oddest does not set the limit
    assert set(unfamiliar) <= set(TRAIN[::10])


@pytest.mark.parametrize("reason", HELD_OUT)
def test_a_held_out_combination_is_unfamiliar_but_within_reach(familiarity, reason):
    assert all(familiarity.gaps(ids(text)) for text in HELD_OUT[reason])
    assert all(is_within_reach(ids(text), familiarity) for text in HELD_OUT[reason])


@pytest.mark.parametrize("text", ["hop step left", "twice hop", "left", "hop then"])
def test_a_malformed_instruction_is_out_of_reach(familiarity, text):
    assert not is_within_reach(ids(text), familiarity)


def test_a_very_long_instruction_is_not_searched(familiarity):
    assert not is_within_reach(ids("hop circle left " * 80), familiarity)


@pytest.mark.parametrize("seed", range(3))
def test_the_names_of_words_make_no_difference(familiarity, seed):
    words = range(FIRST_ID, FIRST_ID + len(PROCESSOR.words))
    names = dict(zip(words, random.Random(seed).sample(words, len(words)), strict=True))

    def rename(words):
        return tuple(map(names.get, words))

    renamed = learn(rename)
    for words in map(ids, INSTRUCTIONS):
        assert {gap.places for gap in renamed.gaps(rename(words))} == {
            gap.places for gap in familiarity.gaps(words)
        }


def test_a_new_pair_of_values_is_familiar_only_if_its_words_name_values():
    colours, shapes, new = (10, 11, 12), (20, 21, 22), (3, 10, 20)
    train = Counter({words: 50 for words in product([3, 4], colours, shapes) if words[1:] != new[1:]})
    kinds = dict.fromkeys(colours, "colour") | dict.fromkeys(shapes, "shape")
    assert count_instructions(train, train, {}).gaps(new)
    assert not count_instructions(train, train, kinds).gaps(new)


def test_it_is_saved_whole_and_a_later_format_is_refused(familiarity, tmp_path):
    familiarity.save(tmp_path)
    assert vars(Familiarity.load(SavedFiles(tmp_path, {}))).items() <= vars(familiarity).items()
    (tmp_path / FAMILIARITY_FILE).write_text(json.dumps(familiarity.to_dict() | {"format_version": 2}))
    with pytest.raises(InputError, match="upgrade demogen"):
        Familiarity.load(SavedFiles(tmp_path, {}))
