"""`demogen run --pretrained` on splits of GeoQuery, from the published files.

python benchmarks/pretrained.py standard-anon template-anon [--seed N]
"""

import argparse
from pathlib import Path

from measure import ROOT, measure, read, record

RUNS = ROOT / "runs" / "pretrained"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", nargs="+")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--files", type=Path, default=ROOT.parent / "shared" / "reference" / "geoquery")
    options = parser.parse_args()
    for split in options.splits:
        name = f"geoquery-{split}/{Path(options.model).name}-seed-{options.seed}"
        data, out = RUNS / f"geoquery-{split}" / "data", RUNS / name
        is_whole = not out.exists()
        measure("data", "import", options.files / split, "--out", data)
        cost = measure(
            "run", "--data", data, "--pretrained", options.model, "--seed", options.seed, "--out", out
        )
        record(f"pretrained/{name}", ({"cost": cost} if is_whole else {}) | read(out / "results.json"))


if __name__ == "__main__":
    main()
