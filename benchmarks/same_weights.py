"""Whether the veto recipe still trains the very weights of release 0.1, on this machine.

python benchmarks/same_weights.py ../release/.venv/bin/demogen  # that release's command, installed apart
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from measure import measure, measure_command, record
from safetensors.numpy import load_file

SHORT = [
    *(
        "--data-fraction",
        0.01,
        "--icl.examples",
        64,
        "--bootstrap.examples",
        2000,
        "--generator.examples",
        2000,
    ),
    *("--bootstrap.steps", 60, "--generator.steps", 40, "--icl.steps", 20),
]
# The options of each run, and the system that names today what was then the default.
RUNS = {"tiny": (["--preset", "tiny"], "no-reader"), "short cpu": (SHORT, "veto")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("released", type=Path)
    released, figures = parser.parse_args().released, {}
    for name, (options, system) in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            measure_command(released, "train", "icl", *options, "--out", Path(folder, "old"))
            measure("train", "icl", *options, "--system", system, "--out", Path(folder, "new"))
            old, new = (load_file(Path(folder, run, "model", "model.safetensors")) for run in ("old", "new"))
        keys = old.keys() | new.keys()
        differing = [key for key in keys if not np.array_equal(old.get(key), new.get(key))]
        figures[name] = {"tensors": len(keys), "differing": Counter(key.split(".")[0] for key in differing)}
    record("same-weights", figures)


if __name__ == "__main__":
    main()
