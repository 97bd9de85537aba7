"""Finding the original generators' files in the folders and zips in which they are published."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.importing.split_files import split_word
from demogen.datasets_scripts.importing.streams import first_bytes, zip_members
from modeling_demogen.records import InputError

ORIGINAL_NAME = "dataset.txt"
REASCAN_NAME = "data-compositional-splits.txt"
REASCAN_FOLDER = "ReaSCAN-compositional"
PARAPHRASED_NAME = "dataset-paraphrased.txt"
PUBLISHED = (
    "gSCAN's files are data/compositional_splits.zip and data/target_length_split.zip in "
    "https://github.com/LauraRuis/groundedSCAN, and docs/data.md says where the other benchmarks' are. "
    "`demogen data build` needs no download"
)

_NAMES = (ORIGINAL_NAME, REASCAN_NAME, PARAPHRASED_NAME)
_EXAMPLES = re.compile(rb'\{.*?"examples"\s*:\s*\{', re.DOTALL)  # splits, and not a list of rows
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


def is_original(path: Path) -> bool:
    """Whether a file is for the reader of the original generators' files, by its content where it can be."""
    is_text = name_and_format(path)[1] in (None, ".txt", ".json")
    return path.suffix.lower() == ".zip" or (is_text and bool(_EXAMPLES.match(first_bytes(path))))


def where_published(path: Path) -> str:
    """For the end of a message about a missing file, if it is named like a benchmark or its files."""
    name = path.name.lower()
    if Source(path).name in _NAMES or "scan" in name or "gsrr" in name or "_split" in name:
        return f". {PUBLISHED}"
    return ""


def find_sources(path: Path) -> tuple[list[Source], list[str]]:
    """The published files in a folder or zip, or else the file `path` itself; and what is left out."""
    if path.is_dir():
        found, own = _in_folder(path)
    elif path.suffix.lower() == ".zip":
        found, own = _in_zip(path), []
    else:
        found, own = [Source(path)], []
    chosen = _choose(path, found) if found else []
    left_out = [source for source in found if source not in chosen]
    return chosen, [*own, *(_label(source, path) for source in left_out)]


def _choose(path: Path, found: list[Source]) -> list[Source]:
    by_pattern = [source for source in found if _PATTERN_FOLDER.fullmatch(source.folder)]
    main = [source for source in found if source.folder.lower() == REASCAN_FOLDER.lower()]
    chosen = main + [source for source in found if source.reascan_split]
    if by_pattern and not chosen:
        raise InputError(
            f"{path}: {by_pattern[0].folder} has commands of one pattern only, and withholds nothing for the "
            f"compositional splits; import the folder that holds {REASCAN_FOLDER} "
            f"and {REASCAN_FOLDER}-a1 to -c2"
        )
    if chosen:
        # ReaSCAN is published with copies of gSCAN in folders beside its own.
        root = _inside(chosen[0], path).parent.parent
        is_one = len({source.folder.lower() for source in chosen}) == len(chosen) and all(
            source in chosen or root in _inside(source, path).parent.parents for source in found
        )
    else:
        # A folder stands for its own file, and with several of those for the first of `_NAMES`.
        top = min(found, key=lambda source: (len(_inside(source, path).parts), _rank(source)))
        chosen, root = [top], _inside(top, path).parent
        is_one = all(
            source == top or (root in _inside(source, path).parents and top.name in _NAMES)
            for source in found
        )
    if not is_one:
        names = ", ".join(str(_inside(source, path)) for source in found[:5])
        raise InputError(
            f"{path}: there are several data sets here ({names}); unpack or name the one you want"
        )
    return chosen


def _inside(source: Source, path: Path) -> PurePosixPath:
    return PurePosixPath(source.member or source.path.relative_to(path).as_posix())


def _label(source: Source, path: Path) -> str:
    inside = _inside(source, path)
    return source.folder if inside.parent.name else inside.name


def _rank(source: Source) -> int:
    return (*_NAMES, source.name).index(source.name)


def _in_zip(path: Path) -> list[Source]:
    members = [Source(path, member) for member in zip_members(path)]
    if named := [source for source in members if source.name in _NAMES]:
        return named
    if len(members) != 1 or not first_bytes(path).startswith(b"{"):
        raise InputError(f"{path}: there is no {ORIGINAL_NAME} in this zip; unpack it, and import the folder")
    return [Source(path)]


def _in_folder(folder: Path) -> tuple[list[Source], list[str]]:
    """The original files, and the names of the user's own files beside them."""
    beside = [file for file in sorted([*folder.glob("*"), *folder.glob("data/*")]) if file.is_file()]
    own = [file for file in beside if name_and_format(file)[1] not in (None, ".txt") and split_word(file)]
    # Someone's own files may well have the originals from which they were made somewhere below them.
    depths = range(1 if own else _DEPTH + 1)
    files = [file for depth in depths for file in sorted(folder.glob("*/" * depth + "data*.txt*"))]
    files = [file for file in files if Source(file).name in _NAMES and file.is_file()]
    if not files and not own:
        files = [file for file in beside if name_and_format(file)[1] and not file.name.startswith(".")]
    return [Source(file) for file in files if is_original(file)], [file.name for file in own]
