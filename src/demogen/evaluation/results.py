"""What a results file says about each split, and its table."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from tabulate import tabulate

from demogen.evaluation.paper_figures import SCORES, PaperScores
from modeling_demogen import DemoGenModel
from modeling_demogen.analogy import REWRITES
from modeling_demogen.rules import PRIOR, priors_of

FORMAT_VERSION = 1
UNSEEN = "unseen_template"  # paraphrased data: training has no instruction in this wording
WITHOUT_RULES = "exact_match_without_rules"

# What is so of one answer. Each entry is counted, but for those in `_NOT_COUNTS`: its `error` if it was
# refused, its value in the breakdown's column, and whether its referent is the target (None if it has none).
Outcome = dict[str, Any]
_NOT_COUNTS = (UNSEEN, "error", "group", "confidence", "referent", "composed")
SURE = 0.9  # the confidence above which an answer counts as sure
_COVERAGE_POINTS = 20
_CAUSES_KEPT = 10


def wilson_interval(correct: int, examples: int, z: float = 1.96) -> list[float]:
    """The 95% interval of a share. It covers the choice of examples, not the choice of seed."""
    centre = correct + z**2 / 2
    margin = z * math.sqrt(correct * (examples - correct) / examples + z**2 / 4)
    return [round(abs(centre + sign * margin) / (examples + z**2), 4) for sign in (-1, 1)]


def auroc(scores: Sequence[float], is_right: Sequence[bool]) -> float | None:
    """The chance that a right answer scores above a wrong one, with half for a tie. It takes one of each."""
    values, mask = np.asarray(scores, float), np.asarray(is_right, bool)
    right, wrong = values[mask], np.sort(values[~mask])
    if not (len(right) and len(wrong)):
        return None
    beaten = np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")
    return float(beaten.mean() / (2 * len(wrong)))


def summarise(outcomes: Sequence[Outcome], by: str | None = None, strict: bool = False) -> dict[str, Any]:
    """Scores and counts. An outcome may leave out what is false; a count that all leave out is absent.

    Under `strict` an answer with a warning is wrong, except in the figures that judge the doubts themselves.
    """
    doubts = _doubts(outcomes)
    if strict:
        outcomes = [each | {"correct": False} if each.get("warned") else each for each in outcomes]
    examples = len(outcomes)
    counts: Counter[str] = Counter()
    for outcome in outcomes:
        counts.update({name: +value for name, value in outcome.items() if name not in _NOT_COUNTS})
    scores = _shares(outcomes, "bootstrap_correct" in counts)
    scores |= {"interval": wilson_interval(counts["correct"], examples), **counts, **doubts}
    if composers := sorted({name for outcome in outcomes for name in outcome.get("composed", ())}):
        answers = [outcome.get("composed", {}) for outcome in outcomes]
        scores["composer_exact_match"] = {name: _share(answers, name) for name in composers}
    if counts["used_rule"]:
        kept = [outcome for outcome in outcomes if not (strict and outcome.get("warned"))]
        without = sum(bool(outcome.get("correct_without_rules", outcome["correct"])) for outcome in kept)
        scores |= {"correct_without_rules": without, WITHOUT_RULES: without / examples, "prior": PRIOR}
    if counts["refused"]:
        causes = Counter(outcome["error"] for outcome in outcomes if "error" in outcome)
        scores["refusals"] = dict(causes.most_common(_CAUSES_KEPT))
    if UNSEEN in outcomes[0]:
        scores[UNSEEN] = _shares([each for each in outcomes if each[UNSEEN]], "bootstrap_correct" in counts)
    if by is not None:
        groups = defaultdict(list)
        for outcome in sorted(outcomes, key=lambda each: (each["group"] is None, each["group"])):
            groups["" if outcome["group"] is None else str(outcome["group"])].append(outcome)
        parts = {value: _shares(found, "bootstrap_correct" in counts) for value, found in groups.items()}
        scores["by"] = {by: parts}
    return scores


def _share(outcomes: Sequence[Outcome], name: str) -> float | None:
    return fmean(bool(outcome.get(name)) for outcome in outcomes) if outcomes else None


def _shares(outcomes: Sequence[Outcome], has_bootstrap: bool) -> dict[str, Any]:
    """The scores of a split or a part of one, which may be empty."""
    scores = {"exact_match": _share(outcomes, "correct"), "examples": len(outcomes)}
    return scores | (
        {"bootstrap_exact_match": _share(outcomes, "bootstrap_correct")} if has_bootstrap else {}
    )


def _doubts(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """How well the answers know when they are wrong. What no answer gives grounds for is absent."""
    scores: dict[str, Any] = {}
    if answers := [outcome for outcome in outcomes if "warned" in outcome]:
        for name, warned in (("exact_match_with_warning", True), ("exact_match_without_warning", False)):
            scores[name] = _share([each for each in answers if each["warned"] == warned], "correct")
    if rated := [outcome for outcome in outcomes if "confidence" in outcome]:
        scores["confidence_auroc"] = auroc([e["confidence"] for e in rated], [e["correct"] for e in rated])
        sure = [each for each in rated if each["confidence"] > SURE]
        scores |= {"sure": len(sure), "exact_match_when_sure": _share(sure, "correct")}
        surest = np.cumsum([each["correct"] for each in sorted(rated, key=lambda each: -each["confidence"])])
        kept = np.unique(np.linspace(0, len(rated), _COVERAGE_POINTS + 1).astype(int))[1:].tolist()
        scores["coverage"] = [[round(n / len(outcomes), 4), round(int(surest[n - 1]) / n, 4)] for n in kept]
    labelled = [outcome for outcome in outcomes if "referent" in outcome]
    if any(outcome["referent"] is not None for outcome in labelled):
        scores["referent_accuracy"] = _share(labelled, "referent")
    return scores


def published_scores(data: Mapping[str, Any]) -> dict[str, PaperScores]:
    """The paper's figures for a result's `data`. Those of a world never stand for its paraphrases."""
    if data["name"] in SCORES or data["name"].startswith("nl-"):
        return SCORES.get(data["name"], {})
    return SCORES.get(data["world"], {})


def priors(bundle: DemoGenModel) -> list[str]:
    """What this bundle assumes beyond the paper's method. docs/method.md explains each."""
    named = [] if bundle.bootstrap is None else _priors_of_models(bundle)
    named += [prior for part in bundle.parts.values() for prior in part.priors]
    return list(dict.fromkeys(named + ["taught rules"] * bool(bundle.rules)))


