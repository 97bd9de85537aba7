"""Time and memory of building a benchmark, and of checking its published size.

python benchmarks/data_build.py  # gSCAN at several sizes; about 5 minutes; writes results/data-build.json
python benchmarks/data_build.py gsrr FILE  # or reascan; writes results/data-build-gsrr.json

FILE holds examples from the original generator, in its format. The built data is compared with them.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from measure import measure, record, sizes

FRACTIONS = (0.01, 1, 3, 10)
PROFILED_ROWS = 20_000  # of each split


def relational(name: str, reference: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        build = measure("data", "build", name, "--out", folder, "--seed", 0)
        check = measure("data", "check", folder)  # stops the benchmark if it finds a problem

        # Only now, since a child's peak memory starts at its parent's.
        from data_profile import profile

        from demogen.datasets_scripts.importing.importer import import_dataset
        from demogen.datasets_scripts.storage import open_dataset

        data, original = open_dataset(folder), import_dataset(reference, Path(scratch) / "reference")
        figures = {
            "seed": 0,
            "examples": sum(data.sizes.values()),
            "sizes": data.sizes,
            "build": build,
            "check": check,
            "generated": profile(data, PROFILED_ROWS),
            "reference": profile(original),
        }
    record(f"data-build-{name}", figures)


def gscan() -> None:
    builds: list[dict[str, Any]] = []
    for fraction in FRACTIONS:
        with tempfile.TemporaryDirectory() as folder:
            cost = measure("data", "build", "gscan", "--out", folder, "--seed", 0, "--fraction", fraction)
            splits = sizes(Path(folder))
            disk = round(sum(path.stat().st_size for path in Path(folder).glob("data/*")) / 1e6, 1)
            totals = {"fraction": fraction, "examples": sum(splits.values()), "disk_megabytes": disk}
            builds.append({**totals, **cost, "sizes": splits})
            if fraction == 1:
                check = measure("data", "check", folder)
    whole = [build for build in builds if build["fraction"] >= 1]
    fractions = [build["fraction"] for build in whole]
    slopes = {
        name: round(statistics.linear_regression(fractions, [build[name] for build in whole]).slope, 1)
        for name in ("cpu_seconds", "peak_megabytes")
    }
    record(
        "data-build",
        {
            "start_up": measure("data", "--help"),
            "seed": 0,
            "builds": builds,
            "slope_per_gscan": slopes,
            "check_of_fraction_1": check,
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", nargs="?", default="gscan", choices=["gscan", "gsrr", "reascan"])
    parser.add_argument("reference", nargs="?", type=Path, metavar="FILE")
    given = parser.parse_args()
    if given.name == "gscan":
        gscan()
    elif given.reference and given.reference.exists():
        relational(given.name, given.reference)
    else:
        parser.error(f"{given.name} needs a file of the original generator's examples to compare with")


if __name__ == "__main__":
    main()
