"""What the manual's tables are made with: result files in, rows out."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from measure import ROOT, read

Results = dict[str, Any]
Row = Sequence[object]

TABLES: dict[str, Callable[[], list[Row]]] = {}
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
