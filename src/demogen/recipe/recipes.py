"""The named recipes, and the one place where a run's settings are put together.

The layers, each over the last: the preset, the recipe, the system, what the supports require, the flags.
"""

from collections.abc import Callable

from demogen.datasets_scripts.strategies import find_strategy
from demogen.recipe.changes import Changes, by_name, changed, flag
from demogen.recipe.facts import Facts
from demogen.recipe.presets import PAPER_PRESETS, PRESETS, Settings
from demogen.recipe.systems import ARCHITECTURE, SYSTEMS
from modeling_demogen import InputError
from modeling_demogen.configuration_demogen import COUNTING_ARCHITECTURES, check_settings
from modeling_demogen.squares import MOST_SQUARES

READER: Changes = {
    ARCHITECTURE: "reader",
    # The reader guards the referent, so the generator may rewrite all the rest, and need not judge the state.
    "generator.max_deletion_rate": 1.0,
    "generator.state_only_share": 0.0,
    "supports.ranking": "manner",
    "supports.corruption": "random",
    "supports.deletion_rate": 0.9,
    "supports.temperature": 1.3,
    "supports.samples": 32,
    "icl.model.edits": "manner",
}
COMPOSING: Changes = {"supports.ranking": "analogy", "icl.model.architecture": "composer"}
SHORTEST_USEFUL_RUN = 1.02  # on average; below it, run tokens only enlarge the vocabulary


def _no_reader(preset: str, facts: Facts) -> Changes:
    # Judging which instructions fit a state takes the generator three times as long to learn.
    # A smoke run need not learn it.
    return {} if preset == "tiny" else {"generator.steps": 3 * PRESETS[preset]().generator.steps}


