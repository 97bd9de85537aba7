"""Which of a user's files holds which split."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from demogen.datasets_scripts.importing import rows
from demogen.datasets_scripts.importing.layout import QueryLayout
from demogen.datasets_scripts.importing.nesting import lists_of_rows
from demogen.datasets_scripts.importing.published_folders import files_by_card
from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.importing.streams import first_bytes, json_values, lines_of, open_bytes, utf8
from demogen.datasets_scripts.storage import MANIFEST
from modeling_demogen.records import InputError, Record, located

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test"}
_SPLIT_WORDS |= dict.fromkeys(["dev", "validation", "valid", "val"], "dev")
_SAVED = "data*.arrow"  # as `save_to_disk` names its files
_NO_DATA = (MANIFEST, "README.md", "state.json", "dataset_info.json", "dataset_dict.json")
_HAS_COLUMNS = re.compile(rb'IN:|[^\n]*(\t|[Ii]nstruction"?[,;|:])')
_ROWS_TO_TELL = 5
_SHARD_NUMBER = re.compile(r"-[0-9]{5}(-of-[0-9]{5}(-[0-9a-f]+)?)?$")
_SHARD_COUNT = re.compile(r"-of-([0-9]{5})")
_Held = TypeVar("_Held")


class Part(NamedTuple):
    """A file of rows, the list that a JSON file has under `key`, or parallel files with `names`."""

    paths: tuple[Path, ...]
    key: str | None = None
    names: tuple[str, ...] = ()

    def records(self, layout: QueryLayout, note: rows.Note) -> Iterator[tuple[str, Record]]:
        if not self.names:
            yield from rows.read_records(self.paths[0], replace(layout, field=self.key or layout.field), note)
            return
        with ExitStack() as stack:
            files = [lines_of(stack.enter_context(open_bytes(path)), path) for path in self.paths]
            for number, lines in enumerate(itertools.zip_longest(*files), 1):
                with located(place := f"{' and '.join(map(str, self.paths))}, line {number}"):
                    cells = [utf8(line or "").strip() for line in lines]
                    if None in lines and any(cells):
                        raise InputError(f"{self.paths[lines.index(None)].name} has no more lines")
                if any(cells):
                    yield place, dict(zip(self.names, cells, strict=True))


Splits = dict[str, list[Part]]


def find_split_files(
    paths: Sequence[Path], layout: QueryLayout, subset: str | None
) -> tuple[Splits, list[Path]]:
    """Each split's files, and the files that are not read. `paths` is one folder, or files."""
    is_folder = paths[0].is_dir()
    may_be_parallel = subset is None and not (paths[0] / "data").is_dir()
    by_split = _parallel(_listed(paths[0]) if is_folder else paths) if may_be_parallel else {}
    if not by_split:
        found = _in_folder(paths[0], layout, subset) if is_folder else _by_split(paths, are_named=True)
        for split, held in found.items() if is_folder else ():
            _require_all_shards(split, held)
        by_split = {split: [Part((file,)) for file in held] for split, held in found.items()}
    files = {file for parts in by_split.values() for part in parts for file in part.paths}
    beside = [each for parent in sorted({file.parent for file in files}) for each in _listed(parent)]
    if len(files) == 1 and layout.field is None and rows.holds_json(lone := min(files)):
        keys = lists_of_rows(json_values(lone) or [])
        if any(key.lower() in _SPLIT_WORDS for key in keys):
            by_split = _renamed(lone, {key: [Part((lone,), key)] for key in keys})
    return by_split, [file for file in beside if file not in files and file.name not in _NO_DATA] * is_folder


