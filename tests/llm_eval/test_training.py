import importlib.metadata
import json
import multiprocessing
import os
import runpy
import shutil
import socket
import sys

import pytest
import torch
import yaml
from accelerate import DistributedType, FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState, GradientState
from huggingface_hub import ModelCard
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from demogen.cli import main
from demogen.datasets_scripts.runtime.processes import processes
from demogen.llm_eval import finetune, memory
from demogen.llm_eval.adapter import ADAPTER_WEIGHTS
from demogen.llm_eval.examples import make_example, survey_answers
from demogen.llm_eval.language_model import open_language_model
from demogen.llm_eval.objective import answer_objective
from demogen.llm_eval.settings import AdapterTraining, PromptSettings
from demogen.train import loop
from tests.comparing import assert_trained_alike
from tests.helpers import python
from tests.llm_eval.tiny import BRIEF, END_OF_TURN, LEARNS, ROWS, save_llama
from tests.reference import ROOT

PROMPT = "State: agent east x0 y0, blue square s1 x0 y2\nQuery Input: walk to a square\nOutput:"


@pytest.fixture
def fit(llama, toy, tmp_path):
    def command(name, *options):
        arguments = ["--model", llama, "--data", toy.folder, "--out", tmp_path / name, *BRIEF, *options]
        return ["llm", "train", *map(str, arguments)]

    return command


def stop_at(patch, when):
    rate = loop.learning_rate

    def stopping(settings, step):
        if step == when:
            raise KeyboardInterrupt
        return rate(settings, step)

    patch.setattr(loop, "learning_rate", stopping)


def plain_answer(model, tokenizer):
    conversation = [{"role": "user", "content": PROMPT}]
    inputs = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=5)
    return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :])


def test_a_random_llama_learns_through_an_adapter_that_plain_peft_loads(adapter, llama):
    model, tokenizer = AutoPeftModelForCausalLM.from_pretrained(adapter), AutoTokenizer.from_pretrained(llama)
    assert plain_answer(model, tokenizer) == f"lturn walk{END_OF_TURN}"
    with model.disable_adapter():
        assert "walk" not in plain_answer(model, tokenizer)
    assert all("lora_" in name for name in load_file(adapter / ADAPTER_WEIGHTS))
    assert ModelCard.load(adapter / "README.md").data.library_name == "peft"


def test_a_merged_model_needs_no_peft_and_keeps_its_prompt_settings(demogen, adapter, toy, tmp_path):
    demogen("llm", "merge", "--adapter", adapter, "--out", tmp_path / "merged")
    model, tokenizer = (
        kind.from_pretrained(tmp_path / "merged") for kind in (AutoModelForCausalLM, AutoTokenizer)
    )
    assert plain_answer(model, tokenizer) == f"lturn walk{END_OF_TURN}"
    results = json.loads(
        demogen("llm", "evaluate", "--model", tmp_path / "merged", "--data", toy.folder, "--json")
    )
    assert (results["system"], results["splits"]["test_h"]["correct"]) == ("llm-none", 4)
    assert "here already" in demogen("llm", "merge", "--adapter", adapter, "--out", adapter, fails=True)


def test_the_loss_and_its_gradient_are_the_models_own_with_or_without_checkpointing(llama, toy):
    base = open_language_model(str(llama))
    chat = base.chat(None)
    pairs = (
        survey_answers(toy, PromptSettings())
        .make_prompter(PromptSettings(), chat, None)
        .prompts(toy, "train", [1, 2])
    )
    examples = [make_example(prompt, row["actions"], chat) for prompt, row in pairs]

    model = finetune.add_adapter(base, AdapterTraining(), False, 0).train()
    total = sum(example.target_length for example in examples)
    for example in examples:
        ids = torch.tensor(example.tokens[None]).long()
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < ids.shape[1] - example.target_length, -100)
        (model(input_ids=ids, labels=labels).loss * example.target_length / total).backward()
    expected = [weight.grad for weight in model.parameters()]

    for checkpointing in (False, True):
        model, rows, passes = finetune.add_adapter(base, AdapterTraining(), checkpointing, 0).train(), [], []
        head = model.get_output_embeddings()
        head.register_forward_hook(lambda _, __, logits, rows=rows: rows.append(logits.shape[:-1].numel()))
        model.get_base_model().model.layers[0].mlp.register_forward_pre_hook(
            lambda *_, seen=passes: seen.append(1)
        )
        answer_objective(head, 2).loss(model, examples, torch.device("cpu")).backward()
        torch.testing.assert_close(
            [weight.grad for weight in model.parameters()], expected, atol=1e-5, rtol=1e-4
        )
        assert (rows, len(passes)) == ([total], 1 + checkpointing)


