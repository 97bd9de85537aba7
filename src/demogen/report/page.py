"""Runs as one HTML page that needs no other file, no script and no network."""

import itertools
import random
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from demogen import __version__
from demogen.analyses.runs import SavedRun
from demogen.evaluation.results import doubt_cells, part_cells
from demogen.loading import load_bundle
from demogen.report import figures
from demogen.report.boards import GSCAN, Board, inferred_board
from demogen.report.drawing import draw
from demogen.report.systems import Comparison, System, compare
from demogen.report.templates import render
from modeling_demogen.records import Record, located

_SEARCHED = 2000  # queries of each split, for examples to draw


def report_page(runs: Sequence[SavedRun], examples: int, limit: int | None, seed: int) -> str:
    """`examples` are drawn for each system. `limit` and `seed` pick the queries that are analysed."""
    sections = [_section(comparison, examples, limit, seed) for comparison in compare(runs)]
    return render("page.html.jinja", sections=sections, version=__version__)


def _section(comparison: Comparison, examples: int, limit: int | None, seed: int) -> dict[str, Any]:
    results = [(system, [run.results for run in system.runs]) for system in comparison.systems]
    return {
        "comparison": comparison,
        "score_plot": figures.score_plot(comparison),
        "coverage_plot": figures.coverage_plot(comparison),
        "doubts": [(system, table) for system, runs in results if (table := doubt_cells(runs))],
        "parts": [(system, table) for system, runs in results for table in part_cells(runs)],
        "curves": list(figures.learning_curves(comparison)),
        "analyses": figures.analyses(comparison, limit, seed),
        "examples": [
            (system, drawings)
            for system in comparison.systems
            if not system.language_model and (drawings := _drawings(system, examples, seed))
        ],
        # A language model's answer is shown as the text that it wrote, which need not be actions at all.
        "answers": [
            (system, _failures_first(run, examples, seed))
            for system in comparison.systems
            for run in [run for run in system.runs if run.has_predictions][:1]
            if system.language_model and examples
        ],
    }


def _drawings(system: System, count: int, seed: int) -> list[Markup]:
    run = next((run for run in system.runs if run.has_predictions), None)
    if run is None or not count:
        return []
    board = _board(run)
    about = ", ".join([system.label, *system.warnings, f"seed {run.results.get('seed')}"])
    chosen = _failures_first(run, count, seed)
    with located(str(run.path)):
        return [draw([query], board, f"{about}; {split}, row {query.get('row')}") for split, query in chosen]


def _board(run: SavedRun) -> Board:
    if run.world == "gscan":
        return GSCAN
    return inferred_board(load_bundle(str(run.path))) if (run.path / "model").is_dir() else Board()


def _failures_first(run: SavedRun, count: int, seed: int) -> list[tuple[str, Record]]:
    """Splits take turns, the worst first. The last example is a success, if there is room for one."""
    splits = sorted(run.splits, key=lambda split: run.results["splits"][split]["exact_match"])
    found: dict[bool, list[list[tuple[str, Record]]]] = {False: [], True: []}
    for split in splits:
        # The order of a split's rows is far from random, so its first failures are no fair sample.
        queries = run.predictions(split, _SEARCHED, seed)
        random.Random(seed).shuffle(queries)
        for is_correct, lists in found.items():
            lists.append([(split, query) for query in queries if query["correct"] == is_correct][:count])
    failures, successes = (
        [pair for turn in itertools.zip_longest(*lists) for pair in turn if pair] for lists in found.values()
    )
    return [*failures[: count - (count > 1 and bool(successes))], *successes][:count]