def _priors_of_models(bundle: DemoGenModel) -> list[str]:
    bootstrap, supports = bundle.bootstrap.config, bundle.support_settings
    solvers = [model.config for model in (bundle.bootstrap, bundle.icl) if model is not None]
    reads = bootstrap.architecture == "reader"
    has_lexicon = reads or (bootstrap.architecture == "fast" and bootstrap.lexicon)
    used = {
        "runs": bundle.processor.max_run > 1,
        "loops": bundle.processor.max_loop > 1,
        "small states": bootstrap.started_on_small_states,
        "weight penalty": any(config.had_weight_penalty for config in solvers),
        "averaged weights": any(config.has_averaged_weights for config in solvers),
        "attention noise": any(config.attention_noise for config in solvers),
        "patches": bootstrap.patch_values,
        "colour apart from outline": reads and bootstrap.patch_values and bootstrap.splits_patches,
        "shape apart from size": reads and bootstrap.splits_patches and bootstrap.scales_patches,
        "lexicon": has_lexicon and not bootstrap.patch_values and bootstrap.columns("named"),
        "relative offsets": (reads or bootstrap.architecture == "fast") and bootstrap.columns("row"),
        "moving frame": bootstrap.motions is not None,
        "compass": bootstrap.headings is not None,
        "short sight": bootstrap.sees_far,
        "reader": reads,
        "each entity by itself": bundle.grounding is not None and bundle.grounding.bar is not None,
        "nested clauses": bootstrap.saw_nested_clauses,
        "manner": reads,
    }
    if bundle.icl is not None:
        is_fast, composes = bundle.icl.config.architecture != "paper", "squares" in bundle.parts
        has_draft, voters = supports.draft and not composes, bundle.icl.config.vote_weights or {}
        is_ranked_by_likelihood = bundle.config.strategy == "demogen" and supports.ranking == "likelihood"
        used |= {
            "nearest supports": bundle.config.strategy == "demogen" and supports.ranking == "nearest",
            "supports by manner": bundle.config.strategy == "demogen" and supports.ranking == "manner",
            "single edits": is_ranked_by_likelihood and supports.single_edits,
            "sure supports": bundle.config.strategy.startswith("demogen") and supports.min_probability > 0,
            "positions in parts": not is_fast and bundle.icl.config.counts_in_parts,
            "hidden state": bundle.icl.config.hides_state,
            "fallback": supports.fallback_below > 0 and not composes,
            "warm start": bundle.icl.config.started_as_bootstrap,
            "equivariance": is_fast,
            "alignment": is_fast,
            "counting": is_fast and bundle.icl.config.counting,
            "draft": has_draft,
            "veto": has_draft and supports.veto,
            "familiarity": composes,
            "long drafts": composes and bootstrap.longest_answer is not None,
            "unsure drafts": composes and bootstrap.unsure_draft > 0,
            "squares": composes,
            "made-up squares": bundle.icl.config.saw_made_up_squares,
            "rewrites": not voters.keys().isdisjoint(REWRITES),
        }
    return [name for name, is_used in used.items() if is_used]


