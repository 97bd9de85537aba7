"""Score a language model on a data set, in the format of every other result."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.runtime.files import write_json
from demogen.datasets_scripts.runtime.processes import processes, progress, say
from demogen.datasets_scripts.runtime.stamps import STAMP
from demogen.datasets_scripts.storage import StoredDataset
from demogen.evaluation.loop import Sample, describe_environment, keeping_predictions, score
from demogen.evaluation.results import FORMAT_VERSION, Outcome, caveats, part_tables, summarise
from demogen.llm_eval import memory
from demogen.llm_eval.adapter import ADAPTER_WEIGHTS, Adapter, Notes, read_notes
from demogen.llm_eval.answering import Answerer
from demogen.llm_eval.examples import describe_supports, settings_for, survey_answers
from demogen.llm_eval.figure_10 import figure_10
from demogen.llm_eval.language_model import ADAPTER_CONFIG, LanguageModel, compute_dtype
from demogen.llm_eval.settings import Decoding, PromptSettings
from modeling_demogen import InputError
from modeling_demogen.language_models import SMALL_MODEL

_SMALL_FILES = ("*config.json", "*token*.json", "tokenizer.model", "vocab.json", "merges.txt", "*.jinja")
_REMEDY = f"try --four-bit True, a lower --batch-size, or a smaller model, as in --model {SMALL_MODEL}"


def evaluate(
    base: LanguageModel,
    adapter: Adapter | None,
    data: StoredDataset,
    prompt: PromptSettings,
    decoding: Decoding,
    limit: int | None = None,
    seed: int = 0,
    splits: Sequence[str] = (),
    out: Path | None = None,
    by: str | None = None,
) -> dict[str, Any]:
    """Results for up to `limit` random examples of each split. The default splits are all but `train`.

    With `out`, the results and every prediction are kept there, and a rerun resumes.
    With `by`, each value of that column is also scored apart.
    """
    sample = Sample.draw(data, splits, limit, seed, by)
    if out is not None:
        _require_ours(out)
    notes = adapter.notes if adapter else read_notes(base.folder)
    prompt = settings_for(data, prompt)
    if notes and notes.prompt.supports and not prompt.supports:
        say("warning: this model was trained with supports, and these prompts have none")
    four_bit = bool(adapter and adapter.is_four_bit) if decoding.four_bit is None else decoding.four_bit
    chat, answers = (
        base.chat(prompt.system, prompt.chat),
        survey_answers(data, prompt, [notes.answers] if notes else []),
    )
    prompter = answers.make_prompter(prompt, chat, base.context)
    most = decoding.max_output_tokens or 4 * answers.longest_tokens(prompter.spelling, chat) + 16
    device, dtype, weights = processes().device, compute_dtype(), base.weight_bytes(four_bit)
    memory.require_memory(base.name, weights, device, _REMEDY)
    # Every prompt is made once beforehand, so that a row which cannot be answered stops nothing midway.
    longest = 0
    with progress("prompts", total=sample.size, unit="query", delay=2) as bar:
        for split, numbers in sample.numbers.items():
            for found, _ in prompter.prompts(data, split, numbers):
                longest = max(longest, len(found.tokens))
                bar.update()
    cache = memory.cache_bytes(base.config, dtype, longest * min(decoding.batch_size, sample.size))
    memory.require_memory(base.name, weights + cache, device, _REMEDY)

    tuned = adapter and file_digest(adapter.folder / ADAPTER_WEIGHTS)[:16]
    conditions = {"prompt": asdict(prompt), "four_bit": four_bit, "max_output_tokens": most}
    stamp = conditions | {"data": data.content_hash, "model": base.fingerprint, "adapter": tuned}
    stamp |= {"limit": limit, "seed": seed, "actions": answers.symbols, "files": _small_files(base, adapter)}
    with memory.explaining_memory(_REMEDY), keeping_predictions(out and out / "predictions", stamp) as folder:
        model = base.load(dtype, device, four_bit)
        if adapter:
            model = adapter.attach(base, model)
            # Folding the adapter in saves time, but narrower weights would round some of it away.
            is_exact = dtype == torch.float32 and not four_bit
            model = model.merge_and_unload() if is_exact else model.get_base_model()
        outcomes = score(Answerer(model, prompter, chat, decoding.batch_size, most), sample, folder)
        results = {
            "format_version": FORMAT_VERSION,
            "splits": {split: _summarise(found, by) for split, found in outcomes.items()},
            **_describe_system(base, bool(adapter), notes, data, prompt, conditions),
            "sample": {"limit": limit, "seed": seed},
            "model": tuned or base.fingerprint,
            "data": _describe_data(data),
            **describe_environment(*["peft"] * bool(adapter)),
        }
        if out and processes().is_main_process:
            write_json(out / "results.json", results)
    return results


def _require_ours(out: Path) -> None:
    if out.is_file():
        raise InputError(f"{out}: this is a file, but --out names a folder")
    found = [*out.glob("results.json"), *out.glob("predictions/*.jsonl")]
    if found and not (out / "predictions" / STAMP).exists():
        raise InputError(f"{found[0]} is in the way of the results; choose another --out")


def _small_files(base: LanguageModel, adapter: Adapter | None) -> str:
    """A digest of what changes answers beside the weights: configs, the tokenizer and the chat template."""
    paths = sorted({path for pattern in _SMALL_FILES for path in base.folder.glob(pattern)})
    paths += [adapter.folder / ADAPTER_CONFIG] if adapter else []
    return hashlib.sha256(" ".join(map(file_digest, paths)).encode()).hexdigest()[:16]


def _summarise(outcomes: Sequence[Outcome], by: str | None) -> dict[str, Any]:
    scores = summarise(outcomes, by)
    return scores | {"answer_loss": scores["answer_loss"] / scores["answer_tokens"]}


def _describe_system(
    base: LanguageModel,
    has_adapter: bool,
    notes: Notes | None,
    data: StoredDataset,
    prompt: PromptSettings,
    conditions: dict[str, Any],
) -> dict[str, Any]:
    shown = describe_supports(data, prompt)
    trained = notes.supports if notes else shown
    name = base.folder.resolve().name if base.is_local else base.name
    return {
        "system": f"llm-{shown['strategy']}" + ("" if has_adapter or notes else "-untuned"),
        "language_model": name,
        "strategy": shown["strategy"],
        "oracle": shown["oracle"] or trained["oracle"],
        "leaks": sorted({*shown["leaks"], *trained["leaks"]}),
        "priors": [],
        "seed": notes and notes.seed,
        # The report averages runs with equal settings, so an adapter of unknown training records none.
        "settings": None
        if has_adapter and not notes
        else {
            "model": name,
            **conditions,
            "supports": data.about.get("supports") if prompt.supports else None,
            "trained_on": notes and notes.data["content_hash"],
            "training": notes and notes.training,
        },
        "learning_curves": {"llm": notes.curve} if notes else {},
    }


def _describe_data(data: StoredDataset) -> dict[str, Any]:
    """A support set counts as the data that it was made from, so that the report compares the strategies."""
    described = {"name": data.name, "world": data.world, "content_hash": data.content_hash}
    if "supports" in data.schema.names and (source := data.about.get("made_with", {}).get("data")):
        name = data.name.removesuffix(f"-{data.about.get('strategy')}-supports")
        return described | {"name": name, "content_hash": source, "support_set": data.content_hash}
    return described


def results_table(results: Mapping[str, Any]) -> str:
    paper = figure_10(results["data"], results["system"])
    rows = [
        {
            "split": split,
            "examples": scores["examples"],
            "exact match": f"{scores['exact_match']:.3f}",
            "answer loss": f"{scores['answer_loss']:.3f}",
            **{name: scores[name] for name in ("unparsed", "unfinished", "overflowed")},
            **({"paper's LLaMA-3": f"{paper[split]:.2f}" if split in paper else ""} if paper else {}),
        }
        for split, scores in results["splits"].items()
    ]
    notes = [
        f"{results['system']}, on {results['language_model']}. Unparsed and unfinished answers are wrong."
    ]
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    table = tabulate(rows, "keys", disable_numparse=True, colalign=alignment)
    return "\n\n".join([table, *part_tables([results]), "\n".join(notes + caveats([results]))])
