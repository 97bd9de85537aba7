"""Instructions and answers come back as they were written, and repeated queries are noticed."""

import csv
import io
import json
import random

import pyarrow.parquet as pq
import pytest

from demogen.datasets_scripts.audit import check_dataset
from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.datasets_scripts.importing.layout import Layout
from demogen.datasets_scripts.storage.repeats import overlap_line, refuse_contradictions
from modeling_demogen.answers import divide, same_text
from modeling_demogen.records import InputError
from tests.datasets_scripts.importing.test_own_data import imported, json_lines


def with_answers(folder, answers, name="test.jsonl", /, **layout):
    rows = [{"instruction": f"List {number} ..", "actions": answer} for number, answer in enumerate(answers)]
    csv.writer(table := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
    return imported(folder, {name: table.getvalue() if name.endswith("csv") else json_lines(rows)}, **layout)


@pytest.mark.parametrize("separator", [" ", ", ", ",", " | "])
def test_dividing_loses_nothing_but_runs_of_white_space(separator):
    dice = random.Random(0)
    for _ in range(500):
        text = "".join(dice.choices("ab ,|\n\t", k=dice.randrange(12)))
        joined = separator.join(divide(text, separator))
        assert same_text(joined, text) and ("  " in text or joined == text.strip())
    assert not any(same_text("f(a, b)", other) for other in ("f(a,b)", "F(a, b)", "f(a, b)."))


@pytest.mark.parametrize("name", ["test.jsonl", "test.csv"])
@pytest.mark.parametrize(
    "answers",
    [
        ['{"gesture": "nod", "times": 3}', '{"gesture": "bow", "times": 3}'],
        ['[{"name": "f"}]', "[IN:GET Boston ]", "[1, 2]"],
        ["( times:<e,n> ( nod ) 3 )", "give ( a , b )", "do(twice(nod),bow)"],
        ["Boston boston BOSTON", "向左转。", "a,,b", "007"],
        ["def f():\n    return 1", "ls .."],
    ],
)
def test_text_is_stored_and_joined_as_it_was_written(tmp_path, name, answers):
    data = with_answers(tmp_path, answers, name)
    stored = pq.read_table(data.folder / "data").to_pydict()
    assert (stored["actions"], stored["instruction"][0], data.separator) == (answers, "List 0 ..", " ")
    assert [" ".join(row["actions"]) for row in data.rows("test")] == answers
    assert data.take("test", [1]).schema == data.schema == data.take("test", []).schema


@pytest.mark.parametrize("mark", [", ", ",", "; ", " | "])
def test_a_plain_list_of_phrases_is_divided_at_its_mark(tmp_path, mark):
    lists = [["forward", "turn left"], ["turn left"], ["forward", "forward", "put down"]]
    data = with_answers(tmp_path, [mark.join(each) for each in lists], "test.csv")
    assert ([row["actions"] for row in data.rows("test")], data.separator) == (lists, mark)


@pytest.mark.parametrize(
    ("cell", "flags", "actions", "separator"),
    [
        ("[1 1 2]", {}, ["1", "1", "2"], " "),
        ("[1 1 2]", {"action_separator": " "}, ["1", "1", "2"], " "),
        ('["turn left", "go"]', {}, ["turn left", "go"], ", "),
        ("['a', 'b']", {"answers": "text"}, ["['a',", "'b']"], " "),
    ],
)
def test_a_list_printed_in_a_table(tmp_path, cell, flags, actions, separator):
    data = with_answers(tmp_path, [cell], "test.csv", **flags)
    assert (next(data.rows("test"))["actions"], data.separator) == (actions, separator)


def test_an_answer_that_is_an_object_is_its_json(tmp_path):
    answers = [{"call": "Zoë", "at": [1, 2]}, [{"name": "f"}], []]
    assert [
        json.loads(" ".join(row["actions"])) for row in with_answers(tmp_path, answers).rows("test")
    ] == answers


def test_a_list_of_sentences_is_taken_for_neither_actions_nor_alternatives(tmp_path):
    answers = [["ls -a", "ls --all"], ["cd .."]]
    with pytest.raises(InputError, match=r"row 1: .* --answers actions .* --answers accepted"):
        with_answers(tmp_path / "unsaid", answers)
    assert (
        next(with_answers(tmp_path / "a", answers, answers="actions").rows("test"))["actions"] == answers[0]
    )
    row = next(with_answers(tmp_path / "b", answers, answers="accepted").rows("test"))
    assert (row["actions"], row["accepted"]) == (["ls", "-a"], answers[0])


def test_alternatives_without_spaces_are_not_taken_for_actions(tmp_path):
    with pytest.raises(InputError, match="could mean two things"):
        with_answers(tmp_path, [[f"add({n},1)", f"add(1,{n})"] for n in range(2, 22)])


def test_contradictions_stop_a_run_and_name_the_column_that_ends_them(tmp_path):
    rows = [
        {"instruction": f"go {n}", "actions": f"{side} {n}", "side": side, "batch": n % 2}
        for n in range(9)
        for side in "LR"
    ]
    data = imported(tmp_path, {"train.jsonl": json_lines(rows), "dev.jsonl": json_lines(rows[:1])})
    with pytest.raises(InputError, match=r"9 of 18 .* rows 1 and 2 .* column side tells .* instruction,side"):
        refuse_contradictions(data)
    joined = import_dataset(
        tmp_path / "in", tmp_path / "new", layout=Layout(instruction_column="instruction,side")
    )
    refuse_contradictions(joined)
    assert next(joined.rows("train"))["instruction"] == "go 0\nL"


@pytest.mark.parametrize(("repeated", "passes"), [(2, True), (30, False)])
def test_a_few_repeats_are_said_and_many_fail_the_check(tmp_path, repeated, passes):
    rows = [{"instruction": f"go {n}", "actions": "GO"} for n in range(200)]
    train = [*rows[:100], {"instruction": "go 5", "actions": "RUN"}]
    files = {"train": train, "dev": rows[:1], "test": rows[100 - repeated :][:100]}
    data = imported(tmp_path, {f"{split}.jsonl": json_lines(held) for split, held in files.items()})
    refuse_contradictions(data)
    assert overlap_line(data).endswith(f"{repeated} of 100 in test")
    report = check_dataset(data.folder)
    [said] = report["notes" if passes else "problems"]
    assert f"first row 1, as row {101 - repeated} of train" in said and bool(report["problems"]) != passes
