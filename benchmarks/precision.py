"""How often half precision changes a bundle's answer. Prints the counts as JSON.

python benchmarks/precision.py [--model checkpoints/gscan] [--limit 40]
"""

import argparse
import json
from operator import eq
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measure import ROOT

from demogen.datasets_scripts.builder import build_dataset
from modeling_demogen import DemoGenModel
from modeling_demogen.records import Record

DATA_SEED, FRACTION = 71, 0.01  # not the data of checkpoints/gscan


def answers(model: str, dtype: torch.dtype, rows: list[Record]) -> list[list[str]]:
    queries = [{"instruction": row["instruction"], "state": row["state"]} for row in rows]
    return [found["actions"] for found in DemoGenModel.from_pretrained(model, dtype=dtype).predict(queries)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=str(ROOT / "checkpoints" / "gscan"), help="a bundle for gSCAN")
    parser.add_argument("--limit", type=int, default=40, help="queries from each test split")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        data = build_dataset("gscan", Path(folder), seed=DATA_SEED, fraction=FRACTION)
        splits = [split for split in data.sizes if split.startswith("test")]
        rows = [row for split in splits for row in data.rows(split, options.limit)]

    dtypes = ("float32", "bfloat16", "float16")
    found = {name: answers(options.model, getattr(torch, name), rows) for name in dtypes}
    gold = [row["actions"] for row in rows]
    counts = {
        name: {"same_as_float32": sum(map(eq, own, found["float32"])), "correct": sum(map(eq, own, gold))}
        for name, own in found.items()
    }
    print(json.dumps({"queries": len(rows)} | counts, indent=1))


if __name__ == "__main__":
    main()
