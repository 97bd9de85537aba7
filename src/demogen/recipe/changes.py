"""Settings by their dotted names, such as `icl.model.edits`, and the flags that stand for them."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import reduce
from typing import Any

from demogen.recipe.presets import Settings

Changes = Mapping[str, Any]


def by_name(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Every value in nested dataclasses."""
    found: dict[str, Any] = {}
    for declared in fields(settings):
        name, value = prefix + declared.name, getattr(settings, declared.name)
        found |= by_name(value, f"{name}.") if is_dataclass(value) else {name: value}
    return found


def changed(settings: Settings, *layers: Changes) -> Settings:
    """A copy with these changes. A later layer wins."""
    settings = copy.deepcopy(settings)
    for layer in layers:
        for name, value in layer.items():
            *owners, last = name.split(".")
            setattr(reduce(getattr, owners, settings), last, value)
    return settings


def flag(name: str, value: Any = None) -> str:
    """The flag that gives a setting this value, as a user types it."""
    owner, dot, last = name.replace("_", "-").rpartition(".")
    return f"--{owner}{dot}{'no-' * (value is False)}{last}"


def given_flags(arguments: Iterable[str], parsed: Any) -> dict[str, Any]:
    """The values in `parsed` that a command line gave, even those that equal their defaults."""
    typed = {word.partition("=")[0].replace("_", "-") for word in arguments}
    return {name: value for name, value in by_name(parsed).items() if flag(name, value) in typed}