def test_a_resumed_run_ends_as_a_whole_one_and_checkpoints_only_the_adapter(
    demogen, fit, toy, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:  # as `accelerate launch` runs it
        patch.setattr(sys, "argv", ["finetune.py", *fit("whole", "--dropout", 0.1)[2:]])
        runpy.run_path(str(ROOT / "llm_eval" / "finetune.py"), run_name="__main__")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        stop_at(patch, 3)
        main(fit("broken", "--dropout", 0.1))
    stored = load_file(tmp_path / "broken" / "training" / loop.CHECKPOINT)
    assert {"lora_" in name for name in stored if name.startswith("model/")} == {True}
    scoring = ["llm", "evaluate", "--adapter", tmp_path / "broken", "--data", toy.folder]
    assert "has not finished" in demogen(*scoring, fails=True)
    assert "dropout = 0.1, not 0.0" in demogen(*fit("broken"), fails=True)
    other = save_llama(tmp_path / "other", seed=1)
    assert "started with model =" in demogen(*fit("broken", "--dropout", 0.1, "--model", other), fails=True)

    stop_at(monkeypatch, 0)  # neither of these may start again
    printed = demogen(*fit("broken", "--dropout", 0.1))
    assert demogen(*fit("broken", "--dropout", 0.1)) == printed
    whole, resumed = (load_file(tmp_path / name / ADAPTER_WEIGHTS) for name in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rank", 0], "rank is 0"),
        (["--gradient-accumulation", 5], "batch size is 4"),
        (["--prompt.permute-actions"], "needs supports"),
        (["--four-bit"], 'pip install ".[four-bit]"'),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(
    demogen, fit, tmp_path, monkeypatch, options, message
):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    assert message in demogen(*fit("out", *options), fails=True)
    assert not (tmp_path / "out").exists()


def test_fsdp_is_refused_with_an_accelerate_that_would_double_its_memory(demogen, fit, monkeypatch):
    installed = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "1.12.0" if name == "accelerate" else installed(name)
    )
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("FSDP_VERSION", "2")
    assert "accelerate 1.16" in demogen(*fit("out"), fails=True)


def test_a_models_folder_is_not_trained_into(demogen, fit, llama, tmp_path):
    shutil.copytree(llama, tmp_path / "mine")
    assert "config.json is in the way" in demogen(*fit("mine"), fails=True)


def test_running_out_of_memory_midway_says_what_to_do(demogen, fit, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop, "_accumulate_gradient", exhausted)
    assert "--gradient-accumulation" in demogen(*fit("out"), fails=True)
    monkeypatch.undo()
    assert "dev_loss" in demogen(*fit("out", "--batch-size", 2, "--steps", 1))


def test_the_estimate_of_llama_3s_weights_is_right():
    size = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    with torch.device("meta"):
        skeleton = LlamaForCausalLM(LlamaConfig(**size))
    assert memory.weight_bytes(skeleton, torch.bfloat16, False) == pytest.approx(2 * 8.03e9, rel=0.001)
    assert 5e9 < memory.weight_bytes(skeleton, torch.bfloat16, True) < 6.5e9


def test_a_users_text_stays_text_on_the_card(demogen, fit, make_data, tmp_path):
    data = make_data("<script>[a](b)", train=ROWS)
    demogen(*fit("out", "--data", data.folder, "--prompt.system", "```\n# {{ 6 * 7 }}", "--steps", 1))
    lines = (tmp_path / "out" / "README.md").read_text().splitlines()
    assert {line[:4] for line in lines if "<script>" in line or "[a]" in line or "{{ 6 * 7 }}" in line} == {
        "    "
    }


def _as_one_of_two(rank, port, commands):
    """DDP, and then FSDP with a stop and a resume. Accelerate offers that on GPUs alone, so it is told to."""
    sys.stderr = sys.__stderr__  # pytest shows what is written there
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update(
        {name: str(value) for name, value in ranks.items()}, MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo"
    )
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    main(commands["ddp"])
    main(commands["evaluate"])

    config = yaml.safe_load((ROOT / "configs" / "fsdp.yaml").read_text())["fsdp_config"]
    os.environ.update(
        {name.upper(): str(value) for name, value in config.items()}, ACCELERATE_USE_FSDP="true"
    )
    state = AcceleratorState(cpu=True)
    assert state.num_processes == 2
    state.fsdp_plugin = FullyShardedDataParallelPlugin()
    processes().distributed_type = DistributedType.FSDP
    shards, save = [], loop.save_checkpoint

    def saving(path, model, *rest):
        shards.extend(
            w.to_local().numel() / w.numel() for n, w in model.named_parameters() if ".layers." in n
        )
        save(path, model, *rest)

    loop.save_checkpoint = saving
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="130"):
        stop_at(patch, 3)
        main(commands["fsdp"])
    main(commands["fsdp"])
    assert set(shards) == {0.5}


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="forks, to save imports")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_two_processes_train_and_score_as_one_does(demogen, fit, adapter, toy, tmp_path):
    scoring = [
        "--adapter",
        adapter,
        "--data",
        toy.folder,
        "--limit",
        3,
        "--batch-size",
        2,
        "--out",
        tmp_path / "scores",
    ]
    commands = {
        "ddp": fit("ddp", "--gradient-checkpointing", "True"),
        "fsdp": fit("fsdp", "--gradient-checkpointing", "True", "--gradient-accumulation", 2),
        "evaluate": ["llm", "evaluate", *map(str, scoring)],
    }
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    children = [
        fork.Process(target=_as_one_of_two, args=(rank, port, commands), daemon=True) for rank in (0, 1)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        child.kill()
    assert [child.exitcode for child in children] == [0, 0]

    demogen(*fit("one"))
    for name in ("ddp", "fsdp"):
        found, expected = (load_file(tmp_path / each / ADAPTER_WEIGHTS) for each in (name, "one"))
        start = {key: torch.zeros_like(weight) for key, weight in expected.items() if "lora_B" in key}
        assert_trained_alike(found, expected, start)
    results = json.loads((tmp_path / "scores" / "results.json").read_text())
    assert results["machine"]["processes"] == 2
    assert results["splits"]["test_h"]["correct"] == results["splits"]["test_h"]["examples"] == 3


def test_an_adapter_trained_on_four_bits_is_merged_into_those(demogen, fit, toy, tmp_path):
    pytest.importorskip("bitsandbytes")

    def loss(*options):
        results = json.loads(demogen("llm", "evaluate", "--data", toy.folder, "--json", *options))
        return results["splits"]["test_h"]["answer_loss"]

    demogen(*fit("adapter", "--four-bit"))
    for name, options in (("merged", []), ("plain", ["--four-bit", "False"])):
        demogen("llm", "merge", "--adapter", tmp_path / "adapter", "--out", tmp_path / name, *options)
    adapted = loss("--adapter", tmp_path / "adapter")
    assert loss("--model", tmp_path / "merged") == pytest.approx(adapted, rel=2e-3)
    assert loss("--model", tmp_path / "plain") != pytest.approx(adapted, rel=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--four-bit"]], ids=["bf16", "four-bit"])
def test_on_a_gpu_the_adapter_learns_and_stays_float32(llama, toy, tmp_path, options):
    if options:
        pytest.importorskip("bitsandbytes")
    common = ["--model", llama, "--data", toy.folder]
    python("-m", "demogen", "llm", "train", *common, "--out", tmp_path, *LEARNS, *options)
    results = json.loads(python("-m", "demogen", "llm", "evaluate", *common, "--adapter", tmp_path, "--json"))
    assert (results["machine"]["device"], results["splits"]["test_h"]["correct"]) == ("cuda", 4)
    assert {weight.dtype for weight in load_file(tmp_path / ADAPTER_WEIGHTS).values()} == {torch.float32}
