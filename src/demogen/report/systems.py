"""Which runs may be averaged: those that differ in nothing but their seed."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from demogen.analyses.findings import warning_labels
from demogen.analyses.runs import SavedRun
from demogen.evaluation.paper_figures import SCORES, PaperScores
from demogen.evaluation.results import published_scores
from demogen.llm_eval.figure_10 import NAMES, figure_10

_IGNORED_SETTINGS = ("seed", "checkpoint_every")


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation; one run has none


@dataclass
class System:
    runs: list[SavedRun]
    label: str
    differences: list[str] = field(default_factory=list)  # from the others that have its name

    @property
    def results(self) -> dict[str, Any]:
        """The first run's, for what all of them share."""
        return self.runs[0].results

    @property
    def warnings(self) -> list[str]:
        return warning_labels(self.results)

    @property
    def plot_label(self) -> str:
        return self.label + " [oracle]" * self.results["oracle"] + " [leak]" * bool(self.results["leaks"])

    @property
    def paper(self) -> PaperScores | None:
        data, system = {"world": None} | self.results["data"], self.results["system"]
        if figures := figure_10(data, system):
            return PaperScores(f"LLaMA-3, {NAMES[system]}", "Figure 10", figures)
        return published_scores(data).get(system)

    @property
    def language_model(self) -> str | None:
        return self.results.get("language_model")

    @property
    def is_baseline(self) -> bool:
        """Whether the bootstrap is the whole system or no part of it, and so has no figures of its own."""
        if self.language_model or self.results.get("strategy") == "none":
            return True
        scores = [scores for run in self.runs for scores in run.results["splits"].values()]
        return all(
            each.get("without_supports")
            == each["examples"] - each.get("refused", 0)
            == each.get("answered_by_draft")
            for each in scores
        )

    def values(self, split: str, measure: str = "exact_match") -> list[float]:
        found = (run.results["splits"].get(split, {}).get(measure) for run in self.runs)
        return [value for value in found if value is not None]

    def spread(self, split: str, measure: str = "exact_match") -> Spread | None:
        values = self.values(split, measure)
        if not values:
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass
class Comparison:
    """The systems that ran on one data set."""

    systems: list[System]

    @property
    def data(self) -> dict[str, Any]:
        return self.systems[0].results["data"]

    @property
    def runs(self) -> list[SavedRun]:
        return [run for system in self.systems for run in system.runs]

    @property
    def splits(self) -> list[str]:
        return sorted({split for run in self.runs for split in run.splits}, key=lambda s: (s != "dev", s))


def compare(runs: Sequence[SavedRun]) -> list[Comparison]:
    by_data: dict[str, dict[str, list[SavedRun]]] = defaultdict(lambda: defaultdict(list))
    for run in _distinct(runs):
        # Without its settings, nothing shows that a run differs from another only in its seed.
        key = _text([_conditions(run), None if run.results.get("settings") else str(run.path)])
        by_data[run.results["data"]["content_hash"]][key].append(run)
    given = dict.fromkeys(run.results["data"]["content_hash"] for run in runs)
    return [Comparison(_named(list(by_data[data].values()))) for data in given]


def _distinct(runs: Sequence[SavedRun]) -> list[SavedRun]:
    """A run that is given twice, or beside a copy of its results, counts once."""
    found = {}
    for run in sorted(runs, key=lambda run: run.has_predictions):
        identity = [run.results.get(name) for name in ("model", "seed", "data", "sample", "splits")]
        found[_text([_conditions(run), identity])] = run
    return sorted(found.values(), key=lambda run: run.results.get("seed") or 0)


def _conditions(run: SavedRun) -> dict[str, Any]:
    shared = {name: run.results[name] for name in ("system", "oracle", "leaks", "priors")}
    if run.results.get("strict"):
        shared["strict"] = True
    return dict(_flatten(run.results.get("settings") or {})) | shared


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif name not in _IGNORED_SETTINGS:
            yield prefix + name, value


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _named(groups: list[list[SavedRun]]) -> list[System]:
    """Fair systems first, in the paper's order. Those that share a name are numbered."""
    known = [*SCORES["gscan"], *NAMES]

    def order(system: System) -> tuple[Any, ...]:
        place = known.index(system.label) if system.label in known else len(known)
        results = system.results
        return bool(results["leaks"]), results["oracle"], place, system.label, -len(system.runs)

    systems = sorted((System(runs, runs[0].results["system"]) for runs in groups), key=order)
    by_name = defaultdict(list)
    for system in systems:
        by_name[system.label].append(system)
    for namesakes in by_name.values():
        if len(namesakes) > 1:
            for number, system in enumerate(namesakes, 1):
                system.label += f" ({number})"
                system.differences = _differences(system, namesakes)
    return systems


def _differences(system: System, namesakes: Sequence[System]) -> list[str]:
    if not system.results.get("settings"):
        return ["settings not recorded"]
    others = [_conditions(other.runs[0]) for other in namesakes if other.results.get("settings")]
    return [
        f"{name} = {_text(value)}"
        for name, value in _conditions(system.runs[0]).items()
        if name not in ("oracle", "leaks", "priors")  # the page shows these anyway
        and any(name not in other or other[name] != value for other in others)
    ]
