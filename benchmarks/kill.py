"""Kill a short run at random moments, resume it, and compare every output with an uninterrupted run's.

python benchmarks/kill.py --kills 50 > results/kill.json
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

RUN = [
    *("run", "--preset", "tiny", "--data-fraction", "0.003", "--limit", "8", "--icl.examples", "96"),
    *("--bootstrap.max-output-tokens", "24", "--icl.max-output-tokens", "24"),
    *(
        f"--{stage}.{flag}"
        for stage in ("bootstrap", "generator", "icl")
        for flag in ("steps=24", "checkpoint-every=4")
    ),
]
OUTPUTS = ["data/data/*.parquet", "supports/data/*.parquet", "*/model.safetensors", "predictions/*.jsonl"]
ENDS_OF_STAGES = {
    "data": "data/demogen.json",
    "bootstrap": "bootstrap/finished.json",
    "generator": "generator/finished.json",
    "supports": "supports/demogen.json",
    "icl": "icl/finished.json",
    "bundle": "model",
    "evaluation": "results.json",
}


def run_quietly(out: Path) -> None:
    from demogen import cli
    from demogen.datasets_scripts.strategies import support_sets

    support_sets.QUERIES_IN_SHARD = 32  # so that so short a run has shards to be killed between
    log = os.open(out.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    cli.main([*RUN, "--out", str(out)])


def attempt(out: Path, seconds: float | None, how: signal.Signals = signal.SIGKILL) -> bool:
    """Run until done or for `seconds`, and say whether it was stopped. Forking saves importing each time."""
    process = multiprocessing.get_context("fork").Process(target=run_quietly, args=[out])
    process.start()
    process.join(seconds)
    was_stopped = process.is_alive()
    if was_stopped and process.pid:
        os.kill(process.pid, how)
    process.join()
    if process.exitcode and not was_stopped:
        sys.exit(f"a resumed run failed:\n{out.with_suffix('.log').read_text()}")
    return was_stopped


def digests(out: Path) -> dict[str, str]:
    found = {
        path for pattern in OUTPUTS for path in out.glob(pattern) if "/." not in str(path.relative_to(out))
    }
    results = json.loads((out / "results.json").read_text())
    return {str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest() for path in found} | {
        "results": json.dumps([results["splits"], results["learning_curves"]])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    import demogen.commands.run  # noqa: F401

    rng = random.Random(options.seed)
    stages: Counter[str] = Counter()
    differing: list[str] = []
    runs = 0
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        attempt(Path(scratch, "whole"), None)
        seconds, expected = time.perf_counter() - start, digests(Path(scratch, "whole"))
        while stages.total() < options.kills:
            runs += 1
            out = Path(scratch, f"run-{runs}")
            while True:
                moment = rng.uniform(0, seconds / 2) if stages.total() < options.kills else None
                if not attempt(out, moment, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])):
                    break
                stages[
                    next((name for name, end in ENDS_OF_STAGES.items() if not (out / end).exists()), "exit")
                ] += 1
            found = digests(out)
            differing += [name for name in expected | found if found.get(name) != expected.get(name)]
    report = {
        "kills": stages.total(),
        "killed_during": dict(stages),
        "runs": runs,
        "outputs_compared": len(expected),
    }
    print(
        json.dumps(
            {
                "command": f"python benchmarks/kill.py --kills {options.kills} --seed {options.seed}",
                **report,
                "differing": differing,
            },
            indent=2,
        )
    )
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
