"""`demogen supports`."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro
from tabulate import tabulate

from demogen.datasets_scripts.runtime.files import read_json
from demogen.datasets_scripts.runtime.processes import processes
from demogen.datasets_scripts.storage import open_dataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import Resources, Strategy, find_strategy, strategy_names
from demogen.datasets_scripts.strategies.leaks import keeping_order, with_target_first
from demogen.datasets_scripts.strategies.support_sets import write_support_set
from demogen.loading import load_solvers, locate_bundle
from demogen.recipe.changes import given_flags
from demogen.recipe.ignored import warn_of_support_flags
from demogen.recipe.plans import settings_so_far
from demogen.recipe.presets import Settings
from demogen.train.loop import FINISHED
from modeling_demogen import (
    BootstrapModel,
    DemoGenConfig,
    DemoGenProcessor,
    GeneratorModel,
    InputError,
    SupportSettings,
)
from modeling_demogen.configuration_demogen import RetrievalSettings, bounded, check_settings
from modeling_demogen.retrieval import DESCRIPTION


@dataclass(kw_only=True)
class SupportOptions:
    strategy: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="STRATEGY")]
    """How supports are found."""
    data: str
    """A data set's folder or Hub id."""
    out: Path
    """The folder to write."""
    model: str | None = None
    """A bundle's folder or Hub id, or the folder of a run that has trained the models needed. A bundle's
    own settings become the defaults. Without a model, there are no drafts."""
    splits: tuple[str, ...] = ()
    """The splits to cover. The default is all."""
    limit: int | None = bounded(None, 1)
    """Cover this many random rows of each split. None covers all."""
    seed: int = bounded(0, 0, 2**32 - 1)
    """Seed of the rows and of their supports."""
    target_first: bool = False
    """A leak, for measuring what it is worth: list each state's target right after the agent."""
    supports: SupportSettings
    retrieval: RetrievalSettings


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    check_settings(options)
    if Path(options.data).is_file():
        raise InputError(
            f"{options.data}: --data names a data set. For the supports of a file of queries, with or "
            f"without answers, run `demogen prompt BUNDLE --input {options.data}`"
        )
    strategy = find_strategy(options.strategy)
    if options.model is None and (strategy.needs_generator or strategy.needs_bootstrap):
        raise InputError(f"the strategy {options.strategy} needs trained models; name them with --model")
    data = open_dataset(options.data)
    warn_of_support_flags(given_flags(arguments, options), options.strategy, options.supports)
    if options.model is None:
        processor, generator, bootstrap = learn_processor(data, Settings().max_run), None, None
        processor = keeping_order(processor) if options.target_first else processor
    else:
        processor, generator, bootstrap = _load_models(options.model, strategy)
    if options.target_first or processor.state_schema["keeps_order"]:
        data = with_target_first(data)
    resources = Resources(
        data, processor, generator, bootstrap, options.supports, options.seed, options.retrieval
    )
    limits = dict.fromkeys(options.splits or data.sizes, options.limit)
    written = write_support_set(options.strategy, resources, limits, options.out)
    if processes().is_main_process:
        print(tabulate(written.sizes.items(), ["split", "queries"], intfmt=",", disable_numparse=[0]))
        if strategy.oracle:
            print("These supports are an oracle's: they were made with the world's rules.")
        if leaks := written.about.get("leaks"):
            print(f"These supports were made with a leak: {', '.join(leaks)}.")


def _parse(arguments: list[str]) -> SupportOptions:
    first_pass = argparse.ArgumentParser("demogen supports", add_help=False, allow_abbrev=False)
    first_pass.add_argument("--model")
    supports, retrieval = _own_settings(first_pass.parse_known_args(arguments)[0].model)
    required: dict[str, Any] = dict.fromkeys(("strategy", "data", "out"), tyro.MISSING)
    return tyro.cli(
        SupportOptions,
        default=SupportOptions(**required, supports=supports, retrieval=retrieval),
        args=arguments,
        prog="demogen supports",
        description="Write a support set: a data set's rows, each with its supports. A rerun resumes. "
        f"The strategies are {', '.join(strategy_names())}.",
    )


def _own_settings(model: str | None) -> tuple[SupportSettings, RetrievalSettings]:
    """The settings of a bundle or of an unfinished run, or else the usual ones."""
    if model is None:
        return SupportSettings(), RetrievalSettings()
    if Path(model, "bootstrap").is_dir() and not Path(model, "model").is_dir():
        settings = settings_so_far(Path(model))
        return settings.supports, settings.retrieval
    folder = locate_bundle(model)
    try:
        description = next(folder.glob(f"*/{DESCRIPTION}"), None)
        retrieval = {} if description is None else read_json(description)["settings"]
        supports = DemoGenConfig.from_pretrained(folder).support_settings
        return SupportSettings(**supports), RetrievalSettings(**retrieval)
    except (KeyError, TypeError) as error:
        raise InputError(f"{model}: the bundle's settings are damaged or too new: {error}") from None


def _load_models(
    source: str, strategy: type[Strategy]
) -> tuple[DemoGenProcessor, GeneratorModel | None, BootstrapModel]:
    stage = Path(source, "bootstrap")
    if strategy.needs_generator or not (stage / FINISHED).is_file():
        return load_solvers(source)
    processor = DemoGenProcessor.from_pretrained(stage, trust_remote_code=False)
    return processor, None, BootstrapModel.from_pretrained(stage).to(processes().device)
