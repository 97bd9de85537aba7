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
from modeling_demogen import InputError
from modeling_demogen.compose_goals import Goals
from modeling_demogen.episodes import collate
from modeling_demogen.joiners import Joiner, Joining
from modeling_demogen.moves import Moves
from modeling_demogen.parts import DRAFT_WEIGHT, Draft, Query, Solver
from tests.helpers import random_model
from tests.reference import ROOT

ROOMS = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "rooms" / "make_data.py")))
MOTIONS = {"forward": "forward", "left": "turn left", "right": "turn right"}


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
    part.attach(SimpleNamespace(solver=solver))
    return part


def answered(part, rows, solver):
    queries = [Query({name: row[name] for name in ("instruction", "state")}) for row in rows]
    drafts = [Draft([], familiar=False, warnings=["unlike training"], refusal="two things") for _ in rows]
    part.review(queries, drafts)
    supports = part.propose(queries, drafts, solver)
    return list(zip(drafts, supports, part.compose(queries, drafts, supports), strict=True))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("rooms"), examples(2400, [1, 2, 2]))


@pytest.fixture(scope="module")
def part(data, tmp_path_factory):
    """Saved and loaded again."""
    fitted(data, Rules()).save(folder := tmp_path_factory.mktemp("goals"))
    loaded = Goals()
    loaded.load(folder)
    loaded.attach(SimpleNamespace(solver=Rules()))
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
    for row, (draft, supports, (vote,)) in zip(rows, answered(part, rows, Rules()), strict=True):
        assert vote.actions == vote.evidence["derivation"]["actions"] == row["actions"]
        assert vote.weight > DRAFT_WEIGHT
        assert (len(supports), supports[0]["state"]) == (goals, row["state"])
        assert (draft.familiar, draft.warnings, draft.refusal) == (True, [], None)


def test_a_single_goal_is_left_to_the_solver(part):
    for draft, supports, votes in answered(part, examples(5, [1]), Rules()):
        assert (draft.refusal, supports, votes) == ("two things", [], [])


STATE = [
    {"kind": "agent", "direction": "north", "row": 1, "column": 0},
    {"kind": "key", "colour": "red", "row": 1, "column": 2},
    {"kind": "ball", "colour": "red", "row": 1, "column": 4},
]


def test_a_derivation_has_the_parts_as_they_were_written(part):
    query = {"instruction": "Go to the ball after you pick up the key.", "state": STATE}
    ((_, supports, (vote,)),) = answered(part, [query], Rules())
    tree = vote.evidence["derivation"]
    assert tree["rule"] == "X1 after you X2 → X2 X1"
    assert [(node["instruction"], node["actions"]) for node in tree["parts"]] == [
        ("Go to the ball", ["forward", "forward", "done"]),
        ("pick up the key", ["right", "forward", "pickup"]),
    ]
    assert supports[1]["state"] == [STATE[0] | {"direction": "east", "column": 1}, STATE[2]]


def test_doubts_name_their_goal(part):
    gone, mixed = (
        "pick up the key, then go to the key",
        "go to the key, then go to the ball after you go to the key",
    )
    found = answered(part, [{"instruction": text, "state": STATE} for text in (gone, mixed)], Rules())
    assert found[0][0].refusal == "goal 2: nothing matches"
    assert found[1][0].warnings == [
        "the order of the goals is a guess: go to the key; go to the key; go to the ball"
    ]


def test_a_walk_off_the_grid_is_an_unfinished_answer(part, monkeypatch):
    monkeypatch.setattr(Rules, "answer", lambda self, query: ["forward"] * 2)
    query = {"instruction": "go to the key and go to the ball", "state": STATE}
    ((draft, _, (vote,)),) = answered(part, [query], Rules())
    assert not vote.finished
    assert draft.warnings == ["goal 2, 'go to the ball', was not reached: row -1 is off the grid"]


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
    query = {"instruction": "once you go to the key, pick up the key", "state": STATE}
    assert answered(part, [query], solver)[0][2][0].actions == ["right", "forward", "done", "pickup", "stop"]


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


def test_a_scene_is_turned_where_no_attribute_holds_the_heading():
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


def test_data_with_one_goal_is_left_as_it_is(small_gscan):
    assert single_goals(small_gscan) is small_gscan
    part = fitted(small_gscan, solver=None)
    rows = list(small_gscan.rows("dev", 5))
    assert not part.priors
    assert all(not supports and not votes for _, supports, votes in answered(part, rows, None))
