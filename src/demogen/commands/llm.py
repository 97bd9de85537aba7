"""`demogen llm`."""

import argparse
import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import pyarrow.compute as pc
import torch
import tyro
from tabulate import tabulate

from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.datasets_scripts.storage import StoredDataset, open_dataset
from demogen.evaluation import language_models
from demogen.llm_eval.adapter import Adapter, open_adapter, read_notes
from demogen.llm_eval.export import export_prompts
from demogen.llm_eval.finetune import finetune
from demogen.llm_eval.language_model import LanguageModel, open_language_model
from demogen.llm_eval.merging import merge
from demogen.llm_eval.settings import DEFAULT_MODEL, AdapterRuntime, AdapterTraining, Decoding, PromptSettings
from modeling_demogen.configuration_demogen import bounded, check_settings
from modeling_demogen.records import InputError, located

_UNPREFIXED = tyro.conf.arg(name="")


@dataclass(kw_only=True)
class DataOptions:
    data: str
    """The folder or Hub id of a support set, or of a data set for the no-support baseline."""
    seed: int = bounded(0, 0, 2**32 - 1)
    """Seed of every random choice."""
    prompt: PromptSettings = field(default_factory=PromptSettings)


@dataclass(kw_only=True)
class PromptOptions(DataOptions):
    """Write prompts and completions as a data set that other trainers read."""

    out: Path
    """The folder to write."""
    model: str | None = None
    """Fit the prompts to this model, and add input_ids and completion_mask in its chat template."""
    messages: bool = False
    """Write chat messages in place of plain text, for a trainer that applies the template itself."""
    splits: tuple[str, ...] = ()
    """The splits to write. The default is all."""
    limit: int | None = bounded(None, 1)
    """Write this many random rows of each split. None writes all."""
    overwrite: bool = False
    """Replace a data set that is in the folder."""


@dataclass(kw_only=True)
class TrainOptions(DataOptions):
    """Train a LoRA adapter. A rerun resumes."""

    out: Path
    """The adapter's folder."""
    model: str = DEFAULT_MODEL
    """A causal language model's folder or Hub id."""
    training: Annotated[AdapterTraining, _UNPREFIXED] = field(default_factory=AdapterTraining)
    runtime: Annotated[AdapterRuntime, _UNPREFIXED] = field(default_factory=AdapterRuntime)


@dataclass(kw_only=True)
class EvaluateOptions(DataOptions):
    """Score a language model's exact match and answer loss on each split."""

    model: str | None = None
    """A causal language model's folder or Hub id. The default is the adapter's, or else LLaMA-3's."""
    adapter: str | None = None
    """An adapter's folder or Hub id. The prompt settings of its training become the defaults."""
    splits: tuple[str, ...] = ()
    """The splits to score. The default is all but train."""
    limit: int | None = bounded(None, 1)
    """Score this many random examples of each split. None scores all."""
    out: Path | None = None
    """Keep the results and every prediction in this folder, and resume from those that are there."""
    json: bool = False
    """Print JSON in place of a table."""
    by: str | None = None
    """Also score each value of this column apart."""
    decoding: Annotated[Decoding, _UNPREFIXED] = field(default_factory=Decoding)


@dataclass(kw_only=True)
class MergeOptions:
    """Fold an adapter into its base model."""

    adapter: str
    """An adapter's folder or Hub id."""
    out: Path
    """A new folder for the model."""
    model: str | None = None
    """The base model's folder or Hub id. The default is the one that the adapter names."""
    dtype: Literal["float32", "bfloat16"] | None = None
    """Precision of the merged weights. None keeps the base model's; only float32 rounds nothing away."""
    four_bit: bool | None = None
    """Merge into the weights as they are in 4 bits. None does as the adapter's training did."""


def _parse(kind: type, command: str, arguments: list[str], **defaults: Any) -> Any:
    options = tyro.cli(kind, args=arguments, prog=f"demogen llm {command}", **defaults)
    check_settings(options)
    return options


