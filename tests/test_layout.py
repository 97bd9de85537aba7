import pytest
from transformers import pipeline

from modeling_demogen import DemoGenModel
from modeling_demogen.hub import code_in
from tests.modeling.test_grounding import AGENT, CIRCLE
from tests.reference import ROOT


@pytest.mark.parametrize("folder", sorted((ROOT / "checkpoints").glob("*/")), ids=lambda folder: folder.name)
def test_a_committed_checkpoint_carries_the_code_of_the_source(folder):
    package = ROOT / "modeling_demogen"
    source = {name: (package / name).read_text() for name in code_in(package, ["modeling_bundle.py"])}
    carried = {path.name: path.read_text() for path in folder.glob("*.py")}
    assert "hub.py" in source
    differing = sorted(name for name in source | carried if source.get(name) != carried.get(name))
    assert differing == [], "run `make checkpoints`"


@pytest.mark.parametrize("folder", sorted((ROOT / "checkpoints").glob("*/")), ids=lambda folder: folder.name)
def test_a_committed_checkpoint_is_small_and_answers_alike_through_the_pipeline(folder):
    assert sum(path.stat().st_size for path in folder.glob("*.*")) < 5e6
    query = {"instruction": "walk to a circle", "state": [AGENT, CIRCLE]}
    answer = DemoGenModel.from_pretrained(folder).predict(query)
    assert answer["actions"] == ["walk", "walk"]
    assert answer["supports"]
    assert pipeline("demogen", model=str(folder), device="cpu")(query) == answer
