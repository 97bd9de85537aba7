import json

import pytest

from demogen.cli import main
from tests.helpers import python


def data(*arguments):
    main(["data", *map(str, arguments)])


def test_build_then_check(tmp_path, capsys):
    data("build", "gscan", "--out", tmp_path, "--seed", 2, "--fraction", 0.001)
    assert "test_h" in capsys.readouterr().out
    data("check", tmp_path, "--json")
    splits = json.loads(capsys.readouterr().out)["splits"]
    assert splits["test_d"]["examples"] == splits["test_d"]["actions_agree"] == 89
    assert all(isinstance(count, int) for counts in splits.values() for count in counts.values())


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_check_prints_its_report_and_fails_on_a_leak(tmp_path, capsys, flags):
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.csv").write_text("q,a\nturn twice,turn left+turn left\n")
    columns = ["--instruction-column", "q", "--actions-column", "a", "--action-separator", "+"]
    data("import", tmp_path, "--out", tmp_path / "out", *columns)
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        data("check", tmp_path / "out", *flags)
    printed = capsys.readouterr()
    assert "test: 1 have the state and instruction of a training example, first row 1" in printed.err
    assert (
        json.loads(printed.out)["splits"]["test"]["max_actions"] == 2
        if flags
        else "2 / 2.0 / 2" in printed.out
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "scan", "--out", "out"], "choose from gscan"),
        (["build", "gscan", "--out", "out", "--fraction", "0"], "fraction must be above 0"),
        (["build", "gscan", "--out", "out", "--fraction", "nan"], "not nan"),
        (["build", "gscan", "--out", "out", "--seed", "-1"], "seed must not be negative"),
        (["import", "absent.txt", "--out", "out"], "absent.txt: no such file"),
        (["check", "absent"], "absent: no such folder"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        data(*arguments)
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out
    assert not list(tmp_path.iterdir())


def test_importing_a_file_loads_no_model_library_until_a_model_is_asked_for(tmp_path):
    (tmp_path / "train.csv").write_text("instruction,actions\nwalk,W\nrun,R\nwalk twice,W W\nrun twice,R R\n")
    program = """
import sys
from demogen.cli import main
main()
assert not {"torch", "transformers"} & sys.modules.keys()
from modeling_demogen import DemoGenConfig
from transformers import AutoConfig
assert type(AutoConfig.for_model("demogen")) is DemoGenConfig
"""
    assert "train" in python(
        "-c", program, "data", "import", tmp_path / "train.csv", "--out", tmp_path / "out"
    )
