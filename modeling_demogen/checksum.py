"""A checksum inside a safetensors file, which finds damage that the format itself lets pass."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any, BinaryIO

from safetensors import safe_open

from .records import InputError

_CHECKSUM = "demogen_sha256_v1"  # in a safetensors file's metadata


def _header(stream: BinaryIO) -> dict[str, Any]:
    """A safetensors file is a length, a JSON header of that length, and the tensors' bytes."""
    header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    return header | {"__metadata__": header.get("__metadata__") or {}}


def _checksum(header: dict[str, Any], stream: BinaryIO) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def add_checksum(path: Path) -> None:
    """Put a checksum in a new safetensors file, so that it goes wherever the file does.

    The library's own writer would order the metadata at random, and equal weights must give equal files.
    """
    scratch = path.with_name(f"{path.name}.partial")
    try:
        with path.open("rb") as source, scratch.open("wb") as target:
            header, start = _header(source), source.tell()
            header["__metadata__"][_CHECKSUM] = _checksum(header, source)
            text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
            text += b" " * (-len(text) % 8)  # which keeps the tensors aligned
            target.write(len(text).to_bytes(8, "little") + text)
            source.seek(start)
            shutil.copyfileobj(source, target)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def verify_checksum(path: Path) -> None:
    """Refuse a safetensors file that has changed since `add_checksum`. One without a checksum passes."""
    with safe_open(path, "np"), path.open("rb") as stream:  # the library refuses a broken header
        header = _header(stream)
        saved = header["__metadata__"].pop(_CHECKSUM, None)
        if saved is not None and saved != _checksum(header, stream):
            raise InputError(f"damaged: {path.name} does not match the checksum that it was saved with")
