"""Supports and answers, from the bundle in the repository."""

import copy
import math
import random
from dataclasses import replace

import pytest
import torch

from modeling_demogen import DemoGenModel, SupportSettings, candidates
from modeling_demogen.candidates import rank_candidates
from modeling_demogen.compose_in_context import compose, context_tokens, fit_context
from modeling_demogen.episodes import END
from tests.commands.test_teach import STATE
from tests.helpers import random_model
from tests.reference import ROOT
from tests.release.stored import BUNDLES

PAPER = SupportSettings(count=16, samples=256, temperature=1, corruption="random", ranking="likelihood")


@pytest.fixture(scope="module")
def trained():
    """A bundle of the veto recipe."""
    return DemoGenModel.from_pretrained(BUNDLES["gscan"])


@pytest.fixture
def bundle(trained):
    return copy.deepcopy(trained)


@pytest.fixture(scope="module")
def rows(small_gscan):
    return [row for split in ("test_a", "test_d", "test_h") for row in small_gscan.rows(split, limit=2)]


def test_gold_actions_annotations_and_the_objects_order_change_nothing(trained, rows):
    shuffle = random.Random(0).sample
    bare = [
        {
            "id": row["id"],
            "instruction": row["instruction"],
            "state": [agent, *shuffle(objects, len(objects))],
        }
        for row in rows
        for agent, *objects in [row["state"]]
    ]
    misled = [row | {"actions": ["stay"], "target": None, "draft": ["stay"], "supports": []} for row in rows]
    assert trained.predict(rows) == trained.predict(bare) == trained.predict(misled)


@pytest.mark.parametrize("settings", [SupportSettings(), PAPER])
def test_supports_depend_on_the_query_and_the_seed_and_not_on_the_batch(bundle, rows, settings):
    bundle.config.support_settings = vars(settings)
    together = bundle.double().predict(rows)  # in float32, the batch's rounding could reorder near ties
    assert [bundle.predict(row) for row in rows] == together
    assert bundle.predict(rows[::-1])[::-1] == together
    assert bundle.predict(rows, seed=99) != together


@pytest.mark.parametrize("settings", [SupportSettings(), PAPER])
def test_supports_are_distinct_ranked_and_never_the_query(bundle, rows, settings):
    bundle.config.support_settings = vars(settings)
    for row, answer in zip(rows, bundle.predict(rows), strict=True):
        instructions = [support["instruction"] for support in answer["supports"]]
        scores = [support["score"] for support in answer["supports"]]
        assert 0 < len(instructions) == len(set(instructions)) <= settings.count
        assert row["instruction"] not in instructions
        assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("settings", [SupportSettings(), PAPER])
@pytest.mark.parametrize("push", [8, 1000])
def test_empty_samples_give_no_nan_and_scoring_repeats(bundle, rows, settings, push):
    with torch.no_grad():
        bundle.generator.decoder.head.bias[0] += push  # the first output is the end token
    queries = [bundle.processor.encode_query(row) for row in rows]
    first, second = (rank_candidates(bundle.generator, queries, settings, 0) for _ in range(2))
    assert first == second
    assert all(found.words and math.isfinite(found.score) for ranked in first for found in ranked)
    assert any(first) == (push == 8)


@pytest.mark.parametrize("draft", [True, False])
def test_a_query_with_no_support_is_still_answered(bundle, rows, draft):
    bundle.config.support_settings |= {"count": 0, "draft": draft}
    answers = bundle.predict(rows)
    assert [answer["id"] for answer in answers] == [row["id"] for row in rows]
    assert all(answer["supports"] == [] for answer in answers)
    assert draft or all(answer["answered_by"] == "icl" for answer in answers)


def test_too_long_a_context_drops_whole_supports_from_the_end_and_counts_them(bundle, rows):
    whole = bundle.predict(rows)
    bundle.icl.config.max_context = 70
    cut = bundle.predict(rows)
    assert sum(answer["dropped_supports"] for answer in cut) > 0
    for before, after in zip(whole, cut, strict=True):
        assert after["supports"] == before["supports"][: len(before["supports"]) - after["dropped_supports"]]