def leaks(bundle: DemoGenModel) -> list[str]:
    """The ways in which a query's answer reached this bundle. Results with any are no fair test."""
    used = {
        "gold filter": bundle.support_settings.gold_filter,
        "target first": bundle.processor and bundle.processor.state_schema["keeps_order"],
    }
    return [name for name, is_used in used.items() if is_used]


def results_table(results: Mapping[str, Any]) -> str:
    """One run's exact match, beside its bootstrap's and the paper's figures."""
    return _table([results], results["system"], each_seed=False)


def seeds_table(runs: Sequence[Mapping[str, Any]]) -> str:
    """The same for runs that differ in their seed: the means, and then every seed."""
    return _table(runs, f"{runs[0]['system']}, mean", each_seed=True)


def _table(runs: Sequence[Mapping[str, Any]], title: str, each_seed: bool) -> str:
    results, published = runs[0], published_scores(runs[0]["data"])
    papers = [published[name] for name in dict.fromkeys([results["system"], "tf"]) if name in published]
    table: dict[str, list[Any]] = defaultdict(list)
    alone = _alone(results)

    def add_row(label: str, split: str, name: str) -> None:
        scores = [run["splits"][split] for run in runs]
        values = [found.get(name, found["exact_match"]) for found in scores]
        row = {
            "split": label,
            "examples": scores[0]["examples"],
            title: f"{fmean(values):.3f}",
            alone: f"{fmean(found['bootstrap_exact_match'] for found in scores):.3f}",
        }
        if each_seed:
            row |= {f"seed {run['seed']}": f"{value:.3f}" for run, value in zip(runs, values, strict=True)}
        for paper in papers:
            row[f"paper's {paper.name}"] = (
                f"{paper.exact_match[split]:.2f}" if split in paper.exact_match else ""
            )
        for column, cell in row.items():
            table[column].append(cell)

    taught = {split for run in runs for split, scores in run["splits"].items() if WITHOUT_RULES in scores}
    for split in results["splits"]:
        add_row(f"{split} *" if split in taught else split, split, "exact_match")
        if split in taught:
            add_row(f"{split}, no rules", split, WITHOUT_RULES)
    notes = [f"Exact match. Priors beyond the paper's method: {', '.join(results['priors']) or 'none'}."]
    if taught:
        rules = [rule for run in runs for rule in run.get("rules", ())]
        phrases = dict.fromkeys(repr(rule["phrase"]) for rule in rules)
        notes.append(f"* With the rules for {', '.join(phrases)}. Their prior: {priors_of(rules)}.")
    if results.get("strict"):
        notes.append("STRICT: an answer with a warning counts as wrong.")
    tables = [laid_out(table), *_doubts_table(runs), *part_tables(runs)]
    return "\n\n".join([*tables, "\n".join(notes + caveats(runs))])


