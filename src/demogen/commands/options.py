"""The options that `run` and `train` share: a preset, a system, and flags that override any setting."""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import tyro

from demogen.datasets_scripts.storage import StoredDataset, open_dataset
from demogen.recipe.changes import Changes, by_name, changed, given_flags
from demogen.recipe.facts import Facts
from demogen.recipe.ignored import warn_of_run_flags
from demogen.recipe.plans import Plan, find_plan, read_plan
from demogen.recipe.presets import DEFAULT_PRESET, PRESETS, Settings
from demogen.recipe.recipes import (
    DEFAULT_RECIPE,
    build_settings,
    choose_recipe,
    recipe_of,
    released_recipe,
    veto_flags,
    with_flags,
)
from demogen.recipe.run import Run, build_gscan
from demogen.recipe.run_folder import PLAN, RunFolder, has_stages
from demogen.recipe.starting_point import StartingPoint
from demogen.recipe.systems import SYSTEMS
from demogen.train.loop import check_trackers
from demogen.train.settings import Runtime
from modeling_demogen import InputError
from modeling_demogen.configuration_demogen import check_settings


@dataclass(kw_only=True)
class RunOptions:
    preset: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PRESETS) + "}")] = DEFAULT_PRESET
    """The settings that the other flags start from."""
    data: str | None = None
    """A data set's folder or Hub id. Without it, gSCAN is built in the run's folder."""
    out: Path | None = None
    """The run's folder. The default is runs/PRESET, with the data, system, strategy and seed where given."""
    seeds: tuple[int, ...] = ()
    """Make one run for each seed, in OUT/seed-N. They share the stages that they have in common."""
    reuse: tuple[Path, ...] = ()
    """Other runs' folders. A finished stage there with the same settings and inputs is copied, not redone."""
    config: Path | None = None
    """Take the settings and inputs of a run, from its folder or its settings.json. Other flags win."""
    init_from: str | None = None
    """A bundle's folder or Hub id. The models start from its weights, and keep their shapes."""
    support_set: str | None = None
    """Train the in-context model on this support set, made with this run's bootstrap and generator."""
    settings: Annotated[Settings, tyro.conf.arg(name="")]
    runtime: Annotated[Runtime, tyro.conf.arg(name="")] = field(default_factory=Runtime)


def parse_runs(arguments: list[str], prog: str, description: str | None) -> list[Run]:
    """The runs that a command line asks for: one, or one for each seed."""
    options, saved = _parse(arguments, prog, description)
    flags = given_flags(arguments, options.settings)
    check_settings(options.runtime)
    check_trackers(options.runtime.report_to)
    if missing := [path for path in options.reuse if not path.is_dir()]:
        raise InputError(f"{missing[0]}: no such run folder to reuse")
    if options.seeds and "seed" in flags:
        raise InputError("give either --seed or --seeds")
    if options.data is not None and flags.get("k_shot", Settings.k_shot) != Settings.k_shot:
        raise InputError("--k-shot is for data that the run builds; give it to `demogen data build`")

    out = options.out or _usual_folder(options)
    plan = _plan(options, flags, out, saved)
    warn_of_run_flags(flags, plan.settings, plan.data is not None, plan.support_set is not None)
    reuse = [found for path in options.reuse for found in (path, *sorted(path.glob("seed-*")))]
    if not options.seeds:
        return [Run(plan, out, options.runtime, reuse)]
    folders = {seed: out / f"seed-{seed}" for seed in options.seeds}
    reuse += sorted({*folders.values(), *out.glob("seed-*")})
    plans = {seed: replace(plan, settings=replace(plan.settings, seed=seed)) for seed in folders}
    for one in plans.values():
        check_settings(one.settings)
    return [Run(plans[seed], folders[seed], options.runtime, reuse, out / "data") for seed in folders]


def _parse(arguments: list[str], prog: str, description: str | None) -> tuple[RunOptions, Plan | None]:
    """The options, and the plan of `--config`. Their settings lack the recipe's changes, which come later."""
    first_pass = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False, usage="%(prog)s [OPTIONS]")
    first_pass.add_argument("--preset", choices=PRESETS)
    first_pass.add_argument("--system", choices=SYSTEMS)
    first_pass.add_argument("--config", type=Path)
    first = first_pass.parse_known_args(arguments)[0]
    saved, names_data = (None, True) if first.config is None else find_plan(first.config)
    if saved is None:
        preset = first.preset or DEFAULT_PRESET
        default = RunOptions(preset=preset, settings=PRESETS[preset]())
        description = f"{description} The defaults below are the preset's, which recipes and systems change."
    else:
        default = RunOptions(**{name: value for name, value in vars(saved).items() if name != "recipe"})
    options = tyro.cli(RunOptions, default=default, args=arguments, prog=prog, description=description)
    if not names_data and options.data is None:
        raise InputError(f"{first.config}: release 0.1 did not record where a run's data is; give --data too")
    return options, saved


