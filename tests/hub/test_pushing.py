import json
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import HfApi, ModelCard
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoProcessor

from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from demogen.datasets_scripts.storage import open_dataset, publishing, read_manifest
from demogen.datasets_scripts.strategies import support_sets
from modeling_demogen import BootstrapModel, DemoGenError, DemoGenModel, InputError
from tests.comparing import assert_same_records
from tests.hub.stand_in import Handler, refuse

LOAD_DATASETS = """
import json, os, sys
os.environ["USE_TORCH"] = "0"  # importing it would take most of the time
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # it would ask another host
loaded = [datasets.load_dataset(name) for name in sys.argv[1:]]
print(json.dumps([{split: [len(rows), rows[0]] for split, rows in data.items()} for data in loaded]))
"""


def test_every_model_and_the_processor_come_back(hub, bundle, queries):
    bundle.save_pretrained("local", push_to_hub=True, repo_id="me/bundle")
    assert_same_records(AutoModel.from_pretrained("me/bundle").predict(queries), bundle.predict(queries))
    for name, part in bundle.named_children():
        pushes = [part.push_to_hub, bundle.processor.push_to_hub]
        for push in reversed(pushes) if name == "icl" else pushes:
            push(f"me/{name}")
        loaded = AutoModelForSeq2SeqLM.from_pretrained(f"me/{name}")
        assert weights_fingerprint(loaded) == weights_fingerprint(part)
        assert AutoProcessor.from_pretrained(f"me/{name}").fingerprint() == bundle.processor.fingerprint()
        assert f'"me/{name}"' in ModelCard.load(f"me/{name}").text


def test_commands_take_hub_ids_and_strangers_load_the_data(hub, demogen, saved, data, monkeypatch):
    assert demogen("push", saved.parent, "me/bundle").startswith(f"{hub.url}/me/bundle/commit/")
    data.push_to_hub("me/data")
    scores = [
        json.loads(demogen("evaluate", model, "--data", source, "--limit", 2, "--splits", "dev", "--json"))
        for model, source in (("me/bundle", "me/data"), (saved, data.folder))
    ]
    assert scores[0] == scores[1]

    monkeypatch.setattr(support_sets, "QUERIES_IN_SHARD", 1)
    monkeypatch.setattr(publishing, "MOST_SHARDS", 3)
    sources = ["--model", "me/bundle", "--data", "me/data"]
    demogen("supports", "demogen", *sources, "--splits", "dev", "--limit", 5, "--out", "made")
    demogen("push", "made", "me/supports")
    supports, made = open_dataset("me/supports"), open_dataset("made")
    assert [len(each.files["dev"]) for each in (made, supports)] == [5, 3]
    assert (supports.content_hash, list(supports.rows("dev"))) == (made.content_hash, list(made.rows("dev")))

    command = [sys.executable, "-c", LOAD_DATASETS, "me/data", "me/supports"]
    stranger = subprocess.run(command, capture_output=True, text=True)
    assert stranger.returncode == 0, stranger.stderr
    assert json.loads(stranger.stdout) == [
        {split: [size, next(pushed.rows(split))] for split, size in pushed.sizes.items()}
        for pushed in (data, supports)
    ]


def test_a_stage_folder_gives_only_its_models_files(hub, demogen, bundle, tmp_path):
    stage = tmp_path / "bootstrap"
    bundle.bootstrap.save_pretrained(stage)
    bundle.processor.save_pretrained(stage)
    expected = {path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()}
    for name in ("started_with.json", "checkpoint.safetensors", "notes.py"):
        (stage / name).write_text("private")
    demogen("push", stage, "me/stage")
    assert set(hub.files("me/stage")) == expected | {".gitattributes"}
    error = demogen("predict", "me/stage", "--instruction", "walk", fails=True)
    assert error == "me/stage: not a DemoGen bundle, but a DemoGen bootstrap\n"


def test_pushing_again_removes_our_stale_files_and_no_others(hub, demogen, bundle, saved):
    demogen("push", saved, "me/bundle")
    assert "usage.json" in hub.files("me/bundle")
    HfApi().upload_file(path_or_fileobj=b"mine", path_in_repo="train.py", repo_id="me/bundle")

    alone = bundle.bootstrap
    alone.push_to_hub("me/bundle", max_shard_size=8000)
    assert not {"usage.json", "model.safetensors"} & set(hub.files("me/bundle"))
    assert hub.files("me/bundle")["train.py"] == b"mine"
    assert weights_fingerprint(BootstrapModel.from_pretrained("me/bundle")) == weights_fingerprint(alone)


