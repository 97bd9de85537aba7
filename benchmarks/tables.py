"""Rewrite the tables in the READMEs and the docs from the files in results/.

python benchmarks/tables.py [--check]

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. One without results says "not run".
"""

import argparse
import re
import sys
from collections.abc import Callable
from itertools import chain

import tables_of_paper  # noqa: F401 (it adds its tables)
import tables_of_text  # noqa: F401 (it adds its tables)
from experiments import (
    BENCHMARKS,
    COMBINATIONS,
)
from measure import ROOT, read
from table_parts import (
    A_TO_H,
    SCORED_HEAD,
    TABLES,
    Results,
    Row,
    beside_the_paper,
    mean_of,
    means,
    of,
    one,
    papers,
    scored,
    scores,
    several,
    table,
    titles,
)

DOUBTED = {
    "gscan": "gSCAN",
    "nl-gscan-images": "NL-gSCAN from pictures",
    "gsrr": "GSRR",
    "reascan": "ReaSCAN",
    "kitchen-files": "kitchen",
}
UNANSWERABLE = ("no_referent", "several_referents")
RATED = ("real-language/default", "benchmarks", "grids", "steps", "own-tasks", "scan")
FEW_AND_MANY = ("examples_1", "examples_5")  # of the trials of teaching
PLACE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


@table
def gscan() -> list[Row]:
    runs = several("seeds/*")
    return [
        ["Exact match", *titles(A_TO_H)],
        ["**our recipe, mean**", *means(runs, A_TO_H)],
        *([f"seed {run['seed']}", *scores(run, A_TO_H)] for run in runs),
        ["without taught rules", *means(runs, A_TO_H, "exact_match_without_rules")],
        ["our bootstrap alone", *means(runs, A_TO_H, "bootstrap_exact_match")],
        ["`checkpoints/gscan`", *scores(one("gscan"), A_TO_H)],
        ["`--recipe veto`, five seeds", *means(several("veto/seed-*"), A_TO_H)],
        ["the paper's DemoGen, as published", *papers("gscan", "demogen", A_TO_H)],
        ["the paper's Transformer, as published", *papers("gscan", "tf", A_TO_H)],
    ]


@table
def composition() -> list[Row]:
    paraphrased = of("benchmarks/nl-gscan/*", "test_h")
    own = [
        ("workshop", "bare_verb"),
        ("lists", "distant_pair"),
        ("drums", "lone_word"),
        ("drums", "adjacent_pair"),
    ]
    pairs = {pair: of(f"held-out/{pair}/*", "test_pair") for pair in COMBINATIONS}
    return [
        SCORED_HEAD,
        *(
            scored(f"gSCAN without {pair.replace('-', ' ... ')}", found)
            for pair, found in pairs.items()
            if found
        ),
        scored("NL-gSCAN H, unseen templates", [split["unseen_template"] for split in paraphrased]),
        scored("kitchen, fry ... gently", of("kitchen/*", "test_fry_gently")),
        *(
            scored(f"{task}, {split.replace('_', ' ')}", of(f"own-tasks/{task}/*", f"test_{split}"))
            for task, split in own
        ),
    ]


@table
def voters() -> list[Row]:
    rows: list[Row] = [["Exact match", "Bootstrap alone", "Composer and draft", "Rewrites and draft"]]
    for path in sorted((ROOT / "results" / "voters").iterdir()):
        composer, rewrites = (read(path)[part] for part in ("composer", "rewrites"))
        rows.append(
            [path.stem, composer["bootstrap_exact_match"], composer["exact_match"], rewrites["exact_match"]]
        )
    return rows


@table
def doubts() -> list[Row]:
    head = ["Share refused", "Runs", "Nothing matches", "Several match", "Sound", "Sound, warned of"]
    rows: list[Row] = [head]
    for name, label in DOUBTED.items():
        for runs in (found["runs"] for found in several(f"doubts-{name}")):
            faulty = (mean_of((run["faults"][kind] for run in runs), "refused") for kind in UNANSWERABLE)
            sound = (
                max(mean_of((run["sound"][split] for run in runs), share) for split in runs[0]["sound"])
                for share in ("refused", "warned")
            )
            rows.append([label, len(runs), *faulty, *sound])
    return rows


