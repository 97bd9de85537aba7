"""Data as other people publish it: SCAN's and COGS's text, spreadsheets' exports, and `datasets`' folders."""

import gzip
import json
import shutil

import datasets
import pytest

from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.importing.layout import Layout
from modeling_demogen import InputError
from tests.datasets_scripts.importing.test_misreadings import pairs
from tests.datasets_scripts.importing.test_own_data import GOOD, imported, json_lines
from tests.reference import failing_input, reference_file

PAIRS = [("hop twice", ["HOP", "HOP"]), ("hop", ["HOP"]), ("crawl twice", ["CRAWL", "CRAWL"])]
ROWS = [{"instruction": instruction, "actions": actions} for instruction, actions in PAIRS]


def text(line, head=""):
    return head + "".join(line.format(words, " ".join(actions)) + "\n" for words, actions in PAIRS)


def chat(words, actions):
    turns = {"system": "Be brief.", "user": words, "assistant": " ".join(actions)}
    return [{"role": role, "content": content} for role, content in turns.items()]


FORMS = {
    "in and out": ("tasks_test_toy.txt", text("IN: {} OUT: {}")),
    "tabs in a .txt": ("test.txt", text("{}\t{}", "instruction\tactions\n")),
    "a sep= line": ("test.csv", text("{};{}", "sep=;\ninstruction;actions\n")),
    "a title": ("test.csv", text("{},{}", "My task,\n,\ninstruction,actions\n")),
    "no header": ("test.tsv", text("{}\t{}\tone, two")),
    "no header, and semicolons": ("test.csv", text("{};{};x").replace("x", "one, two, three", 1)),
    "a data frame's index": ("test.csv", text("0,{},{}", ",instruction,actions\n")),
    "word lists": ("test.jsonl", json_lines(r | {"instruction": r["instruction"].split()} for r in ROWS)),
    "a list in a .jsonl": ("test.jsonl", json.dumps(ROWS, indent=1)),
    "JSON in a .txt": ("test.txt", json_lines(ROWS)),
    "rows under a key": ("test.json", json.dumps({"source": "a book", "examples": ROWS})),
    "rows under their ids": ("test.json", json.dumps(dict(enumerate(ROWS)))),
    "an object of columns": ("test.json", json.dumps({name: [r[name] for r in ROWS] for name in ROWS[0]})),
    "pandas' columns": ("test.json", json.dumps({n: dict(enumerate(r[n] for r in ROWS)) for n in ROWS[0]})),
    "usual names": ("test.csv", text("{},{}", "Question,Answer\n")),
    "names after the split": ("test.jsonl", text('{{"test.input": "{}", "test.output": "{}"}}')),
    "one answer in a list": ("test.jsonl", text('{{"input": "{}", "output": ["{}"]}}')),
    "messages": ("test.jsonl", json_lines({"messages": chat(*pair)} for pair in PAIRS)),
    "a prompt of messages": (
        "test.jsonl",
        json_lines({"prompt": chat(*pair)[:2], "completion": chat(*pair)[2:]} for pair in PAIRS),
    ),
    "ShareGPT": (
        "test.jsonl",
        text('{{"conversations": [{{"from": "human", "value": "{}"}}, {{"from": "gpt", "value": "{}"}}]}}'),
    ),
    "splits as keys": ("all.json", json.dumps({"version": 1, "test": ROWS})),
}


@pytest.mark.parametrize(("name", "content"), FORMS.values(), ids=FORMS)
def test_an_ordinary_file_is_read(tmp_path, name, content):
    data = imported(tmp_path, {name: content})
    assert [pairs(data, split) for split in data.sizes] == [PAIRS]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.csv": "instruction,actions\ngo,['a' 'b']"}, "row 1 .* as Python prints it.* `to_json`"),
        ({"test.csv": "instruction,state,actions\ngo,[{'a': 1}],a"}, "under state .* as Python prints it"),
        ({"test.jsonl": GOOD[:-2] + ', "state": [[[0, 1]]]}'}, "row 1: .* one-hot grid.* list of entities"),
        ({"test.tsv": text("easy\t{}\t{}")}, "first column looks like labels.* --columns"),
        ({"test.tsv": "hop\tHOP\ncrawl\tCRAWL\n"}, "--columns those of a table without a header"),
        ({"test.json": ""}, "test.json: the file has no examples"),
        ({"test.csv": "instruction,actions\ngo\0,a"}, "line 2.: .* a NUL character"),
        ({"test.jsonl": GOOD.replace("go", "go\\u0000")}, "row 1: .* a NUL character"),
        ({"test.xlsx": b"PK"}, 'no data files .* save a spreadsheet as "CSV UTF-8"'),
        ({"a_train.jsonl": GOOD, "b_train.jsonl": GOOD}, "several data sets here .* name the files of one"),
    ],
)
def test_a_refusal_gives_the_true_cause_and_the_remedy(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, files)


