"""What the manual's tables are made with: result files in, rows out."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from measure import ROOT, read

from demogen.evaluation.paper_figures import SCORES

Results = dict[str, Any]
Row = Sequence[object]

TABLES: dict[str, Callable[[], list[Row]]] = {}
A_TO_H = [f"test_{letter}" for letter in "abcdefgh"]
SCORED_HEAD = ["Exact match", "Mean", "Each seed", "Solver alone", "Examples"]


def table(make: Callable[[], list[Row]]) -> Callable[[], list[Row]]:
    TABLES[make.__name__] = make
    return make


def one(name: str) -> Results:
    return read(ROOT / "results" / f"{name}.json")


def several(pattern: str) -> list[Results]:
    return [read(path) for path in sorted((ROOT / "results").glob(f"{pattern}.json"))]


def of(pattern: str, split: str) -> list[Results]:
    return [run["splits"][split] for run in several(pattern)]


def mean_of(parts: Iterable[Results], name: str = "exact_match") -> float:
    return fmean(part[name] for part in parts)


def scored(label: str, parts: Sequence[Results]) -> Row:
    """One row for a split, or for a part of one, from each seed's scores on it."""
    if not parts:
        return [label, "not run", "", "", ""]
    each_seed = ", ".join(f"{part['exact_match']:.3f}" for part in parts)
    examples = f"{round(mean_of(parts, 'examples')):,}"
    return [label, mean_of(parts), each_seed, mean_of(parts, "bootstrap_exact_match"), examples]


def titles(splits: Iterable[str]) -> list[str]:
    return [split.removeprefix("test_").upper() if "_" in split else split for split in splits]


def scores(run: Results, splits: Iterable[str], name: str = "exact_match") -> list[float]:
    return [run["splits"][split].get(name, run["splits"][split]["exact_match"]) for split in splits]


def papers(data: str, system: str, splits: Iterable[str]) -> list[str]:
    found = SCORES[data][system].exact_match if system in SCORES[data] else {}
    return [f"{found[split]:.2f}" if split in found else "" for split in splits]


def each(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


def beside_the_paper(runs: Sequence[Results], data: str) -> list[Row]:
    if not runs:
        raise FileNotFoundError(data)
    splits = [split for split in runs[0]["splits"] if split.startswith("test_")]
    rows: list[Row] = [["Exact match", *titles(splits)]]
    rows += [["**ours, mean**", *means(runs, splits)]] * (len(runs) > 1)
    rows += [[f"ours, seed {run['seed']}", *scores(run, splits)] for run in runs]
    rows.append(["our bootstrap alone", *means(runs, splits, "bootstrap_exact_match")])
    rows.append(["the paper's DemoGen", *papers(data, "demogen", splits)])
    return [*rows, ["the paper's Transformer", *papers(data, "tf", splits)]]


def means(runs: Sequence[Results], splits: Sequence[str], name: str = "exact_match") -> list[float]:
    return [fmean(found) for found in zip(*(scores(run, splits, name) for run in runs), strict=True)]
