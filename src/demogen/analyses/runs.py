"""Finished runs, read back: a run folder, what `evaluate --out` kept, a folder of those, or bare results."""

import json
import re
import sys
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from demogen.datasets_scripts.runtime.files import read_json
from demogen.datasets_scripts.runtime.processes import progress
from demogen.datasets_scripts.runtime.stamps import STAMP, weights_fingerprint
from demogen.evaluation.loop import is_correct
from demogen.evaluation.results import FORMAT_VERSION
from demogen.loading import load_bundle
from modeling_demogen import DemoGenModel
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE
from modeling_demogen.records import InputError, Record

RESULTS = "results.json"

_DEPTH = 3  # reaches runs/SYSTEM/seed-N from the folder above runs/
_PREDICTION_KEYS = {"instruction", "state", "actions", "gold_actions", "finished"}


class SkippedSupportsError(InputError):
    """Scoring skipped the supports of familiar queries, and they cannot be found now."""


@dataclass(frozen=True, eq=False)
class SavedRun:
    path: Path  # the run's folder, or the bare results file
    results: dict[str, Any]

    @property
    def world(self) -> str | None:
        return self.results["data"].get("world")

    @property
    def splits(self) -> list[str]:
        return list(self.results["splits"])

    @property
    def has_predictions(self) -> bool:
        return self._predictions.is_dir()

    @property
    def _predictions(self) -> Path:
        """A run keeps them in a subfolder, and `evaluate --out` beside its results."""
        inner = self.path / "predictions"
        return self.path if (self.path / STAMP).is_file() and not inner.is_dir() else inner

    @property
    def labels(self) -> dict[str, Any]:
        """What any figure drawn from this run must carry."""
        names = ("system", "oracle", "leaks", "seed", "model", "bundle", "data")
        return {"path": str(self.path)} | {name: self.results.get(name) for name in names}

    def load_bundle(self) -> DemoGenModel:
        """The run's own bundle, if it is still the one that was scored."""
        if not (self.path / "model").is_dir():
            raise InputError(f"{self.path}: it has scores but no model; give the run's whole folder")
        bundle = load_bundle(str(self.path))
        # Release 0.1 recorded only the weights.
        found = bundle.fingerprint() if "bundle" in self.results else weights_fingerprint(bundle)
        if found != self.results.get("bundle", self.results.get("model")):
            raise InputError(f"{self.path}: its model is not the one that made its results")
        return bundle

    def queries(self, split: str, limit: int | None = None, seed: int = 0) -> list[Record]:
        """As `predictions`, but with the supports that scoring skipped, which the bundle finds now."""
        found = self.predictions(split, limit, seed)
        has_several = len(self.results.get("parts", {}).get("proposers", ())) > 1  # of which some may rest
        skipped = [one for one in found if one.get("familiar") and (has_several or not one["supports"])]
        if not skipped or self.results.get("lists_supports"):
            return found
        bundle = _last_bundle(self) if (self.path / "model").is_dir() else None
        if bundle is None or (
            bundle.processor and bundle.processor.reads_pictures
        ):  # a prediction keeps no picture
            raise SkippedSupportsError(
                f"{self.path}: its familiar queries were scored without supports; "
                "give a folder from `demogen evaluate --list-supports --out DIR`"
            )
        with progress("supports", total=len(skipped), unit="query", delay=2) as bar:
            for start in range(0, len(skipped), QUERIES_AT_ONCE):
                part = skipped[start : start + QUERIES_AT_ONCE]
                answers = bundle.predict(part, allow_unknown_words=True)
                for query, answer in zip(part, answers, strict=True):
                    query["supports"] = answer["supports"]
                bar.update(len(part))
        return found

    def predictions(self, split: str, limit: int | None = None, seed: int = 0) -> list[Record]:
        """Up to `limit` random predictions as they were saved, each with whether it is `correct`."""
        folder = self._predictions
        if not self.has_predictions:
            raise InputError(f"{self.path}: it has scores but no predictions; give the run's whole folder")
        examples = self.results["splits"][split]["examples"]
        random = np.random.default_rng([seed % 2**64, zlib.crc32(split.encode())])
        wanted = set(random.permutation(examples)[:limit].tolist())
        found, count = [], 0
        # A split's name comes from a file, so it picks among names and makes no path.
        is_part = re.compile(rf"{re.escape(split)}-[0-9]+\.jsonl").fullmatch
        for path in sorted(path for path in folder.iterdir() if is_part(path.name)):
            with path.open("rb") as lines:
                for number, line in enumerate(lines, 1):
                    if count in wanted:
                        found.append(_prediction(line, f"{path}, line {number}"))
                    count += 1
        if count != examples:
            raise InputError(
                f"{folder}: {count} predictions for {split}, but {RESULTS} scored {examples}; "
                "delete its damaged files and repeat the command that made them"
            )
        if self.results.get("strict"):
            return [query | {"correct": False} if query.get("warnings") else query for query in found]
        return found


_last_bundle = lru_cache(maxsize=1)(SavedRun.load_bundle)  # each split asks for it in turn


def _prediction(line: bytes, place: str) -> Record:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON: {error}") from None
    if missing := _PREDICTION_KEYS - set(record if isinstance(record, dict) else ()):
        raise InputError(f"{place}: not a saved prediction; it has no {min(missing)}")
    correct = is_correct(record, record["gold_actions"])
    return {"correct": correct} | record | {"supports": record.get("supports") or []}


def find_runs(path: Path) -> list[SavedRun]:
    """The run at `path`, or those in the folders below it."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [SavedRun(path, _checked(read_json(path), path))]
    if runs := _runs_below(path, _DEPTH):
        return runs
    raise InputError(f"{path}: no finished run here; `demogen run` writes {RESULTS} when it ends")


def _runs_below(folder: Path, depth: int) -> list[SavedRun]:
    if (folder / RESULTS).is_file():
        return [SavedRun(folder, _checked(read_json(folder / RESULTS), folder / RESULTS))]
    if (folder / "bootstrap").is_dir() or (folder / "settings.json").is_file():
        if depth < _DEPTH:
            print(f"note: {folder} is left out, as it has not finished", file=sys.stderr)
        return []
    runs = []
    # Shorter names go first, so that seed-10 follows seed-9.
    for path in sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name)):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            runs += _runs_below(path, depth - 1) if depth else []
        elif path.suffix == ".json" and _has_scores(content := read_json(path)):
            runs.append(SavedRun(path, _checked(content, path)))
    return runs


def _has_scores(content: Any) -> bool:
    splits = isinstance(content, dict) and content.get("splits")
    return (
        isinstance(splits, dict)
        and bool(splits)
        and all(isinstance(scores, dict) and "exact_match" in scores for scores in splits.values())
    )


def _checked(results: Any, path: Path) -> dict[str, Any]:
    version = results.get("format_version") if isinstance(results, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path}: format {version} is newer than this DemoGen reads; upgrade it")
    kinds = {"system": str, "oracle": bool, "leaks": list, "priors": list, "data": dict}
    if not (
        _has_scores(results)
        and all(isinstance(results.get(name), kind) for name, kind in kinds.items())
        and all(isinstance(results["data"].get(name), str) for name in ("name", "content_hash"))
        and all(
            isinstance(scores["exact_match"], int | float) and isinstance(scores.get("examples"), int)
            for scores in results["splits"].values()
        )
    ):
        raise InputError(f"{path}: not the results of `demogen run` or `demogen evaluate --json`")
    return results
