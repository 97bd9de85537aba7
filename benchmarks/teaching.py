"""The experiments on teaching in docs/results.md. Each writes results/teaching-NAME.json.

python benchmarks/teaching.py split-g invented held-out known-meanings primitive

Data and the bundles of `held-out` are kept in runs/teaching.
"""

import argparse
import gzip
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

import pyarrow.compute as pc
import torch
from experiments import scan_files
from measure import ROOT, measure, read, record

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from demogen.datasets_scripts.storage import MANIFEST, StoredDataset, finish_dataset, write_shard
from demogen.datasets_scripts.worlds.gscan import language as gscan
from demogen.loading import load_bundle
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.lessons import Lesson
from modeling_demogen.records import Record
from modeling_demogen.rules import PRIOR, Pair, explain, has_phrase, priors_of, without_phrase
from modeling_demogen.teaching import Usage, lesson_from

WORK = ROOT / "runs" / "teaching"
BUNDLE = ROOT / "checkpoints" / "gscan"
DATA_SEED, FRACTION = 71, 0.3  # not the data of checkpoints/gscan, nor any that the method was designed on
TRIALS, QUERIES, POOL = 100, 1000, 300
HELD_OUT = ("hesitantly", "while spinning", "while zigzagging")
STEPS = 1200
REFUSED = {"exact_match": 0.0, "refused": True, "wrong": False, "flagged": False}
MOVES, TURNS = ["walk", "push", "pull"], ["turn left", "turn right"]


@cache
def fresh_data() -> StoredDataset:
    return build_dataset("gscan", WORK / "data", seed=DATA_SEED, fraction=FRACTION, k_shot=0)


def draw_rows(split: str, wanted: Callable[[str], bool], count: int) -> list[Record]:
    rows = fresh_data().rows(split, 24 * count, columns=["id", "instruction", "state", "actions"])
    return random.Random(0).sample([row for row in rows if wanted(row["instruction"])], count)


def plain_rows() -> list[Record]:
    """Examples without an adverb: a pool to teach from, and then the queries."""
    return draw_rows("test_a", lambda text: text.endswith(("circle", "square", "cylinder")), POOL + QUERIES)


def untaught_checkpoint() -> DemoGenModel:
    return load_bundle(str(BUNDLE)).with_rules([])


def plain_answers(bundle: DemoGenModel, rows: Sequence[Record], phrase: str) -> dict[str, list[str]]:
    """The answers without the phrase, by id. They do not depend on the rule, so all trials share them."""
    queries = [
        {"instruction": without_phrase(row["instruction"], phrase), "state": row["state"]} for row in rows
    ]
    return {row["id"]: found["actions"] for row, found in zip(rows, bundle.predict(queries), strict=True)}


def from_cache(
    bundle: DemoGenModel, phrase: str, rows: Sequence[Record], plain: dict[str, list[str]], usage: Usage
) -> Lesson:
    """The wrapping rule that `bundle.teach` learns, without solving the examples again."""
    pairs = [Pair(tuple(plain[row["id"]]), tuple(row["actions"])) for row in rows]
    if not (fits := explain(pairs)):
        raise InputError("no rule fits")
    return lesson_from(phrase, fits, pairs, usage, bundle.processor.symbols)


def trial(
    teach: Callable[[], Lesson], phrase: str, queries: Sequence[Record], plain: dict[str, list[str]]
) -> dict[str, Any]:
    """A refusal scores 0, and so does a rule for another phrase."""
    try:
        lesson = teach()
    except InputError:
        return REFUSED
    rule = lesson.rule
    score = fmean(rule.apply(plain[row["id"]]) == row["actions"] for row in queries) * (rule.phrase == phrase)
    return judged(score, lesson)


def judged(score: float, lesson: Lesson) -> dict[str, Any]:
    is_wrong = score < 0.95
    return {
        "exact_match": score,
        "refused": False,
        "wrong": is_wrong,
        "flagged": is_wrong and bool(lesson.rivals),
    }


def taught_and_scored(
    bundle: DemoGenModel, choices: Sequence[Sequence[Record]], queries: Sequence[Record]
) -> dict[str, Any]:
    """A trial of `teach` and then `predict` for each choice of examples. Equal rules are scored once."""
    scores: dict[tuple[Any, ...], float] = {}
    trials = []
    for examples in choices:
        taught = bundle.with_rules(bundle.rules)
        try:
            (lesson,) = taught.teach(examples)
        except InputError:
            trials.append(REFUSED)
            continue
        if (rules := (lesson.rule, *lesson.spares)) not in scores:
            found = taught.predict_parsed([taught.parse(row, True) for row in queries], list_supports=False)
            scores[rules] = fmean(a["actions"] == b["actions"] for a, b in zip(found, queries, strict=True))
        trials.append(judged(scores[rules], lesson))
    priors = priors_of(rules[0].describe() for rules in scores)
    return summary(trials) | {"queries": len(queries), "prior": priors}


