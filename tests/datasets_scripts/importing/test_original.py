"""Importing the original generator's files, and auditing them before and after faults are planted."""

import copy
import gzip
import json
import zipfile

import pytest

from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.storage import open_dataset
from modeling_demogen.records import InputError
from tests.reference import failing_input, reference_file


def example(command, actions, agent, *objects):
    """The first object is the target, as in the original files."""

    def position(row, column):
        return {"row": str(row), "column": str(column)}

    placed = [
        {"position": position(row, column), "object": {"shape": shape, "color": color, "size": str(size)}}
        for color, shape, size, row, column in objects
    ]
    situation = {
        "grid_size": 6,
        "agent_position": position(*agent),
        "agent_direction": 0,
        "target_object": placed[0],
        "placed_objects": dict(enumerate(placed)),
    }
    return {"command": command, "situation": situation, "target_commands": actions}


@pytest.fixture
def content():
    circle, square = ("red", "circle", 1, 2, 2), ("red", "square", 1, 0, 1)
    examples = {
        "train": [example("walk,to,a,circle", "walk,walk", (2, 0), circle, square)],
        "dev": [example("walk,to,a,circle", "walk", (2, 1), circle, square)],
        "test": [example("walk,to,a,red,circle,while zigzagging", "walk", (2, 1), circle, square)],
        "visual": [example("walk,to,a,square", "walk", (0, 0), square, circle)],
        "target_lengths": [],
    }
    return {"grid_size": 6, "type_grammar": "adverb", "examples": examples, "nouns": {"circle": "circle"}}


def imported(folder, content):
    (folder / "dataset.txt").write_text(json.dumps(content, indent=4))
    return import_dataset(folder / "dataset.txt", folder / "out")


@pytest.mark.parametrize(("name", "size"), [("gscan-reference.json.gz", 4000), ("gscan-tiny.json", 50)])
def test_our_rules_agree_with_every_original_example(tmp_path, name, size):
    report = check_dataset(import_dataset(reference_file(name), tmp_path).folder)
    assert report["problems"] == [] and len(report["splits"]) == 10
    for count in ("examples", "actions_agree", "referent_agrees", "rule_agrees"):
        assert sum(split[count] for split in report["splits"].values()) == size


def test_plain_gzipped_and_zipped_give_the_same_rows(tmp_path, content, small_gscan):
    plain = imported(tmp_path, content)
    assert plain.sizes == {"train": 1, "dev": 1, "test_a": 1, "test_c": 1}
    assert (plain.world, plain.schema) == ("gscan", small_gscan.schema)
    [row] = plain.rows("train")
    assert [entity["shape"] for entity in row["state"]] == ["agent", "square", "circle"]  # target not first
    assert (row["instruction"], row["target"]) == ("walk to a circle", {"row": 2, "column": 2})

    text = json.dumps(content, sort_keys=True)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("splits/train_stats.txt", "")
        archive.writestr("splits/dataset.txt", text)
    for number, path in enumerate([tmp_path / "a.txt.gz", tmp_path / "a.zip", tmp_path]):
        assert import_dataset(path, tmp_path / str(number)).content_hash == plain.content_hash


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.txt", lambda data: data[: data.index(b"zigzag")], "a.txt: split test, row 1: not valid JSON"),
        ("a.txt", lambda data: b"", "a.txt: the file has no examples"),
        ("a.txt", lambda data: b'{"examples": {}}', "no examples"),
        ("a.txt", lambda data: data + data, "more JSON follows"),
        ("a.txt", lambda data: data.replace(b'"row": "2"', b'"row": "9"'), "train, row 1: row '9' is not"),
        ("a.txt", lambda data: data.replace(b'"command"', b'"order"'), "row 1: 'command' is missing"),
        ("a.txt", lambda data: data.replace(b'"adverb"', b'"relation_normal"'), "GSRR"),
        ("a.txt.gz", lambda data: gzip.compress(data)[:-30], "cannot be decompressed"),
        ("a.zip", lambda data: data, "cannot be decompressed"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing(tmp_path, content, name, spoil, message):
    (tmp_path / name).write_bytes(spoil(json.dumps(content).encode()))
    with pytest.raises(InputError, match=message):
        import_dataset(tmp_path / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_another_grid_size_imports_without_the_rules(tmp_path, content):
    content["examples"]["train"][0]["situation"]["grid_size"] = 4
    assert imported(tmp_path, content).world is None


def test_a_training_pair_planted_in_a_test_split_is_one_overlap(tmp_path, content):
    examples = content["examples"]
    planted = copy.deepcopy(examples["train"][0])
    placed = planted["situation"]["placed_objects"]
    placed[0], placed[1] = placed[1], placed[0]
    examples["test"].append(planted)
    report = check_dataset(imported(tmp_path, content).folder)
    assert [counts.get("train_overlap") for counts in report["splits"].values()] == [None, 0, 1, 0]
    assert report["splits"]["test_a"]["episodes_in_train"] == 1
    assert [problem[:10] for problem in report["problems"]] == ["test_a: 1 "] * 2


def test_a_repeat_in_dev_is_counted_but_is_no_problem(tmp_path, content):
    content["examples"]["dev"] += content["examples"]["train"]
    report = check_dataset(imported(tmp_path, content).folder)
    assert (report["splits"]["dev"]["train_overlap"], report["problems"]) == (1, [])


@pytest.mark.parametrize(
    ("fault", "count"),
    [
        (example("walk,to,a,circle", "walk,walk", (0, 0), ("red", "circle", 1, 0, 1)), "actions_agree"),
        (example("walk,to,a,square", "walk", (0, 0), ("red", "circle", 1, 0, 1)), "referent_agrees"),
        (example("walk,to,a,square", "walk", (5, 0), ("red", "square", 1, 5, 1)), "rule_agrees"),
    ],
)
def test_each_kind_of_fault_lowers_its_own_count(tmp_path, content, fault, count):
    content["examples"]["train"].append(fault)
    report = check_dataset(imported(tmp_path, content).folder)
    counts = {name: value for name, value in report["splits"]["train"].items() if "agree" in name}
    assert counts == {"actions_agree": 2, "referent_agrees": 2, "rule_agrees": 2, count: 1}
    [problem] = report["problems"]
    assert problem.startswith("train: 1 ") and problem.endswith("row 2")


def test_an_edited_shard_is_audited_as_it_is_and_reported(tmp_path, content):
    folder = imported(tmp_path, content).folder
    (folder / "data/test_a-00000.parquet").write_bytes((folder / "data/train-00000.parquet").read_bytes())
    report = check_dataset(folder)
    assert report["splits"]["test_a"]["train_overlap"] == 1
    assert "test_a-00000.parquet has changed" in report["problems"][0]
    with pytest.raises(InputError, match="damaged"):
        open_dataset(folder)


def test_reascan_is_not_taken_for_the_copy_of_gscan_beside_it(tmp_path, capsys):
    data = import_dataset(failing_input("ReaSCAN-v1.1"), tmp_path)
    assert data.world == "reascan" and "test_a1" in data.sizes
    assert "not read: gSCAN-compositional_splits" in capsys.readouterr().err


def test_two_data_sets_side_by_side_are_not_chosen_between(tmp_path, content):
    for name in ("compositional_splits", "target_length_split"):
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "dataset.txt").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"several data sets here .compositional_splits/dataset.txt, target"):
        import_dataset(tmp_path / "data", tmp_path / "out")


