"""Several goals on a grid. The true rules of examples/rooms stand in for a trained solver."""

import random
import runpy
from types import SimpleNamespace

import pyarrow as pa
import pytest

from demogen.datasets_scripts.storage import finish_dataset, write_shard
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.train.joining import Cutter, _with_precedence
from demogen.train.single_goals import single_goals
from demogen.train.workshop import Workshop
from modeling_demogen import DemoGenConfig, DemoGenModel, InputError
from modeling_demogen.answering import Answering, ParsedQuery
from modeling_demogen.compose_goals import Goals
from modeling_demogen.episodes import collate
from modeling_demogen.joiners import Joiner, Joining
from modeling_demogen.moves import Moves
from modeling_demogen.parts import Draft, Query, Solver
from tests.helpers import BRIEF, main, random_model
from tests.reference import ROOT

ROOMS = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "rooms" / "make_data.py")))
MOTIONS = {"forward": "forward", "left": "turn left", "right": "turn right"}
STATE = [
    {"kind": "agent", "direction": "north", "row": 1, "column": 0},
    {"kind": "key", "colour": "red", "row": 1, "column": 2},
    {"kind": "ball", "colour": "red", "row": 1, "column": 4},
]


class Rules(Solver):
    """Answers one goal, and nothing else."""

    closing = ()

    def solve(self, queries):
        return [Draft(self.answer(query), familiar=True) for query in queries]

    def answer(self, query):
        verb, found = self.read(query)
        done = len(found) == 1 and ROOMS.carry_out(verb, found[0], query["state"])
        return [*done[0], *self.closing] if done else []

    def read(self, query):
        verb, _, words = query["instruction"].lower().partition(" the ")
        return verb, [thing for thing in query["state"][1:] if set(words.split()) <= set(thing.values())]

    def check(self, query):
        if query["state"][0]["row"] < 0:
            raise InputError("row -1 is off the grid")

    def review(self, queries, drafts):
        for query, draft in zip(queries, drafts, strict=True):
            draft.refusal = None if self.read(query)[1] else "nothing matches"


def examples(count, goals):
    rng = random.Random(count)
    return [ROOMS.example(rng.choice(goals), rng) for _ in range(count)]


def stored(folder, rows):
    for split, own in (("train", rows[40:]), ("dev", rows[:40])):
        write_shard(folder, split, 0, pa.Table.from_pylist(own))
    return finish_dataset(folder, name="made", world=None, about={}, splits=["train", "dev"])


def fitted(data, solver):
    part = Goals()
    part.fit(Workshop(data, None, data.folder, run=SimpleNamespace(solver=solver)))
    return part


def answered(part, rows, solver=None):
    """The records of a pipeline of the rules and the part."""
    solver, parts = solver or Rules(), {"goals": part}
    answering = Answering(solver, parts, parts, DemoGenConfig(), " ", accepts=lambda text: True)
    part.attach(SimpleNamespace(solver=solver, answering=lambda: answering))
    parsed = [
        ParsedQuery(Query({name: row[name] for name in ("instruction", "state")}), [], []) for row in rows
    ]
    return [*map(answering.record, answering.worked_out(answering.drafted(parsed)))]


def asked(part, instruction, solver=None):
    return answered(part, [{"instruction": instruction, "state": STATE}], solver)[0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("rooms"), examples(2400, [1, 2, 2]))


@pytest.fixture(scope="module")
def part(data, tmp_path_factory):
    """Saved and loaded again."""
    fitted(data, Rules()).save(folder := tmp_path_factory.mktemp("goals"))
    loaded = Goals()
    loaded.load(folder)
    return loaded


def test_joiners_motions_and_effects_are_learned(part):
    orders = {" ".join(joiner.between): joiner.reverses for joiner in part.joining.joiners}
    assert orders == {", then": False, "and": False, "before you": False, "after you": True}
    assert (part.moves.motions, part.moves.faces) == (MOTIONS, True)
    assert {action: sorted(effects) for action, effects in part.moves.effects.items()} == {
        "pickup": [[]],
        "toggle": [["status", "closed", "open"], ["status", "open", "closed"]],
    }


def test_the_solver_is_given_true_single_goals(data):
    rows = list(single_goals(data).rows("train"))
    assert len(rows) >= 0.99 * data.sizes["train"]
    for row in rows:
        state = [{name: value for name, value in one.items() if value is not None} for one in row["state"]]
        assert Rules().answer(row | {"state": state}) == row["actions"]


@pytest.mark.parametrize("goals", [2, 3, 6])
def test_more_goals_than_training_has_are_answered(part, goals):
    rows = examples(60, [goals])
    for row, record in zip(rows, answered(part, rows), strict=True):
        assert record["actions"] == record["derivation"]["actions"] == row["actions"]
        assert (len(record["supports"]), record["supports"][0]["state"]) == (goals, row["state"])
        assert (record["answered_by"], record["familiar"], record["warnings"]) == ("goals", True, [])


def test_a_single_goal_is_left_to_the_solver(part):
    record = asked(part, "go to the key")
    assert (record["answered_by"], record["supports"]) == ("draft", [])


def test_a_derivation_has_the_parts_as_they_were_written(part):
    record = asked(part, "Go to the ball after you pick up the key.")
    assert record["derivation"]["rule"] == "X1 after you X2 → X2 X1"
    assert [(node["instruction"], node["actions"]) for node in record["derivation"]["parts"]] == [
        ("Go to the ball", ["forward", "forward", "done"]),
        ("pick up the key", ["right", "forward", "pickup"]),
    ]
    assert record["supports"][1]["state"] == [STATE[0] | {"direction": "east", "column": 1}, STATE[2]]


