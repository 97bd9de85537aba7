"""A whole run on text, and the commands that show its grammar."""

import json
from xml.etree import ElementTree

import pytest

from demogen.analyses.runs import find_runs
from demogen.cli import main
from tests.grammar.languages import Language
from tests.helpers import demogen
from tests.reference import ROOT

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = "<b>&"  # every instruction starts with it


@pytest.fixture(scope="module")
def splits():
    language = Language(2)
    rows = {
        "train": language.rows(150, [1, 2, 3]),
        "dev": language.rows(30, [2]),
        "test": language.rows(10, [5]),
    }
    return {
        name: [row | {"instruction": f"{MARKUP} {row['instruction']}"} for row in rows[name]] for name in rows
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory, splits):
    files, out = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("out")
    for name, rows in splits.items():
        (files / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(["data", "import", str(files), "--out", str(out / "data")])
    main(
        [
            "run",
            "--data",
            str(out / "data"),
            "--preset",
            "tiny",
            "--composer",
            "grammar",
            "--proposer",
            "grammar",
            "--bootstrap.steps",
            "4",
            "--out",
            str(out / "run"),
        ]
    )
    return out / "run"


def test_a_run_answers_longer_rows_than_its_solver_can(run):
    results = json.loads((run / "results.json").read_text())
    scores = results["splits"]["test"]
    assert scores["exact_match"] == 1 > scores["bootstrap_exact_match"]
    assert "synchronous grammar" in results["priors"]


def test_the_analyses_read_a_run_on_text_or_say_why_not(run, capsys):
    [saved] = find_runs(run)
    for split, scores in saved.results["splits"].items():
        queries = saved.queries(split)
        assert sum(query["correct"] for query in queries) == scores["correct"]
        assert any(query["supports"] for query in queries)
    data = run.with_name("data")
    found = json.loads(demogen(capsys, "analyze", "statistics", data, "--json")[1])
    assert found["splits"]["train"]["examples"] == 150
    for analysis, source in {"coverage": run, "count": run, "removal": run, "neighbours": data}.items():
        status, _, message = demogen(capsys, "analyze", analysis, source)
        assert status == 1 and "has no meaning here" in message


def test_the_rules_are_printed_most_used_first(run, capsys):
    status, out, _ = demogen(capsys, "grammar", run)
    counts, rules = zip(*(line.split(maxsplit=1) for line in out.splitlines()), strict=True)
    assert status == 0
    assert list(map(int, counts)) == sorted(map(int, counts), reverse=True)
    assert {f"{word} -> {' '.join(answer)}" for word, answer in Language(2).words.items()} <= set(rules)

    status, _, message = demogen(capsys, "grammar", run, "--number", 99)
    assert status == 1 and "--number is 99" in message
    status, _, message = demogen(capsys, "grammar", ROOT / "checkpoints" / "gscan")
    assert status == 1 and "has no grammar" in message


def test_a_derivation_is_drawn_as_a_tree(run, splits, capsys, tmp_path):
    row = splits["dev"][0]
    status, out, _ = demogen(
        capsys, "predict", run, "--instruction", row["instruction"], "--draw", tmp_path / "q.svg"
    )
    record, drawing = json.loads(out), ElementTree.parse(tmp_path / "q.svg")
    assert (status, record["actions"], record["answered_by"]) == (0, row["actions"], "grammar")
    nodes = [record["derivation"]]
    for node in nodes:
        nodes += node["parts"]
    lines = {text.text for text in drawing.iter(f"{SVG}text")}
    assert {row["instruction"], *(node["instruction"] for node in nodes)} <= lines
    assert {node["rule"] for node in nodes if node["parts"]} <= lines
    assert sum(path.get("class") == "branch" for path in drawing.iter(f"{SVG}path")) == len(nodes) - 1 > 2


def test_the_report_has_derivations_and_accuracy_against_coverage(run, capsys, tmp_path):
    assert demogen(capsys, "report", run, "--out", tmp_path / "report.html", "--examples", 2)[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert 'class="branch"' in page and "share of queries answered" in page
    assert MARKUP not in page and "&lt;b&gt;&amp;" in page
