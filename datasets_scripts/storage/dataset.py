"""A data set on disk: parquet shards, a card that `datasets` reads, and a manifest that marks it finished."""

import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demogen.datasets_scripts.runtime.digests import file_digest, rows_digest
from demogen.datasets_scripts.runtime.files import atomic, read_json, write_json
from demogen.datasets_scripts.storage.card import CARD, card_text
from demogen.datasets_scripts.storage.hub import local_folder
from demogen.datasets_scripts.storage.publishing import push_dataset
from demogen.datasets_scripts.worlds import origin
from modeling_demogen.answers import divide
from modeling_demogen.records import InputError, Record, located

FORMAT_VERSION = 2  # in which `actions` may be text, and instructions keep their spelling
MANIFEST = "demogen.json"
SHARD_ROWS = 32_768
FOUND = "found"  # the part of `about` that was learned from the rows, and was not asked for

_GROUP_ROWS = 4096  # a parquet row group, which is the unit of reading
_ROWS_DIGEST = b"demogen.rows_digest"
_SPLIT = re.compile(r"(?!all$)\w+")  # `datasets` keeps the name "all" for itself
_SHARD = re.compile(r"data/\w+-[0-9]+\.parquet")


@dataclass(frozen=True)
class StoredDataset:
    """A finished data set. `files` maps each split to its shards' relative paths and their SHA-256."""

    folder: Path
    name: str
    world: str | None
    content_hash: str
    about: dict[str, Any]
    sizes: dict[str, int]
    files: dict[str, dict[str, str]] = field(repr=False)

    @cached_property
    def schema(self) -> pa.Schema:
        """Of the rows as they are handed out, with `actions` a list even where the shards have text."""
        stored = pq.read_schema(self._shards(next(iter(self.sizes)))[0]).remove_metadata()
        return self._with_divided_answers(stored.empty_table()).schema

    @cached_property
    def separator(self) -> str:
        """What joins a row's `actions` into the answer as the user would write it."""
        if found := self._found_separator:
            return found
        if "actions" in self.schema.names:
            for table in self.tables(
                "train" if "train" in self.sizes else next(iter(self.sizes)), ["actions"]
            ):
                if any(" " in action for action in pc.list_flatten(table["actions"]).unique().to_pylist()):
                    return ", "
        return " "

    @property
    def _found_separator(self) -> str | None:
        return {**origin(self.about).get(FOUND, {}), **self.about.get(FOUND, {})}.get("separator")

    def tables(self, split: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The split in file order, a few thousand rows at a time."""
        return self._read(split, None, columns)

    def rows(
        self, split: str, limit: int | None = None, seed: int = 0, columns: Sequence[str] | None = None
    ) -> Iterator[Record]:
        """Every row, or the rows of `sample(split, limit, seed)`, in file order."""
        return self.numbered_rows(split, None if limit is None else self.sample(split, limit, seed), columns)

    def numbered_rows(
        self, split: str, numbers: np.ndarray | None, columns: Sequence[str] | None = None
    ) -> Iterator[Record]:
        """The rows with these sorted numbers, or all."""
        for table in self._read(split, numbers, columns):
            yield from table.to_pylist()

    def sample(self, split: str, limit: int | None, seed: int = 0) -> np.ndarray:
        """Sorted row numbers of a uniform sample. A smaller limit gives a subset of a larger one's."""
        size = self._size(split)
        if limit is not None and limit < 0:
            raise InputError(f"the limit must not be negative, but is {limit}")
        if limit is None or limit >= size:
            return np.arange(size)
        # Each row draws a number and the lowest win, a block at a time so that memory follows the limit.
        random = np.random.default_rng([seed % 2**64, zlib.crc32(split.encode())])
        chosen, draws = np.empty(0, np.int64), np.empty(0)
        for start in range(0, size, block := max(limit, SHARD_ROWS)):
            numbers = np.arange(start, min(start + block, size))
            chosen, draws = np.append(chosen, numbers), np.append(draws, random.random(len(numbers)))
            lowest = np.argsort(draws, kind="stable")[:limit]
            chosen, draws = chosen[lowest], draws[lowest]
        return np.sort(chosen)

    def take(
        self, split: str, row_numbers: Sequence[int] | np.ndarray, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """The given rows, in the given order."""
        wanted, order = np.unique(np.asarray(row_numbers, np.int64), return_inverse=True)
        if len(wanted) and not 0 <= wanted[0] <= wanted[-1] < self._size(split):
            raise IndexError(f"{split} has {self._size(split)} rows; asked for {wanted[0]} to {wanted[-1]}")
        tables = list(self._read(split, wanted, columns))
        if not tables:
            return self.schema.empty_table().select(self.schema.names if columns is None else columns)
        return pa.concat_tables(tables).take(order)

    def changed_files(self) -> list[str]:
        """The shards that are missing, or are not what the manifest recorded."""
        return [
            name
            for shards in self.files.values()
            for name, digest in shards.items()
            if not (self.folder / name).is_file() or file_digest(self.folder / name) != digest
        ]

    def miscounted_splits(self) -> list[str]:
        """The splits whose shards have more or fewer rows than the manifest says."""
        return [
            split
            for split, size in self.sizes.items()
            if sum(pq.read_metadata(path).num_rows for path in self._shards(split)) != size
        ]

    def verify(self, source: str | Path | None = None) -> None:
        """Refuse files that are not what the manifest recorded. Errors call the data set `source`."""
        try:
            faults = [f"{name} is missing or has changed" for name in self.changed_files()] or [
                f"{split} does not have the {self.sizes[split]:,} examples that {MANIFEST} says"
                for split in self.miscounted_splits()
            ]
        except pa.ArrowException as error:
            faults = [str(error)]
        if faults:
            raise InputError(f"{source or self.folder}: damaged: {faults[0]}; make the data set again")

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Publish in one commit, and return its URL. `options` are as for a model: `private` and so on."""
        self.verify()
        return push_dataset(self.folder / MANIFEST, repo_id, **options)

    def _size(self, split: str) -> int:
        if split not in self.sizes:
            raise InputError(f"{self.folder}: no split {split!r}; it has {', '.join(self.sizes)}")
        return self.sizes[split]

    def _shards(self, split: str) -> list[Path]:
        self._size(split)
        return [self.folder / name for name in self.files[split]]

    def _read(
        self, split: str, wanted: np.ndarray | None, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        # Parquet readers leave out a column that they do not have, without a word.
        if missing := [name for name in columns or () if name not in self.schema.names]:
            raise InputError(
                f"{self.folder}: no column {missing[0]!r}; it has {', '.join(self.schema.names)}"
            )
        end = 0
        for path in self._shards(split):
            with pq.ParquetFile(path) as shard:
                for group in range(shard.num_row_groups):
                    start, end = end, end + shard.metadata.row_group(group).num_rows
                    here = None if wanted is None else wanted[slice(*np.searchsorted(wanted, [start, end]))]
                    if here is None or len(here):
                        table = shard.read_row_group(group, columns, use_threads=False)
                        table = table.replace_schema_metadata()
                        if "image" in table.column_names and _names_pictures(table["image"]):
                            raise InputError(f"{path}: a data set must hold its pictures, not their paths")
                        yield self._with_divided_answers(table if here is None else table.take(here - start))

    def _with_divided_answers(self, table: pa.Table) -> pa.Table:
        if (index := table.schema.get_field_index("actions")) < 0 or table["actions"].type != pa.string():
            return table
        separator = self._found_separator or " "
        lists = [None if text is None else divide(text, separator) for text in table["actions"].to_pylist()]
        return table.set_column(index, "actions", pa.array(lists, pa.list_(pa.field("element", pa.string()))))


def _names_pictures(images: pa.ChunkedArray) -> bool:
    """Whether some row would have a picture opened from wherever on this machine it says."""
    if not pa.types.is_struct(images.type) or images.type.get_field_index("bytes") < 0:
        return images.null_count < len(images)
    sizes = pc.binary_length(pc.struct_field(images.drop_null(), "bytes").cast(pa.large_binary()))
    return 0 in sizes.fill_null(0).to_numpy()


def open_dataset(source: str | Path) -> StoredDataset:
    """Open a folder that DemoGen wrote, or a copy of one on the Hub, and verify its files."""
    dataset = read_manifest(locate(source), source)
    dataset.verify(source)
    return dataset


def locate(source: str | Path) -> Path:
    """The local folder of a path or a Hub id."""
    return local_folder(source, "dataset", [MANIFEST, CARD, "data/*.parquet"])


def read_manifest(folder: Path, source: str | Path | None = None) -> StoredDataset:
    """What the manifest says of `folder`, without looking at the shards. `source` is what the user typed."""
    if not (folder / MANIFEST).is_file():
        if any(folder.glob("data/*-00000.parquet")) or any(folder.glob(".*partial")):
            raise InputError(f"{folder}: this data set is unfinished; repeat the command that was making it")
        raise InputError(
            f"{source or folder}: not a DemoGen data set (no {MANIFEST}); "
            f"to make one from your files, run `demogen data import {source or folder} --out DIR`"
        )
    manifest = read_json(folder / MANIFEST)
    try:
        if (version := manifest.pop("format_version")) > FORMAT_VERSION:
            raise InputError(
                f"{folder}: format {version} is newer than this DemoGen reads ({FORMAT_VERSION}); upgrade it"
            )
        dataset = StoredDataset(folder, **manifest)
        with located(str(folder / MANIFEST)):
            for split in dataset.sizes:
                _check_split_name(split)  # it becomes part of the names of predictions and supports
        sound = _is_sound(dataset)
    except (AttributeError, KeyError, TypeError):
        sound = False
    if not sound:
        raise InputError(f"{folder}: damaged: {MANIFEST} is not a manifest; make the data set again")
    return dataset


def _is_sound(dataset: StoredDataset) -> bool:
    # Every listed shard may be read, uploaded, or deleted by `--overwrite`.
    shards = [name for names in dataset.files.values() for name in names]
    return (
        bool(dataset.sizes)
        and dataset.files.keys() == dataset.sizes.keys()
        and all(type(size) is int and size > 0 for size in dataset.sizes.values())
        and all(isinstance(names, dict) and names for names in dataset.files.values())
        and all(map(_SHARD.fullmatch, shards))
        and len(set(shards)) == len(shards)
        and all(isinstance(text, str) for text in (dataset.name, dataset.world or "", dataset.content_hash))
        and isinstance(dataset.about.get(FOUND, {}), dict)
        and isinstance(dataset._found_separator or "", str)
    )


def _check_split_name(split: str) -> None:
    if not _SPLIT.fullmatch(split):
        raise InputError(f"{split!r} cannot name a split: use letters, digits and _, and not 'all'")


def shard_path(folder: Path, split: str, index: int) -> Path:
    _check_split_name(split)
    return folder / "data" / f"{split}-{index:05d}.parquet"


def is_whole_shard(path: Path) -> bool:
    """Whether a shard that no manifest vouches for yet still has the rows that were written to it."""
    try:
        with pq.ParquetFile(path) as shard:
            table = shard.read(use_threads=False)
            table.validate(full=True)
            return rows_digest(table).encode() == (shard.metadata.metadata or {}).get(_ROWS_DIGEST)
    except (OSError, ValueError, pa.ArrowException):
        return False


def write_shard(folder: Path, split: str, index: int, table: pa.Table) -> None:
    """Write one shard, whole or not at all. A split's shards count from 0; any process may write any."""
    table = table.replace_schema_metadata()
    with (
        atomic(shard_path(folder, split, index)) as scratch,
        pq.ParquetWriter(scratch, table.schema, compression="zstd") as writer,
    ):
        writer.write_table(table, row_group_size=_GROUP_ROWS)
        writer.add_key_value_metadata({_ROWS_DIGEST: rows_digest(table)})


def finish_dataset(
    folder: Path, *, name: str, world: str | None, about: dict[str, Any], splits: list[str]
) -> StoredDataset:
    """Turn the shards in `folder` into a data set: one schema, the card, and last the manifest."""
    shards = {split: _filled_shards(folder, split) for split in sorted(splits, key=_split_order)}
    schemas = [pq.read_schema(path).remove_metadata() for paths in shards.values() for path in paths.values()]
    # A shard whose lists are all empty cannot tell their type, so it takes that of the others.
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    content, sizes, files = hashlib.sha256(), dict.fromkeys(shards, 0), {}
    for split, paths in shards.items():
        for index, path in paths.items():
            if not pq.read_schema(path).equals(schema):
                write_shard(folder, split, index, pq.read_table(path).cast(schema))
            metadata = pq.read_metadata(path)
            sizes[split] += metadata.num_rows
            content.update(split.encode() + metadata.metadata[_ROWS_DIGEST])
        files[split] = {path.relative_to(folder).as_posix(): file_digest(path) for path in paths.values()}

    manifest: dict[str, Any] = {
        "name": name,
        "world": world,
        "content_hash": content.hexdigest(),
        "about": about,
        "sizes": sizes,
        "files": files,
    }
    with atomic(folder / CARD) as scratch:
        scratch.write_text(card_text(**manifest, schema=schema), encoding="utf-8")
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})
    return read_manifest(folder)


def _split_order(split: str) -> tuple[bool, bool, str]:
    return split != "train", split != "dev", split


def _filled_shards(folder: Path, split: str) -> dict[int, Path]:
    count = len(list(shard_path(folder, split, 0).parent.glob(f"{split}-[0-9]*.parquet")))
    paths = {index: shard_path(folder, split, index) for index in range(count)}
    if missing := [path.name for path in paths.values() if not path.exists()]:
        raise InputError(f"{folder}: cannot finish without the shard {missing[0]}")
    # `datasets` opens neither a shard nor a split without rows.
    filled = {index: path for index, path in paths.items() if pq.read_metadata(path).num_rows}
    if not filled:
        raise InputError(f"{folder}: the split {split} has no examples")
    return filled
