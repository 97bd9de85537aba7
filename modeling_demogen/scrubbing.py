"""Keeping this machine's paths, and a test split's text, out of what is published."""

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from .hub import CARD
from .records import InputError

# A vocabulary may have a word that looks like a path, so only settings with names that end so are changed.
_MODELS = r"base|encoder|model|model\.name|name_or_path"
_PLACES = f"{_MODELS}|data|dir|file|folder|name|path|source"
_HOMES = r"/(?:home|Users)/\w+|[A-Z]:\\+Users\\+\w+"
_NOT_PUBLISHED = ("learning_curves", "seconds")
_TABLES_OF_SCORES = ("unseen_template",)  # any other table, as of refusals, is keyed by a split's own text


def published_results(results: Mapping[str, Any]) -> dict[str, Any]:
    """What a bundle keeps of its evaluation: of each split, only scores and counts."""

    def is_kept(name: str, value: Any) -> bool:
        return name in (*_TABLES_OF_SCORES, "prior") or '"' not in json.dumps(value)

    kept = {name: value for name, value in results.items() if name not in _NOT_PUBLISHED}
    kept["splits"] = {
        split: {name: value for name, value in scores.items() if is_kept(name, value)}
        for split, scores in results["splits"].items()
    }
    return _shortened(kept, {}, keys=".*")


def _shortened(value: Any, changes: dict[str, str], keys: str, key: str = "") -> Any:
    """Cut each local path to ./NAME, which unlike NAME cannot be taken for a stranger's model on the Hub."""
    if isinstance(value, Mapping):
        return {name: _shortened(inner, changes, keys, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_shortened(inner, changes, keys) for inner in value]
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    if re.search(f"({keys})$", key):
        path = PureWindowsPath(text) if PureWindowsPath(text).is_absolute() else PurePosixPath(text)
        is_local = path.is_absolute() or text.startswith(("~/", "../")) or os.path.exists(text)  # noqa: PTH110
        if is_local and len(path.parts) > 1:
            changes[text] = f"./{path.name}"
    return changes.get(text, text)


def without_paths(files: Mapping[str, Path | bytes], examples: Collection[str]) -> dict[str, Path | bytes]:
    """Shorten the paths in settings and on the card, and refuse a file that still has one.

    `examples` are the files and folders that hold the user's own text, in which a path may be data.
    """
    changes: dict[str, str] = {}
    scrubbed = dict(files)
    places = [re.escape(str(place)) for place in (Path.home(), Path.cwd()) if len(place.parts) > 1]
    local = re.compile(rf"(?<![\w./:-])({'|'.join([*places, _HOMES])})(?![\w.-])")
    settings = [name for name in files if name.endswith(".json") and not name.endswith("tokenizer.json")]
    for name in [*settings, *{CARD} & files.keys()]:  # the card may quote the settings
        content, is_data = files[name], name.startswith(tuple(examples))
        before = (content if isinstance(content, bytes) else content.read_bytes()).decode(errors="replace")
        text = before
        if name == CARD:
            for path in sorted(changes, key=len, reverse=True):
                text = text.replace(path, changes[path])
        else:
            with suppress(json.JSONDecodeError):  # a plug-in's file need not be what its name says
                stored = json.loads(text)
                if (short := _shortened(stored, changes, _MODELS if is_data else _PLACES)) != stored:
                    text = json.dumps(short, indent=2, ensure_ascii=False) + "\n"
        if not is_data and (found := local.search(text)):
            raise InputError(f"{name} names the local folder {found[0]}; take that out, and push again")
        if text != before:
            scrubbed[name] = text.encode()
    return scrubbed
