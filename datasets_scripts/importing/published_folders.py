"""Data sets whose card says which files hold which split, as on the Hub.

A name on a card is only ever matched against the files that are there, and never opened.
"""

from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
import yaml

from demogen.datasets_scripts.importing.rows import FORMATS, name_and_format
from demogen.datasets_scripts.storage.card import CARD
from demogen.datasets_scripts.storage.hub import local_folder
from modeling_demogen.records import InputError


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
    header = None
    with suppress(OSError, ValueError, yaml.YAMLError):  # no README, or any other
        header = huggingface_hub.metadata_load(folder / CARD)
    try:
        configs = {str(config["config_name"]): config for config in (header or {}).get("configs") or []}
        if not configs and subset is None:
            return {}
        usual = [name for name, each in configs.items() if each.get("default") or name == "default"]
        if (name := subset or next(iter(configs if len(configs) == 1 else usual), None)) not in configs:
            problem = "there are several subsets" if subset is None else f"there is no subset {subset!r}"
            raise InputError(f"{problem}; --subset takes one of the card's: {', '.join(configs) or 'none'}")
        base, files = configs[name].get("data_dir") or "", _listed(configs[name].get("data_files") or [])
        if not files:
            return {"": [_within(base, "*")]} if base else {}
        if all(isinstance(each, str) for each in files):
            files = [{"split": "train", "path": files}]
        return {str(each["split"]): [_within(base, path) for path in _listed(each["path"])] for each in files}
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{folder / CARD}: the header's `configs` does not list splits and files") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _within(base: str, pattern: str) -> str:
    return PurePosixPath(base, pattern).as_posix().replace("**/", "*")
