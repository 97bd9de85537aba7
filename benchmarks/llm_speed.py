"""Training speed beside a plain peft loop, in CPU time. `python benchmarks/llm.py speed` runs this.

The loops take the same batches in turn, within one process, so that other load falls on all alike.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
from llm import BRIEF, MODEL
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, DataCollatorForSeq2Seq

from demogen.datasets_scripts.storage import open_dataset
from demogen.llm_eval.examples import make_example, survey_answers
from demogen.llm_eval.finetune import add_adapter
from demogen.llm_eval.language_model import open_language_model
from demogen.llm_eval.objective import answer_objective
from demogen.llm_eval.settings import AdapterTraining, PromptSettings
from demogen.train.batches import BatchOrder
from demogen.train.loop import Stage, train
from demogen.train.settings import Runtime

STEPS = 5  # after one more, which warms each loop up
SETTINGS = AdapterTraining(steps=STEPS + 2, batch_size=4)


class Measured(Exception):
    """Leaves the loop before its last step and checkpoint, which the plain loop has no part to match."""


def plain_loop(tokenizer, dtype):
    """What peft's users write: the model's own loss, on padded labels."""
    config = LoraConfig(
        task_type="CAUSAL_LM", r=SETTINGS.rank, lora_alpha=SETTINGS.alpha, target_modules="all-linear"
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype), config).train()
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], SETTINGS.learning_rate)
    collator = DataCollatorForSeq2Seq(tokenizer)

    def step(batch):
        rows = [(example.tokens.tolist(), example.target_length) for example in batch]
        features = [{"input_ids": ids, "labels": [-100] * (len(ids) - n) + ids[-n:]} for ids, n in rows]
        model(**collator(features), use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def cpu_seconds(step, batch):
    start = time.process_time()
    step(batch)
    return time.process_time() - start


def main(supports: str, out: str) -> None:
    data, base = open_dataset(supports), open_language_model(MODEL)
    prompt = PromptSettings(supports=4, state="none", preamble="", rename=tuple(BRIEF[-2:]))
    chat = base.chat("")
    pairs = (
        survey_answers(data, prompt)
        .make_prompter(prompt, chat, base.context)
        .prompts(data, "train", range(640))
    )
    examples = [make_example(found, row["actions"], chat) for found, row in pairs]
    order = BatchOrder([len(example.tokens) for example in examples], SETTINGS, 0)
    batches = [[examples[i] for i in order[step]] for step in range(STEPS + 1)]
    plain, seconds, started = plain_loop(base.tokenizer, torch.float32), defaultdict(list), []

    def make_batch(step, _):
        if started:
            seconds["demogen"].append(time.process_time() - started.pop())
        if step > STEPS:
            raise Measured
        seconds["plain_peft"].append(cpu_seconds(plain, batches[step]))
        started.append(time.process_time())
        return batches[step]

    model = add_adapter(base, SETTINGS, checkpointing=False, seed=0)
    with tempfile.TemporaryDirectory() as folder:
        stage, objective = (
            Stage("llm", Path(folder), 0, Runtime()),
            answer_objective(model.get_output_embeddings(), 4),
        )
        try:
            train(model, make_batch, [], SETTINGS, stage, objective)
        except Measured:
            tokens = sum(len(example.tokens) for batch in batches[1:] for example in batch)

    # One example is enough here, and a whole batch in bfloat16 can take minutes.
    narrow, one = plain_loop(base.tokenizer, torch.bfloat16), batches[1][:1]
    by_precision = {"float32": cpu_seconds(plain, one), "bfloat16": cpu_seconds(narrow, one)}
    figures = {
        "steps": STEPS,
        "tokens": tokens,
        "tokens_a_cpu_second": {name: round(tokens / sum(each[1:]), 1) for name, each in seconds.items()},
        "cpu_seconds_by_step": {name: [round(s, 2) for s in each[1:]] for name, each in seconds.items()},
        "plain_peft_on_one_example": {
            name: round(len(one[0].tokens) / s, 1) for name, s in by_precision.items()
        },
    }
    Path(out).write_text(json.dumps(figures), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
