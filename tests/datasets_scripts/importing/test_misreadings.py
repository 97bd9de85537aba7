"""Files that could be read in a wrong way that looks right."""

import json

import datasets
import pytest

from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from modeling_demogen import DemoGenProcessor, InputError
from modeling_demogen.scenes import given_entity
from tests.datasets_scripts.importing.test_own_data import GOOD, imported, json_lines


def pairs(dataset, split="test"):
    return [(row["instruction"], row["actions"]) for row in dataset.rows(split)]


@pytest.mark.parametrize(("name", "mark"), [("test.tsv", "\t"), ("test.csv", ","), ("test.txt", ";")])
def test_stray_quotes_do_not_merge_rows(tmp_path, name, mark):
    files = {name: 'instruction/actions\n"go left/LEFT\ngo right/RIGHT\nand stop"/STOP\n'.replace("/", mark)}
    with pytest.raises(InputError, match=r"row 1 .line 2.: .* joins 3 lines .* --quotes text"):
        imported(tmp_path / "unsaid", files)
    expected = [('"go left', ["LEFT"]), ("go right", ["RIGHT"]), ('and stop"', ["STOP"])]
    assert pairs(imported(tmp_path / "text", files, quotes="text")) == expected
    assert len(pairs(imported(tmp_path / "csv", files, quotes="csv"))) == 1


def test_a_cell_with_a_line_break_is_one_cell(tmp_path):
    files = {"test.csv": 'instruction,actions\n"go\nleft",LEFT\n'}
    assert pairs(imported(tmp_path, files)) == [("go\nleft", ["LEFT"])]


@pytest.mark.parametrize("odd", ["SAY , DONE", "SAY, DONE", "SAY ; DONE", "SAY|DONE"])
def test_one_mark_does_not_make_every_other_row_a_single_action(tmp_path, odd):
    files = {"test.csv": f'instruction,actions\njump twice,JUMP JUMP\nwalk left,LTURN WALK\nsay,"{odd}"\n'}
    found = pairs(imported(tmp_path, files))
    assert [actions for _, actions in found] == [["JUMP", "JUMP"], ["LTURN", "WALK"], odd.split()]


@pytest.mark.parametrize("save", ["to_parquet", "save_to_disk"])
def test_class_labels_are_read_as_their_names(tmp_path, save):
    features = datasets.Features(
        instruction=datasets.ClassLabel(names=["stop", "go"]),
        state=datasets.List({"food": datasets.ClassLabel(names=["leek", "onion"])}),
        actions=datasets.List(datasets.ClassLabel(names=["WALK", "JUMP"])),
    )
    columns = {"instruction": [1], "state": [[{"food": 1}]], "actions": [[1, 0]]}
    path = tmp_path / ("test.parquet" if save == "to_parquet" else "test")
    getattr(datasets.Dataset.from_dict(columns, features), save)(str(path))
    [row] = import_dataset(path, tmp_path / "out").rows("test", columns=list(columns))
    assert row == {"instruction": "go", "state": [{"food": "onion"}], "actions": ["JUMP", "WALK"]}


def test_codes_that_would_be_one_number_stay_apart(tmp_path, capsys):
    codes = ["007", "7", "1e3", "1000", "1.10", "1.1"]
    sizes = [2, "2", 2.0, "2.0", 2, 3]
    states = [[{"code": code, "size": size}] for code, size in zip(codes, sizes, strict=True)]
    rows = [{"instruction": "go", "actions": ["a"], "state": state} for state in states]
    data = imported(tmp_path, {"train.jsonl": json_lines(rows), "dev.jsonl": GOOD})
    assert "code has '007', so it is text; --merge-numerals" in capsys.readouterr().err
    assert [row["state"][0]["code"] for row in data.rows("train")] == codes
    assert import_dataset(tmp_path / "in", tmp_path / "out") == data

    learn_processor(data, max_run=1).save_pretrained(tmp_path / "processor")
    processor = DemoGenProcessor.from_pretrained(tmp_path / "processor")
    assert len({processor.encode_query(row).entities.tobytes() for row in rows}) == len(codes)
    assert {each["name"]: each["values"] for each in processor.state_schema["attributes"]}["size"] == [2, 3]
    both = {"instruction": "go", "state": [*states[0], *states[1]]}
    episode = processor.encode_query(both)
    assert {given_entity(both, episode, row, processor)["code"] for row in range(2)} == {"007", "7"}
    with pytest.raises(InputError, match="code '07' is outside"):
        processor.encode_query({"instruction": "go", "state": [{"code": "07", "size": 2}]})

    merged = import_dataset(tmp_path / "in", tmp_path / "merged", merge_numerals=True)
    assert [row["state"][0]["code"] for row in merged.rows("train")] == [7, 7, 1000, 1000, 1.1, 1.1]


@pytest.mark.parametrize("written", ["02134", "1.10", "1e5", "+4420", "Alice"])
def test_text_in_a_state_keeps_its_spelling(tmp_path, written):
    rows = [json.loads(GOOD) | {"state": [{"code": code}]} for code in (written, 2.5)]
    data = imported(tmp_path, {"test.jsonl": json_lines(rows)})
    assert next(data.rows("test"))["state"] == [{"code": written}]


def test_a_repeated_id_is_reported(tmp_path, capsys):
    imported(tmp_path, {"test.csv": "id,instruction,actions\n7,go,a\n8,stop,b\n7,wait,c\n"})
    assert "row 3 (line 4): the id '7' is repeated" in capsys.readouterr().err


def test_dev_is_a_fair_sample_where_every_row_has_a_new_name(tmp_path):
    rows = [{"instruction": f"call P{number}", "actions": f"call(P{number})"} for number in range(100)]
    assert imported(tmp_path, {"train.jsonl": json_lines(rows)}).sizes == {"train": 90, "dev": 10}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("kitchen_test.jsonl", "test"),
        ("Kitchen-Test-Long.jsonl", "test_long"),
        ("kitchen.val.jsonl", "dev"),
        ("test2.jsonl", "test2"),
        ("latest.jsonl", "train"),
    ],
)
def test_a_lone_file_is_the_split_that_its_name_says(tmp_path, name, split):
    (tmp_path / name).write_text(GOOD * 2)
    assert import_dataset(tmp_path / name, tmp_path / "out").sizes == {split: 2}


def test_a_missing_shard_is_noticed(tmp_path):
    with pytest.raises(InputError, match="has 3 shards, but there are 2"):
        imported(tmp_path, {f"test-0000{number}-of-00003.jsonl": GOOD for number in (0, 2)})


@pytest.mark.parametrize("seed", range(3))
def test_dev_shares_no_query_with_train_and_a_much_repeated_row_stays(tmp_path, seed):
    rows = [{"instruction": f"go {n // 6} {n % 6}", "actions": ["GO"]} for n in range(36)] * 2
    rows += [{"instruction": "go", "actions": ["GO"]}] * 30
    (tmp_path / "train.jsonl").write_text(json_lines(rows))
    data = import_dataset(tmp_path / "train.jsonl", tmp_path / "out", seed=seed)
    assert data.sizes == {"train": 94, "dev": 8}
    assert check_dataset(data.folder)["splits"]["dev"]["train_overlap"] == 0
    assert pairs(data, "train").count(("go", ["GO"])) == 30


def test_a_row_at_the_limits_is_stored_whole(tmp_path):
    row = {"instruction": " ".join(["go"] * 256), "actions": ["a", "b"] * 1024}
    data = imported(tmp_path, {"test.jsonl": GOOD + json.dumps(row)})
    assert pairs(data)[1] == (row["instruction"], row["actions"])
