"""Turning a benchmark's published files, or a user's own files, into a data set."""

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demogen.datasets_scripts.builder import write_tables
from demogen.datasets_scripts.importing.original import OriginalFiles, is_original
from demogen.datasets_scripts.importing.original_layout import Source, find_sources
from demogen.datasets_scripts.importing.own_data import Layout, OwnFiles, find_split_files
from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.storage import (
    SHARD_ROWS,
    StoredDataset,
    finish_dataset,
    shard_path,
    write_shard,
)
from demogen.datasets_scripts.storage.output_folder import make_once
from modeling_demogen.records import InputError

DEV_SHARE = 0.1
MAX_DEV_EXAMPLES = 2000

_SHARD_BYTES = 1 << 26


def import_dataset(
    path: Path, out: Path, *, layout: Layout | None = None, seed: int = 0, overwrite: bool = False
) -> StoredDataset:
    """Import `path`, unless `out` holds just that already. `seed` picks `dev` when the source has none."""
    path, layout = Path(path), layout or Layout()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    reader: OriginalFiles | OwnFiles
    about: dict[str, Any]
    sources, skipped = find_sources(path) if path.is_dir() or _is_original(path) else ([], [])
    if sources:
        if layout != Layout():
            raise InputError(f"{path}: the column and separator options do not apply to an original file")
        reader, files = OriginalFiles(sources), {_file_name(source): source.path for source in sources}
        about = {"source": f"original {reader.world.title} file"}
    else:
        by_split, others = find_split_files(path)
        reader, skipped = OwnFiles(by_split, layout), [file.name for file in others]
        files = {file.name: file for file in itertools.chain.from_iterable(by_split.values())}
        about = {"source": "own files", **dataclasses.asdict(layout)}
    about |= {"seed": seed, "files": {name: file_digest(file) for name, file in files.items()}}

    def write(folder: Path) -> None:
        splits = write_tables(folder, _as_shards(reader.tables()), "importing")
        if not splits:
            raise InputError(f"{path}: there are no examples in it")
        notes = [f"not read: {', '.join(skipped)}"] if skipped else []
        if isinstance(reader, OwnFiles):
            name, world = path.resolve().name if path.is_dir() else name_and_format(path)[0], None
        else:
            name, world = reader.name, reader.world.name if reader.has_rules else None
        notes += reader.notes()
        if "train" not in splits:
            notes.append("there is no train split, so this data set serves only for evaluation")
        elif "dev" not in splits:
            notes.append(
                f"there is no dev split, so {_split_off_dev(path, folder, seed)} of train became one"
            )
            splits.append("dev")
        finish_dataset(folder, name=name, world=world, about=about, splits=splits)
        for note in notes:
            print(f"note: {note}", file=sys.stderr)

    return make_once(Path(out), about, write, overwrite=overwrite)


def _file_name(source: Source) -> str:
    """ReaSCAN's files all have one name, and their folder says which split they hold."""
    is_told_by_folder = source.reascan_split and not source.member
    return f"{source.folder}/{source.path.name}" if is_told_by_folder else source.path.name


def _is_original(path: Path) -> bool:
    if not path.is_file():
        raise InputError(
            f"{path}: a pipe cannot be imported, as it is read more than once; save it to a file"
        )
    extension = name_and_format(path)[1]
    return extension is None or (extension == ".json" and is_original(path))


def _as_shards(tables: Iterable[tuple[str, pa.Table]]) -> Iterator[tuple[str, pa.Table]]:
    """Gather small tables, so that only Arrow's compact form of a whole shard is ever in memory."""
    for split, group in itertools.groupby(tables, key=lambda pair: pair[0]):
        held: list[pa.Table] = []
        for _, table in group:
            held.append(table)
            if sum(map(len, held)) >= SHARD_ROWS or sum(each.nbytes for each in held) >= _SHARD_BYTES:
                yield split, pa.concat_tables(held)
                held = []
        if held:
            yield split, pa.concat_tables(held)


def _split_off_dev(source: Path, folder: Path, seed: int) -> str:
    """Move a random few of train's rows to dev, and say how many."""
    paths = list(
        itertools.takewhile(Path.exists, (shard_path(folder, "train", index) for index in itertools.count()))
    )
    size = sum(pq.read_metadata(path).num_rows for path in paths)
    if size < 2:
        raise InputError(
            f"{source}: train has one example, too few to split dev off; add more, or a dev file"
        )
    count = min(MAX_DEV_EXAMPLES, max(1, round(size * DEV_SHARE)))
    chosen = np.random.default_rng(seed % 2**64).choice(size, count, replace=False)
    moved, start = [], 0
    for index, path in enumerate(paths):
        table = pq.read_table(path, use_threads=False)
        moves = np.isin(np.arange(start, start + len(table)), chosen)
        moved.append(table.filter(moves))
        write_shard(folder, "train", index, table.filter(~moves))
        start += len(table)
    write_shard(folder, "dev", 0, pa.concat_tables(moved))
    return f"{count:,} example{'s' * (count != 1)}"
