"""The page's plots: scores, learning curves and the analyses."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from demogen.analyses.ablations import PARTS
from demogen.analyses.findings import Finding, Measures, saved_finding
from demogen.analyses.runs import SkippedSupportsError
from demogen.analyses.support_quality import CRITERIA, coverage, validity
from demogen.analyses.targets import PATTERNS
from demogen.datasets_scripts.runtime.processes import progress, say
from demogen.evaluation import paper_figures
from demogen.report.plots import Dots, Line, dot_plot, heat_map, line_plot
from demogen.report.systems import Comparison, System

_STAGES = {
    "bootstrap": "Bootstrap",
    "copying": "Solver",
    "pretrained": "Pretrained solver",
    "generator": "Generator",
    "icl": "In-context model",
    "llm": "Language model",
}
_PAPERS_SPLIT = "test_h"  # the one that Tables 3 and 6 are about


class Figure(NamedTuple):
    title: str
    caption: str
    plots: list[Markup]
    is_open: bool = True


def score_plot(comparison: Comparison) -> Markup:
    panels = defaultdict(list)
    for split in comparison.splits:
        for system in comparison.systems:
            row = system.plot_label
            panels[split].append(Dots("exact match", row, system.values(split)))
            if not system.is_baseline:
                panels[split].append(Dots("solver alone", row, system.values(split, "bootstrap_exact_match")))
            if system.paper and split in system.paper.exact_match:
                panels[split].append(Dots("exact match", row, [system.paper.exact_match[split]], True))
    return dot_plot(panels, "exact match, with a dot for each run")


def coverage_plot(comparison: Comparison) -> Markup | None:
    """Exact match among the surest answers, against their share of all."""
    panels: dict[str, list[Line]] = defaultdict(list)
    for split in comparison.splits:
        for system in comparison.systems:
            for run in system.runs:
                if points := run.results["splits"].get(split, {}).get("coverage"):
                    panels[split].append(Line(system.plot_label, *zip(*points, strict=True)))
    return line_plot(panels, "share of queries answered", "exact match among them") if panels else None


def learning_curves(comparison: Comparison) -> Iterator[Figure]:
    stages: dict[str, dict[str, dict[str, list[Line]]]] = defaultdict(lambda: defaultdict(dict))
    measures = {"loss": ("loss", "train"), "dev_loss": ("loss", "dev"), "dev_exact_match": ("match", "dev")}
    for system in comparison.systems:
        for run in system.runs:
            for stage, curve in (run.results.get("learning_curves") or {}).items():
                for measure, (plot, series) in measures.items():
                    if points := [
                        (point["step"], point[measure]) for point in curve or () if measure in point
                    ]:
                        line = Line(series, *zip(*points, strict=True))
                        stages[stage][plot].setdefault(system.plot_label, []).append(line)
    for number, (stage, found) in enumerate(stages.items(), 1):
        plots = []
        if found["loss"]:
            plots.append(line_plot(found["loss"], "step", "loss", is_share=False, log_y=True))
        if found["match"]:
            plots.append(line_plot(found["match"], "step", "exact match on dev"))
        yield Figure(_STAGES.get(stage, stage), "A line for each run.", plots, number == len(stages))


def analyses(comparison: Comparison, limit: int | None, seed: int) -> list[Figure]:
    makers = (_removal, _count, _relevance, _statistics, _neighbours, _patterns)
    saved = (figure for make in makers for figure in make(comparison))
    return [*_support_quality(comparison, limit, seed), *saved]


def _support_quality(comparison: Comparison, limit: int | None, seed: int) -> Iterator[Figure]:
    """The two analyses that are cheap enough to compute here."""
    if comparison.data.get("world") != "gscan":
        return
    runs = [
        (system, run)
        for system in comparison.systems
        for run in system.runs
        if run.has_predictions and not system.is_baseline
    ]
    found: dict[str, dict[str, list[Measures]]] = defaultdict(lambda: defaultdict(list))
    with progress("analyses", total=len(runs), unit="run", delay=2) as bar:
        for system, run in runs:
            for split in run.splits:
                try:
                    queries = run.queries(split, limit, seed)
                except SkippedSupportsError as error:
                    say(f"note: the supports of {split} are not analysed: {error}")
                    continue
                if any(query["supports"] for query in queries):
                    found[split][system.plot_label].append(coverage(queries) | validity(queries))
            bar.update()
    if not found:
        return
    systems = {system.plot_label: system for system in comparison.systems}
    sample = "every query" if limit is None else f"up to {limit:,} random queries of each run and split"

    panels = defaultdict(list)
    for split, by_system in found.items():
        for label, measured in by_system.items():
            for measure, papers in paper_figures.VALIDITY.items():
                name = measure.replace("_", " ")
                panels[split].append(Dots(name, label, _values(measured, measure)))
                if systems[label].results["system"] == "demogen" and split in papers:
                    panels[split].append(Dots(name, label, [papers[split]], True))
    caption = (
        f"As in the paper's Table 5, on {sample}. A support is valid if an object has its noun and colour."
    )
    yield Figure("Validity and correctness of supports", caption, [dot_plot(panels, "share of supports")])

    columns = [f"({number}) {name.replace('_', ' ')}" for number, name in enumerate(CRITERIA, 1)]
    caption = (
        f"As in the paper's Table 3, on {sample}; means over runs. "
        "(1) to (5) are shares of supports, and (6) to (9) shares of queries."
    )
    for split in sorted(found, key=lambda split: split != _PAPERS_SPLIT):
        rows: dict[str, list[float | None]] = {}
        for label, measured in found[split].items():
            rows[label] = [statistics.fmean(_values(measured, name)) for name in CRITERIA]
        for system in (systems[label] for label in found[split]):
            figures = paper_figures.COVERAGE_ON_H.get(system.results["system"])
            if split == _PAPERS_SPLIT and figures and system.paper:
                rows[f"the paper's {system.paper.name}"] = list(figures)
        yield Figure(
            f"Coverage of the query: {split}", caption, [heat_map(rows, columns)], split == _PAPERS_SPLIT
        )


def _values(measured: list[Measures], name: str) -> list[float]:
    return [each[name] for each in measured if each[name] is not None]


def _saved(comparison: Comparison, analysis: str) -> Iterator[tuple[System, Finding]]:
    for system in comparison.systems:
        for run in system.runs:
            if (finding := saved_finding(analysis, run)) is not None:
                yield system, finding


def _draft_label(system: System, finding: Finding) -> str:
    return system.plot_label + ("" if finding["options"]["draft"] else ", no draft")


def _removal(comparison: Comparison) -> Iterator[Figure]:
    panels = defaultdict(list)
    for system, finding in _saved(comparison, "removal"):
        row = _draft_label(system, finding)
        for split, measures in finding["splits"].items():
            for measure in ("all", *(f"without_{part}" for part in PARTS)):
                name = "all supports" if measure == "all" else measure.replace("_", " ")
                panels[split].append(Dots(name, row, [measures[measure]]))
                if (system.results["system"], split) == ("demogen", _PAPERS_SPLIT):
                    panels[split].append(Dots(name, row, [paper_figures.REMOVAL_ON_H[measure]], True))
    if panels:
        caption = "As in the paper's Table 6. Nothing replaces a removed support. A draft stays unless noted."
        yield Figure("Success without some supports", caption, [dot_plot(panels, "exact match")])


def _series(name: str, values: dict[str, float]) -> Line:
    return Line(name, [int(key) for key in values], list(values.values()))


def _count(comparison: Comparison) -> Iterator[Figure]:
    panels: dict[str, list[Line]] = defaultdict(list)
    for system, finding in _saved(comparison, "count"):
        lines = [_series(split, measures["by_count"]) for split, measures in finding["splits"].items()]
        panels[_draft_label(system, finding)] += lines
    if panels:
        caption = "The best supports are kept. The draft is not counted, and stays unless a title says so."
        yield Figure("Success by number of supports", caption, [line_plot(panels, "supports", "exact match")])


def _relevance(comparison: Comparison) -> Iterator[Figure]:
    by_model = defaultdict(list)
    for system, finding in _saved(comparison, "relevance"):
        by_model[finding["options"]["sentence_model"]].append((system, finding))
    for model, findings in by_model.items():
        plots = []
        for measure in ("relevance", "diversity"):
            panels = defaultdict(list)
            for system, finding in findings:
                for split, measures in finding["splits"].items():
                    bins = measures["bins"][measure]
                    middles = [(each["from"] + each["to"]) / 2 for each in bins]
                    panels[system.plot_label].append(Line(split, middles, [each["success"] for each in bins]))
            plots.append(line_plot(panels, measure, "exact match"))
        caption = f"As in the paper's Table 14, with {model}. The outer bins may hold very few queries."
        yield Figure("Success by the supports' relevance and diversity", caption, plots)


def _of_data(comparison: Comparison, analysis: str) -> dict[str, Measures]:
    """Every run here has the same data, so the first that has the analysis serves."""
    return next((finding["splits"] for _, finding in _saved(comparison, analysis)), {})


def _statistics(comparison: Comparison) -> Iterator[Figure]:
    if splits := _of_data(comparison, "statistics"):
        dots = [
            Dots(name, f"{split} ({measures['examples']:,})", [measures[f"{name}_length"]])
            for split, measures in splits.items()
            for name in ("mean", "max")
        ]
        caption = "As in the paper's Table 7. The number of examples measured is in brackets."
        yield Figure("Lengths of answers", caption, [dot_plot({"": dots}, "actions", is_share=False)])


def _neighbours(comparison: Comparison) -> Iterator[Figure]:
    if splits := _of_data(comparison, "neighbours"):
        lines = [_series(split, measures["by_rank"]) for split, measures in splits.items()]
        plot = line_plot({"": lines}, "rank of the neighbour", "identical cells", is_share=False, log_x=True)
        caption = "As in the paper's Figure 3. A training state finds itself first."
        yield Figure("Nearest training states", caption, [plot])


def _patterns(comparison: Comparison) -> Iterator[Figure]:
    if splits := _of_data(comparison, "patterns"):
        rows = {split: [measures[name] for name in PATTERNS] for split, measures in splits.items()}
        plot = heat_map(rows, [f"pattern of Split {name[-1].upper()}" for name in PATTERNS], digits=4)
        caption = "As in the paper's section 4.4: the share of answers with each pattern, under any renaming."
        yield Figure("Patterns up to permutation", caption, [plot])
