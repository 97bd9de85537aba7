"""gSCAN with more held out: another pair of a verb and an adverb, or the long answers."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from demogen.datasets_scripts.storage import MANIFEST, finish_dataset, open_dataset, write_shard

LONGEST_IN_TRAIN = 15  # actions, as in gSCAN's own length split


def hold_out(source: Path, verb: str, adverb: str, out: Path) -> Path:
    def has_pair(table: pa.Table) -> pa.Array:
        return pc.match_substring_regex(table["instruction"], f"^{verb} .* {adverb}$")

    return _without(source, has_pair, f"{verb} ... {adverb}", "test_pair", out)


def hold_out_long(source: Path, out: Path) -> Path:
    def is_long(table: pa.Table) -> pa.Array:
        return pc.greater(pc.list_value_length(table["actions"]), LONGEST_IN_TRAIN)

    return _without(source, is_long, f"over {LONGEST_IN_TRAIN} actions", "test_long", out)


def only_splits(source: Path, tests: Sequence[str], out: Path) -> Path:
    """The same benchmark with fewer test splits, which are quicker to score."""
    if not (out / MANIFEST).exists():
        data, splits = open_dataset(source), ["train", "dev", *tests]
        for split in splits:
            for index, table in enumerate(data.tables(split)):
                write_shard(out, split, index, table)
        finish_dataset(out, name=data.name, world=data.world, about=data.about, splits=splits)
    return out


def _without(source: Path, is_held: Callable[[pa.Table], pa.Array], what: str, test: str, out: Path) -> Path:
    """The held examples leave `train` and `dev`. Those in `test_a` become the split `test`."""
    if not (out / MANIFEST).exists():
        data = open_dataset(source)
        for split in ("train", "dev"):
            for index, table in enumerate(data.tables(split)):
                write_shard(out, split, index, table.filter(pc.invert(is_held(table))))
        tests = pa.concat_tables(data.tables("test_a"))
        write_shard(out, test, 0, tests.filter(is_held(tests)))
        about = {"from": data.content_hash, "without": what}
        finish_dataset(out, name="held-out", world=None, about=about, splits=["train", "dev", test])
    return out