def _open_data(source: str) -> StoredDataset:
    data = open_dataset(source)
    if missing := [name for name in ("instruction", "actions") if name not in data.schema.names]:
        raise InputError(f"{source}: it has no column {missing[0]!r}; name a data set or a support set")
    return data


def _open_base(model: str | None, adapter: Adapter | None) -> LanguageModel:
    if adapter is None:
        return open_language_model(model or DEFAULT_MODEL)
    if not (source := model or adapter.base):
        raise InputError(f"{adapter.name}: it names no base model; give one with --model")
    trained_on = adapter.notes.model if adapter.notes else {}
    revision = trained_on["revision"] if trained_on.get("name") == source else None
    with nullcontext() if model else located(f"{adapter.name}: its base model, which --model replaces"):
        return open_language_model(source, revision)


def _prompts(arguments: list[str]) -> None:
    options = _parse(PromptOptions, "prompts", arguments)
    data = _open_data(options.data)
    chosen = {
        split: data.sample(split, options.limit, options.seed).tolist()
        for split in options.splits or data.sizes
    }
    base = open_language_model(options.model) if options.model else None
    written = export_prompts(
        data, chosen, options.out, options.prompt, base, options.messages, options.seed, options.overwrite
    )
    rows = [
        (split, size, sum(pc.sum(table[0]).as_py() for table in written.tables(split, ["dropped_supports"])))
        for split, size in written.sizes.items()
    ]
    print(tabulate(rows, ["split", "prompts", "dropped supports"], intfmt=",", disable_numparse=[0]))


def _train(arguments: list[str]) -> None:
    options = _parse(TrainOptions, "train", arguments)
    data = _open_data(options.data)
    base = open_language_model(options.model)
    notes = finetune(base, data, options.out, options.prompt, options.training, options.runtime, options.seed)
    if processes().is_main_process:
        print(tabulate([notes.curve[-1]], "keys", floatfmt=".4g"))
    say(f"the adapter is in {options.out}")


def _evaluate(arguments: list[str]) -> None:
    # Twice, since the model that the first pass finds may bring its own defaults for the prompt.
    options = _parse(EvaluateOptions, "evaluate", arguments)
    data = _open_data(options.data)
    adapter = open_adapter(options.adapter) if options.adapter else None
    base = _open_base(options.model, adapter)
    if notes := adapter.notes if adapter else read_notes(base.folder):
        default = EvaluateOptions(data=options.data, prompt=notes.prompt)
        options = _parse(EvaluateOptions, "evaluate", arguments, default=default)
    results = language_models.evaluate(
        base,
        adapter,
        data,
        options.prompt,
        options.decoding,
        options.limit,
        options.seed,
        options.splits,
        options.out,
        options.by,
    )
    if processes().is_main_process:
        print(
            json.dumps(results, indent=2, ensure_ascii=False)
            if options.json
            else language_models.results_table(results)
        )


def _merge(arguments: list[str]) -> None:
    options = _parse(MergeOptions, "merge", arguments)
    adapter = open_adapter(options.adapter)
    merge(
        _open_base(options.model, adapter),
        adapter,
        options.out,
        options.dtype and getattr(torch, options.dtype),
        options.four_bit,
    )
    say(f"wrote {options.out}")


_COMMANDS: dict[str, tuple[Callable[[list[str]], None], type]] = {
    "prompts": (_prompts, PromptOptions),
    "train": (_train, TrainOptions),
    "evaluate": (_evaluate, EvaluateOptions),
    "merge": (_merge, MergeOptions),
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "demogen llm", description="Fine-tune and score a language model on states written as text."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, options) in _COMMANDS.items():
        commands.add_parser(name, help=options.__doc__)
    run, _ = _COMMANDS[parser.parse_args(arguments[:1]).command]
    run(arguments[1:])
