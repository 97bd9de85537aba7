"""`Seq2SeqTrainer` and the collator, for every architecture in the shared suite."""

import re

import datasets
import pytest
import torch
from accelerate.state import AcceleratorState, GradientState
from transformers import AutoModelForSeq2SeqLM, Seq2SeqTrainer, Seq2SeqTrainingArguments

from modeling_demogen import DemoGenCollator, DemoGenModel, DemoGenProcessor, InputError, SupportSettings
from modeling_demogen.episodes import END
from modeling_demogen.schema import StateSchema
from tests.helpers import TRAINED_BUNDLE, random_model
from tests.modeling.suite import once_for_each_architecture, until_end
from tests.reference import ROOT

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*pin_memory", "ignore:.*gradient_checkpointing:FutureWarning"
)


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """A Trainer leaves its state behind for the whole process."""
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(scope="module")
def records(small_gscan):
    rows = list(small_gscan.rows("train", limit=7, seed=1, columns=["instruction", "state", "actions"]))
    return [row | {"supports": [row, *rows[4 : 4 + count]]} for count, row in enumerate(rows[:4])]


@pytest.fixture
def make_trainer(gscan_processor, records, tmp_path):
    def make(model, data=records, **options):
        usual = {"max_steps": 2, "save_strategy": "no", "remove_unused_columns": False, "use_cpu": True}
        arguments = Seq2SeqTrainingArguments(tmp_path, disable_tqdm=True, **usual | options)
        collator = DemoGenCollator(gscan_processor, model)
        return Seq2SeqTrainer(model, arguments, collator, data, processing_class=gscan_processor)

    return make


@once_for_each_architecture
def test_it_trains_and_generates(model, make_trainer, records):
    options = {"learning_rate": 1e-4, "gradient_checkpointing": True, "predict_with_generate": True}
    trainer = make_trainer(model, **options)
    torch.manual_seed(0)
    batch = trainer.data_collator(records)
    # The same batch every time, so that small steps down its gradient must lower its loss.
    trainer.data_collator = lambda _: dict(batch)
    before = model(**batch).loss
    trainer.train()
    assert model.eval()(**batch).loss < before

    del batch["labels"]
    expected = model.double().generate(**batch)
    batch["labels"] = torch.full((len(records), 1), END)  # which must not reach the answer
    found = trainer.predict(records).predictions
    assert [until_end(row[: expected.shape[1]]) for row in found] == list(map(until_end, expected))


def test_accumulation_weighs_every_token_alike(gscan_processor, make_trainer, records):
    models = [random_model("bootstrap", gscan_processor).double() for _ in range(2)]
    for model, size in zip(models, (4, 1), strict=True):
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        data = datasets.Dataset.from_list(records)
        make_trainer(model, data, optim="sgd", learning_rate=0.1, max_grad_norm=0, **options).train()
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "option", [{"remove_unused_columns": True}, {"label_smoothing_factor": 0.1}], ids=str
)
def test_a_trainers_option_that_cannot_work_is_named(gscan_processor, make_trainer, option):
    with pytest.raises(InputError, match=next(iter(option))):
        make_trainer(random_model("bootstrap", gscan_processor), **option).train()


def test_each_model_gets_its_own_task(gscan_processor, records):
    generator, bootstrap, icl = (
        DemoGenCollator(gscan_processor, random_model(kind, gscan_processor))
        for kind in ("generator", "bootstrap", "icl")
    )
    whole = dict(gscan_processor(records))
    torch.testing.assert_close(icl(records), whole)
    torch.testing.assert_close(bootstrap(records), {n: whole[n] for n in ("input_ids", "entities", "labels")})

    torch.manual_seed(0)
    first, second = generator(records * 4), generator(records * 4)
    assert [*map(gscan_processor.decode_words, first["labels"])] == [r["instruction"] for r in records * 4]
    assert first["input_ids"].count_nonzero() < (first["labels"] > 0).sum()
    assert first["input_ids"].tolist() != second["input_ids"].tolist()
    torch.manual_seed(0)
    torch.testing.assert_close(generator(records * 4), first)


def test_the_collator_names_what_does_not_fit(gscan_processor, records):
    model = random_model("bootstrap", gscan_processor)
    collator = DemoGenCollator(gscan_processor, model)
    with pytest.raises(InputError, match="record 2 of the batch: the actions are missing"):
        collator([records[0], records[1] | {"actions": None}])
    with pytest.raises(InputError, match="record 2 of the batch: unknown word 'kick'"):
        collator([records[0], records[1] | {"instruction": "kick"}])
    with pytest.raises(InputError, match="action_symbols 1, but the model has 6"):
        DemoGenCollator(DemoGenProcessor.from_vocabularies(["go"], ["G"], StateSchema()), model)
    bundle = DemoGenModel.from_parts(None, model, None, gscan_processor, SupportSettings())
    with pytest.raises(InputError, match="generator, bootstrap or icl"):
        DemoGenCollator(gscan_processor, bundle)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    section = (ROOT / "docs" / "training.md").read_text().partition("## With `Seq2SeqTrainer`")[2]
    example = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    example = example.replace('"checkpoints/gscan"', repr(str(TRAINED_BUNDLE)))
    exec(example.replace("max_steps=10", "max_steps=2"), names := {})
    tuned = AutoModelForSeq2SeqLM.from_pretrained("runs/tuned")
    before = DemoGenModel.from_pretrained(TRAINED_BUNDLE)
    torch.testing.assert_close(tuned.state_dict(), names["bundle"].bootstrap.cpu().state_dict())
    assert not torch.equal(tuned.decoder.head.weight, before.bootstrap.decoder.head.weight)
    assert DemoGenProcessor.from_pretrained("runs/tuned").fingerprint() == before.processor.fingerprint()
