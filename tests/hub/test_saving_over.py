"""Saving into a folder that already holds a model, and the user's own files."""

import json
from pathlib import Path

import pytest

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from modeling_demogen import BootstrapModel, DemoGenError, DemoGenModel, DemoGenProcessor
from modeling_demogen.hub import LEDGER
from modeling_demogen.saving import code_in
from tests.hub.damage import no_file_larger_than
from tests.release.stored import BUNDLES, copy_with_code

MINE = {
    "train.py": b"from .mine import x",
    "notes.txt": b"notes",
    "model_best.safetensors": b"weights",
    "retrieval/mine.json": b"{}",
}


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def old(tmp_path):
    folder = copy_with_code(BUNDLES["gscan"], tmp_path / "old")
    (folder / "retrieval").mkdir()
    for name, content in (MINE | {"retrieval/retriever.json": b"{}"}).items():
        (folder / name).write_bytes(content)
    return folder


def test_over_a_released_bundle_nothing_stale_stays_and_nothing_of_the_users_goes(bundle, old, saved):
    (old / "hub.py").write_text("mine = 1")  # the release had no module of this name
    with pytest.warns(UserWarning, match="hub.py.bak"):
        bundle.save_pretrained(old)
    assert contents(old) == contents(saved) | MINE | {"hub.py.bak": b"mine = 1"}


def test_shards_and_one_file_replace_each_other_but_not_a_variant(make_bundle, bundle, saved):
    before = contents(saved)
    bundle.save_pretrained(saved, variant="first")
    baseline = make_bundle(generator=False, icl=False)
    baseline.save_pretrained(saved, max_shard_size=8000)
    assert weights_fingerprint(DemoGenModel.from_pretrained(saved)) == weights_fingerprint(baseline)
    bundle.save_pretrained(saved)
    assert contents(saved) == before | {"model.first.safetensors": before["model.safetensors"]}


def test_one_model_keeps_the_processor_in_its_folder_with_all_its_code(bundle, old, saved):
    bundle.bootstrap.save_pretrained(old)
    assert BootstrapModel.from_pretrained(old).config.hidden_size == 16
    assert DemoGenProcessor.from_pretrained(old).words
    needed = code_in(saved, ["modeling_parts.py", "processing_demogen.py"])
    code = {name: content for name, content in contents(old).items() if name.endswith(".py")}
    assert code == {name: (saved / name).read_bytes() for name in needed} | {"train.py": MINE["train.py"]}


def test_a_ledger_removes_old_companions_but_nothing_outside_its_folder(bundle, saved):
    outside = saved.parent / "outside.txt"
    (saved / "link").symlink_to(saved.parent)
    for path in (outside, saved / "companion.json"):
        path.write_text("{}")
    listed = ["companion.json", "../outside.txt", str(outside), "link/outside.txt", "link", ""]
    (saved / LEDGER).write_text(json.dumps({"model": listed}))
    bundle.save_pretrained(saved)
    assert outside.exists() and not (saved / "companion.json").exists()


@pytest.mark.parametrize("room", [100, 5_000, 60_000], ids=["tokenizer", "code", "weights"])
def test_a_full_disk_gives_one_message_and_leaves_the_old_folder_whole(bundle, old, tmp_path, room):
    before = contents(old)
    for folder in (old, tmp_path / "new"):
        with pytest.raises(DemoGenError, match=f"^{folder}: not saved: File too"), no_file_larger_than(room):
            bundle.save_pretrained(folder)
    assert contents(old) == before
    assert not (tmp_path / "new").exists()


def test_a_full_disk_is_reported_for_the_folder_that_the_user_named(bundle, tmp_path):
    with (
        pytest.raises(OSError, match=f"^{tmp_path / 'out'}: not saved"),
        no_file_larger_than(60_000),
        atomic(tmp_path / "out") as scratch,
    ):
        bundle.save_pretrained(scratch)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("moves_left", [3, 30])
def test_an_interruption_while_files_move_puts_them_back(bundle, old, monkeypatch, moves_left):
    before, replace, loadable = contents(old), Path.replace, []

    def interrupted(path, target):
        nonlocal moves_left
        if (moves_left := moves_left - 1) == 0:
            loadable.append((old / "config.json").exists())
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bundle.save_pretrained(old)
    assert (contents(old), loadable) == (before, [False])
