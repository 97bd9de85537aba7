"""The last lines of a run: what it scored, what demonstrations added, and what to do next."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from demogen.evaluation.results import WITHOUT_RULES

LEAST_CHANGE = 0.005  # of exact match, to be worth a mention


def closing_lines(runs: Sequence[Mapping[str, Any]], folder: Path) -> list[str]:
    """`runs` differ only in their seed, and `folder` is one of theirs. Each split counts alike."""
    splits = [split for split in runs[0]["splits"] if split != "dev"] or ["dev"]

    def mean(split: str, name: str) -> float:
        scores = [run["splits"][split] for run in runs]
        return fmean(each.get(name, each["exact_match"]) for each in scores)

    whole = fmean(mean(split, "exact_match") for split in splits)
    where = splits[0] if len(splits) == 1 else f"average over the {len(splits)} splits other than dev"
    lines = [f"Exact match is {whole:.3f} on {where}."]
    if runs[0]["parts"]["composers"]:
        # What taught rules earn is not the demonstrations'.
        gains = {split: mean(split, WITHOUT_RULES) - mean(split, "bootstrap_exact_match") for split in splits}
        changes = [f"{gain:+.3f} on {split}" for split, gain in gains.items() if abs(gain) >= LEAST_CHANGE]
        # The solver's own score counts its guess even where the query is refused.
        has_refused = any(run["splits"][split].get("refused") for run in runs for split in splits)
        cause = "Demonstrations, less refusals," if has_refused else "Demonstrations"
        lines.append(f"{cause} added {', '.join(changes) or 'nothing'} to the solver's own score.")
    return [*lines, f"Next, ask it something: demogen predict {shlex.quote(str(folder))} --input FILE"]
