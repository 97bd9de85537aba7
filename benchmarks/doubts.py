"""How often finished runs refuse or warn of queries that have no right answer, and of those that have one.

python benchmarks/doubts.py runs/cpu runs/kitchen/seed-11 runs/benchmarks/reascan/seed-21

The runs are of gSCAN, NL-gSCAN, its pictures, GSRR, ReaSCAN or the kitchen example, and each kind gives
results/doubts-NAME.json. A task's rules only make and label the queries: the bundle sees an instruction, and
a state or its picture.
"""

import argparse
import itertools
import random
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any, NamedTuple

import torch
from measure import ROOT, read, record

from demogen.datasets_scripts.rendering import render
from demogen.datasets_scripts.storage import StoredDataset, open_dataset
from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.gscan import language as gscan
from demogen.datasets_scripts.worlds.gsrr import language as gsrr
from demogen.datasets_scripts.worlds.reascan import language as reascan
from demogen.loading import load_bundle
from modeling_demogen import DemoGenModel
from modeling_demogen.records import POSITION, Record

State = list[Record]
FAULTY = 300  # queries of each kind of fault
TRIES = 50  # for each faulty query that is wanted
UNANSWERABLE = ("no_referent", "several_referents")
MALFORMED = ("two_verbs", "two_adverbs", "shuffled", "missing_words")


class Task(NamedTuple):
    seen_split: str  # like train. Faults are put into its examples, so that nothing else about them is new.
    referents: Callable[[str, State], State]  # the entities that fit an instruction best
    twin: Callable[[Record, State, random.Random], Record]  # another entity that fits as this one does
    instructions: frozenset[str] = frozenset()  # every sound one, where they can be listed
    verbs: Sequence[str] = ()
    adverbs: Sequence[str] = ()


def elsewhere(thing: Record, state: State, rng: random.Random) -> Record:
    taken = {(each["row"], each["column"]) for each in state}
    free = [cell for cell in itertools.product(range(grid.GRID_SIZE), repeat=2) if cell not in taken]
    return {**thing, **dict(zip(POSITION, rng.choice(free), strict=True))}


def gscan_task(is_reworded: bool) -> Task:
    def referents(instruction: str, state: State) -> State:
        command = gscan.parse(instruction)
        alike = [t for t in state[1:] if t["shape"] == command.shape and command.color in (None, t["color"])]
        if not command.size_word:
            return alike
        if len(alike) < 2:  # a size word compares
            return []
        size = (min if command.size_word == "small" else max)(thing["size"] for thing in alike)
        return [thing for thing in alike if thing["size"] == size]

    instructions = frozenset(() if is_reworded else (command.text for command in gscan.COMMANDS))
    verbs = [grid.verb_phrase(verb) for verb in grid.VERBS]
    return Task("test_a", referents, elsewhere, instructions, verbs, grid.ADVERBS)


def relational_task(language: ModuleType, seen_split: str) -> Task:
    def referents(instruction: str, state: State) -> State:
        found = language.assignments(language.parse(instruction), state)
        return list({id(thing): thing for thing, *_ in found}.values())

    return Task(seen_split, referents, elsewhere)


def kitchen_task() -> Task:
    rules = runpy.run_path(str(ROOT / "examples" / "kitchen" / "make_data.py"))

    def referents(instruction: str, state: State) -> State:
        return [thing for thing in state if thing["food"] in instruction.split()]

    def twin(thing: Record, state: State, rng: random.Random) -> Record:
        return {**rng.choice(state), "food": thing["food"]}

    parts = itertools.product(rules["VERBS"], ["the"], rules["FOODS"], rules["ADVERBS"])
    instructions = frozenset(" ".join(words).strip() for words in parts)
    adverbs = [adverb for adverb in rules["ADVERBS"] if adverb]
    return Task("test_seen", referents, twin, instructions, list(rules["VERBS"]), adverbs)


def find_task(data: StoredDataset) -> Task:
    if data.world == "gscan":
        return gscan_task("original_instruction" in data.schema.names)
    if data.world == "reascan":
        return relational_task(reascan, "test")
    if data.world == "gsrr":
        return relational_task(gsrr, "test_i")
    said = {row["instruction"] for row in data.rows("train", 200, columns=["instruction"])}
    if said <= (task := kitchen_task()).instructions:
        return task
    sys.exit(f"{data.folder}: not gSCAN, GSRR, ReaSCAN or the kitchen example")