@pytest.mark.parametrize(
    ("asked", "answered", "flags"),
    [
        ("src-{}.txt", "tgt-{}.txt", {}),
        ("{}.source", "{}.target", {}),
        ("toy_{}_in.txt", "toy_{}_out.txt", {}),
        ("{}.de-en.en", "{}.de-en.de", {"instruction_column": "en", "actions_column": "de"}),
    ],
)
def test_parallel_files_are_columns(tmp_path, asked, answered, flags):
    files = {
        name.format(split): text(line)
        for split in ("train", "val", "test_long")
        for name, line in ((asked, "{0}"), (answered, "{1}"))
    }
    data = imported(tmp_path / "even", files, **flags)
    assert {split: pairs(data, split) for split in data.sizes} == dict.fromkeys(
        ["train", "dev", "test_long"], PAIRS
    )
    with pytest.raises(InputError, match=r"line 4: .* has no more lines"):
        imported(tmp_path / "uneven", files | {asked.format("val"): text("{0}") + "hop"}, **flags)


@pytest.mark.parametrize(
    ("rows", "message", "flags"),
    [
        (
            [{"translation": {"en": words, "gs": actions}} for words, actions in PAIRS],
            "translation.en.* --instruction-column",
            {"instruction_column": "translation.en", "actions_column": "gs"},
        ),
        (
            [{"question": words, "query": actions} for words, actions in PAIRS],
            "question or query .* --instruction-column",
            {"instruction_column": "question", "actions_column": "query"},
        ),
        ({"old": ROWS[:1], "new": ROWS}, "several lists of rows; --field", {"field": "new"}),
    ],
)
def test_a_flag_that_the_message_names_settles_a_layout(tmp_path, rows, message, flags):
    with pytest.raises(InputError, match=message):
        imported(tmp_path / "unsaid", {"test.json": json.dumps(rows)})
    assert pairs(imported(tmp_path / "said", {"test.json": json.dumps(rows)}, **flags)) == PAIRS


def test_alpacas_input_follows_its_instruction(tmp_path):
    rows = [{"instruction": "Do:", "input": given, "output": "HOP"} for given in ("hop", "")]
    assert pairs(imported(tmp_path, {"test.json": json.dumps(rows)})) == [
        ("Do:\nhop", ["HOP"]),
        ("Do:", ["HOP"]),
    ]


def test_a_list_of_paraphrases_gives_one_example_each(tmp_path):
    rows = [{"id": "a", "instruction": ["Hop once.", "Please hop."], "actions": "HOP"}]
    data = imported(tmp_path / "plain", {"test.jsonl": json_lines(rows)})
    assert [(row["id"], row["instruction"]) for row in data.rows("test")] == [
        ("a/0", "Hop once."),
        ("a/1", "Please hop."),
    ]
    files = {"test.jsonl": json_lines([*rows, {"instruction": ["stop", "halt"], "actions": "STOP"}])}
    with pytest.raises(InputError, match=r"row 2: .* --instructions words .* --instructions paraphrases"):
        imported(tmp_path / "unsaid", files)
    assert imported(tmp_path / "said", files, instructions="paraphrases").sizes == {"test": 4}


def test_a_file_without_examples_beside_the_splits_is_not_read(tmp_path, capsys):
    files = {"train.jsonl": GOOD, "dev.jsonl": GOOD, "gen.jsonl": GOOD, "names.json": '{"a": "b"}'}
    assert list(imported(tmp_path, files).sizes) == ["train", "dev", "gen"]
    assert "not read: names.json" in capsys.readouterr().err


