"""The options that `run` and `train` share: a preset, a system, and flags that override any setting."""

import argparse
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import open_dataset
from demogen.recipe.changes import Changes, by_name, changed, given_flags
from demogen.recipe.facts import Facts
from demogen.recipe.ignored import warn_of_run_flags
from demogen.recipe.plans import Plan, find_plan
from demogen.recipe.presets import DEFAULT_PRESET, PRESETS, Settings
from demogen.recipe.recipes import ICL_ARCHITECTURE, PARTS, build_settings, choose_recipe, with_flags
from demogen.recipe.run import Run, build_gscan
from demogen.recipe.run_folder import PLAN, RunFolder, has_stages
from demogen.recipe.starting_point import StartingPoint
from demogen.recipe.systems import ARCHITECTURE, SYSTEMS
from demogen.train.loop import check_trackers
from demogen.train.settings import Runtime
from modeling_demogen import InputError
from modeling_demogen.configuration_demogen import check_settings

# The flags that can exchange a part.
_OF_PARTS = (
    "system",
    "strategy",
    "method",
    "solver",
    "proposer",
    "composer",
    "pretrained",
    ICL_ARCHITECTURE,
    ARCHITECTURE,
    "supports.ranking",
)


@dataclass(kw_only=True)
class RunOptions:
    preset: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PRESETS) + "}")] = DEFAULT_PRESET
    """The settings that the other flags start from."""
    recipe: Annotated[str | None, tyro.conf.arg(metavar="{" + ",".join(PARTS) + "}")] = None
    """Which solver, proposers and composers to train. Without it, the data's content decides."""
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
    plan, reason = _plan(options, flags, out, saved, facts := _facts(options, out))
    warn_of_run_flags(flags, plan.settings, plan.data is not None, plan.support_set is not None)
    say(_announced(plan, reason, flags, facts))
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
    first_pass.add_argument("--recipe", choices=PARTS)
    first_pass.add_argument("--system", choices=SYSTEMS)
    first_pass.add_argument("--config", type=Path)
    first = first_pass.parse_known_args(arguments)[0]
    saved, names_data = (None, True) if first.config is None else find_plan(first.config)
    if saved is None:
        preset = first.preset or DEFAULT_PRESET
        default = RunOptions(preset=preset, settings=PRESETS[preset]())
        description = f"{description} The defaults below are the preset's, which recipes and systems change."
    else:
        default = RunOptions(
            **{name: value for name, value in vars(saved).items() if name not in ("recipe", "flags")}
        )
    options = tyro.cli(RunOptions, default=default, args=arguments, prog=prog, description=description)
    if not names_data and options.data is None:
        raise InputError(f"{first.config}: this run did not record where its data is; give --data too")
    return options, saved


def _usual_folder(options: RunOptions) -> Path:
    usual, settings = PRESETS[options.preset](), options.settings
    parts = [
        options.preset,
        options.data and Path(options.data).resolve().name,
        options.recipe,
        options.init_from and "continued",
        settings.pretrained and Path(settings.pretrained).name,
        settings.solver != usual.solver and settings.solver,
        *settings.proposer * (options.config is None),
        *settings.composer * (options.config is None),
        settings.system != usual.system and settings.system,
        settings.strategy != usual.strategy and settings.strategy,
        settings.seed != usual.seed and f"seed{settings.seed}",
    ]
    return Path("runs", "-".join(part.replace(":", "-") for part in parts if part))


