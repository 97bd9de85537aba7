"""Where the tests find data made by the original generators. It is not part of this repository."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def reference_file(name):
    path = ROOT.parent / "shared" / "reference" / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is not in ../shared/reference")
    return path


def failing_input(name):
    path = ROOT.parent / "shared" / "failing-inputs" / name
    if not path.exists():
        pytest.skip(f"{name} is not in ../shared/failing-inputs")
    return path
