"""Finding the original generators' files in the folders and zips in which they are published."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.importing.streams import ORIGINAL_NAME, zip_members
from modeling_demogen.records import InputError

REASCAN_NAME = "data-compositional-splits.txt"
REASCAN_FOLDER = "ReaSCAN-compositional"
PARAPHRASED_NAME = "dataset-paraphrased.txt"

_NAMES = (ORIGINAL_NAME, REASCAN_NAME, PARAPHRASED_NAME)  # a folder with several means the first
_DEPTH = 2  # unpacking a zip may add a folder above those that it holds
_TEST_FOLDER = re.compile(rf"{REASCAN_FOLDER}-([abc][0-9])", re.IGNORECASE)
_PATTERN_FOLDER = re.compile(rf"{REASCAN_FOLDER}-p[0-9].*", re.IGNORECASE)


class Source(NamedTuple):
    """A file, or a member of a zip."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}: {self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return PurePosixPath(self.member or self.path.name).name.removesuffix(".gz")

    @property
    def folder(self) -> str:
        if self.member:
            return PurePosixPath(self.member).parent.name or self.path.stem
        return self.path.absolute().parent.name

    @property
    def reascan_split(self) -> str | None:
        """ReaSCAN calls every test set `test`, and only the folder's name tells them apart."""
        match = _TEST_FOLDER.fullmatch(self.folder)
        return f"test_{match[1].lower()}" if match else None


def find_sources(path: Path) -> tuple[list[Source], list[str]]:
    """The published files in a folder or zip, or else the file `path` itself; and the folders left out."""
    if path.is_dir():
        found = _in_folder(path)
    elif path.suffix.lower() == ".zip":
        found = _first_named([Source(path, member) for member in zip_members(path)]) or [Source(path)]
    else:
        found = [Source(path)]
    by_pattern = [source for source in found if _PATTERN_FOLDER.fullmatch(source.folder)]
    wanted = [source for source in found if source not in by_pattern]
    if by_pattern and not wanted:
        raise InputError(
            f"{path}: {by_pattern[0].folder} has commands of one pattern only, and withholds nothing for the "
            f"compositional splits; import the folder that holds {REASCAN_FOLDER} "
            f"and {REASCAN_FOLDER}-a1 to -c2"
        )
    if len(wanted) < 2:
        return wanted, [source.folder for source in by_pattern]
    main = [source for source in wanted if source.folder.lower() == REASCAN_FOLDER.lower()]
    chosen = main + [source for source in wanted if source.reascan_split]
    if not chosen or len({source.folder.lower() for source in chosen}) < len(chosen):
        names = ", ".join(source.member or str(source.path.relative_to(path)) for source in wanted[:5])
        raise InputError(
            f"{path}: there are several data sets here ({names}); unpack or name the one you want"
        )
    return chosen, [source.folder for source in found if source not in chosen]


def _in_folder(folder: Path) -> list[Source]:
    # Someone's own files may well have the originals from which they were made somewhere below them.
    is_own = any(
        name_and_format(file)[1] not in (None, ".txt")
        for file in [*folder.glob("train*"), *folder.glob("data/train*")]
    )
    for depth in range(1 if is_own else _DEPTH + 1):
        files = sorted(folder.glob("*/" * depth + "data*.txt*"))
        if found := _first_named([Source(file) for file in files if file.is_file()]):
            return found
    return []


def _first_named(sources: list[Source]) -> list[Source]:
    return next((found for name in _NAMES if (found := [each for each in sources if each.name == name])), [])
