"""Train a LoRA adapter on a data set or a support set.

accelerate launch llm_eval/finetune.py --model ID --data DIR --out DIR [--steps N]
"""

import os
import runpy
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import torch
from accelerate.utils import compare_versions

from demogen.datasets_scripts.runtime.files import read_json
from demogen.datasets_scripts.runtime.processes import agreed, main_first, owning, processes, progress, say
from demogen.datasets_scripts.runtime.stamps import STAMP, check_stamp, claim
from demogen.datasets_scripts.storage import StoredDataset
from demogen.llm_eval import memory
from demogen.llm_eval.adapter import NOTES, Notes, read_notes, save_adapter
from demogen.llm_eval.chat import Chat
from demogen.llm_eval.examples import (
    Example,
    Prompter,
    describe_supports,
    make_example,
    settings_for,
    survey_answers,
)
from demogen.llm_eval.language_model import LanguageModel, compute_dtype
from demogen.llm_eval.objective import answer_objective
from demogen.llm_eval.settings import AdapterRuntime, AdapterTraining, PromptSettings
from demogen.train.batches import BatchOrder
from demogen.train.checkpoint import trainable, whole
from demogen.train.loop import CHECKPOINT, Stage, check_trackers, train
from demogen.train.settings import Runtime
from modeling_demogen.language_models import SMALL_MODEL, with_lora
from modeling_demogen.records import InputError, import_extra

_STAGE = "training"  # the subfolder that holds the checkpoint
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 1024, 8192  # enough to keep each busy
_FEW_ACTIVATIONS = 2e9  # bytes
_REMEDY = (
    "try --four-bit, a higher --gradient-accumulation, a lower --prompt.max-tokens, several GPUs with "
    f"configs/fsdp.yaml, or a smaller model, as in --model {SMALL_MODEL}"
)


def finetune(
    base: LanguageModel,
    data: StoredDataset,
    out: Path,
    prompt: PromptSettings,
    settings: AdapterTraining,
    runtime: AdapterRuntime,
    seed: int = 0,
) -> Notes:
    """Write an adapter to `out`. A rerun resumes from the last checkpoint there."""
    import_extra("peft", "llm")
    check_trackers(runtime.report_to)
    _require_ours(out)
    if "train" not in data.sizes:
        raise InputError(f"{data.folder}: no split 'train'; it has {', '.join(data.sizes)}")
    prompt = settings_for(data, prompt)
    if prompt.permute_actions and not prompt.supports:
        raise InputError("--prompt.permute-actions needs supports, to show what the names mean")
    stamp = {"data": data.content_hash, "seed": seed, "prompt": asdict(prompt), **asdict(settings)}
    del stamp["checkpoint_every"]
    # Until something is saved other settings may be tried, as after running out of memory.
    if has_work := agreed(lambda: (out / _STAGE / CHECKPOINT).exists() or (out / NOTES).exists()):
        check_stamp(out, stamp)
    if finished := read_notes(out):
        check_stamp(out, {"model": base.fingerprint})
        say(f"already trained, in {out}")
        return finished

    weights = base.weight_bytes(settings.four_bit) // _shards(settings)
    memory.require_memory(base.name, weights, processes().device, _REMEDY)
    answers, chat = survey_answers(data, prompt), base.chat(prompt.system, prompt.chat)
    prompter = answers.make_prompter(prompt, chat, base.context)
    used = min(settings.examples or data.sizes["train"], settings.steps * settings.batch_size)
    examples = _examples(prompter, chat, data, "train", used, seed)
    dev = _examples(prompter, chat, data, "dev", settings.dev_examples, seed) if "dev" in data.sizes else []
    lengths = [len(example.tokens) for example in examples]
    passes, at_once, checkpointing = plan_passes(
        base.config,
        max(lengths),
        settings.batch_size,
        runtime.gradient_accumulation,
        runtime.gradient_checkpointing,
    )
    kept = memory.activation_bytes(base.config, compute_dtype(), at_once * max(lengths), checkpointing)
    memory.require_memory(base.name, weights + kept, processes().device, _REMEDY)
    order = BatchOrder(lengths, settings, seed)
    counts = _count(examples, dev, order, settings.steps)
    say(
        f"llm: {len(examples):,} examples of {sum(lengths) / len(lengths):.0f} tokens on average; "
        f"{counts['overflowed']:,} are too long, and lose {counts['dropped_supports']:,} supports in all"
    )

    stamp["model"] = base.fingerprint
    if has_work:
        check_stamp(out, stamp)
    with owning(out), memory.explaining_memory(_REMEDY):
        with main_first() as is_main:
            if is_main:
                if not (out / _STAGE / CHECKPOINT).exists():
                    (out / STAMP).unlink(missing_ok=True)
                claim(out, stamp)
        model = add_adapter(base, settings, checkpointing, seed)
        precision: Literal["bf16"] | None = "bf16" if compute_dtype() == torch.bfloat16 else None
        run = Runtime(gradient_accumulation=passes, mixed_precision=precision, report_to=runtime.report_to)
        stage = Stage("llm", out / _STAGE, seed, run)
        objective = answer_objective(model.get_output_embeddings(), at_once)
        curve = train(
            model, lambda step, _: [examples[i] for i in order[step]], dev, settings, stage, objective
        )
        notes = Notes(
            model={"name": base.name, "revision": base.revision, "fingerprint": base.fingerprint},
            data={"name": data.name, "world": data.world, "content_hash": data.content_hash},
            supports=describe_supports(data, prompt),
            seed=seed,
            prompt=prompt,
            answers=answers,
            training=asdict(settings),
            counts=counts,
            curve=curve,
        )
        learned = {name: whole(weight) for name, weight in trainable(model).items()}
        with main_first() as is_main:
            if is_main:
                save_adapter(model, learned, out, notes, base.licence)
                shutil.rmtree(stage.folder)
    return notes


