"""Time release 0.2 and the working tree in one run. It needs Linux, two idle cores and the git history.

python benchmarks/speed.py  # about ten minutes; writes results/speed.json

Each has both cores in turn, and scores and predicts with its own checkpoints/gscan.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import ROOT, measure_command, read, record, sizes

RELEASE = "2120035"
RELEASE_NEEDS = ["ijson"]  # which the working tree does not


def importable(tree: Path, links: Path) -> Path:
    """A folder for PYTHONPATH, laid out as setup.cfg maps the tree."""
    (links / "demogen").mkdir(parents=True)
    (links / "modeling_demogen").symlink_to(tree / "modeling_demogen")
    mapped = [tree / name for name in ("train", "llm_eval", "datasets_scripts")]
    for path in [*(tree / "src" / "demogen").iterdir(), *mapped]:
        (links / "demogen" / path.name).symlink_to(path)
    return links


def timings(tree: Path, cores: list[int], fraction: float, folder: Path) -> dict[str, Any]:
    links = importable(tree, folder / "links")
    if tree != ROOT:
        measure_command(sys.executable, "-m", "pip", "install", "--quiet", "--target", links, *RELEASE_NEEDS)
    python = ["taskset", "-c", ",".join(map(str, cores)), "env", "-C", folder, f"PYTHONPATH={links}"]
    python += ["OMP_NUM_THREADS=1", f"DEMOGEN_CORES={len(cores)}", sys.executable]
    demogen = [*python, "-m", "demogen"]
    # The same rows for each, in a format that it reads.
    measure_command(
        *demogen, "data", "build", "gscan", "--fraction", fraction, "--out", data := folder / "data"
    )
    answering = Path(__file__).with_name("speed_of_answers.py").resolve()
    measure_command(*python, answering, tree / "checkpoints" / "gscan", data, "answers.json")
    found = read(folder / "answers.json") | {"run": measure_command(*demogen, "run", "--out", "run")}
    results = read(folder / "run" / "results.json")
    worst = min(split["exact_match"] for split in results["splits"].values())
    return found | {"stages": results["seconds"], "worst_split": worst}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fraction", type=float, default=0.05, help="of gSCAN's test examples, to score")
    fraction = parser.parse_args().fraction
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (release := folder / "tree").mkdir()
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "x", "-C", release], input=archive.stdout, check=True)
        found = {
            name: timings(tree, cores, fraction, folder / name)
            for name, tree in (("release", release), ("now", ROOT))
        }
        splits = sizes(folder / "now" / "data")
        scored = sum(size for split, size in splits.items() if split.startswith("test"))
    record("speed", {"release_commit": RELEASE, "examples_scored": scored, **found})
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
