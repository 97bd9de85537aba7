"""The speed of checkpoints/gscan and of in-context training, beside this machine's matrix-multiply rate.

python benchmarks/speed.py  # about a minute, on one thread; writes results/speed.json

`experiments.py headline` times the stages of a whole run.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from measure import ROOT, record
from torch.utils.flop_counter import FlopCounterMode

from demogen.datasets_scripts.builder import build_dataset
from demogen.recipe.presets import cpu
from demogen.train.batches import BatchOrder
from demogen.train.icl import TARGET_TOKEN_COST
from demogen.train.loop import Stage, train
from demogen.train.settings import Runtime
from modeling_demogen import DemoGenModel, InContextModel
from modeling_demogen.candidates import closed
from modeling_demogen.episodes import END, Episode, collate
from modeling_demogen.supports import generate_supports

QUERIES, UNCACHED_QUERIES, SINGLE_QUERIES, STEPS = 512, 32, 50, 48
SIDE = 1024


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def matrix_rate() -> float:
    """Operations a second, in float32."""
    matrix = torch.randn(SIDE, SIDE)
    return 2 * SIDE**3 / min(seconds(lambda: matrix @ matrix) for _ in range(20))


def uncached_supports(bundle: DemoGenModel, queries: Sequence[Episode]) -> None:
    """As many samples, each decoded in full by `generate` with no cache, and every distinct one solved."""
    settings, random, candidates = bundle.support_settings, np.random.default_rng(0), []
    for query in queries:
        is_spared = np.isin(query.words, bundle.bootstrap.config.referring_words)
        kept = (random.random((settings.samples, len(query.words))) >= settings.deletion_rate) | is_spared
        corrupted = collate([Episode(closed(query.words[mask]), query.entities) for mask in kept])
        drawn = bundle.generator.generate(
            **corrupted, do_sample=True, temperature=settings.temperature, use_cache=False
        )
        distinct = {tuple(row[1 : row.index(END)]) for row in drawn.tolist() if END in row[2:]}
        candidates += [Episode(np.array(words), query.entities) for words in distinct]
    limit = bundle.bootstrap.config.max_output_tokens // 3
    bundle.bootstrap.generate(**collate(candidates), use_cache=False, max_new_tokens=limit)


def icl_rate(bundle: DemoGenModel, episodes: Sequence[Episode], folder: Path) -> float:
    """Useful operations a second. They are counted on one episode at a time, which has no padding."""
    settings, model = replace(cpu().icl, steps=STEPS), InContextModel(bundle.icl.config)
    order = BatchOrder(
        [e.support_length + TARGET_TOKEN_COST * e.target_length for e in episodes], settings, 0
    )
    with FlopCounterMode(display=False) as counter:
        for episode in episodes[::8]:
            model.train()(**collate([episode]), loss_only=True).loss.backward()
    operations = counter.get_total_flops() / len(episodes[::8]) * settings.batch_size * STEPS
    stage = Stage("icl", folder, 0, Runtime())
    return operations / seconds(
        lambda: train(
            model, lambda step, _: [episodes[i] for i in order[step]], episodes[:1], settings, stage
        )
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    bundle = DemoGenModel.from_pretrained(ROOT / "checkpoints" / "gscan")
    with tempfile.TemporaryDirectory() as folder:
        data = build_dataset("gscan", Path(folder, "data"), seed=0, fraction=0.05)
        rows = list(data.rows("test_a", QUERIES))
        answers = bundle.predict(rows)  # which also warms the models up
        queries = [bundle.processor.encode_query(row) for row in rows]
        parts = bundle.generator, bundle.bootstrap, bundle.processor
        cached = seconds(lambda: generate_supports(*parts, queries, bundle.support_settings, 0)) / len(rows)
        uncached = seconds(lambda: uncached_supports(bundle, queries[:UNCACHED_QUERIES])) / UNCACHED_QUERIES
        single = [1000 * seconds(lambda row=row: bundle.predict(row)) for row in rows[:SINGLE_QUERIES]]
        episodes = [bundle.processor.encode(answer | row) for row, answer in zip(rows, answers, strict=True)]
        peak, training = matrix_rate(), icl_rate(bundle, episodes, Path(folder))
    figures = {
        "threads": 1,
        "matrix_multiply_gflops": round(peak / 1e9, 1),
        "icl_training_gflops": round(training / 1e9, 1),
        "icl_share": round(training / peak, 3),
        "supports_ms": round(1000 * cached, 1),
        "uncached_supports_ms": round(1000 * uncached, 1),
        "speed_up": round(uncached / cached, 1),
        "one_query_ms": {"median": round(median(single)), "longest": round(max(single))},
    }
    record("speed", figures)


if __name__ == "__main__":
    main()
