"""The options that `run` and `train` share: a preset, a system, and flags that override any setting."""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import tyro

from demogen.datasets_scripts.storage import open_dataset
from demogen.recipe.presets import PRESETS, Settings, without_reader
from demogen.recipe.run import Run
from demogen.recipe.systems import SYSTEMS, apply_system
from demogen.train.settings import Runtime
from modeling_demogen import InputError

DEFAULT_PRESET = "cpu"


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

    def folder(self) -> Path:
        usual, settings = PRESETS[self.preset](), self.settings
        parts = [
            self.preset,
            self.data and Path(self.data).resolve().name,
            settings.system != usual.system and settings.system,
            settings.strategy != usual.strategy and settings.strategy,
            settings.seed != usual.seed and f"seed{settings.seed}",
        ]
        return self.out or Path("runs", "-".join(part for part in parts if part))

    def runs(self) -> list[Run]:
        out = self.folder()
        if missing := [path for path in self.reuse if not path.is_dir()]:
            raise InputError(f"{missing[0]}: no such run folder to reuse")
        reuse = [found for path in self.reuse for found in (path, *sorted(path.glob("seed-*")))]
        if not self.seeds:
            return [Run(self.settings, out, self.data, self.support_set, self.runtime, reuse)]
        if self.settings.seed != PRESETS[self.preset]().seed:
            raise InputError("give either --seed or --seeds")
        folders = {seed: out / f"seed-{seed}" for seed in self.seeds}
        reuse += sorted({*folders.values(), *out.glob("seed-*")})
        return [
            Run(
                replace(self.settings, seed=seed),
                folder,
                self.data,
                self.support_set,
                self.runtime,
                reuse,
                out / "data",
            )
            for seed, folder in folders.items()
        ]


def parse_run_options(arguments: list[str], prog: str, description: str | None) -> RunOptions:
    first_pass = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False, usage="%(prog)s [OPTIONS]")
    first_pass.add_argument("--preset", choices=PRESETS, default=DEFAULT_PRESET)
    first_pass.add_argument("--system", choices=SYSTEMS, default=Settings().system)
    first_pass.add_argument("--data")
    start = first_pass.parse_known_args(arguments)[0]
    settings = PRESETS[start.preset]()
    # The reader needs actions that lead an agent to an entity, which only the benchmarks are known to have.
    if start.data and start.system != "reader" and open_dataset(start.data).world is None:
        without_reader(settings)
    default = RunOptions(preset=start.preset, settings=apply_system(start.system, settings))
    return tyro.cli(RunOptions, default=default, args=arguments, prog=prog, description=description)
