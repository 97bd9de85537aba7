import json
import shutil

import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.runtime.digests import rows_digest
from demogen.datasets_scripts.storage import finish_dataset, open_dataset, shard_path, write_shard
from demogen.datasets_scripts.storage.dataset import is_whole_shard
from demogen.datasets_scripts.storage.output_folder import make_once
from modeling_demogen.records import InputError

DAMAGES = {
    "emptied": lambda whole: b"",
    "cut": lambda whole: whole[: len(whole) // 2],
    "zeroed": lambda whole: whole[:4] + bytes(60) + whole[64:],
}


def store(folder, shards, name="test", about=None):
    for split, tables in shards.items():
        for index, columns in enumerate(tables):
            write_shard(folder, split, index, pa.table(columns))
    return finish_dataset(folder, name=name, world=None, about=about or {}, splits=list(shards))


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """Row i holds i, over several shards and row groups, with an empty shard among them."""
    parts = np.split(np.arange(50_000), [9000, 9000, 9001])
    return store(tmp_path_factory.mktemp("numbers"), {"train": [{"n": part} for part in parts]})


def test_samples_are_nested_uniform_and_seeded(numbers):
    small, large = numbers.sample("train", 100, 1), numbers.sample("train", 5000, 1)
    assert set(small) < set(large) and len(set(large)) == 5000
    assert np.bincount(large // 10_000) == pytest.approx([1000] * 5, rel=0.12)
    assert set(small) != set(numbers.sample("train", 100, 2))
    assert [row["n"] for row in numbers.rows("train", 100, 1)] == sorted(small)
    assert list(numbers.rows("train", 0)) == []
    assert [row["n"] for row in numbers.rows("train", 10**6)] == list(range(50_000))


def test_take_keeps_order_and_repeats(numbers):
    wanted = [49_999, 0, 9000, 4096, 9000, 4095, 9001, 8999]
    assert numbers.take("train", wanted)["n"].to_pylist() == wanted
    assert numbers.take("train", []).schema == numbers.schema
    for outside in (-1, 50_000):
        with pytest.raises(IndexError):
            numbers.take("train", [outside])


def test_an_unknown_split_or_column_is_named(numbers):
    with pytest.raises(InputError, match="'dev'; it has train"):
        next(numbers.rows("dev"))
    with pytest.raises(InputError, match="no column 'm'"):
        next(numbers.rows("train", columns=["m"]))


def test_splits_share_one_schema_even_when_all_lists_are_empty(tmp_path, load):
    full, empty = {"supports": [[{"actions": ["a"], "score": 0.5}]]}, {"supports": [[], []]}
    dataset = store(tmp_path / "set", {"test_h": [empty], "train": [{"supports": []}, full], "test": [full]})
    data = load(dataset.folder)
    assert data.num_rows == dataset.sizes == {"train": 1, "test": 1, "test_h": 2}
    assert next(iter(dataset.sizes)) == "train"
    assert data["test_h"].features == data["train"].features
    assert next(dataset.tables("test_h")).schema == next(dataset.tables("train")).schema == dataset.schema


def test_two_folders_with_one_base_name_load_their_own_rows(tmp_path, load):
    for value in (1, 2):
        folder = store(tmp_path / str(value) / "data", {"train": [{"n": [value]}]}).folder
        assert load(folder)["train"].to_list() == [{"n": value}]


def test_the_content_hash_follows_values_and_not_their_storage():
    values = [[{"a": "x", "b": 1}], [], [{"a": None, "b": 2}, {"a": "yz", "b": None}], None]
    whole, padded = pa.array(values), pa.array([values[2], *values])
    pieces = pa.chunked_array([padded[1:3], padded[3:]])
    assert rows_digest(pa.table({"c": whole})) == rows_digest(pa.table({"c": pieces}))
    near_misses = [[["ab", "c"]], [["a", "bc"]], [["ab"], ["c"]], [["ab", None, "c"]], [["ab", "", "c"]]]
    assert len({rows_digest(pa.table({"c": each})) for each in near_misses}) == len(near_misses)


def test_a_missing_shard_or_an_empty_split_cannot_be_finished(tmp_path):
    write_shard(tmp_path, "train", 1, pa.table({"n": [1]}))
    with pytest.raises(InputError, match="train-00000"):
        finish_dataset(tmp_path, name="x", world=None, about={}, splits=["train"])
    with pytest.raises(InputError, match="dev has no examples"):
        finish_dataset(tmp_path, name="x", world=None, about={}, splits=["dev"])


def edit_manifest(**changes):
    def edit(folder):
        path = folder / "demogen.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda folder: shard_path(folder, "train", 0).unlink(), "damaged: data/train-00000"),
        (lambda folder: shard_path(folder, "train", 0).write_bytes(b"PAR1"), "damaged: data/train-00000"),
        (lambda folder: (folder / "demogen.json").unlink(), "unfinished"),
        (lambda folder: (folder / "demogen.json").write_text("[]"), "damaged"),
        (edit_manifest(format_version=99), "newer"),
        (edit_manifest(files={"train": {"../other.parquet": ""}}), "not a manifest"),
        (edit_manifest(sizes={"train": 2}), "train does not have the 2 examples"),
        (edit_manifest(sizes={"../../escaped": 1}), "demogen.json: '../../escaped' cannot name a split"),
        (edit_manifest(sizes={"/escaped": 1}), "cannot name a split"),
        (edit_manifest(name=["x"]), "not a manifest"),
    ],
)
def test_an_unusable_folder_says_why(tmp_path, harm, message):
    harm(store(tmp_path / "set", {"train": [{"n": [1]}]}).folder)
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path / "set")


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_shard_is_neither_opened_nor_passed(tmp_path, damage):
    rows = {"instruction": [f"go {number}" for number in range(99)], "actions": [["a"]] * 99}
    shard = shard_path(store(tmp_path, {"train": [rows]}).folder, "train", 0)
    shard.write_bytes(DAMAGES[damage](shard.read_bytes()))
    assert not is_whole_shard(shard)
    for read in (open_dataset, check_dataset):
        with pytest.raises(InputError, match="damaged: data/train-00000"):
            read(tmp_path)


