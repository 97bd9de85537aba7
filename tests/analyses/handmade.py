"""Small records whose right analyses can be worked out by hand, and runs made of them."""

import json

import pyarrow as pa

from demogen.datasets_scripts.storage import finish_dataset, write_shard
from demogen.evaluation.results import FORMAT_VERSION, summarise

SPIN = ["turn left"] * 4


def agent(row, column):
    return {"shape": "agent", "color": None, "size": None, "direction": "east", "row": row, "column": column}


def thing(color, shape, size, row, column):
    return {"shape": shape, "color": color, "size": size, "direction": None, "row": row, "column": column}


def support(instruction, actions, state=None):
    return {"instruction": instruction, "actions": actions, "score": 0.0, "state": state}


STATE = [agent(0, 0), thing("red", "circle", 1, 0, 1), thing("blue", "square", 2, 2, 0)]
ELSEWHERE = [agent(3, 0), thing("red", "circle", 1, 3, 2)]
GOLD = [*SPIN, "walk", *SPIN, "pull"]
SUPPORTS = [
    support("pull a red circle", ["walk", "pull"]),  # right, and shows the verb
    support("walk to a circle while spinning", ["walk"]),  # wrong, and shows the adverb
    support("walk to a square", ["turn right", "walk", "walk"]),  # right, about another object
    support("pull a green cylinder", ["walk"]),  # there is none
]


def prediction(**changes):
    return {
        "row": 0,
        "instruction": "pull a red circle while spinning",
        "state": STATE,
        "actions": GOLD,
        "gold_actions": GOLD,
        "draft": ["walk"],
        "supports": SUPPORTS,
        "answered_by": "icl",
        "dropped_supports": 0,
        "finished": True,
    } | changes


# What an answer says of itself, beside the fields of `prediction`.
EXPLAINED = {
    "familiar": False,
    "confidence": 0.816,
    "referent": STATE[1],
    "warnings": ["2 things in the state match 'circle' equally well"],
    "analogy": {
        "squares": [{"supports": [0, 1, 2], "actions": GOLD}, {"supports": [3, 1, 2], "actions": ["stay"]}],
        "votes": [{"actions": GOLD, "share": 0.8}, {"actions": ["stay"], "share": 0.2}],
    },
}
REFUSED = {
    "row": 0,
    "instruction": "fly",
    "state": STATE,
    "actions": [],
    "gold_actions": GOLD,
    "supports": [],
    "finished": False,
    "error": "unknown word 'fly'",
}


def write_run(folder, splits=None, world="gscan", data_hash="a" * 64, **changes):
    splits = splits or {"test_h": [prediction()]}
    (folder / "predictions").mkdir(parents=True)
    for split, predictions in splits.items():
        lines = "".join(json.dumps(each) + "\n" for each in predictions)
        (folder / "predictions" / f"{split}-00000.jsonl").write_text(lines)
    results = {
        "format_version": FORMAT_VERSION,
        "splits": {split: summarise([_outcome(each) for each in found]) for split, found in splits.items()},
        "system": "demogen",
        "strategy": "demogen",
        "oracle": False,
        "leaks": [],
        "priors": ["runs", "draft"],
        "seed": 0,
        "model": "0123456789abcdef",
        "data": {"name": world or "mine", "world": world, "content_hash": data_hash},
        "settings": {"seed": changes.get("seed", 0), "icl": {"steps": 10}},
    }
    (folder / "results.json").write_text(json.dumps(results | changes))
    return folder


def _outcome(found):
    return {
        "correct": found["actions"] == found["gold_actions"],
        "bootstrap_correct": found.get("draft") == found["gold_actions"],
        "answered_by_draft": found.get("answered_by") == "draft",
        "without_supports": not found["supports"] and not found.get("familiar"),
    }


def write_data(folder, splits, world="gscan", about=None):
    for split, rows in splits.items():
        write_shard(folder, split, 0, pa.Table.from_pylist(rows))
    return finish_dataset(folder, name="handmade", world=world, about=about or {}, splits=list(splits))


def example(actions=("walk",), state=STATE, instruction="walk to a circle"):
    return {"instruction": instruction, "state": state, "actions": list(actions)}
