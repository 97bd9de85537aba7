"""The one training loop.

Every random choice follows from the seed and the update's number. So a resumed run repeats an
uninterrupted one, and any number of processes shares out the same global batch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import parse_choice_from_env, parse_flag_from_env

from demogen.datasets_scripts.runtime.processes import agreed, on_cpu, processes, progress
from demogen.train.checkpoint import load_checkpoint, save_checkpoint, trainable, whole
from demogen.train.optimizer import add_weight_penalty, average_weights, learning_rate, make_optimizer
from demogen.train.packed import Batch, PackedBatch
from demogen.train.settings import ActionTraining, EpisodeTraining, Runtime, Training
from modeling_demogen.episodes import Episode, collate, split_off_long
from modeling_demogen.records import DemoGenError, InputError
from modeling_demogen.seq2seq import Seq2SeqModel

CHECKPOINT = "checkpoint.safetensors"
FINISHED = "finished.json"
LOG_EVERY = 50
DEV_EXAMPLES = 512
DEV_BATCH = 32
MOST_SHAPES = 64  # of all the stages of a run, which share one `forward`
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}

Curve = list[dict[str, float]]
BatchMaker = Callable[[int, np.random.Generator], Batch]


@dataclass(frozen=True)
class Stage:
    """Where and how one model trains. `initialize` gives the new model other first weights."""

    name: str
    folder: Path
    seed: int
    runtime: Runtime
    initialize: Callable[[Any], None] | None = None
    checkpoint: str = CHECKPOINT


@dataclass(frozen=True)
class Objective:
    """What a model learns from its examples. Each of those has a `target_length`, in tokens."""

    loss: Callable[[Any, Any, torch.device], torch.Tensor]  # the mean over the target tokens
    score: Callable[[Any, Sequence[Any]], dict[str, float]]  # on dev data


def check_trackers(names: Sequence[str]) -> None:
    """Accelerate passes over a tracker that is not installed, and the metrics would be lost."""
    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise InputError(
                f"there is no tracker called {name!r}; choose from {', '.join(LOGGER_TYPE_TO_CLASS)}"
            )
        if name not in installed:
            raise InputError(f"the tracker {name} is not installed; run `pip install {name}`")


def train(
    model: torch.nn.Module,
    make_batch: BatchMaker,
    dev: Sequence[Any],
    settings: Training,
    stage: Stage,
    objective: Objective | None = None,
) -> Curve:
    """Train `model` in place, from the stage's checkpoint if it has one, and return the learning curve.

    `make_batch` gives an update's global batch, from the update's number and its random generator.
    Without an `objective`, the model is a `Seq2SeqModel` and its examples are episodes.
    """
    objective = objective or Objective(_episode_loss, score_teacher_forced)
    if stage.initialize is not None:
        stage.initialize(model)
    accelerator = _start_accelerator(stage)
    half = _HALVES.get(_precision(stage))
    if half is not None:
        autocast = torch.autocast(accelerator.device.type, half)
        objective = replace(objective, loss=autocast(objective.loss), score=autocast(objective.score))
    scaler = torch.amp.GradScaler(accelerator.device.type, enabled=half == torch.float16)
    parts = accelerator.num_processes * accelerator.gradient_accumulation_steps
    if settings.batch_size < parts:
        raise InputError(
            f"{stage.name}.batch_size is {settings.batch_size}, too few to share between {parts} passes "
            "(processes times gradient accumulation)"
        )
    if not accelerator.is_fsdp2:  # which moves one shard at a time, as the whole may not fit
        model.to(accelerator.device)
    optimizer = make_optimizer(model, settings, half == torch.bfloat16)
    wrapped, _ = accelerator.prepare(model.train(), optimizer)
    is_packed = isinstance(settings, EpisodeTraining) and settings.packed
    stepped = _compiled(wrapped) if stage.runtime.compile and is_packed else wrapped
    checkpoint = stage.folder / stage.checkpoint
    done: dict[str, Any] = {"step": 0, "curve": [], "scaler": None}
    if agreed(checkpoint.exists):
        done = load_checkpoint(checkpoint, model, optimizer)
    if done["scaler"]:
        scaler.load_state_dict(done["scaler"])

    curve: Curve = done["curve"]
    losses, weights = [], list(model.parameters())
    # `torch.manual_seed` formats a traceback for each kind of device that is not in use, in a millisecond.
    seed_torch = (
        torch.default_generator.manual_seed if accelerator.device.type == "cpu" else torch.manual_seed
    )
    with (
        progress(stage.name, total=settings.steps, initial=done["step"], unit="step") as bar,
        _without_denormals(),
    ):
        for step in range(done["step"], settings.steps):
            random = np.random.default_rng([stage.seed, step])
            seed_torch(int(random.integers(1 << 62)) + accelerator.process_index)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(settings, step)
            batch = make_batch(step, random)
            losses.append(_accumulate_gradient(accelerator, scaler, stepped, batch, objective))
            scaler.unscale_(optimizer)
            if settings.weight_penalty:
                add_weight_penalty(model, settings.weight_penalty)
            if settings.max_grad_norm is not None:
                accelerator.clip_grad_norm_(weights, settings.max_grad_norm)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            bar.update()

            finished = step + 1
            average_weights(optimizer, settings, finished)
            is_checkpoint = finished % settings.checkpoint_every == 0 or finished == settings.steps
            if is_checkpoint or finished % LOG_EVERY == 0:
                loss = accelerator.reduce(torch.stack(losses).mean(), "sum")
                losses.clear()
                _require_finite([loss, *trainable(model).values()], finished, stage)
                metrics = {"loss": loss.item(), "learning_rate": learning_rate(settings, step)}
                metrics |= objective.score(model, dev) if is_checkpoint else {}
                curve.append({"step": finished, **metrics})
                accelerator.log({f"{stage.name}/{name}": value for name, value in metrics.items()}, finished)
                bar.set_postfix(loss=f"{metrics['loss']:.4f}", refresh=False)
            if is_checkpoint:
                done = {"step": finished, "curve": curve, "scaler": scaler.state_dict()}
                save_checkpoint(checkpoint, model, optimizer, done)

    # `end_training` would also close the process group, which the next stage needs.
    for tracker in accelerator.trackers:
        tracker.finish()
    accelerator.unwrap_model(wrapped, keep_fp32_wrapper=False).eval()
    return curve


def followed_by(curve: Curve, more: Curve) -> Curve:
    """One curve for two rounds of training, each of which counts its updates from zero."""
    done = curve[-1]["step"] if curve else 0
    return curve + [point | {"step": done + point["step"]} for point in more]


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Masked attention leaves numbers below 1e-38, on which a CPU is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _compiled(model: Any) -> Any:
    """One graph for each shape. Dev batches have shapes of their own, so they go to the model itself."""
    torch._dynamo.config.recompile_limit = MOST_SHAPES
    return torch.compile(model, dynamic=False)


def _precision(stage: Stage) -> str:
    return stage.runtime.mixed_precision or parse_choice_from_env("ACCELERATE_MIXED_PRECISION", "no")


def _start_accelerator(stage: Stage) -> Accelerator:
    check_trackers(stage.runtime.report_to)
    processes()  # which starts the process group with our timeout
    # Accelerate keeps one precision for a whole interpreter, so `train` does its own autocasting.
    # Only FSDP must be told, to gather its shards in bfloat16.
    gathers_halves = parse_flag_from_env("ACCELERATE_USE_FSDP") and _precision(stage) == "bf16"
    accelerator = Accelerator(
        cpu=on_cpu(),
        mixed_precision="bf16" if gathers_halves else "no",
        gradient_accumulation_steps=stage.runtime.gradient_accumulation,
        log_with=list(stage.runtime.report_to) or None,
        project_dir=stage.folder.parent / "logs",
        # A batch without supports, or without entities, leaves some weights unused.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    accelerator.init_trackers(f"demogen-{stage.name}")
    return accelerator


def _accumulate_gradient(
    accelerator: Accelerator, scaler: torch.amp.GradScaler, model: Any, batch: Batch, objective: Objective
) -> torch.Tensor:
    """Run this process's share of the global batch, and return its part of the mean loss a token."""
    passes = accelerator.gradient_accumulation_steps
    mine = batch[accelerator.process_index :: accelerator.num_processes]
    total = torch.zeros((), device=accelerator.device)
    parts = [part for number in range(passes) for part in _within_memory(mine[number::passes])]
    for part in parts:
        # Processes may have different numbers of parts, and meet only in the last.
        with nullcontext() if part is parts[-1] else accelerator.no_sync(model):
            loss = objective.loss(model, part, accelerator.device).float() * (_tokens(part) / _tokens(batch))
            # Accelerate averages over processes and passes, but these parts are already weighted.
            accelerator.backward(scaler.scale(loss * accelerator.num_processes * passes))
        total += loss.detach()
    return total


