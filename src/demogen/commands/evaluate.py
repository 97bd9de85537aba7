"""`demogen evaluate`."""

import json as json_module
from pathlib import Path
from typing import Annotated

import tyro

from demogen.datasets_scripts.runtime.processes import processes
from demogen.datasets_scripts.storage import open_dataset
from demogen.evaluation import scoring
from demogen.evaluation.results import results_table
from demogen.loading import load_bundle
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
) -> None:
    """Score a bundle's exact match on each split.

    Args:
        model: A bundle's folder or Hub id.
        data: A data set's folder or Hub id.
        limit: Score this many random examples of each split. None scores all.
        seed: Picks those examples.
        splits: The splits to score. The default is all but train.
        out: Keep every prediction in this folder, and resume from those that are there.
        json: Print JSON in place of a table.
        allow_unknown_words: Score examples with words that training never had, as predict would.
    """
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}; it must be at least 1")
    dataset = open_dataset(data)
    results = scoring.evaluate(load_bundle(model), dataset, limit, seed, splits, out, allow_unknown_words)
    if processes().is_main_process:
        print(json_module.dumps(results, indent=2, ensure_ascii=False) if json else results_table(results))


def main(arguments: list[str]) -> None:
    tyro.cli(evaluate, args=arguments, prog="demogen evaluate", config=(tyro.conf.FlagCreatePairsOff,))
