"""Which of a user's files holds which split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from demogen.datasets_scripts.importing.rows import name_and_format
from demogen.datasets_scripts.importing.streams import first_bytes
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

Splits = dict[str, list[Path]]


def find_split_files(paths: Sequence[Path]) -> tuple[Splits, list[Path]]:
    """Each split's files, and the files that are not read. `paths` is one folder, or files."""
    if not paths[0].is_dir():
        return _by_split(paths, are_named=True), []
    folder = paths[0]
    listed = [file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$"))]
    listed = [file for file in listed if file.name != MANIFEST]
    files = [file for file in listed if file.is_file() and name_and_format(file)[1]]
    # Most .txt files beside a data set are notes.
    texts = [file for file in files if name_and_format(file)[1] == ".txt"]
    files = [file for file in files if file not in texts]
    if not any(_split_word(file) == "train" for file in files):
        files += [file for file in texts if _split_word(file) or first_bytes(file).startswith(b"IN:")]
    if files:
        return _by_split(sorted(files), are_named=False), [file for file in listed if file not in files]
    if (folder / "data").is_dir():  # the layout of the Hub
        return find_split_files([folder / "data"])
    raise InputError(
        f"{folder}: no data files here; name them after their splits, such as train.jsonl and test.csv "
        "(JSON Lines, JSON, CSV, TSV, text or parquet)"
    )


def _by_split(files: Sequence[Path], *, are_named: bool) -> Splits:
    trains = {_name(file): file for file in files if _split_word(file) == "train"}
    plain = any(name in _SPLIT_WORDS for name in trains)
    if len(trains) > 1 and not plain:
        raise _several_data_sets(files, list(trains.values()))
    task = _words(next(iter(trains.values()))) if trains and not plain else []
    splits: Splits = defaultdict(list)
    for file in files:
        split = _SPLIT_WORDS.get(_name(file), _name(file))
        if task:
            split = _without(file, task)
        elif not trains and len({_name(each) for each in files}) == 1 and _split_word(file):
            split = _from_split_word(file)
        elif not trains and are_named and _name(file) == _name(files[0]):
            split = split if _split_word(file) or split.startswith("test") else "train"
        held = splits[split]
        if held and not all(_SHARD_NUMBER.search(name_and_format(each)[0]) for each in (held[0], file)):
            raise InputError(
                f"{file.parent}: both {held[0].name} and {file.name} are the split {split}; keep one"
            )
        held.append(file)
    for split, held in splits.items():
        counts = {int(match[1]) for file in held if (match := _SHARD_COUNT.search(file.name))}
        if counts and counts != {len(held)} and not are_named:
            raise InputError(
                f"{held[0].parent}: the names of {split}'s files say that it has {max(counts)} shards, but "
                f"there are {len(held)}; to import just some, name the files"
            )
    return dict(splits)


def _several_data_sets(files: Sequence[Path], trains: list[Path]) -> InputError:
    own = [file for file in files if _without(file, _words(trains[0])) in ("train", "dev", "test")]
    own.sort(key=lambda file: _split_word(file) != "train")
    names = ", ".join(file.name for file in trains[:8])
    return InputError(
        f"{trains[0].parent}: there are several data sets here ({names}); "
        f"name the files of one, as in `demogen data import {' '.join(map(str, own))} --out DIR`"
    )


def _name(file: Path) -> str:
    return re.sub(r"\W+", "_", _SHARD_NUMBER.sub("", name_and_format(file)[0])).strip("_")


def _words(file: Path) -> list[str]:
    return _name(file).split("_")


def _split_word(file: Path) -> str | None:
    return next((_SPLIT_WORDS[word] for word in _words(file) if word in _SPLIT_WORDS), None)


def _without(file: Path, task: list[str]) -> str:
    """Beside `kitchen_train`, `kitchen_test_long` is the split `test_long`."""
    own = [word for word in _words(file) if word not in task and word not in _SPLIT_WORDS]
    return "_".join(filter(None, [_split_word(file), *own])) or _name(file)


def _from_split_word(file: Path) -> str:
    """Alone, `kitchen_test_long` is the split `test_long`."""
    words = _words(file)
    return "_".join(words[words.index("test") :]) if _split_word(file) == "test" else str(_split_word(file))
