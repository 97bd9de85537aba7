"""The tables of the paper's own system, its baselines, strategies and analyses, and of our ablations."""

from experiments_of_paper import (
    ABLATIONS,
    BASELINES,
    COMPARED_SPLITS,
    STRATEGIES,
    WITHOUT_PRIOR,
)
from table_parts import (
    A_TO_H,
    Results,
    Row,
    beside_the_paper,
    each,
    means,
    one,
    papers,
    several,
    table,
    titles,
)

from demogen.analyses.support_quality import CRITERIA
from demogen.evaluation.paper_figures import COVERAGE_ON_H, REMOVAL_ON_H, VALIDITY
from demogen.evaluation.results import wilson_interval
from demogen.llm_eval.figure_10 import figure_10

A_AND_H = ["test_a", "test_h"]
# Each row's label, and the paper's system that it stands beside.
CLAIMS = {
    "demogen": ("The paper's supports", "demogen"),
    "no-permuter": ("without the permuter", "dg-np"),
    "no-ranking": ("without ranking", "demogen-unfiltered"),
    "gold-filter": ("with the gold filter (a leak)", ""),
    "target-first": ("with the target first (a leak)", ""),
    "ft": ("Transformer fine-tuned on them", "ft"),
    "warm-demogen": ("Warm start, generated supports", "demogen"),
    "warm-covr": ("Warm start, CovR's", "covr"),
    "warm-gandr": ("Warm start, GandR's", "gandr"),
}
LANGUAGE_MODELS = {
    "ranked": "LoRA with the paper's supports",
    "demogen": "LoRA with one square",
    "none": "LoRA without supports",
}


def compared(name: str) -> Row:
    """Scores with the seeds' examples pooled."""
    runs = several(f"compared/{name}/*")
    if not runs:
        return [f"`{name}`", *["not run"] * (len(COMPARED_SPLITS) + 1), *papers("gscan", name, ["test_h"])]
    pooled = (
        {count: sum(run["splits"][split][count] for run in runs) for count in ("correct", "examples")}
        for split in COMPARED_SPLITS
    )
    on_h = each(run["splits"]["test_h"]["exact_match"] for run in runs)
    label = f"`{name}`" + " (oracle)" * runs[0]["oracle"]
    return [label, *map(with_interval, pooled), on_h, *papers("gscan", name, ["test_h"])]


@table
def strategies() -> list[Row]:
    return [
        ["", *titles(COMPARED_SPLITS), "H, each seed", "H, paper"],
        *map(compared, STRATEGIES + ABLATIONS),
    ]


@table
def ablations() -> list[Row]:
    return [["Without", *titles(COMPARED_SPLITS), "H, bootstrap alone"]] + [
        [
            name.replace("-", " "),
            *means(runs, COMPARED_SPLITS),
            *means(runs, ["test_h"], "bootstrap_exact_match"),
        ]
        for name in WITHOUT_PRIOR
        if (runs := several(f"ablations/{name}/*"))
    ]


@table
def baselines() -> list[Row]:
    return [["Exact match", *titles(A_TO_H), "H, paper"]] + [
        [f"`{name}`", *means(runs, A_TO_H), *papers("gscan", name, ["test_h"])]
        for name in BASELINES
        if (runs := several(f"baselines/{name}/*"))
    ]


def with_interval(found: Results) -> str:
    low, high = wilson_interval(found["correct"], found["examples"])
    return f"{found['correct'] / found['examples']:.3f} ({low:.2f}\N{EN DASH}{high:.2f})"


@table
def paper_small() -> list[Row]:
    runs = [one("paper-small"), *several("paper-small-seeds/*")]
    return beside_the_paper(runs, "gscan")


@table
def departures() -> list[Row]:
    def rows(label: str, name: str, score: str = "exact_match") -> list[Row]:
        return [[label, run["seed"], *means([run], A_TO_H, score)] for run in several(f"departures/{name}/*")]

    return [
        ["Exact match", "Seed", *titles(A_TO_H)],
        *rows("No fallback", "fallback"),
        *rows("No fallback, state shown", "hidden-state"),
        *rows("Bootstrap alone, no attention noise", "attention-noise", "bootstrap_exact_match"),
    ]


@table
def claims() -> list[Row]:
    def row(label: str, system: str, splits: Results | None, updates: object) -> Row:
        ours = [with_interval(splits[split]) if splits else "not run" for split in A_AND_H]
        llama = figure_10({"name": "gscan", "world": "gscan"}, system)
        theirs = [f"{llama[split]:.2f}" for split in A_AND_H] if llama else papers("gscan", system, A_AND_H)
        return [label, updates, *ours, *theirs]

    rows: list[Row] = [["Exact match", "Updates", "A", "H", "A, paper", "H, paper"]]
    for claim, (label, system) in CLAIMS.items():
        found = several(f"claims/{claim}-*")
        rows += [row(label, system, each["splits"], f"{each['settings']['steps']:,}") for each in found]
        rows += [row(label, system, None, "")] * (not found)
    for name, label in LANGUAGE_MODELS.items():
        found = several(f"llm/{name}")
        steps = f"{found[0]['settings']['training']['steps']:,}" if found else ""
        rows.append(
            row(
                label,
                "llm-none" if name == "none" else "llm-demogen",
                found[0]["splits"] if found else None,
                steps,
            )
        )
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
