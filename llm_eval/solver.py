"""Fine-tune a language model as a run's solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from demogen.datasets_scripts.runtime.processes import main_first, processes, progress, say
from demogen.datasets_scripts.runtime.stamps import claim
from demogen.llm_eval import memory
from demogen.llm_eval.examples import Example
from demogen.llm_eval.finetune import keep_fewer_activations, plan_passes
from demogen.llm_eval.language_model import LanguageModel, compute_dtype, open_language_model
from demogen.llm_eval.objective import token_objective
from demogen.train.batches import BatchOrder
from demogen.train.loop import Curve, train
from demogen.train.settings import Training, Tuning
from demogen.train.workshop import Workshop
from modeling_demogen.processing_copying import Vocabulary
from modeling_demogen.propose_examples import query_key
from modeling_demogen.records import InputError, Record, import_extra, located
from modeling_demogen.solver_pretrained import PretrainedSolver
from modeling_demogen.tuned_tokens import Tokens

# Times the spread of the model's weights, which is 25 times as large in T5 as in LLaMA.
RATES = {"whole": 0.002, "lora": 0.006}
EPOCHS, FEWEST_STEPS, MOST_CPU_STEPS, MOST_STEPS = 3, 400, 2000, 20_000
ROUNDS = 6  # scores on dev, after each of which the rate may start to fall
HOLDING_SHARE = 0.6  # of the updates, before the rate falls
PATIENCE = 2  # rounds
DEV_ROWS = 128
MOST_REPEATS = 8
FINISHING_SHARE = 0.2  # of `fit`'s updates
FINISHING_RATE = 0.4  # of `fit`'s
_REMEDY = "try --tuning.method lora, more gradient accumulation, or a smaller model"


@dataclass(frozen=True)
class Pair(Example):
    copyable: Sequence[int] = ()


def fit(solver: PretrainedSolver, workshop: Workshop) -> None:
    """Hold the rate until dev stops gaining, or for most of the updates allowed, and then let it fall."""
    tuning: Tuning = workshop.settings.tuning
    if workshop.start is not None:
        raise InputError(
            "--init-from cannot go on from a pretrained solver; train on the old and new rows together"
        )
    with memory.explaining_memory(_REMEDY):
        _build(solver, open_language_model(workshop.settings.pretrained, any_kind=True), workshop)
        _require_writable(solver, workshop)
        rows = workshop.trial.rest
        cap = MOST_CPU_STEPS if processes().device.type == "cpu" else MOST_STEPS
        most = tuning.steps or min(max(EPOCHS * len(rows) // tuning.batch_size, FEWEST_STEPS), cap)
        trainer = _Trainer(solver, workshop, "pretrained", _with_samples(solver, workshop, rows, most))
        every = max(1, int(HOLDING_SHARE * most / ROUNDS))
        settings = replace(_training(solver, tuning), checkpoint_every=every, warmup_steps=min(30, every))
        held = 0
        while held + every <= HOLDING_SHARE * most:
            held += every
            curve = trainer.train(replace(settings, steps=held, decay="none"))
            if not tuning.steps and _has_stalled([point for point in curve if point["step"] <= held]):
                most = round(held / HOLDING_SHARE)
        workshop.curve += trainer.train(replace(settings, steps=most, checkpoint_every=2 * every))
    solver.steps = most


def finish(solver: PretrainedSolver, workshop: Workshop) -> None:
    """Go on briefly with all rows. Those that `fit` never saw come several times as often as the others."""
    rest, new = workshop.trial.rest, _pairs(solver, [*workshop.trial.hard, *workshop.spare])
    if not new:
        return
    settings = _training(solver, workshop.settings.tuning)
    steps = max(1, round(FINISHING_SHARE * solver.steps))
    settings = replace(settings, steps=steps, checkpoint_every=steps, warmup_steps=min(10, steps))
    settings.learning_rate *= FINISHING_RATE
    pairs = _pairs(solver, rest) + new * min(MOST_REPEATS, max(1, len(rest) // (2 * len(new))))
    with memory.explaining_memory(_REMEDY):
        curve = _Trainer(solver, workshop, "pretrained-finish", pairs).train(settings)
    workshop.curve += [point | {"step": point["step"] + solver.steps} for point in curve]


def _build(solver: PretrainedSolver, base: LanguageModel, workshop: Workshop) -> None:
    tuning, device = workshop.settings.tuning, processes().device
    if tuning.method == "lora":
        import_extra("peft", "llm")
        dtype = compute_dtype()
        solver.lora = {"rank": tuning.rank, "alpha": 2 * tuning.rank, "dtype": str(dtype).split(".")[1]}
        needed = base.weight_bytes(False)
    else:
        dtype, needed = torch.float32, 16 * base.skeleton.num_parameters()  # with gradients and two moments
    memory.require_memory(base.name, needed, device, _REMEDY)
    if base.tokenizer.eos_token_id is None:
        raise InputError(f"{base.name}: its tokenizer has no end token, so an answer could never finish")
    solver.base_model, solver.revision = None if base.is_local else base.name, base.revision
    licence = base.licence
    if solver.base_model and not licence.is_stated:
        say(f"warning: the licence of {base.name} is not known, so the bundle's card cannot state it")
    solver.base_licence = licence.header | ({"credit": licence.credit} if licence.credit else {})
    solver.licence_files = licence.files
    first_symbol = base.skeleton.get_input_embeddings().weight.shape[0]
    tokens = Tokens.learn(
        base.tokenizer, first_symbol, base.is_causal, workshop.train, workshop.data.separator
    )
    solver.vocabulary = Vocabulary.learn(workshop.train)
    solver.needs_state = all(row.get("state") for row in workshop.train)
    stamp = {"model": base.fingerprint}  # a checkpoint is of no use on other weights of the same name
    with main_first() as is_main:
        if is_main:
            claim(workshop.folder / "base", stamp)
    model = base.load(dtype, device)
    torch.manual_seed(workshop.seed)
    solver.build(model, tokens)


def _require_writable(solver: PretrainedSolver, workshop: Workshop) -> None:
    for number, row in enumerate(
        progress("checking answers", iterable=workshop.train, unit="row", delay=2), 1
    ):
        with located(f"{workshop.data.folder}, split train, row {number}"):
            source = solver.read(row)
            if (target := solver.tokens.write(row["actions"], source)) is None:
                raise InputError(
                    "this model's tokenizer cannot give its answer back exactly; use another model"
                )
            if len(target) > (room := solver.room_for_answer(source)):
                raise InputError(f"its answer takes {len(target)} tokens, and the model has room for {room}")


def _pairs(solver: PretrainedSolver, rows: Sequence[Record]) -> list[Pair]:
    """Those rows that the model can read and write. All of `train` are such."""
    pairs = []
    for row in rows:
        try:
            source = solver.read(row)
        except InputError:
            continue
        target = solver.tokens.write(row["actions"], source)
        if target and len(target) <= solver.room_for_answer(source):
            pairs.append(Pair(np.array(source.tokens + target), len(target), copyable=source.copyable))
    return pairs


def _with_samples(solver: PretrainedSolver, workshop: Workshop, rows: list[Record], steps: int) -> list[Pair]:
    """Real pairs are repeated, so that each sampled one need be seen only about once."""
    tuning, pairs = workshop.settings.tuning, _pairs(solver, rows)
    if not tuning.sampled_share or not (teachers := workshop.teachers()):
        return pairs
    repeats = max(1, round((1 - tuning.sampled_share) * steps * tuning.batch_size / len(pairs)))
    count = int(repeats * len(pairs) * tuning.sampled_share / (1 - tuning.sampled_share) / len(teachers))
    known = {*map(query_key, [*workshop.train, *workshop.dev])}
    drawn = (row for teacher in teachers for row in teacher.sample(count, workshop.seed))
    sampled = _pairs(solver, [row for row in drawn if query_key(row) not in known])
    say(f"pretrained: {len(pairs):,} training pairs, and {len(sampled):,} sampled ones")
    return pairs * repeats + sampled if sampled else pairs


def _training(solver: PretrainedSolver, tuning: Tuning) -> Training:
    matrices = [w for name, w in solver.model.base.named_parameters() if w.ndim == 2 and "lora_" not in name]
    spread = np.median([matrix.detach()[:64].float().std().item() for matrix in matrices])
    rate = tuning.learning_rate or float(f"{RATES[tuning.method] * spread:.1g}")
    return Training(batch_size=tuning.batch_size, optimizer="adamw", learning_rate=rate)


def _has_stalled(curve: Curve) -> bool:
    """Whether dev is solved, or neither of its scores has had a new best for `PATIENCE` rounds."""
    scores = [(-point["dev_loss"], point["dev_exact_match"]) for point in curve if "dev_loss" in point]
    if len(scores) <= PATIENCE:
        return False
    recent, earlier = np.array(scores[-PATIENCE:]), np.array(scores[:-PATIENCE])
    return bool((recent[:, 1] == 1).all() or (recent.max(0) <= earlier.max(0)).all())


class _Trainer:
    """Each call of `train` goes on from the checkpoint of the last."""

    def __init__(self, solver: PretrainedSolver, workshop: Workshop, name: str, pairs: list[Pair]) -> None:
        self.model, self.pairs, self.seed = solver.model, pairs, workshop.seed
        order = np.random.default_rng(workshop.seed).permutation(len(workshop.dev))[:DEV_ROWS]
        self.dev = _pairs(solver, [workshop.dev[number] for number in order])
        self.lengths = [len(pair.tokens) for pair in pairs]
        stage, base = workshop.stage(name), solver.model.base
        asked = stage.runtime.gradient_accumulation
        passes, at_once, checkpointing = plan_passes(
            base.config, max(self.lengths), workshop.settings.tuning.batch_size, asked if asked > 1 else None
        )
        if checkpointing and base.supports_gradient_checkpointing:
            keep_fewer_activations(base)
        precision = stage.runtime.mixed_precision or ("bf16" if compute_dtype() == torch.bfloat16 else None)
        runtime = replace(stage.runtime, gradient_accumulation=passes, mixed_precision=precision)
        self.stage, self.objective = replace(stage, runtime=runtime), token_objective(_predict, at_once)

    def train(self, settings: Training) -> Curve:
        order = BatchOrder(self.lengths, settings, self.seed)
        return train(
            self.model,
            lambda step, _: [self.pairs[number] for number in order[step]],
            self.dev,
            settings,
            self.stage,
            self.objective,
        )


def _predict(model: Any, pairs: Sequence[Any], _: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    sources = [pair.tokens[: -pair.target_length].tolist() for pair in pairs]
    targets = [pair.tokens[-pair.target_length :].tolist() for pair in pairs]
    return model(sources, targets, [pair.copyable for pair in pairs])
