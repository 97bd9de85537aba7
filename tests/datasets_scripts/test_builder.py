import json
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from demogen.datasets_scripts import builder
from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.hf_builder import BenchmarkBuilder
from demogen.datasets_scripts.importing.original import SPLITS
from demogen.datasets_scripts.runtime.files import exclusive
from demogen.datasets_scripts.storage import open_dataset
from demogen.datasets_scripts.worlds.gscan import splits as gscan_splits
from modeling_demogen import saving
from modeling_demogen.records import DemoGenError, InputError
from tests.reference import reference_file

TINY = 0.0005


def test_the_full_size_has_the_published_statistics():
    published = json.loads(reference_file("gscan-statistics.json").read_text())
    lengths, objects, actions = defaultdict(list), defaultdict(list), Counter()
    for split, table in gscan_splits.generate(0, 1.0, None):
        lengths[split].append(pc.list_value_length(table["actions"]).to_numpy())
        objects[split].append(pc.list_value_length(table["state"]).to_numpy() - 1)
        if split == "train":
            actions.update(
                dict(map(dict.values, pc.list_flatten(table["actions"]).value_counts().to_pylist()))
            )
    for name, expected in published["splits"].items():
        length, count = np.concatenate(lengths[SPLITS[name]]), np.concatenate(objects[SPLITS[name]])
        assert len(length) == pytest.approx(expected["expected_size"], rel=0 if name != "test" else 0.03)
        simulated = expected["full_size_simulation"]
        assert length.mean() == pytest.approx(np.mean(simulated["length"]["mean"]), abs=0.5)
        assert length.std() == pytest.approx(np.mean(simulated["length"]["std"]), abs=0.5)
        shares = {str(number): (count == number).mean() for number in np.unique(count)}
        assert shares == pytest.approx(simulated["object_counts"], abs=0.02)
    for action, count in published["train_action_counts"]["published"].items():
        assert actions[action] == pytest.approx(count, rel=0.015)


def test_every_built_example_obeys_the_rules(small_gscan):
    report = check_dataset(small_gscan.folder)
    assert report["problems"] == []
    for split, counts in report["splits"].items():
        assert counts["actions_agree"] == counts["referent_agrees"] == counts["rule_agrees"]
        assert counts["rule_agrees"] == small_gscan.sizes[split]
        assert counts.get("rule_matches_in_train", 0) == (split == "test_g")


def test_the_order_of_objects_says_nothing(small_gscan):
    for row in small_gscan.rows("train"):
        cells = [(entity["row"], entity["column"]) for entity in row["state"]]
        assert row["state"][0]["shape"] == "agent"
        assert cells[1:] == sorted(set(cells) - {cells[0]})


def test_later_rounds_keep_test_a_out_of_train(tmp_path, monkeypatch):
    # Rounds of one description are quick, and so crowded that episodes recur between them.
    few = gscan_splits.denotations()[:16]
    monkeypatch.setattr(gscan_splits, "denotations", lambda: few)
    monkeypatch.setattr(gscan_splits, "_split_by_bearing", gscan_splits._split_by_bearing.__wrapped__)
    monkeypatch.setattr(gscan_splits, "_move_shots", lambda *_: None)  # these few have no example of G
    one, several = (build_dataset("gscan", tmp_path / str(size), fraction=size) for size in (1, 3.5))
    report = check_dataset(several.folder)
    assert report["problems"] == []
    assert report["splits"]["test_a"]["episodes_in_train"] == 0
    assert several.sizes["test_d"] == pytest.approx(3.5 * one.sizes["test_d"], abs=1)
    assert several.sizes["test_a"] > one.sizes["test_a"]
    ids = [row["id"] for split in several.sizes for row in several.rows(split, columns=["id"])]
    assert len(set(ids)) == len(ids)


def test_the_least_fraction_has_every_split_and_the_one_shot(tmp_path):
    dataset = build_dataset("gscan", tmp_path, fraction=1e-9)
    assert list(dataset.sizes) == ["train", "dev", *(f"test_{letter}" for letter in "abcdefgh")]
    assert sum("cautiously" in row["instruction"] for row in dataset.rows("train")) == 1


