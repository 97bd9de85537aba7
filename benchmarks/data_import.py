"""Time and memory of importing a 2 GB file in the original gSCAN format, which this makes and deletes.

python benchmarks/data_import.py  # about 3 minutes and 2 GB of disk; writes results/data-import.json
"""

import json
import multiprocessing
import tempfile
import textwrap
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measure import measure, record, sizes

FILE_BYTES = 2_000_000_000


def as_original(row: dict[str, Any]) -> str:
    """One example, with all the original's fields. Those that no reader needs are only of the right size."""

    def position(entity: dict[str, Any]) -> dict[str, str]:
        return {name: str(entity[name]) for name in ("row", "column")}

    agent, *objects = row["state"]
    objects.sort(key=lambda entity: position(entity) != position(row["target"]))
    placed = [
        {
            "vector": "0" * 11,
            "position": position(entity),
            "object": {name: str(entity[name]) for name in ("shape", "color", "size")},
        }
        for entity in objects
    ]
    command = row["instruction"].replace(" ", ",").replace("while,", "while ")
    example = {
        "command": command,
        "meaning": command,
        "derivation": "-" * 240,
        "situation": {
            "grid_size": 6,
            "agent_position": position(agent),
            "agent_direction": 0,
            "target_object": placed[0],
            "distance_to_target": "0",
            "direction_to_target": "--",
            "placed_objects": dict(enumerate(placed)),
            "carrying_object": None,
        },
        "target_commands": ",".join(row["actions"]),
        "verb_in_command": "-" * 4,
        "manner": "-" * 10,
        "referred_target": "-" * 16,
    }
    return textwrap.indent(json.dumps(example, indent=4), " " * 12)


def write_original(path: Path) -> int:
    """Repeat a small build's splits, in proportion, until the file is large enough. Returns the count."""
    from demogen.datasets_scripts.builder import build_dataset
    from demogen.datasets_scripts.importing.original import SPLITS

    dataset = build_dataset("gscan", path.with_name("built"), fraction=0.01)
    texts = {name: ",\n".join(map(as_original, dataset.rows(split))) for name, split in SPLITS.items()}
    repeats = FILE_BYTES // sum(map(len, texts.values())) + 1
    with path.open("w") as stream:
        stream.write('{"grid_size": 6, "type_grammar": "adverb", "examples": {')
        for name, text in texts.items():
            stream.write(f'"{name}": [\n')
            stream.writelines(",\n" * (repeat > 0) + text for repeat in range(repeats))
            stream.write("],\n")
        stream.write('"target_lengths": []}}')
    return repeats * sum(dataset.sizes.values())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "dataset.txt"), Path(folder, "imported")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            written = pool.submit(write_original, path).result()
        cost = measure("data", "import", path, "--out", out)
        figures = {"file_bytes": path.stat().st_size, "examples_written": written}
        record(
            "data-import",
            {
                "start_up": measure("data", "--help"),
                **figures,
                "examples_imported": sum(sizes(out).values()),
                "import": cost,
            },
        )


if __name__ == "__main__":
    main()