def _alone(results: Mapping[str, Any]) -> str:
    return (
        "bootstrap alone" if results.get("parts", {}).get("solver") in (None, "bootstrap") else "solver alone"
    )


def caveats(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The lines that go under any table of these runs."""
    results, notes = runs[0], []
    for split, scores in results["splits"].items():
        if scores.get("refused"):
            cause = _plain(next(iter(scores["refusals"])))
            notes.append(f"{split}: {scores['refused']} refused and counted as wrong; most often, {cause}.")
        if count := scores.get("with_unknown_actions"):
            notes.append(f"{split}: {count} with a gold action that training never had, and so wrong.")
    if results["oracle"]:
        notes.append("ORACLE: these supports come from the world's rules.")
    if results["leaks"]:
        notes.append(f"LEAK: {', '.join(results['leaks'])}. These figures are no fair test.")
    return notes


DOUBT_COLUMNS = {
    "familiar": "familiar",
    "warned": "warned",
    "exact_match_with_warning": "right if warned",
    "exact_match_without_warning": "right if not",
    "confidence_auroc": "confidence AUROC",
    "referent_accuracy": "referent right",
}


def doubt_cells(runs: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """A column for each figure on doubts that says something, with the mean over the runs."""
    splits = dict.fromkeys(split for run in runs for split in run["splits"])
    table = {"split": list(splits)}
    for name, title in DOUBT_COLUMNS.items():
        found = [[run["splits"].get(split, {}).get(name) for run in runs] for split in splits]
        known = [[value for value in values if value is not None] for values in found]
        if any(known):
            style = ".0f" if name in ("familiar", "warned") else ".3f"
            table[title] = [format(fmean(values), style) if values else "" for values in known]
    if "right if warned" not in table:
        table.pop("right if not", None)  # it is then the exact match
    return table if table.keys() - {"split", "warned"} else {}


def _doubts_table(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    return [laid_out(table)] if (table := doubt_cells(runs)) else []


def part_tables(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The examples whose wording training never had, and the breakdown by a column, where there are any."""
    return [laid_out(table) for table in part_cells(runs)]


def part_cells(runs: Sequence[Mapping[str, Any]]) -> list[dict[str, list[Any]]]:
    """The columns of those tables. Several runs' examples are pooled."""
    pooled: dict[tuple[str, ...], dict[tuple[str, ...], list[Any]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for split, scores in run["splits"].items():
            if (part := scores.get(UNSEEN)) and part["examples"]:
                pooled["unseen templates",][split,].append(part)
            for column, parts in scores.get("by", {}).items():
                for value, part in parts.items():
                    pooled["split", f"by {_plain(column)}"][split, _plain(value) or "(none)"].append(part)
    tables = []
    for heads, rows in pooled.items():
        table: dict[str, list[Any]] = defaultdict(list)
        for labels, parts in rows.items():
            counts = [part["examples"] for part in parts]
            for head, cell in zip((*heads, "examples"), (*labels, sum(counts)), strict=True):
                table[head].append(cell)
            for title, name in (
                (runs[0]["system"], "exact_match"),
                (_alone(runs[0]), "bootstrap_exact_match"),
            ):
                if name in parts[0]:
                    table[title].append(f"{fmean([part[name] for part in parts], counts):.3f}")
        tables.append(dict(table))
    return tables


def _plain(text: str) -> str:
    """A user's text, with nothing that a terminal would act on."""
    return text if text.isprintable() else repr(text)


def laid_out(table: Mapping[str, list[Any]]) -> str:
    labels = list(table).index("examples") if "examples" in table else 1
    alignment = ["left"] * labels + ["right"] * (len(table) - labels)
    return tabulate(table, "keys", disable_numparse=True, colalign=alignment)
