import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.importing.rows import read_records, records_or_errors
from modeling_demogen.records import InputError, clean_state

ROWS = [
    {
        "instruction": "grate the käse",
        "state": [{"item": "käse", "grams": 20}],
        "actions": ["Take out", "GRATE"],
    },
    {
        "instruction": "お茶 を 注ぐ",
        "state": [{"item": "お茶", "grams": 2.5}, {"item": "cup"}],
        "actions": ["注ぐ"],
    },
    {"instruction": "wait", "state": [], "actions": ["do nothing"]},
]
GOOD = '{"instruction": "go", "actions": ["a"]}\n'


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table_text(spell_actions, delimiter=","):
    text = io.StringIO()
    cells = [[row["instruction"], json.dumps(row["state"]), spell_actions(row["actions"])] for row in ROWS]
    csv.writer(text, delimiter=delimiter).writerows(
        [[" Instruction", "STATE", "Actions "], [], *cells, [""] * 3]
    )
    return text.getvalue()


def parquet_bytes(rows):
    pq.write_table(pa.Table.from_pylist(rows), sink := io.BytesIO())
    return sink.getvalue()


def imported(folder, files, **layout):
    (folder / "in").mkdir(parents=True)
    for name, content in files.items():
        (folder / "in" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return import_dataset(folder / "in", folder / "out", layout=Layout(**layout))


SLOPPY = [
    {
        "ACTIONS": row["actions"],
        "Instruction": row["instruction"],
        "State": [{name.title(): str(value) for name, value in reversed(e.items())} for e in row["state"]],
    }
    for row in ROWS
]
FORMS = [
    ("test.jsonl", json_lines(ROWS)),
    ("TEST.JSONL", "\N{BYTE ORDER MARK}\r\n" + json_lines(SLOPPY).replace("\n", "\r\n \r\n")),
    ("test.jsonl.gz", gzip.compress(json_lines(ROWS).encode())),
    ("test.json", "\N{BYTE ORDER MARK}" + json.dumps(ROWS, indent=2)),
    ("test.json", json_lines(ROWS)),
    ("test.csv", "\N{BYTE ORDER MARK}" + table_text(", ".join)),
    ("test.csv", table_text(json.dumps, ";")),
    ("test.tsv", table_text("|".join, "\t")),
    ("test-00000-of-00001.parquet", parquet_bytes(ROWS)),
]


@pytest.mark.parametrize(("name", "content"), FORMS, ids=[name for name, _ in FORMS])
def test_every_form_of_a_file_gives_the_same_rows(tmp_path, name, content):
    dataset = imported(tmp_path / "form", {name: content})
    rows = dataset.rows("test", columns=["instruction", "state", "actions"])
    assert [row | {"state": clean_state(row["state"])} for row in rows] == ROWS


def test_splits_take_their_names_and_one_schema_from_the_files(tmp_path, load, capsys):
    late = {
        "instruction": "go",
        "state": [{"grams": "some", "serial": 10**30 + 1}],
        "actions": [1],
        "why": "x",
    }
    files = {"train.jsonl": json_lines(ROWS), "val.json": GOOD, "test-Long.jsonl": json_lines([late])}
    dataset = imported(tmp_path, files | {"notes.txt": ""})
    assert load(dataset.folder).num_rows == dataset.sizes == {"train": 3, "dev": 1, "test_long": 1}
    assert [clean_state(row["state"]) for row in dataset.rows("train")] == [row["state"] for row in ROWS]
    [row] = dataset.rows("test_long")
    assert (clean_state(row["state"]), row["actions"]) == (late["state"], ["1"])
    notes = capsys.readouterr().err
    assert "not read: notes.txt" in notes and "no model reads: why" in notes and row["why"] == "x"
    assert "mix numbers and text: grams;" in notes


def test_other_columns_no_state_and_no_dev(tmp_path, load):
    said = [f"jump {number // 7} {number % 7}" for number in range(50)]
    text = "Command,Output\n" + "".join(f"{each},JUMP  TURN\n" for each in said)
    dataset = imported(tmp_path, {"train.csv": text}, instruction_column="Command", actions_column="output")
    data = load(dataset.folder)
    assert data.num_rows == {"train": 45, "dev": 5}
    assert {*data["train"]["instruction"], *data["dev"]["instruction"]} == set(said)
    assert list(data["dev"]["instruction"]) != said[:5]
    assert (data["dev"][0]["state"], data["dev"][0]["actions"]) == ([], "JUMP  TURN")
    assert check_dataset(dataset.folder)["splits"]["dev"] == {
        "examples": 5,
        "train_overlap": 0,
        "min_actions": 2,
        "max_actions": 2,
        "total_actions": 10,
    }


def test_a_given_separator_settles_what_is_ambiguous(tmp_path):
    text = json_lines([{"instruction": "go", "actions": "[move](1,2); drop it"}])
    [row] = imported(tmp_path, {"test.jsonl": text}, action_separator=";").rows("test")
    assert row["actions"] == ["[move](1,2)", "drop it"]


def test_overlap_ignores_the_order_of_objects_but_not_who_is_the_agent(tmp_path):
    a, b, c = ({"row": row, "column": 0} for row in range(3))
    bag = [{"item": "x"}, {"item": "y"}]

    def rows(*states):
        return json_lines({"instruction": "go", "state": state, "actions": ["a"]} for state in states)

    files = {"train.jsonl": rows([a, b, c], bag), "dev.jsonl": GOOD}
    files |= {"test_same.jsonl": rows([a, c, b], bag[::-1]), "test_new.jsonl": rows([b, a, c], bag * 2)}
    splits = check_dataset(imported(tmp_path, files).folder)["splits"]
    assert (splits["test_same"]["train_overlap"], splits["test_new"]["train_overlap"]) == (2, 0)


def test_changed_source_files_are_not_mistaken_for_the_imported_ones(tmp_path):
    first = imported(tmp_path, {"test.jsonl": GOOD})
    assert import_dataset(tmp_path / "in", tmp_path / "out") == first
    (tmp_path / "in" / "test.jsonl").write_text(GOOD * 2)
    with pytest.raises(InputError, match="other files"):
        import_dataset(tmp_path / "in", tmp_path / "out")


def second_row(**changes):
    return {"train.jsonl": GOOD + json.dumps(json.loads(GOOD) | changes)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no data files"),
        ({"train.jsonl": "\n"}, "train.jsonl: the file has no examples"),
        ({"train.jsonl": GOOD}, "too few to split dev off"),
        ({"dev.jsonl": GOOD, "val.json": GOOD}, "both dev.jsonl and val.json"),
        ({"train.csv": "said,actions\ngo,a"}, "row 1 .line 2.: there is no column 'instruction'"),
        ({"train.csv": "instruction,actions\ngo,a\ngo,a,b"}, "row 2 .line 3.: 3 cells"),
        ({"train.csv": 'instruction,actions\ngo,"a\ngo,b'}, "row 1 .line 2.: not valid CSV"),
        ({"train.csv": "instruction,actions\ngo,a\ninstruction,actions"}, "header is repeated"),
        ({"train.csv": "instruction,actions\ngo,a\ncafé,b".encode("cp1252")}, "row 2 .line 3.: not UTF-8"),
        ({"train.jsonl": GOOD.encode("utf-16")}, "row 1: not UTF-8"),
        ({"train.jsonl": GOOD.encode("utf-16-le")}, "row 1: not UTF-8"),
        ({"train.json": GOOD.encode("utf-16")}, "train.json: not UTF-8"),
        ({"train.parquet": GOOD}, "not readable as parquet"),
        (second_row(Instruction="stop"), "row 2: 'instruction' is given twice"),
        (second_row(instruction=" "), "row 2: the instruction ' ' is empty"),
        (second_row(instruction="\ud800"), "row 2: .* half of a character"),
        (second_row(instruction="go " * 257), "row 2: .* 257 words"),
        (second_row(actions=None), "row 2: the actions are missing"),
        (second_row(actions="#N/A"), "row 2: #N/A under actions is a spreadsheet's error"),
        (second_row(actions=["a", "#REF!"]), "row 2: #REF! under actions"),
        (second_row(instruction="a" * 16385), "row 2: .* the limit is 16384"),
        (second_row(state="[{" + '"a": [{' * 5000), "row 2: the state: the JSON is nested more than 32 deep"),
        (second_row(note=json.loads("[" * 40 + "]" * 40)), "row 2: the JSON is nested more than 32 deep"),
        ({"train.jsonl": GOOD + '{"id": ' + "9" * 5000 + "}"}, "row 2: a number has 5000 digits"),
        ({"train.json": f"[{GOOD},\n{{oops}}]"}, "train.json: .* not valid JSON: .*line 3, character 2"),
        (second_row(actions=[["a"]]), "row 2: .* nested list; give --answers"),
        (second_row(actions=["a"] * 2049), "row 2: there are 2049 actions"),
        (second_row(state=[{"row": 1.5}]), "row 2: row 1.5 is not a whole number"),
        (second_row(state=[{"a": 1}] * 257), "row 2: .* 257 entities"),
        (second_row(state=[{f"a{n}": 1} for n in range(65)]), "row 2: .* 65 attributes"),
    ],
)
def test_bad_input_names_the_file_the_row_and_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, files)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", b'{"Instruction": "a"}\n{"instruction": "b"}\n{"instruction'),
        ("q.jsonl", b'{"Instruction": "a"}\n{"instruction": "b"}\n{"instruction": "\xe9"}'),
        ("q.jsonl", b'{"Instruction": "a"}\n{"instruction": "b"}\n"c"'),
        ("q.json", b'[{"Instruction": "a"}, {"instruction": "b"}, 3]'),
        ("q.csv", b'Instruction\na\nb\n"c"d\n'),
    ],
)
def test_rows_before_a_bad_one_are_read_first(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    records = read_records(tmp_path / name)
    for number, instruction in enumerate("ab", 1):
        place, record = next(records)
        assert f"{name}, row {number}" in place and record == {"instruction": instruction}
    with pytest.raises(InputError, match=f"{name}, row 3"):
        next(records)


def test_standard_input_is_json_lines_and_stays_open(monkeypatch):
    monkeypatch.setattr("sys.stdin", stdin := io.TextIOWrapper(io.BytesIO(b"\n" + GOOD.encode())))
    assert list(read_records("-")) == [("standard input, row 2", json.loads(GOOD))]
    assert not stdin.closed


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", b'{"instruction": "a"}\n{"id": "a\\ud83d"}\n\xe9\n[1]\n{"instruction": "b"}'),
        ("q.csv", b'instruction,id\na,1\nx,2,3\n\xe9,4\n"x"x,5\nb,6\n'),
    ],
)
def test_reading_can_go_on_after_malformed_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    first, *faults, last = (record for _, record in records_or_errors(tmp_path / name))
    assert (first["instruction"], last["instruction"], len(faults)) == ("a", "b", 3)
    for number, fault in enumerate(faults, 2):
        assert isinstance(fault, InputError) and f"{name}, row {number}" in str(fault)
