"""How often finished runs warn of queries that have no right answer, and of those that have one.

python benchmarks/doubts.py runs/cpu runs/seeds/seed-12 runs/kitchen/seed-0

The runs are of gSCAN or of the kitchen example, and give results/doubts-gscan.json and doubts-kitchen.json.
A task's rules only make and label the queries: the bundle sees an instruction and a state.
"""

import argparse
import itertools
import random
import runpy
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from measure import ROOT, read, record

from demogen.datasets_scripts.storage import StoredDataset, open_dataset
from demogen.datasets_scripts.worlds import grid
from demogen.datasets_scripts.worlds.gscan import language as gscan
from demogen.loading import load_bundle
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.records import POSITION, Record, clean_entity

State = list[Record]
SOUND, FAULTY = 400, 200  # queries of each test split, and of each kind of fault
TRIES = 50  # for each faulty query that is wanted
UNANSWERABLE = ("no_referent", "several_referents")
MALFORMED = ("two_verbs", "two_adverbs", "shuffled", "missing_words")


class Task(NamedTuple):
    name: str
    seen_split: str  # like train. Faults are put into its examples, so that nothing else about them is new.
    instructions: frozenset[str]  # every sound one, held out or not
    verbs: Sequence[str]
    adverbs: Sequence[str]
    referents: Callable[[str, State], State]  # the entities that fit an instruction best
    twin: Callable[[Record, State, random.Random], Record]  # another entity that fits as this one does


def gscan_task() -> Task:
    def referents(instruction: str, state: State) -> State:
        command = gscan.parse(instruction)
        alike = [t for t in state[1:] if t["shape"] == command.shape and command.color in (None, t["color"])]
        if not command.size_word:
            return alike
        if len(alike) < 2:  # a size word compares
            return []
        size = (min if command.size_word == "small" else max)(thing["size"] for thing in alike)
        return [thing for thing in alike if thing["size"] == size]

    def twin(thing: Record, state: State, rng: random.Random) -> Record:
        taken = {(each["row"], each["column"]) for each in state}
        free = [cell for cell in itertools.product(range(grid.GRID_SIZE), repeat=2) if cell not in taken]
        return {**thing, **dict(zip(POSITION, rng.choice(free), strict=True))}

    instructions = frozenset(command.text for command in gscan.COMMANDS)
    verbs = [grid.verb_phrase(verb) for verb in grid.VERBS]
    return Task("gscan", "test_a", instructions, verbs, grid.ADVERBS, referents, twin)


def kitchen_task() -> Task:
    rules = runpy.run_path(str(ROOT / "examples" / "kitchen" / "make_data.py"))

    def referents(instruction: str, state: State) -> State:
        return [thing for thing in state if thing["food"] in instruction.split()]

    def twin(thing: Record, state: State, rng: random.Random) -> Record:
        return {**rng.choice(state), "food": thing["food"]}

    parts = itertools.product(rules["VERBS"], ["the"], rules["FOODS"], rules["ADVERBS"])
    instructions = frozenset(" ".join(words).strip() for words in parts)
    adverbs = [adverb for adverb in rules["ADVERBS"] if adverb]
    return Task("kitchen", "test_seen", instructions, list(rules["VERBS"]), adverbs, referents, twin)


def find_task(data: StoredDataset) -> Task:
    said = {row["instruction"] for row in data.rows("train", 200, columns=["instruction"])}
    for task in (gscan_task(), kitchen_task()):
        if said <= task.instructions and task.seen_split in data.sizes and "image" not in data.schema.names:
            return task
    sys.exit(f"{data.folder}: neither plain gSCAN nor the kitchen example")


def corrupt(task: Task, kind: str, row: Record, other: Record, rng: random.Random) -> Record:
    """One try at giving `row` a fault. Where a fault can be made in two ways, each is as likely."""
    text, state = row["instruction"], row["state"]
    words, (target,) = text.split(), task.referents(text, state)
    if kind in UNANSWERABLE and rng.random() < 0.5:
        text = other["instruction"]
    elif kind == "no_referent":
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
    return {"instruction": text, "state": state}


def fault_of(task: Task, query: Record) -> str | None:
    if query["instruction"] not in task.instructions:
        return "malformed"
    count = len(task.referents(query["instruction"], query["state"]))
    return None if count == 1 else UNANSWERABLE[count > 1]


