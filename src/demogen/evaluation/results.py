"""What a results file says about each split, and its table."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tabulate import tabulate

from demogen.evaluation.paper_figures import SCORES, PaperScores
from modeling_demogen import DemoGenModel
from modeling_demogen.rules import PRIOR

FORMAT_VERSION = 1
UNSEEN = "unseen_template"  # paraphrased data: training has no instruction in this wording
WITHOUT_RULES = "exact_match_without_rules"


def wilson_interval(correct: int, examples: int, z: float = 1.96) -> list[float]:
    """The 95% interval of a share. It covers the choice of examples, not the choice of seed."""
    centre = correct + z**2 / 2
    margin = z * math.sqrt(correct * (examples - correct) / examples + z**2 / 4)
    return [round(abs(centre + sign * margin) / (examples + z**2), 4) for sign in (-1, 1)]


def summarise(outcomes: Sequence[Mapping[str, bool]]) -> dict[str, Any]:
    """Scores and counts. An outcome may leave out what is false; a count that all leave out is absent."""
    examples = len(outcomes)
    counts: Counter[str] = Counter()
    for outcome in outcomes:
        counts.update({name: int(is_so) for name, is_so in outcome.items() if name != UNSEEN})
    scores: dict[str, Any] = {
        "exact_match": counts["correct"] / examples,
        "examples": examples,
        "interval": wilson_interval(counts["correct"], examples),
        "bootstrap_exact_match": counts["bootstrap_correct"] / examples,
        **counts,
    }
    if counts["used_rule"]:
        without = sum(outcome.get("correct_without_rules", outcome["correct"]) for outcome in outcomes)
        scores |= {"correct_without_rules": without, WITHOUT_RULES: without / examples, "prior": PRIOR}
    if UNSEEN in outcomes[0]:
        scores[UNSEEN] = _shares([outcome for outcome in outcomes if outcome[UNSEEN]])
    return scores


def _shares(outcomes: Sequence[Mapping[str, bool]]) -> dict[str, Any]:
    """The scores of a part of a split, which may be empty."""

    def share(name: str) -> float | None:
        return fmean(outcome[name] for outcome in outcomes) if outcomes else None

    return {
        "exact_match": share("correct"),
        "examples": len(outcomes),
        "bootstrap_exact_match": share("bootstrap_correct"),
    }


def published_scores(data: Mapping[str, Any]) -> dict[str, PaperScores]:
    """The paper's figures for a result's `data`. Those of a world never stand for its paraphrases."""
    if data["name"] in SCORES or data["name"].startswith("nl-"):
        return SCORES.get(data["name"], {})
    return SCORES.get(data["world"], {})


def priors(bundle: DemoGenModel) -> list[str]:
    """What this bundle assumes beyond the paper's method. docs/method.md explains each."""
    bootstrap, supports = bundle.bootstrap.config, bundle.support_settings
    reads = bootstrap.architecture == "reader"
    has_lexicon = reads or (bootstrap.architecture == "fast" and bootstrap.lexicon)
    used = {
        "runs": bundle.processor.max_run > 1,
        "patches": bootstrap.patch_values,
        "lexicon": has_lexicon and not bootstrap.patch_values and bootstrap.columns("named"),
        "relative offsets": (reads or bootstrap.architecture == "fast") and bootstrap.columns("row"),
        "moving frame": bootstrap.motions is not None,
        "reader": reads,
        "manner": reads,
    }
    if bundle.icl is not None:
        is_fast = bundle.icl.config.architecture == "fast"
        used |= {
            "nearest supports": bundle.config.strategy == "demogen" and supports.ranking == "nearest",
            "supports by manner": bundle.config.strategy == "demogen" and supports.ranking == "manner",
            "equivariance": is_fast,
            "alignment": is_fast,
            "counting": is_fast and bundle.icl.config.counting,
            "draft": supports.draft,
            "veto": supports.draft and supports.veto,
        }
    used["taught rules"] = bool(bundle.rules)
    return [name for name, is_used in used.items() if is_used]


def leaks(bundle: DemoGenModel) -> list[str]:
    """The ways in which a query's answer reached this bundle. Results with any are no fair test."""
    used = {
        "gold filter": bundle.support_settings.gold_filter,
        "target first": bundle.processor.state_schema["keeps_order"],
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

    def add_row(label: str, split: str, name: str) -> None:
        scores = [run["splits"][split] for run in runs]
        values = [found.get(name, found["exact_match"]) for found in scores]
        row = {
            "split": label,
            "examples": scores[0]["examples"],
            title: f"{fmean(values):.3f}",
            "bootstrap alone": f"{fmean(found['bootstrap_exact_match'] for found in scores):.3f}",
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
        phrases = dict.fromkeys(repr(rule["phrase"]) for run in runs for rule in run.get("rules", ()))
        notes.append(f"* With the rules for {', '.join(phrases)}. Their prior: {PRIOR}.")
    if results["oracle"]:
        notes.append("ORACLE: these supports come from the world's rules.")
    if results["leaks"]:
        notes.append(f"LEAK: {', '.join(results['leaks'])}. These figures are no fair test.")
    return "\n\n".join([_laid_out(table), *_unseen_table(runs), "\n".join(notes)])


def _unseen_table(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The examples whose wording training never had, if there are any. Several runs' examples are pooled."""
    table: dict[str, list[Any]] = defaultdict(list)
    for split in runs[0]["splits"]:
        parts = [part for run in runs if (part := run["splits"][split].get(UNSEEN)) and part["examples"]]
        if counts := [part["examples"] for part in parts]:
            table["unseen templates"].append(split)
            table["examples"].append(sum(counts))
            for title, name in (
                (runs[0]["system"], "exact_match"),
                ("bootstrap alone", "bootstrap_exact_match"),
            ):
                table[title].append(f"{fmean([part[name] for part in parts], counts):.3f}")
    return [_laid_out(table)] if table else []


def _laid_out(table: Mapping[str, list[Any]]) -> str:
    return tabulate(table, "keys", disable_numparse=True, colalign=["left", *["right"] * (len(table) - 1)])
