"""What releases 0.1 and 0.2 wrote. The two `make_release` scripts say how it was made.

format-1 is also of release 0.1, from the command in `RUNS`. Never remake a fixture: add the next release's.
"""

import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
RELEASE, SECOND = FIXTURES / "release-0.1", FIXTURES / "release-0.2"
BUNDLES = {
    "gscan": RELEASE / "gscan",  # the reader and the veto, trained in full, with a taught rule
    "run": RELEASE / "run" / "model",  # the same, without rules
    "format-1": FIXTURES / "format-1" / "model",  # no reader, and no rules
    "composer": SECOND / "gscan",  # the reader and a composer, trained in full
    "taught": SECOND / "taught",  # the same with a stand-in; only the files that differ are kept
    "words": SECOND / "words" / "run" / "model",  # word squares, with no state
    "kitchen": SECOND / "kitchen" / "run" / "model",  # word squares, with a state
    "paper": SECOND / "paper" / "run" / "model",  # the paper's models, with loops and factored runs
    "gscan-paper": SECOND / "gscan-paper",  # the same, trained in full
}


def read(path):
    return json.loads(path.read_text())


# Each finished run, and its options. Their paths are relative to the run's release.
RUNS = {
    "format-1": ["--preset", "tiny", "--data-fraction", 0.001, "--limit", 3, "--icl.examples", 64],
    "release-0.1/run": read(RELEASE / "commands.json")["run"],
    **{
        f"release-0.2/{name}": read(SECOND / "commands.json")["runs"][name]
        for name in ("words/run", "grid-run")
    },
}


def copy_with_code(source, destination):
    """A whole folder. In place of the code that its models carried are modules that must never run."""
    if source == BUNDLES["taught"]:
        shutil.copytree(BUNDLES["composer"], destination)
    shutil.copytree(source, destination, dirs_exist_ok=True)
    for weights in destination.rglob("model.safetensors"):
        ledger = weights.with_name("demogen_files.json")
        first = ["modeling_bundle.py", "modeling_parts.py", "processing_demogen.py", "stacks.py"]
        for name in read(ledger)["model"] if ledger.exists() else first:
            if name.endswith(".py"):
                imports = "" if ledger.exists() or name == "stacks.py" else "from .stacks import Stack\n"
                weights.with_name(name).write_text(f"raise SystemExit('the folder ran its code')\n{imports}")
    return destination