def faulty_queries(task: Task, kind: str, rows: Sequence[Record], count: int) -> list[Record]:
    """A try that happens to be sound, or to have another fault, is left out."""
    rng, wanted = random.Random(kind), "malformed" if kind in MALFORMED else kind
    tries = (corrupt(task, kind, *rng.sample(rows, 2), rng) for _ in range(TRIES * count))
    return list(itertools.islice((query for query in tries if fault_of(task, query) == wanted), count))


def answers(bundle: DemoGenModel, rows: Sequence[Record]) -> list[Record]:
    """A query that the bundle refuses outright is no silent answer, so its error counts as a warning."""
    queries = [{"instruction": row["instruction"], "state": row["state"]} for row in rows]
    refused = {}
    for number, query in enumerate(queries):
        try:
            bundle.parse(query)
        except InputError as error:
            refused[number] = {"warnings": [str(error)], "refused": True}
    found = iter(bundle.predict([query for number, query in enumerate(queries) if number not in refused]))
    return [refused.get(number) or next(found) for number in range(len(queries))]


def summary(found: Sequence[Record]) -> dict[str, Any]:
    return {
        "queries": len(found),
        "warned": round(fmean(bool(answer.get("warnings")) for answer in found), 4),
        "refused": sum("refused" in answer for answer in found),
        "confidence": round(fmean(answer.get("confidence", 0.0) for answer in found), 4),
    }


def sound_figures(task: Task, bundle: DemoGenModel, rows: Sequence[Record]) -> dict[str, Any]:
    found = answers(bundle, rows)
    targets = [task.referents(row["instruction"], row["state"])[0] for row in rows]
    hits = [
        bool(answer.get("referent")) and clean_entity(answer["referent"]) == clean_entity(target)
        for answer, target in zip(found, targets, strict=True)
    ]
    return summary(found) | {"referent_is_target": round(fmean(hits), 4)}


def measure_run(run: Path, sound: int, faulty: int) -> tuple[str, dict[str, Any]]:
    start, results = time.perf_counter(), read(run / "results.json")
    data = open_dataset(read(run / "settings.json")["data"] or run / "data")
    if data.content_hash != results["data"]["content_hash"]:
        sys.exit(f"{data.folder}: this is no longer the data of {run}")
    task, bundle = find_task(data), load_bundle(str(run))
    seen = list(data.rows(task.seen_split, 2000))
    faults = {
        kind: summary(answers(bundle, faulty_queries(task, kind, seen, faulty)))
        for kind in (*UNANSWERABLE, *MALFORMED)
    }
    tests = [split for split in data.sizes if split.startswith("test")]
    splits = {split: sound_figures(task, bundle, list(data.rows(split, sound))) for split in tests}
    return task.name, {
        **{name: results[name] for name in ("system", "seed", "model", "data")},
        "faults": faults,
        "sound": splits,
        "seconds": round(time.perf_counter() - start, 1),
    }


def means(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Over the runs, and with equal weight for each kind of fault or split that a figure covers."""

    def mean(part: str, names: Sequence[str], figure: str = "warned") -> float:
        return round(fmean(run[part][name][figure] for run in runs for name in names), 4)

    splits = list(runs[0]["sound"])
    return {
        **{f"{kind}_warned": mean("faults", [kind]) for kind in UNANSWERABLE},
        "malformed_warned": mean("faults", MALFORMED),
        "malformed_warned_by_kind": {kind: mean("faults", [kind]) for kind in MALFORMED},
        "sound_warned": {split: mean("sound", [split]) for split in splits},
        "referent_is_target": mean("sound", splits, "referent_is_target"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, help="folders that `demogen run` has finished")
    parser.add_argument("--sound", type=int, default=SOUND, help="queries of each test split")
    parser.add_argument("--faulty", type=int, default=FAULTY, help="queries of each kind of fault")
    options = parser.parse_args()
    torch.set_num_threads(1)
    by_task = defaultdict(list)
    for run in options.runs:
        task, figures = measure_run(run, options.sound, options.faulty)
        print(f"{run}: {means([figures])}", file=sys.stderr)
        by_task[task].append(figures)
    for task, runs in by_task.items():
        record(f"doubts-{task}", {"mean": means(runs), "runs": runs})


if __name__ == "__main__":
    main()
