"""Pushing a data set. The Hub may give up on a commit of over 100 files, so many shards are joined."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet as pq
from huggingface_hub import DatasetCard

from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.runtime.files import read_json
from modeling_demogen.hub import CARD
from modeling_demogen.markdown import ANY_SOURCE
from modeling_demogen.pushing import upload
from modeling_demogen.records import InputError

MOST_SHARDS = 64  # and at most one more for each split


def push_dataset(manifest_file: Path, repo_id: str, **options: Any) -> str:
    """The rows and their order stay, and so does the content hash."""
    folder, manifest = manifest_file.parent, read_json(manifest_file)
    if not (folder / CARD).is_file():  # its header is how `datasets` finds the splits
        raise InputError(f"{folder}: damaged: {CARD} is missing or has changed")
    card = (folder / CARD).read_text(encoding="utf-8-sig").replace(ANY_SOURCE, repo_id)
    together = -(-sum(map(len, manifest["files"].values())) // MOST_SHARDS)
    with TemporaryDirectory() as scratch:
        source = folder
        if together > 1:
            source = Path(scratch)
            for split, shards in manifest["files"].items():
                manifest["files"][split] = _joined(folder, list(shards), together, source)
            card = _listing(card, manifest["files"])
        files: dict[str, Path | bytes] = {
            n: source / n for names in manifest["files"].values() for n in names
        }
        files[manifest_file.name] = (json.dumps(manifest, indent=2, ensure_ascii=False) + "\n").encode()
        return upload(repo_id, {"dataset": files | {CARD: card.encode()}}, **options)


def _joined(folder: Path, shards: list[str], together: int, out: Path) -> dict[str, str]:
    """Each new shard takes the name of its first part. Returns the names with their SHA-256."""
    (out / "data").mkdir(exist_ok=True)
    schema = pq.read_schema(folder / shards[0]).remove_metadata()
    for start in range(0, len(shards), together):
        with pq.ParquetWriter(out / shards[start], schema, compression="zstd") as writer:
            for name in shards[start : start + together]:
                with pq.ParquetFile(folder / name) as shard:
                    for group in range(shard.num_row_groups):
                        writer.write_table(shard.read_row_group(group))
    return {name: file_digest(out / name) for name in shards[::together]}


def _listing(card: str, files: dict[str, dict[str, str]]) -> str:
    parsed = DatasetCard(card)
    parsed.data["configs"][0]["data_files"] = [
        {"split": s, "path": list(names)} for s, names in files.items()
    ]
    return str(parsed)
