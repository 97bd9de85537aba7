import pytest
from transformers import pipeline

from modeling_demogen import DemoGenModel
from modeling_demogen.saving import code_in
from tests.modeling.test_grounding import AGENT, CIRCLE
from tests.reference import ROOT

pytestmark = pytest.mark.parametrize(
    "folder", sorted((ROOT / "checkpoints").glob("*/")), ids=lambda folder: folder.name
)


def test_a_committed_checkpoint_has_no_code_and_saving_adds_it(folder, tmp_path):
    assert list(folder.glob("*.py")) == []
    DemoGenModel.from_pretrained(folder).save_pretrained(tmp_path)
    needed = code_in(ROOT / "modeling_demogen", ["modeling_bundle.py"])
    assert {"hub.py", "pipeline_demogen.py"} <= needed <= {path.name for path in tmp_path.glob("*.py")}


def test_a_committed_checkpoint_is_small_and_answers_alike_through_the_pipeline(folder):
    assert sum(path.stat().st_size for path in folder.glob("*.*")) < 5e6
    query = {"instruction": "walk to a circle", "state": [AGENT, CIRCLE]}
    answer = DemoGenModel.from_pretrained(folder).predict(query)
    assert answer["actions"] == ["walk", "walk"]
    assert answer["supports"]
    for trust in (None, True):
        assert pipeline("demogen", model=str(folder), trust_remote_code=trust, device="cpu")(query) == answer
