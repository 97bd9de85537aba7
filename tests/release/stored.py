"""What release 0.1 wrote. make_fixtures.py says how it was made."""

import json
import shutil
from pathlib import Path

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
