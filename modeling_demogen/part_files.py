"""A part's folder in a bundle: `parts/NAME`. The config lists its files, so the Hub's can be fetched."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from .hub import SavedFiles
from .records import InputError, located
from .registry import find_part


def part_folder(name: str) -> str:
    return "parts/" + re.sub(r"[^\w-]", "-", name)


def save_part(name: str, part: Any, bundle_folder: Path) -> dict[str, Path]:
    """The files that it wrote, by their paths in its folder."""
    folder = bundle_folder / part_folder(name)
    folder.mkdir(parents=True)
    part.save(folder)
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def load_part(name: str, files: SavedFiles, listed: Sequence[str]) -> tuple[Any, list[Path]]:
    """The part, and its files."""
    part = find_part(name, foreign=files.require("config.json").parent)()
    with located(f"the part {name}"):
        if outside := [one for one in map(PurePosixPath, listed) if one.is_absolute() or ".." in one.parts]:
            raise InputError(f"{outside[0]} is outside its folder")
        paths = [files.require(f"{part_folder(name)}/{one}") for one in listed]
        if paths:
            part.load(paths[0].parents[listed[0].count("/")])
    return part, paths


def digest_of(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