def _usual_folder(options: RunOptions) -> Path:
    usual, settings = PRESETS[options.preset](), options.settings
    parts = [
        options.preset,
        options.data and Path(options.data).resolve().name,
        options.init_from and "continued",
        settings.system != usual.system and settings.system,
        settings.strategy != usual.strategy and settings.strategy,
        settings.seed != usual.seed and f"seed{settings.seed}",
    ]
    return Path("runs", "-".join(part for part in parts if part))


def _plan(options: RunOptions, flags: Changes, out: Path, saved: Plan | None) -> Plan:
    facts = _facts(options, out)
    if options.init_from is not None and options.init_from != (saved and saved.init_from):
        recipe, settings = _continued(StartingPoint(options.init_from), options, facts, flags, saved)
    elif saved is not None:
        recipe, settings = _repeated(saved, options, facts, flags)
    else:
        names = options.preset, options.settings.system, options.settings.strategy
        folders = sorted(out.glob("seed-*")) if options.seeds else [out]
        recipe = _started_recipe(folders, names, facts, flags) or choose_recipe(*names, facts, flags)
        settings = build_settings(*names, facts, flags, recipe)
    inputs = {name: getattr(options, name) for name in ("data", "support_set", "init_from")}
    return Plan(preset=options.preset, recipe=recipe, settings=settings, **inputs)


def _repeated(saved: Plan, options: RunOptions, facts: Facts, flags: Changes) -> tuple[str, Settings]:
    """The recipe and settings of `--config`, with the flags that stand beside it."""
    was = saved.preset, saved.settings.system, saved.settings.strategy
    now = options.preset, options.settings.system, options.settings.strategy
    # A recipe that the names alone would not give was a flag's choice, or an earlier release's.
    is_fixed = was[:2] == now[:2] and saved.recipe != choose_recipe(*was, facts, {})
    if was == now and (is_fixed or saved.recipe == choose_recipe(*now, facts, flags)):
        return saved.recipe, with_flags(saved.settings, flags)
    # The saved values of another preset, system or recipe must go. Those that the user had chosen stay.
    usual = by_name(build_settings(*was, facts, recipe=saved.recipe))
    chosen = {name: value for name, value in by_name(saved.settings).items() if value != usual[name]}
    if now[1] != was[1]:
        chosen = {name: value for name, value in chosen.items() if name not in SYSTEMS[now[1]]}
    recipe = saved.recipe if is_fixed else choose_recipe(*now, facts, {**chosen, **flags})
    return recipe, build_settings(*now, facts, {**chosen, **flags}, recipe)


def _continued(
    start: StartingPoint, options: RunOptions, facts: Facts, flags: Changes, saved: Plan | None
) -> tuple[str, Settings]:
    """The recipe and settings of `--init-from`. What the bundle records lies under the user's flags."""
    asked = {**start.settings(), **SYSTEMS[flags.get("system", "demogen")], **flags}
    recipe = recipe_of(options.preset, asked)
    if saved is None:
        system, strategy = (flags.get(name, start.names[name]) for name in ("system", "strategy"))
        settings = build_settings(options.preset, system, strategy, facts, recipe=recipe)
        settings = changed(settings, {} if "system" in flags else {"method": start.method})
    else:
        settings = _repeated(saved, options, facts, flags)[1]
    settings = changed(settings, asked)
    start.require_fit(settings)  # ahead of other conflicts, which would only follow from this one
    return recipe, with_flags(settings, flags)


def _facts(options: RunOptions, out: Path) -> Facts:
    if options.data is not None:
        data = open_dataset(options.data)
        return Facts(is_benchmark=data.world is not None, load=lambda: data)

    def build() -> StoredDataset:
        first = out / f"seed-{options.seeds[0]}" if options.seeds else out
        return build_gscan(options.settings, out / "data", RunFolder(first))

    return Facts(is_benchmark=True, load=build)


def _started_recipe(
    folders: list[Path], names: tuple[str, str, str], facts: Facts, flags: Changes
) -> str | None:
    """The recipe of the work in these folders, so that its command resumes it whatever the default is now."""
    preset, system, _ = names
    for folder in filter(has_stages, folders):
        if not (folder / PLAN).exists():
            return released_recipe(preset, system, facts)
        plan = read_plan(folder / PLAN)
        leaves_default = plan.recipe == DEFAULT_RECIPE and veto_flags(flags)
        if (plan.preset, plan.settings.system, plan.settings.strategy) == names and not leaves_default:
            return plan.recipe
    return None
