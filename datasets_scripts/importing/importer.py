"""Turning a benchmark's published files, or a user's own files, into a data set."""

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.builder import write_tables
from demogen.datasets_scripts.importing.dev_split import split_off_dev
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.importing.original import OriginalFiles, is_original
from demogen.datasets_scripts.importing.original_layout import Source, find_sources
from demogen.datasets_scripts.importing.own_data import OwnFiles
from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.importing.split_files import find_split_files
from demogen.datasets_scripts.importing.streams import first_bytes
from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.storage import (
    SHARD_ROWS,
    StoredDataset,
    finish_dataset,
)
from demogen.datasets_scripts.storage.output_folder import make_once
from modeling_demogen.records import InputError, located

_SHARD_BYTES = 1 << 26


def import_dataset(
    path: Path | Sequence[Path],
    out: Path,
    *,
    layout: Layout | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> StoredDataset:
    """Import a folder or files, unless `out` holds just that already. `seed` picks a missing `dev`."""
    paths = [Path(path)] if isinstance(path, str | Path) else list(map(Path, path))
    if not paths:
        raise InputError("name a folder or the files to import")
    path, layout = paths[0], layout or Layout()
    for each in paths:
        if not each.exists():
            raise InputError(f"{each}: no such file or folder")
        if len(paths) > 1 and (each.is_dir() or _is_original(each)):
            raise InputError(f"{each}: a folder or a benchmark's file must be imported alone")
    reader: OriginalFiles | OwnFiles
    about: dict[str, Any]
    sources, skipped = find_sources(path) if path.is_dir() or _is_original(path) else ([], [])
    if sources:
        if layout != Layout():
            raise InputError(f"{path}: the column and separator options do not apply to an original file")
        reader, files = OriginalFiles(sources), {_file_name(source): source.path for source in sources}
        about = {"source": f"original {reader.world.title} file"}
    else:
        by_split, others = find_split_files(paths)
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
            with located(str(path)):
                moved = split_off_dev(folder, seed)
            splits += ["dev"] * bool(moved)
            notes.append(
                f"there is no dev split, so {moved:,} example{'s' * (moved != 1)} of train became one"
                if moved
                else "there is no dev split, and train can spare no example: each is its only one with some "
                "word, action or value, or is repeated many times; add a dev file before training"
            )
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
    if extension == ".txt":
        return first_bytes(path).startswith(b"{")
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
