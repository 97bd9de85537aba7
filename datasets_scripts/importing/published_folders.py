"""Data sets as the `datasets` library and the Hub lay them out.

A name in one of their files is only ever matched against the files that are there, and never opened.
"""

from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
import yaml

from demogen.datasets_scripts.importing.rows import FORMATS, name_and_format
from demogen.datasets_scripts.runtime.files import read_json
from demogen.datasets_scripts.storage.card import CARD
from demogen.datasets_scripts.storage.hub import local_folder
from modeling_demogen.records import InputError

_ONE_SPLIT, _SEVERAL_SPLITS = "state.json", "dataset_dict.json"


def download(repo_id: str, subset: str | None) -> Path:
    """A repository's card, and the data files of one subset."""
    declared = _patterns(local_folder(repo_id, "dataset", [CARD]), subset)
    wanted = [pattern for patterns in declared.values() for pattern in patterns]
    return local_folder(
        repo_id, "dataset", wanted or [f"*{end}{gz}" for end in FORMATS for gz in ("", ".gz")]
    )


def files_by_card(folder: Path, subset: str | None) -> dict[str, list[Path]]:
    """Each split's files as the card's header gives them. Empty if it does not."""
    if not (declared := _patterns(folder, subset)):
        return {}
    present = sorted(file for file in folder.rglob("*") if file.is_file() and name_and_format(file)[1])
    splits: dict[str, list[Path]] = {}
    for split, patterns in declared.items():
        for pattern in patterns:
            found = [file for file in present if fnmatchcase(file.relative_to(folder).as_posix(), pattern)]
            if not found:
                raise InputError(f"{folder / CARD}: no data file in this folder matches {pattern!r}")
            splits[split] = [*dict.fromkeys([*splits.get(split, []), *found])]
    return splits


def _patterns(folder: Path, subset: str | None) -> dict[str, list[str]]:
    """For each split, patterns of paths within the folder. The split "" leaves it to the files' names."""
    try:
        header = huggingface_hub.metadata_load(folder / CARD) if (folder / CARD).is_file() else None
    except (ValueError, yaml.YAMLError):  # any other README
        header = None
    try:
        configs = {str(config["config_name"]): config for config in (header or {}).get("configs") or []}
        if not configs and subset is None:
            return {}
        config = _chosen(configs, subset)
        base, files = config.get("data_dir") or "", _listed(config.get("data_files") or [])
        if not files:
            return {"": [_within(base, "*")]} if base else {}
        if all(isinstance(each, str) for each in files):
            files = [{"split": "train", "path": files}]
        return {str(each["split"]): [_within(base, path) for path in _listed(each["path"])] for each in files}
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{folder / CARD}: the header's `configs` does not list splits and files") from None


def _chosen(configs: dict[str, Any], subset: str | None) -> Any:
    defaults = [name for name, config in configs.items() if config.get("default") or name == "default"]
    name = subset if subset is not None else next(iter(configs if len(configs) == 1 else defaults), None)
    if name not in configs:
        problem = "there are several subsets" if subset is None else f"there is no subset {subset!r}"
        raise InputError(
            f"{problem}; --subset takes one of the card's: {', '.join(configs) or 'it has none'}"
        )
    return configs[name]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _within(base: str, pattern: str) -> str:
    return PurePosixPath(base, pattern).as_posix().replace("**/", "*")


def files_saved_to_disk(folder: Path) -> dict[str, list[Path]]:
    """The Arrow files that `save_to_disk` wrote, by split; a lone one is "". Empty for any other folder."""
    if (folder / _SEVERAL_SPLITS).is_file():
        present = {each.name: each for each in folder.iterdir()}
        names = _names(folder / _SEVERAL_SPLITS, "splits", None, present)
        return {name: _arrow_files(present[name]) for name in names}
    if (folder / _ONE_SPLIT).is_file() and (folder / "dataset_info.json").is_file():
        return {"": _arrow_files(folder)}
    return {}


def _arrow_files(folder: Path) -> list[Path]:
    present = {file.name: file for file in folder.glob("*.arrow")}
    return [present[name] for name in _names(folder / _ONE_SPLIT, "_data_files", "filename", present)]


def _names(listing: Path, key: str, field: str | None, present: dict[str, Path]) -> list[str]:
    try:
        names = [str(each[field] if field else each) for each in read_json(listing)[key]]
    except (KeyError, TypeError):
        raise InputError(f"{listing}: damaged: it does not list {key}") from None
    if missing := [name for name in names if name not in present]:
        raise InputError(f"{listing}: it lists {missing[0]!r}, which is not in its folder")
    return names