def _within_memory(examples: Batch) -> Sequence[Any]:
    """A language model's examples stay together: their passes were planned by the longest."""
    if isinstance(examples, PackedBatch):
        return examples.within_memory()
    if not isinstance(examples[0], Episode):
        return [examples]
    return [[examples[i] for i in group] for group in split_off_long(examples)]


def _episode_loss(model: Any, episodes: Batch, device: torch.device) -> torch.Tensor:
    inputs = episodes.inputs() if isinstance(episodes, PackedBatch) else collate(episodes, device)
    return model(**inputs, loss_only=True).loss


def _tokens(episodes: Batch) -> int:
    if isinstance(episodes, PackedBatch):
        return episodes.target_tokens
    return sum(episode.target_length for episode in episodes)


def _require_finite(tensors: Sequence[torch.Tensor], step: int, stage: Stage) -> None:
    if not torch.stack([whole(tensor).isfinite().all() for tensor in tensors]).all():
        checkpoint = stage.folder / stage.checkpoint
        kept = f"the last good checkpoint is {checkpoint}" if checkpoint.exists() else "nothing was saved"
        raise DemoGenError(
            f"{stage.name}: the loss is not finite by step {step}; {kept}. "
            f"Try a lower {stage.name}.learning_rate, in another --out"
        )


@torch.no_grad()
def score_teacher_forced(model: Seq2SeqModel, episodes: Sequence[Episode]) -> dict[str, float]:
    """Loss and exact match in one pass. An answer is right there exactly when greedy decoding gives it."""
    was_training = model.training
    model.eval()
    episodes = sorted(episodes, key=lambda episode: episode.target_length)
    loss, right = 0.0, 0
    batches = (episodes[start : start + DEV_BATCH] for start in range(0, len(episodes), DEV_BATCH))
    for part in (part for batch in batches for part in _within_memory(batch)):
        batch = collate(part, model.device)
        output = model(**batch)
        loss += output.loss.item() * _tokens(part)
        right += int(((output.logits.argmax(-1) == batch["labels"]) | (batch["labels"] < 0)).all(1).sum())
    model.train(was_training)
    return {"dev_loss": loss / _tokens(episodes), "dev_exact_match": right / len(episodes)}


def output_limit(episodes: Sequence[Episode], settings: ActionTraining) -> int:
    """Where decoding may give up: far past the longest training target, since test targets can be longer."""
    return settings.max_output_tokens or 4 * max(episode.target_length for episode in episodes) + 16
