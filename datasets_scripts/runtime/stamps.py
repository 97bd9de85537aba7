"""A folder remembers what its work was started with, so that a rerun resumes that work or is refused."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from demogen.datasets_scripts.runtime.files import read_json, write_json
from modeling_demogen.records import InputError

FORMAT_VERSION = 1
STAMP = "started_with.json"


def check_stamp(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse `settings` if the work in `folder` was started with others.

    A setting that the stamp lacks is one that a later release added, and is not compared.
    """
    if not (folder / STAMP).exists():
        return
    stamp = read_json(folder / STAMP)
    if not isinstance(stamp, dict) or stamp.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder / STAMP}: not a format that this release reads; upgrade demogen")
    check_same(stamp["settings"], settings, folder)


def check_same(earlier: dict[str, Any], settings: dict[str, Any], folder: Path) -> None:
    stored = dict(_flatten(earlier))
    for name, asked in _flatten(json.loads(json.dumps(settings))):
        if stored.get(name, asked) != asked:
            raise InputError(
                f"{folder} was started with {name} = {stored[name]}, not {asked}; "
                "choose another --out, or delete that folder to redo its work"
            )


def has_stamp(folder: Path, settings: dict[str, Any]) -> bool:
    """Whether the work in `folder` was started with just these settings, and any that are constants now.

    A setting that a later release added was off.
    """
    stored = read_json(folder / STAMP) if (folder / STAMP).exists() else {}
    if stored.get("format_version") != FORMAT_VERSION or stored["settings"].keys() != settings.keys():
        return False
    earlier = dict(_flatten(stored["settings"]))
    asked = _flatten(json.loads(json.dumps(settings)))
    return all(earlier[name] == value if name in earlier else not value for name, value in asked)


def claim(folder: Path, settings: dict[str, Any]) -> None:
    """Check the stamp in `folder`, or leave one."""
    check_stamp(folder, settings)
    if not (folder / STAMP).exists():
        write_json(folder / STAMP, {"format_version": FORMAT_VERSION, "settings": settings})


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def weights_fingerprint(model: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode() + tensor.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
