"""Turning a benchmark's published files, or a user's own files, into a data set."""

import dataclasses
import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.builder import write_tables
from demogen.datasets_scripts.importing.dev_split import split_off_dev
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.importing.original import FoundParaphrase, OriginalFiles
from demogen.datasets_scripts.importing.original_layout import (
    Source,
    find_sources,
    is_original,
    where_published,
)
from demogen.datasets_scripts.importing.own_data import OwnFiles
from demogen.datasets_scripts.importing.published_folders import download
from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.importing.split_files import Splits, find_split_files
from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.storage import SHARD_ROWS, StoredDataset, finish_dataset
from demogen.datasets_scripts.storage.dataset import FOUND
from demogen.datasets_scripts.storage.output_folder import make_once
from demogen.datasets_scripts.storage.repeats import contradictions
from modeling_demogen.records import InputError, located

_SHARD_BYTES = 1 << 26


def import_dataset(
    path: Path | Sequence[Path],
    out: Path,
    *,
    layout: Layout | None = None,
    seed: int = 0,
    overwrite: bool = False,
    subset: str | None = None,
    merge_numerals: bool = False,
) -> StoredDataset:
    """Import a folder, files or a Hub id, unless `out` holds just that already.

    `seed` picks `dev` where there is none. `subset` is one of the configs of the data set's card.
    """
    paths = [Path(path)] if isinstance(path, str | Path) else list(map(Path, path))
    if not paths:
        raise InputError("name a folder or the files to import")
    given, layout = paths[0], layout or Layout()
    if len(paths) == 1 and not given.exists() and _may_be_hub_id(given):
        paths = [download(given.as_posix(), subset)]
    _check_paths(paths, subset)
    reader: OriginalFiles | OwnFiles
    about: dict[str, Any]
    is_published = subset is None and (paths[0].is_dir() or is_original(paths[0]))
    sources, skipped = find_sources(paths[0]) if is_published else ([], [])
    if sources:
        if layout != Layout() or merge_numerals:
            raise InputError(f"{given}: the column and separator options do not apply to an original file")
        reader, files = OriginalFiles(sources), {_file_name(source): source.path for source in sources}
        about = {"source": f"original {reader.world.title} file"}
    else:
        by_split, others = find_split_files(paths, layout, subset)
        reader, skipped = OwnFiles(by_split, layout, merge_numerals), [file.name for file in others]
        files = _by_name(by_split)
        about = {"source": "own files", **dataclasses.asdict(layout)}
        about |= {"merge_numerals": True} if merge_numerals else {}
    about |= {"seed": seed, "files": {name: file_digest(file) for name, file in files.items()}}

    def write(folder: Path) -> None:
        nonlocal reader
        try:
            splits = write_tables(folder, _as_shards(reader.tables()), "importing")
        except FoundParaphrase:
            shutil.rmtree(folder, ignore_errors=True)
            reader = OriginalFiles(sources, is_paraphrased=True)
            splits = write_tables(folder, _as_shards(reader.tables()), "importing")
        if not splits:
            raise InputError(f"{given}: there are no examples in it")
        notes, found = [f"not read: {', '.join(skipped)}"] if skipped else [], {}
        if isinstance(reader, OwnFiles):
            name, world = name_and_format(given)[0] if given.is_file() else given.resolve().name, None
            learned: dict[str, Any] = {"codes": sorted(reader.codes), "separator": reader.answers.separator}
            found = {FOUND: {name: value for name, value in learned.items() if value}}
        else:
            name, world = reader.name, reader.world.name if reader.has_rules else None
        notes += reader.notes()
        if "train" not in splits:
            notes.append("there is no train split, so this data set serves only for evaluation")
        elif "dev" not in splits:
            with located(str(given)):
                moved = split_off_dev(folder, seed)
            splits += ["dev"] * bool(moved)
            found = {FOUND: found.get(FOUND, {}) | {"dev_from_train": moved}}
            notes.append(
                f"there is no dev split, so {moved:,} example{'s' * (moved != 1)} of train became one"
                if moved
                else "there is no dev split, and train can spare no example: each is its only one with some "
                "word, action or value, or is repeated many times; add a dev file before training"
            )
        data = finish_dataset(folder, name=name, world=world, about=about | found, splits=splits)
        notes += filter(None, [contradictions(data)])
        for note in notes:
            print(f"note: {note}", file=sys.stderr)

    return make_once(Path(out), about, write, overwrite=overwrite)


def _file_name(source: Source) -> str:
    """ReaSCAN's files all have one name, and their folder says which split they hold."""
    is_told_by_folder = source.reascan_split and not source.member
    return f"{source.folder}/{source.path.name}" if is_told_by_folder else source.path.name


def _by_name(by_split: Splits) -> dict[str, Path]:
    """Files by their paths from the folder that holds them all."""
    files = [file.absolute() for parts in by_split.values() for part in parts for file in part.paths]
    root = os.path.commonpath([file.parent for file in files])
    return {os.path.relpath(file, root): file for file in files}


def _may_be_hub_id(path: Path) -> bool:
    """A mistyped file's name must not wait on the network."""
    is_file = name_and_format(path)[1] or path.suffix.lower() in (".zip", ".gz")
    return len(path.parts) == 2 and not is_file and not path.parent.is_dir()


def _check_paths(paths: list[Path], subset: str | None) -> None:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder{where_published(path)}")
        if not path.is_dir() and not path.is_file():
            raise InputError(
                f"{path}: a pipe cannot be imported, as it is read more than once; save it to a file"
            )
        if len(paths) > 1 and (path.is_dir() or is_original(path)):
            raise InputError(f"{path}: a folder or a benchmark's file must be imported alone")
        if subset is not None and not path.is_dir():
            raise InputError(f"{path}: --subset is for a folder or a Hub id, whose card lists the subsets")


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