def summary(trials: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A wrong rule scores under 0.95. It is flagged if the lesson said that other rules fit too."""
    scores = [found["exact_match"] for found in trials]
    return {
        "exact_match": round(fmean(scores), 4),
        "worst": round(min(scores), 4),
        "trials": len(trials),
        "refused": sum(found["refused"] for found in trials),
        "wrong_rules": sum(found["wrong"] for found in trials),
        "wrong_rules_flagged": sum(found["flagged"] for found in trials),
    }


def conditions(bundle: DemoGenModel | None = None) -> dict[str, Any]:
    data = {"seed": DATA_SEED, "fraction": FRACTION, "content_hash": fresh_data().content_hash}
    model = {} if bundle is None else {"model": weights_fingerprint(bundle)}
    return {"prior": PRIOR, "data": data, "queries": QUERIES, **model}


def split_g() -> None:
    """checkpoints/gscan, less its rule, taught Split G's adverb from each of 100 examples in turn."""
    bundle, rows = untaught_checkpoint(), draw_rows("test_g", bool, QUERIES + TRIALS)
    examples, queries = rows[:TRIALS], rows[TRIALS:]
    phrase = rows[0]["instruction"].split(" ")[-1]
    plain, seconds = plain_answers(bundle, rows, phrase), []

    def timed(example: Record) -> Lesson:
        start = time.perf_counter()
        (lesson,) = bundle.with_rules([]).teach(example, phrase)
        seconds.append(time.perf_counter() - start)
        return lesson

    def mean_of(teach: Callable[[Record], Lesson]) -> dict[str, Any]:
        return summary([trial(lambda row=row: teach(row), phrase, queries, plain) for row in examples])

    figures = {
        "one_example": mean_of(timed),
        "without_trained_sets": mean_of(lambda row: from_cache(bundle, phrase, [row], plain, Usage())),
        "seconds_to_teach": {"median": round(median(seconds), 3), "longest": round(max(seconds), 3)},
    }
    record("teaching-split-g", conditions(bundle) | figures)


def rewrite(actions: Sequence[str], wraps: Sequence[str], prefix: list[str], suffix: list[str]) -> list[str]:
    return [
        new for action in actions for new in ([*prefix, action, *suffix] if action in wraps else [action])
    ]


def following_advice(
    bundle: DemoGenModel,
    word: str,
    examples: list[Record],
    pool: Sequence[Record],
    plain: dict[str, list[str]],
) -> list[Record]:
    """Add the example that the lesson asks for, up to five, while the pool has such a one."""
    with suppress(InputError):
        while rivals := from_cache(bundle, word, examples, plain, bundle.usage).rivals:
            wanted = (
                row
                for rival in rivals
                for row in pool
                if row not in examples
                and rival.decided_by in {*zip(plain[row["id"]]), *pairwise(plain[row["id"]])}
            )
            if (row := next(wanted, None)) is None or len(examples) == 5:
                break
            examples = [*examples, row]
    return examples


def invented() -> None:
    """100 invented words that add one to four random actions, around the moves or around any set."""
    bundle, word = untaught_checkpoint(), "daxly"
    rows = plain_rows()
    plain, figures = plain_answers(bundle, rows, word), {}
    sets: dict[str, Callable[[random.Random], list[str]]] = {
        "around_the_moves": lambda _: MOVES,
        "around_any_set": lambda draw: draw.sample(MOVES + TURNS, draw.randint(1, 5)),
    }
    for family, draw_set in sets.items():
        trials: dict[int, list[dict[str, Any]]] = {1: [], 2: [], 5: []}
        advised, after_advice = [], []
        for number in range(TRIALS):
            draw = random.Random(number)
            added = draw.choices([*MOVES, *TURNS, "stay"], k=draw.randint(1, 4))
            cut, wraps = draw.randint(0, len(added)), draw_set(draw)
            worded = [
                row
                | {
                    "instruction": f"{row['instruction']} {word}",
                    "actions": rewrite(row["actions"], wraps, added[:cut], added[cut:]),
                }
                for row in rows
            ]
            # An example in which the word does nothing would teach nobody.
            showing = [
                new for new, old in zip(worded[:POOL], rows, strict=False) if new["actions"] != old["actions"]
            ]
            examples = draw.sample(showing, max(trials))
            for count, found in trials.items():
                teach = partial(from_cache, bundle, word, examples[:count], plain, bundle.usage)
                found.append(trial(teach, word, worded[POOL:], plain))
            advised.append(following_advice(bundle, word, examples[:1], worded[:POOL], plain))
            teach = partial(from_cache, bundle, word, advised[-1], plain, bundle.usage)
            after_advice.append(trial(teach, word, worded[POOL:], plain))
        figures[family] = {f"examples_{count}": summary(found) for count, found in trials.items()}
        figures[family]["advised"] = summary(after_advice) | {"examples": fmean(map(len, advised))}
    record("teaching-invented", conditions(bundle) | figures)


def trained_without(adverb: str) -> Path:
    """The run of a bootstrap-only bundle whose training had neither this adverb nor Split G's."""
    data, folder = fresh_data(), WORK / adverb.replace(" ", "-")
    if not (folder / "data" / MANIFEST).exists():
        for split in ("train", "dev"):
            for index, table in enumerate(data.tables(split)):
                kept = table.filter(pc.invert(pc.ends_with(table["instruction"], adverb)))
                write_shard(folder / "data", split, index, kept)
        about = {"without": adverb}
        finish_dataset(folder / "data", name="held-out", world=None, about=about, splits=["train", "dev"])
    if not (folder / "run" / "results.json").exists():
        options = ["--system", "reader", "--method", "bootstrap", "--bootstrap.steps", STEPS]
        options += ["--bootstrap.examples", 48 * STEPS]
        measure("run", "--data", folder / "data", *options, "--limit", 500, "--out", folder / "run")
    return folder / "run"


def held_out() -> None:
    """Each other adverb, taught to a bootstrap that was trained without it. The phrase is not given."""
    figures: dict[str, Any] = {"system": "bootstrap", "steps": STEPS}
    for adverb in HELD_OUT:
        run = trained_without(adverb)
        bundle = load_bundle(str(run))
        rows = [row | {"instruction": f"{row['instruction']} {adverb}"} for row in plain_rows()]
        rows = [row | {"actions": gscan.solve(row["instruction"], row["state"])} for row in rows]
        pool, queries = rows[:POOL], rows[POOL:]
        plain = plain_answers(bundle, queries, adverb)
        figures[adverb] = {
            "model": weights_fingerprint(bundle),
            "dev_exact_match": read(run / "results.json")["splits"]["dev"]["exact_match"],
            "ignoring_the_phrase": round(fmean(plain[row["id"]] == row["actions"] for row in queries), 4),
        }
        for count in (1, 5):
            choices = [random.Random(number).sample(pool, count) for number in range(TRIALS)]
            figures[adverb][f"examples_{count}"] = taught_and_scored(bundle, choices, queries)
    record("teaching-held-out", conditions() | figures)


def renamed(rows: Sequence[Record], word: str, new_word: str, actions: dict[str, str]) -> list[Record]:
    return [
        row
        | {
            "instruction": without_phrase(row["instruction"], word, new_word),
            "actions": [actions.get(action, action) for action in row["actions"]],
        }
        for row in rows
    ]


def known_meanings() -> None:
    """checkpoints/gscan taught a colour and a verb from one example, and asked queries of A, G and H."""
    bundle, figures = load_bundle(str(BUNDLE)), {}
    for word, new_word, actions in (("green", "jade", {}), ("pull", "tug", {"pull": "heave"})):
        rows = {
            split: draw_rows(split, lambda text, word=word: has_phrase(text, word), count)
            for split, count in (("test_a", POOL + 200), ("test_g", 50), ("test_h", 50))
        }
        # An example of the verb has to show its action.
        pool = [row for row in rows["test_a"][:POOL] if actions.keys() <= set(row["actions"])][:TRIALS]
        queries = [*rows["test_a"][POOL:], *rows["test_g"], *rows["test_h"]]
        pool, queries = (renamed(part, word, new_word, actions) for part in (pool, queries))
        choices = {1: [[row] for row in pool], 2: list(pairwise([*pool, pool[0]]))}
        figures[new_word] = {
            f"examples_{count}": taught_and_scored(bundle, chosen, queries)
            for count, chosen in choices.items()
        }
    record("teaching-known-meanings", conditions(bundle) | figures)


def primitive() -> None:
    """SCAN's add jump, with even the bare "jump" left out of training and taught afterwards."""
    files, data, run = (WORK / "scan" / name for name in ("files", "data", "run"))
    files.mkdir(parents=True, exist_ok=True)
    train, test = (
        gzip.decompress(path.read_bytes()).decode().splitlines() for path in scan_files("add-jump")
    )
    (files / "train.txt").write_text("".join(f"{line}\n" for line in train if "jump" not in line), "utf-8")
    if not (data / MANIFEST).exists():
        measure("data", "import", files, "--out", data)
    measure("run", "--data", data, "--recipe", "grid", "--system", "bootstrap", "--limit", 200, "--out", run)
    bundle, drawn = load_bundle(str(run)), random.Random(0).sample(test, QUERIES + 20)
    rows = [
        {"instruction": words, "actions": actions.split()}
        for words, actions in (line.removeprefix("IN: ").split(" OUT: ") for line in drawn)
    ]
    bare, queries = {"instruction": "jump", "actions": ["I_JUMP"]}, rows[:QUERIES]
    figures = {
        "jump": {"examples_1": taught_and_scored(bundle, [[bare]], queries)},
        "jump, in a longer command": {
            "examples_1": taught_and_scored(bundle, [[row] for row in rows[QUERIES:]], queries)
        },
    }
    record("teaching-primitive", {"system": "bootstrap", "model": weights_fingerprint(bundle), **figures})


if __name__ == "__main__":
    known = {
        run.__name__.replace("_", "-"): run
        for run in (split_g, invented, held_out, known_meanings, primitive)
    }
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {run.__doc__}" for name, run in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("experiments", nargs="+", choices=known)
    torch.set_num_threads(1)
    for name in parser.parse_args().experiments:
        known[name]()