def add_adapter(base: LanguageModel, settings: AdapterTraining, checkpointing: bool, seed: int) -> Any:
    """The frozen model with a new adapter, whose weights are float32 whatever the model's are."""
    device = processes().device if _shards(settings) == 1 else torch.device("cpu")  # until FSDP shards it
    model = base.load(compute_dtype(), device, settings.four_bit)
    torch.manual_seed(seed)
    adapted = with_lora(model, settings.rank, settings.alpha, settings.dropout, base.revision)
    if checkpointing:
        keep_fewer_activations(model)
    return adapted


def keep_fewer_activations(model: Any) -> None:
    # Older releases of transformers have only the second name.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})  # the reentrant kind fails under DDP


def _shards(settings: AdapterTraining) -> int:
    """How many devices share the weights. `accelerate launch` passes its FSDP settings in the environment."""
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() != "true":
        return 1
    if os.environ.get("FSDP_VERSION") != "2":
        raise InputError("only FSDP 2 is supported; set fsdp_version: 2, as configs/fsdp.yaml does")
    if compare_versions("accelerate", "<", "1.16"):
        raise InputError(
            "FSDP needs accelerate 1.16 or later, since earlier ones can double the frozen weights' memory; "
            "run `pip install --upgrade accelerate`"
        )
    if settings.four_bit or settings.optimizer != "adamw":
        raise InputError(
            "FSDP goes with neither --four-bit nor --optimizer muon; use configs/several_gpus.yaml"
        )
    return processes().num_processes


def _require_ours(out: Path) -> None:
    if out.is_file():
        raise InputError(f"{out}: this is a file, but --out names a folder")
    ours = ("adapter_*", "README.md", "config.json", _STAGE, NOTES, STAMP)
    is_ours = (out / STAMP).exists() and "rank" in read_json(out / STAMP).get("settings", ())
    if not is_ours and (found := [path for name in ours for path in out.glob(name)]):
        raise InputError(f"{found[0]} is in the way of the adapter; choose another --out")


def _examples(
    prompter: Prompter, chat: Chat, data: StoredDataset, split: str, limit: int, seed: int
) -> list[Example]:
    numbers = data.sample(split, limit, seed).tolist()
    found = prompter.prompts(data, split, numbers, seed, training=split == "train")
    examples = []
    with progress(f"prompts of {split}", total=len(numbers), unit="example", delay=2) as bar:
        for number, (prompt, row) in zip(numbers, found, strict=True):
            examples.append(make_example(prompt, row["actions"], chat))
            if prompter.context and len(examples[-1].tokens) > prompter.context:
                raise InputError(
                    f"{data.folder}, split {split}, row {number + 1}: with its answer it takes "
                    f"{len(examples[-1].tokens)} tokens, and the model reads {prompter.context}; "
                    "lower --prompt.max-tokens"
                )
            bar.update()
    return examples


def plan_passes(
    config: Any, longest: int, batch_size: int, passes: int | None, checkpointing: bool | None = None
) -> tuple[int, int, bool]:
    """Passes in an update, examples in a pass, and whether to checkpoint gradients. Any None is chosen."""
    state = processes()
    is_cpu, share = state.device.type == "cpu", max(1, batch_size // state.num_processes)
    fitting = max(1, (_CPU_PASS_TOKENS if is_cpu else _GPU_PASS_TOKENS) // longest)
    passes = passes or -(-share // fitting)
    at_once = -(-batch_size // (passes * state.num_processes))
    if batch_size < passes * state.num_processes:
        raise InputError(
            f"the batch size is {batch_size}, too few to share between {passes * state.num_processes} "
            "passes (processes times gradient accumulation)"
        )
    if checkpointing is None:
        kept = memory.activation_bytes(config, compute_dtype(), at_once * longest, False)
        checkpointing = not is_cpu or kept > _FEW_ACTIVATIONS
    return passes, at_once, checkpointing


def _count(
    examples: Sequence[Example], dev: Sequence[Example], order: BatchOrder, steps: int
) -> dict[str, int]:
    seen = [examples[i] for step in range(steps) for i in order[step]]
    return {
        "examples": len(examples),
        "dev_examples": len(dev),
        "overflowed": sum(example.dropped_supports > 0 for example in examples),
        "dropped_supports": sum(example.dropped_supports for example in examples),
        "tokens_seen": sum(len(example.tokens) for example in seen),
        "answer_tokens_seen": sum(example.target_length for example in seen),
    }


if __name__ == "__main__":
    # The options belong to the command line, which this package does not import.
    sys.argv[1:1] = ["llm", "train"]
    runpy.run_module("demogen", run_name="__main__")
