from dataclasses import replace

import numpy as np
import pytest

from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.train.augment import permute_words, prepend_runs, spoil_draft
from demogen.train.generator import corrupt, group_by_instruction
from demogen.train.icl import describe_supports
from demogen.train.motions import infer_geometry
from demogen.train.settings import GeneratorTraining
from modeling_demogen import BootstrapConfig, InContextConfig
from modeling_demogen.episodes import END

MOVES = {"turn left": "turn left", "turn right": "turn right", "walk": "forward"}


@pytest.fixture(scope="module")
def rows(small_gscan):
    return list(small_gscan.rows("train", limit=200))


def infer(rows, processor, seed=0):
    geometry = infer_geometry(
        list(map(processor.encode, rows)), BootstrapConfig(**processor.model_sizes()), seed
    )
    return geometry, {s: m for s, m in zip(processor.symbols, geometry.motions, strict=True) if m != "none"}


@pytest.mark.parametrize("seed", range(3))
def test_motions_come_from_the_data_and_not_from_the_symbols_names(rows, gscan_processor, seed):
    symbols = gscan_processor.symbols
    renamed = dict(zip(symbols, np.random.default_rng(seed).permutation(symbols).tolist(), strict=True))
    geometry, moves = infer(
        [row | {"actions": [renamed[a] for a in row["actions"]]} for row in rows], gscan_processor, seed
    )
    assert moves == {renamed[symbol]: motion for symbol, motion in MOVES.items()}
    assert (geometry.start_heading, geometry.explained, geometry.is_sound) == (0, 1, True)


def test_a_turned_world_gives_another_starting_heading(rows, gscan_processor):
    def turn(entity):
        return entity | {"row": entity["column"], "column": 5 - entity["row"]}

    geometry, moves = infer([row | {"state": list(map(turn, row["state"]))} for row in rows], gscan_processor)
    assert (geometry.start_heading, moves) == (1, MOVES)


def test_actions_that_lead_nowhere_give_no_geometry(rows, gscan_processor):
    mixed = [row | {"actions": other["actions"]} for row, other in zip(rows[:60], rows[::-1], strict=False)]
    assert not infer(mixed, gscan_processor)[0].is_sound


def test_balancing_leaves_out_the_word_seen_once(small_gscan, gscan_processor):
    examples = sample_episodes(small_gscan, "train", None, 0, gscan_processor.encode_query)

    kept = [gscan_processor.decode_words(group[0].words) for group in group_by_instruction(examples)]
    assert len(set(kept)) == len(kept)
    left_out = {gscan_processor.decode_words(example.words) for example in examples} - set(kept)
    assert [instruction.split()[-1] for instruction in left_out] == ["cautiously"]


def test_corruption_deletes_words_in_place_and_asks_for_them_all(rows, gscan_processor):
    random, lengths = np.random.default_rng(0), []
    for example in map(gscan_processor.encode_query, rows):
        corrupted = corrupt(example, GeneratorTraining(), random)
        assert corrupted.target.tolist() == [*example.words, END]
        remaining = iter(corrupted.target)
        assert all(word in remaining for word in corrupted.words)
        lengths.append(len(corrupted.words))
    assert 0.4 < lengths.count(1) / len(lengths) < 0.65


@pytest.fixture
def episode(rows, gscan_processor):
    return gscan_processor.encode(rows[0] | {"draft": ["stay"], "supports": rows[-3:]})


@pytest.mark.parametrize("seed", range(5))
def test_the_copying_task_puts_one_prefix_before_every_answer(episode, gscan_processor, seed):
    changed = prepend_runs(
        episode, InContextConfig(**gscan_processor.model_sizes()), np.random.default_rng(seed)
    )
    prefix = changed.target[: -episode.target_length].tolist()
    assert 1 <= len(prefix) <= 6
    for before, after in zip([episode, *episode.supports], [changed, *changed.supports], strict=True):
        assert after.target.tolist() == prefix + before.target.tolist()


def test_a_spoiled_draft_is_a_whole_wrong_answer_that_only_its_twins_may_share(rows, gscan_processor):
    config, random = InContextConfig(**gscan_processor.model_sizes()), np.random.default_rng(0)
    wrong = echoed = 0
    for row in rows:
        other = rows[0] | {"actions": ["stay"]}
        episode = gscan_processor.encode(row | {"draft": row["actions"], "supports": [other, other, row]})
        spoiled = spoil_draft(episode, config, random)
        draft, first, second, twin = spoiled.supports
        assert spoiled.target is episode.target and draft.words is episode.words
        assert (first, second) == episode.supports[1:3]
        assert draft.target[-1] == END and all(END < token < config.vocab_size for token in draft.target[:-1])
        wrong += not np.array_equal(draft.target, episode.target)
        echoed += twin.target is draft.target
    assert wrong > 0.8 * len(rows)
    assert 0.35 < echoed / len(rows) < 0.65


def test_words_are_renamed_alike_in_the_query_and_its_supports(episode, gscan_processor):
    renamed = permute_words(
        episode, InContextConfig(**gscan_processor.model_sizes()), np.random.default_rng(0)
    )
    before, after = (np.concatenate([e.words, *(s.words for s in e.supports)]) for e in (episode, renamed))
    assert (before != after).any()
    assert len(set(zip(before, after, strict=True))) == len(set(before)) == len(set(after))


def test_the_forecast_counts_missing_supports_and_overflows(episode):
    alone = replace(episode, supports=episode.supports[:1])
    forecast = describe_supports([episode, alone], InContextConfig(max_context=40), has_drafts=True)
    assert "1.5 distinct candidates" in forecast
    assert "1 have no support; 1 contexts overflow" in forecast
