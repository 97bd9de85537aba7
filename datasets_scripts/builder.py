"""Generating a benchmark into a folder."""

import math
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
from tqdm import tqdm

from demogen.datasets_scripts.storage import StoredDataset, finish_dataset, write_shard
from demogen.datasets_scripts.storage.output_folder import make_once
from demogen.datasets_scripts.worlds import World, find_world
from modeling_demogen.records import InputError

MAX_FRACTION = 1000


def build_dataset(
    name: str, out: Path, *, seed: int = 0, fraction: float = 1.0, overwrite: bool = False, k_shot: int = 1
) -> StoredDataset:
    """Generate `fraction` times the benchmark's published size, unless `out` holds just that already.

    `k_shot` examples of gSCAN's Split G move to `train`. The published data has one.
    """
    world = find_world(name)
    check_settings(seed, fraction)
    about = {"source": "generated", "benchmark": world.name, "seed": seed, "fraction": float(fraction)}
    options = _shot_options(world, k_shot)
    about |= options

    def write(folder: Path) -> None:
        tables = world.generate(seed, fraction, None, **options)
        splits = write_tables(folder, tables, f"building {world.name}")
        finish_dataset(folder, name=world.name, world=world.name, about=about, splits=splits)

    return make_once(Path(out), about, write, overwrite=overwrite)


def check_settings(seed: int, fraction: float) -> None:
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    if math.isnan(fraction) or not 0 < fraction <= MAX_FRACTION:
        raise InputError(f"the fraction must be above 0 and at most {MAX_FRACTION}, not {fraction}")


def _shot_options(world: World, k_shot: int) -> dict[str, int]:
    """Nothing for the default, so that data built without the option is recognised as the same."""
    if k_shot == 1:
        return {}
    if not any(rule.shots for rule in world.rules.values()):
        raise InputError(
            f"k-shot sets how much of gSCAN's Split G is in train; {world.name} has no such split"
        )
    if k_shot < 0:
        raise InputError(f"k-shot must not be negative, but is {k_shot}")
    return {"k_shot": k_shot}


def write_tables(folder: Path, tables: Iterable[tuple[str, pa.Table]], activity: str) -> list[str]:
    """Write each table as its split's next shard, and return the splits."""
    shards: Counter[str] = Counter()
    with (
        tqdm(desc=activity, unit=" examples", unit_scale=True, disable=None) as progress,
        ThreadPoolExecutor(1) as writer,  # Arrow writes one table while the next is made
    ):
        written = writer.submit(lambda: None)
        for split, table in tables:
            written.result()
            written = writer.submit(write_shard, folder, split, shards[split], table)
            shards[split] += 1
            progress.update(len(table))
        written.result()
    return list(shards)
