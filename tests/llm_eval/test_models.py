"""Finding and publishing models, against the stand-in Hub."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from transformers import BertConfig, T5Config

from demogen.datasets_scripts.paraphrase.models import Paraphraser, get_replies
from demogen.llm_eval import memory
from demogen.llm_eval.adapter import ADAPTER_WEIGHTS, NOTES
from demogen.llm_eval.language_model import open_language_model
from demogen.llm_eval.licence import Licence
from demogen.llm_eval.settings import DEFAULT_MODEL
from modeling_demogen import InputError
from tests.hub.damage import zero_a_stretch
from tests.hub.stand_in import Handler, Refusal, Repo
from tests.llm_eval.tiny import BRIEF


@pytest.fixture
def published(hub, llama, monkeypatch):
    """The tiny Llama under the default model's name. Gives the addresses that were asked for."""
    files = {path.name: path.read_bytes() for path in llama.iterdir()} | {"original/consolidated.00.pth": b""}
    hub.repos["model", DEFAULT_MODEL] = Repo(False, {"1" * 40: files})
    asked, snapshot = [], Handler.snapshot
    monkeypatch.setattr(
        Handler, "snapshot", lambda self, *a, **k: asked.append(self.path) or snapshot(self, *a, **k)
    )
    return asked


@pytest.fixture(params=["train", "evaluate"])
def refusal(request, demogen, toy, tmp_path):
    def run(*options):
        return demogen(
            "llm", request.param, "--data", toy.folder, "--out", tmp_path / "out", *options, fails=True
        )

    return run


def test_a_gated_model_says_how_to_get_access(published, refusal, monkeypatch, tmp_path):
    snapshot = Handler.snapshot

    def gated(self, *arguments, **options):
        if "/resolve/" in self.path:  # as on the Hub, anyone may list the files
            raise Refusal(403, "GatedRepo")
        return snapshot(self, *arguments, **options)

    monkeypatch.setattr(Handler, "snapshot", gated)
    message = refusal()
    assert f"{DEFAULT_MODEL} is gated" in message and "hf auth login" in message
    assert not (tmp_path / "out").exists()


def test_a_missing_model_is_named(hub, refusal, adapter):
    assert "me/nothing: no such folder, and the Hub did not give it: it has no such model" in refusal(
        "--model", "me/nothing"
    )
    assert refusal("--model", "./runs/a/typo").strip() == "./runs/a/typo: no such folder"
    assert "name it with --adapter" in refusal("--model", adapter)


def test_too_little_memory_shows_before_the_weights_are_fetched(published, refusal, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda device: 1000)
    message = refusal()
    assert "GB free" in message and "--four-bit" in message
    assert any("config.json" in path for path in published)
    assert not any("safetensors" in path for path in published)


def test_pickled_or_missing_weights_are_refused(refusal, llama, tmp_path):
    shutil.copytree(llama, tmp_path / "model")
    weights = load_file(llama / "model.safetensors")
    save_file(
        {name: w for name, w in weights.items() if "lm_head" not in name},
        tmp_path / "model" / "model.safetensors",
    )
    assert "lack lm_head.weight" in refusal("--model", tmp_path / "model")
    (tmp_path / "model" / "model.safetensors").unlink()
    torch.save(weights, tmp_path / "model" / "pytorch_model.bin")
    assert "a pickle are never loaded" in refusal("--model", tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("config.json", {"configuration_files": ["config.1.0.json"]}),
        ("config.json", {"text_config": {"transformers_weights": "adapter_model.bin"}}),
        ("config.json", {"attn_implementation": "someone/kernel"}),
        ("tokenizer_config.json", {"fast_tokenizer_files": ["../tokenizer.1.0.json"]}),
        ("adapter_config.json", {"megatron_config": {"a": 1}, "megatron_core": "this"}),
        ("adapter_config.json", {"corda_config": {"cache_file": "cache.pt"}}),
    ],
)
def test_a_setting_that_would_load_other_files_is_refused(hub, demogen, llama, adapter, toy, name, settings):
    kind, source = ("--adapter", adapter) if name.startswith("adapter") else ("--model", llama)
    path = Path(shutil.copytree(source, "theirs"), name)
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    assert f"{name} sets " in demogen("llm", "evaluate", kind, "theirs", "--data", toy.folder, fails=True)
    if kind == "--model":
        with pytest.raises(InputError, match=f"{name} sets "):
            get_replies(["walk"], Paraphraser(model="theirs"), Path("replies"))


