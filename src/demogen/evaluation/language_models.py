"""Score a language model on a data set, in the format of every other result."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.runtime.files import write_json
from demogen.datasets_scripts.runtime.processes import main_first, owning, processes, progress, say
from demogen.datasets_scripts.runtime.stamps import STAMP, check_stamp, claim
from demogen.datasets_scripts.storage import StoredDataset
from demogen.evaluation.results import FORMAT_VERSION, wilson_interval
from demogen.llm_eval import memory
from demogen.llm_eval.adapter import ADAPTER_WEIGHTS, Adapter, Notes, read_notes
from demogen.llm_eval.answering import Answerer
from demogen.llm_eval.examples import describe_supports, settings_for, survey_answers
from demogen.llm_eval.figure_10 import figure_10
from demogen.llm_eval.language_model import SMALL_MODEL, LanguageModel, compute_dtype
from demogen.llm_eval.settings import Decoding, PromptSettings
from modeling_demogen import InputError
from modeling_demogen.records import Record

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
) -> dict[str, Any]:
    """Results for up to `limit` random examples of each split. The default splits are all but `train`.

    With `out`, the results and every prediction are kept there, and a rerun resumes.
    """
    splits = splits or [split for split in data.sizes if split != "train"]
    if not splits:
        raise InputError(f"{data.folder}: there is only a train split; score it with --splits train")
    chosen = {split: data.sample(split, limit, seed).tolist() for split in splits}
    if out is not None:
        _require_ours(out)
    notes = adapter.notes if adapter else read_notes(base.folder)
    prompt = settings_for(data, prompt)
    if notes and notes.prompt.supports and not prompt.supports:
        say("warning: this model was trained with supports, and these prompts have none")
    four_bit = (
        bool(adapter and notes and notes.training["four_bit"])
        if decoding.four_bit is None
        else decoding.four_bit
    )
    chat, answers = base.chat(prompt.system), survey_answers(data, [notes.answers] if notes else [])
    prompter = answers.make_prompter(prompt, chat, base.context)
    most = decoding.max_output_tokens or 4 * answers.longest_tokens(prompter.spelling, chat) + 16
    device, dtype, weights = processes().device, compute_dtype(), base.weight_bytes(four_bit)
    memory.require_memory(base.name, weights, device, _REMEDY)
    total = sum(map(len, chosen.values()))
    # Every prompt is made once beforehand, so that a row which cannot be answered stops nothing midway.
    longest = 0
    with progress("prompts", total=total, unit="query", delay=2) as bar:
        for split, numbers in chosen.items():
            for found, _ in prompter.prompts(data, split, numbers):
                longest = max(longest, len(found.tokens))
                bar.update()
    cache = memory.cache_bytes(base.config, dtype, longest * min(decoding.batch_size, total))
    memory.require_memory(base.name, weights + cache, device, _REMEDY)

    tuned = adapter and file_digest(adapter.folder / ADAPTER_WEIGHTS)[:16]
    conditions = {"prompt": asdict(prompt), "four_bit": four_bit, "max_output_tokens": most}
    stamp = conditions | {"data": data.content_hash, "model": base.fingerprint, "adapter": tuned}
    stamp |= {"limit": limit, "seed": seed}
    folder = out and out / "predictions"
    with ExitStack() as stack:
        stack.enter_context(memory.explaining_memory(_REMEDY))
        if folder:
            stack.enter_context(owning(folder))
            # Until something is saved other settings may be tried, as after running out of memory.
            if any(folder.glob("*.jsonl")):
                check_stamp(folder, stamp)
        model = base.load(dtype, device, four_bit)
        if adapter:
            model = adapter.attach(base, model)
            # Folding the adapter in saves time, but narrower weights would round some of it away.
            is_exact = dtype == torch.float32 and not four_bit
            model = model.merge_and_unload() if is_exact else model.get_base_model()
        with main_first() as is_main:
            if is_main and folder and not any(folder.glob("*.jsonl")):
                (folder / STAMP).unlink(missing_ok=True)
                claim(folder, stamp)
        answerer = Answerer(model, prompter, chat, decoding.batch_size, most)
        with progress("evaluation", total=total, unit="query") as bar:
            scores = {
                split: _summarise(answerer.predictions(data, split, numbers, folder, bar))
                for split, numbers in chosen.items()
            }
        results = {
            "format_version": FORMAT_VERSION,
            "splits": scores,
            **_describe_system(base, bool(adapter), notes, data, prompt, conditions),
            "sample": {"limit": limit, "seed": seed},
            "model": tuned or base.fingerprint,
            "data": _describe_data(data),
            "versions": {
                name: version(name)
                for name in ("demogen", "torch", "transformers", *["peft"] * bool(adapter))
            },
            "machine": {
                "python": platform.python_version(),
                "device": device.type,
                "processes": processes().num_processes,
                "threads": torch.get_num_threads(),
            },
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


def _summarise(predictions: Iterable[Record]) -> dict[str, Any]:
    counts: dict[str, Any] = {}
    for found in predictions:
        outcome = {
            "examples": 1,
            "correct": found["finished"] and found["actions"] == found["gold_actions"],
            "unparsed": not found["parsed"],
            "unfinished": found["parsed"] and not found["finished"],
            "without_supports": not found["supports"],
            "overflowed": found["dropped_supports"] > 0,
            "dropped_supports": found["dropped_supports"],
            "prompt_tokens": found["prompt_tokens"],
            "answer_tokens": found["gold_tokens"],
            "answer_loss": found["gold_loss"],
        }
        counts = {name: counts.get(name, 0) + value for name, value in outcome.items()}
    return {
        "exact_match": counts["correct"] / counts["examples"],
        "interval": wilson_interval(counts["correct"], counts["examples"]),
        **counts,
        "answer_loss": counts["answer_loss"] / counts["answer_tokens"],
    }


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
    if results["oracle"]:
        notes.append("ORACLE: these supports come from the world's rules.")
    if results["leaks"]:
        notes.append(f"LEAK: {', '.join(results['leaks'])}. These figures are no fair test.")
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    return "\n".join([tabulate(rows, "keys", disable_numparse=True, colalign=alignment), "", *notes])