@pytest.mark.parametrize("room", [1, 40, 90, 10_000])
def test_fitting_keeps_as_many_supports_as_fit_and_never_cuts_the_query_or_target(trained, rows, room):
    config = replace(trained.icl.config, max_context=room)
    episode = trained.processor.encode(rows[0] | {"supports": rows[1:]})
    fitted = fit_context(episode, config)
    sizes = [
        3 + len(episode.words) + len(episode.entities),
        *(context_tokens(s, config) for s in episode.supports),
    ]
    kept = len(fitted.supports)
    assert fitted.words is episode.words and fitted.target is episode.target and fitted.target[-1] == END
    assert fitted.supports == episode.supports[:kept]
    assert kept == 0 or sum(sizes[: kept + 1]) <= room
    assert kept == len(episode.supports) or sum(sizes[: kept + 2]) > room


def test_a_wrong_draft_is_vetoed_and_a_right_one_stands(trained, small_gscan):
    rows = [*small_gscan.rows("test_a", limit=15), *small_gscan.rows("test_h", limit=15)]
    outcomes = {
        (answer["draft"] == row["actions"], answer["answered_by"])
        for row, answer in zip(rows, trained.predict(rows), strict=True)
    }
    assert {(True, "draft"), (False, "icl")} <= outcomes
    assert (False, "draft") not in outcomes


@pytest.mark.parametrize("forgets", [True, False])
def test_a_vetoed_draft_leaves_no_trace_in_the_answer(bundle, rows, forgets):
    bundle.icl.config.forgets_vetoed = forgets

    def answers(draft):
        episodes = [bundle.processor.encode_query(row) for row in rows]
        contexts = [bundle.processor.encode(row | {"supports": rows[:3], "draft": draft}) for row in rows]
        episodes = [replace(e, supports=c.supports) for e, c in zip(episodes, contexts, strict=True)]
        return compose(bundle.icl, episodes, veto_limit=-1)

    assert (answers(["walk"] * 3) == answers(["stay", "pull"] * 9)) == forgets


def test_a_long_instruction_gets_few_candidates_and_they_are_scored_in_parts(trained, rows, monkeypatch):
    processor, generator = trained.processor, random_model("generator", trained.processor)
    query = processor.encode_query(rows[0] | {"instruction": "push a red circle " * 64})
    settings, sizes, log_probs = SupportSettings(surprise_margin=1e6), [], generator.log_probs

    def change_one_word_each(memory, chosen, *_):
        samples = torch.tensor([*query.words, END]).repeat(len(chosen), 1)
        return samples.fill_diagonal_(processor.encode_words("walk")[0].item())

    def counting(memory, labels):
        sizes.append(len(labels))
        return log_probs(memory, labels)

    monkeypatch.setattr(generator, "decode", change_one_word_each)
    monkeypatch.setattr(generator, "log_probs", counting)
    monkeypatch.setattr(candidates, "PAIRS_AT_ONCE", 8 * 257**2)
    (found,) = rank_candidates(generator, [query], settings, seed=0)
    assert settings.samples > len(found) == 30
    assert sum(sizes) == 31 and max(sizes) <= 8  # the query is scored too


def test_a_support_that_the_solver_is_unsure_of_is_dropped():
    bundle = DemoGenModel.from_pretrained(ROOT / "checkpoints" / "gscan-paper")
    query = {"instruction": "push a circle", "state": STATE}

    def supports(least):
        bundle.config.support_settings["min_probability"] = least
        return bundle.predict(query)["supports"]

    every = supports(0.0)
    lowest, second = sorted(one["confidence"] for one in every)[:2]
    least = (lowest + second) / 2
    assert [one for one in every if one["confidence"] >= least] == supports(least) != every


def test_the_solver_answers_where_the_in_context_model_is_unsure():
    bundle = DemoGenModel.from_pretrained(ROOT / "checkpoints" / "gscan-paper")
    query = {"instruction": "push a circle", "state": STATE}
    assert bundle.predict(query)["answered_by"] != "draft"
    bundle.config.support_settings["count"] = 0  # it sees no state, so it can only guess
    alone = bundle.predict(query)
    assert (alone["answered_by"], alone["actions"]) == ("draft", alone["draft"])
    bundle.config.support_settings["fallback_below"] = 0
    assert bundle.predict(query)["answered_by"] != "draft"
