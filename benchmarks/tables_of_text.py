"""The manual's tables on data without a grid. tables.py writes them."""

from collections.abc import Callable, Sequence
from statistics import fmean

from experiments import SCAN, STRUCTURAL
from real_language import GEOQUERY, NEW_WORD
from table_parts import SCORED_HEAD, Results, Row, mean_of, of, one, scored, several, table

HEAD = [*SCORED_HEAD, "Grammar alone", "CPU seconds"]
# The row of each headline, and a published figure from Shaw et al. 2021 or Qiu et al. 2022.
HEADLINES = {
    "GeoQuery `standard-anon`": "0.93, T5-base",
    "GeoQuery `template-anon`": "0.87, T5-base",
    "GeoQuery `tmcd-anon`": "0.57, NQG-T5",
    "TOP": "",
    "SCAN length": "",
    "SCAN MCD1": "1.00, NQG",
    "COGS gen": "0.995, CSL",
}


def of_runs(label: str, pattern: str, split: str = "test") -> Row:
    runs, parts = several(pattern), of(pattern, split)
    alone = [part.get("composer_exact_match", {}).get("grammar") for part in parts]
    costs = [run["cost"]["cpu_seconds"] for run in runs if "cost" in run]
    grammar = fmean(share or 0 for share in alone) if any(alone) else ""
    return [*scored(label, parts), grammar, round(fmean(costs)) if costs else ""]


def of_groups(label: str, pattern: str, split: str, column: str, is_wanted: Callable[[str], bool]) -> Row:
    """The rows that have some values in a column, pooled for each seed."""

    def pooled(parts: Sequence[Results]) -> Results:
        counts = [part["examples"] for part in parts]
        names = ("exact_match", "bootstrap_exact_match")
        return {name: fmean([part[name] for part in parts], counts) for name in names} | {
            "examples": sum(counts)
        }

    groups = (found["by"][column].items() for found in of(pattern, split))
    seeds = [pooled([part for value, part in found if is_wanted(value)]) for found in groups]
    return [*scored(label, seeds), "", ""]


def of_real_language(solver: str) -> list[Row]:
    folder = f"real-language/{solver}"
    return [
        HEAD,
        *(of_runs(f"GeoQuery `{task}`", f"{folder}/{task}/seed-*") for task in GEOQUERY),
        of_runs("TOP", f"{folder}/top/seed-*"),
        *(
            of_groups(f"TOP, {label}", f"{folder}/top/by-*", "test", NEW_WORD, value.__eq__)
            for value, label in (("yes", "with a new word"), ("no", "without"))
            if several(f"{folder}/top/by-*")
        ),
    ]


@table
def from_scratch() -> list[Row]:
    ours = of_runs("assistant, new names and numbers", "real-language/default/assistant/seed-*")
    return [*of_real_language("default"), ours]


@table
def pretrained() -> list[Row]:
    return of_real_language("t5-small")


@table
def structure() -> list[Row]:
    labels = {name: name.replace("-", " ") for name in SCAN}
    labels |= {"mcd1": "MCD1", "renamed": "add jump, all names changed"}
    cases = {"18 lexical cases": lambda case: case not in STRUCTURAL}
    cases |= {label: name.__eq__ for name, label in STRUCTURAL.items()}
    return [
        HEAD,
        *(of_runs(f"SCAN {label}", f"scan/{name}/*") for name, label in labels.items()),
        of_runs("COGS gen", "cogs/seed-*", "gen"),
        *(
            of_groups(f"COGS, {label}", "cogs/by-case-*", "gen", "case", test)
            for label, test in cases.items()
        ),
        *(of_runs(f"PCFG SET {name}", f"steps/{name}/*") for name in ("systematicity", "productivity")),
    ]


@table
def highlights() -> list[Row]:
    rows = {row[0]: row for row in (*from_scratch(), *structure())}
    h = of("seeds/*", "test_h")
    return [
        ["Exact match", "DemoGen", "Its solver alone", "Published"],
        ["gSCAN H", mean_of(h), mean_of(h, "bootstrap_exact_match"), "0.80, the paper"],
        *([label, rows[label][1], rows[label][3], theirs] for label, theirs in HEADLINES.items()),
    ]


@table
def prompts() -> list[Row]:
    labels = {"ours": "ours", "bm25": "BM25's", "random": "random"}
    return [["Supports", "Exact match", "95% interval", "Loss a token", "Pairs shown"]] + [
        [
            labels[name],
            found["exact_match"],
            "{:.2f}\N{EN DASH}{:.2f}".format(*found["interval"]),
            found["answer_loss"],
            f"{found['pairs']:.1f}",
        ]
        for name, found in one("prompts")["supports"].items()
    ]
