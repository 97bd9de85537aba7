"""Where each training stage's time goes, beside this machine's matrix-multiply rate.

python benchmarks/training_rate.py  # about a minute, on one core; writes results/training-rate.json

It trains on from checkpoints/gscan. Operations are those of the padded batches and of the optimiser.
"""

import os
import tempfile
import time
from collections import defaultdict
from typing import Any

import torch
from measure import ROOT, record
from torch.optim.optimizer import register_optimizer_step_post_hook

from demogen import cli

STAGES = ("bootstrap", "generator", "icl")
WARM_UP, TIMED, PROFILED = 10, 80, 20  # updates
PRODUCTS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm"}
SIDE = 1024


def matrix_rate() -> float:
    """Operations a second, in float32."""
    matrix, times = torch.randn(SIDE, SIDE), []
    for _ in range(20):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * SIDE**3 / min(times)


def describe(times: list[float], profile: Any, peak: float) -> dict[str, float]:
    seconds = (times[WARM_UP + TIMED - 1] - times[WARM_UP - 1]) / TIMED
    calls = [event for event in profile.key_averages() if event.key.startswith("aten::")]
    products = [event for event in calls if event.key in PRODUCTS]
    operations = sum(event.flops for event in products) / PROFILED
    in_products = sum(event.self_cpu_time_total for event in products) / 1e6 / PROFILED
    return {
        "update_ms": round(1000 * seconds, 1),
        "share_of_rate": round(operations / seconds / peak, 3),
        "share_of_time_in_products": round(in_products / seconds, 3),
        "share_of_rate_in_products": round(operations / in_products / peak, 3),
        "calls_in_update": round(sum(event.count for event in calls) / PROFILED),
    }


def main() -> None:
    torch.set_num_threads(1)
    os.environ["DEMOGEN_CORES"] = "1"
    times, profiles, steps = defaultdict(list), {}, WARM_UP + TIMED + PROFILED

    def after_update(optimizer: Any, *_: object) -> None:
        times[optimizer].append(time.perf_counter())
        if len(times[optimizer]) == WARM_UP + TIMED:
            profiles[optimizer] = torch.profiler.profile(with_flops=True)
            profiles[optimizer].start()
        elif len(times[optimizer]) == steps:
            profiles[optimizer].stop()

    register_optimizer_step_post_hook(after_update)
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--{stage}.{one}" for stage in STAGES for one in (f"steps={steps}", "learning-rate=0.0005")]
        flags += ["--bootstrap.trial-share=0", "--data-fraction=0.03", "--icl.examples=256"]
        cli.main(["train", "icl", "--init-from", str(ROOT / "checkpoints" / "gscan"), *flags, "--out", out])
    peak = matrix_rate()
    stages = {
        name: describe(times[one], profiles[one], peak) for name, one in zip(STAGES, times, strict=True)
    }
    record("training-rate", {"matrix_multiply_gflops": round(peak / 1e9, 1), "stages": stages})


if __name__ == "__main__":
    main()
