"""What a run was asked to do, which it saves as `settings.json` so that it can be resumed and repeated."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from demogen import __version__
from demogen.datasets_scripts.runtime.files import read_json, write_json
from demogen.datasets_scripts.runtime.stamps import STAMP
from demogen.recipe.changes import by_name, changed
from demogen.recipe.presets import DEFAULT_PRESET, PRESETS, Settings, cpu
from demogen.recipe.recipes import READER, RECIPES, recipe_of
from demogen.recipe.run_folder import PLAN
from demogen.recipe.systems import SYSTEMS
from modeling_demogen import InputError
from modeling_demogen.configuration_demogen import check_settings
from modeling_demogen.records import located

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Settings, the names that they were built from, and the inputs: each a folder or a Hub id, or None."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    preset: str
    recipe: str
    data: str | None = None
    support_set: str | None = None
    init_from: str | None = None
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
    if saved.pop("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path}: not a format that this release reads; upgrade demogen")
    saved.pop("demogen", None)
    return _checked(saved, path)


def find_plan(source: Path) -> tuple[Plan, bool]:
    """The plan in a `settings.json` or in a run's folder, and whether it says which data the run had.

    A finished run of release 0.1 has its settings in `results.json`, with no name for its data or preset.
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
    plan = _checked({"preset": DEFAULT_PRESET, "recipe": "veto", "settings": results["settings"]}, path)
    homes = [source, source.parent] if source.name.startswith("seed-") else [source]
    built_gscan = any((home / "data" / STAMP).exists() for home in homes)
    return replace(plan, recipe=recipe_of(plan.preset, by_name(plan.settings))), built_gscan


def settings_so_far(folder: Path) -> Settings:
    """The settings of an unfinished run. One from release 0.1 shows only whether it has the reader."""
    if (folder / PLAN).exists():
        return read_plan(folder / PLAN).settings
    config = folder / "bootstrap" / "config.json"
    has_reader = config.is_file() and read_json(config)["architecture"] == "reader"
    return changed(cpu(), READER) if has_reader else Settings()


def _checked(saved: dict[str, Any], path: Path) -> Plan:
    try:
        plan = TypeAdapter(Plan).validate_python(saved)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "no such setting" if first["type"] == "unexpected_keyword_argument" else first["msg"]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {cause}") from None
    for kind, name, known in (
        ("preset", plan.preset, PRESETS),
        ("recipe", plan.recipe, RECIPES),
        ("system", plan.settings.system, SYSTEMS),
    ):
        if name not in known:
            raise InputError(f"{path}: there is no {kind} called {name!r}; choose from {', '.join(known)}")
    with located(str(path)):
        check_settings(plan.settings)
    return plan