def test_a_shard_that_the_manifest_has_lost_is_missed(tmp_path):
    rows = {"instruction": ["go"], "actions": [["a"]]}
    first, _ = store(tmp_path, {"train": [rows, rows]}).files["train"].items()
    edit_manifest(files={"train": dict([first])})(tmp_path)
    with pytest.raises(InputError, match="does not have the 2 examples"):
        open_dataset(tmp_path)
    assert check_dataset(tmp_path)["problems"] == ["train: 1 examples, but it was made with 2"]


def test_overwriting_deletes_nothing_outside_that_a_manifest_names(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    files = store(tmp_path / "set", {"train": [{"n": [1]}]}).files
    edit_manifest(files=files | {"unlisted": {"../mine.txt": ""}})(tmp_path / "set")
    make_once(tmp_path / "set", {}, lambda folder: store(folder, {"train": [{"n": [2]}]}), overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"


@pytest.mark.parametrize("image", ["/a.png", {"path": "/a.png"}, {"path": "/a.png", "bytes": b""}])
def test_a_stored_row_cannot_name_a_picture_to_open(tmp_path, image):
    with pytest.raises(InputError, match="must hold its pictures, not their paths"):
        list(store(tmp_path, {"train": [{"image": [image]}]}).rows("train"))


def test_raw_files_point_to_import(tmp_path):
    (tmp_path / "train.jsonl").write_text("{}")
    with pytest.raises(InputError, match="demogen data import"):
        open_dataset(tmp_path)


def test_only_a_name_that_is_no_path_goes_to_the_hub(tmp_path, monkeypatch, numbers):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or str(numbers.folder)
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert open_dataset("someone/numbers") == numbers
    for path in ("runs/typo", "typo", "./a/b", "a/b/c"):
        with pytest.raises(InputError, match="no such folder"):
            open_dataset(path)
    assert asked == ["someone/numbers"]


def test_a_users_text_stays_text_in_the_card(tmp_path):
    name = "<b>x</b>\n---\n# {{ 1 + 1 }} [a](b)"
    store(tmp_path, {"train": [{"n": [1]}]}, name=name, about={"file": "```\n<i>"})
    card = huggingface_hub.DatasetCard.load(tmp_path / "README.md")
    assert card.data.configs[0]["data_files"][0]["split"] == "train"
    assert "<b>" not in card.text and "[a]" not in card.text and "{{ 1 + 1 }}" in card.text
    assert all(line.startswith("    ") for line in card.text.splitlines() if "<i>" in line)
    assert str(tmp_path) not in str(card) + (tmp_path / "demogen.json").read_text()
