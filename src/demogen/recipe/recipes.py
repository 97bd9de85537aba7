"""The named recipes, and the one place where a run's settings are put together.

The layers, each over the last: the preset, the recipe, the system, what the parts require, the flags.
"""

from collections.abc import Callable
from typing import Any

from demogen.datasets_scripts.strategies import find_strategy, strategy_names
from demogen.recipe.changes import Changes, by_name, changed, flag
from demogen.recipe.facts import Facts
from demogen.recipe.presets import DEFAULT_PRESET, PAPER_PRESETS, PRESETS, Settings
from demogen.recipe.systems import ARCHITECTURE, SYSTEMS
from demogen.train.copying import sized_for
from modeling_demogen import InputError
from modeling_demogen.configuration_demogen import COUNTING_ARCHITECTURES, check_settings
from modeling_demogen.edits import MOST_SQUARES
from modeling_demogen.registry import find_part

# Each recipe's solver, proposers and composers.
PARTS: dict[str, tuple[str, tuple[str, ...], tuple[str, ...]]] = {
    "grid": ("bootstrap", ("demogen", "wraps", "goals"), ("squares", "wraps", "goals")),
    "text": ("copying", ("grammar", "steps", "edits", "examples"), ("grammar", "steps", "rewrites")),
    "paper": ("bootstrap", ("demogen",), ("in-context",)),
    "veto": ("bootstrap", ("demogen",), ("in-context",)),
}
ICL_ARCHITECTURE = "icl.model.architecture"
# The composers that are an in-context model, which trains on the supports of the first proposer.
TRAINED_COMPOSERS = ("squares", "in-context")
READER: Changes = {
    ARCHITECTURE: "reader",
    "bootstrap.model.reader_size": 32,
    # The reader guards the referent, so the generator may rewrite all the rest, and need not judge the state.
    "generator.max_deletion_rate": 1.0,
    "generator.state_only_share": 0.0,
    "supports.ranking": "manner",
    "supports.corruption": "random",
    "supports.deletion_rate": 0.9,
    "supports.temperature": 1.3,
    "supports.samples": 32,
}
# With a reader, the decoder only has to find its way, which it learns sooner from more and smaller updates.
# It keeps its four heads: with two, some seeds fix both on the referent, and never see a wall.
LIGHT_DECODER: Changes = {
    "bootstrap.model.hidden_size": 48,
    "bootstrap.batch_size": 32,
    "bootstrap.steps": 3500,
    "bootstrap.examples": 64_000,
}
SHORTEST_USEFUL_RUN = 1.02  # on average; below it, run tokens only enlarge the vocabulary
QUICK_PRESETS = ("tiny", "cpu")


def choose_recipe(preset: str, system: str, facts: Facts) -> tuple[str, str]:
    """The recipe of a run that names none, and why."""
    if system == "veto":
        return "veto", "--system veto names it"
    if preset in PAPER_PRESETS:
        return "paper", f"--preset {preset} is the paper's"
    if facts.has_grid:
        return "grid", "the states are grids"
    return "text", "the data has no grid"


def build_settings(preset: str, recipe: str, facts: Facts, flags: Changes) -> Settings:
    """A run's settings, checked. `flags` are the user's, with any system and strategy among them."""
    budget, system = PRESETS[preset](), SYSTEMS[flags.get("system", "demogen")]
    asked = {**system, **flags}
    parts = _parts(recipe, asked, budget)
    tuned = _TUNINGS[recipe](preset, facts, asked | parts)
    # The paper's presets spell actions in their own way, which their baselines share.
    spelling = {"max_run": budget.max_run} if preset in PAPER_PRESETS else {}
    return with_flags(changed(budget, tuned, system, spelling, parts), {**flags, **parts})


