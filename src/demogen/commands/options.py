"""The options that `run` and `train` share: a preset, a system, and flags that override any setting."""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import tyro

from demogen.datasets_scripts.storage import StoredDataset, open_dataset
from demogen.recipe.changes import Changes, given_flags
from demogen.recipe.facts import Facts
from demogen.recipe.plans import Plan, read_plan
from demogen.recipe.presets import DEFAULT_PRESET, PRESETS, Settings
from demogen.recipe.recipes import DEFAULT_RECIPE, build_settings, choose_recipe, released_recipe, veto_flags
from demogen.recipe.run import Run, build_gscan
from demogen.recipe.run_folder import PLAN, RunFolder, has_stages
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
    support_set: str | None = None
    """Train the in-context model on this support set, made with this run's bootstrap and generator."""
    settings: Annotated[Settings, tyro.conf.arg(name="")]
    runtime: Annotated[Runtime, tyro.conf.arg(name="")] = field(default_factory=Runtime)


def parse_runs(arguments: list[str], prog: str, description: str | None) -> list[Run]:
    """The runs that a command line asks for: one, or one for each seed."""
    options = _parse(arguments, prog, description)
    flags = given_flags(arguments, options.settings)
    check_settings(options.runtime)
    check_trackers(options.runtime.report_to)
    if missing := [path for path in options.reuse if not path.is_dir()]:
        raise InputError(f"{missing[0]}: no such run folder to reuse")
    if options.seeds and "seed" in flags:
        raise InputError("give either --seed or --seeds")
    if options.data is not None and options.settings.k_shot != Settings().k_shot:
        raise InputError("--k-shot is for data that the run builds; give it to `demogen data build`")

    out = options.out or _usual_folder(options)
    plan = _plan(options, flags, out)
    reuse = [found for path in options.reuse for found in (path, *sorted(path.glob("seed-*")))]
    if not options.seeds:
        return [Run(plan, out, options.runtime, reuse)]
    folders = {seed: out / f"seed-{seed}" for seed in options.seeds}
    reuse += sorted({*folders.values(), *out.glob("seed-*")})
    plans = {seed: replace(plan, settings=replace(plan.settings, seed=seed)) for seed in folders}
    for one in plans.values():
        check_settings(one.settings)
    return [Run(plans[seed], folders[seed], options.runtime, reuse, out / "data") for seed in folders]


def _parse(arguments: list[str], prog: str, description: str | None) -> RunOptions:
    """The options, whose settings are only the preset's with the flags: the recipe comes later."""
    first_pass = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False, usage="%(prog)s [OPTIONS]")
    first_pass.add_argument("--preset", choices=PRESETS, default=DEFAULT_PRESET)
    first_pass.add_argument("--system", choices=SYSTEMS)
    preset = first_pass.parse_known_args(arguments)[0].preset
    default = RunOptions(preset=preset, settings=PRESETS[preset]())
    return tyro.cli(RunOptions, default=default, args=arguments, prog=prog, description=description)


def _usual_folder(options: RunOptions) -> Path:
    usual, settings = PRESETS[options.preset](), options.settings
    parts = [
        options.preset,
        options.data and Path(options.data).resolve().name,
        settings.system != usual.system and settings.system,
        settings.strategy != usual.strategy and settings.strategy,
        settings.seed != usual.seed and f"seed{settings.seed}",
    ]
    return Path("runs", "-".join(part for part in parts if part))


def _plan(options: RunOptions, flags: Changes, out: Path) -> Plan:
    names = options.preset, options.settings.system, options.settings.strategy
    facts = _facts(options, out)
    folders = sorted(out.glob("seed-*")) if options.seeds else [out]
    recipe = _started_recipe(folders, names, facts, flags) or choose_recipe(*names, facts, flags)
    return Plan(
        preset=options.preset,
        recipe=recipe,
        data=options.data,
        support_set=options.support_set,
        settings=build_settings(*names, facts, flags, recipe),
    )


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
        leaves_default = plan.recipe == DEFAULT_RECIPE != "veto" and veto_flags(flags)
        if (plan.preset, plan.settings.system, plan.settings.strategy) == names and not leaves_default:
            return plan.recipe
    return None
