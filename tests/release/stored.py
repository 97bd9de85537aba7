"""What release 0.1 wrote, and how to compare with it. make_fixtures.py says how it was made."""

import json
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
RELEASE = FIXTURES / "release-0.1"
BUNDLES = {
    "gscan": RELEASE / "gscan",  # the reader, trained in full, with a taught rule
    "run": RELEASE / "run" / "model",  # the reader, without rules
    "format-1": FIXTURES / "format-1" / "model",  # no reader, and no rules
}


def read(path):
    return json.loads(path.read_text())


def copy_with_code(source, destination):
    """A folder as the release wrote it. All its models carried the same code, of which one copy is kept."""
    shutil.copytree(source, destination)
    for weights in destination.rglob("model.safetensors"):
        for code in BUNDLES["gscan"].glob("*.py"):
            shutil.copy(code, weights.parent)
    return destination


def assert_holds(found, released, place="it", tolerance=1e-3):
    """Everything that was released is there, with floats up to rounding. Keys may have been added."""
    if isinstance(released, dict):
        assert released.keys() <= found.keys(), f"{place} has lost {released.keys() - found.keys()}"
        for key, value in released.items():
            assert_holds(found[key], value, f"{place}[{key!r}]", tolerance)
    elif isinstance(released, list):
        assert len(found) == len(released), f"{place} is {found}, and was {released}"
        for number, (new, old) in enumerate(zip(found, released, strict=True)):
            assert_holds(new, old, f"{place}[{number}]", tolerance)
    else:
        expected = pytest.approx(released, tolerance, tolerance) if isinstance(released, float) else released
        assert found == expected, f"{place} is {found!r}, and was {released!r}"
