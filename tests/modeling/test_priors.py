"""The invariances that the fast models are built on."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from demogen.train.augment import permute_actions
from modeling_demogen.episodes import END, FIRST_ID, collate, describe_runs, from_run_tokens, to_run_tokens
from modeling_demogen.frame import MOTIONS, dead_reckon
from tests.helpers import random_model

quick = settings(max_examples=60, derandomize=True, deadline=None)
runs = st.lists(st.tuples(st.integers(FIRST_ID, FIRST_ID + 3), st.integers(1, 40)), max_size=8)


@quick
@given(runs, st.integers(1, 12))
def test_runs_of_any_length_survive_as_tokens_with_exact_totals(runs, max_run):
    symbols = [symbol for symbol, length in runs for _ in range(length)]
    tokens = to_run_tokens(symbols, max_run)
    assert from_run_tokens(tokens, max_run) == symbols

    described = describe_runs(torch.tensor(tokens), max_run)
    totals, left = Counter(), Counter(described.symbol.tolist())
    for symbol, length, total, is_last in zip(*(part.tolist() for part in described), strict=True):
        totals[symbol] += length
        left[symbol] -= 1
        assert (total, is_last) == (totals[symbol], left[symbol] == 0)
    assert totals == Counter(symbols) | Counter({END: 0})


@quick
@given(st.lists(st.tuples(st.sampled_from(list(MOTIONS)), st.integers(1, 5)), min_size=1), st.integers(0, 3))
def test_dead_reckoning_equals_moving_step_by_step(moves, heading):
    place, facing = 0j, 1j**heading  # columns are the real axis, and rows the imaginary one
    for name, length in moves:
        ahead, right, turns = MOTIONS[name]
        for _ in range(length):
            place += facing * complex(ahead, right)
            facing *= 1j**turns
    motions = torch.tensor([MOTIONS[name] for name, _ in moves])
    rows, columns, headings = dead_reckon(motions, torch.tensor([length for _, length in moves]), heading)
    assert (complex(columns[-1], rows[-1]), 1j ** int(headings[-1] % 4)) == (place, facing)


def rename_and_compare(model, data, processor, seed):
    """The largest change in any log-probability that renaming the actions causes, once it is undone."""
    query, *supports = data.rows("train", limit=5, seed=seed)
    episode = processor.encode(query | {"supports": supports})
    renamed = permute_actions(episode, model.config, np.random.default_rng(seed))
    every_token = replace(episode, target=np.arange(model.config.vocab_size))
    new_name = permute_actions(every_token, model.config, np.random.default_rng(seed)).target
    assert (new_name != every_token.target).any()
    with torch.no_grad():
        before, after = (model(**collate([found])).logits.log_softmax(-1) for found in (episode, renamed))
    return (before - after[..., new_name])[..., END:].abs().max()


@pytest.mark.parametrize("options", [{}, {"counting": False}, {"sees_query": True, "support_states": True}])
@pytest.mark.parametrize("seed", range(5))
def test_the_fast_in_context_model_is_equivariant_to_renaming_actions(
    options, seed, small_gscan, gscan_processor
):
    model = random_model("icl", gscan_processor, seed, **options).double()
    assert rename_and_compare(model, small_gscan, gscan_processor, seed) < 1e-3  # logits are float32


def test_the_papers_in_context_model_is_not(small_gscan, gscan_processor):
    model = random_model("icl", gscan_processor, architecture="paper")
    assert rename_and_compare(model, small_gscan, gscan_processor, 0) > 0.1


@torch.no_grad()
def test_the_fast_bootstraps_keys_know_no_position(small_gscan, gscan_processor):
    model = random_model("bootstrap", gscan_processor, motions=["none"] * 5 + ["forward"])
    batch = gscan_processor(list(small_gscan.rows("train", limit=4)))
    moved = batch["entities"].clone()
    moved[..., :2] = torch.where(moved[..., :2] > 0, 7 - moved[..., :2], 0)
    before, after = (model.encoder(batch["input_ids"], entities) for entities in (batch["entities"], moved))
    assert torch.equal(before.last_hidden_state, after.last_hidden_state)
    assert not torch.equal(before.facts, after.facts)