def _analogy(preset: str, facts: Facts) -> Changes:
    usual = PRESETS[preset]()
    changes: dict[str, object] = {"icl.steps": usual.icl.steps * 3 // 4}
    if facts.reaches_entities:
        changes |= {**READER, "icl.model.edits": "words", "supports.samples": usual.supports.samples}
        changes |= {"bootstrap.far_share": 0.2, "bootstrap.model.splits_patches": facts.has_pictures}
        if preset != "tiny":
            changes |= {"bootstrap.reader_restarts": 4, "bootstrap.nesting_steps": usual.bootstrap.steps // 2}
        if preset == "cpu":
            # The reader often solves its task early, and its squares of manners show few kinds of change.
            changes |= {"bootstrap.trial_share": 0.45, "icl.steps": usual.icl.steps // 2}
    elif not facts.has_states and preset != "tiny":
        # All that such a task has to teach is in its instructions' structure, which is slower to learn.
        changes["bootstrap.steps"] = usual.bootstrap.steps * 5 // 4
        if facts.action_symbols > usual.bootstrap.model.hidden_size:
            changes["bootstrap.model.hidden_size"] = usual.bootstrap.model.hidden_size * 3 // 2
    if facts.actions_in_run < SHORTEST_USEFUL_RUN:
        changes["max_run"] = 1
    return changes | {
        **COMPOSING,
        "supports.count": 3 * MOST_SQUARES,
        # A query gives several squares, and a square four episodes.
        "icl.examples": usual.icl.examples and usual.icl.examples // 4,
    }


# A recipe gives its changes to a preset, by the preset's name and the facts of the data.
RECIPES: dict[str, Callable[[str, Facts], Changes]] = {
    "analogy": _analogy,
    "veto": lambda preset, facts: READER,
    "no-reader": _no_reader,
    "paper": lambda preset, facts: {},
}
# What `--system demogen` means, with the default strategy and a preset that is not the paper's.
DEFAULT_RECIPE = "analogy"
# Settings that only the veto recipe and its variants read. A flag for one of them selects that recipe.
VETO_SETTINGS = (
    "method",
    ARCHITECTURE,
    "bootstrap.model.moving_frame",
    "supports.ranking",
    "supports.surprise_margin",
    "supports.single_edits",
    "supports.draft",
    "supports.veto",
    "supports.gold_filter",
    "icl.spoil_share",
    "icl.hide_share",
    "icl.thin_share",
    "icl.copy_share",
    "icl.permute_actions",
    "icl.permute_words",
    "icl.model.architecture",
    "icl.model.support_states",
    "icl.model.sees_query",
    "icl.model.edits",
)


def veto_flags(flags: Changes) -> list[str]:
    """Those of the user's flags that select the veto recipe, as typed. A flag that asks for analogy wins."""
    if flags.items() & COMPOSING.items():
        return []
    return [flag(name, value) for name, value in flags.items() if name in VETO_SETTINGS]


def choose_recipe(preset: str, system: str, strategy: str, facts: Facts, flags: Changes) -> str:
    """The recipe of a new run."""
    is_default = system == strategy == "demogen" and preset not in PAPER_PRESETS and not veto_flags(flags)
    if is_default:
        return DEFAULT_RECIPE
    # Whoever names another bootstrap and also its ranking has adapted the veto recipe by hand.
    other_bootstrap = flags.get(ARCHITECTURE, "reader") != "reader" and "supports.ranking" not in flags
    rules_out_reader = other_bootstrap or flags.get("bootstrap.model.moving_frame") is False
    return _veto_recipe(preset, system, has_reader=facts.is_benchmark and not rules_out_reader)


def released_recipe(preset: str, system: str, facts: Facts) -> str:
    """The recipe of a run that release 0.1 started. Its folder does not say."""
    return _veto_recipe(preset, system, has_reader=facts.is_benchmark and preset != "tiny")


def recipe_of(preset: str, values: Changes) -> str:
    """The recipe that suits finished settings, such as a bundle's, which do not name theirs."""
    if values.get("icl.model.architecture") == "composer":
        return "analogy"
    if values[ARCHITECTURE] == "reader":
        return "veto"
    return "paper" if preset in PAPER_PRESETS else "no-reader"


def _veto_recipe(preset: str, system: str, has_reader: bool) -> str:
    architecture = SYSTEMS[system].get(ARCHITECTURE)
    if architecture == "reader":
        return "veto"
    if preset in PAPER_PRESETS:
        return "paper"
    return "veto" if has_reader and architecture is None else "no-reader"


def build_settings(
    preset: str,
    system: str,
    strategy: str,
    facts: Facts,
    flags: Changes | None = None,
    recipe: str | None = None,
) -> Settings:
    """A run's settings, checked. `flags` are the user's, and `recipe` replaces the usual choice."""
    flags = flags or {}
    recipe = recipe or choose_recipe(preset, system, strategy, facts, flags)
    names = {"system": system, "strategy": strategy}
    budget = PRESETS[preset]()
    # The paper's presets spell actions in their own way, which their baselines share.
    spelling = {"max_run": budget.max_run} if preset in PAPER_PRESETS else {}
    return with_flags(
        changed(budget, RECIPES[recipe](preset, facts), SYSTEMS[system], spelling, names), flags
    )


def with_flags(settings: Settings, flags: Changes) -> Settings:
    """`settings` with the user's flags, and with whatever those require and leave open; checked."""
    required = {name: value for name, (value, _) in _required(changed(settings, flags)).items()}
    settings = changed(settings, required, flags)
    _validate(settings)
    return settings


def _required(settings: Settings) -> dict[str, tuple[object, str]]:
    """The values without which the in-context model cannot use its supports, each with the reason."""
    required: dict[str, tuple[object, str]] = {}
    strategy = f"--strategy {settings.strategy}"
    if find_strategy(settings.strategy).other_states:
        reason = f"{strategy}, whose supports come from other states"
        required |= dict.fromkeys(("icl.model.support_states", "icl.model.sees_query"), (True, reason))
    if settings.strategy != "demogen" or settings.supports.ranking != "manner":
        source = (
            f"supports.ranking {settings.supports.ranking}" if settings.strategy == "demogen" else strategy
        )
        required["icl.model.edits"] = ("words", f"{source}, whose supports differ in more than their manner")
    if settings.icl.model.architecture == "composer" and settings.strategy == "demogen":
        required["supports.ranking"] = ("analogy", "the composer, which needs squares")
    return required


def _validate(settings: Settings) -> None:
    check_settings(settings)
    values = by_name(settings)
    for name, (value, reason) in _required(settings).items():
        if values[name] != value:
            raise InputError(f"{flag(name, values[name])} conflicts with {reason}; leave the flag out")
    models = [ARCHITECTURE, *["icl.model.architecture"] * (settings.method == "in-context")]
    for name in models:
        if settings.max_loop > 1 and values[name] in COUNTING_ARCHITECTURES:
            raise InputError(f"{name} {values[name]} cannot read loops; add --max-loop 1")
    by_manner = settings.strategy == "demogen" and settings.supports.ranking == "manner"
    if by_manner and settings.method != "bootstrap" and values[ARCHITECTURE] != "reader":
        raise InputError(
            "supports.ranking manner needs the reader; for another bootstrap, give --system no-reader"
        )
