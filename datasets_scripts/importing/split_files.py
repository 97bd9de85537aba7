"""Which of a user's files holds which split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from demogen.datasets_scripts.importing.published_folders import files_by_card, files_saved_to_disk
from demogen.datasets_scripts.importing.rows import name_and_format, refuse_spreadsheet
from demogen.datasets_scripts.importing.streams import first_bytes, json_outline
from demogen.datasets_scripts.storage import MANIFEST
from modeling_demogen.records import InputError

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "validation": "dev",
    "valid": "dev",
    "val": "dev",
    "test": "test",
}
_SHARD_NUMBER = re.compile(r"-[0-9]{5}(-of-[0-9]{5}(-[0-9a-f]+)?)?$")
_SHARD_COUNT = re.compile(r"-of-([0-9]{5})")
_Held = TypeVar("_Held")


class Part(NamedTuple):
    """A file of rows, or the list that a JSON file has under `key`."""

    path: Path
    key: str | None = None


Splits = dict[str, list[Part]]


def find_split_files(paths: Sequence[Path], subset: str | None = None) -> tuple[Splits, list[Path]]:
    """Each split's files, and the files that are not read. `paths` is one folder, or files."""
    if paths[0].is_dir():
        by_split, others = _in_folder(paths[0], subset)
    else:
        by_split, others = _by_split(paths, are_named=True), []
    files = [file for held in by_split.values() for file in held]
    if len(files) == 1 and (keys := _split_keys(files[0])):
        return _renamed(files[0], {key: [Part(files[0], key)] for key in keys}), others
    return {split: [Part(file) for file in held] for split, held in by_split.items()}, others


def _split_keys(file: Path) -> list[str]:
    """The keys of a JSON file such as {"train": [...], "test": [...]}, and none for any other file."""
    if name_and_format(file)[1] not in (".json", ".txt") or not first_bytes(file).startswith(b"{"):
        return []
    keys: list[str] = []
    with suppress(InputError):  # reading the rows will meet the fault again, and can say where it is
        keys.extend(key for key, has_rows in json_outline(file) if has_rows)
    return keys if any(key.lower() in _SPLIT_WORDS for key in keys) else []


def _renamed(source: Path, declared: dict[str, list[_Held]]) -> dict[str, list[_Held]]:
    """Splits that a file names, under our names for them."""
    splits: dict[str, list[_Held]] = {}
    for written, held in declared.items():
        name = re.sub(r"\W+", "_", written.lower()).strip("_")
        if (split := _SPLIT_WORDS.get(name, name)) in splits:
            raise InputError(f"{source}: two of its splits would both be called {split}; keep one")
        splits[split] = held
    return splits


def _in_folder(folder: Path, subset: str | None) -> tuple[dict[str, list[Path]], list[Path]]:
    if declared := files_by_card(folder, subset):
        if "" in declared:
            return _by_split(declared[""], are_named=False), []
        for split, held in declared.items():
            _require_all_shards(split, held)
        read = {file for held in declared.values() for file in held}
        beside = sorted(
            {each for parent in {file.parent for file in read} for each in parent.iterdir()} - read
        )
        return _renamed(folder, declared), [file for file in beside if name_and_format(file)[1]]
    if saved := files_saved_to_disk(folder):
        lone = _lone_split(Path(folder.absolute().name))
        return _renamed(folder, {split or lone: held for split, held in saved.items()}), []
    listed = [file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$"))]
    listed = [file for file in listed if file.name != MANIFEST]
    files = [file for file in listed if file.is_file() and name_and_format(file)[1]]
    # Most .txt files beside a data set are notes.
    texts = [file for file in files if name_and_format(file)[1] == ".txt"]
    files = [file for file in files if file not in texts]
    if not any(split_word(file) == "train" for file in files):
        files += [file for file in texts if split_word(file) or first_bytes(file).startswith(b"IN:")]
    if files:
        return _by_split(sorted(files), are_named=False), [file for file in listed if file not in files]
    if (folder / "data").is_dir():  # the layout of the Hub
        return _in_folder(folder / "data", None)
    for file in listed:
        refuse_spreadsheet(file)
    raise InputError(
        f"{folder}: no data files here; name them after their splits, such as train.jsonl and test.csv "
        "(JSON Lines, JSON, CSV, TSV, text, parquet or Arrow)"
    )


def _by_split(files: Sequence[Path], *, are_named: bool) -> dict[str, list[Path]]:
    trains = {_name(file): file for file in files if split_word(file) == "train"}
    plain = any(name in _SPLIT_WORDS for name in trains)
    if len(trains) > 1 and not plain:
        raise _several_data_sets(files, list(trains.values()))
    task = _words(next(iter(trains.values()))) if trains and not plain else []
    splits: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        split = _SPLIT_WORDS.get(_name(file), _name(file))
        if task:
            split = _without(file, task)
        elif not trains and len({_name(each) for each in files}) == 1 and split_word(file):
            split = _from_split_word(file)
        elif not trains and are_named and _name(file) == _name(files[0]) and not split_word(file):
            split = _lone_split(file)
        held = splits[split]
        if held and not all(_SHARD_NUMBER.search(name_and_format(each)[0]) for each in (held[0], file)):
            raise InputError(
                f"{file.parent}: both {held[0].name} and {file.name} are the split {split}; keep one"
            )
        held.append(file)
    if not are_named:
        for split, held in splits.items():
            _require_all_shards(split, held)
    return dict(splits)


def _require_all_shards(split: str, files: list[Path]) -> None:
    counts = {int(match[1]) for file in files if (match := _SHARD_COUNT.search(file.name))}
    if counts and len(files) < max(counts):
        raise InputError(
            f"{files[0].parent}: the names of {split}'s files say that it has {max(counts)} shards, but "
            f"there are {len(files)}; to import just some, name the files"
        )


def _lone_split(file: Path) -> str:
    if split_word(file):
        return _from_split_word(file)
    return _name(file) if _name(file).startswith("test") else "train"


def _several_data_sets(files: Sequence[Path], trains: list[Path]) -> InputError:
    own = [file for file in files if _without(file, _words(trains[0])) in ("train", "dev", "test")]
    own.sort(key=lambda file: split_word(file) != "train")
    names = ", ".join(file.name for file in trains[:8])
    return InputError(
        f"{trains[0].parent}: there are several data sets here ({names}); "
        f"name the files of one, as in `demogen data import {' '.join(map(str, own))} --out DIR`"
    )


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


def _from_split_word(file: Path) -> str:
    """Alone, `kitchen_test_long` is the split `test_long`."""
    words = _words(file)
    return "_".join(words[words.index("test") :]) if split_word(file) == "test" else str(split_word(file))
