"""Rewrite the tables in the README and the docs from the files in results/.

python benchmarks/tables.py [--check]

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. One without results says "not run".
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from statistics import fmean
from typing import Any

from experiments import (
    ABLATIONS,
    BASELINES,
    BENCHMARKS,
    HARDER_COMBINATIONS,
    LEAKS,
    LONGER_SEEDS,
    PERMUTERS,
    REMEDIES,
    STRATEGIES,
    UPDATES,
)
from measure import ROOT, read

from demogen.analyses.support_quality import CRITERIA
from demogen.evaluation.paper_figures import COVERAGE_ON_H, REMOVAL_ON_H, SCORES, VALIDITY

Results = dict[str, Any]
Row = Sequence[object]

A_TO_H = [f"test_{letter}" for letter in "abcdefgh"]
TABLES: dict[str, Callable[[], list[Row]]] = {}
PLACE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(make: Callable[[], list[Row]]) -> Callable[[], list[Row]]:
    TABLES[make.__name__] = make
    return make


def one(name: str) -> Results:
    return read(ROOT / "results" / f"{name}.json")


def several(pattern: str) -> list[Results]:
    return [read(path) for path in sorted((ROOT / "results").glob(f"{pattern}.json"))]


def every_seed() -> list[Results]:
    return [one("gscan"), *several("seeds/*")]


def titles(splits: Iterable[str]) -> list[str]:
    return [split.removeprefix("test_").upper() if "_" in split else split for split in splits]


def scores(run: Results, splits: Iterable[str], name: str = "exact_match") -> list[float]:
    return [run["splits"][split].get(name, run["splits"][split]["exact_match"]) for split in splits]


def papers(data: str, system: str, splits: Iterable[str]) -> list[str]:
    found = SCORES[data][system].exact_match if system in SCORES[data] else {}
    return [f"{found[split]:.2f}" if split in found else "" for split in splits]


def each(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


def beside_the_paper(run: Results, data: str) -> list[Row]:
    splits = [split for split in run["splits"] if split.startswith("test_")]
    rows: list[Row] = [["Exact match", *titles(splits)], ["**DemoGen, ours**", *scores(run, splits)]]
    if run.get("rules"):
        rows.append(["the same without taught rules", *scores(run, splits, "exact_match_without_rules")])
    rows.append(["our bootstrap alone", *scores(run, splits, "bootstrap_exact_match")])
    if "unseen_template" in run["splits"][splits[0]]:
        unseen = [run["splits"][split]["unseen_template"] for split in splits]
        rows.append(
            ["ours on unseen templates", *(f"{p['exact_match']:.3f} of {p['examples']}" for p in unseen)]
        )
    rows.append(["the paper's DemoGen", *papers(data, "demogen", splits)])
    return [*rows, ["the paper's Transformer", *papers(data, "tf", splits)]]


@table
def headline() -> list[Row]:
    return beside_the_paper(one("gscan"), "gscan")


@table
def seeds() -> list[Row]:
    runs = every_seed()
    ours, alone = (
        [scores(run, A_TO_H, name) for run in runs] for name in ("exact_match", "bootstrap_exact_match")
    )
    losses = [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(alone, ours, strict=True)]
    return [
        ["Seed", *titles(A_TO_H)],
        *([run["seed"], *row] for run, row in zip(runs, ours, strict=True)),
        ["**mean**", *map(fmean, zip(*ours, strict=True))],
        ["bootstrap alone, worst seed", *map(min, zip(*alone, strict=True))],
        ["largest loss against the bootstrap", *(max(0.0, *found) for found in zip(*losses, strict=True))],
    ]


@table
def errors_on_h() -> list[Row]:
    runs = every_seed()
    found = [run["splits"]["test_h"] for run in runs]
    return [
        ["On H, seed", *(str(run["seed"]) for run in runs)],
        ["wrong answers", *(h["examples"] - h["correct"] for h in found)],
        [
            "of those, drafts that passed the veto, at least",
            *(max(0, h["answered_by_draft"] - h["bootstrap_correct"]) for h in found),
        ],
    ]


def with_counts(run: Results) -> list[Row]:
    splits = [split for split in A_TO_H if split in run["splits"]]
    counts = [f"{run['splits'][split]['examples']:,}" for split in splits]
    return [["", *titles(splits)], ["exact match", *scores(run, splits)], ["examples", *counts]]


@table
def reference() -> list[Row]:
    return with_counts(one("gscan-reference"))


@table
def every_example() -> list[Row]:
    return with_counts(one("gscan-every-example"))


@table
def held_out() -> list[Row]:
    found = {path.stem: read(path) for path in sorted((ROOT / "results" / "held-out").iterdir())}
    return [["Held out", "DemoGen", "bootstrap alone"]] + [
        [
            name.replace("-", " ... "),
            *scores(run, ["test_pair"]),
            *scores(run, ["test_pair"], "bootstrap_exact_match"),
        ]
        for name, run in found.items()
    ]


@table
def longer() -> list[Row]:
    recipe, more = UPDATES
    return [["Held out", "In-context seed", f"{recipe:,} updates (the recipe)", f"{more:,} updates"]] + [
        [
            name.replace("-", " ... "),
            seed,
            *(scores(one(f"longer/{name}-{seed}-{steps}"), ["test_pair"])[0] for steps in UPDATES),
        ]
        for name, seed in product(HARDER_COMBINATIONS, LONGER_SEEDS)
    ]


@table
def cost() -> list[Row]:
    runs = {"gscan": one("gscan")} | {name: one(f"benchmarks/{name}") for name in BENCHMARKS}
    stages = ["data", "bootstrap", "generator", "supports", "icl", "teaching", "evaluation"]
    return [["Wall seconds", *stages, "whole command", "peak MB"]] + [
        [
            name,
            *(round(run["seconds"][stage]) if stage in run["seconds"] else "" for stage in stages),
            round(run["cost"]["wall_seconds"]),
            f"{run['cost']['peak_megabytes']:,}",
        ]
        for name, run in runs.items()
    ]


@table
def speed() -> list[Row]:
    run, found = one("gscan"), one("speed")
    to_bundle = run["cost"]["wall_seconds"] - run["seconds"]["evaluation"]
    return [
        ["", "Target", "Measured"],
        ["From nothing to a saved bundle", "360 s", f"{to_bundle:.0f} s"],
        ["Peak memory", "3,000 MB", f"{run['cost']['peak_megabytes']:,} MB"],
        ["Supports for one query, batched", "4 ms", f"{found['supports_ms']} ms"],
        [
            "That, against uncached decoding of every candidate",
            "10 times faster",
            f"{found['speed_up']} times",
        ],
        ["In-context training, as a share of the matrix-multiply rate", "35%", f"{found['icl_share']:.1%}"],
        ["One query to a loaded bundle, median", "100 ms", f"{found['one_query_ms']['median']} ms"],
    ]


for _name in BENCHMARKS:
    TABLES[_name.replace("-", "_")] = lambda name=_name: beside_the_paper(one(f"benchmarks/{name}"), name)


@table
def remedies() -> list[Row]:
    splits = ["dev", "test_c1", "test_c2"]
    runs = {"none": one("benchmarks/reascan")} | {
        name: one(f"benchmarks/reascan-{name}") for name in REMEDIES
    }
    return [["Remedy", *titles(splits)]] + [
        [name, *scores(run, splits, "bootstrap_exact_match")] for name, run in runs.items()
    ]


COMPARED_HEAD = ["", *titles(A_TO_H), "H, each seed"]


def compared(name: str) -> Row:
    runs = several(f"compared/{name}/*")
    if not runs:
        return [f"`{name}`", *[""] * len(A_TO_H), "not run"]
    means = [f"{fmean(found):.2f}" for found in zip(*(scores(run, A_TO_H) for run in runs), strict=True)]
    label = f"`{name}`" + " (oracle)" * runs[0]["oracle"] + " (leak)" * bool(runs[0]["leaks"])
    return [label, *means, each(run["splits"]["test_h"]["exact_match"] for run in runs)]


@table
def strategies() -> list[Row]:
    rows: list[Row] = [COMPARED_HEAD]
    for name in [*STRATEGIES, *BASELINES]:
        rows += [compared(name), ["*the paper's*", *papers("gscan", name, A_TO_H), ""]]
    return rows


@table
def ablations() -> list[Row]:
    return [COMPARED_HEAD, *map(compared, ["demogen", *ABLATIONS, "sees-query", *LEAKS])]


@table
def paper_architecture() -> list[Row]:
    rows: list[Row] = [["", *titles(A_TO_H), "H in the paper"]]
    for name in PERMUTERS:
        run = one(f"paper-architecture/{name}")
        system = "dg-np" if name == "dg-np" else "demogen"
        rows.append([f"`{name}`", *scores(run, A_TO_H), *papers("gscan", system, ["test_h"])])
    return rows


@table
def coverage() -> list[Row]:
    ours = [one("analyses/coverage")["splits"]["test_h"][name] for name in CRITERIA]
    return [
        ["Criterion, on H", *range(1, len(ours) + 1)],
        ["ours", *(f"{value:.2f}" for value in ours)],
        ["the paper's", *(f"{value:.2f}" for value in COVERAGE_ON_H["demogen"])],
    ]


@table
def validity() -> list[Row]:
    found = one("analyses/validity")["splits"]
    return [["Share of supports, ours (the paper's)", *titles(A_TO_H)]] + [
        [name, *(f"{found[split][name]:.2f} ({VALIDITY[name][split]:.2f})" for split in A_TO_H)]
        for name in ("valid", "correct")
    ]


@table
def removal() -> list[Row]:
    found = one("analyses/removal")["splits"]["test_h"]
    return [
        ["Exact match on H", *(name.replace("_", " ") for name in REMOVAL_ON_H)],
        ["ours", *(f"{found[name]:.2f}" for name in REMOVAL_ON_H)],
        ["the paper's", *(f"{value:.2f}" for value in REMOVAL_ON_H.values())],
    ]


@table
def kitchen() -> list[Row]:
    splits = ["test_seen", "test_fry_gently"]
    return [["Seed", "seen pairs", "their bootstrap alone", '"fry ... gently"', "its bootstrap alone"]] + [
        [
            run["seed"],
            *(
                run["splits"][split][name]
                for split in splits
                for name in ("exact_match", "bootstrap_exact_match")
            ),
        ]
        for run in several("kitchen/*")
    ]


@table
def llm() -> list[Row]:
    rows: list[Row] = [
        ["Supports", "Adapter", "A: right", "A: answer loss", "H: right", "H: answer loss", "unparsed"]
    ]
    for name in ("none", "demogen"):
        for when, label in (("before", "none"), ("after", "trained")):
            splits = one(f"llm/{name}-{when}")["splits"].values()
            cells = [
                cell for s in splits for cell in (f"{s['correct']} of {s['examples']}", s["answer_loss"])
            ]
            rows.append([name, label, *cells, sum(s["unparsed"] for s in splits)])
    return rows


@table
def teaching() -> list[Row]:
    g, invented, held = (one(f"teaching-{name}") for name in ("split-g", "invented", "held-out"))
    found = {
        "Split G": {1: g["one_example"]},
        "Split G, without trained sets": {1: g["without_trained_sets"]},
    }
    for source in (invented, held):
        for name, counts in source.items():
            if isinstance(counts, dict) and "examples_1" in counts:
                label = f'"{name}"' if source is held else f"invented, {name.replace('_', ' ')}"
                found[label] = {
                    int(key[-1]): value for key, value in counts.items() if key.startswith("examples_")
                }
    return [["Word", "Examples", "Exact match", "Refused", "Wrong rules", "of which flagged"]] + [
        [
            label,
            count,
            *(trials[key] for key in ("exact_match", "refused", "wrong_rules", "wrong_rules_flagged")),
        ]
        for label, counts in found.items()
        for count, trials in counts.items()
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


@table
def build_cost() -> list[Row]:
    rows: list[Row] = [["Command", "Examples", "Wall seconds", "CPU seconds", "Peak memory, MB"]]
    for name in ("gsrr", "reascan"):
        found = one(f"data-build-{name}")
        rows += [
            [f"`{step}` of {name}", f"{found['examples']:,}", *map(str, found[step].values())]
            for step in ("build", "check")
        ]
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
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        old = page.read_text(encoding="utf-8")
        if (new := PLACE.sub(lambda found: found[1] + markdown(found[2]) + found[3], old)) != old:
            if only_checks:
                sys.exit(f"{page.name} has a stale table; run python benchmarks/tables.py")
            page.write_text(new, encoding="utf-8")


if __name__ == "__main__":
    main()