def _listed(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$"))]


def _parallel(files: Sequence[Path]) -> Splits:
    """Files such as src-train.txt and tgt-train.txt, or train.en and train.de: one for each column."""
    files = [file for file in files if file.is_file() and split_word(file)]
    first = [file for file in files if split_word(file) == "train"] or files
    is_plain = all(name_and_format(file)[1] in (None, ".txt") for file in files)
    if len(first) < 2 or not is_plain or any(_HAS_COLUMNS.match(first_bytes(file)) for file in first):
        return {}
    endings = {file: Path(file.name.lower().removesuffix(".gz")).suffix[1:] for file in files}
    common = set.intersection(*(set(_words(file)) for file in first))
    tags = {word for file in first for word in _words(file)} - common
    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files:
        name = "_".join(word for word in _words(file) if word in tags) or endings[file]
        groups[_without(file, [*common, *tags])][name] = file
    if sum(map(len, groups.values())) < len(files) or tags & {*_SPLIT_WORDS}:
        return {}
    return {split: [Part(tuple(group.values()), names=tuple(group))] for split, group in groups.items()}


def _renamed(source: Path, declared: dict[str, list[_Held]]) -> dict[str, list[_Held]]:
    """Splits that a file names, under our names for them."""
    splits: dict[str, list[_Held]] = {}
    for written, held in declared.items():
        name = re.sub(r"\W+", "_", written.lower()).strip("_")
        if (split := _SPLIT_WORDS.get(name, name)) in splits:
            raise InputError(f"{source}: two of its splits would both be called {split}; keep one")
        splits[split] = held
    return splits


def _in_folder(folder: Path, layout: QueryLayout, subset: str | None) -> dict[str, list[Path]]:
    declared = files_by_card(folder, subset)
    if "" in declared:
        return _by_split(declared[""], are_named=False)
    if saved := [] if declared else sorted(folder.glob(_SAVED)):
        declared = {_lone_split(Path(folder.absolute().name)): saved}
    elif not declared and (folder / "dataset_dict.json").is_file():
        declared = {each.name: found for each in _listed(folder) if (found := sorted(each.glob(_SAVED)))}
    if declared:
        return _renamed(folder, declared)
    files = [file for file in _listed(folder) if file.is_file() and name_and_format(file)[1]]
    files = [file for file in files if file.name not in _NO_DATA]
    # Most .txt files beside a data set are notes, and some other files hold no examples either.
    tables = [file for file in files if name_and_format(file)[1] != ".txt"]
    if not any(split_word(file) == "train" for file in tables):
        tables = [f for f in files if f in tables or split_word(f) or first_bytes(f).startswith(b"IN:")]
    if any(map(split_word, tables)):
        tables = [file for file in tables if split_word(file) or _has_examples(file, layout)]
    if tables:
        return _by_split(tables, are_named=False)
    if (folder / "data").is_dir():  # the layout of the Hub
        return _in_folder(folder / "data", layout, None)
    raise InputError(
        f"{folder}: no data files here. Name each after its split, as in train.csv; {rows.READABLE}"
    )


def _has_examples(file: Path, layout: QueryLayout) -> bool:
    with suppress(InputError):
        for _, row in itertools.islice(rows.records_or_errors(file, layout), _ROWS_TO_TELL):
            if isinstance(row, dict) and layout.find(row, "instruction") and layout.find(row, "actions"):
                return True
    return False


def _by_split(files: Sequence[Path], *, are_named: bool) -> dict[str, list[Path]]:
    trains = {_name(file): file for file in files if split_word(file) == "train"}
    task = [] if trains.keys() & _SPLIT_WORDS.keys() else next(iter(trains), "").split("_") * bool(trains)
    if task and len(trains) > 1:
        own = [str(file) for file in files if _without(file, task) in _SPLIT_WORDS]
        raise InputError(
            f"{files[0].parent}: there are several data sets here ({', '.join(list(trains)[:8])}); "
            f"name the files of one, as in `demogen data import {' '.join(own)} --out DIR`"
        )
    splits: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        split = _without(file, task) if task else _SPLIT_WORDS.get(_name(file), _name(file))
        is_alone = len({_name(each) for each in files}) == 1
        if not trains and (is_alone if split_word(file) else are_named and _name(file) == _name(files[0])):
            split = _lone_split(file)
        held = splits[split]
        if held and not all(_SHARD_NUMBER.search(name_and_format(each)[0]) for each in (held[0], file)):
            raise InputError(f"{file.parent}: both {held[0].name} and {file.name} are {split}; keep one")
        held.append(file)
    return dict(splits)


def _require_all_shards(split: str, files: list[Path]) -> None:
    counts = {int(match[1]) for file in files if (match := _SHARD_COUNT.search(file.name))}
    if counts and {len(files)} != counts:
        raise InputError(
            f"{files[0].parent}: the names of {split}'s files say that it has {max(counts)} shards, but "
            f"there are {len(files)}; to import just some, name the files"
        )


def _lone_split(file: Path) -> str:
    """Alone, `kitchen_test_long` is the split `test_long`."""
    test = re.search(r"^test.*|(?<=_)test(_.*|$)", _name(file))
    return test[0] if test else split_word(file) or "train"


def _name(file: Path) -> str:
    return re.sub(r"\W+", "_", _SHARD_NUMBER.sub("", name_and_format(file)[0])).strip("_")


def _words(file: Path) -> list[str]:
    return _name(file).split("_")


def split_word(file: Path) -> str | None:
    return next((_SPLIT_WORDS[word] for word in _words(file) if word in _SPLIT_WORDS), None)


def _without(file: Path, task: list[str]) -> str:
    """Beside `kitchen_train`, `kitchen_test_long` is the split `test_long`."""
    own = [word for word in _words(file) if word not in task and word not in _SPLIT_WORDS]
    return "_".join(filter(None, [split_word(file), *own])) or _name(file)