def _plan(
    options: RunOptions, flags: Changes, out: Path, saved: Plan | None, facts: Facts
) -> tuple[Plan, str]:
    """The plan, and why it has its recipe."""
    preset, named = options.preset, options.recipe
    typed = json.loads(json.dumps({name: flags[name] for name in flags.keys() - {"seed"}}))
    started = _started_plan(sorted(out.glob("seed-*")) if options.seeds else [out], options)
    if started is not None and saved is None and started.flags in (None, typed):
        # So a command resumes its folder, whatever the defaults have become.
        recipe, reason, typed = started.recipe, "the run was started with it", started.flags
        settings = with_flags(started.settings, {"seed": options.settings.seed, **flags})
    elif options.init_from is not None and options.init_from != (saved and saved.init_from):
        start, reason = StartingPoint(options.init_from), f"{options.init_from} has it"
        recipe, kept = start.settings()
        chosen = {} if saved is None else _chosen(saved, facts)
        if not flags.keys().isdisjoint(_OF_PARTS):
            kept = {
                name: value for name, value in kept.items() if name not in ("method", "proposer", "composer")
            }
        asked = {**chosen, **kept, **SYSTEMS[flags.get("system", "demogen")], **flags}
        start.require_fit(changed(options.settings, asked))  # other conflicts would only follow from this
        settings = build_settings(preset, recipe := named or recipe, facts, asked)
    elif saved is not None:
        recipe, reason = named or saved.recipe, f"{options.config} has it"
        if (preset, recipe) == (saved.preset, saved.recipe) and flags.keys().isdisjoint(_OF_PARTS):
            settings = with_flags(saved.settings, flags)
        else:  # the saved values of another preset or part must go, and those that the user had chosen stay
            recipe = "veto" if flags.get("system") == "veto" else recipe
            dropped = SYSTEMS[flags.get("system", "demogen")]
            chosen = {name: value for name, value in _chosen(saved, facts).items() if name not in dropped}
            settings = build_settings(preset, recipe, facts, {**chosen, **flags})
    else:
        recipe, reason = choose_recipe(preset, options.settings.system, facts)
        settings = build_settings(preset, recipe := named or recipe, facts, flags)
    inputs = {name: getattr(options, name) for name in ("data", "support_set", "init_from")}
    plan = Plan(preset=preset, recipe=recipe, flags=typed, settings=settings, **inputs)
    return plan, "--recipe names it" if named else reason


def _chosen(saved: Plan, facts: Facts) -> dict[str, Any]:
    """The settings of a plan that its preset, recipe, system and strategy do not explain."""
    names = {"system": saved.settings.system, "strategy": saved.settings.strategy}
    usual = by_name(build_settings(saved.preset, saved.recipe, facts, names))
    return names | {name: value for name, value in by_name(saved.settings).items() if value != usual[name]}


def _announced(plan: Plan, reason: str, flags: Changes, facts: Facts) -> str:
    settings = plan.settings
    proposers, composers = (", ".join(names) or "none" for names in (settings.proposer, settings.composer))
    line = f"recipe: {plan.recipe}, because {reason}. "
    line += f"Solver: {settings.solver}; proposers: {proposers}; composers: {composers}"
    usual = PARTS[plan.recipe][2][0]
    is_asked = "composer" in flags or ICL_ARCHITECTURE in {**SYSTEMS[settings.system], **flags}
    if settings.composer[:1] == ("in-context",) != (usual,) and not is_asked:
        line += f", since {usual} cannot use such supports"
    if settings.solver == "copying" and facts.is_written_by_people:
        line += ". This looks like people's language, so you may also try --pretrained MODEL"
    return line + "."


def _facts(options: RunOptions, out: Path) -> Facts:
    if options.data is not None:
        data = open_dataset(options.data)
        return Facts(lambda: data)
    first = out / f"seed-{options.seeds[0]}" if options.seeds else out
    return Facts(lambda: build_gscan(options.settings, out / "data", RunFolder(first)))


def _started_plan(folders: list[Path], options: RunOptions) -> Plan | None:
    """The plan of the work in these folders, if this command has its names."""
    for folder in filter(has_stages, folders):
        if (folder / PLAN).exists() or (folder / "results.json").exists():
            plan = find_plan(folder)[0]
            is_same = plan.settings.system == options.settings.system and options.recipe in (
                None,
                plan.recipe,
            )
            is_same &= plan.preset == options.preset or not (folder / PLAN).exists()
            is_same &= plan.flags is not None or plan.settings.strategy == options.settings.strategy
            return plan if is_same else None
    return None