@pytest.mark.parametrize("name", ["length-split", "five-shots", "added-adverb", "paraphrased-dataset.txt"])
def test_the_generators_other_files_pass_the_check(tmp_path, name):
    report = check_dataset(import_dataset(failing_input(name), tmp_path).folder)
    assert (report["world"], report["problems"]) == ("gscan", [])


def test_a_file_without_the_compositional_splits_withholds_nothing_but_is_still_audited(tmp_path, content):
    examples = content["examples"]
    examples["train"] += examples.pop("visual")
    examples["target_lengths"] = [example("walk,to,a,circle", "walk", (5, 0), ("red", "circle", 1, 5, 5))]
    [problem] = check_dataset(imported(tmp_path, content).folder)["problems"]
    assert problem.startswith("test_target_lengths: 1 have other actions than the oracle's")


def test_a_command_outside_the_grammar_is_counted_and_not_judged(tmp_path, content):
    added = example("walk,to,a,circle,sleepily", "stay,walk", (0, 0), ("red", "circle", 1, 0, 1))
    content["examples"]["train"].append(added)
    report = check_dataset(imported(tmp_path, content).folder)
    train = report["splits"]["train"]
    assert (report["problems"], train["outside_grammar"], train["actions_agree"]) == ([], 1, 1)


def test_paraphrases_are_told_by_their_content_even_late_in_the_file(tmp_path, content):
    last = content["examples"]["visual"][0]
    for rows in content["examples"].values():
        for row in rows:
            row["meaning"] = row["command"]
    last["command"] = "head,for,the,box."
    data = imported(tmp_path, content)
    [row] = data.rows("test_c")
    assert (row["instruction"], row["original_instruction"]) == ("head for the box", "walk to a square")
    assert (data.name, data.sizes["train"], check_dataset(data.folder)["problems"]) == ("nl-gscan", 1, [])


@pytest.mark.parametrize("name", ["dataset.txt", "compositional_splits.zip", "ReaSCAN-v1.1"])
def test_a_missing_benchmark_says_where_it_is_published(tmp_path, name):
    with pytest.raises(InputError, match=r"no such file .* https://github.com/LauraRuis/groundedSCAN"):
        import_dataset(tmp_path / name, tmp_path / "out")
