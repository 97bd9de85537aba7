"""`demogen data`: build, import, paraphrase, render or check a data set."""

import json as json_module
import sys
from pathlib import Path
from typing import Annotated, Any

import tyro
from tabulate import tabulate

from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.paraphrase.models import Paraphraser
from demogen.datasets_scripts.paraphrase.rewording import (
    COUNTS,
    PREFIX,
    build_paraphrased,
    paraphrase_dataset,
)
from demogen.datasets_scripts.rendering import render_dataset
from demogen.datasets_scripts.runtime.files import read_json
from demogen.datasets_scripts.storage import StoredDataset
from modeling_demogen.records import DemoGenError

_DEFAULT_LAYOUT = Layout()
_BANK = Paraphraser()

DataName = Annotated[str, tyro.conf.arg(metavar="DIR")]


def build(
    name: Annotated[str, tyro.conf.arg(metavar="NAME")],
    /,
    out: Path,
    seed: int = 0,
    fraction: float = 1.0,
    overwrite: bool = False,
    k_shot: int = 1,
) -> None:
    """Generate a benchmark.

    Args:
        name: The benchmark: gscan, gsrr, reascan or nl-gscan. The prefix nl- paraphrases any of the three.
        out: The folder to write.
        seed: The same seed gives the same rows.
        fraction: The size, as a multiple of the published one.
        overwrite: Replace a different data set in the folder.
        k_shot: How many examples of gSCAN's Split G to move to train.
    """
    builder = build_paraphrased if name.lower().startswith(PREFIX) else build_dataset
    _print_sizes(builder(name, out, seed=seed, fraction=fraction, overwrite=overwrite, k_shot=k_shot))


def import_(
    path: Annotated[list[Path], tyro.conf.arg(metavar="PATH [PATH ...]")],
    /,
    out: Path,
    layout: Annotated[Layout, tyro.conf.arg(name="")] = _DEFAULT_LAYOUT,
    seed: int = 0,
    overwrite: bool = False,
    subset: str | None = None,
    merge_numerals: bool = False,
) -> None:
    """Read a benchmark's published files, your own files, or a data set on the Hub.

    gSCAN's files are data/compositional_splits.zip and data/target_length_split.zip in
    https://github.com/LauraRuis/groundedSCAN. docs/data.md says where the other benchmarks' are.

    Args:
        path: A benchmark's file, folder or zip as it was published, or JSON Lines, JSON, CSV, TSV, text,
            parquet or Arrow files named after their splits, or their folder, or a Hub id.
        out: The folder to write.
        seed: Picks the examples for dev when there is no such split.
        overwrite: Replace a different data set in the folder.
        subset: Which of the subsets on a data set's card to read.
        merge_numerals: Read a state's "007" or "1.10" as a number. Otherwise such an attribute is text.
    """
    imported = import_dataset(
        path, out, layout=layout, seed=seed, overwrite=overwrite, subset=subset, merge_numerals=merge_numerals
    )
    _print_sizes(imported)


def paraphrase(
    data: DataName,
    /,
    out: Path,
    paraphraser: Annotated[Paraphraser, tyro.conf.arg(name="")] = _BANK,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Reword a benchmark's instructions, from the offline bank or with a language model.

    Args:
        data: The folder or Hub id of a gSCAN, GSRR or ReaSCAN data set.
        out: The folder to write.
        seed: Picks each row's wording.
        overwrite: Replace a different data set in the folder.
    """
    _print_sizes(paraphrase_dataset(data, out, paraphraser=paraphraser, seed=seed, overwrite=overwrite))
    if (out / COUNTS).exists():
        counts = [(name.replace("_", " "), count) for name, count in read_json(out / COUNTS).items()]
        print("\n" + tabulate(counts, ["paraphrasing", "count"], intfmt=","))


def render(data: DataName, /, out: Path, overwrite: bool = False) -> None:
    """Add a picture of each state.

    Args:
        data: A data set's folder or Hub id.
        out: The folder to write.
        overwrite: Replace a different data set in the folder.
    """
    _print_sizes(render_dataset(data, out, overwrite=overwrite))


def check(data: DataName, /, json: bool = False) -> None:
    """Audit a data set. The exit status is 1 if it has a problem.

    train_overlap counts examples with a training example's instruction and state. It is allowed in dev, in
    gSCAN's test_g, where small scenes recur by chance, and in data without states up to 5 points above the
    share of train that train itself repeats.

    On a benchmark, actions_agree, referent_agrees and rule_agrees count examples whose actions, target and
    split are those that the world's rules give. Paraphrases are judged by their original_instruction, and an
    original file without the compositional splits is held to no split rule. These are only counted:
    ambiguous (GSRR: copies of the target fit too), outside_grammar, rule_matches_in_train (training examples
    that meet this split's rule) and episodes_in_train (the same instruction, actions and target cell).

    Args:
        data: A data set's folder or Hub id.
        json: Print JSON in place of a table.
    """
    report = check_dataset(data)
    print(json_module.dumps(report, indent=2) if json else _check_table(report["splits"]), flush=True)
    for note in report["notes"]:
        print(f"note: {note}", file=sys.stderr)
    if report["problems"]:
        raise DemoGenError("\n  ".join([f"{data} did not pass:", *report["problems"]]))


def _print_sizes(dataset: StoredDataset) -> None:
    print(tabulate(dataset.sizes.items(), ["split", "examples"], intfmt=",", disable_numparse=[0]))


def _check_table(splits: dict[str, dict[str, int]]) -> str:
    rows: list[dict[str, Any]] = []
    for split, counts in splits.items():
        mean = counts["total_actions"] / max(1, counts["examples"])
        lengths = f"{counts['min_actions']} / {mean:.1f} / {counts['max_actions']}"
        shown = {name: count for name, count in counts.items() if not name.endswith("_actions")}
        rows.append({"split": split, "examples": None, "actions_min/mean/max": lengths, **shown})
    headers = {name: name.replace("_in_", "_in ").replace("_", "\n") for row in rows for name in row}
    return tabulate(rows, headers, intfmt=",")


def main(arguments: list[str]) -> None:
    tyro.extras.subcommand_cli_from_dict(
        {"build": build, "import": import_, "paraphrase": paraphrase, "render": render, "check": check},
        prog="demogen data",
        description="Build, import, paraphrase, render or check a data set.",
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