@table
def confidence() -> list[Row]:
    """Every split of a default run on which over 5% of answers are wrong."""
    rows: list[Row] = [["Split", "Exact match", "AUROC", "Share over 0.9", "Right among those"]]
    folders = (path for family in RATED for path in sorted((ROOT / "results" / family).iterdir()))
    for folder in folders:
        runs = [read(path)["splits"] for path in sorted(folder.glob("seed-*.json"))]
        for split in (split for split in runs[0] if split.startswith("test")):
            parts = [run[split] for run in runs if "sure" in run[split]]
            if parts and mean_of(parts) < 0.95:
                rated = [part for part in parts if part["confidence_auroc"] is not None]
                sure = sum(part["sure"] for part in parts)
                right = sum(part["sure"] * (part["exact_match_when_sure"] or 0) for part in parts)
                shares = sure / sum(part["examples"] for part in parts), right / sure if sure else ""
                label = f"`{folder.name}`, `{split}`"
                rows.append([label, mean_of(parts), mean_of(rated, "confidence_auroc"), *shares])
    return rows


@table
def speed() -> list[Row]:
    found = one("speed")
    measures: dict[str, Callable[[Results], float]] = {
        "`demogen run`, seconds": lambda part: part["run"]["wall_seconds"],
        f"Scoring {found['examples_scored']:,} test examples, seconds": lambda part: part["scoring_seconds"],
        "`demogen predict` on a file, ms a query": lambda part: part["batched_ms"],
        "The same with `--fields actions`": lambda part: part.get("actions_only_ms", part["batched_ms"]),
        "One familiar query, median ms": lambda part: part["one_query_ms"],
        "One unfamiliar query, median ms": lambda part: part["unfamiliar_query_ms"],
    }
    parts = [found[name] for name in ("release", "now")]
    rows: list[Row] = [["", "Commit " + found["release_commit"], "Now", "Times faster"]]
    for label, read_from in measures.items():
        values = [read_from(part) for part in parts]
        rows.append([label, *(f"{value:g}" for value in values), f"{values[0] / values[-1]:.1f}"])
    rows.append(["The run's peak memory, MB", *(f"{part['run']['peak_megabytes']:,}" for part in parts), ""])
    return [*rows, ["The run's worst split", *(part["worst_split"] for part in parts), ""]]


@table
def tenfold() -> list[Row]:
    runs = {"gSCAN": one("gscan"), "ten times as much": one("tenfold")}
    return [["`demogen run` on", "Peak memory, MB", "CPU seconds", "Worst split"]] + [
        [
            label,
            f"{run['cost']['peak_megabytes']:,}",
            round(run["cost"]["cpu_seconds"]),
            min(scores(run, A_TO_H)),
        ]
        for label, run in runs.items()
    ]


@table
def trainer() -> list[Row]:
    labels = {"trainer": "`Seq2SeqTrainer`, t5-small", "text": "`demogen run`"}
    runs = one("trainer")["runs"]
    return [["", "Exact match", "Seconds"]] + [
        [label, runs[name]["exact_match"], round(runs[name]["wall_seconds"])]
        for name, label in labels.items()
    ]


@table
def training_rate() -> list[Row]:
    shares = ("share_of_rate", "share_of_time_in_products", "share_of_rate_in_products")
    head = [
        "Model",
        "Update, ms",
        "Share of the rate",
        "Time in products",
        "Their share of the rate",
        "Tensor calls",
    ]
    return [head] + [
        [
            name,
            f"{stage['update_ms']:.0f}",
            *(f"{stage[share]:.0%}" for share in shares),
            f"{stage['calls_in_update']:,}",
        ]
        for name, stage in one("training-rate")["stages"].items()
    ]


for _name in BENCHMARKS:
    TABLES[_name.replace("-", "_")] = lambda name=_name: beside_the_paper(
        several(f"benchmarks/{name}/*"), name
    )