def test_a_private_push_is_private_or_refused(hub, demogen, saved, data, monkeypatch):
    demogen("push", saved, "me/secret", "--private")
    assert DemoGenModel.from_pretrained("me/secret").icl is not None
    data.push_to_hub("me/open")
    assert "is public" in demogen("push", data.folder, "me/open", "--private", fails=True)

    demogen("push", data.folder, "me/secret", "--private")
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert "if that is private" in demogen("data", "check", "me/secret", fails=True)


def test_a_rejected_token(hub, demogen, bundle, data, monkeypatch):
    data.push_to_hub("me/data")
    head = hub.repos["dataset", "me/data"].head
    with pytest.raises(DemoGenError, match="rejected the token"):
        bundle.push_to_hub("me/bundle", token="hf_wrong")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    error = demogen("push", data.folder, "me/data", fails=True)
    assert "rejected the token" in error and "hf_wrong" not in error
    assert {name: repo.head for name, repo in hub.repos.items()} == {("dataset", "me/data"): head}


@pytest.mark.parametrize("moment", ["upload", "commit"])
def test_a_lost_connection_publishes_nothing_and_a_rerun_succeeds(hub, demogen, make_bundle, saved, moment):
    make_bundle(generator=False, icl=False).push_to_hub("me/bundle")
    before = dict(hub.files("me/bundle"))
    hub.cut = moment
    error = demogen("push", saved, "me/bundle", fails=True)
    assert "did not finish" in error and error.count("\n") == 1
    assert hub.files("me/bundle") == before

    hub.cut = None
    demogen("push", saved, "me/bundle")
    assert DemoGenModel.from_pretrained("me/bundle").icl is not None


def test_what_is_unfit_never_reaches_the_hub(hub, demogen, saved, data, tmp_path):
    assert "not a Hub id" in demogen("push", saved, "a/b/c", fails=True)
    assert "no such folder" in demogen("push", "typo", "me/x", fails=True)
    assert "not a finished model" in demogen("push", tmp_path, "me/x", fails=True)
    (saved / "model.safetensors").write_bytes(b"cut")
    assert "damaged" in demogen("push", saved, "me/x", fails=True)
    copy = read_manifest(shutil.copytree(data.folder, tmp_path / "copy"))
    (copy.folder / "data" / "dev-00000.parquet").write_bytes(b"cut")
    with pytest.raises(InputError, match="dev-00000"):
        copy.push_to_hub("me/x")
    assert hub.repos == {}


def test_a_rejected_card_comes_with_all_its_reasons(hub, demogen, saved, monkeypatch):
    reasons, reply = ['"license" must be one of [apache-2.0, mit]', '"tags" must be an array'], Handler.reply

    def strict(self, *arguments):
        if self.path == "/api/validate-yaml":
            return reply(self, {"errors": [{"message": reason} for reason in reasons]}, 400)
        return reply(self, *arguments)

    monkeypatch.setattr(Handler, "reply", strict)
    error = demogen("push", saved, "me/bundle", fails=True)
    assert all(part in error for part in [*reasons, "README.md"]) and "safe to repeat" not in error


@pytest.mark.parametrize("where", ["/commit/", "/lfs/"])
def test_a_403_gives_the_hubs_reason_and_does_not_blame_the_token(hub, demogen, saved, monkeypatch, where):
    refuse(monkeypatch, "repo", 403, "Forbidden", "Private repository storage limit reached", where=where)
    error = demogen("push", saved, "me/bundle", fails=True)
    assert "storage limit reached" in error and "token" not in error


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [((403, "GatedRepo"), "it is gated"), ((403, "Forbidden", "Blocked in your region"), "in your region")],
)
def test_a_repository_that_is_withheld_is_not_called_missing(
    hub, demogen, bundle, data, monkeypatch, refusal, reason
):
    bundle.push_to_hub("me/bundle")
    data.push_to_hub("me/data")
    refuse(monkeypatch, "snapshot", *refusal, where="/resolve/")
    assert reason in demogen("predict", "me/bundle", "--instruction", "walk", fails=True)
    assert reason in demogen("data", "check", "me/data", fails=True)
    with pytest.raises(InputError, match=reason):
        DemoGenModel.from_pretrained("me/bundle")
