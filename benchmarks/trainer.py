"""The `text` recipe beside what a user would pick instead: `Seq2SeqTrainer` on the same GeoQuery split.

python benchmarks/trainer.py  # about a quarter of an hour; writes results/trainer.json

Each has one thread, and its time covers loading, training and scoring the test split.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import HAS_BFLOAT16, measure, measure_command, read, record
from real_language import data_of

TASK, MODEL, SEED = "template-anon", "google-t5/t5-small", 11
EPOCHS, BATCH_SIZE, LEARNING_RATE = 10, 16, 0.001  # the rate is that of T5's paper


def with_trainer(source: str, out: Path) -> None:
    """The recipe of transformers' translation example."""
    import json

    import transformers

    from demogen.datasets_scripts.storage import open_dataset

    data, tokenizer = open_dataset(source), transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    train, test = (
        [tokenizer(row["instruction"], text_target=" ".join(row["actions"])) for row in data.rows(split)]
        for split in ("train", "test")
    )
    arguments = transformers.Seq2SeqTrainingArguments(
        str(out.parent / "trainer"),
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=64,
        learning_rate=LEARNING_RATE,
        predict_with_generate=True,
        generation_max_length=max(len(row["labels"]) for row in train) + 16,
        save_strategy="no",
        use_cpu=True,
        bf16=HAS_BFLOAT16,  # three times as fast on a CPU that has it. Our run does without.
        seed=SEED,
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = transformers.Seq2SeqTrainer(model, arguments, collator, train, processing_class=tokenizer)
    trainer.train()
    test.sort(key=lambda row: len(row["input_ids"]))  # so that few batches wait for one long answer
    written = trainer.predict(test).predictions.clip(min=tokenizer.pad_token_id)
    # Both sides pass through the tokenizer, so that it is not blamed for characters that it lacks.
    answers, gold = (
        tokenizer.batch_decode(ids, skip_special_tokens=True)
        for ids in (written, [r["labels"] for r in test])
    )
    right = sum(answer.split() == wanted.split() for answer, wanted in zip(answers, gold, strict=True))
    out.write_text(json.dumps({"exact_match": right / len(test)}))


def main() -> None:
    os.environ.update(OMP_NUM_THREADS="1", DEMOGEN_CORES="1")
    data = data_of(TASK, SEED)
    with TemporaryDirectory() as scratch:
        score = Path(scratch, "score.json")
        found = {"trainer": measure_command(sys.executable, __file__, data, score) | read(score)}
        cost = measure("run", "--data", data, "--seed", SEED, "--out", out := Path(scratch, "run"))
        found["text"] = cost | {"exact_match": read(out / "results.json")["splits"]["test"]["exact_match"]}
    record("trainer", {"task": TASK, "model": MODEL, "epochs": EPOCHS, "runs": found})


if __name__ == "__main__":
    with_trainer(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
