"""What a run was asked to do, which it saves as `settings.json` so that it can be resumed and repeated."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from demogen import __version__
from demogen.datasets_scripts.runtime.files import read_json, write_json
from demogen.datasets_scripts.runtime.stamps import STAMP
from demogen.recipe.changes import Changes, by_name, changed
from demogen.recipe.presets import DEFAULT_PRESET, PRESETS, Settings
from demogen.recipe.recipes import ICL_ARCHITECTURE, PARTS
from demogen.recipe.run_folder import PLAN
from demogen.recipe.systems import ARCHITECTURE, SYSTEMS
from modeling_demogen import InputError
from modeling_demogen.configuration_demogen import check_settings
from modeling_demogen.records import located

FORMAT_VERSION = 2  # in which the settings name the parts
# Settings that stored plans have, and that are constants now.
RETIRED = (
    *(f"{stage}.examples_in_memory" for stage in ("bootstrap", "generator", "icl")),
    *("bootstrap.mirror_share", "bootstrap.model.latents"),
    *("generator.min_word_count", "icl.spoil_share", "icl.hide_share"),
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Settings, the names and flags that they were built from, and the inputs: each a folder or a Hub id.

    A plan of format 1 has no record of its flags.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    preset: str
    recipe: str
    data: str | None = None
    support_set: str | None = None
    init_from: str | None = None
    flags: dict[str, Any] | None = None
    settings: Settings


def save_plan(plan: Plan, folder: Path) -> None:
    # A folder's full path holds wherever the run is repeated from.
    inputs = {
        name: str(Path(source).resolve())
        for name in ("data", "support_set", "init_from")
        if (source := getattr(plan, name)) and Path(source).exists()
    }
    write_json(
        folder / PLAN, {"format_version": FORMAT_VERSION, "demogen": __version__} | asdict(plan) | inputs
    )


def read_plan(path: Path) -> Plan:
    """A `settings.json`."""
    saved = read_json(path)
    if not isinstance(saved, dict) or not {"format_version", "recipe", "settings"} <= saved.keys():
        raise InputError(f"{path}: not the settings that a run saved")
    if (version := saved.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path}: not a format that this release reads; upgrade demogen")
    saved.pop("demogen", None)
    return _checked(saved, path, version)


def find_plan(source: Path) -> tuple[Plan, bool]:
    """The plan in a `settings.json` or in a run's folder, and whether it says which data the run had.

    A finished run with no plan has its settings in `results.json`, with no name for its data or preset.
    """
    if not source.exists():
        raise InputError(f"{source}: no such file or run folder")
    if source.is_file() or (source / PLAN).exists():
        return read_plan(source if source.is_file() else source / PLAN), True
    if not (path := source / "results.json").exists():
        hint = "".join(f"; name one seed's run, such as {seed}" for seed in sorted(source.glob("seed-*"))[:1])
        raise InputError(f"{source}: there is no {PLAN} in this folder{hint}")
    if not isinstance(results := read_json(path), dict) or "settings" not in results:
        raise InputError(f"{path}: not the results of `demogen run`, so it has no settings")
    plan = _checked({"preset": DEFAULT_PRESET, "recipe": "veto", "settings": results["settings"]}, path, 1)
    homes = [source, source.parent] if source.name.startswith("seed-") else [source]
    return plan, any((home / "data" / STAMP).exists() for home in homes)


def settings_so_far(folder: Path) -> Settings:
    """The settings of an unfinished run."""
    return find_plan(folder)[0].settings


def implied_parts(values: Changes) -> tuple[str, Changes]:
    """The recipe and the parts of settings that name neither, as those of format 1 and their bundles do."""
    composes = values.get(ICL_ARCHITECTURE) == "composer"
    is_paper = values[ARCHITECTURE] == values.get(ICL_ARCHITECTURE) == "paper"
    parts = {"proposer": (values["strategy"],), "composer": ("squares" if composes else "in-context",)}
    recipe = "grid" if composes else "paper" if is_paper else "veto"
    return recipe, parts if values["method"] == "in-context" else dict.fromkeys(parts, ())


def _checked(saved: dict[str, Any], path: Path, version: int) -> Plan:
    for *owners, last in (name.split(".") for name in RETIRED):
        with suppress(KeyError, TypeError):
            del reduce(getitem, owners, saved["settings"])[last]
    try:
        plan = TypeAdapter(Plan).validate_python(saved)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "no such setting" if first["type"] == "unexpected_keyword_argument" else first["msg"]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {cause}") from None
    if version == 1:
        recipe, parts = implied_parts(by_name(plan.settings))
        plan = replace(plan, recipe=recipe, settings=changed(plan.settings, parts))
    for kind, name, known in (
        ("preset", plan.preset, PRESETS),
        ("recipe", plan.recipe, PARTS),
        ("system", plan.settings.system, SYSTEMS),
    ):
        if name not in known:
            raise InputError(f"{path}: there is no {kind} called {name!r}; choose from {', '.join(known)}")
    with located(str(path)):
        check_settings(plan.settings)
    return plan
