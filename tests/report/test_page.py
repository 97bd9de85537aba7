import html
import json
import re

import pytest

from demogen.analyses.runs import find_runs
from demogen.commands import report
from demogen.evaluation.results import summarise
from demogen.report.systems import compare
from modeling_demogen import InputError
from tests.analyses.handmade import EXPLAINED, REFUSED, prediction, support, write_run

pytest.importorskip("matplotlib")

WRONG = prediction(actions=["stay"], instruction="walk to a blue square")


@pytest.fixture
def page(tmp_path):
    def write(*arguments):
        report.main([*map(str, arguments), "--out", str(tmp_path / "report.html")])
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_seeds_are_averaged_beside_the_bootstrap_and_the_paper(tmp_path, page):
    write_run(tmp_path / "seed-0", {"test_h": [prediction(), WRONG]})
    write_run(tmp_path / "seed-1", {"test_h": [prediction(), prediction()]}, seed=1)
    write_run(tmp_path / "unfair", system="heuristic", oracle=True, leaks=["gold filter"])
    written = page(tmp_path)
    expected = "demogen 2 0.750 ± 0.354 solver alone 0.000 ± 0.000 the paper's DemoGen 0.80"
    assert f"{expected} heuristic oracle leak: gold filter 1 1.000" in words(written)
    assert "heuristic [oracle] [leak]" in words(written)
    assert "demogen runs, draft" in words(written)
    assert "Coverage of the query: test_h" in words(written)
    assert not re.search(r'<script|<link|<img|@import|(src|href)="[^#]|url\([^#]', written)


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"icl": {"steps": 11}}},
        {"leaks": ["target first"]},
        {"data_hash": "b"},
        {"settings": None},
    ],
)
def test_runs_that_differ_in_more_than_their_seed_are_never_averaged(tmp_path, change):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", seed=1, **change)
    assert [len(system.runs) for each in compare(find_runs(tmp_path)) for system in each.systems] == [1, 1]


def test_namesakes_are_told_apart_by_their_settings(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", settings={"icl": {"steps": 11}})
    [comparison] = compare(find_runs(tmp_path))
    assert [(system.label, system.differences) for system in comparison.systems] == [
        ("demogen (1)", ["icl.steps = 10"]),
        ("demogen (2)", ["icl.steps = 11"]),
    ]


def test_a_run_and_its_bare_results_count_once(tmp_path):
    write_run(tmp_path)
    [comparison] = compare(find_runs(tmp_path) + find_runs(tmp_path / "results.json"))
    assert [run.path for run in comparison.runs] == [tmp_path]


def test_a_bare_results_file_of_a_baseline_makes_a_page(tmp_path, page):
    write_run(tmp_path / "run", {"test_h": [prediction(supports=[], answered_by="draft")]}, system="tf")
    assert "tf 1 1.000 the paper's Transformer 0.22" in words(page(tmp_path / "run/results.json"))


def test_failures_come_first_and_a_success_last(tmp_path, page):
    write_run(tmp_path / "run", {"test_h": [prediction()] * 20 + [WRONG] * 5}, world=None)
    drawn = re.findall(r'class="drawing".*?<title>(\w+)', page(tmp_path / "run", "--examples", 3), re.DOTALL)
    assert drawn == ["walk", "walk", "pull"]


def test_users_text_stays_text_in_tables_plots_and_drawings(tmp_path, page):
    text = r"_<i>$\no$ & 灯"
    query = prediction(instruction=text, state=[{"kind": text}], supports=[support(text, [text])])
    curves = {"bootstrap": [{"step": 1, "loss": 2.0, "dev_loss": 1.0, "dev_exact_match": 0.5}]}
    write_run(
        tmp_path / "run", {text: [query]}, world=None, system=text, priors=[text], learning_curves=curves
    )
    written = page(tmp_path / "run")
    assert "<i>" not in written
    plots = [svg for svg in re.findall("<svg.*?</svg>", written, re.DOTALL) if "drawing" not in svg]
    assert len(plots) == 3 and all(text in words(svg) for svg in plots)
    assert "no meaning for this data" in written
    assert "the paper's DemoGen" not in words(written)


def save_count(run, model="0123456789abcdef", version=1):
    finding = {
        "format_version": version,
        "analysis": "count",
        "source": {"model": model, "data": {"content_hash": "a" * 64}},
        "options": {"draft": False},
        "splits": {"test_h": {"by_count": {"0": 0.0, "1": 1.0}}},
    }
    (run / "analyses").mkdir(exist_ok=True)
    (run / "analyses" / "count.json").write_text(json.dumps(finding))


def test_a_saved_analysis_is_plotted_only_while_it_is_of_this_model(tmp_path, page):
    run = write_run(tmp_path / "run", world=None)
    save_count(run)
    assert "demogen, no draft" in words(page(run))
    save_count(run, model="another")
    assert "Success by number of supports" not in page(run)
    save_count(run, version=2)
    with pytest.raises(InputError, match=r"count\.json: format 2 is newer"):
        page(run)


@pytest.mark.parametrize(
    ("content", "message"),
    [("[", "not valid JSON"), ("[]", "not the results of"), ('{"format_version": 99}', "format 99 is newer")],
)
def test_a_bad_results_file_is_named_and_no_page_is_written(tmp_path, page, content, message):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(InputError, match=rf"results\.json: {message}"):
        page(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_doubts_and_a_breakdown_are_shown_though_skipped_supports_cannot_be_found(tmp_path, page, capsys):
    queries = [prediction(**EXPLAINED), prediction(familiar=True, supports=[], answered_by="draft"), REFUSED]
    outcomes = [
        {"correct": True, "familiar": False, "warned": True, "confidence": 0.8, "group": "<i>"},
        {"correct": True, "familiar": True, "warned": False, "confidence": 0.9, "group": "<i>"},
        {"correct": False, "refused": True, "error": "no", "group": "b"},
    ]
    results = write_run(tmp_path / "run", {"test_h": queries}) / "results.json"
    scores = {"splits": {"test_h": summarise(outcomes, by="case")}}
    results.write_text(json.dumps(json.loads(results.read_text()) | scores))
    written = page(tmp_path / "run")
    assert "split familiar warned right if warned right if not test_h 1 1 1.000 1.000" in words(written)
    assert "split by case examples demogen test_h <i> 2 1.000 test_h b 1 0.000" in words(written)
    for part in ("1 refused", "The vote of 2 analogies", "No supports were needed", REFUSED["error"]):
        assert part in words(written)
    assert "Coverage of the query" not in written
    assert "--list-supports" in capsys.readouterr().err


def test_a_splits_name_in_a_results_file_leads_to_no_other_folder(tmp_path):
    write_run(tmp_path / "run", {"../elsewhere": [prediction()]})
    with pytest.raises(InputError, match="0 predictions for"):
        find_runs(tmp_path / "run")[0].predictions("../elsewhere")