def test_the_paraphraser_loads_no_pickle(llama, tmp_path):
    shutil.copytree(llama, tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(llama / "model.safetensors"), tmp_path / "old" / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle"):
        get_replies(["walk"], Paraphraser(model=str(tmp_path / "old")), tmp_path / "replies")


def test_damaged_weights_of_an_adapter_or_its_merged_model_are_refused(hub, demogen, adapter, toy):
    shutil.copytree(adapter, "adapter")
    demogen("llm", "merge", "--adapter", "adapter", "--out", "model")
    for kind, weights in (("adapter", ADAPTER_WEIGHTS), ("model", "model.safetensors")):
        zero_a_stretch(Path(kind, weights))
        assert "checksum" in demogen("llm", "evaluate", f"--{kind}", kind, "--data", toy.folder, fails=True)
        assert "checksum" in demogen("push", kind, "me/damaged", fails=True)


def test_a_pickled_adapter_is_refused(demogen, adapter, toy, tmp_path):
    shutil.copytree(adapter, tmp_path / "old", ignore=shutil.ignore_patterns(ADAPTER_WEIGHTS))
    torch.save(load_file(adapter / ADAPTER_WEIGHTS), tmp_path / "old" / "adapter_model.bin")
    assert "pickle" in demogen(
        "llm", "evaluate", "--adapter", tmp_path / "old", "--data", toy.folder, fails=True
    )


def test_an_adapter_and_its_merged_model_are_pushed_and_score_the_same(
    published, hub, demogen, toy, tmp_path
):
    def losses(*options):
        splits = json.loads(demogen("llm", "evaluate", "--data", toy.folder, "--json", *options))["splits"]
        return {split: scores["answer_loss"] for split, scores in splits.items()}

    demogen("llm", "train", "--data", toy.folder, "--out", "adapter", *BRIEF)
    (tmp_path / "adapter" / "secret.txt").write_text("mine")
    demogen("push", "adapter", "me/adapter")
    files = hub.files("me/adapter")
    assert {NOTES, ADAPTER_WEIGHTS} < files.keys() and "secret.txt" not in files
    assert f"base_model: {DEFAULT_MODEL}" in files["README.md"].decode()
    assert '("me/adapter")' in files["README.md"].decode()
    assert json.loads(files["adapter_config.json"])["base_model_name_or_path"] == DEFAULT_MODEL
    assert not any(".pth" in path for path in published)

    demogen("llm", "merge", "--adapter", "me/adapter", "--out", "merged")
    demogen("push", "merged", "me/merged")
    adapted = losses("--adapter", "me/adapter")
    assert losses("--model", "me/merged") == pytest.approx(adapted, rel=1e-4)
    assert losses() != pytest.approx(adapted, rel=1e-2)


# Worded as the clauses of LLaMA-3's licence.
LICENCE = """You shall (B) prominently display “Built with Tiny Llama” on a related website. You must
retain the following attribution notice within a “Notice” text file distributed as a part of such copies:
“Tiny Llama is licensed under the Tiny License.”"""


def test_the_base_models_licence_goes_with_every_fine_tune(published, hub, demogen, toy):
    terms = {"LICENSE": LICENCE.encode(), "USE_POLICY.md": b"Be kind."}
    hub.files(DEFAULT_MODEL).update(terms | {"README.md": b"---\nlicense: llama3\n---\nA model."})
    demogen("llm", "train", "--data", toy.folder, "--out", "adapter", *BRIEF, "--steps", 1)
    demogen("llm", "merge", "--adapter", "adapter", "--out", "merged")
    shutil.copytree("adapter", "released", ignore=shutil.ignore_patterns("NOTICE", *terms))
    Path("released/README.md").write_text("---\nlibrary_name: peft\n---\nMy card.")
    for name in ("adapter", "merged", "released"):
        demogen("push", name, f"me/{name}")
        files = hub.files(f"me/{name}")
        assert terms.items() <= files.items()
        assert files["NOTICE"] == b"Tiny Llama is licensed under the Tiny License.\n"
        card = ModelCard(files["README.md"].decode())
        assert card.data.license == "llama3" and card.text.count("Built with Tiny Llama") == 1

    Path("released/README.md").write_text("---\nlicense: other\n---\nMy card.")
    demogen("push", "released", "me/stated")
    assert terms.items() <= hub.files("me/stated").items()
    assert (
        hub.files("me/stated")["README.md"]
        == b"---\nlicense: other\n---\nMy card.\n\nBuilt with Tiny Llama\n"
    )
    Path("released/README.md").write_text("---\nlicense: unknown\n---\nMy card.")
    demogen("push", "released", "me/unknown")
    assert ModelCard(hub.files("me/unknown")["README.md"].decode()).data.license == "llama3"
    for damaged in (b"---\ntags: [\n---\n", b"caf\xe9"):
        Path("released/README.md").write_bytes(damaged)
        assert "released/README.md: " in demogen("push", "released", "me/damaged", fails=True)


def test_a_llama_without_its_licences_text_still_gets_its_credit(tmp_path):
    (tmp_path / "README.md").write_text("---\nlicense: llama3\n---\n")
    assert "Built with Meta Llama 3" in Licence.of(tmp_path).on_card("")


def test_a_cached_model_opens_offline_without_its_card_and_licence(published, hub, monkeypatch):
    hub.files(DEFAULT_MODEL).update({"LICENSE": LICENCE.encode(), "README.md": b"A model."})
    huggingface_hub.snapshot_download(DEFAULT_MODEL, ignore_patterns=["LICENSE", "README.md", "*/*"])
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    base = open_language_model(DEFAULT_MODEL)
    assert base.load(torch.float32, torch.device("cpu")).config.hidden_size == 32
    assert not base.licence.is_stated


def test_another_kind_of_model_is_refused_for_its_kind(refusal, tmp_path):
    T5Config().save_pretrained(tmp_path / "t5")
    BertConfig().save_pretrained(tmp_path / "bert")
    assert "encoder-decoder" in (message := refusal("--model", tmp_path / "t5")) and "--pretrained" in message
    assert "is an encoder, " in refusal("--model", tmp_path / "bert")


def test_a_licence_that_links_to_another_file_is_not_published(tmp_path):
    (tmp_path / "private").write_text("mine")
    (tmp_path / "LICENSE").symlink_to(tmp_path / "private")
    licence = Licence.of(tmp_path)
    assert (licence.files, ModelCard(licence.on_card("")).data.license) == ({}, "unknown")
