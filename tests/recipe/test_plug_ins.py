"""A user's own parts: through `demogen run`, into the bundle, and out again."""

import json
import re
import shutil
import sys
from importlib.metadata import EntryPoint

import pytest

from demogen.datasets_scripts.strategies import registry as strategies
from modeling_demogen import DemoGenModel, InputError, registry
from tests.helpers import BRIEF, demogen, python
from tests.modeling.toy import TRAIN, meaning
from tests.reference import ROOT

MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "parts.md").read_text(), re.DOTALL)[0]
STRATEGY = """
from demogen.datasets_scripts.strategies import Strategy

class First(Strategy):
    def __call__(self, queries, count):
        rows = self.resources.data.take("train", range(2), ["instruction", "actions"]).to_pylist()
        return [[row | {"score": 0.0} for row in rows] for _ in queries]
"""
ASK = """
import json, sys
from modeling_demogen import DemoGenModel
print(json.dumps(DemoGenModel.from_pretrained(sys.argv[1]).predict({"instruction": "hop left"})))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    strategies.strategy_names()
    monkeypatch.setattr(strategies, "_registered", dict(strategies._registered))
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    (tmp_path / "mine.py").write_text(MANUAL + STRATEGY)
    (tmp_path / "files").mkdir()
    for split, texts in {"train": [one for one in TRAIN if one != "hop left"], "dev": TRAIN[-4:]}.items():
        rows = [json.dumps({"instruction": text, "actions": meaning(text)}) + "\n" for text in texts]
        (tmp_path / "files" / f"{split}.jsonl").write_text("".join(rows))
    assert demogen(capsys, "data", "import", "files", "--out", "data")[0] == 0
    return lambda *options: demogen(capsys, "run", "--data", "data", "--out", "run", *options)


def test_the_manuals_parts_train_and_answer_in_a_new_process(run, tmp_path):
    status, _, messages = run(
        "--solver", "mine:Nearest", "--proposer", "mine:Words", "--composer", "mine:Joined"
    )
    assert status == 0, messages
    answer = json.loads(python("-c", ASK, "run/model"))
    assert [support["instruction"] for support in answer["supports"]] == ["hop", "left"]
    joined = [action for support in answer["supports"] for action in support["actions"]]
    assert answer["actions"] == (joined if answer["answered_by"] == "icl" else answer["draft"])
    assert "mine:Joined" in json.loads((tmp_path / "run" / "results.json").read_text())["parts"]["composers"]
    assert answer["draft"] in [meaning(text) for text in TRAIN]

    (tmp_path / "mine.py").rename(tmp_path / "run" / "model" / "mine.py")
    del sys.modules["mine"]
    with pytest.raises(InputError, match="cannot load the part mine:Nearest"):
        DemoGenModel.from_pretrained("run/model")


def test_a_part_in_the_bundles_own_folder_is_never_run(run, tmp_path, monkeypatch):
    assert run("--solver", "mine:Nearest", "--system", "bootstrap")[0] == 0
    shutil.move(tmp_path / "mine.py", tmp_path / "run" / "model")
    del sys.modules["mine"]
    monkeypatch.chdir(tmp_path / "run" / "model")
    with pytest.raises(InputError, match="whose code is never run"):
        DemoGenModel.from_pretrained(".")
    assert "mine" not in sys.modules


def test_an_entry_point_names_a_part_and_a_missing_one_is_named_on_loading(run, monkeypatch):
    point = EntryPoint("nearest", "mine:Nearest", registry.ENTRY_POINTS)
    with monkeypatch.context() as installed:
        installed.setattr(registry, "entry_points", lambda group, name: [point] * (name == point.name))
        assert run("--solver", "nearest", "--system", "bootstrap")[0] == 0
        assert DemoGenModel.from_pretrained("run/model").predict({"instruction": "hop"})[
            "actions"
        ] == meaning("hop")
    with pytest.raises(InputError, match="no part called 'nearest'; install the package"):
        DemoGenModel.from_pretrained("run/model")


@pytest.mark.parametrize("option", [("--strategy", "mine:First"), ("--proposer", "mine:Words")])
def test_a_plug_ins_supports_train_the_in_context_model_and_its_bundle_predicts(run, option):
    status, _, messages = run(*BRIEF, "--recipe", "grid", *option)
    assert status == 0, messages
    strategies._registered.pop("mine:First", None)
    bundle = DemoGenModel.from_pretrained("run/model")
    assert bundle.config.composers[0] == "in-context"
    assert len(bundle.predict({"instruction": "hop left"})["supports"]) == 2
