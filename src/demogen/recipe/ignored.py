"""Which settings a run never reads. A flag for one of them would pass for an ablation, and change nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.strategies import find_strategy
from demogen.datasets_scripts.strategies.generated import Generated
from demogen.datasets_scripts.strategies.retrieved import Retrieved
from demogen.datasets_scripts.strategies.support_sets import OF_ANSWERING
from demogen.recipe.changes import Changes, by_name, flag
from demogen.recipe.needs import models_needed, settings_read
from demogen.recipe.presets import Settings
from demogen.recipe.systems import SYSTEMS
from demogen.train.icl import can_be_packed
from modeling_demogen import InputError, SupportSettings

# What ignores some settings, and their names. A name that ends in a dot stands for all below it.
Ignored = tuple[str, Iterable[str]]

_SAMPLING = ("samples", "temperature", "corruption", "max_span", "deletion_rate", "single_edits")
# For each choice, the settings that it reads, of those that some other choice does not.
_BOOTSTRAP_READS = {
    "fast": {"encoder_layers", "attention_noise", "lexicon", "moving_frame"},
    "reader": {"moving_frame", "reader_size", "splits_patches", "scales_patches"},
    **{
        name: {"encoder_layers", "attention_noise", "factored_runs"}
        for name in ("paper", "roformer", "universal", "perceiver")
    },
    "vilbert": {"encoder_layers", "factored_runs"},
}
_OF_CONTEXTS = ("thin_share", "copy_share", "permute_words", "model.support_states")
_ICL_READS = {
    "fast": {"model.sees_query", "model.edits", "model.counting", *_OF_CONTEXTS},
    "composer": {"model.counting", "made_up_share", "head_start", "rewrites"},
    "paper": {
        "permute_actions",
        "model.factored_runs",
        "model.positions",
        "model.hide_state",
        *_OF_CONTEXTS,
    },
}
_OF_PACKED = ("icl.short_share", "icl.plain_share", "icl.warm_steps")
_OF_ANSWERING = [f"supports.{name}" for name in OF_ANSWERING]
_CORRUPTION_READS = {"span": {"max_span"}, "random": {"deletion_rate"}}
_RANKING_READS = {"nearest": {"surprise_margin"}}


def ignored_settings(settings: Settings, has_data: bool = False) -> dict[str, str]:
    """For each setting that this run never reads, what ignores it. `has_data`: the run builds no gSCAN."""
    return _by_setting(_in_run(settings, has_data), settings)


def warn_of_run_flags(flags: Changes, settings: Settings, has_data: bool, has_support_set: bool) -> None:
    ignored = ignored_settings(settings, has_data)
    typed = {flag(name, value): ignored[name] for name, value in flags.items() if name in ignored}
    if (changes := SYSTEMS[settings.system]) and changes.keys() <= ignored.keys():
        raise InputError(
            f"--system {settings.system} would change nothing, since {ignored[next(iter(changes))]} "
            "ignores it; add --recipe veto"
        )
    if has_support_set and "strategy" in ignored:
        typed["--support-set"] = ignored["strategy"]
    _warn(typed)


def warn_of_support_flags(flags: Changes, strategy: str, supports: SupportSettings) -> None:
    """The same for a support set that is written on its own."""
    drafts = ("a support set, which is the same either way", _OF_ANSWERING)
    ignored = _by_setting([drafts, *_in_supports(strategy, supports)], Settings())
    _warn({flag(name, value): ignored[name] for name, value in flags.items() if name in ignored})


def _warn(reasons: dict[str, str]) -> None:
    flags = defaultdict(list)
    for typed, reason in reasons.items():
        flags[reason].append(typed)
    for reason, found in flags.items():
        say(f"warning: {', '.join(found)} {'is' if len(found) == 1 else 'are'} ignored by {reason}")


def _by_setting(groups: Iterable[Ignored], settings: Settings) -> dict[str, str]:
    """The first reason for each setting, which is the broadest."""
    known, reasons = by_name(settings), dict[str, str]()
    for reason, names in groups:
        for name in names:
            for setting in [one for one in known if one.startswith(name)] if name[-1] == "." else [name]:
                reasons.setdefault(setting, reason)
    return reasons


def _unread(reads: dict[str, set[str]], choice: str, prefix: str) -> list[str]:
    return [prefix + name for name in sorted(set().union(*reads.values()) - reads.get(choice, set()))]


def _in_run(settings: Settings, has_data: bool) -> Iterator[Ignored]:
    if has_data:
        yield "a run with --data, which builds no gSCAN", ["data_seed", "data_fraction", "k_shot"]
    models, read = models_needed(settings), settings_read(settings)
    if settings.method == "augmented":
        read += ["supports.", "retrieval.", "icl.examples"]
        yield "the method augmented, which has no in-context model", _OF_ANSWERING
    read += [f"{name}." for name in models] + ["supports.", "retrieval."] * ("icl" in models)
    read += ["supports."] * ("generator" in models) + ["max_run", "max_loop", "target_first"] * bool(models)
    common = ("seed", "system", "method", "solver", "proposer", "composer", "pretrained", "teach", "limit")
    read += [*common, "data_", "k_shot", *["strategy", "support_seed"] * (len(models) > 1)]
    parts = ", ".join(dict.fromkeys([settings.solver, *settings.proposer, *settings.composer]))
    yield f"a run whose parts are {parts}", [n for n in by_name(settings) if not n.startswith(tuple(read))]
    if not models:
        return
    yield "the generator, whose batches are balanced by instruction", ["generator.group_by_length"]
    yield from _in_bootstrap(settings)
    yield from _in_supports(settings.strategy, settings.supports)
    yield from _in_context(settings)
    if not settings.icl.packed:
        yield "examples that are not packed", _OF_PACKED


def _in_bootstrap(settings: Settings) -> Iterator[Ignored]:
    model = settings.bootstrap.model
    if settings.solver != "copying":
        yield f"the solver {settings.solver}", ["bootstrap.voters"]
    unread = _unread(_BOOTSTRAP_READS, model.architecture, "bootstrap.model.")
    hint = "; the architecture fast reads it (--system no-reader)" * (model.architecture == "reader")
    of_fast = {"bootstrap.model." + name for name in _BOOTSTRAP_READS["fast"]}
    for name in unread:
        yield f"the bootstrap architecture {model.architecture}{hint * (name in of_fast)}", [name]
    if not settings.bootstrap.review_steps:
        yield "a bootstrap with no review steps", ["bootstrap.review_penalty"]
    if model.architecture != "reader":
        yield "a bootstrap that has no reader", ["bootstrap.nesting_steps", "bootstrap.reader_restarts"]
    if model.architecture != "reader" or settings.bootstrap.packed:
        yield "a bootstrap that has no reader, or is packed", ["bootstrap.far_share"]


def _in_supports(name: str, supports: SupportSettings) -> Iterator[Ignored]:
    strategy, reason = find_strategy(name), f"the strategy {name}"
    if not strategy.__module__.startswith("demogen."):
        return  # another package's strategy is given all these settings, and may read any
    if not issubclass(strategy, Retrieved):
        yield reason, ["retrieval."]
    elif strategy.method != "gandr":
        yield reason, ["retrieval.query_weight"]
    if not issubclass(strategy, Generated):
        yield reason, [f"supports.{setting}" for setting in _SAMPLING]
    if name != "demogen":
        yield reason, ["supports.ranking", *_unread(_RANKING_READS, "", "supports.")]
    yield f"the ranking {supports.ranking}", _unread(_RANKING_READS, supports.ranking, "supports.")
    yield (
        f"the corruption {supports.corruption}",
        _unread(_CORRUPTION_READS, supports.corruption, "supports."),
    )


def _in_context(settings: Settings) -> Iterator[Ignored]:
    architecture = settings.icl.model.architecture
    yield f"the in-context architecture {architecture}", _unread(_ICL_READS, architecture, "icl.")
    if architecture != "paper" and not settings.icl.model.sees_query:
        yield "an in-context model that does not see its query", ["icl.model.attention_noise"]
    if not can_be_packed(settings.icl, settings.supports.draft):
        names = ["icl.packed", *_OF_PACKED]
        yield "in-context training that is not the paper's, which is never packed", names
    if architecture == "composer":
        yield "the composer, which never sees a draft", ["supports.veto", "supports.fallback_below"]
    if (settings.strategy, settings.supports.ranking) == (
        "demogen",
        "analogy",
    ) and settings.bootstrap.model.architecture != "reader":
        yield "analogy without the reader, which samples nothing", [f"supports.{one}" for one in _SAMPLING]
    if not settings.supports.draft:
        yield "a run with no draft", ["supports.veto"]