def test_doubts_name_their_goal(part):
    assert asked(part, "pick up the key, then go to the key")["refusal"] == "goal 2: nothing matches"
    assert asked(part, "go to the key, then go to the ball after you go to the key")["warnings"] == [
        "the order of the goals is a guess: go to the key; go to the key; go to the ball"
    ]


def test_a_walk_off_the_grid_is_refused(part, monkeypatch):
    monkeypatch.setattr(Rules, "answer", lambda self, query: ["forward"] * 2)
    record = asked(part, "go to the key and go to the ball")
    assert record["actions"] is None
    assert record["refusal"] == "goal 2 cannot be asked after the goals before it: row -1 is off the grid"


def test_words_before_the_goals_and_a_closing_action_are_learned(tmp_path):
    def reworded(row):
        second, joiner, first = row["instruction"].partition(" after you ")
        text = f"once you {first}, {second}" if joiner else row["instruction"]
        return row | {"instruction": text, "actions": [*row["actions"], "stop"]}

    solver = Rules()
    solver.closing = ["stop"]
    part = fitted(stored(tmp_path, [*map(reworded, examples(600, [1, 2]))]), solver)
    assert Joiner(("once", "you"), (",",), ()) in part.joining.joiners
    assert part.closing == ["stop"]
    assert (
        asked(part, "once you go to the key, pick up the key", solver)["text"]
        == "right forward done pickup stop"
    )


class ByCompass(Solver):
    """Another world: the agent starts facing east, goes along its row first, and ends on its target."""

    def solve(self, queries):
        return [Draft(self.walk(query["state"], [query["instruction"].split()[-1]])) for query in queries]

    def walk(self, state, kinds):
        at, heading, actions = state[0], 0, []
        for kind in kinds:
            target = next(thing for thing in state if thing["kind"] == kind)
            down, across = (target[axis] - at[axis] for axis in ("row", "column"))
            for way in [0 if across > 0 else 2] * abs(across) + [1 if down > 0 else 3] * abs(down):
                actions += [*[[], ["cw"], ["ccw", "ccw"], ["ccw"]][way - heading], "step"]
                heading = way
            at = target
        return actions

    def example(self, goals, rng):
        names = ["agent", *rng.sample(["oak", "elm", "ash", "fir"], 4)]
        cells = [divmod(cell, 6) for cell in rng.sample(range(36), 5)]
        state = [{"kind": kind, "row": r, "column": c} for kind, (r, c) in zip(names, cells, strict=True)]
        kinds = rng.sample(names[1:], goals)
        text = " plus ".join(f"visit {kind}" for kind in kinds)
        return {"instruction": text, "state": state, "actions": self.walk(state, kinds)}


def test_goals_follow_each_other_where_no_attribute_holds_the_heading(tmp_path):
    world, rng = ByCompass(), random.Random(0)
    part = fitted(stored(tmp_path, [world.example(1 + number % 2, rng) for number in range(300)]), world)
    rows = [world.example(4, rng) for _ in range(30)]
    assert [record["actions"] for record in answered(part, rows, world)] == [row["actions"] for row in rows]


def test_rows_with_three_goals_show_which_joiner_binds_more_loosely(part):
    def worded(row):
        first, second, third = part.joining.plan(row["instruction"]).goals()
        return row | {"instruction": f"{second}, then {third} after you {first}"}

    rows, cutter = [*map(worded, examples(20, [3]))], Cutter(examples(500, [1]), part.moves, [])
    for joining, rule in (
        (part.joining, ", then"),
        (_with_precedence(part.joining, rows, cutter), "after you"),
    ):
        assert " ".join(joining.plan(rows[0]["instruction"]).joiner.between) == rule


def test_a_joiner_inside_a_description_divides_nothing():
    joining = Joining([Joiner((), ("and",), ())], ["take"], ["and"])
    assert joining.plan("take a red and blue key and take a box").goals() == [
        "take a red and blue key",
        "take a box",
    ]


def test_a_scene_is_turned_instead_where_routes_follow_the_agent():
    state = [{"row": 0, "column": 0}, {"row": 2, "column": 0}]
    after = Moves(MOTIONS, side=3).after(state, ["right", "forward"])
    assert after == [{"row": 2, "column": 1}, {"row": 2, "column": 2}]  # still just ahead, to the east


def test_the_reader_learns_from_the_entity_that_is_faced(data):
    processor, query = learn_processor(data, 4), {"instruction": "go to the key", "state": STATE}
    motions = [MOTIONS.get(symbol, "none") for symbol in processor.symbols]
    model = random_model("bootstrap", processor, architecture="reader", motions=motions, faces_referent=True)
    batch = collate([processor.encode(query | {"actions": ["forward", "pickup"]})])
    reached = model.reader_encoder.reached(batch["labels"], batch["entities"][:, 0], batch["entities"][:, 1:])
    assert (reached.tolist(), model.config.format_version) == ([[True, False]], 3)


def test_a_run_trains_on_single_goals_and_its_bundle_joins_them(data, tmp_path):
    main(["run", *BRIEF, "--data", str(data.folder), "--out", str(tmp_path)])
    bundle = DemoGenModel.from_pretrained(tmp_path / "model")
    record = bundle.predict({"instruction": "go to the ball after you go to the key", "state": STATE})
    assert (record["answered_by"], record["supports"][0]["instruction"]) == ("goals", "go to the key")
    assert bundle.bootstrap.config.faces_referent
    assert (bundle.processor.encode_words("after").item(),) not in bundle.bootstrap.familiarity.phrases


def test_data_with_one_goal_is_left_as_it_is(small_gscan):
    assert single_goals(small_gscan) is small_gscan
    part = fitted(small_gscan, solver=None)
    assert not part.priors
    assert asked(part, "go to the key and go to the ball")["answered_by"] == "draft"
