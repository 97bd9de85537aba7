"""`demogen report`."""

from pathlib import Path
from typing import Annotated

import tyro

from demogen.analyses.runs import find_runs
from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import say
from demogen.report.page import report_page
from modeling_demogen.records import InputError, import_extra


def report(
    runs: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="RUN [RUN ...]")],
    /,
    out: Path,
    examples: int = 4,
    limit: int | None = 200,
    seed: int = 0,
) -> None:
    """Compare runs on one self-contained HTML page.

    Args:
        runs: Run folders, folders of runs, or results files.
        out: The page to write, such as report.html.
        examples: Queries to draw for each system, failures first.
        limit: Analyse the supports of this many random queries of each run and split. None uses all.
        seed: Picks those queries, and the drawn ones.
    """
    if not runs:
        raise InputError("name at least one run")
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}; it must be at least 1")
    if examples < 0:
        raise InputError(f"--examples is {examples}; it must be at least 0")
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: --out must name an HTML file, such as report.html")
    import_extra("matplotlib", "report")
    page = report_page([run for path in runs for run in find_runs(path)], examples, limit, seed)
    with atomic(out) as scratch:
        scratch.write_text(page, encoding="utf-8")
    say(f"wrote {out}")


def main(arguments: list[str]) -> None:
    tyro.cli(report, args=arguments, prog="demogen report")