def test_a_table_of_single_words_needs_no_header(tmp_path):
    data = imported(tmp_path, {"test.tsv": "bat\tb a t\ntab\tt a b\n"})
    assert pairs(data) == [("bat", ["b", "a", "t"]), ("tab", ["t", "a", "b"])]


def test_a_folder_from_save_to_disk_keeps_its_splits(tmp_path):
    splits = {"train": ROWS, "validation": ROWS[:1], "Gen": ROWS[1:]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
    saved.save_to_disk(tmp_path / "in", num_shards={"train": 2})
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    found = {split: pairs(data, split) for split in data.sizes}
    assert found == {"train": PAIRS, "dev": PAIRS[:1], "gen": PAIRS[1:]}


@pytest.mark.parametrize("kept", [0.5, 0.9, -8])
def test_a_cut_arrow_file_is_refused(tmp_path, kept):
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "test")
    [file] = (tmp_path / "test").glob("*.arrow")
    whole = file.read_bytes()
    file.write_bytes(whole[: kept if kept < 0 else int(len(whole) * kept)])
    with pytest.raises(InputError, match="not readable as an Arrow stream"):
        import_dataset(tmp_path / "test", tmp_path / "out")


def card(*configs):
    return f"---\n{json.dumps({'configs': configs})}\n---\n"


def test_a_card_gives_the_subsets_and_their_splits(tmp_path):
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"{name}-*"}]} for name in ("a", "b")
    ]
    with pytest.raises(InputError, match="several subsets; --subset takes one of the card's: a, b"):
        imported(tmp_path, {"README.md": card(*configs), "a-0.jsonl": GOOD, "b-0.jsonl": json_lines(ROWS)})
    assert pairs(import_dataset(tmp_path / "in", tmp_path / "out", subset="b")) == PAIRS


@pytest.mark.parametrize("is_absolute", [False, True])
def test_no_name_in_a_folders_files_leads_out_of_it(tmp_path, is_absolute):
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "private")
    [file] = (tmp_path / "private").glob("*.arrow")
    outside = str(file.parent) if is_absolute else "../../private"
    state = json.dumps({"_data_files": [{"filename": f"{outside}/{file.name}"}]})
    folders = [
        {"README.md": card({"config_name": "a", "data_files": f"{outside}/*.arrow"})},
        {"README.md": card({"config_name": "a", "data_dir": outside})},
        {"dataset_dict.json": json.dumps({"splits": [outside]})},
        {"state.json": state, "dataset_info.json": "{}"},
    ]
    for number, files in enumerate(folders):
        with pytest.raises(InputError, match=r"no data file in this folder matches|no data files here"):
            imported(tmp_path / str(number), files)


@pytest.mark.parametrize(
    ("name", "split", "first"),
    [
        ("in-out", "test", ("crawl twice", ["A_CRAWL", "A_CRAWL"])),
        ("sep-line.csv", "train", ("a", ["X"])),
        ("title-row.csv", "train", ("a", ["X"])),
    ],
)
def test_the_reported_files_are_read(tmp_path, name, split, first):
    assert pairs(import_dataset(failing_input(name), tmp_path), split)[0] == first


def test_scans_bare_jump_stays_in_train(tmp_path):
    lines = gzip.decompress(reference_file("scan/tasks_train_addprim_jump.txt.gz").read_bytes()).splitlines()
    data = imported(tmp_path, {"tasks_train_addprim_jump.txt": b"\n".join(sorted(lines)[::10])})
    train, dev = (pairs(data, split) for split in ("train", "dev"))
    assert (len(train) + len(dev), train.count(("jump", ["I_JUMP"]))) == (1467, 147)
    assert not {words for words, _ in train} & {words for words, _ in dev}


def test_cogs_has_no_header_and_commas_among_its_actions(tmp_path):
    file = shutil.copy(reference_file("cogs/dev.tsv.gz"), tmp_path)
    data = import_dataset(file, tmp_path / "out", layout=Layout(columns="instruction,actions,case"))
    row = next(data.rows("dev"))
    assert (data.sizes, row["case"]) == ({"dev": 3000}, "in_distribution")
    assert row["actions"][:7] == ["hope", "(", "agent", "=", "Liam", ",", "ccomp"]