@table
def nl_gscan_images() -> list[Row]:
    *ours, theirs, plain = beside_the_paper(several("benchmarks/nl-gscan-images/*"), "nl-gscan-images")
    return [*ours, ["default preset, a fifth of the data", *scores(one("pictures"), A_TO_H)], theirs, plain]


@table
def grids() -> list[Row]:
    rover = {
        "seen": "any first heading",
        "drill_warily": "a new combination",
        "large": "11 by 11",
        "far": "11 by 11, with a run longer than any in training",
    }
    return [
        SCORED_HEAD,
        *(scored(f"rover, {label}", of("grids/rover/*", f"test_{split}")) for split, label in rover.items()),
        scored("gSCAN, over 15 actions", of("grids/length/*", "test_long")),
    ]


@table
def rooms() -> list[Row]:
    goals = {"one": "one goal", "two": "two goals", "three": "three goals"}
    return [
        SCORED_HEAD,
        *(scored(f"rooms, {label}", of("steps/rooms/*", f"test_{split}")) for split, label in goals.items()),
    ]


@table
def teaching() -> list[Row]:
    g = one("teaching-split-g")
    trials = [
        ("Split G", 1, g["one_example"]),
        ("Split G, without trained sets", 1, g["without_trained_sets"]),
    ]
    labels = {
        "known-meanings": '"{}"',
        "primitive": "SCAN's {}",
        "invented": "invented, {}",
        "held-out": '"{}"',
    }
    for experiment, label in labels.items():
        for name, word in chain.from_iterable(map(dict.items, several(f"teaching-{experiment}"))):
            if isinstance(word, dict) and "examples_1" in word:
                shown = label.format(name.replace("_", " "))
                trials += [(shown, int(key[-1]), word[key]) for key in word if key in FEW_AND_MANY]
                if advised := word.get("advised"):
                    trials.append((shown, f"{advised['examples']:.1f}, as advised", advised))
    columns = ("exact_match", "trials", "refused", "wrong_rules", "wrong_rules_flagged")
    return [["Word", "Examples", "Exact match", "Trials", "Refused", "Wrong rules", "Flagged"]] + [
        [label, count, *(found[key] for key in columns)] for label, count, found in trials
    ]


@table
def language() -> list[Row]:
    found = one("language")
    measured = {"gSCAN": found["gscan"]["original_train"]}
    measured |= {f"NL-{name}": found[name.lower()]["train"] for name in ("gSCAN", "GSRR", "ReaSCAN")}
    return [
        ["", "Words", "Parses", "Zipf exponent"],
        *(
            [name, each["words"], each["parses"], f"{each['zipf_exponent']:.2f}"]
            for name, each in measured.items()
        ),
        ["the paper's NL-gSCAN (Table 1)", 859, 1550, "1.29"],
    ]


@table
def closeness() -> list[Row]:
    rows: list[Row] = [["", "Examples", "Mean actions", "Mean objects", "Largest gap in a relation's share"]]
    for name in ("GSRR", "ReaSCAN"):
        found = one(f"data-build-{name.lower()}")
        ours, theirs = found["generated"]["relation_shares"], found["reference"]["relation_shares"]
        gap = max(abs(ours.get(relation, 0) - theirs.get(relation, 0)) for relation in ours | theirs)
        for key, label in (("reference", "original"), ("generated", "ours")):
            figures = [str(found[key][figure]) for figure in ("examples", "mean_length", "mean_objects")]
            rows.append([f"{name}, {label}", *figures, gap if label == "ours" else ""])
    return rows


def markdown(name: str) -> str:
    try:
        head, *rows = TABLES[name]()
    except FileNotFoundError:
        return "Not run.\n"
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    cells = [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in line] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a table is stale")
    only_checks = parser.parse_args().check
    for page in (ROOT / "README.md", ROOT / "results" / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        old = page.read_text(encoding="utf-8")
        if (new := PLACE.sub(lambda found: found[1] + markdown(found[2]) + found[3], old)) != old:
            if only_checks:
                sys.exit(f"{page.name} has a stale table; run python benchmarks/tables.py")
            page.write_text(new, encoding="utf-8")


if __name__ == "__main__":
    main()