def plainly(query: Record) -> str:
    return query.get("original_instruction") or query["instruction"]


def corrupt(task: Task, kind: str, row: Record, other: Record, rng: random.Random) -> Record:
    """One try at giving `row` a fault. Where a fault can be made in two ways, each is as likely."""
    text, state = row["instruction"], row["state"]
    words, (target,) = text.split(), task.referents(plainly(row), state)
    if kind in UNANSWERABLE and rng.random() < 0.5:
        return other | {"state": state}
    if kind == "no_referent":
        state = [thing for thing in state if thing is not target]
    elif kind == "several_referents":
        state = [*state, task.twin(target, state, rng)]
    elif kind == "two_verbs":
        verb = rng.choice([verb for verb in task.verbs if not text.startswith(verb)])
        text = rng.choice([f"{verb} {text}", f"{text} {other['instruction']}"])
    elif kind == "two_adverbs":
        for adverb in task.adverbs:
            text = text.removesuffix(f" {adverb}")
        text = " ".join([text, *rng.sample(task.adverbs, 2)])
    elif kind == "shuffled":
        text = " ".join(rng.sample(words, len(words)))
    else:
        kept = rng.sample(range(len(words)), len(words) - rng.randint(1, 2))
        text = " ".join(words[place] for place in sorted(kept))
    return row | {"instruction": text, "state": state}


def fault_of(task: Task, query: Record) -> str | None:
    if task.instructions and query["instruction"] not in task.instructions:
        return "malformed"
    count = len(task.referents(plainly(query), query["state"]))
    return None if count == 1 else UNANSWERABLE[count > 1]


def faulty_queries(task: Task, kind: str, rows: Sequence[Record], count: int) -> list[Record]:
    """A try that happens to be sound, or to have another fault, is left out."""
    rng, wanted = random.Random(kind), "malformed" if kind in MALFORMED else kind
    tries = (corrupt(task, kind, *rng.sample(rows, 2), rng) for _ in range(TRIES * count))
    return list(itertools.islice((query for query in tries if fault_of(task, query) == wanted), count))


def summary(bundle: DemoGenModel, rows: Sequence[Record]) -> dict[str, Any]:
    scenes = ({"image": render(row["state"])} if "image" in row else {"state": row["state"]} for row in rows)
    found = bundle.predict([{"instruction": row["instruction"], **next(scenes)} for row in rows])
    return {
        "queries": len(found),
        "refused": round(fmean(bool(one["refusal"]) for one in found), 4),
        "refused_or_warned": round(fmean(bool(one["refusal"] or one["warnings"]) for one in found), 4),
    }


def measure_run(run: Path, faulty: int) -> tuple[str, dict[str, Any]]:
    """The figures of sound queries are the run's own."""
    results = read(run / "results.json")
    data = open_dataset(read(run / "settings.json")["data"] or run / "data")
    if data.content_hash != results["data"]["content_hash"]:
        sys.exit(f"{data.folder}: this is no longer the data of {run}")
    task, bundle = find_task(data), load_bundle(str(run))
    seen = list(data.rows(task.seen_split, 2000))
    kinds = (*UNANSWERABLE, *(MALFORMED if task.instructions else ()))
    return data.name, {
        **{name: results[name] for name in ("system", "seed", "model", "data")},
        "faults": {kind: summary(bundle, faulty_queries(task, kind, seen, faulty)) for kind in kinds},
        "sound": {
            split: {name: found.get(name, 0) / found["examples"] for name in ("refused", "warned")}
            for split, found in results["splits"].items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, help="folders that `demogen run` has finished")
    parser.add_argument("--faulty", type=int, default=FAULTY, help="queries of each kind of fault")
    options = parser.parse_args()
    torch.set_num_threads(1)
    by_task = defaultdict(list)
    for run in options.runs:
        task, figures = measure_run(run, options.faulty)
        by_task[task].append(figures)
    for task, runs in by_task.items():
        record(f"doubts-{task}", {"runs": runs})


if __name__ == "__main__":
    main()
