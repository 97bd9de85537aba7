"""The commands that load a model, on an untrained one."""

import json
import shutil
from unittest.mock import patch
from xml.etree import ElementTree

import pytest

from demogen.analyses.runs import find_runs
from demogen.commands import analyze, evaluate, predict
from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from demogen.report.boards import GSCAN, board_of
from modeling_demogen import DemoGenModel, DemoGenProcessor, InputError, SupportSettings
from modeling_demogen.schema import StateSchema
from tests.analyses.handmade import REFUSED, STATE, example, prediction, support, write_data, write_run
from tests.helpers import random_model


def random_bundle(processor):
    models = (random_model(kind, processor) for kind in ("generator", "bootstrap", "icl"))
    return DemoGenModel.from_parts(*models, processor, SupportSettings(count=2, samples=4, veto=False))


@pytest.fixture(scope="module")
def run(tmp_path_factory, gscan_processor):
    bundle, query = random_bundle(gscan_processor), prediction()
    [answered] = bundle.answer([query], [query["supports"]])
    folder = tmp_path_factory.mktemp("run")
    write_run(folder, {"test_h": [query | answered]}, model=weights_fingerprint(bundle))
    bundle.save_pretrained(folder / "model")
    return folder


def test_drawing_changes_no_prediction(run, tmp_path, capsys):
    arguments = [str(run), "--instruction", "Push a circle.", "--state", json.dumps(STATE)]
    predict.main(arguments)
    plain = capsys.readouterr().out
    predict.main([*arguments, "--draw", str(tmp_path / "query.svg")])
    assert capsys.readouterr().out == plain
    texts = [element.text for element in ElementTree.parse(tmp_path / "query.svg").findall(".//{*}text")]
    assert texts[texts.index("Expected") + 1] == "walk, push\N{MULTIPLICATION SIGN}4"


def test_a_drawing_is_an_svg_file(run, tmp_path):
    with pytest.raises(InputError, match="must name an SVG file"):
        predict.main([str(run), "--instruction", "push a circle", "--draw", str(tmp_path / "query.png")])


def test_gscans_rules_do_not_judge_a_bundle_with_other_actions(gscan_processor):
    schema = StateSchema.from_dict(gscan_processor.state_schema)
    other = DemoGenProcessor.from_vocabularies(gscan_processor.words, ["walk", "jump"], schema)
    assert board_of(random_bundle(gscan_processor)) == GSCAN
    assert not board_of(random_bundle(other)).is_gscan


@pytest.mark.parametrize("has_draft", [True, False])
def test_the_draft_is_withheld_only_on_request(run, monkeypatch, capsys, has_draft):
    drafts, answer = [], DemoGenModel.answer_parsed

    def watched(self, *arguments):
        drafts.append(self.support_settings.draft)
        return answer(self, *arguments)

    monkeypatch.setattr(DemoGenModel, "answer_parsed", watched)
    analyze.main(["count", str(run), "--json", "--save", *["--without-draft"] * (not has_draft)])
    found = json.loads(capsys.readouterr().out)
    assert set(drafts) == {has_draft} == {found["options"]["draft"]}
    assert list(found["splits"]["test_h"]["by_count"]) == ["0", "1", "2", "4"]
    assert json.loads((run / "analyses" / "count.json").read_text()) == found


def test_supports_that_scoring_skipped_come_from_the_bundle_that_was_scored(run, tmp_path, capsys):
    bundle, query = DemoGenModel.from_pretrained(run / "model"), prediction(familiar=True, supports=[])
    expected = [support("pull a red circle", ["walk", "pull"])]
    write_run(tmp_path, {"test_h": [query, REFUSED]}, bundle=bundle.fingerprint())
    shutil.copytree(run / "model", tmp_path / "model")
    [saved] = find_runs(tmp_path)
    with patch.object(DemoGenModel, "predict", return_value=[{"supports": expected}]) as asked:
        assert [each["supports"] for each in saved.queries("test_h")] == [expected, []]
        analyze.main(["count", str(tmp_path), "--json"])
    assert asked.call_count == 2
    assert json.loads(capsys.readouterr().out)["splits"]["test_h"]["queries"] == 2

    bundle.icl.config.max_output_tokens += 1
    bundle.save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="not the one that made its results"):
        find_runs(tmp_path)[0].queries("test_h")


def test_what_evaluate_kept_opens_as_a_run(run, tmp_path):
    data = write_data(tmp_path / "data", {"test_h": [example()]})
    evaluate.evaluate(str(run), str(data.folder), out=tmp_path / "scores", list_supports=True)
    [saved] = find_runs(tmp_path / "scores")
    assert [query["instruction"] for query in saved.queries("test_h")] == [example()["instruction"]]