def _parts(recipe: str, asked: Changes, budget: Settings) -> dict[str, Any]:
    """The recipe's parts, with those that the flags exchange."""
    solver, proposers, composers = PARTS[recipe]
    solver = asked.get("solver", "pretrained" if asked.get("pretrained") else solver)
    strategy = asked.get("strategy", "demogen")
    if "proposer" in asked:
        proposers = asked["proposer"]
    elif strategy != "demogen":
        proposers = (strategy, *proposers[1:] * (recipe != "text"))
    takes_squares = recipe == "text" or (proposers[:1], asked.get("supports.ranking", "analogy")) == (
        ("demogen",),
        "analogy",
    )
    architecture = asked.get(ICL_ARCHITECTURE)
    if "composer" in asked:
        composers = asked["composer"]
    elif architecture is not None or strategy != "demogen" or not takes_squares:
        own = tuple(name for name in composers if name in proposers)
        composers = ("squares" if architecture == "composer" else "in-context", *own)
    if not set(composers).isdisjoint(TRAINED_COMPOSERS) or (proposers and proposers[0] in strategy_names()):
        strategy = proposers[0] if proposers else "demogen"
    if asked.get("method", budget.method) != "in-context":
        proposers = composers = ()
    if asked.get("method") == "augmented":
        solver = "bootstrap"
    return {
        "solver": solver,
        "proposer": tuple(proposers),
        "composer": tuple(composers),
        "strategy": strategy,
    }


def _has_reader(facts: Facts, asked: Changes) -> bool:
    if ARCHITECTURE in asked:
        return asked[ARCHITECTURE] == "reader"
    return asked.get("bootstrap.model.moving_frame", True) and facts.reaches_entities


def _veto(preset: str, facts: Facts, asked: Changes) -> Changes:
    if _has_reader(facts, asked):
        return {**READER, "icl.model.edits": "manner"}
    # Judging which instructions fit a state takes the generator three times as long to learn.
    return {"generator.steps": 3 * PRESETS[preset]().generator.steps}


