import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoProcessor

from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from modeling_demogen import BootstrapModel, DemoGenModel, DemoGenProcessor, InputError
from modeling_demogen.answering import NO_EFFECT
from modeling_demogen.retrieval_vectors import load_sentence_model
from tests.hub.damage import zero_a_stretch


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_auto_classes_neither_ask_nor_run_the_folders_code(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: pytest.fail("asked to run code"))
    for name, model in [("", bundle), *bundle.named_children()]:
        folder = tmp_path / f"saved-{name}"
        model.save_pretrained(folder)
        bundle.processor.save_pretrained(folder)
        for code in folder.glob("*.py"):
            code.write_text("raise SystemExit('the code of the folder ran')")
        loaded = (AutoModelForSeq2SeqLM if name else AutoModel).from_pretrained(folder)
        assert type(loaded) is type(model)
        assert weights_fingerprint(loaded) == weights_fingerprint(model)
        assert AutoProcessor.from_pretrained(folder).fingerprint() == bundle.processor.fingerprint()


def test_a_limit_tuned_on_a_part_is_saved(bundle, tmp_path):
    bundle.icl.config.veto_limit = 2.5
    bundle.save_pretrained(tmp_path)
    assert DemoGenModel.from_pretrained(tmp_path).icl.config.veto_limit == 2.5


def test_a_baseline_answers_with_its_bootstrap(make_bundle, queries, tmp_path):
    baseline = make_bundle(generator=False, icl=False, strategy="none").double()  # no near ties
    baseline.save_pretrained(tmp_path)
    loaded = DemoGenModel.from_pretrained(tmp_path)
    records = loaded.predict(queries)
    tokens = baseline.bootstrap.generate(**baseline.processor(queries))
    assert [record["actions"] for record in records] == list(map(baseline.processor.decode_actions, tokens))
    assert all(record["supports"] == [] and record["answered_by"] == "draft" for record in records)
    support = {"instruction": queries[0]["instruction"], "actions": ["walk"]}
    given = loaded.answer(queries, [[support]] * len(queries))
    assert [record["actions"] for record in given] == [record["actions"] for record in records]
    assert all(NO_EFFECT in record["warnings"] for record in given)


@pytest.mark.parametrize("options", [{"strategy": "heuristic"}, {"generator": False}])
def test_a_bundle_that_cannot_make_its_supports_takes_them(make_bundle, queries, options):
    bundle = make_bundle(**options)
    with pytest.raises(InputError, match="answer"):
        bundle.predict(queries)
    support = {"instruction": queries[1]["instruction"], "actions": ["walk"]}
    assert bundle.answer(queries[:1], [[support]])[0]["supports"] == [support]


def as_pickle(folder, name):
    torch.save(load_file(folder / "model.safetensors"), folder / name)
    (folder / "model.safetensors").unlink()


def pickle_named_by_config(folder):
    as_pickle(folder, "adapter_model.bin")
    edit_config(folder, transformers_weights="adapter_model.bin")


def pickle_named_by_index(folder):
    index = {"metadata": {}, "weight_map": dict.fromkeys(load_file(folder / "model.safetensors"), "w.bin")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    as_pickle(folder, "w.bin")


def pickle_named_by_a_second_config(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "adapter_model.bin")
    second = json.loads((folder / "config.json").read_text()) | {"transformers_weights": "adapter_model.bin"}
    (folder / "config.1.0.json").write_text(json.dumps(second))
    edit_config(folder, configuration_files=["config.1.0.json"])


def shard_elsewhere(folder):
    index = {"metadata": {}, "weight_map": {"weight": "../other.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").rename(folder.parent / "other.safetensors")


def without_a_weight(folder):
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    weights.popitem()
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: as_pickle(folder, "pytorch_model.bin"), "pickle"),
        (pickle_named_by_config, "never loaded"),
        (pickle_named_by_index, "pickle"),
        (pickle_named_by_a_second_config, "config.json sets configuration_files"),
        (shard_elsewhere, "only files beside it"),
        (lambda folder: (folder / "shard-00001-model-00001-of-00001.safetensors").touch(), "other weights"),
        (lambda folder: zero_a_stretch(folder / "model.safetensors"), "does not match the checksum"),
        (without_a_weight, "1 weights are missing"),
        (lambda folder: edit_config(folder, icl_config=None), "left over"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "damaged"),
        (lambda folder: (folder / "action_tokenizer/tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda folder: edit_config(folder, support_settings={"count": -1}), "count is -1"),
        (lambda folder: edit_config(folder, format_version=99), "upgrade"),
        (lambda folder: edit_config(folder, model_type="bert"), "not a DemoGen bundle, but a model of type"),
    ],
)
def test_an_unfit_folder_gets_one_message(saved, demogen, monkeypatch, damage, message):
    damage(saved)
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("read a pickle"))
    error = demogen("predict", saved, "--instruction", "walk", fails=True)
    assert message in error
    assert error.startswith(f"{saved}: ") and error.count("\n") == 1


def test_one_kind_of_model_does_not_load_as_another(bundle, tmp_path):
    bundle.generator.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a DemoGen bootstrap, but a DemoGen generator"):
        BootstrapModel.from_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"processor_config\.json is missing"):
        DemoGenProcessor.from_pretrained(tmp_path)


@pytest.mark.parametrize("part", ["generator", "bootstrap", "icl"])
def test_every_model_class_refuses_a_second_config_and_a_damaged_shard(bundle, tmp_path, part):
    model = getattr(bundle, part)
    model.save_pretrained(tmp_path / "redirected")
    pickle_named_by_a_second_config(tmp_path / "redirected")
    with pytest.raises(InputError, match="sets configuration_files"):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "redirected")
    model.save_pretrained(tmp_path / "sharded", max_shard_size=8000)
    zero_a_stretch(shard := min((tmp_path / "sharded").glob("*.safetensors")))
    with pytest.raises(InputError, match=f"{shard.name} does not match"):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "sharded")


def test_a_variants_index_is_checked_too(saved):
    index = {"metadata": {}, "weight_map": {"weight": "w.bin"}}
    (saved / "model.safetensors.index.fp16.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="pickle"):
        DemoGenModel.from_pretrained(saved, variant="fp16")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("2_Dense/pytorch_model.bin", "", "is a pickle"),
        ("modules.json", [{"path": "../other"}], "outside its folder"),
        ("config.json", {"configuration_files": ["config.1.json"]}, "sets configuration_files"),
        ("sentence_bert_config.json", {"config_args": {"transformers_weights": "w"}}, "transformers_weights"),
        ("adapter_config.json", {}, "other weights"),
    ],
)
def test_a_sentence_model_that_would_load_other_files_is_refused(tmp_path, name, content, message):
    (tmp_path / "2_Dense").mkdir()
    (tmp_path / "2_Dense" / "unread.safetensors").touch()
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        load_sentence_model(str(tmp_path))
