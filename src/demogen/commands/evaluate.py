"""`demogen evaluate`."""

import json as json_module
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import tyro

from demogen.datasets_scripts.runtime.files import read_json, write_json
from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.datasets_scripts.storage import open_dataset
from demogen.evaluation import scoring
from demogen.evaluation.results import results_table
from demogen.loading import attach_results, load_bundle, locate_bundle
from modeling_demogen import InputError


def evaluate(
    model: Annotated[str, tyro.conf.arg(metavar="MODEL")],
    /,
    data: str,
    limit: int | None = None,
    seed: int = 0,
    splits: tuple[str, ...] = (),
    out: Path | None = None,
    json: bool = False,
    allow_unknown_words: bool = False,
    by: str | None = None,
    strict: bool = False,
    list_supports: bool = False,
    record: bool = False,
) -> None:
    """Score a bundle's exact match on each split.

    Args:
        model: A bundle's folder or Hub id.
        data: A data set's folder or Hub id.
        limit: Score this many random examples of each split. None scores all.
        seed: Picks those examples.
        splits: The splits to score. The default is all but train.
        out: Keep results.json and every prediction in this folder, and resume from those that are there.
        json: Print JSON in place of a table.
        allow_unknown_words: Answer examples with words that training never had, as predict would.
            Without it they count as wrong.
        by: Also score each value of this column apart.
        strict: Count an answer with a warning as wrong.
        list_supports: Find and keep supports even for familiar queries, whose answers do not need them.
        record: Put the scores in the bundle and on its card, in place of any that are there.
    """
    if record and not Path(model).is_dir():
        raise InputError(f"{model}: --record writes to the bundle, which must be a local folder")
    dataset = open_dataset(data)
    results = scoring.evaluate(
        load_bundle(model), dataset, limit, seed, splits, out, allow_unknown_words, by, strict, list_supports
    )
    if processes().is_main_process:
        if out is not None:
            _keep(results, out / "results.json")
        print(json_module.dumps(results, indent=2, ensure_ascii=False) if json else results_table(results))
        if record:
            attach_results(locate_bundle(model), results)


def _keep(results: dict[str, Any], path: Path) -> None:
    """Replace only what this command wrote for this bundle. A run's results say more, and stay."""
    is_ours = not path.exists()
    with suppress(InputError, OSError, KeyError, TypeError):
        earlier = read_json(path)
        is_ours = earlier["bundle"] == results["bundle"] and "settings" not in earlier
    if is_ours:
        write_json(path, results)
    else:
        say(f"note: {path} is not from this command, and is left as it is")


def main(arguments: list[str]) -> None:
    tyro.cli(evaluate, args=arguments, prog="demogen evaluate", config=(tyro.conf.FlagCreatePairsOff,))
