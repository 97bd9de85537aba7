"""Time a `paper-small` update of each model, and the making of its batch, with and without packing.

python benchmarks/batches.py [RUN]  # a finished run of that preset; writes results/batches.json
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from measure import ROOT, record

from demogen.datasets_scripts.runtime.processes import processes
from demogen.datasets_scripts.storage import open_dataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.recipe.plans import settings_so_far
from demogen.train.batches import BatchOrder, BlockBatches, Shuffled, Update
from demogen.train.generator import Balanced
from demogen.train.icl import episode_batches, packed_batches
from demogen.train.optimizer import make_optimizer
from demogen.train.packed import PackedBatch
from demogen.train.settings import EpisodeTraining
from modeling_demogen import DemoGenModel
from modeling_demogen.episodes import collate
from modeling_demogen.seq2seq import Seq2SeqModel

UPDATES, EXAMPLES = 16, 2048


def timed(model: Seq2SeqModel, settings: EpisodeTraining, make: BlockBatches) -> dict[str, float]:
    optimizer, batching, whole = make_optimizer(model.train(), settings), [], []

    def now() -> float:
        if model.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    for place in range(UPDATES):
        start = now()
        batch = make(Update(settings.steps + place, 0, place, np.random.default_rng(place)))
        inputs = batch.inputs() if isinstance(batch, PackedBatch) else collate(batch, model.device)
        batching.append(now() - start)
        model(**inputs, loss_only=True).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        whole.append(now() - start)
    return {
        "batch_ms": round(median(batching) * 1000, 2),
        "update_ms": round(median(whole) * 1000, 1),
        "batch_share": round(median(batching) / median(whole), 4),
    }


def main() -> None:
    run = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "runs" / "paper-small"
    torch.set_num_threads(1)
    bundle, settings = (
        DemoGenModel.from_pretrained(run / "model").to(processes().device),
        settings_so_far(run),
    )
    data, encode = open_dataset(run / "supports"), bundle.processor.encode
    plain, supported = (
        sample_episodes(data, "train", EXAMPLES, 0, encode, more) for more in ([], ["supports"])
    )
    order = BatchOrder([example.target_length for example in plain], settings.bootstrap, 0)
    makers = {
        "bootstrap": (
            lambda update: [plain[i] for i in order[update.place]],
            Shuffled(plain, settings.bootstrap, 0),
        ),
        "generator": [
            Balanced(plain, replace(settings.generator, packed=packed)) for packed in (False, True)
        ],
        "icl": (
            episode_batches(supported, bundle.icl.config, settings.icl, 0, has_drafts=False),
            packed_batches(supported, bundle.icl.config, settings.icl, 0),
        ),
    }
    stages = {
        name: {
            way: timed(getattr(bundle, name), getattr(settings, name), make)
            for way, make in zip(("episodes", "packed"), both, strict=True)
        }
        for name, both in makers.items()
    }
    record("batches", {"device": bundle.device.type, "stages": stages})


if __name__ == "__main__":
    main()
