"""Fine-tune SmolLM2-135M-Instruct on gSCAN, with and without DemoGen's supports, on one thread of a CPU.

python benchmarks/llm.py demogen  # train with supports, and score
python benchmarks/llm.py ranked   # the same with the paper's ranked supports, in place of one square
python benchmarks/llm.py none     # the same without supports
python benchmarks/llm.py speed    # tokens a second, beside a plain peft loop

Each writes to results/llm/. The data and the adapters are kept in --work.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from measure import ROOT, measure, measure_command, read, record

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Tokens are the cost: no template, preamble or labels, one token for each action, and repeats counted.
BRIEF = ["--prompt.no-chat", "--prompt.preamble", "", "--prompt.layout", "lines", "--prompt.repeats"]
BRIEF += ["--prompt.rename", "turn left=left", "turn right=right"]
# As in the paper's Figure 9, a gSCAN prompt has either the state or the supports.
PROMPTS = {
    "demogen": ["--prompt.supports", "3", "--prompt.state", "none"],
    "ranked": ["--prompt.supports", "6", "--prompt.state", "none"],
    "none": ["--prompt.supports", "0", "--prompt.state", "short"],
}
# A prompt with a state has about twice the tokens, as has one with six supports, so all read about as many.
STEPS = {"demogen": 600, "ranked": 360, "none": 300}
RANKED = [
    "--model",
    ROOT / "checkpoints" / "gscan-paper",
    "--supports.count",
    "6",
    "--supports.samples",
    "256",
]
RANKED += ["--supports.deletion-rate", "0.2", "--supports.no-single-edits", "--supports.min-probability", "0"]
SQUARE = ["--model", ROOT / "checkpoints" / "gscan", "--supports.count", "3"]
TRAINING = ["--batch-size", "4", "--learning-rate", "0.001", "--warmup-steps", "8"]
TRAINING += ["--checkpoint-every", "100", "--dev-examples", "24"]
SCORING = [
    "--splits",
    "test_a",
    "test_h",
    "--limit",
    "300",
    "--batch-size",
    "64",
    "--max-output-tokens",
    "40",
]
# glibc otherwise hands every large tensor back to the kernel, and pays to have it zeroed again.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "1000000000"}


def support_set(work: Path, is_ranked: bool = False) -> Path:
    """Either has the same queries, so all runs train on the same and are scored on the same."""
    data, out = work / "gscan", work / ("ranked-supports" if is_ranked else "supports")
    if not (data / "demogen.json").exists():
        measure("data", "build", "gscan", "--fraction", "0.05", "--seed", "21", "--out", data)
    if not (out / "demogen.json").exists():
        options = [*(RANKED if is_ranked else SQUARE), "--limit", "2400", "--out", out]
        measure(
            "supports", "demogen", "--data", data, *options, "--splits", "train", "dev", "test_a", "test_h"
        )
    return out


def run(name: str, work: Path, more: list[str]) -> None:
    """`more` are further options of the training."""
    data, folder = support_set(work, name == "ranked"), work / name
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run's cost would be too low; delete it")
    common = ["--model", MODEL, "--data", data, *BRIEF, *PROMPTS[name]]
    adapter, scores = folder / "adapter", folder / "scores"
    training = ["--steps", STEPS[name], *TRAINING, *["--prompt.permute-actions"] * (name != "none"), *more]
    cost = {
        "train": measure("llm", "train", *common, *training, "--out", adapter),
        "evaluate": measure("llm", "evaluate", *common, *SCORING, "--adapter", adapter, "--out", scores),
    }
    results = read(scores / "results.json")
    results |= {"copying": copying(scores, list(results["splits"])), "environment": ALLOCATOR, "cost": cost}
    record(f"llm/{name}", results | {"counts": read(adapter / "demogen_llm.json")["counts"]})


def copying(folder: Path, splits: list[str]) -> dict[str, dict[str, object]]:
    """How much of a score copying a support's answer would explain."""
    found: dict[str, dict[str, object]] = {}
    for split in splits:
        paths = sorted(folder.glob(f"predictions/{split}-*.jsonl"))
        rows = [json.loads(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
        hits = [[support["actions"] == row["gold_actions"] for support in row["supports"]] for row in rows]
        right = [row["finished"] and row["actions"] == row["gold_actions"] for row in rows]
        found[split] = {
            "answer_is_shown": sum(map(any, hits)),
            "answer_is_shown_by_rank": [
                sum(any(hit[r : r + 1]) for hit in hits) for r in range(max(map(len, hits)))
            ],
            "correct_and_not_shown": sum(
                is_right and not any(hit) for is_right, hit in zip(right, hits, strict=True)
            ),
            "longest_answer_tokens": max(row["gold_tokens"] for row in rows),
        }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=[*PROMPTS, "speed"])
    parser.add_argument("--work", type=Path, default=ROOT / "runs" / "llm")
    options, more = parser.parse_known_args()
    os.environ.update(ALLOCATOR, OMP_NUM_THREADS="1")
    if options.part == "speed":
        # In a child, since the allocator reads its settings when a process starts.
        figures = options.work / "speed.json"
        measure_command(
            sys.executable, Path(__file__).with_name("llm_speed.py"), support_set(options.work), figures
        )
        record("llm/speed", {"environment": ALLOCATOR, **read(figures)})
    else:
        run(options.part, options.work, more)


if __name__ == "__main__":
    main()
