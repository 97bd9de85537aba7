"""What the experiments share: their seeds, their data, and a run whose results are kept in results/."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from measure import ROOT, measure, measure_command, read, record

RUNS = ROOT / "runs"
PUBLISHED = ROOT.parent / "shared" / "reference"
SEED = 11  # the cpu preset's, for its data too
SEEDS = (SEED, SEED + 1, SEED + 2)
FRESH_SEEDS = (45, 46, 47)  # of grids, whose earlier seeds were looked at while the recipe was designed


def script(name: str, *arguments: object) -> None:
    measure_command(sys.executable, Path(__file__).with_name(name), *arguments)


def names_and_seeds(
    arguments: list[str], names: Iterable[str], usual: Iterable[int] = SEEDS
) -> list[tuple[str, int]]:
    """Each name with each seed. Arguments of either kind replace the usual ones."""
    seeds = [int(argument) for argument in arguments if argument.isdigit()] or usual
    return list(product([argument for argument in arguments if not argument.isdigit()] or names, seeds))


def imported(name: str, *arguments: object) -> Path:
    folder = RUNS / "data" / name
    if not (folder / "demogen.json").exists():
        measure("data", "import", *arguments, "--out", folder)
    return folder


def benchmark_data(name: str) -> Path:
    folder, plain = RUNS / "data" / name, name.removesuffix("-images")
    if not (folder / "demogen.json").exists():
        if name == plain:
            measure("data", "build", name, "--seed", SEED, "--out", folder)
        else:
            measure("data", "render", benchmark_data(plain), "--out", folder)
    return folder


def run_and_record(name: str, *options: object) -> None:
    is_whole = not (RUNS / name).exists()  # a resumed run's cost would be too low
    cost = measure("run", *options, "--out", RUNS / name)
    record_run(name, **({"cost": cost} if is_whole else {}))


def commit_bundle(run: Path, checkpoint: Path) -> None:
    shutil.rmtree(checkpoint, ignore_errors=True)
    code_and_stamp = shutil.ignore_patterns("*.py", "CODE_NOTICE.txt", "started_with.json")
    shutil.copytree(run / "model", checkpoint, ignore=code_and_stamp)


def record_run(name: str, **more: object) -> None:
    results = read(RUNS / name / "results.json")
    del results["learning_curves"]  # half of the file; the headline run keeps its own
    record(name, more | results)


def printed(*arguments: object) -> dict[str, object]:
    command = [sys.executable, "-m", "demogen", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
