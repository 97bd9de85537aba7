"""What a run's parts ask of it: their classes, the models that they work with, and the settings they read."""

from typing import Any

from demogen.datasets_scripts.strategies import find_strategy, proposer, strategy_names
from demogen.recipe.presets import Settings
from modeling_demogen.registry import BUILT_IN, find_part


def stored_name(name: str) -> str:
    """What a bundle calls a part. One that is only a strategy needs a proposer around it."""
    return proposer.NAME if name not in BUILT_IN and name in strategy_names() else name


def part_classes(settings: Settings) -> dict[str, Any]:
    names = dict.fromkeys([settings.solver, *settings.proposer, *settings.composer])
    return {name: find_part(stored_name(name)) for name in names}


def models_needed(settings: Settings) -> list[str]:
    """Those of the paper's three models that the run trains, in order. FT has `augmented` for `icl`."""
    needed = {model for part in part_classes(settings).values() for model in part.models}
    if settings.method == "augmented":
        needed.add("augmented")
    if needed & {"icl", "augmented"} or settings.strategy in set(settings.proposer) - BUILT_IN.keys():
        strategy = find_strategy(settings.strategy)
        needed |= {"generator"} if strategy.needs_generator else set()
        needed |= {"bootstrap"} if settings.strategy in strategy_names() else set()
    return [name for name in ("bootstrap", "generator", "icl", "augmented") if name in needed]


def settings_read(settings: Settings) -> list[str]:
    """The starts of the dotted names of those that its parts are fitted with."""
    return [name for part in part_classes(settings).values() for name in part.reads]
