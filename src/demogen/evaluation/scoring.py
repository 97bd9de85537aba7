"""Score a bundle on a data set. Gold actions are read only to compare them with finished predictions."""

import hashlib
import json
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import main_first, owning, processes, progress
from demogen.datasets_scripts.runtime.stamps import claim, weights_fingerprint
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import encode_rows
from demogen.datasets_scripts.strategies import Resources, find_strategy, find_supports
from demogen.datasets_scripts.strategies.leaks import with_target_first
from demogen.evaluation.results import FORMAT_VERSION, UNSEEN, leaks, priors, summarise
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.episodes import Episode
from modeling_demogen.modeling_bundle import QUERIES_AT_ONCE, QUERY_FIELDS
from modeling_demogen.records import Record

ROWS_IN_PART = 32 * QUERIES_AT_ONCE  # the unit of saving and resuming
_ANNOTATIONS = ("original_instruction", UNSEEN)  # kept beside a prediction, and shown to no model
_WITHOUT_RULES = "without_rules"  # the same bundle's answer, had it not been taught

Answerer = Callable[[list[Record]], list[Record]]


def scored_splits(data: StoredDataset) -> list[str]:
    return [split for split in data.sizes if split != "train"]


def expects_unknown_words(data: StoredDataset) -> bool:
    """Whether the tests may by design have words that `train` lacks: paraphrases, or a k-shot of 0."""
    return "original_instruction" in data.schema.names or data.about.get("k_shot") == 0


def evaluate(
    bundle: DemoGenModel,
    data: StoredDataset,
    limit: int | None = None,
    seed: int = 0,
    splits: Sequence[str] = (),
    out: Path | None = None,
    allow_unknown_words: bool = False,
) -> dict[str, Any]:
    """Results for up to `limit` random examples of each split. The default splits are all but `train`.

    With `out`, predictions are kept there as JSON Lines, and a rerun resumes from them.
    `allow_unknown_words` is as in `predict`, and is always on for data that is expected to have such words.
    """
    if bundle.processor.state_schema["keeps_order"]:
        data = with_target_first(data)
    chosen = {split: data.sample(split, limit, seed).tolist() for split in splits or scored_splits(data)}
    if not chosen:
        raise InputError(f"{data.folder}: there is only a train split; score it with --splits train")
    made_with = {
        "data": data.content_hash,
        "model": weights_fingerprint(bundle),
        "limit": limit,
        "seed": seed,
    }
    allow_unknown_words |= expects_unknown_words(data)
    scores, answer = {}, _answerer(bundle, data, allow_unknown_words)
    stamp = made_with | {"supports": bundle.config.support_settings}
    if bundle.rules:  # under a name that every stamp has, or older predictions would pass for this bundle's
        rules = hashlib.sha256(json.dumps(bundle.config.rules, sort_keys=True).encode()).hexdigest()[:8]
        stamp["model"] = f"{made_with['model']} with rules {rules}"

    def encode(row: Record) -> Episode:
        return bundle.parse(row, allow_unknown_words).episode

    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(owning(out))
            with main_first() as is_main:
                if is_main:
                    claim(out, stamp)
        bar = stack.enter_context(progress("evaluation", total=sum(map(len, chosen.values())), unit="query"))
        for split, numbers in chosen.items():
            outcomes: list[dict[str, bool]] = []
            for start in range(0, len(numbers), ROWS_IN_PART):
                part = numbers[start : start + ROWS_IN_PART]
                path = out and out / f"{split}-{start // ROWS_IN_PART:05d}.jsonl"
                if path and path.exists():
                    with path.open(encoding="utf-8") as lines:
                        predictions = [json.loads(line) for line in lines]
                    bar.update(len(part))
                else:
                    predictions = _predict(answer, encode, data, split, part, bar)
                    if path and processes().is_main_process:
                        _write_lines(path, predictions)
                outcomes += map(_outcome, predictions)
            scores[split] = summarise(outcomes)
    return {
        "format_version": FORMAT_VERSION,
        "splits": scores,
        "system": bundle.config.system,
        "strategy": bundle.config.strategy,
        "oracle": bundle.config.oracle,
        "leaks": leaks(bundle),
        "priors": priors(bundle),
        **({"rules": [rule.describe() for rule in bundle.rules]} if bundle.rules else {}),
        "seed": bundle.config.seed,
        "sample": {"limit": limit, "seed": seed},
        "model": made_with["model"],
        "data": {"name": data.name, "world": data.world, "content_hash": data.content_hash},
        "versions": {name: version(name) for name in ("demogen", "torch", "transformers", "accelerate")},
        "machine": {
            "python": platform.python_version(),
            "device": processes().device.type,
            "processes": processes().num_processes,
            "threads": torch.get_num_threads(),
        },
    }