def _grid(preset: str, facts: Facts, asked: Changes) -> Changes:
    usual, has_reader = PRESETS[preset](), _has_reader(facts, asked)
    changes: dict[str, object] = {"supports.ranking": "analogy", "supports.count": 3 * MOST_SQUARES}
    if has_reader:
        changes = {**READER, **changes, "supports.samples": usual.supports.samples}
        changes |= {f"bootstrap.model.{verb}_patches": facts.has_pictures for verb in ("splits", "scales")}
        changes["bootstrap.far_share"] = 0.2
        changes |= {"bootstrap.reader_restarts": 4, "bootstrap.nesting_steps": usual.bootstrap.steps // 2}
        # The reader often solves its task early.
        if preset in QUICK_PRESETS:
            changes |= {
                "bootstrap.trial_share": 0.4,
                "bootstrap.retry_size": usual.bootstrap.model.hidden_size,
            }
        changes |= LIGHT_DECODER if preset == DEFAULT_PRESET else {}
    if has_reader and preset == DEFAULT_PRESET and facts.is_written_by_people:
        # Varied wordings take the generator longer to learn, and its garbled samples complete no square.
        changes["generator.steps"] = 3 * usual.generator.steps
        changes["generator.examples"] = 3 * (usual.generator.examples or 0) or None
    if facts.actions_in_run < SHORTEST_USEFUL_RUN:
        changes["max_run"] = 1
    if "squares" not in asked["composer"]:
        return changes
    # Squares of manners show few kinds of change, and a head start knows most of those.
    is_quick = has_reader and preset in QUICK_PRESETS
    return changes | {
        "icl.head_start": is_quick,
        "icl.steps": round(usual.icl.steps * 0.75),
        # A query gives several squares, and a square four episodes.
        "icl.examples": usual.icl.examples and usual.icl.examples // (10 if is_quick else 4),
    }


def _paper(preset: str, facts: Facts, asked: Changes) -> Changes:
    """The paper's method, which its own presets already are, at another preset's budget."""
    if preset in PAPER_PRESETS:
        return {}
    sampling = ("temperature", "corruption", "single_edits", "ranking")
    paper = by_name(PRESETS["paper"]())
    changes = {f"supports.{name}": paper[f"supports.{name}"] for name in sampling}
    changes |= {ARCHITECTURE: "paper", "max_run": 1, "teach": False, "generator.state_only_share": 0.0}
    return changes | SYSTEMS["dg-permute-actions"]


def _text(preset: str, facts: Facts, asked: Changes) -> Changes:
    if asked["solver"] != "copying":
        return {}
    # The data decides the size of the solver, and the preset how much more or less than usual to train it.
    sized, steps = sized_for(facts.data), PRESETS[preset]().bootstrap.steps
    needed = sized.get("bootstrap.steps", steps)
    scaled = needed * steps // PRESETS[DEFAULT_PRESET]().bootstrap.steps
    return sized | {"bootstrap.steps": max(scaled, min(needed, steps))}


# What a recipe changes in a preset, by the preset's name, the facts of the data, and the flags and parts.
_TUNINGS: dict[str, Callable[[str, Facts, Changes], Changes]] = {
    "grid": _grid,
    "text": _text,
    "paper": _paper,
    "veto": _veto,
}


def with_flags(settings: Settings, flags: Changes) -> Settings:
    """`settings` with the user's flags, and with whatever those require and leave open; checked."""
    required = {name: value for name, (value, _) in _required(changed(settings, flags)).items()}
    settings = changed(settings, required, flags)
    _validate(settings)
    return settings


def _required(settings: Settings) -> dict[str, tuple[object, str]]:
    """The values without which the in-context model cannot use its supports, each with the reason."""
    required: dict[str, tuple[object, str]] = {}
    if set(settings.composer).isdisjoint(TRAINED_COMPOSERS):
        return required
    strategy, ranking = f"--strategy {settings.strategy}", f"supports.ranking {settings.supports.ranking}"
    if "squares" in settings.composer:
        required[ICL_ARCHITECTURE] = ("composer", "the composer squares")
        if settings.strategy == "demogen":
            required["supports.ranking"] = ("analogy", "the composer squares, which needs squares")
    elif find_strategy(settings.strategy).other_states:
        reason = f"{strategy}, whose supports come from other states"
        required |= dict.fromkeys(("icl.model.support_states", "icl.model.sees_query"), (True, reason))
    if settings.icl.model.architecture == "paper":
        if settings.icl.warm_steps:
            required["icl.model.hide_state"] = (False, "a warm start, which has no supports to go by")
        if (kind := find_strategy(settings.strategy)).other_states or not kind.needs_generator:
            required["icl.model.hide_state"] = (False, f"{strategy}, whose supports may not hold the answer")
    if settings.strategy != "demogen" or settings.supports.ranking != "manner":
        source = ranking if settings.strategy == "demogen" else strategy
        required["icl.model.edits"] = ("words", f"{source}, whose supports differ in more than their manner")
    return required


def _validate(settings: Settings) -> None:
    check_settings(settings)
    values = by_name(settings)
    for name, (value, reason) in _required(settings).items():
        if values[name] != value:
            raise InputError(f"{flag(name, values[name])} conflicts with {reason}; leave the flag out")
    find_strategy(settings.strategy)
    for role in ("solver", "proposer", "composer"):
        for name in [settings.solver] if role == "solver" else values[role]:
            if (role, name) != ("proposer", settings.strategy):
                find_part(name, role)
    if "in-context" in settings.composer and values[ICL_ARCHITECTURE] == "composer":
        raise InputError(
            "the composer in-context reads no squares; give --composer squares, or another model"
        )
    if (settings.solver == "pretrained") != (settings.pretrained is not None):
        raise InputError("--pretrained MODEL is for the solver pretrained, which needs it")
    for name in [ARCHITECTURE, *[ICL_ARCHITECTURE] * (settings.method == "in-context")]:
        if settings.max_loop > 1 and values[name] in COUNTING_ARCHITECTURES:
            raise InputError(f"{name} {values[name]} cannot read loops; add --max-loop 1")
    by_manner = settings.strategy == "demogen" and settings.supports.ranking == "manner"
    if by_manner and settings.method != "bootstrap" and values[ARCHITECTURE] != "reader":
        raise InputError(
            "supports.ranking manner needs the reader; for another bootstrap, give --system no-reader"
        )