@pytest.mark.parametrize("k_shot", [0, 5])
def test_k_shot_moves_that_many_examples_of_g_and_nothing_else(tmp_path, k_shot):
    usual = build_dataset("gscan", tmp_path / "usual", fraction=TINY)
    dataset = build_dataset("gscan", tmp_path / "k", fraction=TINY, k_shot=k_shot)
    assert "k_shot" not in usual.about and dataset.about["k_shot"] == k_shot
    moved = {"train": usual.sizes["train"] + k_shot - 1, "test_g": usual.sizes["test_g"] - k_shot + 1}
    assert dataset.sizes == usual.sizes | moved
    report = check_dataset(dataset.folder)
    assert (report["problems"], report["splits"]["test_g"]["rule_matches_in_train"]) == ([], k_shot)


@pytest.mark.parametrize(
    ("name", "k_shot", "message"),
    [("gscan", -1, "negative"), ("gscan", 1000, "can spare only 55"), ("gsrr", 5, "gsrr has no such split")],
)
def test_an_impossible_k_shot_is_refused(tmp_path, name, k_shot, message):
    with pytest.raises(InputError, match=message):
        build_dataset(name, tmp_path, fraction=TINY, k_shot=k_shot)


def test_rerunning_keeps_refuses_or_overwrites(tmp_path, load):
    out = tmp_path / "data"
    first = build_dataset("gscan", out, fraction=TINY)
    old_rows, written = load(out)["train"].to_list(), (out / "demogen.json").stat().st_mtime_ns
    assert build_dataset("gscan", out, fraction=TINY) == first
    assert (out / "demogen.json").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="seed 0, not 1"):
        build_dataset("gscan", out, seed=1, fraction=TINY)
    (out / "data" / "notes.txt").write_text("mine")
    second = build_dataset("gscan", out, seed=1, fraction=TINY, overwrite=True)
    assert second.content_hash != first.content_hash
    assert load(out)["train"].to_list() == list(second.rows("train")) != old_rows
    assert (out / "data" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("step", [(builder, "finish_dataset"), (saving, "_move")])
def test_a_killed_build_is_redone_with_the_same_rows(tmp_path, monkeypatch, small_gscan, step):
    def kill(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, kill)
        patch.setattr(saving.shutil, "rmtree", lambda *_, **__: None)  # a killed process tidies nothing
        build_dataset("gscan", tmp_path, seed=3, fraction=0.005)
    with pytest.raises(InputError, match="unfinished"):
        open_dataset(tmp_path)
    assert build_dataset("gscan", tmp_path, seed=3, fraction=0.005).content_hash == small_gscan.content_hash


def test_a_failed_overwrite_leaves_the_old_data(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    first = build_dataset("gscan", tmp_path, fraction=TINY)
    monkeypatch.setattr(builder, "write_shard", full_disk)
    with pytest.raises(OSError):
        build_dataset("gscan", tmp_path, seed=1, fraction=TINY, overwrite=True)
    assert open_dataset(tmp_path) == first


def test_a_users_readme_is_never_replaced(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        build_dataset("gscan", tmp_path, fraction=TINY, overwrite=True)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_second_writer_is_refused(tmp_path):
    with exclusive(tmp_path), pytest.raises(DemoGenError, match="another process"):
        build_dataset("gscan", tmp_path, fraction=TINY)


def test_the_datasets_builder_gives_the_same_rows(tmp_path, small_gscan):
    benchmark = BenchmarkBuilder(config_name="gscan", seed=3, fraction=0.005, cache_dir=str(tmp_path))
    benchmark.download_and_prepare()
    data = benchmark.as_dataset()
    assert data.num_rows == small_gscan.sizes
    assert data["test_h"].to_list() == pa.concat_tables(small_gscan.tables("test_h")).to_pylist()
