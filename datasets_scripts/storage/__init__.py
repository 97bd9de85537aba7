"""Data sets on disk and on the Hub: writing, opening and sampling them."""

from demogen.datasets_scripts.storage.dataset import (
    FORMAT_VERSION,
    MANIFEST,
    SHARD_ROWS,
    StoredDataset,
    finish_dataset,
    locate,
    open_dataset,
    read_manifest,
    shard_path,
    write_shard,
)

__all__ = [
    "FORMAT_VERSION",
    "MANIFEST",
    "SHARD_ROWS",
    "StoredDataset",
    "finish_dataset",
    "locate",
    "open_dataset",
    "read_manifest",
    "shard_path",
    "write_shard",
]
