"""The rover of examples/: any first heading, and a larger grid than training's."""

import json
import random
import runpy

import pytest

from demogen.report.boards import board_of, start_heading
from demogen.train.distances import short_sighted
from modeling_demogen import DemoGenModel, InputError, solver_bootstrap
from modeling_demogen.episodes import describe_runs, from_run_tokens, pad
from modeling_demogen.schema import MAX_POSITION
from tests.commands.test_predict import lines
from tests.commands.test_teach import STATE
from tests.helpers import BRIEF, TRAINED_BUNDLE, main
from tests.reference import ROOT

ROVER = runpy.run_path(str(ROOT / "examples" / "rover" / "make_data.py"))


def examples(count, side=7, distance=1):
    rng = random.Random(count)
    return [ROVER["example"](False, side, distance, rng) for _ in range(count)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rover")
    (files := folder / "files").mkdir()
    for split, rows in (("train", examples(400)), ("dev", examples(40)), ("test_far", examples(4, 11, 7))):
        (files / f"{split}.jsonl").write_text(lines(rows))
    main(["data", "import", str(files), "--out", str(folder / "data")])
    main(["run", *BRIEF, "--data", str(folder / "data"), "--out", str(folder / "run")])
    return folder / "run"


@pytest.fixture(scope="module")
def bundle(run):
    return DemoGenModel.from_pretrained(run / "model")


def test_the_heading_of_each_bearing_is_inferred(bundle):
    board = board_of(bundle)
    assert [start_heading({"kind": "rover", "bearing": name}, board) for name in "eswn"] == [0, 1, 2, 3]
    assert {action: motion for action, motion in board.motions.items() if motion != "none"} == {
        "ahead": "forward",
        "port": "turn left",
        "starboard": "turn right",
    }


def test_a_larger_grid_is_scored_and_the_priors_are_named(run):
    results = json.loads((run / "results.json").read_text())
    assert results["splits"]["test_far"]["examples"] == 4
    assert {"compass", "short sight"} <= set(results["priors"])


def at_row(query, row):
    *others, last = query["state"]
    return query | {"state": [*others, last | {"row": row}]}


def test_a_position_beyond_training_is_warned_of_up_to_a_limit(bundle):
    (query,) = examples(1)
    warning = "the state reaches row 9, and training only row 6"
    assert warning in bundle.predict(at_row(query, 9))["warnings"]
    assert not any("reaches row" in each for each in bundle.predict(query)["warnings"])
    with pytest.raises(InputError, match=f"the limit is {MAX_POSITION}"):
        bundle.predict(at_row(query, MAX_POSITION + 1))


def test_a_released_bundle_still_refuses_it():
    old = DemoGenModel.from_pretrained(ROOT / "tests" / "fixtures" / "release-0.1" / "gscan")
    state = [{"shape": "agent", "direction": "east", "row": 9, "column": 0}]
    with pytest.raises(InputError, match="row"):
        old.predict({"instruction": "walk to a circle", "state": state})


def test_short_sight_changes_the_tokens_and_never_the_actions(bundle):
    config, episodes = bundle.bootstrap.config, [*map(bundle.processor.encode, examples(50))]
    pairs = [(one.target.tolist(), short_sighted(one, config).target.tolist()) for one in episodes]
    assert any(old != new for old, new in pairs)
    assert all(
        from_run_tokens(old, config.max_run) == from_run_tokens(new, config.max_run) for old, new in pairs
    )


def test_totals_start_again_at_each_step(bundle):
    actions = ["ping", "ahead", "port", "ping", "ahead", "bore", "honk", "bore", "bore"]
    runs = describe_runs(pad([bundle.processor.encode_actions(actions)]), bundle.processor.max_run)
    assert bundle.bootstrap.decoder.frame.totals_in_cell(runs).tolist() == [[1, 0, 0, 1, 0, 1, 1, 3, 0]]


def test_a_long_draft_is_put_to_the_vote_only_if_it_is_unsure(monkeypatch):
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    query = {"instruction": "push a circle hesitantly", "state": STATE}
    bundle.usage.rules = []  # which would answer for a long draft
    monkeypatch.setattr(solver_bootstrap, "SURE_DRAFT", 1.1)
    usual = bundle.predict(query)
    bundle.bootstrap.config.longest_answer = len(usual["draft"]) - 1
    doubted = bundle.predict(query)
    monkeypatch.setattr(solver_bootstrap, "SURE_DRAFT", 0)
    assert bundle.predict(query) == usual
    assert (usual["answered_by"], doubted["answered_by"]) == ("draft", "icl")
    assert (doubted["actions"], doubted["familiar"], doubted["warnings"]) == (usual["actions"], True, [])


def test_three_supports_are_the_plainest_square():
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    bundle.config.support_settings["count"] = 3
    found = bundle.predict({"instruction": "pull a circle while spinning", "state": STATE})
    wanted = ["walk to a circle while spinning", "pull a circle", "walk to a circle"]
    assert {support["instruction"] for support in found["supports"]} == set(wanted)


def test_beyond_trainings_grid_only_an_answer_that_rests_on_a_far_wall_is_refused():
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    agent = {"shape": "agent", "direction": "east", "row": 2, "column": 2}
    circle = {"shape": "circle", "color": "red", "size": 1, "row": 2, "column": 4}
    state = [agent, circle, circle | {"shape": "square", "row": 6, "column": 6}]
    pushed, pulled = bundle.predict(
        [{"instruction": f"{verb} a circle", "state": state} for verb in ("push", "pull")]
    )
    assert (pushed["actions"], pushed["refusal"]) == (None, solver_bootstrap.UNKNOWN_EDGE)
    assert pulled["actions"] == ["walk"] * 2 + ["pull"] * 4


def test_a_familiar_draft_of_any_length_is_put_to_the_vote_if_it_is_unlikely():
    bundle = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    query, found = {"instruction": "push a circle hesitantly", "state": STATE}, []
    for bundle.bootstrap.config.unsure_draft in (0.0, 1.1):
        found.append(bundle.predict(query))
    assert [one["answered_by"] for one in found] == ["draft", "icl"]
    assert found[0]["actions"] == found[1]["actions"]