def _answerer(bundle: DemoGenModel, data: StoredDataset, allow_unknown_words: bool) -> Answerer:
    """How labelled rows get their predictions. Only the gold filter, a labelled leak, sees their actions."""
    settings, strategy, untaught = bundle.support_settings, None, bundle.with_rules([])
    if bundle.needs_given_supports or settings.gold_filter:
        models = bundle.processor, bundle.generator, bundle.bootstrap
        resources = Resources(data, *models, settings, bundle.config.seed, retriever=bundle.retriever)
        strategy = find_strategy(bundle.config.strategy)(resources)

    def predict(model: DemoGenModel, rows: list[Record]) -> list[Record]:
        if strategy is None:
            return model.predict([_query(row) for row in rows], None, allow_unknown_words)
        parsed = [model.parse(_query(row), allow_unknown_words) for row in rows]
        plain = [row | each.query for row, each in zip(rows, parsed, strict=True)]
        return model.answer_parsed(parsed, find_supports(strategy, plain))

    def answer(rows: list[Record]) -> list[Record]:
        predictions = predict(bundle, rows)
        again = []
        for row, prediction in zip(rows, predictions, strict=True):
            if "rules" in prediction:
                prediction[_WITHOUT_RULES] = None  # and it stays so if a word is then unknown
                with suppress(InputError):
                    untaught.parse(_query(row), allow_unknown_words)
                    again.append((row, prediction))
        if again:
            for (_, prediction), found in zip(
                again, predict(untaught, [row for row, _ in again]), strict=True
            ):
                prediction[_WITHOUT_RULES] = {name: found[name] for name in ("actions", "draft", "finished")}
        return predictions

    return answer


def _query(row: Record) -> Record:
    return {name: value for name, value in row.items() if name in QUERY_FIELDS}


def _predict(
    answer: Answerer,
    encode: Callable[[Record], Episode],
    data: StoredDataset,
    split: str,
    numbers: list[int],
    bar: Any,
) -> list[Record]:
    """Processes take whole batches in turn: no row counts twice, and no batch depends on their number."""
    state = processes()
    columns = [name for name in (*QUERY_FIELDS, "actions", *_ANNOTATIONS) if name in data.schema.names]
    rows = data.take(split, numbers, columns).to_pylist()
    for _ in encode_rows(data, split, numbers, rows, encode):
        pass  # only so that a bad row is named by its place in the split
    batches, before = [], bar.n
    for start in range(0, len(rows), QUERIES_AT_ONCE)[state.process_index :: state.num_processes]:
        batches.append((start, answer(rows[start : start + QUERIES_AT_ONCE])))
        bar.update(before + min(start + QUERIES_AT_ONCE, len(rows)) - bar.n)
    bar.update(before + len(rows) - bar.n)
    predictions = [found for _, batch in sorted(gather_object(batches)) for found in batch]
    return [
        {"row": number, **prediction, "state": row.get("state"), "gold_actions": row["actions"]}
        | {name: row[name] for name in _ANNOTATIONS if name in row}
        for number, prediction, row in zip(numbers, predictions, rows, strict=True)
    ]


def _outcome(prediction: Record) -> dict[str, bool]:
    gold = prediction["gold_actions"]
    untaught = prediction.get(_WITHOUT_RULES, prediction)

    def is_right(found: Record | None, field: str) -> bool:
        return found is not None and found[field] == gold and (field == "draft" or found["finished"])

    taught = {"used_rule": True, "correct_without_rules": is_right(untaught, "actions")}
    return {
        "correct": is_right(prediction, "actions"),
        "bootstrap_correct": is_right(untaught, "draft"),
        "answered_by_draft": prediction["answered_by"] == "draft",
        "without_supports": not prediction["supports"],
        "overflowed": prediction["dropped_supports"] > 0,
        "unfinished": not prediction["finished"],
        **(taught if "rules" in prediction else {}),
        **({"with_unknown_words": True} if "warnings" in prediction else {}),
        **({UNSEEN: bool(prediction[UNSEEN])} if UNSEEN in prediction else {}),
    }


def _write_lines(path: Path, records: Sequence[Record]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
